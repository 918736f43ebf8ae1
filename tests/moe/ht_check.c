/* What the high-throughput calls must give. ht_check_rows.c has the dispatch. */
#include <stdlib.h>
#include <string.h>

#include "tests/moe/ht.h"
#include "tests/rigs/data/sums.h"

/* Tokens of some ranks, counted by where they go. */
struct tally {
	int32_t ranks[MAX_WORLD];
	int32_t nodes[MAX_WORLD];
	int32_t experts[EPD_MOE_MAX_EXPERTS + MAX_WORLD];
};

static void tally_add(struct tally *tally, const struct ht *ht, int source)
{
	int node_of[MAX_WORLD];

	for (int peer = 0; peer < ht->rank->world; peer++)
		node_of[peer] = rank_node_of(ht->rank, peer);
	for (uint32_t token = 0; token < scene_tokens(&ht->scene, source); token++) {
		struct route route = scene_route(&ht->scene, source, token);
		uint64_t nodes = 0;

		for (int peer = 0; peer < ht->rank->world; peer++) {
			if (!(route.ranks & BIT(peer)))
				continue;
			tally->ranks[peer]++;
			tally->nodes[node_of[peer]] += !(nodes & BIT(node_of[peer]));
			nodes |= BIT(node_of[peer]);
		}
		for (uint32_t slot = 0; slot < ht->layout.topk; slot++)
			if (route.experts[slot] >= 0)
				tally->experts[route.experts[slot]]++;
	}
}

static void check_numbers(struct ht *ht, const struct array *array, const int32_t *due)
{
	const int32_t *found = array_fetch(ht->rank, array);

	for (size_t i = 0; i < array->bytes / sizeof(*found); i++)
		EXPECT(ht->rank, found[i] == due[i], "%s[%zu] is %d, not %d", array->name, i,
		       found[i], due[i]);
}

void ht_check_layout(struct ht *ht)
{
	struct tally tally = {0};
	const uint8_t *in_rank;

	EXPECT_OK(ht->rank, epd_sync(ht->rank->job));
	tally_add(&tally, ht, ht->rank->rank);
	check_numbers(ht, &ht->per_rank, tally.ranks);
	check_numbers(ht, &ht->per_node, tally.nodes);
	check_numbers(ht, &ht->per_expert, tally.experts);
	in_rank = array_fetch(ht->rank, &ht->in_rank);
	for (uint32_t token = 0; token < ht->layout.tokens; token++) {
		uint64_t ranks = scene_route(&ht->scene, ht->rank->rank, token).ranks;

		for (int peer = 0; peer < ht->rank->world; peer++)
			EXPECT(ht->rank, *in_rank++ == (ranks >> peer & 1),
			       "token_in_rank[%u][%d] is wrong", token, peer);
	}
}

/* Nothing is promised of the column of a rank that is absent. */
static void check_prefix(struct ht *ht)
{
	const int32_t *found = array_fetch(ht->rank, &ht->prefix);
	struct tally tally = {0};

	for (int source = 0; ht->prefix.bytes && source < ht->rank->world; source++) {
		if (!(ht->absent & BIT(source)))
			tally_add(&tally, ht, source);
		for (int peer = 0; peer < ht->rank->world; peer++, found++)
			EXPECT(ht->rank, ht->absent & BIT(peer) || *found == tally.ranks[peer],
			       "rank_prefix[%d][%d] is %d, not %d", source, peer, *found,
			       tally.ranks[peer]);
	}
}

static void check_source_ends(struct ht *ht)
{
	const struct origin *origins = ht->origins.host;
	int32_t ends[MAX_WORLD] = {0}, end = 0;

	for (int source = 0; source < ht->rank->world; source++) {
		while (end < (int32_t)ht->received && origins[end].rank == source)
			end++;
		ends[source] = end;
	}
	check_numbers(ht, &ht->source_ends, ends);
}

static void check_experts(struct ht *ht)
{
	int32_t counts[EPD_MOE_MAX_EXPERTS] = {0}, aligned[EPD_MOE_MAX_EXPERTS] = {0};
	int32_t ends[EPD_MOE_MAX_EXPERTS] = {0}, totals[EPD_MOE_MAX_EXPERTS] = {0}, first = 0;

	ht_count_experts(ht, counts, aligned);
	for (uint32_t local = 0; local < scene_local_experts(&ht->scene);
	     first += aligned[local++]) {
		ends[local] = first + (ht->form.plans_groups ? counts : aligned)[local];
		totals[local] = HT_EARLIER_TOTAL + (int32_t)ht->plans * counts[local];
	}
	check_numbers(ht, &ht->expert_rows, aligned);
	check_numbers(ht, &ht->counts, counts);
	check_numbers(ht, &ht->expert_ends, ends);
	check_numbers(ht, &ht->totals, totals);
}

void ht_check_plan(struct ht *ht)
{
	EXPECT_OK(ht->rank, epd_sync(ht->rank->job));
	array_fetch(ht->rank, &ht->routing);
	check_experts(ht);
	check_source_ends(ht);
	check_prefix(ht);
}

void ht_check_counts(struct ht *ht)
{
	size_t experts = scene_local_experts(&ht->scene);
	int32_t *counts = zeroed(experts, sizeof(*counts));
	int32_t due[EPD_MOE_MAX_EXPERTS], aligned[EPD_MOE_MAX_EXPERTS];
	uint32_t rows;

	ht_count_experts(ht, due, aligned);
	EXPECT_OK(ht->rank, epd_moe_ht_counts(ht->rank->moe, &rows, counts, ht->rank->stream));
	EXPECT(ht->rank, rows == ht->received, "N is %u, not %u", rows, ht->received);
	EXPECT(ht->rank, !memcmp(counts, aligned, experts * sizeof(*counts)),
	       "the host has the wrong counts");
	free(counts);
}

void ht_check_guards(struct ht *ht)
{
	const struct array *arrays[] = {
		&ht->per_rank,	 &ht->per_node,	   &ht->per_expert,  &ht->in_rank,
		&ht->routing,	 &ht->expert_rows, &ht->prefix,	     &ht->counts,
		&ht->totals,	 &ht->expert_ends, &ht->source_ends, &ht->out,
		&ht->out_scales, &ht->out_idx,	   &ht->out_weights, &ht->sources,
		&ht->token_rows, &ht->sums,	   &ht->weight_sums, NULL};

	for (const struct array **each = arrays; *each; each++)
		array_fetch(ht->rank, *each);
}

static void check_all_ones(struct ht *ht, const struct array *const *outputs)
{
	for (; *outputs; outputs++)
		EXPECT(ht->rank,
		       is_filled(array_fetch(ht->rank, *outputs), (*outputs)->bytes, UINT8_MAX),
		       "%s of a failed call is not all ones", (*outputs)->name);
}

void ht_check_failed_plan(struct ht *ht)
{
	check_all_ones(ht, (const struct array *[]){&ht->expert_rows, &ht->prefix, &ht->counts,
						    &ht->expert_ends, &ht->source_ends, NULL});
}

void ht_check_failed_dispatch(struct ht *ht)
{
	check_all_ones(ht, (const struct array *[]){&ht->out, &ht->out_scales, &ht->out_idx,
						    &ht->out_weights, &ht->sources, &ht->token_rows,
						    NULL});
}

void ht_check_failed_combine(struct ht *ht)
{
	check_all_ones(ht, (const struct array *[]){&ht->sums, &ht->weight_sums, NULL});
}

/* Those of `ranks` whose rows are summed first with those of this node. */
static uint64_t members_of(const struct ht *ht, int node, uint64_t ranks)
{
	uint64_t members = 0;

	for (int peer = 0; peer < ht->rank->world; peer++)
		if ((ht->rank->shrink ? peer : rank_node_of(ht->rank, peer)) == node)
			members |= BIT(peer);
	return members & ranks;
}

static void add_row(const struct ht *ht, float *sums, const void *row)
{
	for (uint32_t i = 0; i < ht->scene.shape.hidden; i++)
		sums[i] += type_get(ht->form.type, row, i);
}

static void add_node(const struct ht *ht, uint32_t token, uint64_t members, float *sums)
{
	uint32_t hidden = ht->scene.shape.hidden;
	float *part = zeroed(hidden, sizeof(*part));
	void *row = zeroed(hidden, sizeof(float));
	bool is_rounded = rank_nodes(ht->rank) > 1;
	struct scene data = ht_data(ht);

	for (; members; members &= members - 1) {
		scene_answer(&data, __builtin_ctzll(members), ht->rank->rank, token, row);
		add_row(ht, part, row);
	}
	for (uint32_t i = 0; i < hidden; i++) {
		type_set(ht->form.type, row, i, part[i]);
		sums[i] += is_rounded ? type_get(ht->form.type, row, i) : part[i];
	}
	free(row);
	free(part);
}

static void sum_by_default(const struct ht *ht, uint32_t token, uint64_t makers,
			   const void *const biases[2], void *due)
{
	float *sums = zeroed(ht->scene.shape.hidden, sizeof(*sums));

	for (int node = 0; node < ht->rank->world; node++) {
		uint64_t members = members_of(ht, node, makers);

		if (members)
			add_node(ht, token, members, sums);
	}
	for (int which = 0; which < 2; which++)
		if (biases[which])
			add_row(ht, sums, biases[which]);
	for (uint32_t i = 0; i < ht->scene.shape.hidden; i++)
		type_set(ht->form.type, due, i, sums[i]);
	free(sums);
}

static void sum_by_slot(const struct ht *ht, uint32_t token, uint64_t makers,
			const void *const biases[2], void *due)
{
	struct terms terms = terms_of_token(ht->rank, &ht->scene, ht->form.layout, token, ~makers);
	struct route route = scene_route(&ht->scene, ht->rank->rank, token);
	struct scene data = ht_data(ht);

	/* A replay has other data along the same routes. */
	for (struct term *term = terms.each; ht->version && term < terms.each + terms.count; term++)
		scene_answer(&data, ht_is_grouped(ht) ? route.experts[term->slot] : term->rank,
			     ht->rank->rank, token, term->row);
	terms_sum(&terms, ht->form.sums ?: EPD_MOE_NO_SUMS, biases, due);
}

/* Gives the first channel that is not the sum of these ranks' rows and the biases, or `hidden`. */
static uint32_t first_wrong_channel(const struct ht *ht, uint32_t token, uint64_t makers)
{
	uint32_t hidden = ht->scene.shape.hidden, channel;
	size_t offset = (size_t)token * hidden * type_bytes(ht->form.type);
	void *due = zeroed(hidden, sizeof(float));
	const void *biases[2];

	for (int which = 0; which < 2; which++)
		biases[which] =
			ht->biases[which].bytes ? (char *)ht->biases[which].host + offset : NULL;
	(ht_is_by_slot(ht) ? sum_by_slot : sum_by_default)(ht, token, makers, biases, due);
	channel = rows_differ_at(ht->form.type, (char *)ht->sums.host + offset, due, hidden);
	free(due);
	return channel;
}

static bool weights_are_the_owners(const struct ht *ht, uint32_t token, uint64_t makers)
{
	const float *found = (float *)ht->weight_sums.host + (size_t)token * ht->combine.topk;
	struct route route = scene_route(&ht->scene, ht->rank->rank, token);
	struct origin origin = {ht->rank->rank, token};

	for (uint32_t slot = 0; ht->combine.has_weights && slot < ht->combine.topk; slot++) {
		int owner = scene_owner(&ht->scene, route.experts[slot]);

		if (found[slot] != (owner >= 0 && makers & BIT(owner)
					    ? ht_answer_weight(ht, owner, origin, slot)
					    : 0))
			return false;
	}
	return true;
}

static bool weights_are_summed(const struct ht *ht, uint32_t token, uint64_t makers)
{
	const float *found = (float *)ht->weight_sums.host + (size_t)token * ht->combine.topk;
	struct origin origin = {ht->rank->rank, token};
	float sums[EPD_MOE_MAX_TOPK] = {0};

	for (int node = 0; node < ht->rank->world; node++) {
		uint64_t members = members_of(ht, node, makers);

		for (uint32_t slot = 0; slot < ht->combine.topk; slot++) {
			float part = 0;

			for (uint64_t left = members; left; left &= left - 1)
				part += ht_answer_weight(ht, __builtin_ctzll(left), origin, slot);
			sums[slot] += part;
		}
	}
	for (uint32_t slot = 0; slot < ht->combine.topk; slot++)
		if (found[slot] != sums[slot])
			return false;
	return true;
}

static bool weights_are_right(const struct ht *ht, uint32_t token, uint64_t makers)
{
	return (ht_is_by_slot(ht) ? weights_are_the_owners : weights_are_summed)(ht, token, makers);
}

void ht_check_combine(struct ht *ht)
{
	uint32_t hidden = ht->scene.shape.hidden;

	EXPECT_OK(ht->rank, epd_sync(ht->rank->job));
	array_fetch(ht->rank, &ht->sums);
	array_fetch(ht->rank, &ht->weight_sums);
	for (uint32_t token = 0; token < ht->layout.tokens; token++) {
		uint64_t makers = scene_route(&ht->scene, ht->rank->rank, token).ranks &
				  ~(ht->absent | ht->lost);
		uint32_t wrong = first_wrong_channel(ht, token, makers);

		if (makers & ht->doubtful &&
		    (wrong < hidden || !weights_are_right(ht, token, makers))) {
			makers &= ~ht->doubtful;
			wrong = first_wrong_channel(ht, token, makers);
		}
		EXPECT(ht->rank, wrong == hidden,
		       "channel %u of token %u is not the sum of ranks 0x%jx", wrong, token,
		       (uintmax_t)makers);
		EXPECT(ht->rank, weights_are_right(ht, token, makers),
		       "token %u's weights are not those of ranks 0x%jx", token, (uintmax_t)makers);
	}
}
