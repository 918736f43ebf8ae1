/* The life of one rank of a benchmark, and its launches, barriers and data checks. */
#include "tools/epbench/bench.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/clock.h"
#include "tools/common/tool.h"
#include "tools/epbench/nodes.h"

#define SPIN_NS NS_PER_MS /* before a waiting thread starts to sleep */
#define NAP_NS (50 * NS_PER_US)

enum {
	GPU_WAVES = 1024,
	GPU_BLOCK_THREADS = 256,
	PATH_NAME_BYTES = 16,
};

int bench_run_rank(const struct run *run, int rank)
{
	struct bench bench = {
		.run = run,
		.config = run->config,
		.rank = rank,
		.devices = 1,
		.neighbours = {(rank + 1) % run->world, (rank + run->world - 1) % run->world},
		.host_spans = calloc(MAX_SPANS, sizeof(struct span))};
	const char *platform = "cpu";
	int status = bench.host_spans ? bench_adopt(epd_platform_find(run->config->platform,
								      &platform, &bench.devices))
				      : fail_no_memory();

	bench.is_gpu = strcmp(platform, "cpu") != 0;
	bench.device = (run->local_rank < 0 ? rank : run->local_rank) % bench.devices;
	if (!status)
		status = run->config->command->run(&bench);
	/* Nobody leaves before all have checked their data, and so all hear of a failure. */
	if (!status)
		status = bench_barrier(&bench);
	if (!status) {
		status = bench_adopt(epd_leave(bench.job));
		bench.job = NULL;
	}
	if (status)
		report_failure(run->report, status);
	/* After a failed check, what was posted may never complete, and the next one is waiting. */
	if (status && run->config->is_check)
		epd_interrupt(bench.job);
	else if (status)
		tool_say("rank %d: %s", rank, failure_text());
	epd_leave(bench.job);
	epd_meeting_close(bench.meeting);
	free(bench.host_spans);
	free(bench.staging);
	return status;
}

struct epd_join_options bench_join_options(const struct bench *bench, uint64_t heap_size)
{
	struct epd_join_options options = epd_join_defaults();

	options.platform = bench->config->platform;
	options.path = bench->config->path;
	options.rank = bench->rank;
	options.world = bench->run->world;
	options.device = bench->device;
	options.launch = bench->run->launch;
	options.bootstrap = bench->run->bootstrap;
	options.timeout_ns = bench->run->timeout_ns;
	options.heap_size = heap_size;
	options.memory = bench->config->host_heap ? EPD_MEMORY_HOST : EPD_MEMORY_DEFAULT;
	/* Where a failed call lets its stream go on, a combine in place copies the rows. */
	options.on_fault = bench->config->in_place ? EPD_ON_FAULT_STOP : EPD_ON_FAULT_DEFAULT;
	return options;
}

struct epd_contexts_options bench_contexts_to_all(const struct bench *bench)
{
	struct epd_contexts_options options = epd_contexts_defaults();

	options.depth = (uint32_t)bench->config->depth ?: options.depth;
	options.block_contexts = 0;
	options.no_atomics = true;
	return options;
}

struct epd_contexts_options bench_contexts_options(const struct bench *bench)
{
	struct epd_contexts_options options = bench_contexts_to_all(bench);

	options.peers = bench->neighbours;
	options.n_peers = 2;
	return options;
}

int bench_load_kernels(const struct bench *bench, struct epd_job *job, struct epd_library **library)
{
	char name[NAME_MAX], stem[PATH_MAX];

	snprintf(name, sizeof(name), "lib/epd/%s", bench->config->command->kernels);
	TRY(tool_locate(name, stem, sizeof(stem)));
	return bench_adopt(epd_library_load(job, stem, library));
}

/* Ranks must take the same collective steps, so they learn each other's paths first. */
static int find_reporter(struct bench *bench)
{
	char mine[PATH_NAME_BYTES] = "", (*all)[PATH_NAME_BYTES];
	int status;

	all = calloc((size_t)bench->run->world, sizeof(*all));
	if (!all)
		return fail_no_memory();
	snprintf(mine, sizeof(mine), "%s", epd_peer_path(bench->job, bench->neighbours[NEXT]));
	status = bench_adopt(epd_allgather(bench->job, mine, all, sizeof(mine)));
	for (int rank = 0; rank < bench->run->world && !status && !bench->has_queues; rank++) {
		bench->has_queues = strcmp(all[rank], "store") != 0;
		bench->reporter = bench->has_queues ? rank : 0;
	}
	if (bench->rank == 0)
		snprintf(bench->run->report->path, LABEL_BYTES, "%s", all[bench->reporter]);
	free(all);
	return status;
}

int bench_join(struct bench *bench, uint64_t heap_size, const struct epd_contexts_options *contexts)
{
	struct epd_join_options options = bench_join_options(bench, heap_size);
	struct report *report = bench->run->report;

	options.contexts = contexts;
	TRY(nodes_join(bench, options));
	if (bench->rank == 0) {
		snprintf(report->hardware, LABEL_BYTES, "%s", epd_device_name(bench->job));
		snprintf(report->platform, LABEL_BYTES, "%s", epd_platform(bench->job));
	}
	TRY(find_reporter(bench));
	EPD_TRY(epd_view_get(epd_job_contexts(bench->job), &bench->view));
	EPD_TRY(epd_scratch_alloc(bench->job, MAX_SPANS * sizeof(struct span),
				  (void **)&bench->spans));
	return bench_load_kernels(bench, bench->job, &bench->library);
}

bool bench_next_on_queue(const struct bench *bench)
{
	return strcmp(epd_peer_path(bench->job, bench->neighbours[NEXT]), "store") != 0;
}

uint32_t bench_waves(const struct bench *bench)
{
	return (uint32_t)bench->config->waves ?: bench->is_gpu ? GPU_WAVES : 1;
}

int bench_launch(struct bench *bench, const char *name, uint32_t waves, uint32_t extra_blocks,
		 const void *args, size_t args_size)
{
	uint32_t lanes = epd_wave_size(bench->job);
	uint32_t per_block = bench->is_gpu ? GPU_BLOCK_THREADS / lanes : 1;
	const struct epd_kernel *kernel;

	while (waves % per_block)
		per_block--;
	EPD_TRY(epd_kernel_find(bench->library, name, &kernel));
	EPD_TRY(epd_launch(bench->job, kernel, waves / per_block + extra_blocks, per_block * lanes,
			   args, args_size));
	return bench_adopt(epd_sync(bench->job));
}

int bench_barrier(struct bench *bench)
{
	__atomic_fetch_add(&bench->run->report->barriers, 1, __ATOMIC_RELAXED);
	return bench_adopt(epd_allgather(bench->job, NULL, NULL, 0));
}

static int spin_for_threads(const struct run *run)
{
	uint64_t world = (uint64_t)run->world, start = clock_now();
	uint64_t *arrivals = &run->threads->arrivals;
	uint64_t all = (__atomic_fetch_add(arrivals, 1, __ATOMIC_ACQ_REL) / world + 1) * world;

	while (__atomic_load_n(arrivals, __ATOMIC_ACQUIRE) < all) {
		if (__atomic_load_n(&run->report->status, __ATOMIC_RELAXED))
			return fail(EPD_ERR_PEER_DEAD, "another rank has failed");
		if (clock_now() - start > SPIN_NS)
			clock_sleep(NAP_NS);
	}
	return 0;
}

int bench_spin_barrier(struct bench *bench)
{
	if (!bench->run->threads)
		return bench_barrier(bench);
	/* Some threads may have slept in the first barrier. All are awake for the second. */
	TRY(spin_for_threads(bench->run));
	return spin_for_threads(bench->run);
}

int bench_read_spans(struct bench *bench, uint64_t count, uint64_t *total_ns)
{
	uint64_t start = UINT64_MAX, end = 0;

	EPD_TRY(epd_copy(bench->job, bench->host_spans, bench->spans, count * sizeof(struct span)));
	for (uint64_t i = 0; i < count; i++) {
		start = bench->host_spans[i].start_ns < start ? bench->host_spans[i].start_ns
							      : start;
		end = bench->host_spans[i].end_ns > end ? bench->host_spans[i].end_ns : end;
	}
	if (total_ns)
		*total_ns = end > start ? end - start : 1;
	return 0;
}

/* Seeds are far apart, so that no round's words equal another's. */
uint64_t bench_seed(const struct bench *bench, int rank)
{
	return pattern_word(1, bench->rounds * EPD_MAX_RANKS + (uint64_t)rank);
}

int bench_reserve(struct bench *bench, size_t bytes)
{
	if (bytes <= bench->staging_bytes)
		return 0;
	free(bench->staging);
	bench->staging = malloc(bytes + sizeof(uint64_t));
	bench->staging_bytes = bench->staging ? bytes : 0;
	return bench->staging ? 0 : fail_no_memory();
}

int bench_fill(struct bench *bench, void *buffer, size_t bytes, uint64_t seed)
{
	TRY(bench_reserve(bench, bytes));
	for (size_t i = 0; i * sizeof(uint64_t) < bytes; i++)
		bench->staging[i] = pattern_word(seed, i);
	return bench_adopt(epd_copy(bench->job, buffer, bench->staging, bytes));
}

int bench_fetch(struct bench *bench, const void *buffer, size_t bytes)
{
	TRY(bench_reserve(bench, bytes));
	return bench_adopt(epd_copy(bench->job, bench->staging, buffer, bytes));
}

int bench_check(struct bench *bench, const void *buffer, size_t bytes, uint64_t seed)
{
	TRY(bench_fetch(bench, buffer, bytes));
	for (size_t i = 0, at = 0; at < bytes; i++, at += sizeof(uint64_t)) {
		uint64_t due = pattern_word(seed, i);
		uint64_t mask =
			bytes - at < sizeof(due) ? (1ULL << 8 * (bytes - at)) - 1 : UINT64_MAX;

		if ((bench->staging[i] ^ due) & mask)
			return fail(EPD_ERR_MISMATCH,
				    "wrong data at byte %zu of %zu: 0x%jx, not 0x%jx", at, bytes,
				    (uintmax_t)(bench->staging[i] & mask), (uintmax_t)(due & mask));
	}
	return 0;
}
