/*
 * `epbench alltoall`, `allgather`, `reducescatter` and `allreduce`: for each size, times a run of
 * calls beside a run of a baseline.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "proto/describe/coll.h"
#include "proto/util/clock.h"
#include "tools/epbench/coll/data.h"
#include "tools/epbench/coll/mpi.h"
#include "tools/epbench/coll/wire.h"
#include "tools/epbench/measure.h"

enum {
	FIRST_SIZE = 8,
	LAST_SIZE = 16 << 20,
	LAST_EMPTY_SIZE = 4096, /* up to which a GPU's floor is an empty kernel, and not a copy */
	RUN_BYTES = 64 << 20,	/* for each peer, in a run of calls */
	MOST_CALLS = 200,
	FEW_CALLS = 4, /* in any run, and on queues */
	CPU_CHECKED_SIZE = 256 << 10,
	CHECKED_SIZE_STEP = 7, /* odd, so that most sizes are no multiple of a wide */
};

enum {
	CALLS,
	BASELINES,
	N_RUNS
};

struct sweep {
	struct team team;
	enum epd_coll_op op;
	int (*call)(struct epd_coll *coll, const struct epd_coll_args *args, void *stream);
	struct epd_coll_args args;
	uint64_t size;
	uint64_t calls; /* in a run */
	void *copy_to;
	void *copy_from;
	const struct epd_kernel *copy;
	const struct epd_kernel *nothing;
	struct epd_graph *graphs[N_RUNS]; /* on a GPU */
	struct mpi mpi;
};

int bench_sweep_resolve(struct config *config)
{
	if (config->size && config->max_size)
		return fail(EPD_ERR_INVALID, "--size replaces the sweep; leave --max-size out");
	if (config->size % EPD_TYPE_BYTES(config->type))
		return fail(EPD_ERR_INVALID, "--size is %ju, which is no whole number of %s values",
			    (uintmax_t)config->size, coll_type_name(config->type));
	config->max_size = config->size ?: config->max_size ?: LAST_SIZE;
	if (config->mpi && (!getenv("OMPI_COMM_WORLD_SIZE") || config->max_size > INT_MAX))
		return fail(EPD_ERR_INVALID,
			    "--mpi needs ranks that Open MPI's mpirun started, and under 2 GiB");
	return team_resolve(config);
}

int bench_sums_resolve(struct config *config)
{
	if (config->type == EPD_FP8)
		return fail(EPD_ERR_INVALID, "%s cannot sum fp8; use fp32, bf16 or fp16",
			    config->command->name);
	return bench_sweep_resolve(config);
}

/* All of a rank's buffer, as nccl-tests counts it. */
static uint64_t whole_bytes(const struct sweep *sweep)
{
	return sweep->op == EPD_COLL_ALLREDUCE ? sweep->size : sweep->size * sweep->team.world;
}

/* A copy reads and writes each byte, and a reduce-scatter writes only one part. */
static uint64_t copied_bytes(const struct sweep *sweep)
{
	return sweep->op == EPD_COLL_REDUCE_SCATTER ? (whole_bytes(sweep) + sweep->size) / 2
						    : whole_bytes(sweep);
}

static bool is_beside_nothing(const struct sweep *sweep)
{
	return sweep->team.bench->is_gpu && sweep->size <= LAST_EMPTY_SIZE;
}

static int enqueue_baseline(struct sweep *sweep, void *stream)
{
	struct plain_args none = {0};

	if (sweep->mpi.alltoall)
		return mpi_alltoall(&sweep->mpi, sweep->size);
	if (is_beside_nothing(sweep))
		return bench_adopt(epd_launch(sweep->team.bench->job, sweep->nothing, 1, 1, &none,
					      sizeof(none)));
	return stopwatch_launch_plain(&sweep->team.watch, stream, sweep->copy, sweep->copy_to,
				      sweep->copy_from, copied_bytes(sweep));
}

static int enqueue_run(struct sweep *sweep, int run, void *stream)
{
	if (sweep->graphs[run])
		return bench_adopt(epd_graph_launch(sweep->graphs[run]));
	TRY(team_start(&sweep->team));
	for (uint64_t i = 0; i < sweep->calls; i++)
		TRY(run == CALLS ? bench_adopt(sweep->call(sweep->team.coll, &sweep->args, stream))
				 : enqueue_baseline(sweep, stream));
	return 0;
}

static int run_calls(void *sweep, void *stream)
{
	return enqueue_run(sweep, CALLS, stream);
}

static int run_baselines(void *sweep, void *stream)
{
	return enqueue_run(sweep, BASELINES, stream);
}

static int run_one_call(void *rank, void *stream)
{
	struct sweep *sweep = rank;

	return bench_adopt(sweep->call(sweep->team.coll, &sweep->args, stream));
}

static int record_runs(struct sweep *sweep)
{
	struct epd_job *job = sweep->team.bench->job;

	for (int run = 0; run < N_RUNS && sweep->team.bench->is_gpu; run++) {
		epd_graph_free(sweep->graphs[run]);
		sweep->graphs[run] = NULL;
		EPD_TRY(epd_graph_begin(job));
		TRY(enqueue_run(sweep, run, epd_stream(job)));
		EPD_TRY(epd_graph_end(job, &sweep->graphs[run]));
	}
	return 0;
}

/* Collective. Makes `*errors` those of all ranks. */
static int add_up(const struct team *team, uint64_t *errors)
{
	uint64_t *all = calloc(team->world, sizeof(*all)), own = *errors;
	int status = all ? bench_adopt(epd_allgather(team->bench->job, &own, all, sizeof(own)))
			 : fail_no_memory();

	*errors = 0;
	for (uint64_t rank = 0; rank < team->world && !status; rank++)
		*errors += all[rank];
	free(all);
	return status;
}

/* Collective. `posted` are this rank's bytes on queues in one call. */
static int report_size(const struct sweep *sweep, const struct timing *timings, uint64_t errors,
		       uint64_t posted)
{
	const struct bench *bench = sweep->team.bench;
	double calls = (double)sweep->calls, world = (double)sweep->team.world;
	struct result result = {.unit = "us",
				.value = timings[CALLS].p50_us / calls,
				.baseline = timings[BASELINES].p50_us / calls,
				.size = sweep->size,
				.count = sweep->args.count,
				.rounds = timings[CALLS].rounds,
				.errors = errors,
				.checked = 2};

	snprintf(result.name, LABEL_BYTES, "%s", bench->config->command->name);
	snprintf(result.baseline_name, LABEL_BYTES, "%s",
		 sweep->mpi.alltoall	    ? "MPI_Alltoall"
		 : is_beside_nothing(sweep) ? "empty kernel"
					    : "plain copy");
	result.gb_per_s = timing_gb_per_s(&timings[CALLS], whole_bytes(sweep) * sweep->calls);
	result.bus_gb_per_s =
		result.gb_per_s * (world - 1) / world * (sweep->op == EPD_COLL_ALLREDUCE ? 2 : 1);
	TRY(wire_add_to(&sweep->team, sweep->op, &sweep->args, posted, &result));
	if (bench->rank == 0)
		report_add(bench->run->report, &result);
	return 0;
}

/* Collective. One call by itself, with fresh data. Adds this rank's wrong elements. */
static int check_one_call(struct sweep *sweep, uint64_t *errors)
{
	static const struct step one = {{run_one_call}};

	TRY(data_fill(sweep->team.bench, sweep->op, &sweep->args));
	TRY(stopwatch_take(&sweep->team.watch, &one));
	return data_check(sweep->team.bench, sweep->op, &sweep->args, errors);
}

static int fail_on_errors(const struct sweep *sweep, uint64_t errors)
{
	if (errors)
		return fail(EPD_ERR_MISMATCH, "wrong data: %ju elements, with %ju bytes a peer",
			    (uintmax_t)errors, (uintmax_t)sweep->size);
	return 0;
}

static uint64_t largest_size(const struct bench *bench)
{
	const struct config *config = bench->config;

	return config->is_check && !bench->is_gpu ? MIN(config->max_size, CPU_CHECKED_SIZE)
						  : config->max_size;
}

/* A round of `epbench check`: a few sizes, from the largest down. */
static int check_sizes(void *context)
{
	struct sweep *sweep = context;
	uint64_t size = largest_size(sweep->team.bench), errors = 0;

	for (; size >= FIRST_SIZE && !errors; size /= CHECKED_SIZE_STEP) {
		sweep->args.count = size / EPD_TYPE_BYTES(sweep->args.type);
		sweep->size = sweep->args.count * EPD_TYPE_BYTES(sweep->args.type);
		TRY(check_one_call(sweep, &errors));
	}
	return fail_on_errors(sweep, errors);
}

/* Checks one call by itself, and the last of those that are timed, each with data of its own. */
static int measure_size(struct sweep *sweep)
{
	static const struct step runs[N_RUNS] = {{{run_calls}}, {{run_baselines}}};
	struct bench *bench = sweep->team.bench;
	struct timing timings[N_RUNS];
	uint64_t errors = 0, before, after;

	sweep->args.count = sweep->size / EPD_TYPE_BYTES(sweep->args.type);
	sweep->calls = bench->has_queues ? 0 : MIN(RUN_BYTES / sweep->size, MOST_CALLS);
	sweep->calls = MAX(sweep->calls, FEW_CALLS);
	/* As for the stopwatch's own kernel, the first launch is while none spins. */
	TRY(enqueue_baseline(sweep, epd_stream(bench->job)));
	EPD_TRY(epd_sync(bench->job));
	TRY(record_runs(sweep));
	TRY(wire_posted_bytes(&sweep->team, &before));
	TRY(check_one_call(sweep, &errors));
	TRY(wire_posted_bytes(&sweep->team, &after));
	TRY(data_fill(bench, sweep->op, &sweep->args));
	TRY(stopwatch_time(&sweep->team.watch, runs, N_RUNS, timings));
	TRY(data_check(bench, sweep->op, &sweep->args, &errors));
	TRY(add_up(&sweep->team, &errors));
	TRY(report_size(sweep, timings, errors, after - before));
	return fail_on_errors(sweep, errors);
}

static int open_buffers(struct sweep *sweep)
{
	struct bench *bench = sweep->team.bench;
	const struct config *config = bench->config;
	uint64_t send = data_send_parts(sweep->op, sweep->team.world) * largest_size(bench);
	uint64_t recv = data_recv_parts(sweep->op, sweep->team.world) * largest_size(bench);
	uint64_t copy = MAX(send, recv) + WIDE_BYTES;
	int (*alloc)(struct epd_job *, size_t, void **) =
		config->staged ? epd_scratch_alloc : epd_alloc;

	TRY(team_open(&sweep->team, config->staged ? 0 : send + recv, sweep));
	EPD_TRY(alloc(bench->job, send, (void **)&sweep->args.send));
	EPD_TRY(alloc(bench->job, recv, &sweep->args.recv));
	if (config->mpi && bench->is_gpu)
		return fail(EPD_ERR_INVALID, "--mpi is for the CPU; add --platform cpu");
	if (config->mpi)
		return mpi_open(&sweep->mpi, send);
	EPD_TRY(epd_kernel_find(bench->library, "plain_copy", &sweep->copy));
	EPD_TRY(epd_kernel_find(bench->library, "nothing", &sweep->nothing));
	EPD_TRY(epd_scratch_alloc(bench->job, copy, &sweep->copy_to));
	EPD_TRY(epd_scratch_alloc(bench->job, copy, &sweep->copy_from));
	return bench_fill(bench, sweep->copy_from, copy, 1);
}

static int run_sizes(struct sweep *sweep)
{
	struct bench *bench = sweep->team.bench;
	const struct config *config = bench->config;
	uint64_t first = config->size ?: FIRST_SIZE;

	TRY(open_buffers(sweep));
	if (config->is_check)
		return measure_repeat(bench, check_sizes, sweep);
	if (bench->rank == 0) {
		snprintf(bench->run->report->shape, LINE_BYTES, "%s, %s, at most %u block%s",
			 coll_type_name(config->type), config->staged ? "staged" : "in the heap",
			 epd_coll_blocks(sweep->team.coll),
			 epd_coll_blocks(sweep->team.coll) > 1 ? "s" : "");
		team_report_method(&sweep->team, bench->is_gpu ? "a call's share of a graph"
							       : "a call's share of a run");
	}
	for (uint64_t size = first; size <= config->max_size; size *= 2)
		bench->measurements_left++;
	for (sweep->size = first; sweep->size <= config->max_size; sweep->size *= 2)
		TRY(measure_size(sweep));
	return 0;
}

static int run_sweep(struct bench *bench, struct sweep sweep)
{
	int status;

	sweep.team = (struct team){bench, (uint64_t)bench->run->world};
	sweep.args = (struct epd_coll_args){sizeof(sweep.args), .type = bench->config->type};
	status = run_sizes(&sweep);
	mpi_close(&sweep.mpi, status);
	stopwatch_close(&sweep.team.watch);
	return status;
}

int bench_alltoall(struct bench *bench)
{
	return run_sweep(bench, (struct sweep){.op = EPD_COLL_ALLTOALL, epd_coll_alltoall});
}

int bench_allgather(struct bench *bench)
{
	return run_sweep(bench, (struct sweep){.op = EPD_COLL_ALLGATHER, epd_coll_allgather});
}

int bench_reduce_scatter(struct bench *bench)
{
	return run_sweep(bench,
			 (struct sweep){.op = EPD_COLL_REDUCE_SCATTER, epd_coll_reduce_scatter});
}

int bench_allreduce(struct bench *bench)
{
	return run_sweep(bench, (struct sweep){.op = EPD_COLL_ALLREDUCE, epd_coll_allreduce});
}
