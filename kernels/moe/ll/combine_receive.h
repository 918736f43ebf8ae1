/*
 * Low-latency combine, the receive. A wave takes a span of one token, waits only for the ranks that
 * have its rows, and lists and sums its terms (sum.h).
 *
 * A row stands for one choice, for all that the token has on a rank, or for all on a node, and lies
 * in the slot of the highest of them. The partial sums that no other rank has made are made here.
 * For those, terms are sorted by the highest choice of their node, then of their rank, then by
 * their own.
 */
#ifndef EPD_MOE_LL_COMBINE_RECEIVE_H
#define EPD_MOE_LL_COMBINE_RECEIVE_H

#include "kernels/moe/ll/sum.h"
#include "kernels/moe/ll/watch.h"

constexpr uint32_t MOE_CHOICE_BITS = 5;
static_assert(EPD_MOE_MAX_TOPK == 1 << MOE_CHOICE_BITS, "a key has three choices");

/* Reads choice k of the dispatch, and waits for its rank. A rank that is absent has no rows. */
template <bool GENERAL>
EPD_DEVICE void moe_note_choice(const struct moe_ll_combine_args *args, uint32_t token, uint32_t k)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_summing *summing = moe_summing_get();
	uint32_t at = token * moe_topk(ll) + k, choice = epd_global(ll->handle.choices)[at];
	uint32_t expert = moe_routed_expert(choice),
		 rank = moe_divide(expert, ll->by_local_experts);

	if (ll->layout == EPD_MOE_PADDED) {
		/* PADDED merges nothing, so its weights and experts can use these arrays. */
		summing->nodes[k] = ((const moe_word *)epd_global(ll->topk_weights))[at];
		summing->keys[k] =
			moe_expert_of(&ll->buffer, moe_index_at(ll->topk_idx, ll->index_is_32, at),
				      ll->params.of[MOE_PARAM_EXPERTS], token);
	}
	if (expert >= ll->params.of[MOE_PARAM_EXPERTS])
		rank = MOE_NONE;
	if (GENERAL && args->sums_by_node && rank != MOE_NONE)
		summing->nodes[k] = epd_global(ll->buffer.peers)[rank].sum_node;
	if (rank != MOE_NONE && !(args->reads_own_rows && rank == moe_rank(&ll->buffer)) &&
	    !(moe_await(rank) & MOE_PRESENT))
		rank = MOE_NONE;
	summing->choices[k] = choice;
	summing->ranks[k] = rank;
}

/* The token's choices that have rows, and the same value in `values` as choice k has. */
EPD_DEVICE uint32_t moe_choices_like(const struct moe_ll *ll, const uint32_t *values, uint32_t k)
{
	uint32_t mask = 0;

	MOE_FOR_FROM (other, 0, moe_topk(ll), 1)
		mask |= (uint32_t)(moe_summing_get()->ranks[other] != MOE_NONE &&
				   values[other] == values[k])
			<< other;
	return mask;
}

/* Returns the highest choice of k's node, that of its rank, and k, as one number to sort by. */
EPD_DEVICE uint32_t moe_key_of(const struct moe_ll_combine_args *args, uint32_t k)
{
	const struct moe_summing *summing = moe_summing_get();
	bool has_row = summing->ranks[k] != MOE_NONE;
	uint32_t of_rank =
		has_row ? epd_highest_bit(moe_choices_like(&args->ll, summing->ranks, k)) : k;
	uint32_t of_node = has_row && args->sums_by_node
				   ? epd_highest_bit(moe_choices_like(&args->ll, summing->nodes, k))
				   : of_rank;

	return (of_node << MOE_CHOICE_BITS | of_rank) << MOE_CHOICE_BITS | k;
}

/* Returns a choice's row in the x of a mapped rank, or NULL if that rank has described it wrongly.
 */
EPD_DEVICE const char *moe_row_in_place(const struct moe_ll_combine_args *args, uint32_t rank,
					uint32_t choice)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	struct moe_header *header = moe_header_from(buffer, rank);
	uint32_t local = ll->layout == EPD_MOE_PLAIN
				 ? 0
				 : moe_named_expert(choice) - rank * ll->local_experts;

	if (rank == moe_rank(buffer))
		return epd_global(ll->x) +
		       (uint64_t)moe_min(
			       epd_global(ll->handle.first_rows)[rank * ll->local_experts + local] +
				       moe_position_in(choice),
			       args->rows - 1) *
			       args->x_stride_bytes;
	uint64_t offset = header->dst_offset +
			  (uint64_t)(moe_expert_words(header)[local] + moe_position_in(choice)) *
				  header->slots;

	return offset <= buffer->view.heap_size - args->row_bytes && offset % MOE_UNIT == 0
		       ? epd_global(moe_heap(buffer, rank)) + offset
		       : NULL;
}

/* Returns the dispatch's choice for an expert that the combine names at k, which is nearly always
 * k. */
EPD_DEVICE uint32_t moe_choice_for(const struct moe_ll *ll, uint32_t token, uint32_t k)
{
	const struct moe_summing *summing = moe_summing_get();
	uint32_t expert = summing->keys[k];

	if (expert == MOE_NONE ||
	    __builtin_expect(moe_routed_expert(summing->choices[k]) == expert, 1))
		return expert == MOE_NONE ? MOE_NONE : k;
	MOE_FOR_FROM (other, 0, moe_topk(ll), 1)
		if (moe_routed_expert(summing->choices[other]) == expert)
			return other;
	moe_fault(ll->buffer.state, EPD_ERR_INVALID, EPD_FAULT_MOE_NOT_SENT, moe_rank(&ll->buffer),
		  token, 0, expert);
	return MOE_NONE;
}

/* Whether a rank's node has returned one row for the token. It waits for that row. */
EPD_DEVICE bool moe_came_by_node(const struct moe_ll *ll, uint32_t rank)
{
	return !moe_heap(&ll->buffer, rank) && (moe_arrival_of(rank) & MOE_BY_NODE) &&
	       (moe_await(epd_global(ll->buffer.peers)[rank].forwarder) & MOE_PRESENT);
}

/* Returns the term of the dispatch's choice k, which has a row, and gives it its weight back. */
template <bool GENERAL>
EPD_DEVICE struct moe_term moe_term_of(const struct moe_ll_combine_args *args, uint32_t token,
				       uint32_t k, bool is_first_span)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	const struct moe_summing *summing = moe_summing_get();
	uint32_t rank = summing->ranks[k], key = args->merges ? summing->keys[k] : 0;
	uint32_t rank_top = args->merges ? key >> MOE_CHOICE_BITS & (EPD_MOE_MAX_TOPK - 1) : k,
		 node_top = args->merges ? key >> 2 * MOE_CHOICE_BITS : k;
	uint32_t top =
		GENERAL && args->sums_by_node && moe_came_by_node(ll, rank) ? node_top : rank_top;
	uint32_t earlier =
		buffer->shrink && !args->merges
			? moe_choices_like(ll, summing->ranks, k) & (uint32_t)epd_low_bits(k)
			: 0;
	const char *slot =
		moe_own_half() + moe_return_slot(args, rank, moe_rank(buffer), token, top, earlier);
	bool is_in_place = args->reads_in_place ? moe_heap(buffer, rank) != NULL
						: args->reads_own_rows && rank == moe_rank(buffer);
	struct moe_term term = {slot + args->row_at, 1, 0};

	if (ll->has_weights && is_first_span)
		((moe_word *)epd_global(ll->out_weights))[token * moe_topk(ll) + k] =
			((const moe_word *)slot)[k];
	if (k != top && !(is_in_place && ll->layout == EPD_MOE_GROUPED))
		return {NULL, 0, 0};
	if (is_in_place) {
		term.row = moe_row_in_place(args, rank, summing->choices[k]);
		if (is_first_span)
			moe_count(buffer, args->row_bytes, rank);
	}
	if (GENERAL && args->nests)
		term.steps = MOE_IS_PARTIAL | (k == rank_top ? MOE_ENDS_RANK : 0) |
			     (k == node_top ? MOE_ENDS_NODE : 0);
	if (GENERAL && args->wire.format != MOE_FORMAT_BF16)
		term.steps |= MOE_IS_ENCODED;
	return term;
}

/* By one lane for place k of the token's [K]. */
template <bool GENERAL>
EPD_DEVICE void moe_list_term(const struct moe_ll_combine_args *args, uint32_t token, uint32_t k,
			      bool is_first_span)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_summing *summing = moe_summing_get();
	uint32_t choice = ll->layout == EPD_MOE_PADDED ? moe_choice_for(ll, token, k) : k,
		 place = k;
	struct moe_term term = {NULL, 0, 0};

	if (choice != MOE_NONE && summing->ranks[choice] != MOE_NONE)
		term = moe_term_of<GENERAL>(args, token, choice, is_first_span);
	else if (ll->has_weights && is_first_span)
		epd_global(ll->out_weights)[token * moe_topk(ll) + k] = 0;
	if (ll->layout == EPD_MOE_PADDED)
		term.weight = epd_float_of(summing->nodes[k]);
	if (args->sorts) {
		place = 0;
		MOE_FOR_FROM (other, 0, moe_topk(ll), 1)
			place += summing->keys[other] < summing->keys[k];
	}
	summing->terms[args->biases + place] = term;
}

/*
 * By a whole wave, where this rank's own rows are the only partial sum that it can have to make.
 * Returns their place among the terms, or none if the token has fewer than two.
 */
EPD_DEVICE struct moe_subtotal moe_own_subtotal(const struct moe_ll_combine_args *args)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_summing *summing = moe_summing_get();
	uint32_t own = moe_choices_where(
		ll, [&](uint32_t k) { return summing->ranks[k] == moe_rank(&ll->buffer); });

	if (!(own & (own - 1)))
		return {};
	uint32_t before = moe_choices_where(ll, [&](uint32_t k) {
		return summing->keys[k] < summing->keys[epd_lowest_bit(own)];
	});

	return {(uint16_t)(args->biases + epd_count_bits(before)), (uint16_t)epd_count_bits(own)};
}

/* By a whole wave. Returns whether the sum needs no steps. */
template <bool GENERAL>
EPD_DEVICE bool moe_list_terms(const struct moe_ll_combine_args *args, struct moe_sum_task task)
{
	const struct moe_ll *ll = &args->ll;
	struct moe_summing *summing = moe_summing_get();
	bool has_steps = false;

	moe_wave_sync();
	MOE_FOR_LANES (bias, args->biases)
		summing->terms[bias] = {(bias ? args->bias_rows[1] : args->bias_rows[0]) +
						(size_t)task.row * args->row_bytes,
					1, 0};
	MOE_FOR_LANES (k, moe_topk(ll))
		moe_note_choice<GENERAL>(args, task.row, k);
	moe_wave_sync();
	if (args->merges) {
		MOE_FOR_LANES (k, moe_topk(ll))
			summing->keys[k] = moe_key_of(args, k);
		moe_wave_sync();
	}
	MOE_FOR_LANES (k, moe_topk(ll))
		moe_list_term<GENERAL>(args, task.row, k, !task.units.first);
	moe_wave_sync();
	/* A partial sum of one term is that term. */
	if (GENERAL)
		MOE_FOR_LANES (n, args->biases + moe_topk(ll))
			has_steps |= summing->terms[n].steps &&
				     summing->terms[n].steps !=
					     (MOE_IS_PARTIAL | MOE_ENDS_RANK | MOE_ENDS_NODE);
	return !(GENERAL && moe_wave_any(has_steps));
}

/*
 * By a worker wave. A GPU starts a kernel with an empty instruction cache, and fetching the sum's
 * long unrolled code takes longer than running it. So a wave with no task runs it on nothing, while
 * the others list their terms and wait for their rows.
 */
template <bool GENERAL>
EPD_DEVICE void moe_sum_tokens(const struct moe_ll_combine_args *args, uint32_t worker)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t tasks = ll->tokens * args->sums.parts, waves = epd_blocks_x() * MOE_WORKERS;
	bool is_idle = worker >= tasks;

	if (is_idle && (MOE_WORKERS < 3 || moe_wave() > 2 || !tasks))
		return;
	MOE_FOR_FROM (index, is_idle ? tasks - 1 : worker, tasks, waves) {
		struct moe_sum_task task = moe_sum_task_at(args, index);
		char *to = epd_global(ll->out) + (size_t)task.row * args->row_bytes;
		bool is_simple = moe_wave() == 1 || !args->sorts;
		struct moe_subtotal own = {};

		if (is_idle) {
			if (moe_lane() == 0)
				moe_summing_get()->terms[0] = {NULL, 0, 0};
			moe_wave_sync();
			task.units = {0, 0};
			own.count = !is_simple;
		} else {
			is_simple = moe_list_terms<GENERAL>(args, task);
			own = !GENERAL && args->sorts ? moe_own_subtotal(args) : own;
		}
		uint32_t count = is_idle ? 1 : args->biases + moe_topk(ll);

		if (!GENERAL && own.count)
			moe_sum_flat<MOE_TOKEN_WAYS, MOE_TOKEN_HELD, true>(to, count, task.units,
									   own);
		else
			moe_sum_span<GENERAL, MOE_TOKEN_WAYS, MOE_TOKEN_HELD>(
				args, to, count, task.units, is_simple);
	}
}

#endif
