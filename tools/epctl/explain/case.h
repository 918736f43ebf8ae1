/* A job's ranks, as all the nodes' evidence together has them, and who is to blame. */
#ifndef EPD_EPCTL_CASE_H
#define EPD_EPCTL_CASE_H

#include "tools/epctl/stalls.h"

enum {
	NOBODY = -1
};

struct witness {
	json_t *evidence; /* NULL if no node has seen the rank */
	json_t *gone;	  /* NULL unless a node says so */
	enum epd_rank_state state;
};

/* It borrows from the documents. */
struct job_case {
	json_t *job;
	int world;
	struct witness *ranks;
};

/*
 * Checks the documents, and merges those of one job: that of the first if it `is_local`, else the
 * one that `word` names, else the only one. The caller frees `ranks`, even on failure.
 */
int case_merge(struct job_case *job_case, const json_t *documents, const char *word, bool is_local);
/* All that `explain --json` prints. NULL if memory is short. */
json_t *case_judge(const struct job_case *job_case);
int case_print(const json_t *verdict);

const char *rank_state_name(uint64_t state);

static inline bool witness_has_ended(const struct witness *witness)
{
	return witness->state == EPD_RANK_DIED || witness->state == EPD_RANK_LEFT;
}

static inline enum stall_kind stall_kind_of(const json_t *stall)
{
	return stall_named(json_string_value(json_object_get(stall, "kind")));
}

static inline int stall_peer(const json_t *stall)
{
	const json_t *peer = json_object_get(stall, "peer");

	return json_is_integer(peer) ? (int)json_integer_value(peer) : NOBODY;
}

#endif
