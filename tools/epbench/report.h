/* What a run found. It holds no pointers, so that rank 0 can fill it in its parent's memory. */
#ifndef EPD_EPBENCH_REPORT_H
#define EPD_EPBENCH_REPORT_H

#include "proto/util/failure.h"
#include "tools/epbench/config.h"

enum {
	MAX_RESULTS = 64,
	LABEL_BYTES = 128,
	LINE_BYTES = 256,
};

/* One row of results. A field that is 0 or empty does not apply. */
struct result {
	char name[LABEL_BYTES];
	char unit[LABEL_BYTES];
	double value;
	char baseline_name[LABEL_BYTES];
	double baseline;
	double p50_us;
	double p99_us;
	double gb_per_s;
	double bus_gb_per_s;
	double wire_bytes; /* that a rank posts on queues in a call */
	double least_wire_bytes;
	uint64_t size;
	uint64_t count;	 /* of elements, in a sweep */
	uint64_t errors; /* among them */
	uint64_t waves;
	uint64_t queues;
	uint64_t depth;
	uint64_t rounds;  /* that were timed */
	uint64_t checked; /* operations whose data was checked */
};

struct report {
	char hardware[LABEL_BYTES];
	char platform[LABEL_BYTES];
	char path[LABEL_BYTES];
	char shape[LINE_BYTES];
	char method[LINE_BYTES];
	uint64_t ranks;
	int status; /* of the first rank to fail */
	char error[FAILURE_TEXT_BYTES];
	uint64_t barriers; /* host barriers passed, which show that the run is alive */
	uint64_t repeats;  /* the rounds of measure_repeat */
	uint32_t n_results;
	struct result results[MAX_RESULTS];
};

/* For rank 0. */
void report_add(struct report *report, const struct result *result);
/* Any rank may call this; the first one's status and failure_text() are kept. */
void report_failure(struct report *report, int status);
int report_print(const struct report *report, const struct config *config);

#endif
