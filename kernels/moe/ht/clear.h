/* The rows of a high-throughput dispatch that no token fills: spare, padding and lost ones. */
#ifndef EPD_MOE_HT_CLEAR_H
#define EPD_MOE_HT_CLEAR_H

#include "kernels/moe/ht/extras.h"

/* Calls visit(at) for each element of these rows, in an array with `columns` to a row. */
template <typename Visit>
EPD_DEVICE void moe_for_elements(struct moe_span rows, size_t columns, Visit visit)
{
	EPD_ROLLED
	for (size_t at = rows.first * columns + epd_thread_x(); at < rows.end * columns;
	     at += epd_threads_x())
		visit(at);
}

/* Marks these output rows as belonging to no expert. */
template <bool GENERAL>
EPD_DEVICE void moe_clear_choices(const struct moe_ht_dispatch_args *args, struct moe_span rows)
{
	const struct moe_ht *ht = &args->ht;

	moe_for_elements(rows, GENERAL && moe_is_grouped(ht) ? 1 : ht->params.of[MOE_PARAM_TOPK],
			 [&](size_t at) {
				 if (!GENERAL || args->out_idx)
					 moe_index_set(args, at, -1);
				 if (!GENERAL || ht->out_weights)
					 epd_global(ht->out_weights)[at] = 0;
			 });
}

/* The same, and zeroes the rows and their scales. */
template <bool GENERAL>
EPD_DEVICE void moe_clear_rows(const struct moe_ht_dispatch_args *args, struct moe_span rows)
{
	const struct moe_ht *ht = &args->ht;
	moe_narrow *out = (moe_narrow *)epd_global(ht->out);

	moe_clear_choices<GENERAL>(args, rows);
	moe_for_elements(rows, ht->row_bytes / sizeof(*out), [&](size_t at) { out[at] = 0; });
	MOE_FOR_FROM (row, rows.first + moe_wave(), rows.end, moe_waves())
		MOE_FOR_FROM (word, moe_lane(), moe_scale_words(args), MOE_WAVE)
			moe_scale_word_set<GENERAL>(args, row, word, 0);
}

/* Each channel does its share of what the plan leaves empty. */
template <bool GENERAL>
EPD_DEVICE void moe_clear_unused(const struct moe_ht_dispatch_args *args, uint32_t channel,
				 bool has_plan)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t world = moe_world(&ht->buffer);

	if (!GENERAL || MOE_OPTION(ht->params, MOE_OPTION_LAYOUT) == EPD_MOE_DEFAULT_ROWS) {
		uint32_t rows = has_plan ? moe_min(moe_first_rows(ht->plan)[world], ht->rows) : 0;
		struct moe_span spare = moe_part(ht->rows - rows, channel, epd_blocks_x());

		moe_clear_choices<GENERAL>(args, {rows + spare.first, rows + spare.end});
	} else if (args->zero_padding && has_plan) {
		MOE_FOR_FROM (local, channel, args->local_experts, epd_blocks_x()) {
			uint32_t end =
				local + 1 < args->local_experts
					? moe_group_rows(ht, local + 1, 0).first
					: moe_min(epd_global(ht->plan)->grouped_rows, ht->rows);

			moe_clear_rows<GENERAL>(args,
						{moe_group_rows(ht, local, world - 1).end, end});
		}
	}
}

/*
 * Zeroes the rows of a source that was lost after the plan, since some of them may not have come.
 */
template <bool GENERAL>
EPD_DEVICE void moe_clear_source(const struct moe_ht_dispatch_args *args, uint32_t source)
{
	const struct moe_ht *ht = &args->ht;
	bool is_grouped = GENERAL && moe_is_grouped(ht);

	MOE_FOR_FROM (group, 0, is_grouped ? args->local_experts : 1, 1) {
		struct moe_span rows =
			is_grouped ? moe_group_rows(ht, group, source) : moe_rows_from(ht, source);

		moe_clear_rows<GENERAL>(args, rows);
		if (args->source_tokens)
			moe_for_elements(rows, 1, [&](size_t at) {
				epd_global(args->source_tokens)[at] = -1;
			});
	}
	if (GENERAL && args->token_rows)
		moe_for_elements(moe_rows_from(ht, source),
				 MOE_TOKEN_ROWS_AT + ht->params.of[MOE_PARAM_TOPK],
				 [&](size_t at) { epd_global(args->token_rows)[at] = -1; });
}

#endif
