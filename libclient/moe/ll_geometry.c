#include "libclient/moe/ll_geometry.h"

#include "libclient/moe/arguments.h"

enum {
	EXPONENTS_PER_WORD = 4,
	/* The hinted outbox takes this many times an even share of combine's rows in one go. */
	HINTED_SKEW = 2,
};

static uint32_t scale_blocks(uint32_t hidden)
{
	return (uint32_t)ceil_div(hidden, EPD_MOE_SCALE_BLOCK);
}

static void count_entries(struct moe_ll *ll, uint32_t ranks)
{
	const uint32_t *params = ll->params.of;

	ll->local_experts = (uint32_t)ceil_div(params[MOE_PARAM_EXPERTS], ranks);
	ll->most_entries = params[MOE_PARAM_TOKEN_CAP] *
			   (uint32_t)least_of(params[MOE_PARAM_TOPK], ll->local_experts);
}

static struct moe_need ll_dispatch_need(uint32_t ranks, struct moe_ll_dispatch_args *args)
{
	struct moe_ll *ll = &args->ll;
	uint32_t hidden = ll->params.of[MOE_PARAM_HIDDEN], format = ll->params.of[MOE_PARAM_FORMAT];
	uint64_t rows_bytes, segment;

	count_entries(ll, ranks);
	args->entries_at = (uint32_t)round_up((ll->local_experts + 1) * sizeof(uint32_t),
					      sizeof(struct moe_entry));
	args->routing_bytes = (uint32_t)round_up(
		args->entries_at + ll->most_entries * sizeof(struct moe_entry), EPD_LINE_BYTES);
	args->row_bytes = format == EPD_MOE_BF16 ? hidden * (uint32_t)sizeof(uint16_t) : hidden;
	args->scales_at = (uint32_t)round_up(args->row_bytes, UNIT_BYTES);
	args->scale_words =
		format == EPD_MOE_BF16
			? 0
			: (uint32_t)ceil_div(scale_blocks(hidden),
					     format == EPD_MOE_FP8_UE8M0 ? EXPONENTS_PER_WORD : 1);
	args->row_blocks = format == EPD_MOE_FP8_UE8M0 ? args->scale_words * EXPONENTS_PER_WORD
						       : scale_blocks(hidden);
	ll->token_slot_bytes = (uint32_t)round_up(
		args->scales_at + args->scale_words * sizeof(uint32_t), SECTOR_BYTES);
	rows_bytes = round_up((uint64_t)ll->params.of[MOE_PARAM_TOKEN_CAP] * ll->token_slot_bytes,
			      EPD_LINE_BYTES);
	segment = args->routing_bytes + rows_bytes;
	return (struct moe_need){segment, ranks * segment,
				 (uint64_t)ranks * args->routing_bytes + rows_bytes};
}

int moe_lay_out_ll_dispatch(const struct moe_space *space, struct moe_ll_dispatch_args *args)
{
	return moe_fit(space, ll_dispatch_need(space->ranks.count, args), "epd_moe_ll_bytes",
		       &args->ll.segment_bytes, &args->ll.outbox);
}

static struct moe_need ll_combine_need(const struct moe_space *space,
				       struct moe_ll_combine_args *args)
{
	struct moe_ll *ll = &args->ll;
	const uint32_t *params = ll->params.of;
	/* A block that stays BF16 in LogFMT still has its bounds. */
	uint64_t bytes =
		params[MOE_PARAM_FORMAT] == MOE_LOGFMT
			? scale_blocks(params[MOE_PARAM_HIDDEN]) *
				  (EPD_MOE_SCALE_BLOCK * sizeof(uint16_t) + sizeof(uint32_t))
			: params[MOE_PARAM_HIDDEN] * sizeof(uint16_t);

	count_entries(ll, space->ranks.count);
	ll->token_slot_bytes = (uint32_t)round_up(bytes, SECTOR_BYTES);
	args->slots = space->shrink ? ll->most_entries
				    : params[MOE_PARAM_TOKEN_CAP] * params[MOE_PARAM_TOPK];
	bytes = (uint64_t)args->slots * ll->token_slot_bytes;
	return (struct moe_need){space->shrink ? bytes : 0, bytes, ll->token_slot_bytes};
}

int moe_lay_out_ll_combine(const struct moe_space *space, struct moe_ll_combine_args *args,
			   uint64_t *token_slots)
{
	struct moe_ll *ll = &args->ll;

	TRY(moe_fit(space, ll_combine_need(space, args), "epd_moe_ll_bytes", &ll->segment_bytes,
		    &ll->outbox));
	*token_slots = (space->half_bytes - ll->outbox) / ll->token_slot_bytes;
	return 0;
}

int epd_moe_ll_bytes(const struct epd_moe_shape *shape, uint32_t ranks, bool shrink,
		     uint64_t *bytes)
{
	struct moe_space space = {.ranks.count = ranks, .shrink = shrink};
	struct moe_ll_dispatch_args dispatch;
	struct moe_ll_combine_args combine;
	struct moe_need need;

	REQUIRE(shape);
	REQUIRE(bytes);
	TRY(moe_check_ranks(ranks));
	TRY(moe_check_ll_shape(shape));
	combine.ll.params = moe_params_of(MOE_LL_COMBINE, shape, MOE_LOGFMT);
	need = ll_combine_need(&space, &combine);
	need.outbox = shrink ? need.outbox : HINTED_SKEW * need.inbox;
	*bytes = moe_bytes_for(&space, need);
	for (uint32_t format = EPD_MOE_BF16; format <= EPD_MOE_FP8; format++) {
		dispatch.ll.params = moe_params_of(MOE_LL_DISPATCH, shape, format);
		*bytes = most_of(*bytes, moe_bytes_for(&space, ll_dispatch_need(ranks, &dispatch)));
	}
	return 0;
}

int epd_moe_ll_handle_bytes(const struct epd_moe_shape *shape, uint32_t ranks, uint64_t *bytes)
{
	struct moe_ll ll;

	REQUIRE(shape);
	REQUIRE(bytes);
	TRY(moe_check_ranks(ranks));
	TRY(moe_check_ll_shape(shape));
	ll.params = moe_params_of(MOE_LL_DISPATCH, shape, 0);
	count_entries(&ll, ranks);
	*bytes = sizeof(struct moe_ll_handle) +
		 (uint64_t)shape->token_cap * shape->topk * sizeof(struct moe_choice) +
		 ranks * (ll.most_entries * sizeof(struct moe_route) + sizeof(uint32_t));
	return 0;
}
