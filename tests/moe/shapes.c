/* Both modes against the reference, for shapes of every kind. */
#include <sys/param.h>

#include "tests/moe/buffer.h"
#include "tests/moe/ht.h"
#include "tests/moe/ll.h"
#include "tests/rigs/data/random.h"

enum {
	SCENES_A_BUFFER = 4,
	MAX_SCENES = 4096,
	ARENA_BYTES_AN_ELEMENT = 8,
	ARENA_BYTES_A_SLOT = 48,
};

/* The bits of TEST_MODES, which narrows a search. */
enum {
	LOW_LATENCY = 1,
	HIGH_THROUGHPUT = 2,
};

static struct scene scenes[MAX_SCENES];
static size_t n_scenes;

static uint64_t modes(void)
{
	return case_setting("TEST_MODES", LOW_LATENCY | HIGH_THROUGHPUT);
}

/* A buffer with `by_node` takes only rows by token, with sums by node and an exact wire format. */
static struct scene ll_scene_of(struct scene scene)
{
	scene = scene_with_ll_options(scene);
	if (!case_setting("TEST_BY_NODE", 0))
		return scene;
	scene.logfmt = false;
	scene.wire = EPD_MOE_WIRE_EXACT;
	scene.sums = EPD_MOE_SUMS_BY_NODE;
	return scene_is_padded(&scene) ? scene_laid_out(scene, EPD_MOE_PLAIN, scene.sums) : scene;
}

/* What holds on any nodes, and only for a scene that has no options of low latency's own. */
static uint64_t padded_bytes(const struct scene *scene, bool shrink)
{
	uint64_t bytes;

	CHECK_OK(epd_moe_ll_bytes(&scene->shape, (uint32_t)scene->world, shrink, &bytes));
	return bytes;
}

static void make_room(const struct rank *rank, const struct scene *scene,
		      struct epd_moe_options *options)
{
	struct scene ll = ll_scene_of(*scene);
	struct epd_moe_options least = buffer_options_for(rank, &ll, options->shrink);

	if (!ll.layout && ll.seed % 2)
		least.bytes = padded_bytes(&ll, options->shrink);
	options->bytes = MAX(options->bytes, least.bytes);
	options->in_place_bytes = MAX(options->in_place_bytes, least.in_place_bytes);
	if (modes() & HIGH_THROUGHPUT)
		options->bytes = MAX(options->bytes,
				     buffer_ht_bytes(scene, rank_nodes(rank), options->shrink));
}

/* On one buffer, of just the size that the largest of them asks for. */
static void play_on_one_buffer(struct rank *rank, const struct scene *first, size_t count)
{
	static const uint32_t ll_blocks[] = {0, 1, 2, 3, 5, 11};
	uint64_t state = first->seed;
	struct epd_moe_options options = {.shrink = !draw(&state, 4)};

	options.ll_blocks = ll_blocks[draw(&state, COUNT_OF(ll_blocks))];
	for (size_t i = 0; i < count; i++)
		make_room(rank, &first[i], &options);
	buffer_open(rank, options);
	for (size_t i = 0; i < count; i++) {
		if (modes() & LOW_LATENCY)
			ll_round(rank, ll_scene_of(first[i]), 0);
		if (modes() & HIGH_THROUGHPUT)
			ht_round(rank, first[i], 0);
	}
	buffer_check_masks(rank, 0);
	buffer_close(rank);
}

static void play_all(struct rank *rank)
{
	size_t step = case_setting("TEST_SCENES_A_BUFFER", SCENES_A_BUFFER);

	for (size_t at = 0; at < n_scenes; at += step)
		play_on_one_buffer(rank, &scenes[at], MIN(n_scenes - at, step));
}

static void add_scene(struct scene scene)
{
	CHECK(n_scenes < MAX_SCENES);
	scenes[n_scenes++] = scene;
}

static uint64_t ht_arena_bytes_for(const struct scene *scene)
{
	uint64_t rows = (uint64_t)scene->world * scene->shape.token_cap;
	uint64_t row_bytes = (uint64_t)ARENA_BYTES_AN_ELEMENT * (scene->shape.hidden + 8);

	return MIB + rows * ((scene_local_experts(scene) + 1) * row_bytes +
			     (uint64_t)ARENA_BYTES_A_SLOT * scene->shape.topk);
}

/* The nodes are not known before the join. */
static uint64_t most_buffer_bytes(const struct scene *scene, const struct scene *ll, bool shrink)
{
	uint64_t bytes = ll->layout ? 0 : padded_bytes(scene, shrink);

	for (int count = 1; count <= scene->world; count++) {
		bytes = MAX(bytes, buffer_ht_bytes(scene, count, shrink));
		bytes = MAX(bytes, ll_heap_bytes(ll, (uint32_t)count, shrink));
	}
	return bytes;
}

static void play_scenes(void)
{
	struct setup setup = {scenes[0].world};
	uint64_t in_place_bytes = 0;

	for (const struct scene *scene = scenes; scene < scenes + n_scenes; scene++) {
		struct scene ll = ll_scene_of(*scene);

		setup.arena = MAX(setup.arena, MAX(ht_arena_bytes_for(scene), ll_arena_bytes(&ll)));
		in_place_bytes = MAX(in_place_bytes, ll.in_place ? ll_arena_bytes(&ll) : 0);
		for (int shrink = 0; shrink < 2; shrink++)
			setup.buffer = MAX(setup.buffer, most_buffer_bytes(scene, &ll, shrink));
	}
	setup.buffer += in_place_bytes;
	ranks_play(setup, play_all);
	n_scenes = 0;
}

CASE(random_shapes)
{
	uint64_t first = case_setting("TEST_SEED", 0);
	uint64_t elements = case_setting("TEST_ELEMENTS", 1 << 16);

	for (uint64_t seed = first; seed < first + case_setting("TEST_ROUNDS", 16); seed++)
		add_scene(scene_random(ranks_world(4), seed, elements));
	play_scenes();
}

/* Each shape in TEST_ROUNDS random formats and routings. */
static void add_shapes(const struct epd_moe_shape *shapes, size_t count, int world)
{
	for (size_t i = 0; i < count * case_setting("TEST_ROUNDS", 1); i++) {
		struct scene scene = scene_random(world, case_setting("TEST_SEED", 0) + i, MIB);

		scene.shape = shapes[i % count];
		scene.shape.token_cap =
			scene.shape.token_cap ?: (uint32_t)case_setting("TEST_CAP", 2);
		scene.load = i < count ? LOAD_FULL : scene.load;
		add_scene(scene);
	}
}

CASE(shapes_of_models)
{
	static const struct epd_moe_shape shapes[] = {
		{7168, 256, 8}, {7168, 384, 8},	 {4096, 128, 8}, {2880, 32, 4},
		{5120, 160, 6}, {2048, 512, 10}, {6144, 8, 2},	 {5120, 16, 1},
	};

	add_shapes(shapes, COUNT_OF(shapes), ranks_world(4));
	play_scenes();
}

CASE(shapes_at_the_limits)
{
	static const struct epd_moe_shape shapes[] = {
		{8, EPD_MOE_MAX_EXPERTS, EPD_MOE_MAX_TOPK, 9},
		{8, 1, 1, 1},
		{24, EPD_MOE_MAX_TOPK, EPD_MOE_MAX_TOPK, 33},
		{16, 5, 2, 2 * EPD_DEFAULT_DEPTH + 1},
		{32768 + 8, 3, 2, 2},
	};

	add_shapes(shapes, COUNT_OF(shapes), ranks_world(3));
	play_scenes();
}

CASE(a_decode_step_at_full_size)
{
	static const struct epd_moe_shape shape = {7168, 32, 8, 128};

	add_shapes(&shape, 1, ranks_world(8));
	play_scenes();
}

CASE(the_widest_rows)
{
	static const struct epd_moe_shape shape = {EPD_MOE_MAX_HIDDEN, 2, 2, 2};

	add_shapes(&shape, 1, ranks_world(2));
	play_scenes();
}

CASE(the_most_tokens)
{
	static const struct epd_moe_shape shape = {8, 2, 1, EPD_MOE_MAX_TOKENS};

	add_shapes(&shape, 1, ranks_world(2));
	play_scenes();
}

/* Such a rank passes NULL for all that has no elements. */
CASE(ranks_without_tokens)
{
	for (uint64_t seed = 0; seed < 8; seed++) {
		struct scene scene = scene_plain(ranks_world(3), seed);

		scene.load = seed % 2 ? LOAD_EMPTY : LOAD_ONE_EMPTY;
		scene.format = seed / 2;
		add_scene(scene);
	}
	play_scenes();
}

CASE(many_ranks)
{
	struct scene scene = scene_plain(ranks_world(MAX_WORLD), 1);

	scene.shape =
		(struct epd_moe_shape){.hidden = 40, .experts = 128, .topk = 8, .token_cap = 3};
	scene.blocks = 1;
	add_scene(scene);
	play_scenes();
}
