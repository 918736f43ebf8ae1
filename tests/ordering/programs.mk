STRESS_KERNELS := $(BUILD)/tests/stress-kernels
STRESS_SOURCE := tests/ordering/kernels/stress.hip
STRESS_HEADERS := tests/ordering/kernels/stress_args.h

$(eval $(call test_program,stress,tests/ordering/stress.c,))
$(eval $(call kernel_rules,$(STRESS_KERNELS),$(STRESS_SOURCE),$(STRESS_HEADERS)))
$(eval $(call kernel_rules,$(STRESS_KERNELS)-wave%,$(STRESS_SOURCE),$(STRESS_HEADERS)))
$(STRESS_KERNELS)-wave%$(SUFFIX_cpu): WAVE_FLAG = -DEPD_WAVE_SIZE=$*
# Inlined as in the product, where the compiler is freest to reorder.
$(STRESS_KERNELS)$(SUFFIX_cpu): OUTLINE :=

test-programs: $(call kernel_files,$(STRESS_KERNELS)) \
	$(foreach lanes,$(if $(SANITIZE),,32 64),$(STRESS_KERNELS)-wave$(lanes)$(SUFFIX_cpu))

# The posting model's own scheduler defeats partial-order reduction. MEMLIM is in MiB.
$(BUILD)/tests/%-verifier: $(wildcard tests/ordering/model/*.pml)
	@mkdir -p $(@D) $(BUILD)/obj/tests/ordering/$*
	cd $(BUILD)/obj/tests/ordering/$* && spin -a $(CURDIR)/tests/ordering/model/$*.pml
	$(CC) -O2 -w -DSAFETY -DNOREDUCE -DNOFAIR -DMEMLIM=3500 -o $@ $(BUILD)/obj/tests/ordering/$*/pan.c

VERIFIERS := $(foreach model,posting signals completions,$(BUILD)/tests/$(model)-verifier)
test-programs: $(if $(SANITIZE),,$(if $(shell command -v spin),$(VERIFIERS)))
