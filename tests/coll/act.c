#include "tests/coll/act.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/coll/probe_args.h"
#include "tests/coll/values.h"

enum {
	SLACK = 8, /* elements, by which a buffer may be shifted */
	GAP = 3,   /* rows between the parts that offsets place */
	ROWS = 5,  /* of a strided result */
};

enum {
	SEND_COUNTS,
	SEND_OFFSETS,
	RECV_COUNTS,
	RECV_OFFSETS,
	COUNT_ARRAYS
};

static bool sums(const struct plot *plot)
{
	return plot->op == EPD_COLL_REDUCE_SCATTER || plot->op == EPD_COLL_ALLREDUCE;
}

static bool gathers(const struct plot *plot)
{
	return plot->op == EPD_COLL_ALLGATHER || plot->op == EPD_COLL_RING;
}

struct plot plot_draw(uint64_t seed, uint64_t most_bytes)
{
	struct plot plot = {EPD_COLL_ALLTOALL + seed % EPD_COLL_RING, .seed = seed};
	const uint64_t limits[] = {1, 40, 3000, 6000, most_bytes, most_bytes, most_bytes};
	uint64_t limit = limits[draw(&seed, COUNT_OF(limits))];
	bool is_exact = sums(&plot) && mix(seed, 1) % 3 == 0;

	plot.type = draw(&seed, 1 + (sums(&plot) ? EPD_FP16 : EPD_LAST_TYPE));
	if (is_exact && draw(&seed, 2))
		plot.type = EPD_INT8 + draw(&seed, 1 + EPD_INT64 - EPD_INT8);
	if (is_exact)
		plot.reduction = EPD_REDUCE_MAX - draw(&seed, plot.type < EPD_INT8 ? 2 : 3);
	plot.count =
		draw(&seed, limit < most_bytes ? limit : most_bytes) / EPD_TYPE_BYTES(plot.type);
	plot.count -= draw(&seed, 3) ? plot.count % 16 : 0;
	plot.placement = draw(&seed, 4) ? ANYWHERE : IN_HEAP + draw(&seed, 2);
	plot.blocks = draw(&seed, TEST_BLOCKS + 2);
	plot.average = sums(&plot) && !is_exact && !draw(&seed, 3);
	if (gathers(&plot) && (plot.type == EPD_FP8 || !draw(&seed, 4)))
		plot.scale_bytes = 1 + draw(&seed, most_bytes / 8);
	if (plot.op == EPD_COLL_ALLTOALLV) {
		plot.row_count = draw(&seed, 2) ? 1 : 16;
		plot.count /= plot.row_count;
	} else if (plot.op == EPD_COLL_REDUCE_SCATTER && draw(&seed, 2)) {
		plot.row_count = plot.count / ROWS / (draw(&seed, 2) ? 8 : 1) ?: 1;
		plot.row_count *= plot.row_count * 8 * ROWS <= plot.count ? 8 : 1;
		plot.count = plot.row_count * ROWS;
	}
	return plot;
}

/* A choice that this rank makes by itself. */
static uint32_t choose(const struct act *act, uint64_t *state, uint32_t limit)
{
	return act->plot.placement == ANYWHERE ? draw(state, limit) : 0;
}

static uint64_t unit_of(const struct act *act)
{
	return EPD_TYPE_BYTES(act->plot.type);
}

/* Gives where the elements start in the array. */
static char *make_array(struct act *act, uint64_t *state, struct array *array, const char *name,
			uint64_t bytes)
{
	bool in_heap = act->plot.placement == IN_HEAP || choose(act, state, 2) ||
		       (act->plot.placement == RECV_IN_HEAP && array == &act->recv);
	uint64_t shift = choose(act, state, 4) == 1 ? choose(act, state, SLACK) * unit_of(act) : 0;

	*array = array_new(act->member->rank, name, in_heap ? PLACE_HEAP : PLACE_PRIVATE,
			   bytes ? shift + bytes : 0);
	return bytes ? (char *)array->device + shift : NULL;
}

static int64_t rows_between(const struct plot *plot, int from, int to)
{
	uint64_t random = mix(mix(plot->seed, (uint64_t)from), (uint64_t)to);

	return (int64_t)(random % 4 ? (random >> 8) % (plot->count + 1) >> (random >> 2) % 2 * 6
				    : 0);
}

/* With offsets, the parts lie backwards and apart. */
static uint64_t lay_out(const struct act *act, bool sending, bool with_offsets, int64_t *counts)
{
	const struct rank *rank = act->member->rank;
	int64_t *offsets = counts + rank->world, rows = 0;

	for (int i = 0; i < rank->world; i++) {
		int peer = with_offsets ? rank->world - 1 - i : i;

		counts[peer] = sending ? rows_between(&act->plot, rank->rank, peer)
				       : rows_between(&act->plot, peer, rank->rank);
		offsets[peer] = rows;
		rows += counts[peer] + (with_offsets ? GAP : 0);
	}
	return (uint64_t)rows;
}

static int64_t *counts_on_host(const struct act *act, int which)
{
	return (int64_t *)act->counts.host + (ptrdiff_t)which * act->member->rank->world;
}

static struct epd_coll_split make_split(struct act *act, uint64_t *state, bool sending)
{
	int which = sending ? SEND_COUNTS : RECV_COUNTS, world = act->member->rank->world;
	bool with_offsets = draw(state, 3);
	uint64_t rows = lay_out(act, sending, with_offsets, counts_on_host(act, which));
	const int64_t *counts = act->split_args.counts_on_device
					? (int64_t *)act->counts.device + (ptrdiff_t)which * world
					: counts_on_host(act, which);

	return (struct epd_coll_split){make_array(act, state, sending ? &act->send : &act->recv,
						  sending ? "send" : "recv",
						  rows * act->plot.row_count * unit_of(act)),
				       rows, counts, with_offsets ? counts + world : NULL};
}

static void make_splits(struct act *act, uint64_t *state)
{
	struct rank *rank = act->member->rank;

	act->counts = array_new(rank, "counts", PLACE_PRIVATE,
				COUNT_ARRAYS * (size_t)rank->world * sizeof(int64_t));
	act->split_args = (struct epd_coll_alltoallv_args){
		sizeof(act->split_args), .row_count = act->plot.row_count, act->plot.type,
		act->plot.blocks, act->member->probe || draw(state, 2)};
	act->split_args.send = make_split(act, state, true);
	act->split_args.recv = make_split(act, state, false);
	array_store(rank, &act->counts);
}

static void make_buffers(struct act *act, uint64_t *state)
{
	const struct plot *plot = &act->plot;
	struct epd_coll_args *args = &act->args;
	uint64_t one = plot->count * unit_of(act), world = (uint64_t)act->member->rank->world;
	uint64_t all = plot->op == EPD_COLL_ALLREDUCE ? one : one * world;
	uint64_t own = plot->op == EPD_COLL_ALLREDUCE ? 0 : one * (uint64_t)act->member->rank->rank;
	bool in_place =
		one && plot->op != EPD_COLL_ALLTOALL && !plot->row_count && choose(act, state, 2);
	uint64_t recv_bytes = plot->op == EPD_COLL_REDUCE_SCATTER ? one : all;

	if (plot->row_count) {
		args->row_count = plot->row_count;
		args->row_stride = plot->row_count + (draw(state, 3) ? SLACK : draw(state, SLACK));
		recv_bytes = plot->count / plot->row_count * args->row_stride * unit_of(act);
	}
	if (!in_place) {
		args->send = make_array(act, state, &act->send, "send", gathers(plot) ? one : all);
		args->recv = make_array(act, state, &act->recv, "recv", recv_bytes);
		return;
	}
	args->send = args->recv = make_array(act, state, &act->recv, "the buffer", all);
	act->send = act->recv;
	if (gathers(plot))
		args->send = (char *)args->recv + own;
	else
		args->recv = (char *)args->recv + own;
}

struct act act_new(struct member *member, struct plot plot)
{
	struct rank *rank = member->rank;
	struct act act = {member, plot,
			  .args = {sizeof(act.args), .count = plot.count, plot.type, plot.blocks,
				   .scale_bytes = plot.scale_bytes, .average = plot.average,
				   .reduction = (uint8_t)plot.reduction}};
	uint64_t state = mix(plot.seed, EPD_MAX_RANKS + (uint64_t)rank->rank);

	snprintf(rank->doing, sizeof(rank->doing), "seed %ju, op %d, type %d, count %ju",
		 (uintmax_t)plot.seed, plot.op, plot.type, (uintmax_t)plot.count);
	if (plot.op == EPD_COLL_ALLTOALLV)
		make_splits(&act, &state);
	else
		make_buffers(&act, &state);
	act.args.send_scales =
		make_array(&act, &state, &act.send_scales, "send_scales", plot.scale_bytes);
	act.args.recv_scales = make_array(&act, &state, &act.recv_scales, "recv_scales",
					  plot.scale_bytes * (uint64_t)rank->world);
	act_fill(&act, plot.seed);
	return act;
}

static char *on_host(const struct array *array, const void *on_device)
{
	return (char *)array->host + ((uintptr_t)on_device - (uintptr_t)array->device);
}

/* Writes what a rank has from `first` on. */
static void write_values(char *to, uint64_t seed, enum epd_type type, int rank, uint64_t first,
			 uint64_t count)
{
	for (uint64_t at = 0; at < count; at++) {
		uint64_t bits = value_at(seed, type, rank, first + at);

		memcpy(to + at * EPD_TYPE_BYTES(type), &bits, EPD_TYPE_BYTES(type));
	}
}

/* A part's values depend on its two ends alone, wherever it lies. */
static void write_parts(const struct act *act, char *to, bool sending)
{
	const struct rank *rank = act->member->rank;
	const int64_t *counts = counts_on_host(act, sending ? SEND_COUNTS : RECV_COUNTS);
	uint64_t row = act->plot.row_count;

	for (int peer = 0; peer < rank->world; peer++)
		write_values(to + (uint64_t)counts[rank->world + peer] * row * unit_of(act),
			     act->data_seed, act->plot.type, sending ? rank->rank : peer,
			     (uint64_t)(sending ? peer : rank->rank) << 32,
			     (uint64_t)counts[peer] * row);
}

void act_fill(struct act *act, uint64_t data_seed)
{
	const struct plot *plot = &act->plot;
	struct rank *rank = act->member->rank;
	bool has_parts = !gathers(plot) && plot->op != EPD_COLL_ALLREDUCE;

	act->data_seed = data_seed;
	array_poison(rank, &act->recv);
	array_poison(rank, &act->recv_scales);
	if (plot->op == EPD_COLL_ALLTOALLV)
		write_parts(act, on_host(&act->send, act->split_args.send.data), true);
	else
		write_values(on_host(&act->send, act->args.send), data_seed, plot->type, rank->rank,
			     0, plot->count * (uint64_t)(has_parts ? rank->world : 1));
	write_values(on_host(&act->send_scales, act->args.send_scales), ~data_seed, EPD_BYTE,
		     rank->rank, 0, plot->scale_bytes);
	array_store(rank, &act->send);
	array_store(rank, &act->send_scales);
}

int act_call(const struct act *act)
{
	const struct member *member = act->member;
	void *stream = member->rank->stream;
	int status;

	switch (act->plot.op) {
	case EPD_COLL_ALLTOALL:
		return epd_coll_alltoall(member->coll, &act->args, stream);
	case EPD_COLL_ALLTOALLV:
		return epd_coll_alltoallv(member->coll, &act->split_args, stream);
	case EPD_COLL_ALLGATHER:
		return epd_coll_allgather(member->coll, &act->args, stream);
	case EPD_COLL_REDUCE_SCATTER:
		return epd_coll_reduce_scatter(member->coll, &act->args, stream);
	case EPD_COLL_ALLREDUCE:
		return epd_coll_allreduce(member->coll, &act->args, stream);
	default:
		status = epd_overlap_ring(member->overlap, &act->args, stream);
		return epd_overlap_end(member->overlap, stream) ?: status;
	}
}

int act_call_in_kernel(const struct act *act, uint32_t threads, uint32_t calls)
{
	struct rank *rank = act->member->rank;
	struct array statuses =
		array_new(rank, "statuses", PLACE_PRIVATE, threads * sizeof(int32_t));
	struct probe_args args = {.send = {(void *)act->args.send},
				  {act->args.recv},
				  act->args.count,
				  act->args.type,
				  calls,
				  statuses.device};
	const int32_t *found;
	int fault;

	if (act->plot.op == EPD_COLL_ALLTOALLV) {
		args.send = act->split_args.send;
		args.recv = act->split_args.recv;
		args.count = act->split_args.row_count;
	}
	CHECK_OK(epd_coll_view_get(act->member->coll, &args.view));
	CHECK_OK(epd_launch(rank->job, act->member->probe, 1, threads, &args, sizeof(args)));
	fault = epd_sync(rank->job);
	found = array_fetch(rank, &statuses);
	for (uint32_t thread = 0; thread < threads; thread++)
		EXPECT(rank, found[thread] == fault, "thread %u has %d, and the fault is %d",
		       thread, found[thread], fault);
	return fault;
}

/* NaNs differ between platforms, so any that was found will do. */
static void write_sums(const struct act *act, char *to, const char *found)
{
	const struct rank *rank = act->member->rank;
	const struct epd_coll_args *args = &act->args;
	uint64_t first =
		act->plot.op == EPD_COLL_ALLREDUCE ? 0 : (uint64_t)rank->rank * args->count;
	uint64_t row = args->row_count ?: args->count, unit = unit_of(act);

	for (uint64_t i = 0; i < args->count; i++) {
		uint64_t at = (i / row * args->row_stride + i % row) * unit;
		uint64_t due = value_reduced(rank, args, act->data_seed, first + i), bits = 0;

		memcpy(&bits, found + at, unit);
		memcpy(to + at,
		       value_is_nan(due, args->type) && value_is_nan(bits, args->type) ? &bits
										       : &due,
		       unit);
	}
}

static void write_result(const struct act *act, char *to, const char *found)
{
	const struct plot *plot = &act->plot;
	const struct rank *rank = act->member->rank;

	if (plot->op == EPD_COLL_ALLTOALLV)
		write_parts(act, to, false);
	else if (sums(plot))
		write_sums(act, to, found);
	else
		for (int peer = 0; peer < rank->world; peer++)
			write_values(to + (uint64_t)peer * plot->count * unit_of(act),
				     act->data_seed, plot->type, peer,
				     gathers(plot) ? 0 : (uint64_t)rank->rank * plot->count,
				     plot->count);
}

static void write_scales(const struct act *act, char *to, const char *found)
{
	for (int peer = 0; peer < act->member->rank->world; peer++)
		write_values(to + (uint64_t)peer * act->plot.scale_bytes, ~act->data_seed, EPD_BYTE,
			     peer, 0, act->plot.scale_bytes);
}

/* The array must be as it was stored, but for what `write` puts from `start` on. */
static void check_array(const struct act *act, const struct array *array, const void *start,
			void (*write)(const struct act *act, char *to, const char *found))
{
	char *due = memcpy(zeroed(array->bytes, 1), array->host, array->bytes);
	const char *found = array_fetch(act->member->rank, array);
	size_t shift = (uintptr_t)start - (uintptr_t)array->device, at = 0;

	if (write)
		write(act, due + shift, found + shift);
	if (memcmp(due, found, array->bytes) != 0)
		while (due[at] == found[at])
			at++;
	EXPECT(act->member->rank, !array->bytes || due[at] == found[at],
	       "byte %zu of %s is 0x%hhx, not 0x%hhx", at, array->name, found[at], due[at]);
	free(due);
}

static void fill_result(const struct act *act, char *to, const char *found)
{
	const struct epd_coll_args *args = &act->args;
	uint64_t world = (uint64_t)act->member->rank->world, unit = unit_of(act);
	uint64_t row = args->row_count ?: args->count;

	if (act->plot.op == EPD_COLL_ALLTOALLV) {
		const int64_t *counts = counts_on_host(act, RECV_COUNTS);

		unit *= act->plot.row_count;
		for (uint64_t peer = 0; peer < world; peer++)
			memset(to + (uint64_t)counts[world + peer] * unit, UINT8_MAX,
			       (uint64_t)counts[peer] * unit);
		return;
	}
	for (uint64_t i = 0; i < args->count * (sums(&act->plot) ? 1 : world); i += row)
		memset(to + i / row * (args->row_stride ?: row) * unit, UINT8_MAX, row * unit);
}

static void fill_scales(const struct act *act, char *to, const char *found)
{
	for (uint64_t i = 0; i < act->plot.scale_bytes * (uint64_t)act->member->rank->world; i++)
		to[i] = (char)UINT8_MAX;
}

static void *recv_of(const struct act *act)
{
	return act->plot.op == EPD_COLL_ALLTOALLV ? act->split_args.recv.data : act->args.recv;
}

void act_check_failed(struct act *act)
{
	check_array(act, &act->recv, recv_of(act), fill_result);
	check_array(act, &act->recv_scales, act->args.recv_scales, fill_scales);
}

void act_check(struct act *act)
{
	check_array(act, &act->recv, recv_of(act), write_result);
	check_array(act, &act->recv_scales, act->args.recv_scales, write_scales);
	if (act->send.device != act->recv.device)
		check_array(act, &act->send, act->send.device, NULL);
}

void act_play(struct member *member, struct plot plot)
{
	struct act act;

	arenas_reset(member->rank);
	act = act_new(member, plot);
	EXPECT_OK(member->rank, act_call(&act));
	EXPECT_OK(member->rank, epd_sync(member->rank->job));
	act_check(&act);
}

void act_halve_counts(struct act *act)
{
	int world = act->member->rank->world;

	for (int which = SEND_COUNTS; which < COUNT_ARRAYS; which += RECV_COUNTS) {
		const struct epd_coll_split *split =
			which == SEND_COUNTS ? &act->split_args.send : &act->split_args.recv;
		int64_t *counts = counts_on_host(act, which), rows = 0;

		for (int peer = 0; peer < world; peer++) {
			counts[peer] /= 2;
			counts[world + peer] = split->offsets ? counts[world + peer] : rows;
			rows += counts[peer];
		}
	}
	array_store(act->member->rank, &act->counts);
}
