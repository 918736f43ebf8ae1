/* High throughput with every layout, payload, type and order of sums, against the reference. */
#include <sys/param.h>

#include "tests/moe/buffer.h"
#include "tests/moe/ht.h"
#include "tests/rigs/data/random.h"

enum {
	MAX_ROUNDS = 1024,
	ROUNDS_A_BUFFER = 4,
};

static struct round {
	struct scene scene;
	struct ht_form form;
} rounds[MAX_ROUNDS];
static size_t n_rounds;

/* What the size function asks for, cut down so that calls take several rounds of short chunks. */
static uint64_t bytes_for(const struct round *round, int nodes, bool shrink)
{
	struct scene scene = round->scene;
	uint32_t ranks_per_node = howmany((uint32_t)scene.world, (uint32_t)nodes);
	uint64_t asked = ht_heap_bytes(&scene, round->form, ranks_per_node, shrink), for_one_block;

	scene.blocks = 1;
	for_one_block = ht_heap_bytes(&scene, round->form, ranks_per_node, shrink);
	return MAX(MIN(asked, case_setting("TEST_BUFFER_MIB", 4) * MIB), for_one_block);
}

static void play_on_one_buffer(struct rank *rank, const struct round *first, size_t count)
{
	struct epd_moe_options options = {.shrink = mix(first->scene.seed, 0) % 3 == 0};

	for (size_t i = 0; i < count; i++)
		options.bytes =
			MAX(options.bytes, bytes_for(&first[i], rank_nodes(rank), options.shrink));
	buffer_open(rank, options);
	for (size_t i = 0; i < count; i++)
		ht_round_as(rank, first[i].scene, first[i].form, 0);
	buffer_check_masks(rank, 0);
	buffer_close(rank);
}

static void play_all(struct rank *rank)
{
	for (size_t at = 0; at < n_rounds; at += ROUNDS_A_BUFFER)
		play_on_one_buffer(rank, &rounds[at], MIN(n_rounds - at, ROUNDS_A_BUFFER));
}

static void add_round(struct scene scene, struct ht_form form)
{
	CHECK(n_rounds < MAX_ROUNDS);
	rounds[n_rounds++] = (struct round){scene, form};
}

static void play_rounds(void)
{
	struct setup setup = {rounds[0].scene.world};

	for (const struct round *round = rounds; round < rounds + n_rounds; round++) {
		setup.arena = MAX(setup.arena, ht_arena_bytes(&round->scene));
		for (int nodes = 1; nodes <= setup.world; nodes++)
			for (int shrink = 0; shrink < 2; shrink++)
				setup.buffer = MAX(setup.buffer, bytes_for(round, nodes, shrink));
	}
	ranks_play(setup, play_all);
	n_rounds = 0;
}

CASE(random_options_of_high_throughput)
{
	uint64_t first = case_setting("TEST_SEED", 0);

	for (uint64_t seed = first; seed < first + case_setting("TEST_ROUNDS", 16); seed++) {
		struct scene scene =
			scene_random(ranks_world(4), seed, case_setting("TEST_ELEMENTS", 1 << 15));
		struct ht_form form = ht_form_random(&scene);

		add_round(scene, form);
	}
	play_rounds();
}

/*
 * With all experts chosen, tokens have the most terms. With many experts in one block, the plan
 * takes several tiles of tokens. With many tokens, chunks are as long as the tables allow.
 */
CASE(grouped_rows_at_the_limits)
{
	static const struct epd_moe_shape shapes[] = {
		{8, EPD_MOE_MAX_TOPK, EPD_MOE_MAX_TOPK, 70},
		{8, EPD_MOE_MAX_EXPERTS, EPD_MOE_MAX_TOPK, 70},
		{16, 9, 8, 300},
		{8, 1, 1, 1},
	};

	for (enum epd_moe_sums sums = EPD_MOE_NO_SUMS; sums <= EPD_MOE_SUMS_BY_NODE; sums++) {
		for (size_t i = 0; i < COUNT_OF(shapes); i++) {
			struct scene scene =
				scene_plain(ranks_world(3), sums * COUNT_OF(shapes) + i);

			scene.shape = shapes[i];
			scene.blocks = 1;
			add_round(scene, ht_form_of(&scene, EPD_MOE_GROUPED, sums));
		}
	}
	play_rounds();
}

/* Each layout with each order, on rows that take a wave several pieces. */
CASE(each_order_of_sums_in_the_shape_of_a_model)
{
	for (enum epd_moe_rows layout = EPD_MOE_PLAIN; layout <= EPD_MOE_GROUPED; layout++) {
		for (enum epd_moe_sums sums = 0; sums <= EPD_MOE_SUMS_BY_NODE; sums++) {
			struct scene scene = scene_plain(ranks_world(4), 1 + n_rounds);
			struct ht_form form;

			scene.shape = (struct epd_moe_shape){2880, 3 * (uint32_t)scene.world,
							     MIN(8, 3 * (uint32_t)scene.world),
							     (uint32_t)case_setting("TEST_CAP", 3)};
			scene.format = EPD_MOE_FP8;
			form = ht_form_of(&scene, layout, sums);
			form.type = n_rounds % (EPD_MOE_TYPE_FP32 + 1);
			add_round(scene, form);
		}
	}
	play_rounds();
}
