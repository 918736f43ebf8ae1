EPCTL_KERNELS := $(BUILD)/tests/epctl-kernels

$(eval $(call test_program,epctl-subject,$(wildcard tests/epctl/*.c)))
$(eval $(call kernel_rules,$(EPCTL_KERNELS),tests/epctl/kernels.hip,tests/epctl/args.h))
test-programs: $(call kernel_files,$(EPCTL_KERNELS))
