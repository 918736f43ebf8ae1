#include "tests/rigs/data/scene.h"

#include <math.h>
#include <stdio.h>
#include <sys/param.h>

#include "tests/rigs/data/random.h"
#include "tests/rigs/data/reference.h"
#include "tests/rigs/data/sums.h"

enum stream {
	STREAM_TOKENS = 100,
	STREAM_ALIKE,
	STREAM_ROUTE,
	STREAM_DATA,
	STREAM_WORDS,
	STREAM_ANSWERS,
	STREAM_LL_OPTIONS,
};

enum {
	MANTISSA_BITS = 7,
	EXPONENT_OF_ONE = 127,
	BF16_ONE = EXPONENT_OF_ONE << MANTISSA_BITS,
	BF16_LARGE = (EXPONENT_OF_ONE + 22) << MANTISSA_BITS,
	MOST_STEPS = 255,
	FP16_LARGE = 1024, /* a sum of 32 and two biases is finite */
	FP32_DIGITS = 24,
	WEIGHT_STEPS = 512,
	HOT_EXPERTS = 2, /* more than top-k */
	MOST_TOKENS = 600,
	MOST_SCALES = 70, /* more than a wave has lanes */
	FP4_MULTIPLE = 16,
};

struct scene scene_plain(int world, uint64_t seed)
{
	return (struct scene){.seed = seed,
			      .form = seed,
			      .world = world,
			      .shape = {.hidden = 136,
					.experts = 2 * (uint32_t)world,
					.topk = MIN(3, 2 * (uint32_t)world),
					.token_cap = 12},
			      .blocks = 2};
}

/* Small values are as likely as large ones. */
static uint32_t draw_size(uint64_t *state, uint64_t most)
{
	uint64_t limit = 2ULL << draw(state, 64 - (uint64_t)__builtin_clzll(most | 1));

	return 1 + draw(state, MIN(limit, most | !most));
}

static struct epd_moe_shape draw_shape(uint64_t *state, uint32_t world, uint64_t elements)
{
	static const uint32_t hidden_units[] = {8, 8, 8, 128, 512};
	uint32_t unit = hidden_units[draw(state, COUNT_OF(hidden_units))];
	struct epd_moe_shape shape;

	shape.experts = draw(state, 2) ? world * draw_size(state, 16) : draw_size(state, 100);
	shape.topk = draw_size(state, MIN(shape.experts, EPD_MOE_MAX_TOPK));
	elements /= roundup(shape.experts, world);
	shape.token_cap = draw_size(state, MIN(elements / unit / 4, MOST_TOKENS));
	shape.hidden =
		unit * (1 + draw(state, draw_size(state, elements / shape.token_cap / unit)));
	shape.hidden = MIN(shape.hidden, 20 * 512);
	return shape;
}

struct scene scene_random(int world, uint64_t seed, uint64_t elements)
{
	static const enum load loads[] = {LOAD_FULL, LOAD_RAGGED, LOAD_RAGGED, LOAD_ONE_EMPTY};
	struct scene scene = scene_plain(world, seed);
	uint64_t state = mix(seed, (uint64_t)world);
	uint32_t combine = draw(&state, 5);

	scene.shape = draw_shape(&state, (uint32_t)world, elements);
	scene.routing = draw(&state, ROUTING_COUNT);
	scene.load = loads[draw(&state, COUNT_OF(loads))];
	scene.logfmt = combine == 0;
	scene.zero_copy = combine == 1;
	scene.echo = combine == 2;
	scene.format = scene.echo ? EPD_MOE_BF16 : draw(&state, EPD_MOE_FP8_UE8M0 + 1);
	scene.worst_case = !draw(&state, 3);
	scene.blocks = draw(&state, 8) ? draw_size(&state, 12) : 0;
	return scene;
}

bool scene_is_padded(const struct scene *scene)
{
	return scene->layout <= EPD_MOE_PADDED;
}

bool scene_casts(const struct scene *scene)
{
	return scene->format != EPD_MOE_BF16 && scene->format < EPD_MOE_BITS4;
}

static void draw_payload(struct scene *scene, uint64_t *state)
{
	static const uint32_t widths[] = {0, 1, 2, 4};

	scene->format = scene->echo ? EPD_MOE_BF16 : draw(state, EPD_MOE_BITS32 + 1);
	if (scene->format == EPD_MOE_NVFP4 || scene->format == EPD_MOE_BITS4)
		scene->shape.hidden = roundup(scene->shape.hidden, FP4_MULTIPLE);
	if (scene_casts(scene) || !draw(state, 4))
		return;
	scene->scale_count = draw_size(state, MIN(scene->shape.hidden, MOST_SCALES));
	scene->scale_width = widths[draw(state, COUNT_OF(widths))];
}

/* How the rows come back. */
static void draw_return(struct scene *scene, uint64_t *state)
{
	uint32_t way = draw(state, 12);

	scene->logfmt = way == 0;
	scene->wire = way <= EPD_MOE_WIRE_FP4_BLOCKS ? way : EPD_MOE_WIRE_EXACT;
	scene->zero_copy = way == 4 || way == 5;
	scene->in_place = way == 6 || way == 7 || way == 8;
	if (!scene->logfmt && !scene->wire)
		scene->type = draw(state, EPD_MOE_TYPE_FP32 + 1);
	/* The large values of inexact answers would leave a lossy format little to encode. */
	scene->inexact = !scene->logfmt && (!scene->wire || draw(state, 2));
}

struct scene scene_with_ll_options(struct scene scene)
{
	static const enum epd_moe_rows layouts[] = {EPD_MOE_DEFAULT_ROWS, EPD_MOE_PADDED,
						    EPD_MOE_PLAIN, EPD_MOE_GROUPED,
						    EPD_MOE_GROUPED};
	static const enum epd_moe_sums sums[] = {EPD_MOE_DEFAULT_SUMS, EPD_MOE_NO_SUMS,
						 EPD_MOE_SUMS_BY_RANK, EPD_MOE_SUMS_BY_NODE,
						 EPD_MOE_SUMS_BY_NODE};
	uint64_t state = mix(mix(scene.seed, STREAM_LL_OPTIONS), (uint64_t)scene.world);

	scene.layout = layouts[draw(&state, COUNT_OF(layouts))];
	if (scene.layout == EPD_MOE_DEFAULT_ROWS)
		return scene;
	scene.varied = true;
	scene.sums = sums[draw(&state, scene_is_padded(&scene) ? 2 : COUNT_OF(sums))];
	scene.sends_weights = !scene_is_padded(&scene) && draw(&state, 2);
	scene.returns_weights = !scene_is_padded(&scene) && draw(&state, 2);
	if (scene.layout == EPD_MOE_GROUPED && scene.routing == ROUTING_REPEATED)
		scene.routing = ROUTING_UNIFORM;
	draw_payload(&scene, &state);
	if (!scene.echo)
		draw_return(&scene, &state);
	return scene;
}

struct scene scene_laid_out(struct scene scene, enum epd_moe_rows layout, enum epd_moe_sums sums)
{
	scene.layout = layout;
	scene.sums = sums;
	if (scene_is_padded(&scene))
		return scene;
	scene.sends_weights = scene.returns_weights = scene.worst_case = true;
	scene.inexact = !scene.logfmt;
	if (layout == EPD_MOE_GROUPED && scene.routing == ROUTING_REPEATED)
		scene.routing = ROUTING_UNIFORM;
	return scene;
}

void scene_describe(const struct scene *scene, char *text, size_t size)
{
	snprintf(text, size,
		 "seed %ju: hidden %u, %u experts, top-%u, cap %u, routing %d, load %d, format %d, "
		 "%u scales of width %u, layout %d, sums %d, type %d, wire %d, %u blocks%s%s%s%s%s",
		 (uintmax_t)scene->seed, scene->shape.hidden, scene->shape.experts,
		 scene->shape.topk, scene->shape.token_cap, scene->routing, scene->load,
		 scene->format, scene->scale_count, scene->scale_width, scene->layout, scene->sums,
		 scene->type, scene->wire, scene->blocks, scene->logfmt ? ", LogFMT" : "",
		 scene->zero_copy ? ", zero copy" : "", scene->in_place ? ", in place" : "",
		 scene->echo ? ", echo" : "", scene->worst_case ? ", worst case" : "");
}

uint32_t scene_choice(const struct scene *scene, int rank, enum choice choice, uint32_t limit)
{
	bool alike = mix(scene->form, STREAM_ALIKE) % 2;

	return (uint32_t)(mix(mix(scene->form, choice), alike ? 0 : (uint64_t)rank) % limit);
}

uint32_t scene_local_experts(const struct scene *scene)
{
	return howmany(scene->shape.experts, (uint32_t)scene->world);
}

int scene_owner(const struct scene *scene, int expert)
{
	return expert < 0 ? -1 : expert / (int)scene_local_experts(scene);
}

uint32_t scene_tokens(const struct scene *scene, int rank)
{
	uint64_t bits = mix(scene->form, STREAM_TOKENS);

	if (scene->load == LOAD_RAGGED)
		return (uint32_t)(mix(bits, (uint64_t)rank) % (scene->shape.token_cap + 1));
	if (scene->load == LOAD_ONE_EMPTY && bits % (uint64_t)scene->world == (uint64_t)rank)
		return 0;
	return scene->load == LOAD_EMPTY ? 0 : scene->shape.token_cap;
}

uint32_t scene_twin(const struct scene *scene, int rank, uint32_t token)
{
	return (uint32_t)((mix(scene->form, (uint64_t)rank) % scene->twins + token) % scene->twins);
}

static uint64_t token_seed(const struct scene *scene, uint64_t stream, int rank, uint32_t token)
{
	return mix(mix(scene->seed, stream),
		   scene->twins ? scene_twin(scene, rank, token) : (uint64_t)rank << 32 | token);
}

static bool is_among(const int *experts, uint32_t count, int expert)
{
	for (uint32_t slot = 0; slot < count; slot++)
		if (experts[slot] == expert)
			return true;
	return false;
}

bool route_names(const struct scene *scene, const struct route *route, int expert)
{
	return is_among(route->experts, scene->shape.topk, expert);
}

struct route scene_route(const struct scene *scene, int rank, uint32_t token)
{
	uint64_t state = token_seed(scene, STREAM_ROUTE, rank, token);
	uint32_t topk = scene->shape.topk, pool = scene->shape.experts;
	bool sparse = scene->routing == ROUTING_SPARSE, unrouted = sparse && !draw(&state, 5);
	struct route route = {0};

	if (scene->routing == ROUTING_SKEWED)
		pool = MIN(pool, topk + HOT_EXPERTS);
	for (uint32_t slot = 0; slot < topk; slot++) {
		int expert = (int)draw(&state, pool);

		while (is_among(route.experts, slot, expert))
			expert = (expert + 1) % (int)pool;
		if (scene->routing == ROUTING_REPEATED && slot && !draw(&state, 3))
			expert = route.experts[draw(&state, slot)];
		if (unrouted || (sparse && draw(&state, 2)))
			expert = -1;
		route.experts[slot] = expert;
		route.weights[slot] = (float)(1 + draw(&state, WEIGHT_STEPS - 1)) /
				      (float)(WEIGHT_STEPS + scene->inexact);
		if (expert >= 0)
			route.ranks |= 1ULL << scene_owner(scene, expert);
	}
	return route;
}

/* Magnitudes from 2^(top - octaves + 1) up to, but not including, 2^(top + 1). */
static void fill_octaves(uint16_t *block, uint32_t length, uint64_t seed, int top, uint32_t octaves)
{
	for (uint32_t i = 0; i < length; i++) {
		uint64_t bits = mix(seed, i);
		uint32_t exponent =
			(uint32_t)(EXPONENT_OF_ONE + top) - (uint32_t)(bits >> 32) % octaves;

		block[i] = (uint16_t)((bits & (BF16_SIGN | 0x7f)) | exponent << MANTISSA_BITS);
	}
}

/* Multiples of 1/256, up to `most` of them. */
static void fill_steps(uint16_t *block, uint32_t length, uint64_t seed, uint32_t most)
{
	for (uint32_t i = 0; i < length; i++) {
		union {
			float value;
			uint32_t bits;
		} number = {(float)((int)(mix(seed, i) % (2 * most + 1)) - (int)most) / 256};

		block[i] = (uint16_t)(number.bits >> 16);
	}
}

static void fill_token_block(uint16_t *block, uint32_t length, uint64_t seed, bool first)
{
	int top = (int)draw(&seed, 40) - 10;
	uint32_t kind = first ? UINT32_MAX : draw(&seed, 8);

	if (kind == 0)
		fill_steps(block, length, seed, 0);
	else if (kind == 1) /* below the least amax */
		fill_octaves(block, length, seed, -16, 20);
	else
		fill_octaves(block, length, seed, top, first ? 4 : 22);
	/* Scales that are powers of two before any rounding. */
	if (kind == 2 || kind == 3)
		block[draw(&seed, length)] =
			bf16_nearest(fp8_largest(kind == 2) * (double)(1ULL << (top + 10)) / 65536);
}

/* LogFMT's hard cases: no range, a range that is clipped, and what it must leave alone. */
static void harden_block(uint16_t *block, uint32_t length, uint64_t seed, uint32_t kind)
{
	static const uint16_t odd_ones[] = {BF16_ONE, BF16_SIGN | BF16_ONE, BF16_ONE,
					    0x4040,   BF16_INFINITY,	    BF16_NAN};

	if (kind == 0)
		for (uint32_t i = 1; i < length; i++)
			block[i] = block[0] ^ (i % 2 ? BF16_SIGN : 0);
	else if (kind == 1)
		fill_steps(block, length, seed, 0);
	else if (kind == 2)
		fill_octaves(block, length, seed, -1, 50);
	else if (kind <= 5)
		block[draw(&seed, length)] = odd_ones[mix(seed, 1) % COUNT_OF(odd_ones)];
}

/*
 * Large values that cancel each other, and wipe out those small ones that are added between them.
 * Some channels are -0.0 for every maker.
 */
static void make_inexact(uint16_t *row, uint32_t hidden, uint64_t shared, uint64_t own)
{
	for (uint32_t i = 0; i < hidden; i++) {
		uint64_t kind = mix(shared, i) % 8, dice = mix(~own, i);

		if (kind == 0)
			row[i] = BF16_SIGN;
		else if (kind < 4 && dice % 3)
			row[i] = (uint16_t)((dice >> 32 & BF16_SIGN) | BF16_LARGE);
	}
}

/* The same for FP16 and FP32, where the small values have all the type's digits. */
static void fill_inexact(enum epd_moe_type type, void *row, uint32_t hidden, uint64_t shared,
			 uint64_t own)
{
	for (uint32_t i = 0; i < hidden; i++) {
		uint64_t kind = mix(shared, i) % 8, dice = mix(own, i);
		float value = ldexpf((float)(dice >> (64 - FP32_DIGITS)),
				     -FP32_DIGITS - (int)(dice >> 8 & 15));

		if (kind && kind < 4 && dice % 3)
			value = FP16_LARGE;
		type_set(type, row, i, !kind ? -0.0F : dice & 1 << 16 ? -value : value);
	}
}

void scene_token(const struct scene *scene, int rank, uint32_t token, uint16_t *row)
{
	uint64_t seed = token_seed(scene, STREAM_DATA, rank, token);
	uint32_t hidden = scene->shape.hidden;

	if (scene->echo) {
		fill_steps(row, hidden, seed, MOST_STEPS);
		return;
	}
	for (uint32_t at = 0; at < hidden; at += EPD_MOE_SCALE_BLOCK)
		fill_token_block(row + at, MIN(hidden - at, EPD_MOE_SCALE_BLOCK), mix(seed, at),
				 !at);
}

void scene_answer(const struct scene *scene, int maker, int rank, uint32_t token, void *row)
{
	uint64_t shared = token_seed(scene, STREAM_ANSWERS, rank, token);
	uint64_t own = mix(shared, (uint64_t)maker + EPD_MOE_MAX_HIDDEN);
	uint32_t hidden = scene->shape.hidden;

	if (scene->echo) {
		scene_token(scene, rank, token, row);
		return;
	}
	if (scene->type != EPD_MOE_TYPE_BF16) {
		fill_inexact(scene->type, row, hidden, shared, own);
		return;
	}
	fill_steps(row, hidden, own, MOST_STEPS);
	if (scene->inexact)
		make_inexact(row, hidden, shared, own);
	/* On odd tokens all experts' blocks are of one kind, so that some sums must be exact. */
	for (uint32_t at = 0; scene->logfmt && !scene->below_one && at < hidden;
	     at += EPD_MOE_SCALE_BLOCK)
		harden_block((uint16_t *)row + at, MIN(hidden - at, EPD_MOE_SCALE_BLOCK),
			     mix(own, at), (uint32_t)(mix(token % 2 ? shared : own, at) % 10));
}

uint32_t scene_word(const struct scene *scene, int rank, uint32_t token, uint32_t index)
{
	return (uint32_t)mix(token_seed(scene, STREAM_WORDS, rank, token), index);
}
