/*
 * What a low-latency dispatch must give. Each output is built on the host, starting as poison, and
 * compared whole, so a write to an unused row shows too.
 */
#include <stdlib.h>
#include <string.h>

#include "proto/util/clock.h"
#include "tests/moe/ll.h"

#define LONGEST_WAIT_NS (3600 * NS_PER_S)

/* In the order of their checks, which puts those first that explain the others. */
enum output {
	COUNTS,
	EXPERT_ENDS,
	SOURCE_ENDS,
	RANGES,
	TOKEN_ROWS,
	SOURCES,
	INDICES,
	WEIGHTS,
	ROWS,
	SCALES,
	TOTALS,
	OUTPUT_COUNT,
};

struct image {
	const struct array *array;
	size_t width; /* of an element, which for ROWS is a row */
	uint8_t *due;
};

struct images {
	struct ll *ll;
	struct image of[OUTPUT_COUNT];
};

static struct images images_of(struct ll *ll)
{
	return (struct images){ll,
			       {[COUNTS] = {&ll->counts, sizeof(int32_t)},
				[EXPERT_ENDS] = {&ll->expert_ends, sizeof(int32_t)},
				[SOURCE_ENDS] = {&ll->source_ends, sizeof(int32_t)},
				[RANGES] = {&ll->ranges, sizeof(int64_t)},
				[TOKEN_ROWS] = {&ll->token_rows, sizeof(int32_t)},
				[SOURCES] = {&ll->sources, sizeof(int32_t)},
				[INDICES] = {&ll->out_idx, index_bytes(ll->dispatch.index)},
				[WEIGHTS] = {&ll->row_weights, sizeof(float)},
				[ROWS] = {&ll->out, ll_row_bytes(&ll->scene)},
				[SCALES] = {&ll->scales, ll_scale_width(&ll->scene)},
				[TOTALS] = {&ll->totals, sizeof(int32_t)}}};
}

/* Does nothing for an output that the call does not have. */
static void put(struct images *images, enum output output, size_t at, const void *value)
{
	const struct image *image = &images->of[output];

	if (!image->array->bytes)
		return;
	EXPECT(images->ll->rank, (at + 1) * image->width <= image->array->bytes,
	       "%s has no room for element %zu", image->array->name, at);
	memcpy(image->due + at * image->width, value, image->width);
}

static void put_number(struct images *images, enum output output, size_t at, int64_t value)
{
	put(images, output, at, &value);
}

static void put_row(struct images *images, size_t row, const void *values, const char *scales)
{
	const struct scene *scene = &images->ll->scene;

	put(images, ROWS, row, values);
	for (uint32_t scale = 0; scale < ll_scale_count(scene); scale++)
		put(images, SCALES, ll_scale_place(images->ll, row, scale),
		    scales + scale * ll_scale_width(scene));
}

static void put_token(struct images *images, const struct arrivals *at, void *values, void *scales)
{
	const struct ll *ll = images->ll;
	size_t topk = ll->scene.shape.topk, number = at->number - 1, line = number * (2 + topk);
	bool plain = ll->scene.layout == EPD_MOE_PLAIN;

	ll_due_token(ll, at->source, at->token, values, scales);
	put_number(images, TOKEN_ROWS, line,
		   (int64_t)at->source * ll->scene.shape.token_cap + at->token);
	put_number(images, TOKEN_ROWS, line + 1, 0);
	for (size_t slot = 0; slot < topk; slot++) {
		size_t row = (size_t)at->row_of[slot];

		put_number(images, TOKEN_ROWS, line + 2 + slot, at->row_of[slot]);
		put_number(images, INDICES, number * topk + slot,
			   ll->dispatch.global_indices ? at->route.experts[slot]
						       : at->locals[slot]);
		if (plain || at->locals[slot] >= 0)
			put(images, WEIGHTS, plain ? number * topk + slot : row,
			    &at->route.weights[slot]);
		if (at->locals[slot] < 0)
			continue;
		put_row(images, row, values, scales);
		put_number(images, SOURCES, row, at->token);
	}
}

static void put_experts(struct images *images, const struct arrivals *at, const void *zeros)
{
	const struct ll *ll = images->ll;

	for (uint32_t local = 0; local < scene_local_experts(&ll->scene); local++) {
		uint32_t count = at->counts[local], end = at->firsts[local] + count;
		uint32_t aligned_end = at->firsts[local] + arrivals_aligned(at, local);

		put_number(images, COUNTS, local, count);
		put_number(images, TOTALS, local,
			   LL_EARLIER_TOTAL + (int64_t)ll->dispatches * count);
		put_number(images, EXPERT_ENDS, local,
			   ll->scene.layout == EPD_MOE_PLAIN ? aligned_end : end);
		for (uint32_t row = end; ll->dispatch.zero_padding && row < aligned_end; row++) {
			put_row(images, row, zeros, zeros);
			put(images, WEIGHTS, row, zeros);
		}
	}
}

/* `before` has each expert's tokens from earlier sources, and is moved on to `after`. */
static void put_source(struct images *images, int source, uint32_t end, uint32_t *before,
		       const uint32_t *after)
{
	const struct scene *scene = &images->ll->scene;

	put_number(images, SOURCE_ENDS, (size_t)source, end);
	for (size_t local = 0; local < scene_local_experts(scene); local++) {
		put_number(images, RANGES, local * scene->world + source,
			   (int64_t)before[local] << 32 | (after[local] - before[local]));
		before[local] = after[local];
	}
}

static void put_all(struct images *images)
{
	const struct scene *scene = &images->ll->scene;
	size_t bytes = scene->shape.hidden * sizeof(float), experts = scene_local_experts(scene);
	void *values = zeroed(bytes, 1), *scales = zeroed(bytes, 1);
	uint32_t before[EPD_MOE_MAX_EXPERTS] = {0}, after[EPD_MOE_MAX_EXPERTS] = {0};
	struct arrivals at = arrivals_start(images->ll);
	bool more = arrivals_next(&at);
	uint32_t end = 0;

	put_experts(images, &at, values);
	for (int source = 0; source < scene->world; source++) {
		for (; more && at.source == source; more = arrivals_next(&at)) {
			put_token(images, &at, values, scales);
			memcpy(after, at.seen, experts * sizeof(*after));
			end = at.number;
		}
		put_source(images, source, end, before, after);
	}
	free(values);
	free(scales);
}

static void compare(struct ll *ll, const struct image *image)
{
	const uint8_t *found = array_fetch(ll->rank, image->array);
	size_t byte = 0, width = image->width <= sizeof(uint64_t) ? image->width : 1;
	uint64_t values[2] = {0};

	if (!image->array->bytes || !memcmp(found, image->due, image->array->bytes))
		return;
	while (found[byte] == image->due[byte])
		byte++;
	byte -= byte % width;
	memcpy(&values[0], found + byte, width);
	memcpy(&values[1], image->due + byte, width);
	rank_fail(ll->rank, __FILE__, __LINE__,
		  "%s[%zu] has 0x%jx at byte %zu, not 0x%jx (%zu rows, alignment %u%s%s)",
		  image->array->name, byte / image->width, (uintmax_t)values[0],
		  byte % image->width, (uintmax_t)values[1], ll->rows,
		  ll->dispatch.expert_alignment, ll->dispatch.zero_padding ? " with zeros" : "",
		  ll->dispatch.tiled_scales ? ", tiled" : "");
}

void ll_check_waits(struct ll *ll, const struct array *waits)
{
	const uint64_t *each = array_fetch(ll->rank, waits);

	for (size_t peer = 0; peer < waits->bytes / sizeof(*each); peer++)
		EXPECT(ll->rank, each[peer] - LL_EARLIER_TOTAL < LONGEST_WAIT_NS, "%s[%zu] is %jd",
		       waits->name, peer, (intmax_t)each[peer]);
}

void ll_check_dispatch(struct ll *ll)
{
	struct images images = images_of(ll);

	EXPECT_OK(ll->rank, epd_sync(ll->rank->job));
	ll->absent = ll->lost;
	for (struct image *image = images.of; image < images.of + OUTPUT_COUNT; image++)
		image->due = memset(zeroed(image->array->bytes, 1), POISON, image->array->bytes);
	put_all(&images);
	for (struct image *image = images.of; image < images.of + OUTPUT_COUNT; image++) {
		compare(ll, image);
		free(image->due);
	}
	array_fetch(ll->rank, &ll->handle);
	ll_check_waits(ll, &ll->dispatch_waits);
}

void ll_check_guards(struct ll *ll)
{
	struct images images = images_of(ll);

	for (enum output output = 0; output < OUTPUT_COUNT; output++)
		array_fetch(ll->rank, images.of[output].array);
	array_fetch(ll->rank, &ll->handle);
	array_fetch(ll->rank, &ll->sums);
	array_fetch(ll->rank, &ll->returned_weights);
	ll_check_waits(ll, &ll->dispatch_waits);
	ll_check_waits(ll, &ll->combine_waits);
}

static void check_all_ones(struct ll *ll, const struct array *array)
{
	EXPECT(ll->rank, is_filled(array_fetch(ll->rank, array), array->bytes, UINT8_MAX),
	       "%s of a failed call is not all ones", array->name);
}

/* The gaps between strided scales may be filled or not. */
void ll_check_failed_dispatch(struct ll *ll)
{
	const char *scales = array_fetch(ll->rank, &ll->scales);
	size_t width = ll_scale_width(&ll->scene);
	struct images images = images_of(ll);

	for (enum output output = 0; output <= ROWS; output++)
		check_all_ones(ll, images.of[output].array);
	for (size_t row = 0; row < ll->rows; row++)
		for (uint32_t scale = 0; scale < ll_scale_count(&ll->scene); scale++)
			EXPECT(ll->rank,
			       is_filled(scales + ll_scale_place(ll, row, scale) * width, width,
					 UINT8_MAX),
			       "scale %u of row %zu of a failed call is not all ones", scale, row);
}

void ll_check_failed_combine(struct ll *ll)
{
	check_all_ones(ll, &ll->sums);
	check_all_ones(ll, &ll->returned_weights);
}
