/*
 * Builds the state of a set of contexts in the memory that kernels use, and updates and reads it
 * later. It is one allocation:
 *
 *	| epd_set_state | epd_queue by context and rank | loopback epd_queue by NIC | marks by QP |
 */
#ifndef EPD_CLIENT_TRANSPORT_DEVICE_STATE_H
#define EPD_CLIENT_TRANSPORT_DEVICE_STATE_H

#include "libclient/transport/context_set.h"
#include "proto/report_ext.h"

int device_state_create(struct epd_contexts *set, const struct epd_contexts_options *options);

/* Copies the job's region in `slot`, or its absence, to the set's table. */
int device_state_update_region(const struct epd_contexts *set, uint32_t slot);
int device_state_clear_fault(const struct epd_contexts *set);
/* Makes every device call that names the rank fail. No kernel may be running. */
int device_state_drop_peer(const struct epd_contexts *set, int rank);

struct unrung_list {
	size_t count;
	struct unrung_queue of[REPORT_UNRUNG_QUEUES];
};

/*
 * Adds the set's traffic to each peer's totals, and lists its queues that have failed or have slots
 * that are reserved and not rung. Kernels may be running.
 */
int device_state_count(const struct epd_contexts *set, struct traffic *totals,
		       struct unrung_list *unrung);
/* Adds what the set's kernels have posted on its QPs to `peer`. */
int device_state_count_posted(const struct epd_contexts *set, int peer,
			      struct epd_counters *counters);

#endif
