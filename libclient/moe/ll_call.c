#include "libclient/moe/ll_call.h"

enum {
	LEAST_TEAM = 4, /* the lanes that write one WQE */
	MOST_PART_SHIFT = 4,
	MOST_ROW_SHIFT = 2, /* a token seldom has more than 4 rows on a rank */
};

int moe_ll_refuse_if(bool is_set, const char *name, const char *needs)
{
	return is_set ? fail(EPD_ERR_INVALID, "%s is set, which needs %s", name, needs) : 0;
}

int moe_ll_check_whole(const struct epd_moe *moe, const struct moe_call *call)
{
	if (!moe->is_by_node || call->is_whole)
		return 0;
	return fail(EPD_ERR_INVALID, "a buffer with `by_node` takes no call %s",
		    call->overwrites_input ? "whose outputs overlap its inputs" : "with a ticket");
}

/* The lanes that post to a peer off our rail. By node it gets no rows, so the fewest will do. */
static uint8_t team_for(const struct epd_moe *moe, bool by_node)
{
	uint32_t team = (uint32_t)least_of(LEAST_TEAM, moe->build.wave_size);

	while (!(by_node && moe->rails.count) && team < moe->build.wave_size &&
	       2 * team * (uint32_t)moe->workspace.job->world <= moe->build.threads)
		team *= 2;
	return (uint8_t)team;
}

int moe_ll_complete(const struct epd_moe *moe, struct moe_ll *ll, const void *handle,
		    uint64_t list_bytes)
{
	const uint32_t *params = ll->params.of;
	uint32_t ranks = (uint32_t)moe->workspace.job->world;
	uint32_t layout[] = {params[MOE_PARAM_EXPERTS],
			     params[MOE_PARAM_TOPK],
			     params[MOE_PARAM_TOKEN_CAP],
			     ll->tokens,
			     ll->layout,
			     ranks,
			     (uint32_t)moe->workspace.job->rank,
			     moe->buffer.shrink};

	if (ll->tokens > params[MOE_PARAM_TOKEN_CAP])
		return fail(EPD_ERR_LIMIT, "%u tokens are more than the token cap of %u",
			    ll->tokens, params[MOE_PARAM_TOKEN_CAP]);
	TRY(args_check_array("handle", handle, 1, MOE_ALIGNMENT));
	moe_place_handle(ll, ranks, handle);
	ll->buffer = moe->buffer;
	ll->params_hash = moe_params_hash(&ll->params);
	ll->key = moe_digest(layout, sizeof(layout) / sizeof(layout[0])) % UINT32_MAX;
	ll->by_local_experts = moe_divisor_of(ll->local_experts);
	ll->has_leader = moe->buffer.has_queues || moe->buffer.single_poller[MOE_DATA_READY];
	ll->team = team_for(moe, ll->by_node);
	ll->rails = (uint8_t)moe->rails.count;
	ll->rail_qps = moe->rails.second_set && moe->rails.count ? 2 : 1;
	ll->own_lists = list_bytes <= MOE_OWN_LIST_BYTES ? moe->own_lists : NULL;
	return args_check_array("wait_ns", ll->wait_ns, 0, sizeof(int64_t));
}

bool moe_ll_overlaps(const struct moe_fill_args *outputs, const void *start, uint64_t bytes)
{
	for (size_t i = 0; start && bytes && i < MOE_MOST_OUTPUTS; i++) {
		const struct moe_output *output = &outputs->outputs[i];

		if (output->data && output->bytes &&
		    (uintptr_t)start < (uintptr_t)output->data + output->bytes &&
		    (uintptr_t)output->data < (uintptr_t)start + bytes)
			return true;
	}
	return false;
}

struct moe_work_slices moe_ll_work_slices(const struct epd_moe *moe, uint32_t waves,
					  uint32_t tokens, struct moe_ll_split split)
{
	uint32_t ranks = (uint32_t)moe->workspace.job->world;
	struct moe_work_slices slices = {.by_ranks = moe_divisor_of(ranks),
					 .per_source = waves / ranks ?: 1};
	uint32_t token_waves = slices.per_source / (tokens ?: 1);

	slices.count = slices.per_source * ranks;
	while (split.part_bytes && slices.part_shift < MOST_PART_SHIFT &&
	       2U << slices.part_shift <= token_waves &&
	       split.row_bytes > split.part_bytes << slices.part_shift)
		slices.part_shift++;
	slices.token_shift = slices.part_shift;
	while (split.by_row && slices.token_shift < slices.part_shift + MOST_ROW_SHIFT &&
	       2U << slices.token_shift <= token_waves)
		slices.token_shift++;
	slices.part_bytes = (uint32_t)round_up(ceil_div(split.row_bytes, 1U << slices.part_shift),
					       (uint64_t)moe->build.wave_size * UNIT_BYTES);
	return slices;
}

void moe_ll_describe_launch(const struct epd_moe *moe, struct moe_call *call)
{
	struct moe_inflight *inflight = call->inflight;
	struct moe_ll *ll = &inflight->args.ll;

	ll->phases = call->is_whole ? MOE_SENDS | MOE_RECEIVES : MOE_SENDS;
	ll->which = MOE_NEXT;
	call->launch = (struct moe_kernel_launch){inflight->kernel,
						  call->is_whole ? inflight->blocks : ll->items,
						  moe->build.threads, ll, inflight->args_size};
}
