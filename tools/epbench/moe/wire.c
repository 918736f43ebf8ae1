/*
 * The counters cannot tell a row from other bytes. So the calls are made twice more, with the same
 * routing and short BF16 rows of two lengths. Nothing else on the wire depends on that length, and
 * so the difference in bytes gives the rows.
 */
#include "tools/epbench/moe/wire.h"

#include "proto/util/clock.h"

/* A straight line through DeepEP V1's published times, for 16 to 256 ranks. */
#define MODEL_FIXED_US 20.0
#define MODEL_GB_PER_S 45.0

enum {
	/* Whole cache lines, so that a row's padding is the same for both. */
	SHORT_HIDDEN = 64,
	LONG_HIDDEN = 128,
};

int wire_buffer_bytes(const struct rank *rank, uint64_t *bytes)
{
	TRY(ll_buffer_bytes(rank, LONG_HIDDEN, false, bytes));
	*bytes = rank->buffer_bytes > *bytes ? rank->buffer_bytes : *bytes;
	return 0;
}

int wire_count_step(struct rank *rank, const struct step *step, struct epd_counters *peers)
{
	struct epd_job *job = rank->bench->job;
	int ranks = (int)rank->routing.ranks;
	struct epd_counters now;

	for (int peer = 0; peer < ranks; peer++)
		EPD_TRY(epd_peer_counters(job, peer, &peers[peer]));
	TRY(stopwatch_take(&rank->watch, step));
	for (int peer = 0; peer < ranks; peer++) {
		EPD_TRY(epd_peer_counters(job, peer, &now));
		peers[peer] = (struct epd_counters){
			now.bytes - peers[peer].bytes, now.wqes - peers[peer].wqes,
			now.doorbells - peers[peer].doorbells, now.queues};
	}
	return 0;
}

static struct wire add_up(const struct epd_counters *each, uint32_t count)
{
	struct wire wire = {0};

	for (uint32_t i = 0; i < count; i++) {
		wire.sums.bytes += each[i].bytes;
		wire.sums.wqes += each[i].wqes;
		wire.sums.doorbells += each[i].doorbells;
		wire.sums.queues += each[i].queues;
		wire.most_bytes = each[i].bytes > wire.most_bytes ? each[i].bytes : wire.most_bytes;
	}
	return wire;
}

static int count_calls(struct ll_calls *calls, struct wire wires[N_CALLS])
{
	struct rank *rank = calls->rank;
	struct epd_counters each[EPD_MOE_MAX_RANKS] = {0}, own;

	for (int call = 0; call < N_CALLS; call++) {
		TRY(wire_count_step(rank, &calls->trip.steps[call], each));
		own = add_up(each, rank->routing.ranks).sums;
		EPD_TRY(epd_allgather(rank->bench->job, &own, each, sizeof(own)));
		wires[call] = add_up(each, rank->routing.ranks);
	}
	return 0;
}

static int count_short_rows(struct ll_calls *calls, struct wire shorter[N_CALLS],
			    struct wire longer[N_CALLS])
{
	struct rank *rank = calls->rank;
	uint64_t row_bytes = (uint64_t)LONG_HIDDEN * BF16_BYTES;

	TRY(rank_alloc(rank, rank->routing.tokens * row_bytes, &calls->dispatch.x));
	TRY(rank_alloc(rank, calls->rows * row_bytes, &calls->dispatch.out));
	TRY(rank_alloc(rank, rank->routing.tokens * row_bytes, &calls->combine.out));
	calls->dispatch.format = EPD_MOE_BF16;
	calls->dispatch.out_scales = NULL;
	calls->dispatch.acquires = calls->combine.in_place = false;
	calls->combine.x = calls->dispatch.out;
	calls->dispatch.shape.hidden = calls->combine.shape.hidden = SHORT_HIDDEN;
	TRY(count_calls(calls, shorter));
	calls->dispatch.shape.hidden = calls->combine.shape.hidden = LONG_HIDDEN;
	return count_calls(calls, longer);
}

int wire_measure(struct ll_calls *calls, struct wire wires[N_CALLS])
{
	struct ll_calls before = *calls;
	struct wire shorter[N_CALLS], longer[N_CALLS];

	TRY(count_calls(calls, wires));
	TRY(count_short_rows(calls, shorter, longer));
	*calls = before;
	for (int call = 0; call < N_CALLS; call++)
		wires[call].rows = (longer[call].sums.bytes - shorter[call].sums.bytes) /
				   ((uint64_t)(LONG_HIDDEN - SHORT_HIDDEN) * BF16_BYTES);
	return 0;
}

void wire_report(const struct rank *rank, int call, const struct wire *wire)
{
	double ranks = rank->routing.ranks, queues = (double)wire->sums.queues;
	double wqes = (double)wire->sums.wqes, rows = (double)wire->rows;
	const struct result results[] = {
		{"wire bytes", "per rank", (double)wire->sums.bytes / ranks},
		{"wire rows", "per rank", rows / ranks},
		{"WQEs", "per rank", wqes / ranks},
		{"WQEs with no row", "per QP", (wqes - rows) / queues},
		{"doorbells", "per QP", (double)wire->sums.doorbells / queues},
		{"computed time", "us, not measured",
		 MODEL_FIXED_US + (double)wire->most_bytes / MODEL_GB_PER_S / NS_PER_US,
		 .size = wire->most_bytes},
	};

	for (size_t i = 0; i < sizeof(results) / sizeof(results[0]); i++)
		trip_report_figure(rank, call, results[i]);
}
