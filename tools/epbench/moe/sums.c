/* Gives each of a token's rows the keys of its partial sums, and sorts the rows by those. */
#include "tools/epbench/moe/sums.h"

#include <stdlib.h>

/* Rows with equal keys are in one partial sum. A level that makes no such sums has only key 0. */
struct term {
	uint32_t node_key;
	uint32_t rank_key;
	uint32_t slot;
	struct addend addend;
};

/* A partial sum takes the highest slot of its rows. `groups` is each rank's, or NULL for itself. */
static uint32_t highest_slot(const struct rank *rank, const struct choices *choices, uint32_t slot,
			     const uint32_t *groups)
{
	uint32_t owner = choices->owners[slot], last = rank->shape.topk - 1;

	while (groups ? groups[choices->owners[last]] != groups[owner]
		      : choices->owners[last] != owner)
		last--;
	return last;
}

static struct addend addend_of(const struct rank *rank, const struct choices *choices,
			       uint32_t slot)
{
	float factor = 0;

	if (rank->layout == EPD_MOE_PADDED)
		return (struct addend){expert_factor(choices->experts[slot]),
				       choices->weights[slot]};
	for (uint32_t k = 0; k < rank->shape.topk; k++)
		if (rank->layout == EPD_MOE_PLAIN ? choices->owners[k] == choices->owners[slot]
						  : k == slot)
			factor += expert_factor(choices->experts[k]) * choices->weights[k];
	return (struct addend){factor, 1};
}

static struct term term_of(const struct rank *rank, const struct choices *choices, uint32_t slot)
{
	const struct config *config = rank->bench->config;
	struct term term = {.slot = slot, .addend = addend_of(rank, choices, slot)};

	if (config->mode == MOE_HIGH_THROUGHPUT && !config->sums) {
		term.rank_key = choices->owners[slot];
		term.node_key = config->shrink ? 0 : rank->nodes[term.rank_key];
	}
	if (config->sums >= EPD_MOE_SUMS_BY_RANK)
		term.rank_key = highest_slot(rank, choices, slot, NULL);
	if (config->sums == EPD_MOE_SUMS_BY_NODE)
		term.node_key = highest_slot(rank, choices, slot, rank->nodes);
	return term;
}

static int compare_terms(const void *left, const void *right)
{
	const struct term *one = left, *other = right;

	return (int)(one->node_key - other->node_key) ?: (int)(one->rank_key - other->rank_key) ?: (int)(one->slot - other->slot);
}

void sums_list_addends(const struct rank *rank, const struct choices *choices,
		       struct addend *addends)
{
	struct term terms[EPD_MOE_MAX_TOPK];
	uint32_t count = 0;

	for (uint32_t slot = 0; slot < rank->shape.topk; slot++)
		if (rank->layout != EPD_MOE_PLAIN ||
		    slot == highest_slot(rank, choices, slot, NULL))
			terms[count++] = term_of(rank, choices, slot);
	qsort(terms, count, sizeof(*terms), compare_terms);
	for (uint32_t i = 0; i < count; i++) {
		addends[i] = terms[i].addend;
		if (i + 1 == count)
			addends[i].end = ENDS_TOKEN;
		else if (terms[i + 1].node_key != terms[i].node_key)
			addends[i].end = ENDS_NODE;
		else if (terms[i + 1].rank_key != terms[i].rank_key)
			addends[i].end = ENDS_RANK;
	}
}
