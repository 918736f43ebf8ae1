/* What a low-latency dispatch delivers, and to which rows. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/moe/ll.h"
#include "tests/rigs/data/random.h"
#include "tests/rigs/data/reference.h"

size_t ll_row_bytes(const struct scene *scene)
{
	static const uint8_t bits[] = {[EPD_MOE_BF16] = 16,
				       [EPD_MOE_NVFP4] = 4,
				       [EPD_MOE_BITS4] = 4,
				       [EPD_MOE_BITS16] = 16,
				       [EPD_MOE_BITS32] = 32};

	return (size_t)scene->shape.hidden * (bits[scene->format] ?: 8) / CHAR_BIT;
}

uint32_t ll_scale_count(const struct scene *scene)
{
	return scene_casts(scene) ? scale_words_of(scene->shape.hidden, scene->format)
				  : scene->scale_count;
}

size_t ll_scale_width(const struct scene *scene)
{
	return scene->scale_width ?: sizeof(uint32_t);
}

size_t ll_scale_place(const struct ll *ll, size_t row, uint32_t scale)
{
	const uint64_t *strides = ll->dispatch.out_scale_strides;
	bool padded = scene_is_padded(&ll->scene);
	size_t count = ll_scale_count(&ll->scene);
	size_t group_rows = padded ? ll->rows / scene_local_experts(&ll->scene) : ll->rows;
	size_t group = row / group_rows;

	row %= group_rows;
	if (ll->dispatch.tiled_scales)
		return group * roundup(group_rows, LL_TILE_ROWS) * count +
		       (row / LL_TILE_ROWS * count + scale) * LL_TILE_ROWS + row % 32 * 4 +
		       row / 32 % 4;
	if (strides[0] || strides[1])
		return group * group_rows * count + row * strides[0] + scale * strides[1];
	return padded ? (group * count + scale) * group_rows + row : row * count + scale;
}

float ll_global_scale(const struct scene *scene, int rank)
{
	static const float scales[] = {0, 0.25F, 3.7F, 1e-3F};

	if (scene->format != EPD_MOE_NVFP4)
		return 0;
	return scales[scene_choice(scene, rank, CHOICE_GLOBAL_SCALE, COUNT_OF(scales))];
}

void ll_sent_token(const struct scene *scene, int rank, uint32_t token, void *row, void *scales)
{
	size_t width = ll_scale_width(scene);

	if (scene->format < EPD_MOE_BITS4)
		scene_token(scene, rank, token, row);
	else
		for (uint32_t word = 0; word < ll_row_bytes(scene) / sizeof(uint32_t); word++)
			((uint32_t *)row)[word] = scene_word(scene, rank, token, word);
	for (uint32_t scale = 0; scale < scene->scale_count; scale++)
		memcpy((char *)scales + scale * width,
		       &(uint32_t){scene_word(scene, rank, token, ~scale)}, width);
}

void ll_due_token(const struct ll *ll, int rank, uint32_t token, void *row, void *scales)
{
	const struct scene *scene = &ll->scene;
	uint16_t *values;

	if (!scene_casts(scene)) {
		ll_sent_token(scene, rank, token, row, scales);
		return;
	}
	values = zeroed(scene->shape.hidden, sizeof(*values));
	scene_token(scene, rank, token, values);
	cast_row(values, scene->shape.hidden, scene->format, epd_moe_fp8_is_fnuz(ll->rank->moe),
		 ll_global_scale(scene, rank) ?: 1, row, scales);
	free(values);
}

static void place_choice(struct arrivals *at, uint32_t slot)
{
	const struct scene *scene = &at->ll->scene;
	int expert = at->route.experts[slot], local = expert % (int)scene_local_experts(scene);
	uint32_t first = 0;

	at->locals[slot] = at->row_of[slot] = -1;
	if (scene_owner(scene, expert) != at->ll->rank->rank)
		return;
	while (at->route.experts[first] != expert)
		first++;
	at->seen[local] += first == slot;
	at->locals[slot] = local;
	at->row_of[slot] =
		(int32_t)(scene->layout == EPD_MOE_PLAIN ? at->number - 1
							 : at->firsts[local] + at->seen[local] - 1);
}

bool arrivals_next(struct arrivals *at)
{
	const struct ll *ll = at->ll;

	for (at->token += !!at->number; at->source < ll->rank->world; at->source++, at->token = 0) {
		uint32_t tokens =
			ll->absent & BIT(at->source) ? 0 : scene_tokens(&ll->scene, at->source);

		for (; at->token < tokens; at->token++) {
			at->route = scene_route(&ll->scene, at->source, at->token);
			if (!(at->route.ranks & BIT(ll->rank->rank)))
				continue;
			at->number++;
			for (uint32_t slot = 0; slot < ll->scene.shape.topk; slot++)
				place_choice(at, slot);
			return true;
		}
	}
	return false;
}

uint32_t arrivals_aligned(const struct arrivals *at, uint32_t local)
{
	uint32_t alignment = at->ll->dispatch.expert_alignment ?: 1;

	return roundup(at->counts[local], alignment);
}

struct arrivals arrivals_start(const struct ll *ll)
{
	struct arrivals counted = {ll}, start = {ll};
	const struct scene *scene = &ll->scene;

	while (arrivals_next(&counted))
		continue;
	for (uint32_t local = 0; local < scene_local_experts(scene); local++) {
		start.counts[local] = counted.seen[local];
		start.firsts[local] = start.rows;
		start.rows += scene_is_padded(scene)
				      ? (uint32_t)scene->world * scene->shape.token_cap
				      : arrivals_aligned(&start, local);
	}
	if (scene->layout == EPD_MOE_PLAIN)
		start.rows = counted.number;
	return start;
}
