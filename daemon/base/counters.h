/*
 * The daemon's counters since its start, for `epctl metrics`. They never fall when a client ends.
 */
#ifndef EPD_DAEMON_BASE_COUNTERS_H
#define EPD_DAEMON_BASE_COUNTERS_H

#include "daemon/base/quota.h"
#include "proto/describe/moe.h"
#include "proto/packet.h"

enum {
	HISTOGRAM_BOUNDS = 12,
	/* An index into `failures`, whose lower entries are counted by CQE syndrome. */
	FAILURE_FATAL_EVENT = UINT8_MAX + 1,
};

enum rank_end {
	RANK_END_LEFT,
	RANK_END_DIED,
	RANK_END_EVICTED,
	N_RANK_ENDS,
};

struct histogram {
	uint64_t counts[HISTOGRAM_BOUNDS + 1];
	uint64_t sum_ns;
};

struct reported_traffic {
	uint64_t messages[EPD_PATH_COUNT];
	uint64_t bytes[EPD_PATH_COUNT];
};

struct nic_counters {
	uint64_t pool_hits;
	uint64_t pool_misses;
	uint64_t completed;
	uint64_t bytes;
	uint64_t failures[FAILURE_FATAL_EVENT + 1];
};

struct counters {
	struct nic_counters nics[EPD_MAX_NICS];
	struct histogram loop_lag;
	struct histogram setup[N_SETUP_PHASES];
	uint64_t ranks_ended[N_RANK_ENDS];
	uint64_t quota_refusals[N_QUOTAS];
	uint64_t clients_dropped;
	uint64_t jobs_started;
	uint64_t jobs_failed;
	uint64_t faults;
	uint64_t masks[N_MASK_CAUSES];
	struct reported_traffic reported;
};

extern const uint64_t histogram_bounds_ns[HISTOGRAM_BOUNDS];

void histogram_add(struct histogram *histogram, uint64_t nanoseconds);

#endif
