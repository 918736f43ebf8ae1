/* The arguments of a scene's low-latency calls, with the arrays that they name. */
#include <sys/param.h>

#include "tests/moe/ll.h"
#include "tests/rigs/data/random.h"
#include "tests/rigs/data/sums.h"

enum {
	MOST_SPARE_ROWS = 5,
	MOST_ROW_PADDING = 16, /* elements between the rows of a combine's x */
	BYTES_A_CHOICE = 48,   /* in all the arrays that have an element for each */
};

const struct ll_form ll_forms[LL_FORMS] = {
	{EPD_MOE_PADDED, EPD_MOE_NO_SUMS},	 {EPD_MOE_PLAIN, EPD_MOE_SUMS_BY_RANK},
	{EPD_MOE_PLAIN, EPD_MOE_SUMS_BY_NODE},	 {EPD_MOE_GROUPED, EPD_MOE_NO_SUMS},
	{EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_RANK}, {EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_NODE},
};

static uint32_t choose(const struct ll *ll, enum choice choice, uint32_t limit)
{
	return scene_choice(&ll->scene, ll->rank->rank, choice, limit);
}

/* 0, unless the scene is varied. */
static uint32_t vary(const struct ll *ll, enum choice choice, uint32_t limit)
{
	return ll->scene.varied ? choose(ll, choice, limit) : 0;
}

static struct array new_side(struct ll *ll, const char *name, size_t bytes)
{
	return array_new(ll->rank, name, array_place(ll->rank, &ll->scene, CHOICE_SIDE_PLACE),
			 bytes);
}

static struct array new_optional(struct ll *ll, const char *name, unsigned number, size_t bytes)
{
	uint32_t dice = choose(ll, CHOICE_OPTIONAL, UINT32_MAX);

	return array_new(ll->rank, name, PLACE_PRIVATE, dice >> 2 * number & 3 ? bytes : 0);
}

static struct epd_moe_ll_dispatch_args shared_dispatch(const struct scene *scene)
{
	return (struct epd_moe_ll_dispatch_args){.size = sizeof(struct epd_moe_ll_dispatch_args),
						 .shape = scene->shape,
						 .format = scene->format,
						 .layout = scene->layout,
						 .scale_words = scene->scale_count,
						 .scale_width = scene->scale_width,
						 .has_weights = scene->sends_weights};
}

static struct epd_moe_ll_combine_args shared_combine(const struct scene *scene)
{
	return (struct epd_moe_ll_combine_args){.size = sizeof(struct epd_moe_ll_combine_args),
						.shape = scene->shape,
						.logfmt = scene->logfmt,
						.zero_copy = scene->zero_copy,
						.in_place = scene->in_place,
						.has_weights = scene->returns_weights,
						.layout = scene->layout,
						.sums = scene->sums,
						.type = scene->type,
						.wire = scene->wire};
}

uint64_t ll_heap_bytes(const struct scene *scene, uint32_t ranks_per_node, bool shrink)
{
	struct epd_moe_ll_dispatch_args dispatch = shared_dispatch(scene);
	struct epd_moe_ll_combine_args combine = shared_combine(scene);
	uint64_t bytes;

	CHECK_OK(epd_moe_ll_bytes_for(&dispatch, &combine, (uint32_t)scene->world, ranks_per_node,
				      shrink, &bytes));
	return bytes;
}

/* Large alignments only where their padding costs little. */
static uint32_t most_alignment(const struct scene *scene)
{
	uint64_t elements = (uint64_t)scene_local_experts(scene) * scene->shape.hidden;

	return elements <= 1 << 12 ? 128 : elements <= 1 << 16 ? 8 : 2;
}

static uint32_t most_rows(const struct scene *scene, uint32_t alignment)
{
	uint32_t world = (uint32_t)scene->world, rows;

	if (scene_is_padded(scene))
		return scene_local_experts(scene) * world * scene->shape.token_cap;
	CHECK_OK(epd_moe_ll_most_rows(&scene->shape, world, scene->layout, alignment, &rows));
	return rows;
}

static uint64_t handle_bytes(const struct scene *scene)
{
	uint64_t bytes;

	CHECK_OK(epd_moe_ll_handle_bytes(&scene->shape, (uint32_t)scene->world, &bytes));
	return bytes;
}

uint64_t ll_arena_bytes(const struct scene *scene)
{
	uint64_t rows = most_rows(scene, most_alignment(scene)) + MOST_SPARE_ROWS;
	uint64_t tokens = (uint64_t)scene->world * scene->shape.token_cap;
	uint64_t tile_rows = (uint64_t)LL_TILE_ROWS * scene_local_experts(scene);
	uint64_t row_bytes = sizeof(float) * (scene->shape.hidden + MOST_ROW_PADDING);
	uint64_t scale_bytes = sizeof(uint32_t) * (ll_scale_count(scene) + 3);

	return MIB + handle_bytes(scene) + (2 * rows + 4ULL * scene->shape.token_cap) * row_bytes +
	       (rows + tile_rows + 2 * tokens) * scale_bytes +
	       tokens * scene->shape.topk * BYTES_A_CHOICE;
}

/* Some token is then left without its row, whatever the padding. */
static size_t too_few_rows(const struct ll *ll)
{
	int32_t last = 0;

	for (struct arrivals at = arrivals_start(ll); arrivals_next(&at);)
		for (uint32_t slot = 0; slot < ll->scene.shape.topk; slot++)
			last = MAX(last, at.row_of[slot]);
	return (size_t)last / (1 + choose(ll, CHOICE_SPARE_ROWS, 2));
}

static void choose_rows(struct ll *ll)
{
	static const uint32_t alignments[] = {0, 1, 2, 3, 8, 128};
	struct epd_moe_ll_dispatch_args *args = &ll->dispatch;
	const struct scene *scene = &ll->scene;

	if (scene_is_padded(scene)) {
		ll->rows = most_rows(scene, 0);
		return;
	}
	args->expert_alignment = MIN(alignments[vary(ll, CHOICE_ALIGNMENT, COUNT_OF(alignments))],
				     most_alignment(scene));
	args->zero_padding = scene->layout == EPD_MOE_GROUPED && vary(ll, CHOICE_ZERO_PADDING, 2);
	args->global_indices = scene->layout == EPD_MOE_PLAIN && vary(ll, CHOICE_GLOBAL_INDICES, 2);
	if (scene->worst_case)
		ll->rows = most_rows(scene, args->expert_alignment);
	else if (scene->lacks_rows)
		ll->rows = too_few_rows(ll);
	else
		ll->rows = arrivals_start(ll).rows +
			   (choose(ll, CHOICE_SPARE_ROWS, 4) ? 0 : MOST_SPARE_ROWS);
	args->rows = ll->combine.rows = (uint32_t)ll->rows;
}

/* Kind 0 leaves the default, 1 is by rows and 2 by columns. Gives the elements that it spans. */
static size_t set_strides(uint64_t *strides, uint32_t kind, size_t rows, size_t count, size_t gap)
{
	if (!kind || !rows || !count)
		return rows * count;
	strides[0] = kind == 1 ? count + gap : 1;
	strides[1] = kind == 1 ? 1 : rows + gap;
	return (rows - 1) * strides[0] + (count - 1) * strides[1] + 1;
}

static void make_dispatch_inputs(struct ll *ll)
{
	struct epd_moe_ll_dispatch_args *args = &ll->dispatch;
	const struct scene *scene = &ll->scene;
	size_t tokens = args->tokens, slots = tokens * scene->shape.topk;
	size_t row_bytes =
		scene_casts(scene) ? scene->shape.hidden * sizeof(uint16_t) : ll_row_bytes(scene);
	uint32_t dice = vary(ll, CHOICE_SCALE_STRIDES, 9);
	size_t scales =
		set_strides(args->scale_strides, dice % 3, tokens, scene->scale_count, dice / 3);

	ll->x = array_new(ll->rank, "x", array_place(ll->rank, scene, CHOICE_X_PLACE),
			  tokens * row_bytes);
	ll->idx = new_side(ll, "topk_idx", slots * index_bytes(args->index));
	ll->in_scales = new_side(ll, "scales", scales * ll_scale_width(scene));
	ll->global_scale = new_side(ll, "global_scale",
				    ll_global_scale(scene, ll->rank->rank) ? sizeof(float) : 0);
	ll->in_weights = new_side(ll, "the dispatch's topk_weights",
				  scene->sends_weights ? slots * sizeof(float) : 0);
	args->x = ll->x.device;
	args->topk_idx = ll->idx.device;
	args->scales = ll->in_scales.device;
	args->global_scale = ll->global_scale.device;
	args->topk_weights = ll->in_weights.device;
}

/* Gives the elements of `out_scales`. */
static size_t choose_scale_layout(struct ll *ll)
{
	bool padded = scene_is_padded(&ll->scene);
	size_t groups = padded ? scene_local_experts(&ll->scene) : 1, rows = ll->rows / groups;
	size_t count = ll_scale_count(&ll->scene);
	uint32_t dice = vary(ll, CHOICE_OUT_SCALE_STRIDES, 12);

	ll->dispatch.tiled_scales =
		dice >= 9 && count && ll_scale_width(&ll->scene) == sizeof(uint32_t);
	if (ll->dispatch.tiled_scales)
		return groups * roundup(rows, LL_TILE_ROWS) * count;
	return groups * set_strides(ll->dispatch.out_scale_strides, dice % 3, rows, count,
				    padded ? 0 : dice / 3);
}

static void make_dispatch_outputs(struct ll *ll)
{
	struct epd_moe_ll_dispatch_args *args = &ll->dispatch;
	const struct scene *scene = &ll->scene;
	size_t experts = scene_local_experts(scene), world = (size_t)scene->world;
	size_t ranges = scene->layout == EPD_MOE_PLAIN ? 0 : experts * world;

	ll->out = array_new(ll->rank, "out", array_place(ll->rank, scene, CHOICE_OUT_PLACE),
			    ll->rows * ll_row_bytes(scene));
	ll->scales = new_side(ll, "out_scales", choose_scale_layout(ll) * ll_scale_width(scene));
	ll->counts = new_side(ll, "counts", experts * sizeof(int32_t));
	ll->handle = new_side(ll, "handle", handle_bytes(scene));
	ll->sources = new_optional(ll, "source_tokens", 0, ll->rows * sizeof(int32_t));
	ll->ranges = new_optional(ll, "ranges", 1, ranges * sizeof(int64_t));
	ll->totals = new_optional(ll, "total_counts", 2, experts * sizeof(int32_t));
	ll->dispatch_waits = new_optional(ll, "wait_ns", 3, world * sizeof(int64_t));
	args->out = ll->out.device;
	args->out_scales = ll->scales.device;
	args->counts = ll->counts.device;
	args->handle = ll->handle.device;
	args->source_tokens = ll->sources.device;
	args->ranges = ll->ranges.device;
	args->total_counts = ll->totals.device;
	args->wait_ns = ll->dispatch_waits.device;
}

static size_t row_weight_bytes(const struct ll *ll)
{
	size_t each = ll->scene.layout == EPD_MOE_PLAIN ? ll->scene.shape.topk : 1;

	return ll->rows * each * sizeof(float);
}

static void make_unpadded_outputs(struct ll *ll)
{
	struct epd_moe_ll_dispatch_args *args = &ll->dispatch;
	const struct scene *scene = &ll->scene;
	size_t world = (size_t)scene->world, topk = scene->shape.topk;
	size_t indices = scene->layout == EPD_MOE_PLAIN ? ll->rows * topk : 0;

	ll->row_weights = new_side(ll, "the dispatch's out_weights",
				   scene->sends_weights ? row_weight_bytes(ll) : 0);
	ll->out_idx = new_optional(ll, "out_idx", 5, indices * index_bytes(args->index));
	ll->expert_ends =
		new_optional(ll, "expert_ends", 6, scene_local_experts(scene) * sizeof(int32_t));
	ll->source_ends = new_optional(ll, "source_ends", 7, world * sizeof(int32_t));
	ll->token_rows = new_optional(
		ll, "token_rows", 8, world * scene->shape.token_cap * (2 + topk) * sizeof(int32_t));
	args->out_weights = ll->row_weights.device;
	args->out_idx = ll->out_idx.device;
	args->expert_ends = ll->expert_ends.device;
	args->source_ends = ll->source_ends.device;
	args->token_rows = ll->token_rows.device;
}

static void make_answers(struct ll *ll)
{
	const struct scene *scene = &ll->scene;
	uint32_t padding = choose(ll, CHOICE_STRIDE, 3) * MOST_ROW_PADDING / 2;
	enum place place = array_place(ll->rank, scene, CHOICE_ANSWER_PLACE);

	if (scene->echo) {
		ll->answers = ll->out;
		return;
	}
	if (scene->zero_copy && place == PLACE_PRIVATE)
		place = PLACE_HEAP;
	if (scene->in_place)
		place = PLACE_IN_PLACE;
	ll->answers =
		array_new(ll->rank, "the combine's x", place,
			  ll->rows * (scene->shape.hidden + padding) * type_bytes(scene->type));
	ll->combine.x_stride = padding ? scene->shape.hidden + padding : 0;
}

static void make_signals(struct ll *ll)
{
	static const uint32_t signal_rows[] = {0, 1, 3, 64};
	struct epd_moe_ll_combine_args *args = &ll->combine;
	const struct scene *scene = &ll->scene;
	uint32_t dice = choose(ll, CHOICE_SIGNALS, 3 * COUNT_OF(signal_rows));
	uint32_t most = (uint32_t)scene->world * scene->shape.token_cap;

	if (!scene->varied || scene->echo || dice >= COUNT_OF(signal_rows) ||
	    scene->layout == EPD_MOE_PLAIN || scene->sums > EPD_MOE_NO_SUMS)
		return;
	args->signal_rows = signal_rows[dice];
	args->signals_per_expert = howmany(most, args->signal_rows ?: most);
	args->signal_value = LL_SIGNAL_VALUE;
	ll->signals =
		new_side(ll, "signals",
			 sizeof(uint32_t) * scene_local_experts(scene) * args->signals_per_expert);
	args->signals = ll->signals.device;
}

static void make_combine_weights(struct ll *ll)
{
	struct epd_moe_ll_combine_args *args = &ll->combine;
	size_t bytes = sizeof(float) * args->tokens * args->shape.topk;

	if (scene_is_padded(&ll->scene)) {
		ll->combine_idx = new_side(ll, "the combine's topk_idx", ll->idx.bytes);
		ll->weights = new_side(ll, "topk_weights", bytes);
	} else if (ll->scene.returns_weights) {
		ll->answer_weights = new_side(ll, "row_weights", row_weight_bytes(ll));
		ll->returned_weights = new_side(ll, "the combine's out_weights", bytes);
	}
	args->topk_idx = ll->combine_idx.device;
	args->topk_weights = ll->weights.device;
	args->row_weights = ll->answer_weights.device;
	args->out_weights = ll->returned_weights.device;
}

static void make_combine(struct ll *ll)
{
	static const uint32_t blocks[] = {0, 0, 0, 1, 2, EPD_MOE_MAX_LL_BLOCKS};
	struct epd_moe_ll_combine_args *args = &ll->combine;
	size_t bytes = type_bytes(args->type) * args->tokens * args->shape.hidden;

	make_answers(ll);
	make_signals(ll);
	make_combine_weights(ll);
	for (int i = 0; i < 2; i++) {
		ll->biases[i] =
			new_side(ll, "a bias", vary(ll, CHOICE_BIASES, 5) >> i & 1 ? bytes : 0);
		args->biases[i] = ll->biases[i].device;
	}
	ll->sums = array_new(ll->rank, "the combine's out",
			     array_place(ll->rank, &ll->scene, CHOICE_SUM_PLACE), bytes);
	ll->combine_waits =
		new_optional(ll, "the combine's wait_ns", 4, ll->rank->world * sizeof(int64_t));
	args->blocks = blocks[vary(ll, CHOICE_COMBINE_BLOCKS, COUNT_OF(blocks))];
	args->x = ll->answers.device;
	args->handle = ll->handle.device;
	args->out = ll->sums.device;
	args->wait_ns = ll->combine_waits.device;
}

struct ll ll_new(struct rank *rank, struct scene scene)
{
	struct ll ll = {rank, scene, .dispatches = 1};

	if (!scene.layout)
		ll.scene = scene_laid_out(scene, case_setting("TEST_ROWS", 0),
					  case_setting("TEST_SUMS", 0));
	ll.dispatch = shared_dispatch(&ll.scene);
	ll.combine = shared_combine(&ll.scene);
	ll.dispatch.tokens = ll.combine.tokens = scene_tokens(&scene, rank->rank);
	ll.dispatch.index = ll.combine.index = choose(&ll, CHOICE_INDEX, 2);
	ll.dispatch.acquires = scene.in_place && vary(&ll, CHOICE_ACQUIRES, 2);
	choose_rows(&ll);
	make_dispatch_inputs(&ll);
	make_dispatch_outputs(&ll);
	if (!scene_is_padded(&ll.scene))
		make_unpadded_outputs(&ll);
	make_combine(&ll);
	ll_load(&ll);
	return ll;
}
