MOE_TEST_KERNELS := $(BUILD)/tests/moe-kernels
MOE_PROBES := $(BUILD)/tests/moe-probes
MOE_ENCODINGS := $(BUILD)/tests/moe-encodings
MOE_FORMAT_TABLE := $(addprefix libclient/,moe/formats.c moe/arguments.c base/args.c)
# Under ASan one wide wave is enough, and TSan takes minutes over a block's fibers.
MOE_WAVES := $(if $(SANITIZE),,32) $(if $(findstring thread,$(SANITIZE)),,64)
# These levels build in a quarter to a half of the usual time.
MOE_WAVE_CFLAGS := $(if $(SANITIZE),-O0,-O1) -g1

$(eval $(call test_program,moe,$(wildcard tests/moe/*.c) $(DATA_RIG) $(MOE_FORMAT_TABLE),-lm -Xlinker --wrap=case_register))
$(eval $(call kernel_rules,$(MOE_PROBES),tests/moe/probes.hip,tests/moe/probe_args.h))
$(eval $(call kernel_rules,$(MOE_TEST_KERNELS)-wave%,kernels/moe/moe.hip,$(MOE_HEADERS)))
$(MOE_TEST_KERNELS)-wave32$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=32 $(MOE_WAVE_CFLAGS)
# This one also stands for gfx942, with its FP8.
$(MOE_TEST_KERNELS)-wave64$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=64 -DEPD_FP8_FNUZ=1 $(MOE_WAVE_CFLAGS)

test-programs: $(call kernel_files,$(MOE_PROBES)) $(MOE_WAVES:%=$(MOE_TEST_KERNELS)-wave%$(SUFFIX_cpu))

# A GPU's are always inlined, as in the product, where the compiler could fuse their arithmetic.
MOE_ENCODINGS_HEADERS := tests/moe/probe_encodings.h $(MOE_HEADERS)
$(eval $(call kernel_rules,$(MOE_ENCODINGS),tests/moe/probe_encodings.hip,$(MOE_ENCODINGS_HEADERS)))
$(eval $(call kernel_rules,$(MOE_ENCODINGS)-wave%,tests/moe/probe_encodings.hip,$(MOE_ENCODINGS_HEADERS)))
$(MOE_ENCODINGS)-wave32$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=32
$(MOE_ENCODINGS)-wave64$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=64 -DEPD_FP8_FNUZ=1

ifeq ($(SANITIZE),)
test-programs: $(foreach platform,$(PLATFORMS),$(MOE_ENCODINGS)$(SUFFIX_$(platform))) \
	$(MOE_WAVES:%=$(MOE_ENCODINGS)-wave%$(SUFFIX_cpu))
endif
