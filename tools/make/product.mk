# What users get: headers, libepd and its modules, the daemon and the tools.

# $(call files_in,folders,suffix): at any depth.
files_in = $(sort $(shell find $(1) -name '*$(2)' -not -path 'libclient/python/*'))
DAEMON_SOURCES := $(filter-out daemon/main.c,$(call files_in,daemon,.c))

INCLUDE := $(BUILD)/include/epd
PUBLIC_HEADERS := $(addprefix $(INCLUDE)/,epd.h moe.h coll.h)
HEADERS := $(INCLUDE)/epd.h $(addprefix $(INCLUDE)/proto/,io.h layout.h status.h view.h wqe.h) \
	$(patsubst kernels/%,$(INCLUDE)/%,$(wildcard kernels/*.h kernels/device/*.h kernels/platform/*.h))
COLL_HEADERS := $(INCLUDE)/proto/coll.h $(patsubst %,$(INCLUDE)/coll/%.h,copy device end handshake move peer pipeline)
GENERATED := $(BUILD)/obj/proto/control.pb-c
LIBPROTO := $(BUILD)/obj/libproto.a
LIBDAEMON := $(BUILD)/obj/libdaemon.a
PROBE := $(BUILD)/lib/epd/epd-probe
LIBEPD := $(BUILD)/lib/libepd.so
MODULES := $(PLATFORMS:%=$(BUILD)/lib/epd/platform-%.so)
MODULE_SOURCE := kernels/platform/module
DAEMON_LIBS := -luv -lprotobuf-c -libverbs -lmlx5 -linih -lsystemd

programs: $(HEADERS) $(PUBLIC_HEADERS) $(addprefix $(BUILD)/bin/,epd epctl epbench) $(LIBEPD) $(MODULES) $(PROBE) \
	$(BUILD)/lib/pkgconfig/epd.pc $(call kernel_files,$(BUILD)/lib/epd/epbench) \
	$(call kernel_files,$(BUILD)/lib/epd/epbench-moe) $(call kernel_files,$(BUILD)/lib/epd/epbench-check)

$(PUBLIC_HEADERS): $(INCLUDE)/%: libclient/include/%
	@install -D -m 644 $< $@
$(INCLUDE)/proto/%: proto/%
	@install -D -m 644 $< $@
$(INCLUDE)/%: kernels/%
	@install -D -m 644 $< $@

$(GENERATED).c $(GENERATED).h &: proto/control.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=proto --c_out=$(@D) $<
$(GENERATED).o: $(GENERATED).c
	$(COMPILE) -c -o $@ $<
# The Makefile has the version, which is compiled in.
$(BUILD)/obj/%.o: %.c Makefile | $(HEADERS) $(PUBLIC_HEADERS) $(COLL_HEADERS) $(GENERATED).h
	@mkdir -p $(@D)
	$(COMPILE) $(OWN_FLAGS) -c -o $@ $<

$(LIBPROTO): $(call objects,$(call files_in,proto,.c)) $(GENERATED).o
	@rm -f $@
	$(AR) rcs $@ $^

$(LIBEPD).0: $(call objects,$(call files_in,libclient,.c)) $(LIBPROTO) libclient/libepd.map
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $(filter-out %.map,$^) -lprotobuf-c -lnettle \
		-Wl,-soname,$(@F),--version-script=libclient/libepd.map,-z,defs
$(LIBEPD): $(LIBEPD).0
	@ln -sf $(<F) $@
$(BUILD)/lib/pkgconfig/epd.pc: libclient/epd.pc.in Makefile
	@mkdir -p $(@D)
	sed 's/@VERSION@/$(VERSION)/' $< >$@

$(BUILD)/obj/$(MODULE_SOURCE)/%.o: OWN_FLAGS := -fvisibility=hidden
$(BUILD)/lib/epd/platform-cpu.so: $(call objects,$(wildcard $(MODULE_SOURCE)/cpu*.c))
$(BUILD)/lib/epd/platform-cuda.so: $(call objects,$(wildcard $(MODULE_SOURCE)/gpu*.c) $(MODULE_SOURCE)/cuda.c)
$(BUILD)/lib/epd/platform-hip.so: $(call objects,$(wildcard $(MODULE_SOURCE)/gpu*.c $(MODULE_SOURCE)/hip*.c))
$(BUILD)/lib/epd/platform-%.so: $(LIBPROTO)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $(filter %.o,$^) $(LIBPROTO) -Wl,--exclude-libs,ALL,-z,defs

programs: $(BUILD)/lib/epd/python-exit.so
$(BUILD)/lib/epd/python-exit.so: $(call objects,libclient/python/exit_status.c)
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^

$(LIBDAEMON): $(call objects,$(DAEMON_SOURCES))
	@rm -f $@
	$(AR) qcs $@ $^
$(BUILD)/bin/epd: $(call objects,daemon/main.c) $(LIBDAEMON) $(LIBPROTO)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(DAEMON_LIBS)
$(BUILD)/bin/epctl: $(call objects,$(wildcard tools/epctl/*.c tools/epctl/*/*.c tools/common/*.c) libclient/base/connection.c) $(LIBPROTO)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lsmartcols -ljansson -lprotobuf-c
$(PROBE): $(call objects,$(wildcard tools/epctl/doctor/probe/*.c tools/common/*.c) tools/epctl/doctor/finding.c) \
		$(LIBDAEMON) $(LIBPROTO) | $(LIBEPD)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -L$(BUILD)/lib -lepd -Wl,-rpath,'$$ORIGIN/..',--as-needed $(DAEMON_LIBS) -lsmartcols -ljansson
$(BUILD)/bin/epbench: $(call objects,$(wildcard tools/epbench/*.c tools/epbench/*/*.c tools/common/*.c) \
		libclient/base/connection.c) $(LIBPROTO) | $(LIBEPD)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LINK_LIBEPD) -lsmartcols -ljansson -lprotobuf-c

$(eval $(call kernel_rules,$(BUILD)/lib/epd/epbench,tools/epbench/kernels/epbench.hip,$(wildcard tools/epbench/kernels/*.h)))

MOE_SOURCE := kernels/moe/moe.hip
MOE_HEADERS := $(call files_in,kernels/moe kernels/common,.h) $(wildcard libclient/moe/*_abi.h) proto/describe/moe.h proto/mask_word.h $(INCLUDE)/moe.h
$(eval $(call kernel_rules,$(BUILD)/lib/epd/moe,$(MOE_SOURCE),$(MOE_HEADERS)))
programs: $(call kernel_files,$(BUILD)/lib/epd/moe)

EPBENCH_MOE_HEADERS := $(wildcard tools/epbench/moe/kernels/*.h) $(addprefix tools/epbench/kernels/,args.h plain.h waves.h)
$(eval $(call kernel_rules,$(BUILD)/lib/epd/epbench-moe,tools/epbench/moe/kernels/moe.hip,$(EPBENCH_MOE_HEADERS)))

CHECK_SOURCE := tools/epbench/check/kernels/check.hip
CHECK_HEADERS := tools/epbench/check/kernels/args.h tools/epbench/kernels/args.h
$(eval $(call kernel_rules,$(BUILD)/lib/epd/epbench-check,$(CHECK_SOURCE),$(CHECK_HEADERS)))

COLL_SOURCE := kernels/coll/coll.hip
COLL_SOURCE_HEADERS := $(COLL_HEADERS) libclient/coll/node_abi.h $(wildcard kernels/coll/*.h kernels/common/*.h)
$(eval $(call kernel_rules,$(BUILD)/lib/epd/coll,$(COLL_SOURCE),$(COLL_SOURCE_HEADERS)))
programs: $(COLL_HEADERS) $(call kernel_files,$(BUILD)/lib/epd/coll)

# These kernels are long, and call functions that are not inlined. With LLVM's defaults no SGPR
# survives such a call, and values that are hoisted out of loops fill the rest. Clang 19 warns that
# it misses the limit of EPD_LAUNCH_BOUNDS by a few registers, which costs no correctness.
$(BUILD)/lib/epd/moe$(SUFFIX_hip) $(BUILD)/lib/epd/coll$(SUFFIX_hip): \
	HIP_TUNING := -mllvm -enable-ipra=false -mllvm -disable-machine-licm -Wno-pass-failed

include tools/make/install.mk
