/*
 * Creates and destroys sets of contexts. Creation is collective, and takes the last three steps
 * that bootstrap.h lists. Destruction is not.
 */
#ifndef EPD_CLIENT_TRANSPORT_CONTEXTS_H
#define EPD_CLIENT_TRANSPORT_CONTEXTS_H

#include "libclient/transport/context_set.h"
#include "libclient/transport/faults.h"

/* The callers of these three hold the job's `api_lock`. */
int contexts_create(struct transport *transport, const struct epd_contexts_options *options,
		    struct epd_contexts **contexts);
int contexts_destroy(struct epd_contexts *set, struct faults *faults);
int contexts_count_posted(const struct transport *transport, int peer,
			  struct epd_counters *counters);
/* Lets every set's kernels record a fault again. */
int contexts_clear_faults(struct transport *transport, struct faults *faults);

/* Waits until every WQE whose doorbell was rung is complete, well or not. */
int contexts_drain(const struct epd_contexts *set, uint64_t deadline);
/* Frees libepd's side of the set, and sends the daemon no request. Accepts NULL. */
void contexts_free(struct epd_contexts *set);

#endif
