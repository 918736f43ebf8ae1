/*
 * All ranks send the same tokens, at other places of other batches and with other block counts.
 * Whoever first gets a token's sum keeps it, and all later ones must have its bits.
 */
#include <pthread.h>
#include <string.h>

#include "tests/moe/buffer.h"
#include "tests/moe/ht.h"
#include "tests/moe/ll.h"
#include "tests/rigs/data/random.h"

enum {
	TWINS = 24,
	HIDDEN = 264,
	TOPK = 6,
	VARIANTS = 5, /* that may differ: the sets of biases, LogFMT and BF16, or the orders */
};

static const struct {
	uint32_t token_cap;
	uint32_t blocks;
	enum load load;
	enum placing placing;
} batches[] = {
	{TWINS, 1, LOAD_FULL, PLACING_PRIVATE}, {TWINS, 3, LOAD_FULL, PLACING_HEAP},
	{1, 7, LOAD_FULL, PLACING_HEAP},	{TWINS, 2, LOAD_RAGGED, PLACING_ANY},
	{5, 5, LOAD_ONE_EMPTY, PLACING_ANY},	{TWINS, 4, LOAD_FULL, PLACING_ANY},
};

/* Ranks are threads. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct first_sum {
	bool exists;
	int rank;
	uint16_t row[HIDDEN];
	uint32_t weights[TOPK];
} first_sums[VARIANTS][TWINS];
static uint32_t comparisons; /* with another rank's sum */

static void compare(struct rank *rank, uint32_t variant, uint32_t twin, const uint16_t *row,
		    const uint32_t *weights)
{
	struct first_sum *first = &first_sums[variant][twin];

	pthread_mutex_lock(&lock);
	if (!first->exists) {
		*first = (struct first_sum){true, rank->rank};
		memcpy(first->row, row, sizeof(first->row));
		memcpy(first->weights, weights, sizeof(first->weights));
	}
	EXPECT(rank, !memcmp(first->row, row, sizeof(first->row)),
	       "token %u's sum is not the one that rank %d got", twin, first->rank);
	EXPECT(rank, !memcmp(first->weights, weights, sizeof(first->weights)),
	       "token %u's weights are not those that rank %d got", twin, first->rank);
	comparisons += first->rank != rank->rank;
	pthread_mutex_unlock(&lock);
}

static void sum_high_throughput(struct rank *rank, struct scene scene)
{
	struct ht ht = ht_new(rank, scene, 0);
	uint32_t biases = (ht.biases[0].bytes ? 1 : 0) | (ht.biases[1].bytes ? 2 : 0);
	const uint32_t *weights;
	const uint16_t *rows;

	EXPECT_OK(rank, ht_plan(&ht) ?: ht_dispatch(&ht) ?: ht_combine(&ht) ?: epd_sync(rank->job));
	rows = array_fetch(rank, &ht.sums);
	weights = array_fetch(rank, &ht.weight_sums);
	for (size_t token = 0; token < ht.layout.tokens; token++)
		compare(rank, biases, scene_twin(&scene, rank->rank, (uint32_t)token),
			rows + token * HIDDEN, weights + token * TOPK);
	ht_check_combine(&ht);
	arenas_reset(rank);
}

static void sum_low_latency_once(struct rank *rank, struct scene scene)
{
	static const uint32_t no_weights[TOPK];
	struct ll ll = ll_new(rank, scene);
	const uint16_t *rows;

	ll_run_dispatch(&ll);
	ll_answer(&ll);
	/* Not the combine's own indices, which depend on a token's place. */
	ll.combine.topk_idx = ll.dispatch.topk_idx;
	EXPECT_OK(rank, ll_combine(&ll, NULL) ?: epd_sync(rank->job));
	rows = array_fetch(rank, &ll.sums);
	for (size_t token = 0; token < ll.dispatch.tokens; token++)
		compare(rank, scene.logfmt, scene_twin(&scene, rank->rank, (uint32_t)token),
			rows + token * HIDDEN, no_weights);
	arenas_reset(rank);
}

static void sum_low_latency(struct rank *rank, struct scene scene)
{
	scene.zero_copy = scene.form % 2;
	sum_low_latency_once(rank, scene);
	scene.zero_copy = false;
	scene.logfmt = scene.below_one = true;
	sum_low_latency_once(rank, scene);
}

static const struct ll_form orders[VARIANTS] = {
	{EPD_MOE_GROUPED, EPD_MOE_NO_SUMS},	 {EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_RANK},
	{EPD_MOE_GROUPED, EPD_MOE_SUMS_BY_NODE}, {EPD_MOE_PLAIN, EPD_MOE_NO_SUMS},
	{EPD_MOE_PLAIN, EPD_MOE_SUMS_BY_NODE},
};

/* The two modes' rigs draw other biases and weights, so these are left out. */
static void sum_in_both_modes_once(struct rank *rank, struct scene scene, uint32_t order)
{
	static const uint32_t no_weights[TOPK];
	struct ll ll = ll_new(rank, scene);
	struct ht ht = ht_new_as(rank, scene, ht_form_of(&scene, scene.layout, scene.sums), 0);
	const struct array *sums[] = {&ll.sums, &ht.sums};

	memset(ll.combine.biases, 0, sizeof(ll.combine.biases));
	memset(ht.combine.biases, 0, sizeof(ht.combine.biases));
	ll_run_dispatch(&ll);
	ll_answer(&ll);
	EXPECT_OK(rank, ll_combine(&ll, NULL) ?: ht_plan(&ht) ?: ht_dispatch(&ht) ?: ht_combine(&ht));
	EXPECT_OK(rank, epd_sync(rank->job));
	for (size_t mode = 0; mode < COUNT_OF(sums); mode++) {
		const uint16_t *rows = array_fetch(rank, sums[mode]);

		for (size_t token = 0; token < ht.layout.tokens; token++)
			compare(rank, order, scene_twin(&scene, rank->rank, (uint32_t)token),
				rows + token * HIDDEN, no_weights);
	}
	arenas_reset(rank);
}

/* Each order gets a full batch, and one of the others. */
static void sum_in_both_modes(struct rank *rank, struct scene scene)
{
	for (uint32_t order = 0; order < VARIANTS; order++)
		if (!scene.form || scene.form == order + 1)
			sum_in_both_modes_once(
				rank,
				scene_laid_out(scene, orders[order].layout, orders[order].sums),
				order);
}

static void (*sum)(struct rank *rank, struct scene scene);

static void sum_batches(struct rank *rank)
{
	for (size_t i = 0; i < COUNT_OF(batches); i++) {
		struct scene scene = scene_plain(rank->world, 1);

		scene.form = i;
		scene.twins = TWINS;
		scene.inexact = true;
		scene.shape.hidden = HIDDEN;
		scene.shape.topk = TOPK;
		scene.shape.token_cap = batches[i].token_cap;
		scene.blocks = batches[i].blocks;
		scene.load = batches[i].load;
		scene.placing = batches[i].placing;
		buffer_open(rank,
			    (struct epd_moe_options){.ll_blocks = scene.blocks,
						     .shrink = case_setting("TEST_SHRINK", 0)});
		sum(rank, scene);
		buffer_close(rank);
	}
}

static void play_twins(void (*how)(struct rank *rank, struct scene scene))
{
	sum = how;
	comparisons = 0;
	memset(first_sums, 0, sizeof(first_sums));
	ranks_play((struct setup){.world = 4, .arena = 4 * MIB}, sum_batches);
	CHECK(comparisons > TWINS);
}

CASE(high_throughput_sums_have_the_same_bits_on_every_rank)
{
	play_twins(sum_high_throughput);
}

CASE(low_latency_sums_have_the_same_bits_on_every_rank)
{
	play_twins(sum_low_latency);
}

static bool orders_differ(uint32_t one, uint32_t other)
{
	bool differ = false;

	for (uint32_t twin = 0; twin < TWINS; twin++)
		differ |= memcmp(first_sums[one][twin].row, first_sums[other][twin].row,
				 sizeof(first_sums[one][twin].row)) != 0;
	return differ;
}

CASE(both_modes_give_the_same_bits_in_each_order)
{
	play_twins(sum_in_both_modes);
	/* So the values do show the order. */
	CHECK(orders_differ(0, 1));
}
