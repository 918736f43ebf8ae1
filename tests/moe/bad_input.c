#include "tests/moe/bad_input.h"

#include <stdio.h>
#include <string.h>

void in_plain_rows(struct scene *scene)
{
	*scene = scene_laid_out(*scene, EPD_MOE_PLAIN, EPD_MOE_NO_SUMS);
}

void in_grouped_rows(struct scene *scene)
{
	*scene = scene_laid_out(*scene, EPD_MOE_GROUPED, EPD_MOE_NO_SUMS);
}

void with_own_scales(struct scene *scene)
{
	scene->format = EPD_MOE_BITS8;
	scene->scale_count = 3;
	scene->scale_width = 2;
}

struct calls lead_up_to_change(struct rank *rank, const struct change *change, uint64_t seed)
{
	struct scene scene = scene_plain(rank->world, seed);
	struct calls calls;

	arenas_reset(rank);
	scene.placing = PLACING_PRIVATE;
	scene.shape.experts = 5;
	if (change->adapt)
		change->adapt(&scene);
	calls = calls_new(rank, scene);
	calls_lead_up_to(&calls, change->call);
	return calls;
}

struct calls lead_up_to(struct rank *rank, enum call call, uint64_t seed)
{
	return lead_up_to_change(rank, &(struct change){call}, seed);
}

struct calls with_bad_input(struct calls calls, const struct change *change)
{
	struct rank *rank = calls.ll.rank;
	char *field = (char *)&calls + change->offset;
	uint64_t value = 0;

	snprintf(rank->doing, sizeof(rank->doing), "%s %s %ju", change->name,
		 change->adds ? "+=" : "=", (uintmax_t)change->value);
	memcpy(&value, field, change->size);
	value = change->value + (change->adds ? value : 0);
	if (rank->rank == BAD_RANK)
		memcpy(field, &value, change->size);
	return calls;
}

bool make_refused_call(struct rank *rank, const struct change *change, struct calls calls)
{
	struct calls wrong = with_bad_input(calls, change);
	int status = calls_make(&wrong, change->call);

	if (rank->rank == BAD_RANK) {
		EXPECT(rank,
		       status == (change->status ?: EPD_ERR_INVALID) &&
			       strstr(epd_last_error(), change->words),
		       "the call gave '%s' (%s)", epd_strerror(status), epd_last_error());
		EXPECT_OK(rank, epd_sync(rank->job));
		return false;
	}
	EXPECT_OK(rank, status);
	rank_take_blame(rank, EPD_ERR_MISMATCH, BAD_RANK);
	return true;
}

void repeat_with_good_input(struct calls *calls, enum call call)
{
	calls_check_guards(calls);
	if (call == LL_DISPATCH)
		ll_load(&calls->ll);
	if (call == HT_DISPATCH)
		ht_load(&calls->ht);
	calls_go_on_from(calls, call, 0);
}
