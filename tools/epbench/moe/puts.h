/* Plain puts of a row each, which give every peer on a queue the bytes that a call gives it. */
#ifndef EPD_EPBENCH_MOE_PUTS_H
#define EPD_EPBENCH_MOE_PUTS_H

#include "tools/epbench/moe/trip.h"

struct plain_puts {
	struct rank *rank;
	struct row_puts_args calls[N_CALLS];
	uint64_t bytes[N_CALLS];
	const struct epd_kernel *put_rows;
	const struct epd_kernel *quiet;
};

uint64_t plain_puts_heap_bytes(const struct rank *rank);
/* Collective. */
int plain_puts_open(struct plain_puts *puts, struct rank *rank);
/* Collective. Takes each call's step once, to count the bytes that its puts must move. */
int plain_puts_match(struct plain_puts *puts, const struct step steps[N_CALLS]);
/* `call` is DISPATCH or COMBINE. */
int plain_puts_post(const struct plain_puts *puts, int call, void *stream);
int plain_puts_quiet(const struct plain_puts *puts, void *stream);

#endif
