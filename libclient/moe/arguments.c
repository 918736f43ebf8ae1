#include "libclient/moe/arguments.h"

enum {
	HIDDEN_MULTIPLE = 8,
	MOST_ALIGNMENT = 1 << 20,
};

static int check_count(const char *name, uint32_t count, uint32_t least, uint32_t most)
{
	if (count >= least && count <= most)
		return 0;
	return fail(count > most ? EPD_ERR_LIMIT : EPD_ERR_INVALID,
		    "%s is %u; MoE calls take %u to %u", name, count, least, most);
}

int moe_check_ranks(uint32_t ranks)
{
	return check_count("the number of ranks", ranks, 1, EPD_MOE_MAX_RANKS);
}

int moe_check_experts(uint32_t experts)
{
	return check_count("experts", experts, 1, EPD_MOE_MAX_EXPERTS);
}

int moe_check_topk(uint32_t topk, uint32_t least)
{
	return check_count("topk", topk, least, EPD_MOE_MAX_TOPK);
}

int moe_check_hidden(uint32_t hidden)
{
	if (hidden % HIDDEN_MULTIPLE)
		return fail(EPD_ERR_INVALID, "hidden is %u, which is no multiple of %d", hidden,
			    HIDDEN_MULTIPLE);
	return check_count("hidden", hidden, HIDDEN_MULTIPLE, EPD_MOE_MAX_HIDDEN);
}

int moe_check_tokens(uint32_t tokens)
{
	return check_count("tokens", tokens, 0, EPD_MOE_MAX_TOKENS);
}

int moe_check_blocks(uint32_t blocks)
{
	return check_count("blocks", blocks, 0, EPD_MOE_MAX_BLOCKS);
}

int moe_check_alignment(uint32_t expert_alignment)
{
	return check_count("expert_alignment", expert_alignment, 0, MOST_ALIGNMENT);
}

int moe_check_row_count(uint32_t rows)
{
	return check_count("rows", rows, 0, INT32_MAX);
}

/* The limit keeps the bytes that the scales span within 64 bits. */
int moe_check_out_strides(const uint64_t strides[2], uint64_t rows, uint64_t count)
{
	bool rows_are_apart, columns_are_apart;

	if (!strides[0] && !strides[1])
		return 0;
	if (strides[0] > INT32_MAX || strides[1] > INT32_MAX)
		return fail(EPD_ERR_LIMIT, "out_scale_strides are %ju and %ju, and %d is the most",
			    (uintmax_t)strides[0], (uintmax_t)strides[1], INT32_MAX);
	if (!rows || !count)
		return 0;
	rows_are_apart =
		(count == 1 || strides[1]) && (rows == 1 || strides[0] > (count - 1) * strides[1]);
	columns_are_apart = (rows == 1 || strides[0]) && strides[1] > (rows - 1) * strides[0];
	if (!rows_are_apart && !columns_are_apart)
		return fail(EPD_ERR_INVALID,
			    "out_scale_strides are %ju and %ju, with which %ju rows of %ju scales "
			    "would interleave or overwrite each other",
			    (uintmax_t)strides[0], (uintmax_t)strides[1], (uintmax_t)rows,
			    (uintmax_t)count);
	return 0;
}

int moe_check_ll_shape(const struct epd_moe_shape *shape)
{
	TRY(moe_check_hidden(shape->hidden));
	TRY(moe_check_experts(shape->experts));
	TRY(moe_check_topk(shape->topk, 1));
	return check_count("token_cap", shape->token_cap, 1, EPD_MOE_MAX_TOKENS);
}

/* With no indices, the experts do not matter. */
int moe_check_ht_shape(const struct epd_moe_shape *shape)
{
	TRY(moe_check_hidden(shape->hidden));
	TRY(moe_check_topk(shape->topk, 0));
	return shape->topk ? moe_check_experts(shape->experts) : 0;
}

int moe_check_rows(const char *name, const void *rows, uint64_t count, uint32_t row_bytes)
{
	return args_check_array(name, rows, count,
				row_bytes % MOE_ALIGNMENT ? HIDDEN_MULTIPLE : MOE_ALIGNMENT);
}

int moe_check_indices(const char *name, const void *indices, uint64_t count,
		      enum epd_moe_index index)
{
	if ((unsigned)index > EPD_MOE_INT32)
		return fail(EPD_ERR_INVALID, "index is %d, which is no epd_moe_index", (int)index);
	return args_check_array(name, indices, count,
				index == EPD_MOE_INT32 ? sizeof(int32_t) : sizeof(int64_t));
}

/* FNV-1a, a word at a time. */
uint32_t moe_digest(const uint32_t *words, size_t count)
{
	const uint32_t basis = 2166136261U, prime = 16777619;
	uint32_t digest = basis;

	for (size_t i = 0; i < count; i++)
		digest = (digest ^ words[i]) * prime;
	return digest;
}

uint32_t moe_params_hash(const struct moe_params *params)
{
	return 1 + moe_digest(params->of, MOE_PARAMS) % ((1 << MOE_HASH_BITS) - 1);
}
