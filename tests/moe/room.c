/* Calls with little room: in the buffer, or on the GPU. */
#include "proto/util/clock.h"
#include "tests/moe/calls.h"
#include "tests/moe/probe.h"

#define OCCUPIED_NS (20 * NS_PER_MS)

enum {
	LEAST_BYTES = 4096,
	MOST_BYTES = 160 << 10,
	GEMM_THREADS = 1024,
	TOO_MANY_BLOCKS = 1000,
};

/* Grows the buffer until a dispatch and a combine take it. All ranks must be refused alike. */
static void play_in_least_room(struct rank *rank, struct scene scene, bool shrink)
{
	for (uint64_t bytes = LEAST_BYTES;; bytes += bytes / 2) {
		struct ht ht = ht_new(rank, scene, 0);
		int status;

		EXPECT(rank, bytes < MOST_BYTES, "%ju bytes are not enough", (uintmax_t)bytes);
		if (buffer_try_open(rank,
				    (struct epd_moe_options){.bytes = bytes, .shrink = shrink}))
			status = EPD_ERR_NO_MEMORY;
		else
			status = ht_plan(&ht) ?: ht_dispatch(&ht) ?: ht_combine(&ht);
		EXPECT(rank, !status || status == EPD_ERR_NO_MEMORY, "%s", epd_last_error());
		EXPECT_OK(rank, epd_sync(rank->job));
		if (!status) {
			ht_check_dispatch(&ht);
			ht_check_combine(&ht);
		}
		if (rank->moe)
			buffer_close(rank);
		arenas_reset(rank);
		if (!status)
			return;
	}
}

static void squeeze(struct rank *rank)
{
	for (uint64_t seed = 0; seed < case_setting("TEST_ROUNDS", 3); seed++) {
		struct scene scene = scene_plain(rank->world, seed);

		scene.shape.token_cap = 60;
		scene.shape.hidden = 264;
		scene.load = seed % 2 ? LOAD_RAGGED : LOAD_FULL;
		scene.blocks = 1 + seed % 2;
		play_in_least_room(rank, scene, seed % 3 == 2);
	}
}

CASE(high_throughput_works_in_the_least_room)
{
	ranks_play((struct setup){4, .arena = 2 * MIB}, squeeze);
}

static void crowd(struct rank *rank)
{
	struct occupy_args args = {OCCUPIED_NS};
	struct probe gemm = probe_open("occupy");
	struct scene scene = scene_plain(rank->world, 1);
	struct calls calls;

	scene.blocks = EPD_MOE_MAX_BLOCKS;
	scene.shape.token_cap = 150;
	buffer_open(rank, (struct epd_moe_options){.bytes = 8 * MIB, .ll_blocks = TOO_MANY_BLOCKS});
	calls = calls_new(rank, scene);
	for (enum call call = 0; call < CALL_COUNT; call++) {
		if (rank_on_gpu(rank))
			CHECK_OK(epd_launch(gemm.job, gemm.kernel,
					    epd_multiprocessors(gemm.job) * 3 / 2, GEMM_THREADS,
					    &args, sizeof(args)));
		calls_run(&calls, call, 0);
	}
	CHECK_OK(epd_leave(gemm.job));
	buffer_close(rank);
}

/* Processes, since threads whose blocks fill one GPU would keep each other's kernels out. */
CASE(more_blocks_than_fit_beside_another_kernel)
{
	ranks_play((struct setup){2, .processes = true, .arena = 4 * MIB}, crowd);
}
