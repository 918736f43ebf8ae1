/* Groups ranks by a value that they share, without comparing each with each. */
#ifndef EPD_CLIENT_BASE_GROUPS_H
#define EPD_CLIENT_BASE_GROUPS_H

#include <stdint.h>

/*
 * Sets group_of[rank] for each rank, and returns the number of groups. Ranks with equal values form
 * a group, and groups are numbered from 0 in the order of their lowest ranks. `scratch` has room
 * for a word for each rank.
 */
uint32_t groups_find(uint32_t world, uint64_t (*value_of)(const void *context, uint32_t rank),
		     const void *context, uint32_t *group_of, uint32_t *scratch);

#endif
