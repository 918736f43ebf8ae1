$(eval $(call test_program,guest,$(wildcard tests/guest/*.c) tests/client/jobs.c,))

GUEST := $(BUILD)/guest

# Apart from test-programs, since it needs the network once and no sanitizer changes it.
.PHONY: guest-image
guest-image: $(GUEST)/initrd $(GUEST)/systemd/usr/bin/systemctl

$(GUEST)/vmlinuz: tests/guest/kernel.sh
	$< $(@D)
$(GUEST)/systemd/usr/bin/systemctl: tests/guest/systemd.sh
	$< $(GUEST)/systemd
$(GUEST)/initrd: tests/guest/init.sh $(GUEST)/vmlinuz
	install -D /bin/busybox $(@D)/bin/busybox
	install $< $(@D)/init
	cd $(@D) && find init bin modules | cpio --quiet -o -H newc >initrd
