/* The order in which combine adds a token's rows, as docs/moe.md gives it. */
#ifndef EPD_EPBENCH_MOE_SUMS_H
#define EPD_EPBENCH_MOE_SUMS_H

#include "tools/epbench/moe/rank.h"

/* Writes at most K addends. */
void sums_list_addends(const struct rank *rank, const struct choices *choices,
		       struct addend *addends);

#endif
