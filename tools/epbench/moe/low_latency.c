/* `epbench moe --mode ll`: times low-latency dispatch and combine beside plain writes and puts. */
#include "tools/epbench/moe/chain.h"
#include "tools/epbench/moe/puts.h"
#include "tools/epbench/moe/wire.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum {
	GPU_ROUNDS = 100,
	FEW_ROUNDS = 11,
	QUEUE_ROUNDS = 5,
};

struct ll {
	struct ll_calls calls; /* first, since its phases are given the whole */
	struct rank *rank;
	struct plain_puts puts;
	uint64_t wire_buffer_bytes;
	void *floor_to;
	const struct epd_kernel *nothing;
	const struct epd_kernel *copy;
};

static int do_nothing(void *mode, void *stream)
{
	struct ll *ll = mode;

	return stopwatch_launch_plain(&ll->rank->watch, stream, ll->nothing, NULL, NULL, 0);
}

static int write_rows(void *mode, void *stream)
{
	struct ll *ll = mode;
	struct rank *rank = ll->rank;

	return stopwatch_launch_plain(&rank->watch, stream, rank->watch.write,
				      ll->calls.dispatch.out, NULL,
				      rank->tally.own_rows * rank_dispatch_bytes(rank));
}

static int copy_rows(void *mode, void *stream)
{
	struct ll *ll = mode;
	struct rank *rank = ll->rank;

	return stopwatch_launch_plain(&rank->watch, stream, ll->copy, ll->floor_to,
				      ll->calls.combine.x,
				      rank->tally.own_rows * rank_combine_bytes(rank));
}

static int put_like_dispatch(void *mode, void *stream)
{
	return plain_puts_post(&((struct ll *)mode)->puts, DISPATCH, stream);
}

static int put_like_combine(void *mode, void *stream)
{
	return plain_puts_post(&((struct ll *)mode)->puts, COMBINE, stream);
}

static int quiet(void *mode, void *stream)
{
	return plain_puts_quiet(&((struct ll *)mode)->puts, stream);
}

/* Each list is a round. */
static const struct step halves[] = {
	{{ll_send_dispatch}}, {{ll_receive}}, {{ll_send_combine}}, {{ll_receive}}};
static const struct step floors[] = {{{write_rows}}, {{copy_rows}}, {{do_nothing}}};
static const struct step plain_puts[] = {{{put_like_dispatch, quiet}}, {{put_like_combine, quiet}}};

static bool uses_queues(const struct rank *rank)
{
	return rank->largest_node < rank->routing.ranks;
}

/* A call that is timed alone does not wait for its rows to arrive, and so has no rate. */
static bool has_rates(const struct rank *rank)
{
	return uses_queues(rank) && rank->watch.schedule != LAST_ALONE;
}

static int choose_schedule(const struct bench *bench, enum schedule *schedule)
{
	enum moe_method method = bench->config->method;

	*schedule = AT_ONCE;
	if (method == MOE_TOGETHER || method == MOE_CHAINED ||
	    (method == MOE_AUTO && !stopwatch_shares_gpu(bench)))
		return 0;
	if (!stopwatch_shares_gpu(bench))
		return fail(EPD_ERR_INVALID,
			    "--method %s needs ranks that are threads on one GPU; leave it out",
			    method == MOE_SPLIT ? "split" : "whole");
	*schedule = method == MOE_SPLIT ? IN_TURNS : LAST_ALONE;
	return 0;
}

static int set_up(struct ll *ll)
{
	struct rank *rank = ll->rank;
	struct bench *bench = rank->bench;
	enum schedule schedule;
	uint32_t rows;

	TRY(choose_schedule(bench, &schedule));
	if (!rank->buffer_bytes)
		TRY(ll_buffer_bytes(rank, rank->shape.hidden, rank->fp8, &rank->buffer_bytes));
	TRY(ll_output_rows(rank, &rows));
	rank->in_place_bytes = bench->config->in_place ? rows * rank_combine_bytes(rank) : 0;
	TRY(wire_buffer_bytes(rank, &ll->wire_buffer_bytes));
	TRY(rank_join(rank,
		      ll->wire_buffer_bytes + rank->in_place_bytes + plain_puts_heap_bytes(rank)));
	if (schedule != AT_ONCE && !rank->blocks)
		rank->blocks = epd_multiprocessors(bench->job);
	/* The buffer comes last in the heap, where a larger one can take its place. */
	TRY(uses_queues(rank) ? plain_puts_open(&ll->puts, rank) : 0);
	TRY(rank_create_buffer(rank, rank->buffer_bytes, rank->blocks));
	TRY(ll_calls_open(&ll->calls, rank));
	TRY(rank_alloc(rank, rank->tally.own_rows * rank_combine_bytes(rank), &ll->floor_to));
	EPD_TRY(epd_kernel_find(bench->library, "nothing", &ll->nothing));
	EPD_TRY(epd_kernel_find(bench->library, "plain_copy", &ll->copy));
	rank->watch = (struct stopwatch){.bench = bench,
					 .rank = ll,
					 .schedule = schedule,
					 .settle = uses_queues(rank) ? quiet : NULL,
					 .flushes = !bench->config->is_check,
					 .rounds = rank->on_gpu ? GPU_ROUNDS : FEW_ROUNDS};
	if (uses_queues(rank))
		rank->watch.rounds = QUEUE_ROUNDS;
	return stopwatch_open(&rank->watch);
}

struct ll_timings {
	struct timing calls[N_CALLS];
	struct timing halves[LENGTH(halves)];
	struct timing floors[LENGTH(floors)];
	struct timing puts[N_CALLS];
	struct chain chain;
	struct wire wires[N_CALLS];
};

static int time_puts(struct ll *ll, struct timing timings[N_CALLS])
{
	TRY(plain_puts_match(&ll->puts, ll->calls.trip.steps));
	return stopwatch_time(&ll->rank->watch, plain_puts, N_CALLS, timings);
}

/*
 * Calls with tickets take another route, so those that are counted are whole and made at once.
 * They get a new buffer, since ranks that took turns had all of their GPU's SMs each.
 */
static int measure_wire(struct ll *ll, struct wire wires[N_CALLS])
{
	struct rank *rank = ll->rank;
	enum schedule timed = rank->watch.schedule;

	EPD_TRY(epd_moe_destroy(rank->moe));
	TRY(bench_barrier(rank->bench));
	TRY(rank_create_buffer(rank, ll->wire_buffer_bytes, timed == AT_ONCE ? rank->blocks : 0));
	ll_calls_follow_buffer(&ll->calls);
	rank->watch.schedule = AT_ONCE;
	TRY(trip_go_round(&ll->calls.trip));
	TRY(wire_measure(&ll->calls, wires));
	rank->watch.schedule = timed;
	return 0;
}

static int measure_all(struct ll *ll, struct ll_timings *timings)
{
	struct rank *rank = ll->rank;
	struct stopwatch *watch = &rank->watch;
	bool is_split = watch->schedule == IN_TURNS;
	bool is_chained = rank->bench->config->method == MOE_CHAINED;

	rank->bench->measurements_left = 2U + is_split + is_chained + has_rates(rank);
	TRY(trip_go_round(&ll->calls.trip));
	TRY(stopwatch_time(watch, floors, LENGTH(floors), timings->floors));
	TRY(has_rates(rank) ? time_puts(ll, timings->puts) : 0);
	TRY(is_split ? stopwatch_time(watch, halves, LENGTH(halves), timings->halves) : 0);
	TRY(is_chained ? chain_measure(&ll->calls, &timings->chain) : 0);
	TRY(trip_time(&ll->calls.trip, timings->calls));
	return uses_queues(rank) ? measure_wire(ll, timings->wires) : 0;
}

/* Both rates count the bytes that rank 0's call posts on queues. */
static void report_rate(const struct ll *ll, const struct ll_timings *timings, int call)
{
	struct result result = {"rate", "GB/s", .baseline_name = "plain puts"};

	result.size = ll->puts.bytes[call];
	result.rounds = timings->puts[call].rounds;
	result.value = timing_gb_per_s(&timings->calls[call], result.size);
	result.baseline = timing_gb_per_s(&timings->puts[call], result.size);
	trip_report_figure(ll->rank, call, result);
}

static void report_all(const struct ll *ll, const struct ll_timings *timings)
{
	static const struct result named_halves[] = {
		{"dispatch send"}, {"dispatch receive"}, {"combine send"}, {"combine receive"}};
	const struct rank *rank = ll->rank;

	rank_report_method(rank, "low latency");
	trip_report(&ll->calls.trip, DISPATCH, timings->calls, "writing as many rows",
		    timings->floors[DISPATCH].p50_us);
	trip_report(&ll->calls.trip, COMBINE, timings->calls, "copying as many rows",
		    timings->floors[COMBINE].p50_us);
	rank_report_time(rank, (struct result){"empty kernel"}, &timings->floors[N_CALLS]);
	for (size_t i = 0; i < LENGTH(halves) && rank->watch.schedule == IN_TURNS; i++)
		rank_report_time(rank, named_halves[i], &timings->halves[i]);
	if (rank->bench->config->method == MOE_CHAINED)
		chain_report(rank, &timings->chain);
	for (int call = 0; call < N_CALLS && has_rates(rank); call++)
		report_rate(ll, timings, call);
	for (int call = 0; call < N_CALLS && uses_queues(rank); call++)
		wire_report(rank, call, &timings->wires[call]);
	rank_report_heap(rank, "heap", rank->buffer_bytes);
	if (rank->in_place_bytes)
		rank_report_heap(rank, "heap for rows", rank->in_place_bytes);
}

int moe_low_latency(struct rank *rank)
{
	struct ll ll = {.rank = rank};
	struct ll_timings timings = {0};

	TRY(set_up(&ll));
	if (rank->bench->config->is_check)
		return trip_repeat(&ll.calls.trip);
	TRY(measure_all(&ll, &timings));
	if (rank->bench->rank == 0)
		report_all(&ll, &timings);
	return 0;
}
