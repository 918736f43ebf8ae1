/* What the cases of this suite do alike. */
#ifndef EPD_TESTS_CLIENT_JOBS_H
#define EPD_TESTS_CLIENT_JOBS_H

#include <string.h>

#include "tests/support/case.h"
#include "tests/support/ranks.h"

/* As CHECK_FAILS, with the words of both the cause and the remedy. */
#define CHECK_EXPLAINS(call, status, cause, remedy)                                                \
	(CHECK_FAILS(call, status, cause), CHECK_FAILS(status, status, remedy))
#define CHECK_JOIN_FAILS(options, status, cause, remedy)                                           \
	CHECK_EXPLAINS(try_join(options), status, cause, remedy)

/* For a job of one rank, with a small heap. */
struct epd_join_options alone(void);
struct epd_job *join(struct epd_join_options options);
/* Leaves again if it could join. */
int try_join(struct epd_join_options options);
/* Once every rank has come this far, so that none misses a peer. */
void leave_together(struct epd_job *job);

void *heap_memory(struct epd_job *job, size_t bytes);
struct epd_view view_of(struct epd_contexts *contexts);
struct epd_view own_view(struct epd_job *job);

/* The device API, behind calls so that one file alone has to compile it. */
int put(struct epd_view view, void *to, const void *from, size_t bytes, int peer);
int quiet(struct epd_view view);
int await_signal(struct epd_view view, const uint64_t *signal, int peer);
/* Collective: puts `value` to the next rank through `view`, and gives what came from the last. */
uint64_t pass_on(struct epd_job *job, struct epd_view view, uint64_t value);
struct epd_view explicit_context(struct epd_view view, uint32_t index);

#endif
