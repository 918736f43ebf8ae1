#include "libclient/base/groups.h"

#include <stdlib.h>

struct values {
	uint64_t (*of)(const void *context, uint32_t rank);
	const void *context;
};

static int compare_ranks(const void *one, const void *other, void *argument)
{
	const struct values *values = argument;
	uint32_t left = *(const uint32_t *)one, right = *(const uint32_t *)other;
	uint64_t first = values->of(values->context, left),
		 second = values->of(values->context, right);

	return (first > second) - (first < second) ?: (int)left - (int)right;
}

uint32_t groups_find(uint32_t world, uint64_t (*value_of)(const void *context, uint32_t rank),
		     const void *context, uint32_t *group_of, uint32_t *scratch)
{
	uint32_t lowest = 0, count = 0;

	for (uint32_t rank = 0; rank < world; rank++)
		scratch[rank] = rank;
	qsort_r(scratch, world, sizeof(*scratch), compare_ranks,
		&(struct values){value_of, context});
	/* Each rank first gets the lowest of its group, whose number is known before its own. */
	for (uint32_t i = 0; i < world; i++) {
		if (!i || value_of(context, scratch[i]) != value_of(context, lowest))
			lowest = scratch[i];
		group_of[scratch[i]] = lowest;
	}
	for (uint32_t rank = 0; rank < world; rank++)
		group_of[rank] = group_of[rank] == rank ? count++ : group_of[group_of[rank]];
	return count;
}
