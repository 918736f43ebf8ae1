MLX5_MODEL := $(BUILD)/tests/mlx5-model.so

$(eval $(call test_program,mlx5-proof,$(wildcard tests/mlx5/proof/*.c),-libverbs -lmlx5))
$(eval $(call test_program,mlx5-raw,tests/mlx5/raw.c tests/rigs/raw/client.c \
	libclient/base/connection.c,-lprotobuf-c))
$(eval $(call test_program,mlx5-planning,tests/mlx5/planning.c libclient/fabric/fabric.c libclient/fabric/probe_plan.c \
	libclient/fabric/overlay.c libclient/base/groups.c))

$(eval $(call kernel_rules,$(BUILD)/tests/lanes-%,tests/mlx5/kernels/lanes.hip,tests/rigs/scripted/args.h))
$(BUILD)/tests/lanes-in-turn$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=64 -O0
$(BUILD)/tests/lanes-together$(SUFFIX_cpu): WAVE_FLAG := -DEPD_WAVE_SIZE=64 -O0 -DRING_TOGETHER
test-programs: $(if $(SANITIZE),,$(BUILD)/tests/lanes-in-turn$(SUFFIX_cpu) $(BUILD)/tests/lanes-together$(SUFFIX_cpu))

# With no sanitizer, since they are preloaded into any program, and a signal handler runs inside theirs.
MLX5_PRELOADS := $(BUILD)/tests/mlx5-register.so $(BUILD)/tests/mlx5-gpu-doorbell.so
test-programs: $(MLX5_PRELOADS)
$(call objects,tests/rigs/nic_model/register.c tests/mlx5/gpu_doorbell.c): SANITIZER_FLAGS :=
$(BUILD)/tests/mlx5-register.so: $(call objects,tests/rigs/nic_model/register.c)
$(BUILD)/tests/mlx5-gpu-doorbell.so: $(call objects,tests/mlx5/gpu_doorbell.c)
$(MLX5_PRELOADS):
	@mkdir -p $(@D)
	$(CC) -shared -o $@ $^

# Linked with libmlx5, which then needs no entry in /etc/libibverbs.d to be found.
test-programs: $(MLX5_MODEL)
$(BUILD)/obj/tests/rigs/nic_model/%.o: OWN_FLAGS := -fvisibility=hidden
$(MLX5_MODEL): $(call objects,$(wildcard tests/rigs/nic_model/*.c))
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ -Wl,-z,defs,--no-as-needed -libverbs -lmlx5
