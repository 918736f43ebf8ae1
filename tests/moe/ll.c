/* Loads a scene's inputs, and makes its low-latency calls. */
#include "tests/moe/ll.h"

#include <stdlib.h>
#include <string.h>

#include "tests/rigs/data/sums.h"

struct route ll_combine_route(const struct ll *ll, uint32_t token)
{
	struct route sent = scene_route(&ll->scene, ll->rank->rank, token), route = sent;
	uint32_t topk = ll->scene.shape.topk;

	if (token % 4 != 3 || !scene_is_padded(&ll->scene))
		return route;
	for (uint32_t slot = 0; slot < topk; slot++)
		route.experts[slot] = sent.experts[(slot + 1) % topk];
	route.experts[token / 4 % topk] = -1;
	return route;
}

static void load_routing(struct ll *ll)
{
	const struct array *inputs[] = {&ll->idx, &ll->in_weights, &ll->combine_idx, &ll->weights,
					NULL};

	for (size_t token = 0, at = 0; token < scene_tokens(&ll->scene, ll->rank->rank); token++) {
		struct route sent = scene_route(&ll->scene, ll->rank->rank, (uint32_t)token);
		struct route summed = ll_combine_route(ll, (uint32_t)token);

		for (uint32_t slot = 0; slot < ll->scene.shape.topk; slot++, at++) {
			index_set(&ll->idx, ll->dispatch.index, at, sent.experts[slot]);
			if (ll->in_weights.bytes)
				((float *)ll->in_weights.host)[at] = sent.weights[slot];
			if (!ll->weights.bytes)
				continue;
			index_set(&ll->combine_idx, ll->dispatch.index, at, summed.experts[slot]);
			((float *)ll->weights.host)[at] = summed.weights[slot];
		}
	}
	for (const struct array **each = inputs; *each; each++)
		array_store(ll->rank, *each);
}

static void load_token(struct ll *ll, uint32_t token, uint32_t tokens)
{
	const struct scene *scene = &ll->scene;
	const uint64_t *strides = ll->dispatch.scale_strides;
	size_t width = ll_scale_width(scene), first = token * (strides[0] ?: scene->scale_count);
	char *scales = zeroed(scene->scale_count, width);

	ll_sent_token(scene, ll->rank->rank, token,
		      (char *)ll->x.host + token * (ll->x.bytes / tokens), scales);
	for (size_t scale = 0; scale < scene->scale_count; scale++)
		memcpy((char *)ll->in_scales.host + (first + scale * (strides[1] ?: 1)) * width,
		       scales + scale * width, width);
	free(scales);
	for (int i = 0; i < 2; i++)
		if (ll->biases[i].bytes)
			scene_answer(scene, -1 - i, ll->rank->rank, token,
				     (char *)ll->biases[i].host +
					     token * (ll->biases[i].bytes / tokens));
}

static void load_statistic(struct ll *ll, const struct array *array, enum epd_moe_index type)
{
	for (size_t i = 0; i < array->bytes / index_bytes(type); i++)
		index_set(array, type, i, LL_EARLIER_TOTAL);
	array_store(ll->rank, array);
}

void ll_load(struct ll *ll)
{
	const struct array *inputs[] = {&ll->x,		&ll->in_scales, &ll->global_scale,
					&ll->biases[0], &ll->biases[1], NULL};
	const struct array *outputs[] = {&ll->out,
					 &ll->scales,
					 &ll->counts,
					 &ll->sources,
					 &ll->ranges,
					 &ll->row_weights,
					 &ll->out_idx,
					 &ll->expert_ends,
					 &ll->source_ends,
					 &ll->token_rows,
					 &ll->sums,
					 &ll->returned_weights,
					 NULL};
	char *doing = stpcpy(ll->rank->doing, "low latency, ");
	uint32_t tokens = scene_tokens(&ll->scene, ll->rank->rank);

	scene_describe(&ll->scene, doing, sizeof(ll->rank->doing) - strlen(ll->rank->doing));
	load_routing(ll);
	for (uint32_t token = 0; token < tokens; token++)
		load_token(ll, token, tokens);
	if (ll->global_scale.bytes)
		*(float *)ll->global_scale.host = ll_global_scale(&ll->scene, ll->rank->rank);
	for (const struct array **each = inputs; *each; each++)
		array_store(ll->rank, *each);
	for (const struct array **each = outputs; *each; each++)
		array_poison(ll->rank, *each);
	load_statistic(ll, &ll->totals, EPD_MOE_INT32);
	load_statistic(ll, &ll->dispatch_waits, EPD_MOE_INT64);
	load_statistic(ll, &ll->combine_waits, EPD_MOE_INT64);
}

float ll_answer_weight(const struct scene *scene, int owner, int rank, uint32_t token,
		       uint32_t slot)
{
	return (float)scene_word(scene, rank, token, (uint32_t)owner * EPD_MOE_MAX_TOPK + slot);
}

static void answer_choice(struct ll *ll, const struct arrivals *at, uint32_t slot)
{
	const struct epd_moe_ll_combine_args *args = &ll->combine;
	const struct scene *scene = &ll->scene;
	size_t stride = (args->x_stride ?: scene->shape.hidden) * type_bytes(scene->type);
	size_t row = (size_t)at->row_of[slot], local = (size_t)at->locals[slot];
	bool plain = scene->layout == EPD_MOE_PLAIN;

	if (!scene->echo)
		scene_answer(scene, plain ? ll->rank->rank : at->route.experts[slot], at->source,
			     at->token, (char *)ll->answers.host + row * stride);
	if (ll->answer_weights.bytes)
		((float *)ll->answer_weights.host)[plain ? row * scene->shape.topk + slot : row] =
			ll_answer_weight(scene, ll->rank->rank, at->source, at->token, slot);
	if (ll->signals.bytes) {
		size_t signal = args->signal_rows ? (at->seen[local] - 1) / args->signal_rows : 0;

		((uint32_t *)ll->signals.host)[local * args->signals_per_expert + signal] =
			LL_SIGNAL_VALUE + local % 2;
	}
}

void ll_acquire(struct ll *ll)
{
	struct rank *rank = ll->rank;

	EXPECT_OK(rank, epd_moe_in_place_acquire(rank->moe, rank->stream) ?: epd_sync(rank->job));
}

/* Signals that stand for no row are never set. */
void ll_answer(struct ll *ll)
{
	if (ll->scene.in_place && !ll->dispatch.acquires)
		ll_acquire(ll);
	if (ll->scene.in_place)
		array_poison(ll->rank, &ll->answers);
	if (ll->signals.bytes)
		memset(ll->signals.host, 0, ll->signals.bytes);
	for (struct arrivals at = arrivals_start(ll); arrivals_next(&at);)
		for (uint32_t slot = 0; slot < ll->scene.shape.topk; slot++)
			if (at.locals[slot] >= 0)
				answer_choice(ll, &at, slot);
	if (!ll->scene.echo)
		array_store(ll->rank, &ll->answers);
	array_store(ll->rank, &ll->answer_weights);
	array_store(ll->rank, &ll->signals);
}

int ll_dispatch(struct ll *ll, uint64_t *ticket)
{
	return epd_moe_ll_dispatch(ll->rank->moe, &ll->dispatch, ticket, ll->rank->stream);
}

int ll_combine(struct ll *ll, uint64_t *ticket)
{
	return epd_moe_ll_combine(ll->rank->moe, &ll->combine, ticket, ll->rank->stream);
}

void ll_receive(struct ll *ll, uint64_t ticket)
{
	EXPECT_OK(ll->rank, epd_moe_ll_receive(ll->rank->moe, ticket, ll->rank->stream));
}

void ll_make(struct ll *ll, int (*send)(struct ll *, uint64_t *), bool takes_ticket)
{
	uint64_t ticket = 0;

	EXPECT_OK(ll->rank, send(ll, takes_ticket ? &ticket : NULL));
	if (takes_ticket)
		ll_receive(ll, ticket);
}

/* Once a send has run, `inputs` are the caller's again; here they are spoilt. */
static void call(struct ll *ll, int (*send)(struct ll *, uint64_t *),
		 const struct array *const *inputs)
{
	enum choice choice = send == ll_dispatch ? CHOICE_SPLIT : CHOICE_COMBINE_SPLIT;
	bool split = !ll->rank->by_node && scene_choice(&ll->scene, ll->rank->rank, choice, 2);
	uint64_t ticket;

	EXPECT_OK(ll->rank, send(ll, split ? &ticket : NULL));
	if (!split)
		return;
	if (inputs)
		EXPECT_OK(ll->rank, epd_sync(ll->rank->job));
	for (; inputs && *inputs; inputs++)
		array_poison(ll->rank, *inputs);
	ll_receive(ll, ticket);
}

void ll_run_dispatch(struct ll *ll)
{
	call(ll, ll_dispatch,
	     (const struct array *[]){&ll->x, &ll->idx, &ll->in_scales, &ll->global_scale,
				      &ll->in_weights, NULL});
	ll_check_dispatch(ll);
	load_routing(ll);
}

void ll_run_combine(struct ll *ll)
{
	bool copied = !ll->scene.zero_copy && !ll->scene.in_place;

	ll_answer(ll);
	call(ll, ll_combine, copied ? (const struct array *[]){&ll->answers, NULL} : NULL);
	ll_check_combine(ll);
}

void ll_round(struct rank *rank, struct scene scene, uint64_t lost)
{
	struct ll ll = ll_new(rank, scene);

	ll.lost = ll.absent = lost;
	if (scene.echo) {
		ll_answer(&ll);
		call(&ll, ll_dispatch, NULL);
		call(&ll, ll_combine, NULL);
		ll_check_dispatch(&ll);
		ll_check_combine(&ll);
	} else {
		ll_run_dispatch(&ll);
		ll_run_combine(&ll);
	}
	arenas_reset(rank);
}
