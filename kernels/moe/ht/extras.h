/*
 * What a high-throughput dispatch sends with each row, and the outputs that come of it:
 *
 *   | K indices, or if grouped K choices (groups.h) | K weights, if any | scales, as bytes |
 */
#ifndef EPD_MOE_HT_EXTRAS_H
#define EPD_MOE_HT_EXTRAS_H

#include "kernels/moe/ht/call.h"

/* Loads of extras that a thread keeps in flight. */
constexpr uint32_t MOE_EXTRAS_HELD = 4;
/* From here on, moe_table's `copies` point to the extras of a batch's entries, or are NULL. */
constexpr uint32_t MOE_EXTRAS_AT = MOE_TABLE_COPIES - MOE_TABLE_ROWS;

typedef uint16_t moe_half_word __attribute__((may_alias));

EPD_DEVICE uint32_t moe_scale_words(const struct moe_ht_dispatch_args *args)
{
	return args->ht.extra_words - args->scales_at;
}

/* Calls visit(address, shift) for each of the narrow scales that make up one word of a row's. */
template <typename Visit>
EPD_DEVICE void moe_for_narrow_scales(const struct moe_ht_scales *scales, uint32_t row,
				      uint32_t word, Visit visit)
{
	uint32_t in_word = scales->width == 1 ? 4 : 2, first = word * in_word;

	MOE_FOR_FROM (at, first, moe_min(first + in_word, scales->count), 1)
		visit(epd_global(scales->data) +
			      (row * scales->strides[0] + at * scales->strides[1]) * scales->width,
		      (at - first) * scales->width * 8);
}

template <bool GENERAL>
EPD_DEVICE uint32_t moe_scale_word_of(const struct moe_ht_scales *scales, uint32_t token,
				      uint32_t word)
{
	uint32_t value = 0;

	if (!GENERAL || scales->width == sizeof(moe_word))
		return ((const moe_word *)epd_global(
			scales->data))[token * scales->strides[0] + word * scales->strides[1]];
	moe_for_narrow_scales(scales, token, word, [&](const char *at, uint32_t shift) {
		value |= (uint32_t)(scales->width == 1 ? *(const uint8_t *)at
						       : *(const moe_half_word *)at)
			 << shift;
	});
	return value;
}

/*
 * A tile has one word of 128 rows, in the order 0, 32, 64, 96, 1, 33 and so on. The tiles of the
 * same rows lie together.
 */
EPD_DEVICE size_t moe_tiled_place(uint32_t row, uint32_t word, uint32_t words)
{
	constexpr uint32_t BANDS = 4, BAND = MOE_SCALE_TILE_ROWS / BANDS;

	return ((size_t)(row / MOE_SCALE_TILE_ROWS) * words + word) * MOE_SCALE_TILE_ROWS +
	       (row % BAND * BANDS + row / BAND % BANDS);
}

template <bool GENERAL>
EPD_DEVICE void moe_scale_word_set(const struct moe_ht_dispatch_args *args, uint32_t row,
				   uint32_t word, uint32_t value)
{
	const struct moe_ht_scales *scales = &args->out_scales;
	moe_word *words = (moe_word *)epd_global(scales->data);

	if (!GENERAL)
		words[(size_t)row * moe_scale_words(args) + word] = value;
	else if (args->tiled_scales)
		words[moe_tiled_place(row, word, moe_scale_words(args))] = value;
	else if (scales->width == sizeof(moe_word))
		words[row * scales->strides[0] + word * scales->strides[1]] = value;
	else
		moe_for_narrow_scales(scales, row, word, [&](char *at, uint32_t shift) {
			if (scales->width == 1)
				*(uint8_t *)at = (uint8_t)(value >> shift);
			else
				*(moe_half_word *)at = (uint16_t)(value >> shift);
		});
}

EPD_DEVICE uint32_t moe_expert_at(const struct moe_ht_dispatch_args *args, uint32_t token,
				  uint32_t k)
{
	const uint32_t *params = args->ht.params.of;

	return moe_expert_of(
		&args->ht.buffer,
		moe_index_at(args->topk_idx, args->index_is_32, token * params[MOE_PARAM_TOPK] + k),
		params[MOE_PARAM_EXPERTS], token);
}

/* Returns one word of a token's extras, from the caller's arrays. */
EPD_DEVICE uint32_t moe_extra_of(const struct moe_ht_dispatch_args *args, uint32_t token,
				 uint32_t word)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t topk = ht->params.of[MOE_PARAM_TOPK];

	if (word < topk)
		return moe_expert_at(args, token, word);
	if (word < 2 * topk)
		return ((const moe_word *)epd_global(ht->topk_weights))[token * topk + word - topk];
	return moe_scale_word_of<false>(&args->scales, token, word - 2 * topk);
}

/* The general kernel's part of moe_pack_extras that comes before the scales. */
EPD_DEVICE void moe_pack_choices(const struct moe_ht_dispatch_args *args, char *chunk_buf,
				 struct moe_span chunk)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t topk = ht->params.of[MOE_PARAM_TOPK];

	MOE_FOR_EACH (at, (chunk.end - chunk.first) * topk) {
		uint32_t i = at / topk, k = at % topk, choice = chunk.first * topk + at;
		moe_word *extras = epd_global(moe_extras(ht, chunk_buf, i));

		if (!moe_table_get()->scratch[i])
			continue;
		if (args->scales_at > topk)
			extras[topk + k] = ((const moe_word *)epd_global(ht->topk_weights))[choice];
		extras[k] = moe_is_grouped(ht) ? moe_choices(ht->plan, moe_world(&ht->buffer),
							     ht->tokens)[choice]
					       : moe_expert_at(args, chunk.first + i, k);
	}
}

/* Writes the extras of each token i of our own chunk for which scratch[i] is not 0. */
template <bool GENERAL>
EPD_DEVICE void moe_pack_extras(const struct moe_ht_dispatch_args *args, char *chunk_buf,
				struct moe_span chunk)
{
	const struct moe_ht *ht = &args->ht;
	const uint32_t *wanted = moe_table_get()->scratch;
	uint32_t tokens = chunk.end - chunk.first;

	if (GENERAL)
		moe_pack_choices(args, chunk_buf, chunk);
	moe_map<MOE_EXTRAS_HELD>(
		tokens, GENERAL ? moe_scale_words(args) : ht->extra_words,
		[&](uint32_t i, uint32_t word) -> uint32_t {
			if (!wanted[i])
				return 0;
			return GENERAL ? moe_scale_word_of<true>(&args->scales, chunk.first + i,
								 word)
				       : moe_extra_of(args, chunk.first + i, word);
		},
		[&](uint32_t i, uint32_t word, uint32_t value) {
			if (wanted[i])
				moe_extras(ht, chunk_buf,
					   i)[(GENERAL ? args->scales_at : 0) + word] = value;
		});
}

EPD_DEVICE void moe_index_set(const struct moe_ht_dispatch_args *args, size_t at, int32_t index)
{
	if (args->index_is_32)
		epd_global((int32_t *)args->out_idx)[at] = index;
	else
		epd_global((int64_t *)args->out_idx)[at] = index;
}

/*
 * Writes the indices, weights and scales of the batch that moe_find_row has listed. Indices become
 * local, and a choice of another rank's expert becomes -1 with weight 0.
 */
EPD_DEVICE void moe_unpack_extras(const struct moe_ht_dispatch_args *args, uint32_t count)
{
	const struct moe_ht *ht = &args->ht;
	const moe_word *const *extras =
		(const moe_word *const *)&moe_table_get()->copies[MOE_EXTRAS_AT];
	const uint32_t *rows = moe_table_get()->scratch;
	uint32_t topk = ht->params.of[MOE_PARAM_TOPK], words = moe_scale_words(args);

	MOE_FOR_EACH (at, count * topk) {
		uint32_t i = at / topk, k = at % topk;

		if (!extras[i])
			continue;
		const moe_word *words_of_row = (const moe_word *)epd_global(extras[i]);
		uint32_t expert = words_of_row[k], weight = words_of_row[topk + k];
		uint32_t local = expert - moe_rank(&ht->buffer) * args->local_experts;
		bool ours = expert != MOE_NONE && local < args->local_experts;

		moe_index_set(args, (size_t)rows[i] * topk + k, ours ? (int32_t)local : -1);
		((moe_word *)epd_global(ht->out_weights))[(size_t)rows[i] * topk + k] =
			ours ? weight : 0;
	}
	moe_map<2 * MOE_EXTRAS_HELD>(
		count, words,
		[&](uint32_t i, uint32_t word) {
			return extras[i]
				       ? ((const moe_word *)epd_global(extras[i]))[2 * topk + word]
				       : 0;
		},
		[&](uint32_t i, uint32_t word, uint32_t scale) {
			if (extras[i])
				moe_scale_word_set<false>(args, rows[i], word, scale);
		});
}

/* What the general kernel knows of a batch's entries, beside the table. */
struct moe_collected {
	uint32_t tokens[MOE_TABLE_ROWS];
	uint16_t sources[MOE_TABLE_ROWS];
	/* If grouped: [entry][K] rows by choice or MOE_NONE, until the gaps are closed. */
	uint32_t rows[MOE_EXTRAS_AT];
	uint8_t row_counts[MOE_TABLE_ROWS];
};
MOE_SHARED(moe_collected)

/* Returns the entry of `token_rows` for one of our received tokens. */
EPD_DEVICE int32_t *moe_token_rows_of(const struct moe_ht_dispatch_args *args, uint32_t received)
{
	return epd_global(args->token_rows) +
	       (size_t)received * (MOE_TOKEN_ROWS_AT + args->ht.params.of[MOE_PARAM_TOPK]);
}

/* Returns a source's rows in a local expert's group, cut to the size of the caller's arrays. */
EPD_DEVICE struct moe_span moe_group_rows(const struct moe_ht *ht, uint32_t local, uint32_t source)
{
	const uint32_t *firsts = moe_group_firsts(ht->plan, moe_world(&ht->buffer), ht->tokens,
						  ht->params.of[MOE_PARAM_TOPK], local) +
				 source;
	uint32_t end = moe_min(firsts[1], ht->rows);

	return {moe_min(firsts[0], end), end};
}

/* Writes what a grouped row has of choice k of entry i. Returns the row, or MOE_NONE. */
EPD_DEVICE uint32_t moe_unpack_grouped(const struct moe_ht_dispatch_args *args, uint32_t i,
				       uint32_t choice, uint32_t weight)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t local =
		(choice >> MOE_POSITION_BITS) - moe_rank(&ht->buffer) * args->local_experts;
	uint32_t position = choice % (1 << MOE_POSITION_BITS), row;

	if (choice == MOE_NONE || local >= args->local_experts)
		return MOE_NONE;
	struct moe_span rows = moe_group_rows(ht, local, moe_collected_get()->sources[i]);

	if (position >= rows.end - rows.first)
		return MOE_NONE;
	row = rows.first + position;
	if (ht->out_weights)
		((moe_word *)epd_global(ht->out_weights))[row] = weight;
	if (args->source_tokens)
		epd_global(args->source_tokens)[row] = (int32_t)moe_collected_get()->tokens[i];
	return row;
}

/* The same for a row that is not grouped. */
EPD_DEVICE uint32_t moe_unpack_plain(const struct moe_ht_dispatch_args *args, uint32_t i,
				     uint32_t k, uint32_t expert, uint32_t weight)
{
	const struct moe_ht *ht = &args->ht;
	uint32_t row = moe_table_get()->scratch[i],
		 local = expert - moe_rank(&ht->buffer) * args->local_experts;
	size_t at = (size_t)row * ht->params.of[MOE_PARAM_TOPK] + k;
	bool ours = expert != MOE_NONE && local < args->local_experts;

	if (args->out_idx)
		moe_index_set(args, at,
			      (int32_t)(args->global_indices ? expert
					: ours		     ? local
							     : MOE_NONE));
	if (ht->out_weights)
		((moe_word *)epd_global(ht->out_weights))[at] =
			ours || MOE_OPTION(ht->params, MOE_OPTION_LAYOUT) != EPD_MOE_DEFAULT_ROWS
				? weight
				: 0;
	return ours ? row : MOE_NONE;
}

/* By one thread: closes the gaps among a grouped entry's rows, and makes them its copies. */
EPD_DEVICE void moe_list_grouped_rows(const struct moe_ht *ht, uint32_t i)
{
	struct moe_table *table = moe_table_get();
	uint32_t topk = ht->params.of[MOE_PARAM_TOPK], first = i * topk, count = 0;
	uint32_t *rows = &moe_collected_get()->rows[first];

	MOE_FOR_FROM (k, 0, table->copies[MOE_EXTRAS_AT + i] ? topk : 0, 1) {
		if (rows[k] == MOE_NONE)
			continue;
		table->copies[first + count] = ht->out + (size_t)rows[k] * ht->row_bytes;
		rows[count++] = rows[k];
	}
	moe_collected_get()->row_counts[i] = (uint8_t)count;
	table->counts[i] = (uint16_t)(table->rows[i] ? count : 0);
}

/* As moe_unpack_extras, for any options. Grouped entries then have up to K copies each. */
EPD_DEVICE void moe_unpack_any_extras(const struct moe_ht_dispatch_args *args, uint32_t count)
{
	const struct moe_ht *ht = &args->ht;
	const moe_word *const *extras =
		(const moe_word *const *)&moe_table_get()->copies[MOE_EXTRAS_AT];
	struct moe_collected *batch = moe_collected_get();
	uint32_t topk = ht->params.of[MOE_PARAM_TOPK];
	bool is_grouped = moe_is_grouped(ht);

	MOE_FOR_EACH (at, count * topk) {
		uint32_t i = at / topk, k = at % topk, row;

		if (!extras[i])
			continue;
		const moe_word *words = (const moe_word *)epd_global(extras[i]);
		uint32_t choice = words[k], weight = ht->out_weights ? words[topk + k] : 0;

		if (is_grouped)
			row = batch->rows[at] = moe_unpack_grouped(args, i, choice, weight);
		else
			row = moe_unpack_plain(args, i, k, choice, weight);
		if (args->token_rows)
			moe_token_rows_of(args,
					  moe_table_get()->scratch[i])[MOE_TOKEN_ROWS_AT + k] =
				(int32_t)row;
	}
	if (is_grouped) {
		epd_block_sync();
		MOE_FOR_EACH (i, count)
			moe_list_grouped_rows(ht, i);
		epd_block_sync();
	}
	moe_map<MOE_EXTRAS_HELD>(
		count, moe_scale_words(args),
		[&](uint32_t i, uint32_t word) {
			return extras[i] ? ((const moe_word *)epd_global(
						   extras[i]))[args->scales_at + word]
					 : 0;
		},
		[&](uint32_t i, uint32_t word, uint32_t value) {
			MOE_FOR_FROM (n, 0,
				      is_grouped  ? batch->row_counts[i]
				      : extras[i] ? 1U
						  : 0,
				      1)
				moe_scale_word_set<true>(args,
							 is_grouped ? batch->rows[i * topk + n]
								    : moe_table_get()->scratch[i],
							 word, value);
		});
}

#endif
