/* Draws each token's experts and weights from a hash, and counts the rows that result. */
#include "tools/epbench/moe/routing.h"

#include <stdlib.h>

#include "proto/util/failure.h"
#include "tools/epbench/moe/kernels/args.h"

enum {
	ROUTING_SEED = 1,
	WEIGHT_STEPS = 16, /* few, so that weighted sums are exact in any order */
};

uint32_t routing_local_experts(const struct routing *routing)
{
	return (routing->experts + routing->ranks - 1) / routing->ranks;
}

/* Squaring a uniform fraction gives the first quarter of the experts half of the draws. */
static uint32_t draw_expert(const struct routing *routing, uint64_t word)
{
	uint64_t fraction = word >> 32;

	if (routing->skewed)
		fraction = fraction * fraction >> 32;
	return (uint32_t)(fraction * routing->experts >> 32);
}

static bool is_among(const uint32_t *numbers, uint32_t count, uint32_t number)
{
	for (uint32_t i = 0; i < count; i++)
		if (numbers[i] == number)
			return true;
	return false;
}

void routing_choose(const struct routing *routing, uint32_t rank, uint32_t token,
		    struct choices *choices)
{
	uint64_t seed = random_word(ROUTING_SEED, (uint64_t)rank * routing->tokens + token);
	uint32_t local_experts = routing_local_experts(routing);

	for (uint32_t k = 0, draws = 0; k < routing->topk; draws++) {
		uint64_t word = random_word(seed, draws);
		uint32_t expert = draw_expert(routing, word), owner = expert / local_experts;

		if (is_among(choices->experts, k, expert))
			continue;
		choices->experts[k] = expert;
		choices->owners[k] = owner;
		choices->first_for_owner[k] = !is_among(choices->owners, k, owner);
		choices->weights[k++] = (float)(1 + word % WEIGHT_STEPS) / WEIGHT_STEPS;
	}
}

static void tally_source(struct tally *tally, const struct routing *routing, uint32_t rank,
			 bool row_per_expert, uint32_t source, uint64_t *rows)
{
	uint32_t local_experts = routing_local_experts(routing);
	struct choices choices;

	for (uint32_t token = 0; token < routing->tokens; token++) {
		routing_choose(routing, source, token, &choices);
		for (uint32_t k = 0; k < routing->topk; k++) {
			bool is_row = row_per_expert || choices.first_for_owner[k];

			rows[choices.owners[k]] += is_row;
			if (choices.owners[k] != rank)
				continue;
			tally->source_rows[source] += is_row;
			tally->own_tokens += choices.first_for_owner[k];
			tally->expert_rows[choices.experts[k] % local_experts * routing->ranks +
					   source]++;
		}
	}
}

int tally_make(struct tally *tally, const struct routing *routing, uint32_t rank,
	       bool row_per_expert)
{
	uint64_t *rows = calloc(routing->ranks, sizeof(*rows));

	*tally = (struct tally){
		.source_rows = calloc(routing->ranks, sizeof(uint32_t)),
		.expert_rows = calloc((size_t)routing_local_experts(routing) * routing->ranks,
				      sizeof(uint32_t))};
	if (!rows || !tally->source_rows || !tally->expert_rows) {
		free(rows);
		return fail_no_memory();
	}
	for (uint32_t source = 0; source < routing->ranks; source++)
		tally_source(tally, routing, rank, row_per_expert, source, rows);
	for (uint32_t owner = 0; owner < routing->ranks; owner++) {
		tally->all_rows += rows[owner];
		tally->most_rows = rows[owner] > tally->most_rows ? rows[owner] : tally->most_rows;
	}
	tally->own_rows = rows[rank];
	free(rows);
	return 0;
}

uint64_t tally_expert_rows(const struct tally *tally, uint32_t ranks, uint32_t local_expert)
{
	uint64_t rows = 0;

	for (uint32_t source = 0; source < ranks; source++)
		rows += tally->expert_rows[local_expert * ranks + source];
	return rows;
}

void tally_free(struct tally *tally)
{
	free(tally->source_rows);
	free(tally->expert_rows);
}
