/*
 * Enqueues the steps between clock stamps, as plain launches or as a graph, and reads the stamps.
 */
#include "tools/epbench/stopwatch.h"

#include <assert.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "tools/epbench/measure.h"

/* The GPU idles this long for each round of a batch first, so that the host stays ahead of it. */
#define HEAD_START_NS (200 * NS_PER_US)

enum {
	FLUSHED_BYTES_PER_SM = 2 << 20, /* well over a GPU's last-level cache */
	BATCH_ROUNDS = 20,
	MAX_STAMPS = BATCH_ROUNDS * (MAX_STEPS + 1),
};

/* The stamps of a step that the last rank takes alone. The first keeps the gap typical. */
enum {
	LEAD_STAMP,
	GAP_STAMP,
	START_STAMP,
	END_STAMP,
	STEP_STAMPS,
};

double timing_gb_per_s(const struct timing *timing, uint64_t bytes)
{
	return timing->p50_us > 0 ? (double)bytes / timing->p50_us / NS_PER_US : 0;
}

bool stopwatch_shares_gpu(const struct bench *bench)
{
	return bench->run->threads && (bench->devices == 1 || bench->run->world == 1);
}

static uint64_t flushed_bytes(const struct stopwatch *watch)
{
	return (uint64_t)epd_multiprocessors(watch->bench->job) * FLUSHED_BYTES_PER_SM;
}

int stopwatch_open(struct stopwatch *watch)
{
	struct bench *bench = watch->bench;
	size_t world = (size_t)bench->run->world;

	watch->ranks = calloc(world, sizeof(*watch->ranks));
	watch->spans = calloc(world, sizeof(*watch->spans));
	if (!watch->ranks || !watch->spans)
		return fail_no_memory();
	EPD_TRY(epd_kernel_find(bench->library, "stamp", &watch->stamp));
	EPD_TRY(epd_kernel_find(bench->library, "plain_write", &watch->write));
	EPD_TRY(epd_scratch_alloc(bench->job, MAX_STAMPS * sizeof(uint64_t),
				  (void **)&watch->stamps));
	/* A kernel's first launch can wait for another rank's that spins. */
	TRY(stopwatch_restart(watch));
	EPD_TRY(epd_sync(bench->job));
	if (watch->flushes && bench->is_gpu && (watch->schedule == AT_ONCE || bench->rank == 0))
		EPD_TRY(epd_scratch_alloc(bench->job, flushed_bytes(watch), &watch->flushed));
	return bench_adopt(
		epd_allgather(bench->job, &watch->rank, watch->ranks, sizeof(watch->rank)));
}

void stopwatch_close(struct stopwatch *watch)
{
	for (size_t i = 0; i < MAX_GRAPHS; i++)
		epd_graph_free(watch->recordings[i].graph);
	free(watch->ranks);
	free(watch->spans);
}

int stopwatch_launch_plain(const struct stopwatch *watch, void *stream,
			   const struct epd_kernel *kernel, void *to, const void *from,
			   uint64_t bytes)
{
	struct plain_args args = {to, from, (bytes + WIDE_BYTES - 1) / WIDE_BYTES};
	uint32_t tiles = (uint32_t)((args.wides + TILE_WIDES - 1) / TILE_WIDES) ?: 1;
	bool on_gpu = watch->bench->is_gpu;

	return bench_adopt(epd_launch_on(watch->bench->job, stream, kernel, on_gpu ? tiles : 1,
					 on_gpu ? BLOCK_THREADS : 1, &args, sizeof(args)));
}

static int stamp(struct stopwatch *watch, size_t index, uint64_t delay_ns)
{
	struct stamp_args args = {&watch->stamps[index], delay_ns};

	return bench_adopt(epd_launch(watch->bench->job, watch->stamp, 1, 1, &args, sizeof(args)));
}

int stopwatch_restart(struct stopwatch *watch)
{
	return stamp(watch, 0, 0);
}

int stopwatch_idle(struct stopwatch *watch, uint64_t delay_ns)
{
	return stamp(watch, 0, delay_ns);
}

static int flush(struct stopwatch *watch)
{
	if (!watch->flushed)
		return 0;
	return stopwatch_launch_plain(watch, epd_stream(watch->bench->job), watch->write,
				      watch->flushed, NULL, flushed_bytes(watch));
}

/* Enqueues a phase of the first `count` ranks. `phase` may be NULL. */
static int enqueue_phase(struct stopwatch *watch, phase_fn *phase, int count)
{
	for (int i = 0; phase && i < count; i++)
		TRY(phase(watch->ranks[i], epd_stream(watch->bench->job)));
	return 0;
}

static int enqueue_whole(struct stopwatch *watch, const struct step *step, void *rank)
{
	void *stream = epd_stream(watch->bench->job);

	if (step->whole)
		return step->whole(rank, stream);
	for (size_t phase = 0; phase < MAX_PHASES && step->phases[phase]; phase++)
		TRY(step->phases[phase](rank, stream));
	return 0;
}

static int enqueue_in_turns(struct stopwatch *watch, const struct step *step)
{
	for (size_t phase = 0; phase < MAX_PHASES; phase++)
		TRY(enqueue_phase(watch, step->phases[phase], watch->bench->run->world));
	return 0;
}

static int enqueue_last_alone(struct stopwatch *watch, const struct step *step, size_t first_stamp)
{
	int last = watch->bench->run->world - 1;

	TRY(enqueue_phase(watch, step->phases[0], last));
	TRY(enqueue_phase(watch, watch->settle, last));
	for (size_t i = LEAD_STAMP; i <= START_STAMP; i++)
		TRY(stamp(watch, first_stamp + i, 0));
	TRY(enqueue_whole(watch, step, watch->ranks[last]));
	TRY(stamp(watch, first_stamp + END_STAMP, 0));
	return enqueue_phase(watch, step->phases[1], last);
}

static int find_graph(struct stopwatch *watch, const struct step *steps, size_t n_steps,
		      struct epd_graph **graph)
{
	struct recording *found = watch->recordings;

	while (found->steps && (found->steps != steps || found->n_steps != n_steps))
		found++;
	assert(found + 1 < watch->recordings + MAX_GRAPHS);
	if (!found->steps) {
		EPD_TRY(epd_graph_begin(watch->bench->job));
		for (size_t i = 0; i < n_steps; i++)
			TRY(watch->schedule == IN_TURNS
				    ? enqueue_in_turns(watch, &steps[i])
				    : enqueue_last_alone(watch, &steps[i], i * STEP_STAMPS));
		EPD_TRY(epd_graph_end(watch->bench->job, &found->graph));
		found->steps = steps;
		found->n_steps = n_steps;
	}
	*graph = found->graph;
	return 0;
}

static int fetch_stamps(struct stopwatch *watch, size_t count)
{
	EPD_TRY(epd_sync(watch->bench->job));
	return bench_fetch(watch->bench, watch->stamps, count * sizeof(uint64_t));
}

static int replay_in_turns(struct stopwatch *watch, const struct step *steps, size_t n_steps,
			   uint64_t rounds, struct samples *samples)
{
	struct bench *bench = watch->bench;
	struct epd_graph *graphs[MAX_STEPS];
	size_t stamps = 0;

	for (size_t i = 0; i < n_steps; i++)
		TRY(find_graph(watch, &steps[i], 1, &graphs[i]));
	TRY(stopwatch_idle(watch, rounds * HEAD_START_NS));
	for (uint64_t round = 0; round < rounds; round++) {
		TRY(flush(watch));
		TRY(stamp(watch, stamps++, 0));
		for (size_t i = 0; i < n_steps; i++) {
			EPD_TRY(epd_graph_launch(graphs[i]));
			TRY(stamp(watch, stamps++, 0));
		}
	}
	TRY(fetch_stamps(watch, stamps));
	for (const uint64_t *at = bench->staging; samples && rounds--; at++)
		for (size_t i = 0; i < n_steps; i++, at++)
			samples_add(&samples[i],
				    (double)(at[1] - at[0]) / NS_PER_US / bench->run->world);
	return 0;
}

/* A round is one graph, whose stamps have fixed places, so they are fetched after each. */
static int replay_last_alone(struct stopwatch *watch, const struct step *steps, size_t n_steps,
			     uint64_t rounds, struct samples *samples)
{
	struct epd_graph *graph;

	TRY(find_graph(watch, steps, n_steps, &graph));
	while (rounds--) {
		TRY(stopwatch_idle(watch, HEAD_START_NS));
		TRY(flush(watch));
		EPD_TRY(epd_graph_launch(graph));
		TRY(fetch_stamps(watch, n_steps * STEP_STAMPS));
		for (size_t i = 0; samples && i < n_steps; i++) {
			const uint64_t *at = watch->bench->staging + i * STEP_STAMPS;
			double gap_ns = (double)(at[START_STAMP] - at[GAP_STAMP]);

			samples_add(&samples[i],
				    ((double)(at[END_STAMP] - at[START_STAMP]) - gap_ns) /
					    NS_PER_US);
		}
	}
	return 0;
}

/* Only rank 0 gets samples. The others must not leave while it uses what is theirs. */
static int run_on_one_stream(struct stopwatch *watch, const struct step *steps, size_t n_steps,
			     uint64_t rounds, struct samples *samples)
{
	struct bench *bench = watch->bench;

	TRY(bench_spin_barrier(bench));
	if (bench->rank == 0)
		TRY((watch->schedule == IN_TURNS ? replay_in_turns : replay_last_alone)(
			watch, steps, n_steps, rounds, samples));
	TRY(bench_spin_barrier(bench));
	return bench_adopt(epd_sync(bench->job));
}

/* On one clock, from the first start to the last end; otherwise the slowest rank's time. */
static uint64_t longest_ns(const struct stopwatch *watch)
{
	uint64_t first = UINT64_MAX, last = 0, longest = 0;

	for (int rank = 0; rank < watch->bench->run->world; rank++) {
		struct span span = watch->spans[rank];

		first = span.start_ns < first ? span.start_ns : first;
		last = span.end_ns > last ? span.end_ns : last;
		if (span.end_ns - span.start_ns > longest)
			longest = span.end_ns - span.start_ns;
	}
	return stopwatch_shares_gpu(watch->bench) ? last - first : longest;
}

static int run_at_once(struct stopwatch *watch, const struct step *steps, size_t n_steps,
		       struct samples *samples)
{
	struct bench *bench = watch->bench;
	struct span span;

	TRY(flush(watch));
	EPD_TRY(epd_sync(bench->job));
	for (size_t i = 0; i < n_steps; i++) {
		TRY(bench_spin_barrier(bench));
		TRY(stamp(watch, 0, 0));
		TRY(enqueue_whole(watch, &steps[i], watch->rank));
		TRY(stamp(watch, 1, 0));
		EPD_TRY(epd_sync(bench->job));
		/* A copy now could hold up the launches of a rank that is behind. */
		TRY(bench_spin_barrier(bench));
		EPD_TRY(epd_copy(bench->job, &span, watch->stamps, sizeof(span)));
		EPD_TRY(epd_allgather(bench->job, &span, watch->spans, sizeof(span)));
		if (samples)
			samples_add(&samples[i], (double)longest_ns(watch) / NS_PER_US);
	}
	return 0;
}

/* `samples` may be NULL. At once, a batch is one round. */
static int run_batch(struct stopwatch *watch, const struct step *steps, size_t n_steps,
		     uint64_t rounds, struct samples *samples)
{
	return watch->schedule == AT_ONCE
		       ? run_at_once(watch, steps, n_steps, samples)
		       : run_on_one_stream(watch, steps, n_steps, rounds, samples);
}

int stopwatch_take(struct stopwatch *watch, const struct step *step)
{
	return run_batch(watch, step, 1, 1, NULL);
}

static int run_rounds(struct stopwatch *watch, const struct step *steps, size_t n_steps,
		      struct samples *samples)
{
	const struct config *config = watch->bench->config;
	uint64_t deadline = measure_deadline(watch->bench);
	uint64_t left = config->iters ?: config->run_ns ? UINT64_MAX : watch->rounds;
	uint64_t batch = watch->schedule == AT_ONCE ? 1 : BATCH_ROUNDS;
	bool is_up = false;

	TRY(run_batch(watch, steps, n_steps, 1, NULL));
	for (; left && !is_up; left -= batch) {
		batch = left < batch ? left : batch;
		TRY(run_batch(watch, steps, n_steps, batch, samples));
		TRY(measure_agree_on_time(watch->bench, deadline, &is_up));
	}
	return 0;
}

int stopwatch_time(struct stopwatch *watch, const struct step *steps, size_t n_steps,
		   struct timing *timings)
{
	double *values = calloc((size_t)MAX_STEPS * MAX_SAMPLES, sizeof(double));
	struct samples samples[MAX_STEPS];
	int status;

	if (!values)
		return fail_no_memory();
	for (size_t i = 0; i < MAX_STEPS; i++)
		samples[i] = (struct samples){values + i * MAX_SAMPLES, 0};
	status = run_rounds(watch, steps, n_steps, samples);
	for (size_t i = 0; i < n_steps; i++)
		timings[i] = (struct timing){samples_percentile(&samples[i], 50),
					     samples_percentile(&samples[i], 99), samples[i].count};
	free(values);
	return status;
}
