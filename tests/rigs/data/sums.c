#include "tests/rigs/data/sums.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "tests/rigs/data/array.h"
#include "tests/rigs/data/reference.h"

enum {
	HALF_SIGN = 0x8000,
	HALF_INFINITY = 0x7c00,
	HALF_NAN = 0x7e00,
	HALF_FRACTIONS = 1024,
	HALF_LEAST_STEP = -24, /* the exponent of the least value */
	HALF_LEAST_NORMAL = -14,
	HALF_TOO_LARGE = 65520,
};

static float half_value(uint16_t code)
{
	int exponent = (code & ~HALF_SIGN) / HALF_FRACTIONS, fraction = code % HALF_FRACTIONS;
	float magnitude = fraction ? NAN : INFINITY;

	if ((code & HALF_INFINITY) != HALF_INFINITY)
		magnitude = ldexpf((float)(exponent ? HALF_FRACTIONS + fraction : fraction),
				   MAX(exponent, 1) - 1 + HALF_LEAST_STEP);
	return code & HALF_SIGN ? -magnitude : magnitude;
}

/* Codes count the steps from 0, so a value that rounds up to the next octave needs no care. */
static uint16_t half_nearest(float value)
{
	int sign = signbit(value) ? HALF_SIGN : 0, octave;
	float magnitude = fabsf(value);

	if (isnan(value))
		return HALF_NAN;
	if (magnitude >= HALF_TOO_LARGE)
		return (uint16_t)(sign | HALF_INFINITY);
	octave = MAX(ilogbf(magnitude), HALF_LEAST_NORMAL) - HALF_LEAST_NORMAL;
	return (uint16_t)(sign | (octave * HALF_FRACTIONS +
				  (int)rintf(ldexpf(magnitude, -HALF_LEAST_STEP - octave))));
}

size_t type_bytes(enum epd_moe_type type)
{
	return type == EPD_MOE_TYPE_FP32 ? sizeof(float) : sizeof(uint16_t);
}

float type_get(enum epd_moe_type type, const void *row, size_t at)
{
	if (type == EPD_MOE_TYPE_FP32)
		return ((const float *)row)[at];
	return (type == EPD_MOE_TYPE_FP16 ? half_value : bf16_value)(((const uint16_t *)row)[at]);
}

void type_set(enum epd_moe_type type, void *row, size_t at, float value)
{
	if (type == EPD_MOE_TYPE_FP32)
		((float *)row)[at] = value;
	else if (type == EPD_MOE_TYPE_FP16)
		((uint16_t *)row)[at] = half_nearest(value);
	else
		((uint16_t *)row)[at] = bf16_nearest(value);
}

uint32_t rows_differ_at(enum epd_moe_type type, const void *one, const void *other, uint32_t hidden)
{
	size_t width = type_bytes(type);

	for (uint32_t i = 0; i < hidden; i++) {
		bool same = !memcmp((char *)one + i * width, (char *)other + i * width, width);

		if (!same && !(isnan(type_get(type, one, i)) && isnan(type_get(type, other, i))))
			return i;
	}
	return hidden;
}

static bool is_last_on_its_rank(const struct scene *scene, const struct route *route, uint32_t slot)
{
	for (uint32_t later = slot + 1; later < scene->shape.topk; later++)
		if (scene_owner(scene, route->experts[later]) ==
		    scene_owner(scene, route->experts[slot]))
			return false;
	return true;
}

struct terms terms_of_token(const struct rank *rank, const struct scene *scene,
			    enum epd_moe_rows layout, uint32_t token, uint64_t lost)
{
	struct terms terms = {scene->type, scene->shape.hidden, rank_nodes(rank)};
	struct route route = scene_route(scene, rank->rank, token);
	bool plain = layout == EPD_MOE_PLAIN;

	for (uint32_t slot = 0; slot < scene->shape.topk; slot++) {
		int expert = route.experts[slot], owner = scene_owner(scene, expert);
		void *row;

		if (expert < 0 || lost & BIT(owner) ||
		    (plain && !is_last_on_its_rank(scene, &route, slot)))
			continue;
		row = zeroed(terms.hidden, type_bytes(terms.type));
		scene_answer(scene, plain ? owner : expert, rank->rank, token, row);
		terms.each[terms.count++] =
			(struct term){slot, owner, rank_node_of(rank, owner), row};
	}
	return terms;
}

float term_value(const struct terms *terms, const struct term *term, size_t at)
{
	return type_get(term->is_decoded ? EPD_MOE_TYPE_FP32 : terms->type, term->row, at);
}

static void add_terms(const struct terms *terms, const struct term *each, uint32_t count, void *out)
{
	for (uint32_t i = 0; i < terms->hidden; i++) {
		float sum = 0;

		for (const struct term *term = each; term < each + count; term++)
			sum += term_value(terms, term, i);
		type_set(terms->type, out, i, sum);
	}
}

static bool go_together(const struct term *one, const struct term *other, bool by_node)
{
	return by_node ? one->node == other->node : one->rank == other->rank;
}

/* A group's sum takes the place of its last term, and so the order by slot is kept. */
static void merge(struct terms *terms, bool by_node)
{
	struct terms before = *terms;
	const struct term *end = before.each + before.count;

	terms->count = 0;
	for (const struct term *term = before.each; term < end; term++) {
		struct term group[EPD_MOE_MAX_TOPK], sum = {term->slot, term->rank, term->node};
		uint32_t count = 0, last_slot = 0;

		for (const struct term *other = before.each; other < end; other++) {
			if (go_together(term, other, by_node)) {
				group[count++] = *other;
				last_slot = other->slot;
			}
		}
		if (last_slot != term->slot)
			continue;
		sum.row = zeroed(terms->hidden, type_bytes(terms->type));
		add_terms(terms, group, count, sum.row);
		terms->each[terms->count++] = sum;
	}
	terms_free(&before);
}

void terms_merge_ranks(struct terms *terms)
{
	if (!terms->is_merged_by_rank)
		merge(terms, false);
	terms->is_merged_by_rank = true;
}

void terms_encode(struct terms *terms, enum epd_moe_wire wire, bool fnuz)
{
	for (struct term *term = terms->each; term < terms->each + terms->count; term++) {
		float *values = zeroed(terms->hidden, sizeof(*values));

		wire_round_trip(term->row, terms->hidden, wire, fnuz, values);
		free(term->row);
		term->row = values;
		term->is_decoded = true;
	}
}

void terms_sum(struct terms *terms, enum epd_moe_sums sums, const void *const biases[2], void *out)
{
	struct term all[2 + EPD_MOE_MAX_TOPK];
	uint32_t count = 0;

	CHECK(sums != EPD_MOE_DEFAULT_SUMS);
	if (sums != EPD_MOE_NO_SUMS)
		terms_merge_ranks(terms);
	if (sums == EPD_MOE_SUMS_BY_NODE && terms->nodes > 1)
		merge(terms, true);
	for (int bias = 0; bias < 2; bias++)
		if (biases[bias])
			all[count++] = (struct term){.row = (void *)biases[bias]};
	for (uint32_t at = 0; at < terms->count; at++)
		all[count++] = terms->each[at];
	add_terms(terms, all, count, out);
	terms_free(terms);
}

void terms_free(struct terms *terms)
{
	while (terms->count)
		free(terms->each[--terms->count].row);
}
