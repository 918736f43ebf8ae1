#include "tests/moe/ht.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/rigs/data/random.h"
#include "tests/rigs/data/reference.h"
#include "tests/rigs/data/sums.h"

enum {
	BIAS_MAKER = MAX_WORLD,
	WEIGHT_WORDS = 1 << 16, /* past those of the scales */
	MOST_ALIGNMENT = 128,
	MOST_SCALES = 70, /* more than a wave has lanes */
	FP4_MULTIPLE = 16,
	SPARE_ROWS = 5,
};

/* What a rank chooses in a varied form. */
enum variation {
	VARY_OUT_STRIDES,
	VARY_ZERO_PADDING,
	VARY_GLOBAL_INDICES,
	VARY_TOTALS,
	VARY_NO_OUT_IDX,
	VARY_NO_SOURCES,
};

static uint32_t choose(const struct ht *ht, enum choice choice, uint32_t limit)
{
	return scene_choice(&ht->scene, ht->rank->rank, choice, limit);
}

static struct array new_placed(struct ht *ht, const char *name, enum choice choice, size_t bytes)
{
	return array_new(ht->rank, name, array_place(ht->rank, &ht->scene, choice), bytes);
}

static struct array new_side(struct ht *ht, const char *name, size_t bytes)
{
	return new_placed(ht, name, CHOICE_SIDE_PLACE, bytes);
}

static struct array new_optional(struct ht *ht, const char *name, unsigned number, size_t bytes)
{
	return new_side(ht, name,
			choose(ht, CHOICE_OPTIONAL, UINT16_MAX) >> 2 * number & 3 ? bytes : 0);
}

/* Gives 0 unless the form is varied. */
static uint32_t vary(const struct ht *ht, enum variation what, uint32_t limit)
{
	return ht->form.varied ? mix(choose(ht, CHOICE_OPTIONAL, UINT32_MAX), what) % limit : 0;
}

struct ht_form ht_form_of(const struct scene *scene, enum epd_moe_rows layout,
			  enum epd_moe_sums sums)
{
	bool bf16 = scene->format == EPD_MOE_BF16;

	return (struct ht_form){.layout = layout,
				.sums = sums,
				.format = bf16 ? EPD_MOE_BF16 : EPD_MOE_FP8,
				.scale_count = scale_words_of(
					scene->shape.hidden, MIN(scene->format, EPD_MOE_FP8_UE8M0)),
				.sends_weights = true,
				.returns_weights = true,
				.plans_groups = layout == EPD_MOE_GROUPED};
}

struct ht_form ht_form_random(struct scene *scene)
{
	static const enum epd_moe_rows layouts[] = {EPD_MOE_DEFAULT_ROWS, EPD_MOE_PLAIN,
						    EPD_MOE_PLAIN,	  EPD_MOE_GROUPED,
						    EPD_MOE_GROUPED,	  EPD_MOE_GROUPED};
	static const enum epd_moe_format formats[] = {EPD_MOE_BF16,   EPD_MOE_FP8,
						      EPD_MOE_BITS4,  EPD_MOE_BITS8,
						      EPD_MOE_BITS16, EPD_MOE_BITS32};
	static const uint32_t widths[] = {0, 1, 1, 2, 4};
	uint64_t state = mix(~scene->seed, (uint64_t)scene->world);
	struct ht_form form = {.layout = layouts[draw(&state, COUNT_OF(layouts))], .varied = true};
	bool has_layout = form.layout != EPD_MOE_DEFAULT_ROWS;

	form.sums = has_layout ? draw(&state, EPD_MOE_SUMS_BY_NODE + 1) : EPD_MOE_DEFAULT_SUMS;
	form.plans_groups = form.layout == EPD_MOE_GROUPED || !draw(&state, 4);
	form.sends_weights = !has_layout || scene->echo || draw(&state, 2);
	form.returns_weights = draw(&state, 3);
	if (!scene->echo) {
		form.format = formats[draw(&state, COUNT_OF(formats))];
		form.type = draw(&state, EPD_MOE_TYPE_FP32 + 1);
	}
	if (form.format == EPD_MOE_BITS4)
		scene->shape.hidden = roundup(scene->shape.hidden, FP4_MULTIPLE);
	/* Narrow scales that fill whole words take another path. */
	form.scale_count =
		draw(&state, MIN(scene->shape.hidden, MOST_SCALES)) & (draw(&state, 2) ? ~3U : ~0U);
	form.scale_width = widths[draw(&state, COUNT_OF(widths))];
	return form;
}

bool ht_is_grouped(const struct ht *ht)
{
	return ht->form.layout == EPD_MOE_GROUPED;
}

bool ht_is_by_slot(const struct ht *ht)
{
	return ht_is_grouped(ht) || ht->form.sums != EPD_MOE_DEFAULT_SUMS;
}

size_t ht_row_bytes(const struct ht *ht)
{
	static const size_t bits[] = {[EPD_MOE_BF16] = 16,   [EPD_MOE_FP8] = 8,
				      [EPD_MOE_BITS4] = 4,   [EPD_MOE_BITS8] = 8,
				      [EPD_MOE_BITS16] = 16, [EPD_MOE_BITS32] = 32};

	return ht->scene.shape.hidden * bits[ht->form.format] / CHAR_BIT;
}

size_t ht_scale_width(const struct ht *ht)
{
	return ht->form.scale_width ?: sizeof(uint32_t);
}

static uint32_t alignment_of(const struct ht *ht)
{
	static const uint32_t alignments[] = {0, 1, 3, MOST_ALIGNMENT};

	return alignments[choose(ht, CHOICE_ALIGNMENT, COUNT_OF(alignments))];
}

/* Gives the local expert of a choice, or -1 if it is another rank's. */
static int local_expert(const struct ht *ht, int expert)
{
	return scene_owner(&ht->scene, expert) == ht->rank->rank
		       ? expert % (int)scene_local_experts(&ht->scene)
		       : -1;
}

void ht_count_experts(const struct ht *ht, int32_t *counts, int32_t *aligned)
{
	const struct origin *origins = ht->origins.host;
	uint32_t experts = scene_local_experts(&ht->scene);

	memset(counts, 0, experts * sizeof(*counts));
	for (size_t i = 0; i < ht->received; i++) {
		struct route route = scene_route(&ht->scene, origins[i].rank, origins[i].token);

		for (uint32_t slot = 0; slot < ht->scene.shape.topk; slot++)
			if (local_expert(ht, route.experts[slot]) >= 0)
				counts[local_expert(ht, route.experts[slot])]++;
	}
	for (uint32_t local = 0; local < experts; local++)
		aligned[local] = roundup(counts[local], (int32_t)(alignment_of(ht) ?: 1));
}

static void find_places(struct ht *ht)
{
	int32_t next[EPD_MOE_MAX_EXPERTS] = {0}, aligned[EPD_MOE_MAX_EXPERTS] = {0},
		*places = ht->places.host, rows = 0;
	const struct origin *origins = ht->origins.host;

	ht_count_experts(ht, next, aligned);
	for (uint32_t local = 0; local < scene_local_experts(&ht->scene); rows += aligned[local++])
		next[local] = rows;
	ht->due_rows = ht_is_grouped(ht) ? (uint32_t)rows : ht->received;
	for (int32_t i = 0; i < (int32_t)ht->received; i++) {
		struct route route = scene_route(&ht->scene, origins[i].rank, origins[i].token);

		for (uint32_t slot = 0; slot < ht->scene.shape.topk; slot++) {
			int local = local_expert(ht, route.experts[slot]);

			*places++ = local < 0 ? -1 : ht_is_grouped(ht) ? next[local]++ : i;
		}
	}
}

static void find_origins(struct ht *ht)
{
	struct origin *origins = ht->origins.host;

	ht->received = 0;
	for (int peer = 0; peer < ht->rank->world; peer++) {
		uint32_t tokens = ht->absent & BIT(peer) ? 0 : scene_tokens(&ht->scene, peer);

		for (uint32_t token = 0; token < tokens; token++)
			if (scene_route(&ht->scene, peer, token).ranks & BIT(ht->rank->rank))
				origins[ht->received++] = (struct origin){peer, token};
	}
	find_places(ht);
}

static void make_layout(struct ht *ht)
{
	const struct epd_moe_shape *shape = &ht->scene.shape;
	size_t tokens = scene_tokens(&ht->scene, ht->rank->rank), world = (size_t)ht->rank->world;
	enum epd_moe_index index = choose(ht, CHOICE_INDEX, 2);

	ht->idx = new_side(ht, "topk_idx", tokens * shape->topk * index_bytes(index));
	ht->per_rank = new_side(ht, "tokens_per_rank", world * sizeof(int32_t));
	ht->per_node =
		new_optional(ht, "tokens_per_node", 0, rank_nodes(ht->rank) * sizeof(int32_t));
	ht->per_expert = new_side(ht, "tokens_per_expert", shape->experts * sizeof(int32_t));
	ht->in_rank = new_side(ht, "token_in_rank", tokens * world);
	ht->layout = (struct epd_moe_layout_args){.size = sizeof(ht->layout),
						  .experts = shape->experts,
						  .topk = shape->topk,
						  .tokens = (uint32_t)tokens,
						  .index = index,
						  .topk_idx = ht->idx.device,
						  .tokens_per_rank = ht->per_rank.device,
						  .tokens_per_node = ht->per_node.device,
						  .tokens_per_expert = ht->per_expert.device,
						  .token_in_rank = ht->in_rank.device};
}

/* 0 stays 0, if all ranks' defaults fit. */
static uint32_t blocks_to_ask_for(const struct ht *ht)
{
	uint32_t wanted = ht->scene.blocks ?: EPD_MOE_DEFAULT_BLOCKS;
	uint32_t allowed = rank_blocks(ht->rank, wanted);

	return allowed < wanted ? allowed : ht->scene.blocks;
}

static void make_plan(struct ht *ht)
{
	size_t world = (size_t)ht->rank->world,
	       counts_bytes = scene_local_experts(&ht->scene) * sizeof(int32_t);
	struct epd_moe_ht_plan_args *args = &ht->plan;
	uint64_t bytes;

	ht->expert_rows = new_optional(ht, "expert_rows", 1, counts_bytes);
	ht->prefix = new_optional(ht, "rank_prefix", 2,
				  !ht->rank->by_node * world * world * sizeof(int32_t));
	ht->counts = new_optional(ht, "counts", 3, counts_bytes);
	ht->expert_ends = new_optional(ht, "expert_ends", 4, counts_bytes);
	ht->source_ends = new_optional(ht, "source_ends", 5, world * sizeof(int32_t));
	ht->totals = new_side(ht, "total_counts", vary(ht, VARY_TOTALS, 2) * counts_bytes);
	*args = (struct epd_moe_ht_plan_args){.size = sizeof(*args),
					      .experts = ht->layout.experts,
					      .tokens = ht->layout.tokens,
					      .expert_alignment = alignment_of(ht),
					      .blocks = blocks_to_ask_for(ht),
					      .token_in_rank = ht->in_rank.device,
					      .tokens_per_expert = ht->per_expert.device,
					      .expert_rows = ht->expert_rows.device,
					      .rank_prefix = ht->prefix.device,
					      .counts = ht->counts.device,
					      .total_counts = ht->totals.device,
					      .expert_ends = ht->expert_ends.device,
					      .source_ends = ht->source_ends.device};
	if (ht->form.plans_groups) {
		args->layout = EPD_MOE_GROUPED;
		args->topk = ht->layout.topk;
		args->index = ht->layout.index;
		args->topk_idx = ht->idx.device;
		CHECK_OK(epd_moe_ht_plan_bytes_for(args, (uint32_t)world, &bytes));
	} else {
		CHECK_OK(epd_moe_ht_plan_bytes(args->tokens, (uint32_t)world, &bytes));
	}
	ht->routing = new_side(ht, "plan", bytes);
	args->plan = ht->routing.device;
}

/* Dense, with padded rows, by columns, or padded by whole words. Gives the array's bytes. */
static size_t set_strides(const struct ht *ht, uint64_t strides[2], uint32_t kind, size_t rows)
{
	size_t count = ht->form.scale_count;
	const uint64_t kinds[][2] = {{0, 0}, {count + 3, 1}, {1, rows + 1}, {count + 4, 1}};
	const size_t sizes[] = {rows * count, rows * (count + 3), (rows + 1) * count,
				rows * (count + 4)};

	kind = count && rows ? kind % COUNT_OF(kinds) : 0;
	memcpy(strides, kinds[kind], sizeof(kinds[kind]));
	return sizes[kind] * ht_scale_width(ht);
}

static void make_scales(struct ht *ht)
{
	struct epd_moe_ht_dispatch_args *args = &ht->dispatch;
	uint32_t out_kind = vary(ht, VARY_OUT_STRIDES, 5);
	size_t out_bytes = set_strides(ht, args->out_scale_strides, out_kind, args->rows);

	args->tiled_scales = out_kind == 4;
	if (args->tiled_scales)
		out_bytes = roundup((size_t)args->rows, HT_TILE_ROWS) *
			    roundup(args->scale_words * ht_scale_width(ht), sizeof(uint32_t));
	ht->scales = new_side(
		ht, "scales",
		set_strides(ht, args->scale_strides, choose(ht, CHOICE_STRIDE, 4), args->tokens));
	ht->out_scales = new_side(ht, "out_scales", out_bytes);
	args->scales = ht->scales.device;
	args->out_scales = ht->out_scales.device;
}

static struct epd_moe_ht_dispatch_args dispatch_options(const struct scene *scene,
							struct ht_form form)
{
	struct epd_moe_ht_dispatch_args args = {.size = sizeof(args),
						.shape = scene->shape,
						.format = form.format,
						.scale_words = form.scale_count,
						.blocks = scene->blocks,
						.scale_width = form.scale_width,
						.layout = form.layout};

	if (form.layout == EPD_MOE_DEFAULT_ROWS)
		args.shape.token_cap = 0;
	else
		args.has_weights = form.sends_weights;
	return args;
}

static struct epd_moe_ht_combine_args combine_options(const struct scene *scene,
						      struct ht_form form)
{
	bool by_slot = form.layout == EPD_MOE_GROUPED || form.sums != EPD_MOE_DEFAULT_SUMS;

	return (struct epd_moe_ht_combine_args){
		.size = sizeof(struct epd_moe_ht_combine_args),
		.hidden = scene->shape.hidden,
		.topk = by_slot || form.returns_weights ? scene->shape.topk : 0,
		.blocks = scene->blocks,
		.type = form.type,
		.layout = form.layout,
		.sums = form.sums,
		.has_weights = by_slot && form.returns_weights};
}

uint64_t ht_heap_bytes(const struct scene *scene, struct ht_form form, uint32_t ranks_per_node,
		       bool shrink)
{
	struct epd_moe_ht_dispatch_args dispatch = dispatch_options(scene, form);
	struct epd_moe_ht_combine_args combine = combine_options(scene, form);
	uint64_t bytes;

	CHECK_OK(epd_moe_ht_bytes_for(&dispatch, &combine, (uint32_t)scene->world, ranks_per_node,
				      shrink, &bytes));
	return bytes;
}

static size_t row_weights_bytes(const struct ht *ht, size_t rows)
{
	return rows * (ht_is_grouped(ht) ? 1 : ht->layout.topk) * sizeof(float);
}

static void make_dispatch(struct ht *ht, size_t rows, size_t received)
{
	struct epd_moe_ht_dispatch_args *args = &ht->dispatch;
	bool has_layout = ht->form.layout != EPD_MOE_DEFAULT_ROWS,
	     has_weights = ht->form.sends_weights;
	bool has_idx = !ht_is_grouped(ht) && !(has_layout && vary(ht, VARY_NO_OUT_IDX, 4) == 1);
	bool has_sources = !(ht_is_by_slot(ht) && vary(ht, VARY_NO_SOURCES, 2));
	size_t tokens = ht->layout.tokens, topk = ht->layout.topk;

	ht->x = new_placed(ht, "x", CHOICE_X_PLACE, tokens * ht_row_bytes(ht));
	ht->weights = new_side(ht, "topk_weights", tokens * topk * sizeof(float));
	ht->out = new_placed(ht, "out", CHOICE_OUT_PLACE, rows * ht_row_bytes(ht));
	ht->out_idx =
		new_side(ht, "out_idx", has_idx * rows * topk * index_bytes(ht->layout.index));
	ht->out_weights = new_side(ht, "out_weights", has_weights * row_weights_bytes(ht, rows));
	ht->sources = new_side(ht, "source_tokens", has_sources * rows * sizeof(int32_t));
	ht->token_rows = new_side(ht, "token_rows",
				  has_layout * received * (HT_ROWS_AT + topk) * sizeof(int32_t));
	*args = dispatch_options(&ht->scene, ht->form);
	args->tokens = ht->layout.tokens;
	args->rows = (uint32_t)rows;
	args->index = ht->layout.index;
	args->blocks = ht->plan.blocks;
	args->plan = ht->routing.device;
	args->x = ht->x.device;
	args->topk_idx = ht_is_grouped(ht) ? NULL : ht->idx.device;
	args->topk_weights = has_weights ? ht->weights.device : NULL;
	args->out = ht->out.device;
	args->out_idx = ht->out_idx.device;
	args->out_weights = ht->out_weights.device;
	args->source_tokens = ht->sources.device;
	args->global_indices = ht->form.layout == EPD_MOE_PLAIN && vary(ht, VARY_GLOBAL_INDICES, 2);
	args->zero_padding = ht_is_grouped(ht) && vary(ht, VARY_ZERO_PADDING, 2);
	args->received = has_layout ? (uint32_t)received : 0;
	args->token_rows = ht->token_rows.device;
	make_scales(ht);
}

static void make_combine(struct ht *ht, size_t rows)
{
	size_t row_bytes = ht->scene.shape.hidden * type_bytes(ht->form.type),
	       tokens = ht->layout.tokens;
	struct epd_moe_ht_combine_args *args = &ht->combine;
	uint32_t biases = choose(ht, CHOICE_BIASES, 4);
	bool has_weights = ht->form.returns_weights;

	ht->answers = ht->out;
	ht->answer_weights = ht->out_weights;
	if (!ht->scene.echo) {
		ht->answers =
			new_placed(ht, "the combine's x", CHOICE_ANSWER_PLACE, rows * row_bytes);
		ht->answer_weights =
			new_side(ht, "the combine's weights", row_weights_bytes(ht, rows));
	}
	*args = combine_options(&ht->scene, ht->form);
	for (int which = 0; which < 2; which++) {
		ht->biases[which] =
			new_side(ht, "a bias", biases >> which & 1 ? tokens * row_bytes : 0);
		args->biases[which] = ht->biases[which].device;
	}
	ht->sums = new_placed(ht, "the combine's out", CHOICE_SUM_PLACE, tokens * row_bytes);
	ht->weight_sums =
		new_side(ht, "the combine's out_weights", has_weights * ht->weights.bytes);
	args->tokens = ht->layout.tokens;
	args->rows = (uint32_t)rows;
	args->blocks = ht->plan.blocks;
	args->plan = ht->routing.device;
	args->x = ht->answers.device;
	args->topk_weights = has_weights ? ht->answer_weights.device : NULL;
	args->out = ht->sums.device;
	args->out_weights = ht->weight_sums.device;
	if (ht_is_by_slot(ht)) {
		args->token_rows = ht->token_rows.device;
		args->received = ht->dispatch.received;
	} else {
		args->source_tokens = ht->sources.device;
	}
}

static size_t most_grouped_rows(const struct scene *scene, size_t alignment)
{
	size_t experts = scene_local_experts(scene),
	       tokens = (size_t)scene->world * scene->shape.token_cap;

	return tokens * MIN(scene->shape.topk, experts) + (alignment - 1) * experts;
}

uint64_t ht_arena_bytes(const struct scene *scene)
{
	uint64_t rows = most_grouped_rows(scene, MOST_ALIGNMENT) + SPARE_ROWS +
			4ULL * scene->shape.token_cap;

	return MIB + rows * (2 * sizeof(float) * (scene->shape.hidden + FP4_MULTIPLE) +
			     sizeof(uint32_t) * (MIN(scene->shape.hidden, MOST_SCALES) +
						 8ULL * scene->shape.topk + 16));
}

struct ht ht_new_as(struct rank *rank, struct scene scene, struct ht_form form, uint64_t absent)
{
	size_t worst = (size_t)rank->world * scene.shape.token_cap, rows, spare;
	struct ht ht = {rank, scene, form, absent};

	ht.scene.logfmt = false;
	ht.scene.inexact = true;
	ht.scene.type = form.type;
	if (form.plans_groups && scene.routing == ROUTING_REPEATED)
		ht.scene.routing = ROUTING_UNIFORM;
	ht.origins = array_new(rank, "origins", PLACE_PRIVATE, worst * sizeof(struct origin));
	ht.places = array_new(rank, "places", PLACE_PRIVATE,
			      worst * scene.shape.topk * sizeof(int32_t));
	find_origins(&ht);
	spare = choose(&ht, CHOICE_SPARE_ROWS, 4) == 3 ? SPARE_ROWS : 0;
	rows = ht_is_grouped(&ht) ? most_grouped_rows(&scene, alignment_of(&ht) ?: 1) : worst;
	rows = scene.worst_case ? rows : ht.due_rows + spare;
	make_layout(&ht);
	make_plan(&ht);
	make_dispatch(&ht, rows, scene.worst_case ? worst : ht.received + spare);
	make_combine(&ht, rows);
	ht_load(&ht);
	return ht;
}

static struct ht_form usual_form(const struct scene *scene)
{
	return ht_form_of(scene, case_setting("TEST_HT_ROWS", EPD_MOE_DEFAULT_ROWS),
			  case_setting("TEST_HT_SUMS", EPD_MOE_DEFAULT_SUMS));
}

struct ht ht_new(struct rank *rank, struct scene scene, uint64_t absent)
{
	return ht_new_as(rank, scene, usual_form(&scene), absent);
}

struct scene ht_data(const struct ht *ht)
{
	struct scene data = ht->scene;

	data.seed += (uint64_t)ht->version << 32;
	return data;
}

static void fill_bias(const struct ht *ht, int which, uint32_t token)
{
	const struct array *bias = &ht->biases[which];
	struct scene data = ht_data(ht);

	data.echo = false;
	if (bias->bytes)
		scene_answer(&data, BIAS_MAKER + which, ht->rank->rank, token,
			     (char *)bias->host + bias->bytes / ht->layout.tokens * token);
}

float ht_answer_weight(const struct ht *ht, int maker, struct origin origin, uint32_t slot)
{
	uint32_t word = WEIGHT_WORDS + (uint32_t)maker * EPD_MOE_MAX_TOPK + slot;
	struct route route;

	if (!ht->scene.echo)
		return (float)(int32_t)scene_word(&ht->scene, origin.rank, origin.token, word);
	route = scene_route(&ht->scene, origin.rank, origin.token);
	return ht->form.layout != EPD_MOE_DEFAULT_ROWS ||
			       scene_owner(&ht->scene, route.experts[slot]) == maker
		       ? route.weights[slot]
		       : 0;
}

void ht_token(const struct ht *ht, struct origin origin, void *row)
{
	struct scene data = ht_data(ht);

	if (ht->form.format == EPD_MOE_BITS32)
		data.shape.hidden *= 2;
	scene_token(&data, origin.rank, origin.token, row);
}

void ht_scale_put(const struct ht *ht, struct origin origin, uint32_t scale, void *array, size_t at)
{
	struct scene data = ht_data(ht);
	uint32_t word = scene_word(&data, origin.rank, origin.token, scale);

	memcpy((char *)array + at * ht_scale_width(ht), &word, ht_scale_width(ht));
}

static void load_token(struct ht *ht, uint32_t token, void *row)
{
	const struct epd_moe_ht_dispatch_args *args = &ht->dispatch;
	size_t row_bytes = ht_row_bytes(ht), first = (size_t)token * ht->layout.topk;
	struct route route = scene_route(&ht->scene, ht->rank->rank, token);
	struct origin origin = {ht->rank->rank, token};

	ht_token(ht, origin, row);
	memcpy((char *)ht->x.host + token * row_bytes, row, row_bytes);
	for (uint32_t scale = 0; scale < args->scale_words; scale++)
		ht_scale_put(ht, origin, scale, ht->scales.host,
			     token * (args->scale_strides[0] ?: args->scale_words) +
				     scale * (args->scale_strides[1] ?: 1));
	for (uint32_t slot = 0; slot < ht->layout.topk; slot++) {
		index_set(&ht->idx, args->index, first + slot, route.experts[slot]);
		((float *)ht->weights.host)[first + slot] = route.weights[slot];
	}
	for (int which = 0; which < 2; which++)
		fill_bias(ht, which, token);
}

/* A grouped row is an expert's answer, and any other a rank's. */
static void load_answer(struct ht *ht, size_t i)
{
	struct origin origin = ((struct origin *)ht->origins.host)[i];
	struct route route = scene_route(&ht->scene, origin.rank, origin.token);
	size_t topk = ht->layout.topk,
	       row_bytes = ht->scene.shape.hidden * type_bytes(ht->form.type);
	const int32_t *places = (int32_t *)ht->places.host + i * topk;
	float *weights = ht->answer_weights.host;
	struct scene data = ht_data(ht);
	char *rows = ht->answers.host;

	if (!ht_is_grouped(ht))
		scene_answer(&data, ht->rank->rank, origin.rank, origin.token,
			     rows + i * row_bytes);
	for (uint32_t slot = 0; slot < topk; slot++) {
		float weight = ht_answer_weight(ht, ht->rank->rank, origin, slot);

		if (!ht_is_grouped(ht)) {
			weights[i * topk + slot] = weight;
		} else if (places[slot] >= 0) {
			weights[places[slot]] = weight;
			scene_answer(&data, route.experts[slot], origin.rank, origin.token,
				     rows + places[slot] * row_bytes);
		}
	}
}

static void load_answers(struct ht *ht)
{
	for (size_t i = 0; i < ht->received; i++)
		load_answer(ht, i);
	array_store(ht->rank, &ht->answers);
	array_store(ht->rank, &ht->answer_weights);
}

static void describe(const struct ht *ht)
{
	const struct ht_form *form = &ht->form;
	size_t length = (size_t)snprintf(
		ht->rank->doing, sizeof(ht->rank->doing),
		"high throughput (layout %d, sums %d, type %d, format %d, %u scales of %u), ",
		form->layout, form->sums, form->type, form->format, form->scale_count,
		form->scale_width);

	scene_describe(&ht->scene, ht->rank->doing + length, sizeof(ht->rank->doing) - length);
}

static void load_data(struct ht *ht)
{
	const struct array *inputs[] = {&ht->idx,	&ht->x,		&ht->scales, &ht->weights,
					&ht->biases[0], &ht->biases[1], NULL};
	const struct array *outputs[] = {
		&ht->out,  &ht->out_scales,  &ht->out_idx, &ht->out_weights,
		&ht->sums, &ht->weight_sums, NULL};
	void *row = zeroed(ht->scene.shape.hidden, sizeof(float));

	describe(ht);
	for (uint32_t token = 0; token < ht->layout.tokens; token++)
		load_token(ht, token, row);
	free(row);
	for (const struct array **each = inputs; *each; each++)
		array_store(ht->rank, *each);
	for (const struct array **each = outputs; *each; each++)
		array_poison(ht->rank, *each);
	if (!ht->scene.echo)
		load_answers(ht);
}

void ht_load(struct ht *ht)
{
	const struct array *outputs[] = {&ht->per_rank,	   &ht->per_node,    &ht->per_expert,
					 &ht->in_rank,	   &ht->expert_rows, &ht->prefix,
					 &ht->sources,	   &ht->counts,	     &ht->expert_ends,
					 &ht->source_ends, &ht->token_rows,  NULL};

	for (const struct array **each = outputs; *each; each++)
		array_poison(ht->rank, *each);
	for (size_t local = 0; local < ht->totals.bytes / sizeof(int32_t); local++)
		((int32_t *)ht->totals.host)[local] = HT_EARLIER_TOTAL;
	array_store(ht->rank, &ht->totals);
	ht->plans = 0;
	find_origins(ht);
	load_data(ht);
}

void ht_load_replay(struct ht *ht)
{
	ht->version++;
	ht->dispatch.shape.topk = ht_is_grouped(ht) ? ht->layout.topk : 0;
	ht->combine.topk = ht_is_by_slot(ht) ? ht->layout.topk : 0;
	ht->dispatch.has_weights = ht->combine.has_weights = false;
	ht->dispatch.topk_idx = ht->dispatch.out_idx = NULL;
	ht->dispatch.topk_weights = ht->dispatch.out_weights = NULL;
	ht->dispatch.source_tokens = ht->dispatch.token_rows = NULL;
	ht->combine.topk_weights = ht->combine.out_weights = NULL;
	load_data(ht);
}

int ht_plan(struct ht *ht)
{
	struct rank *rank = ht->rank;

	ht->plans++;
	return epd_moe_layout(rank->moe, &ht->layout, rank->stream)
		       ?: epd_moe_ht_plan(rank->moe, &ht->plan, rank->stream);
}

int ht_dispatch(struct ht *ht)
{
	return epd_moe_ht_dispatch(ht->rank->moe, &ht->dispatch, ht->rank->stream);
}

int ht_combine(struct ht *ht)
{
	return epd_moe_ht_combine(ht->rank->moe, &ht->combine, ht->rank->stream);
}

void ht_run_plan(struct ht *ht)
{
	EXPECT_OK(ht->rank, ht_plan(ht));
	ht_check_counts(ht);
	ht_check_layout(ht);
	ht_check_plan(ht);
}

void ht_run_dispatch(struct ht *ht)
{
	EXPECT_OK(ht->rank, ht_dispatch(ht));
	ht_check_dispatch(ht);
}

void ht_run_combine(struct ht *ht)
{
	EXPECT_OK(ht->rank, ht_combine(ht));
	ht_check_combine(ht);
}

void ht_round_as(struct rank *rank, struct scene scene, struct ht_form form, uint64_t absent)
{
	struct ht ht = ht_new_as(rank, scene, form, absent);

	if (scene.worst_case) {
		EXPECT_OK(rank, ht_plan(&ht) ?: ht_dispatch(&ht) ?: ht_combine(&ht));
		ht_check_layout(&ht);
		ht_check_plan(&ht);
		ht_check_dispatch(&ht);
		ht_check_combine(&ht);
	} else {
		ht_run_plan(&ht);
		ht_run_dispatch(&ht);
		ht_run_combine(&ht);
	}
	if (scene.seed % 4 == 0) {
		ht_load_replay(&ht);
		ht_run_dispatch(&ht);
		ht_run_combine(&ht);
	}
	arenas_reset(rank);
}

void ht_round(struct rank *rank, struct scene scene, uint64_t absent)
{
	ht_round_as(rank, scene, usual_form(&scene), absent);
}
