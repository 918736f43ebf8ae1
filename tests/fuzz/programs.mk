# libFuzzer needs clang, so its targets are a prefix of their own, which only `fuzzers` builds.
FUZZ_TARGETS := $(addprefix $(BUILD)/tests/fuzz-,control wqes addresses)

.PHONY: fuzzers fuzz-targets
fuzzers:
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/fuzz CC=$(LLVM)/clang PLATFORMS=cpu \
		SANITIZE=fuzzer-no-link,address,undefined CFLAGS='$(SANITIZED_CFLAGS)' fuzz-targets
fuzz-targets: $(FUZZ_TARGETS)

$(BUILD)/tests/fuzz-control: FUZZ_LIBS := -Wl,--wrap=identity_of $(DAEMON_LIBS)
$(BUILD)/tests/fuzz-control: $(call objects,$(wildcard tests/fuzz/control/*.c) \
	$(DAEMON_SOURCES))
$(BUILD)/tests/fuzz-wqes: $(call objects,$(wildcard tests/fuzz/wqes/*.c daemon/backend/soft*.c) \
	daemon/backend/completions.c)
$(BUILD)/tests/fuzz-addresses: FUZZ_LIBS := -Wl,--wrap=ibv_modify_qp -libverbs -lmlx5
$(BUILD)/tests/fuzz-addresses: $(call objects,$(wildcard tests/fuzz/addresses/*.c) daemon/job/mailbox.c \
	$(addprefix daemon/backend/verbs/,discovery.c domain.c errors.c gid.c omission.c ordering.c rc.c) \
	daemon/base/topology.c daemon/base/sysfs.c daemon/config/port_names.c \
	$(addprefix libclient/,base/forks.c base/groups.c bootstrap/tcp_socket.c $(addprefix fabric/,fabric.c pairing.c probe_plan.c)))
$(FUZZ_TARGETS): $(LIBPROTO)
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(LIBPROTO) $(FUZZ_LIBS)

$(eval $(call test_program,rings,$(wildcard tests/fuzz/rings/*.c) tests/rigs/raw/client.c \
	tests/rigs/raw/queues.c libclient/base/connection.c,-lprotobuf-c))
