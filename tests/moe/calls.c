#include "tests/moe/calls.h"

struct calls calls_new(struct rank *rank, struct scene scene)
{
	struct calls calls = {ll_new(rank, scene)};

	calls.ht = ht_new(rank, scene, 0);
	return calls;
}

void calls_lose(struct calls *calls, enum call call, uint64_t ranks)
{
	calls->ll.lost = ranks;
	if (call > HT_PLAN) {
		calls->ht.lost = ranks;
	} else {
		calls->ht.absent = ranks;
		ht_load(&calls->ht);
	}
}

int calls_make(struct calls *calls, enum call call)
{
	switch (call) {
	case LL_DISPATCH:
		return ll_dispatch(&calls->ll, NULL);
	case LL_COMBINE:
		return ll_combine(&calls->ll, NULL);
	case HT_PLAN:
		return ht_plan(&calls->ht);
	case HT_DISPATCH:
		return ht_dispatch(&calls->ht);
	default:
		return ht_combine(&calls->ht);
	}
}

void calls_check(struct calls *calls, enum call call)
{
	switch (call) {
	case LL_DISPATCH:
		ll_check_dispatch(&calls->ll);
		ll_answer(&calls->ll);
		break;
	case LL_COMBINE:
		ll_check_combine(&calls->ll);
		break;
	case HT_PLAN:
		ht_check_layout(&calls->ht);
		ht_check_plan(&calls->ht);
		break;
	case HT_DISPATCH:
		ht_check_dispatch(&calls->ht);
		break;
	default:
		ht_check_combine(&calls->ht);
	}
}

void calls_check_guards(struct calls *calls)
{
	ll_check_guards(&calls->ll);
	ht_check_guards(&calls->ht);
}

void calls_check_failed(struct calls *calls, enum call call)
{
	const struct ht *ht = &calls->ht;
	const struct array *outputs[CALL_COUNT][6] = {
		[HT_PLAN] = {&ht->expert_rows, &ht->prefix},
		[HT_DISPATCH] = {&ht->out, &ht->out_scales, &ht->out_idx, &ht->out_weights,
				 &ht->sources},
		[HT_COMBINE] = {&ht->sums, &ht->weight_sums}};

	if (call < HT_PLAN)
		(call == LL_DISPATCH ? ll_check_failed_dispatch
				     : ll_check_failed_combine)(&calls->ll);
	for (const struct array **each = outputs[call]; *each; each++)
		EXPECT(ht->rank, is_filled(array_fetch(ht->rank, *each), (*each)->bytes, UINT8_MAX),
		       "%s of failed call %d is not all ones", (*each)->name, call);
}

void calls_run(struct calls *calls, enum call call, uint64_t masked)
{
	EXPECT_OK(calls->ll.rank, calls_make(calls, call));
	buffer_check_masks(calls->ll.rank, masked);
	calls_check(calls, call);
}

void calls_lead_up_to(struct calls *calls, enum call call)
{
	for (enum call each = call < HT_PLAN ? LL_DISPATCH : HT_PLAN; each < call; each++)
		calls_run(calls, each, 0);
}

void calls_go_on_from(struct calls *calls, enum call call, uint64_t masked)
{
	for (enum call each = call; each < (call < HT_PLAN ? HT_PLAN : CALL_COUNT); each++)
		calls_run(calls, each, masked);
}

void calls_round(struct rank *rank, struct scene scene, uint64_t masked)
{
	struct calls calls = calls_new(rank, scene);

	calls_lose(&calls, LL_DISPATCH, masked);
	calls_go_on_from(&calls, LL_DISPATCH, masked);
	calls_go_on_from(&calls, HT_PLAN, masked);
	arenas_reset(rank);
}
