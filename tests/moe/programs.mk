MOE_TEST_KERNELS := $(BUILD)/tests/moe-kernels
MOE_PROBES := $(BUILD)/tests/moe-probes
# Under a sanitizer one wide wave is enough. That one also stands for gfx942, with its FP8.
MOE_WAVES := $(if $(SANITIZE),,32) 64

$(eval $(call test_program,moe,$(wildcard tests/moe/*.c),-lm))
$(eval $(call kernel_rules,$(MOE_PROBES),tests/moe/probes.hip,tests/moe/probe_args.h))
$(eval $(call kernel_rules,$(MOE_TEST_KERNELS)-wave%,kernels/moe/moe.hip,$(wildcard kernels/moe/*.h) proto/moe.h))
$(MOE_TEST_KERNELS)-wave32$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=32
$(MOE_TEST_KERNELS)-wave64$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=64 -DEPD_FP8_FNUZ=1

test-programs: $(call kernel_files,$(MOE_PROBES)) $(MOE_WAVES:%=$(MOE_TEST_KERNELS)-wave%$(SUFFIX_cpu))
