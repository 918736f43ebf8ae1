#include "libclient/moe/ht_options.h"

#include "libclient/moe/arguments.h"
#include "libclient/moe/formats.h"
#include "libclient/moe/geometry.h"

static int check_layout(enum epd_moe_rows layout)
{
	if ((unsigned)layout > EPD_MOE_GROUPED)
		return fail(EPD_ERR_INVALID, "layout is %d, which is no epd_moe_rows", (int)layout);
	if (layout == EPD_MOE_PADDED)
		return fail(EPD_ERR_INVALID,
			    "layout is EPD_MOE_PADDED, which only low latency has");
	return 0;
}

/* Refuses an argument that the call would ignore. */
static int check_needs(const char *name, bool is_set, bool is_allowed, const char *needs)
{
	return is_set && !is_allowed
		       ? fail(EPD_ERR_INVALID, "%s is set, which needs %s", name, needs)
		       : 0;
}

int moe_ht_take_plan(const void *args, struct epd_moe_ht_plan_args *given)
{
	bool is_grouped;

	TRY(args_take_grown(args, given, offsetof(struct epd_moe_ht_plan_args, counts),
			    sizeof(*given)));
	TRY(moe_check_experts(given->experts));
	TRY(moe_check_tokens(given->tokens));
	TRY(moe_check_blocks(given->blocks));
	TRY(check_layout(given->layout));
	TRY(moe_check_alignment(given->expert_alignment));
	is_grouped = given->layout == EPD_MOE_GROUPED;
	given->expert_alignment = given->expert_alignment ?: 1;
	given->layout = is_grouped ? EPD_MOE_GROUPED : EPD_MOE_PLAIN;
	given->topk = is_grouped ? given->topk : 0;
	return moe_check_topk(given->topk, is_grouped);
}

static int begin_ht(struct moe_ht *ht, uint32_t tokens, uint32_t rows, uint32_t blocks)
{
	TRY(moe_check_tokens(tokens));
	TRY(moe_check_blocks(blocks));
	TRY(moe_check_row_count(rows));
	*ht = (struct moe_ht){.tokens = tokens, .rows = rows, .received = rows};
	return 0;
}

static int check_dispatch_options(const struct epd_moe_ht_dispatch_args *given)
{
	static const char a_layout[] = "the layout EPD_MOE_PLAIN or EPD_MOE_GROUPED";
	bool has_layout = given->layout != EPD_MOE_DEFAULT_ROWS,
	     is_grouped = given->layout == EPD_MOE_GROUPED;
	uint32_t cap = given->shape.token_cap;

	TRY(check_layout(given->layout));
	TRY(moe_check_topk(given->shape.topk, is_grouped || given->has_weights));
	TRY(check_needs("has_weights", given->has_weights, has_layout, a_layout));
	TRY(check_needs("token_rows", given->token_rows, has_layout, a_layout));
	TRY(check_needs("global_indices", given->global_indices, given->layout == EPD_MOE_PLAIN,
			"the layout EPD_MOE_PLAIN"));
	TRY(check_needs("zero_padding", given->zero_padding, is_grouped,
			"the layout EPD_MOE_GROUPED"));
	TRY(check_needs("out_idx", given->out_idx, !is_grouped, "rows that are not grouped"));
	TRY(check_needs("topk_weights", given->topk_weights, !has_layout || given->has_weights,
			"has_weights"));
	TRY(check_needs("tiled_scales", given->tiled_scales,
			!given->out_scale_strides[0] && !given->out_scale_strides[1],
			"out_scale_strides of 0"));
	if (has_layout && cap > EPD_MOE_MAX_TOKENS)
		return fail(EPD_ERR_LIMIT, "token_cap is %u, and %d is the most", cap,
			    EPD_MOE_MAX_TOKENS);
	if (has_layout && cap < given->tokens)
		return fail(EPD_ERR_INVALID, "tokens is %u, which is more than the token_cap of %u",
			    given->tokens, cap);
	return 0;
}

int moe_ht_take_dispatch(const void *args, struct epd_moe_ht_dispatch_args *given,
			 struct moe_ht *ht)
{
	uint32_t *params = ht->params.of;
	struct moe_row_format row;

	TRY(args_take_grown(args, given,
			    offsetof(struct epd_moe_ht_dispatch_args, out_scale_strides),
			    sizeof(*given)));
	TRY(moe_check_ht_shape(&given->shape));
	TRY(moe_row_format_of(given->format, given->shape.hidden, false, given->scale_words,
			      given->scale_width, &row));
	TRY(begin_ht(ht, given->tokens, given->rows, given->blocks));
	TRY(check_dispatch_options(given));
	given->scale_width = row.scale_width;
	if (given->layout == EPD_MOE_DEFAULT_ROWS) {
		given->has_weights = given->shape.topk;
		given->shape.token_cap = 0;
	}
	if (given->layout == EPD_MOE_GROUPED)
		ht->received = INT32_MAX;
	if (given->token_rows)
		ht->received = (uint32_t)least_of(ht->received, given->received);
	ht->params = moe_params_of(MOE_HT_DISPATCH, &given->shape, given->format);
	params[MOE_PARAM_EXPERTS] = given->shape.topk ? given->shape.experts : 0;
	params[MOE_PARAM_TOKEN_CAP] = given->shape.token_cap;
	params[MOE_PARAM_SCALE_WORDS] = row.scale_count;
	params[MOE_PARAM_BLOCKS] = given->blocks;
	params[MOE_PARAM_OPTIONS] =
		MOE_OPTION_BITS_OF(MOE_OPTION_LAYOUT, given->layout) |
		MOE_OPTION_BITS_OF(MOE_OPTION_SCALE_WIDTH, row.scale_count ? row.scale_width : 0) |
		MOE_OPTION_BITS_OF(MOE_OPTION_WEIGHTS, given->has_weights);
	ht->row_bytes = row.row_bytes;
	ht->extra_words =
		(1 + given->has_weights) * given->shape.topk +
		(uint32_t)ceil_div((uint64_t)row.scale_count * row.scale_width, sizeof(uint32_t));
	return 0;
}

static int resolve_sums(struct epd_moe_ht_combine_args *given)
{
	static const char other_sums[] = "other `sums` than the default";
	bool by_slot;

	TRY(check_layout(given->layout));
	if ((unsigned)given->sums > EPD_MOE_SUMS_BY_NODE)
		return fail(EPD_ERR_INVALID, "sums is %d, which is no epd_moe_sums",
			    (int)given->sums);
	if (given->layout != EPD_MOE_GROUPED)
		given->layout = EPD_MOE_PLAIN;
	else if (given->sums == EPD_MOE_DEFAULT_SUMS)
		given->sums = EPD_MOE_NO_SUMS;
	by_slot = given->sums != EPD_MOE_DEFAULT_SUMS;
	TRY(moe_check_topk(given->topk, by_slot));
	TRY(check_needs("has_weights", given->has_weights, by_slot, other_sums));
	TRY(check_needs("token_rows", given->token_rows, by_slot, other_sums));
	TRY(check_needs("topk_weights", given->topk_weights, !by_slot || given->has_weights,
			"has_weights"));
	given->has_weights |= !by_slot && given->topk;
	return 0;
}

int moe_ht_take_combine(const void *args, struct epd_moe_ht_combine_args *given, struct moe_ht *ht)
{
	struct moe_wire wire;

	TRY(args_take_grown(args, given, offsetof(struct epd_moe_ht_combine_args, layout),
			    sizeof(*given)));
	TRY(moe_wire_of(EPD_MOE_WIRE_EXACT, false, given->type, given->hidden, &wire));
	TRY(resolve_sums(given));
	TRY(begin_ht(ht, given->tokens, given->rows, given->blocks));
	ht->params =
		moe_params_of(MOE_HT_COMBINE,
			      &(struct epd_moe_shape){.hidden = given->hidden, .topk = given->topk},
			      EPD_MOE_BF16);
	ht->params.of[MOE_PARAM_BLOCKS] = given->blocks;
	ht->params.of[MOE_PARAM_OPTIONS] =
		MOE_OPTION_BITS_OF(MOE_OPTION_LAYOUT, given->layout) |
		MOE_OPTION_BITS_OF(MOE_OPTION_SUMS, given->sums) |
		MOE_OPTION_BITS_OF(MOE_OPTION_TYPE, given->type) |
		MOE_OPTION_BITS_OF(MOE_OPTION_WEIGHTS, given->has_weights);
	ht->row_bytes = wire.most_bytes;
	if (given->sums == EPD_MOE_DEFAULT_SUMS)
		ht->extra_words = given->topk;
	else
		ht->received = (uint32_t)least_of(given->received, given->layout == EPD_MOE_GROUPED
									   ? INT32_MAX
									   : given->rows);
	return 0;
}
