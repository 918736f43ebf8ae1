#include "libclient/moe/ll_geometry.h"

#include "libclient/moe/arguments.h"
#include "libclient/moe/formats.h"

enum {
	/* The hinted outbox takes this many times an even share of the rows for other ranks. */
	HINTED_SKEW = 2,
	SLOTS_PER_SPARE = 8,
	STRIDE_MULTIPLE = 8,
};

static const char SIZE_FUNCTIONS[] = "epd_moe_ll_bytes or epd_moe_ll_bytes_for";

int moe_take_ll_dispatch(const void *given, struct epd_moe_ll_dispatch_args *taken)
{
	*taken = (struct epd_moe_ll_dispatch_args){0};
	return args_take_grown(given, taken, offsetof(struct epd_moe_ll_dispatch_args, scales),
			       sizeof(*taken));
}

int moe_take_ll_combine(const void *given, struct epd_moe_ll_combine_args *taken)
{
	*taken = (struct epd_moe_ll_combine_args){0};
	return args_take_grown(given, taken, offsetof(struct epd_moe_ll_combine_args, layout),
			       sizeof(*taken));
}

static int shape_common(enum moe_kind kind, const struct epd_moe_shape *shape,
			enum epd_moe_rows layout, bool has_weights, uint32_t ranks,
			struct moe_ll *ll)
{
	TRY(moe_check_ll_shape(shape));
	if ((unsigned)layout > EPD_MOE_GROUPED)
		return fail(EPD_ERR_INVALID, "layout is %d, which is no epd_moe_rows", (int)layout);
	ll->layout = (uint8_t)(layout ?: EPD_MOE_PADDED);
	if (has_weights && ll->layout == EPD_MOE_PADDED)
		return fail(EPD_ERR_INVALID,
			    "has_weights is set, which needs the layout PLAIN or GROUPED");
	ll->has_weights = has_weights;
	ll->local_experts = (uint32_t)ceil_div(shape->experts, ranks);
	ll->params = moe_params_of(kind, shape, 0);
	ll->params.of[MOE_PARAM_OPTIONS] = MOE_OPTION_BITS_OF(MOE_OPTION_LAYOUT, ll->layout) |
					   MOE_OPTION_BITS_OF(MOE_OPTION_WEIGHTS, has_weights);
	return 0;
}

int moe_shape_ll_dispatch(const struct epd_moe_ll_dispatch_args *given, uint32_t ranks,
			  struct moe_ll_dispatch_args *args)
{
	struct moe_ll *ll = &args->ll;
	const struct moe_row_format *row = &args->row;

	*args = (struct moe_ll_dispatch_args){0};
	TRY(shape_common(MOE_LL_DISPATCH, &given->shape, given->layout, given->has_weights, ranks,
			 ll));
	TRY(moe_row_format_of(given->format, given->shape.hidden, true, given->scale_words,
			      given->scale_width, &args->row));
	ll->params.of[MOE_PARAM_FORMAT] = given->format;
	ll->params.of[MOE_PARAM_SCALE_WORDS] = given->scale_words;
	ll->params.of[MOE_PARAM_OPTIONS] |= MOE_OPTION_BITS_OF(
		MOE_OPTION_SCALE_WIDTH, given->scale_words ? row->scale_width : 0);
	args->x_row_bytes = row->casts ? row->hidden * (uint32_t)sizeof(uint16_t) : row->row_bytes;
	args->extras_at = (uint32_t)round_up(
		row->scales_at + (uint64_t)row->scale_count * row->scale_width, UNIT_BYTES);
	args->extra_words =
		1 + given->shape.topk * (1U + (ll->layout == EPD_MOE_GROUPED) + ll->has_weights);
	ll->slot_bytes = (uint32_t)round_up(args->extras_at + args->extra_words * sizeof(uint32_t),
					    SECTOR_BYTES);
	ll->list_items = given->shape.token_cap;
	return 0;
}

static int check_combine_options(const struct epd_moe_ll_combine_args *given,
				 const struct moe_ll_combine_args *args)
{
	if ((unsigned)given->sums > EPD_MOE_SUMS_BY_NODE)
		return fail(EPD_ERR_INVALID, "sums is %d, which is no epd_moe_sums",
			    (int)given->sums);
	if (given->sums > EPD_MOE_NO_SUMS && args->ll.layout == EPD_MOE_PADDED)
		return fail(EPD_ERR_INVALID,
			    "sums asks for partial sums, which need the layout PLAIN or GROUPED; a "
			    "PADDED combine is weighted on the token's own rank");
	if ((given->zero_copy || given->in_place) && args->wire.format != MOE_FORMAT_BF16)
		return fail(EPD_ERR_INVALID, "%s excludes %s, which has to encode the rows",
			    given->zero_copy ? "zero_copy" : "in_place",
			    given->logfmt ? "logfmt" : "a wire format");
	if (given->x_stride &&
	    (given->x_stride < given->shape.hidden || given->x_stride % STRIDE_MULTIPLE ||
	     given->x_stride > (uint64_t)2 * EPD_MOE_MAX_HIDDEN))
		return fail(EPD_ERR_INVALID,
			    "x_stride is %ju; it must be a multiple of %d, from %u to %d",
			    (uintmax_t)given->x_stride, STRIDE_MULTIPLE, given->shape.hidden,
			    2 * EPD_MOE_MAX_HIDDEN);
	return 0;
}

int moe_shape_ll_combine(const struct epd_moe_ll_combine_args *given, uint32_t ranks, bool shrink,
			 struct moe_ll_combine_args *args)
{
	const struct epd_moe_shape *shape = &given->shape;
	uint32_t value_bytes = given->type == EPD_MOE_TYPE_FP32 ? sizeof(float) : sizeof(uint16_t),
		 token_rows;
	struct moe_ll *ll = &args->ll;

	*args = (struct moe_ll_combine_args){0};
	TRY(shape_common(MOE_LL_COMBINE, shape, given->layout, given->has_weights, ranks, ll));
	TRY(moe_wire_of(given->wire, given->logfmt, given->type, shape->hidden, &args->wire));
	TRY(check_combine_options(given, args));
	ll->params.of[MOE_PARAM_FORMAT] = args->wire.format;
	ll->params.of[MOE_PARAM_OPTIONS] |=
		MOE_OPTION_BITS_OF(MOE_OPTION_SUMS, given->sums ?: EPD_MOE_NO_SUMS) |
		MOE_OPTION_BITS_OF(MOE_OPTION_TYPE, given->type) |
		MOE_OPTION_BITS_OF(MOE_OPTION_IN_PLACE, given->in_place);
	args->type = (uint8_t)given->type;
	args->merges = ll->layout == EPD_MOE_PLAIN || given->sums > EPD_MOE_NO_SUMS;
	args->row_bytes = shape->hidden * value_bytes;
	args->x_stride_bytes = (uint32_t)(given->x_stride ?: shape->hidden) * value_bytes;
	args->row_at =
		(uint32_t)round_up(ll->has_weights ? shape->topk * sizeof(float) : 0, SECTOR_BYTES);
	ll->slot_bytes = (uint32_t)round_up(args->row_at + args->wire.most_bytes, SECTOR_BYTES);
	token_rows = args->merges ? 1 : (uint32_t)least_of(shape->topk, ll->local_experts);
	args->token_slots = shrink ? token_rows : shape->topk;
	ll->list_items = shape->token_cap * token_rows;
	return 0;
}

static uint64_t bytes_of_lists(const struct moe_ll *ll, uint64_t lists)
{
	return round_up(lists * ll->list_items * MOE_PUT_ITEM_BYTES, SECTOR_BYTES);
}

static struct moe_need dispatch_need(uint32_t ranks, const struct moe_ll *ll)
{
	uint64_t segment = round_up((uint64_t)ll->params.of[MOE_PARAM_TOKEN_CAP] * ll->slot_bytes,
				    EPD_LINE_BYTES);

	return (struct moe_need){segment, ranks * segment, bytes_of_lists(ll, ranks)};
}

int moe_lay_out_ll_dispatch(const struct moe_space *space, struct moe_ll_dispatch_args *args,
			    uint64_t *list_bytes)
{
	struct moe_need need = dispatch_need(space->ranks.count, &args->ll);

	*list_bytes = need.outbox;
	return moe_fit(space, need, SIZE_FUNCTIONS, &args->ll.segment_bytes, &args->ll.lists_at);
}

/* The parts of a combine's outbox. */
struct outbox {
	uint64_t slots;
	uint64_t table_bytes;
	uint64_t list_bytes;
};

/* The least with which a combine can go directly, or by node if `node_size` is not 0. */
static struct outbox least_outbox(const struct moe_ll *ll, uint32_t ranks, uint32_t node_size)
{
	uint64_t slots = (uint64_t)(ranks - node_size) * ll->params.of[MOE_PARAM_TOKEN_CAP];

	if (!node_size)
		return (struct outbox){1, 0, bytes_of_lists(ll, ranks)};
	return (struct outbox){slots, round_up(slots * sizeof(uint32_t), SECTOR_BYTES),
			       bytes_of_lists(ll, ranks + ceil_div(ranks - node_size, node_size))};
}

static struct moe_need combine_need(const struct moe_space *space,
				    const struct moe_ll_combine_args *args, struct outbox outbox)
{
	const struct moe_ll *ll = &args->ll;
	uint64_t inbox =
		(uint64_t)ll->params.of[MOE_PARAM_TOKEN_CAP] * args->token_slots * ll->slot_bytes;

	return (struct moe_need){space->shrink ? inbox : 0, inbox,
				 outbox.slots * ll->slot_bytes + outbox.table_bytes +
					 outbox.list_bytes};
}

int moe_lay_out_ll_combine(const struct moe_space *space, uint32_t node_size,
			   struct moe_ll_combine_args *args, uint64_t *list_bytes)
{
	struct moe_ll *ll = &args->ll;
	struct outbox outbox = least_outbox(ll, space->ranks.count, node_size);

	ll->by_node = node_size && moe_fits(space, combine_need(space, args, outbox));
	if (!ll->by_node)
		outbox = least_outbox(ll, space->ranks.count, 0);
	TRY(moe_fit(space, combine_need(space, args, outbox), SIZE_FUNCTIONS, &ll->segment_bytes,
		    &args->outbox));
	if (!ll->by_node) {
		outbox.slots = least_of((space->half_bytes - args->outbox - outbox.list_bytes) /
						ll->slot_bytes,
					INT32_MAX);
		args->spare_slots = (uint32_t)least_of(ceil_div(outbox.slots, SLOTS_PER_SPARE),
						       MOE_SPARE_SLOTS);
		args->batched_slots = (uint32_t)outbox.slots - args->spare_slots;
	}
	args->table = args->outbox + outbox.slots * ll->slot_bytes;
	ll->lists_at = args->table + outbox.table_bytes;
	*list_bytes = outbox.list_bytes;
	return 0;
}

static int add_dispatch(const struct moe_space *space, const struct epd_moe_ll_dispatch_args *given,
			uint64_t *bytes)
{
	struct moe_ll_dispatch_args args;

	TRY(moe_shape_ll_dispatch(given, space->ranks.count, &args));
	*bytes = most_of(*bytes, moe_bytes_for(space, dispatch_need(space->ranks.count, &args.ll)));
	return 0;
}

/* A job of one node needs no outbox, but gets the least one, so that it also works on queues. */
static int add_combine(const struct moe_space *space, const struct epd_moe_ll_combine_args *given,
		       uint32_t node_size, uint64_t *bytes)
{
	uint32_t ranks = space->ranks.count;
	struct moe_ll_combine_args args;
	struct moe_need need;

	TRY(moe_shape_ll_combine(given, ranks, space->shrink, &args));
	need = combine_need(space, &args, least_outbox(&args.ll, ranks, 0));
	/* With shrink the outbox is one segment, and so may be as large as a PADDED call makes
	 * that. */
	if (node_size < ranks && space->shrink && args.merges)
		need.outbox = most_of(need.outbox, need.inbox * least_of(given->shape.topk,
									 args.ll.local_experts));
	if (node_size < ranks && !space->shrink)
		need.outbox += HINTED_SKEW * (need.inbox - need.inbox / ranks);
	*bytes = most_of(*bytes, moe_bytes_for(space, need));
	if (given->sums != EPD_MOE_SUMS_BY_NODE || args.wire.format != MOE_FORMAT_BF16 ||
	    space->shrink || node_size >= ranks || node_size == 1)
		return 0;
	/* The last node may be smaller, and so have more ranks outside it. */
	need = combine_need(space, &args,
			    least_outbox(&args.ll, ranks, ranks % node_size ?: node_size));
	*bytes = most_of(*bytes, moe_bytes_for(space, need));
	return 0;
}

int epd_moe_ll_bytes_for(const struct epd_moe_ll_dispatch_args *dispatch,
			 const struct epd_moe_ll_combine_args *combine, uint32_t ranks,
			 uint32_t ranks_per_node, bool shrink, uint64_t *bytes)
{
	struct moe_space space = {.ranks.count = ranks, .shrink = shrink};
	struct epd_moe_ll_dispatch_args sent;
	struct epd_moe_ll_combine_args returned;

	REQUIRE(bytes);
	TRY(moe_check_ranks(ranks));
	if (!dispatch && !combine)
		return fail(EPD_ERR_INVALID,
			    "dispatch and combine are both NULL; give at least one");
	if (!ranks_per_node)
		return fail(EPD_ERR_INVALID,
			    "ranks_per_node is 0; give the most that any node has");
	*bytes = 0;
	if (dispatch)
		TRY(moe_take_ll_dispatch(dispatch, &sent) ?: add_dispatch(&space, &sent, bytes));
	return combine ? moe_take_ll_combine(combine, &returned)
				 ?: add_combine(&space, &returned, ranks_per_node, bytes)
		       : 0;
}

int epd_moe_ll_bytes(const struct epd_moe_shape *shape, uint32_t ranks, bool shrink,
		     uint64_t *bytes)
{
	struct moe_space space = {.ranks.count = ranks, .shrink = shrink};

	REQUIRE(shape);
	REQUIRE(bytes);
	TRY(moe_check_ranks(ranks));
	*bytes = 0;
	for (enum epd_moe_format format = EPD_MOE_BF16; format <= EPD_MOE_MXFP8; format++)
		TRY(add_dispatch(
			&space,
			&(struct epd_moe_ll_dispatch_args){.shape = *shape, .format = format},
			bytes));
	/* LogFMT has the longest slots, for blocks that stay BF16. */
	return add_combine(&space,
			   &(struct epd_moe_ll_combine_args){.shape = *shape, .logfmt = true}, 0,
			   bytes);
}

int epd_moe_ll_most_rows(const struct epd_moe_shape *shape, uint32_t ranks,
			 enum epd_moe_rows layout, uint32_t expert_alignment, uint32_t *rows)
{
	uint64_t alignment = expert_alignment ?: 1, most;
	struct moe_ll ll;

	REQUIRE(shape);
	REQUIRE(rows);
	TRY(moe_check_ranks(ranks));
	TRY(moe_check_alignment(expert_alignment));
	TRY(shape_common(MOE_LL_DISPATCH, shape, layout, false, ranks, &ll));
	most = (uint64_t)ranks * shape->token_cap;
	if (ll.layout == EPD_MOE_PADDED)
		most *= ll.local_experts;
	if (ll.layout == EPD_MOE_GROUPED)
		most = round_up(most * least_of(shape->topk, ll.local_experts) +
					(alignment - 1) * ll.local_experts,
				alignment);
	if (most > INT32_MAX)
		return fail(EPD_ERR_LIMIT, "this shape can have %ju rows, and %d is the most",
			    (uintmax_t)most, INT32_MAX);
	*rows = (uint32_t)most;
	return 0;
}

/* The offsets of a handle's arrays, and its end. */
struct handle_offsets {
	uint64_t sources, origins, totals, first_rows, choices, records, end;
};

static struct handle_offsets offsets_in_handle(const struct moe_ll *ll, uint64_t ranks)
{
	uint64_t cap = ll->params.of[MOE_PARAM_TOKEN_CAP], topk = ll->params.of[MOE_PARAM_TOPK],
		 experts = ll->local_experts;
	struct handle_offsets at = {.sources = sizeof(struct moe_ll_handle)};

	at.totals = at.sources + ranks * sizeof(struct moe_source);
	at.first_rows = at.totals + experts * sizeof(uint32_t);
	at.choices = at.first_rows + ranks * experts * sizeof(uint32_t);
	at.records = at.choices + cap * topk * sizeof(uint32_t);
	at.origins =
		round_up(at.records + ranks * cap * (MOE_RECORD_ROWS + topk) * sizeof(uint32_t),
			 sizeof(struct moe_origin));
	at.end = at.origins + experts * ranks * cap * sizeof(struct moe_origin);
	return at;
}

void moe_place_handle(struct moe_ll *ll, uint32_t ranks, const void *handle)
{
	struct handle_offsets at = offsets_in_handle(ll, ranks);
	char *start = (char *)handle;

	ll->handle = (struct moe_handle_parts){(void *)start,
					       (void *)(start + at.sources),
					       (void *)(start + at.origins),
					       (void *)(start + at.totals),
					       (void *)(start + at.first_rows),
					       (void *)(start + at.choices),
					       (void *)(start + at.records)};
}

static int find_offsets(const struct epd_moe_shape *shape, uint32_t ranks,
			struct handle_offsets *at)
{
	struct moe_ll ll;

	TRY(moe_check_ranks(ranks));
	TRY(shape_common(MOE_LL_DISPATCH, shape, EPD_MOE_PADDED, false, ranks, &ll));
	*at = offsets_in_handle(&ll, ranks);
	return 0;
}

int epd_moe_ll_handle_bytes(const struct epd_moe_shape *shape, uint32_t ranks, uint64_t *bytes)
{
	struct handle_offsets at = {0};

	REQUIRE(shape);
	REQUIRE(bytes);
	TRY(find_offsets(shape, ranks, &at));
	*bytes = at.end;
	return 0;
}

int epd_moe_ll_handle_choices(const struct epd_moe_shape *shape, uint32_t ranks, uint64_t *offset)
{
	struct handle_offsets at = {0};

	REQUIRE(shape);
	REQUIRE(offset);
	TRY(find_offsets(shape, ranks, &at));
	*offset = at.choices;
	return 0;
}
