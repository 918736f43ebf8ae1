/*
 * An exchange carries data that concerns only a pair of ranks, which an all-gather would hand to
 * all. It goes from daemon to daemon (daemon/job/exchange.h), so it works however the ranks meet:
 *
 *	exchange_init, exchange_add for each item, and exchange_send
 *	a step, into which the status of those goes
 *	exchange_receive
 *
 * All ranks call exchange_init between the same two steps. Items can go to other nodes once the
 * control QPs to those are connected.
 */
#ifndef EPD_CLIENT_BOOTSTRAP_EXCHANGE_H
#define EPD_CLIENT_BOOTSTRAP_EXCHANGE_H

#include "libclient/bootstrap/bootstrap.h"

/* Items are of one size, and each starts with a uint32_t: its target, and once received its source.
 */
struct exchange {
	struct bootstrap *bootstrap;
	uint64_t number;
	size_t item_bytes;
	size_t count;
	uint8_t *items;
};

/* Makes room for `most` items. exchange_deinit must follow, even on failure. */
int exchange_init(struct exchange *exchange, struct bootstrap *bootstrap, size_t item_bytes,
		  size_t most);
void exchange_deinit(struct exchange *exchange);

static inline void *exchange_item(const struct exchange *exchange, size_t index)
{
	return exchange->items + index * exchange->item_bytes;
}

/* Returns a new item, which is zeroed but for its target. */
void *exchange_add(struct exchange *exchange, int target);
/* Returns EPD_ERR_COMPLETION if an outage has failed a control QP, which is for good. */
int exchange_send(const struct exchange *exchange);
/* Replaces the items by those that this rank was sent, in no particular order. */
int exchange_receive(struct exchange *exchange);
/*
 * Collective. As exchange_receive, but needs no control QP: every rank gets all ranks' items by
 * all-gather, and keeps its own. A rank has at most one item for each target.
 */
int exchange_gather(struct exchange *exchange);

#endif
