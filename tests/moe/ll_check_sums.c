/* What a low-latency combine must give: the reference's bits, or with LogFMT a value near them. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "tests/moe/ll.h"
#include "tests/rigs/data/reference.h"
#include "tests/rigs/data/sums.h"

#define BF16_HALF_STEP 0x1p-8 /* the most by which a rounding changes a value, as its share */

/* What is added up for one token. */
struct addends {
	struct terms terms;
	float weights[EPD_MOE_MAX_TOPK]; /* by slot */
	const void *biases[2];
};

static void add_weighted_terms(const struct ll *ll, uint32_t token, struct addends *addends)
{
	struct route route = ll_combine_route(ll, token);
	struct terms *terms = &addends->terms;

	*terms = (struct terms){ll->scene.type, ll->scene.shape.hidden};
	for (uint32_t slot = 0; slot < ll->scene.shape.topk; slot++) {
		int expert = route.experts[slot];
		void *row;

		if (expert < 0 || ll->lost & BIT(scene_owner(&ll->scene, expert)))
			continue;
		row = zeroed(terms->hidden, type_bytes(terms->type));
		scene_answer(&ll->scene, expert, ll->rank->rank, token, row);
		terms->each[terms->count++] = (struct term){slot, .row = row};
		addends->weights[slot] = route.weights[slot];
	}
}

/* With the rows as their ranks send them. */
static struct addends addends_of(const struct ll *ll, uint32_t token)
{
	const struct scene *scene = &ll->scene;
	size_t row_bytes = scene->shape.hidden * type_bytes(scene->type);
	struct addends addends = {0};

	for (uint32_t slot = 0; slot < EPD_MOE_MAX_TOPK; slot++)
		addends.weights[slot] = 1;
	for (int i = 0; i < 2; i++)
		if (ll->biases[i].bytes)
			addends.biases[i] = (char *)ll->biases[i].host + token * row_bytes;
	if (scene_is_padded(scene))
		add_weighted_terms(ll, token, &addends);
	else
		addends.terms = terms_of_token(ll->rank, scene, scene->layout, token, ll->lost);
	if (scene->sums > EPD_MOE_NO_SUMS)
		terms_merge_ranks(&addends.terms);
	if (scene->wire)
		terms_encode(&addends.terms, scene->wire, epd_moe_fp8_is_fnuz(ll->rank->moe));
	return addends;
}

/* A GPU fuses each product with its addition. Frees the terms. */
static void sum_weighted(struct addends *addends, bool fused, void *out)
{
	struct terms *terms = &addends->terms;

	for (uint32_t i = 0; i < terms->hidden; i++) {
		float sum = 0;

		for (int bias = 0; bias < 2; bias++)
			if (addends->biases[bias])
				sum += type_get(terms->type, addends->biases[bias], i);
		for (const struct term *term = terms->each; term < terms->each + terms->count;
		     term++) {
			float weight = addends->weights[term->slot];
			float value = term_value(terms, term, i);

			sum = fused ? fmaf(weight, value, sum) : sum + weight * value;
		}
		type_set(terms->type, out, i, sum);
	}
	terms_free(terms);
}

/* A channel's sum with no rounding, and the most by which LogFMT may move it. */
struct bound {
	double sum;
	double slack;
	double size; /* the sum of the magnitudes */
};

static void bound_row(struct bound *bounds, const uint16_t *row, uint32_t hidden, double weight,
		      bool is_encoded)
{
	double *errors = zeroed(hidden, sizeof(*errors));

	if (is_encoded)
		logfmt_errors(row, hidden, errors);
	for (uint32_t i = 0; i < hidden; i++) {
		bounds[i].sum += weight * bf16_value(row[i]);
		bounds[i].slack += weight * errors[i];
		bounds[i].size += weight * fabsf(bf16_value(row[i]));
	}
	free(errors);
}

static void bound_logfmt(const struct ll *ll, const struct addends *addends, struct bound *bounds)
{
	const struct terms *terms = &addends->terms;
	double rounding = (ll->scene.shape.topk + 2) * (double)FLT_EPSILON;

	if (ll->scene.sums == EPD_MOE_SUMS_BY_NODE && terms->nodes > 1)
		rounding += BF16_HALF_STEP;
	for (int bias = 0; bias < 2; bias++)
		if (addends->biases[bias])
			bound_row(bounds, addends->biases[bias], terms->hidden, 1, false);
	for (const struct term *term = terms->each; term < terms->each + terms->count; term++)
		bound_row(bounds, term->row, terms->hidden, addends->weights[term->slot], true);
	for (struct bound *bound = bounds; bound < bounds + terms->hidden; bound++)
		if (bound->slack)
			bound->slack += (bound->size + bound->slack) * rounding;
}

static bool is_near(float found, const struct bound *bound)
{
	return found >= bf16_value(bf16_nearest(bound->sum - bound->slack)) &&
	       found <= bf16_value(bf16_nearest(bound->sum + bound->slack));
}

static void check_sum(struct ll *ll, uint32_t token)
{
	enum epd_moe_type type = ll->scene.type;
	size_t hidden = ll->scene.shape.hidden, width = type_bytes(type);
	const char *found = (char *)ll->sums.host + token * hidden * width;
	struct bound *bounds = zeroed(hidden, sizeof(*bounds));
	struct addends addends = addends_of(ll, token);
	char *due = zeroed(hidden, width);

	if (ll->scene.logfmt)
		bound_logfmt(ll, &addends, bounds);
	if (scene_is_padded(&ll->scene))
		sum_weighted(&addends, rank_on_gpu(ll->rank), due);
	else
		terms_sum(&addends.terms, ll->scene.sums ?: EPD_MOE_NO_SUMS, addends.biases, due);
	for (size_t i = 0; i < hidden; i++)
		EXPECT(ll->rank,
		       bounds[i].slack && isfinite(bounds[i].sum)
			       ? is_near(type_get(type, found, i), &bounds[i])
			       : rows_differ_at(type, found + i * width, due + i * width, 1) == 1,
		       "channel %zu of token %u's sum is %.9g, not %.9g to within %g", i, token,
		       type_get(type, found, i), type_get(type, due, i), bounds[i].slack);
	free(bounds);
	free(due);
}

static void check_weights(struct ll *ll, uint32_t token)
{
	const struct scene *scene = &ll->scene;
	const float *found = (float *)ll->returned_weights.host + (size_t)token * scene->shape.topk;
	struct route route = scene_route(scene, ll->rank->rank, token);

	for (uint32_t slot = 0; slot < scene->shape.topk; slot++) {
		int owner = scene_owner(scene, route.experts[slot]);
		float due = owner < 0 || ll->lost & BIT(owner)
				    ? 0
				    : ll_answer_weight(scene, owner, ll->rank->rank, token, slot);

		EXPECT(ll->rank, found[slot] == due,
		       "weight %u of token %u, from rank %d, is %.9g, not %.9g", slot, token, owner,
		       found[slot], due);
	}
}

void ll_check_combine(struct ll *ll)
{
	EXPECT_OK(ll->rank, epd_sync(ll->rank->job));
	array_fetch(ll->rank, &ll->sums);
	array_fetch(ll->rank, &ll->returned_weights);
	ll_check_waits(ll, &ll->combine_waits);
	for (uint32_t token = 0; token < ll->dispatch.tokens; token++) {
		check_sum(ll, token);
		if (ll->returned_weights.bytes)
			check_weights(ll, token);
	}
}
