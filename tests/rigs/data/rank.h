/*
 * A rank with its buffer, on whichever platform and path the environment names.
 *
 *   TEST_WORLD     the number of ranks, where a case leaves it open
 *   TEST_LAYOUT    a letter for each rank's EPD_NODE, as in "aabb"; it sets the number too
 *   TEST_KERNELS   the stem of another build of the kernels
 *   TEST_GOES_ON   1: as if every case had set `goes_on`
 *   TEST_BY_NODE   1: buffers with no shrink have `by_node`, and the job's own set no peers
 *   TEST_APART     1: private arrays are allocations of their own, for a memory checker
 */
#ifndef EPD_TESTS_RIGS_DATA_RANK_H
#define EPD_TESTS_RIGS_DATA_RANK_H

#include "tests/rigs/data/scene.h"
#include "tests/support/case.h"

#define MIB (1ULL << 20)
#define BIT(rank) (1ULL << (rank))

enum {
	MAX_WORLD = 64, /* a set of ranks is one word */
	MAX_ARRAYS_APART = 512,
};

enum place {
	PLACE_PRIVATE,
	PLACE_HEAP,
	PLACE_REGION,
	PLACE_IN_PLACE, /* the buffer's rows for a combine in place, while it has them */
	PLACE_COUNT,
};

/* Allocated before any kernel spins. Arrays are cut from it. */
struct arena {
	char *device;
	char *host;
	size_t size;
	size_t used;
};

struct rank {
	int rank;
	int world;
	struct epd_job *job;
	void *stream;
	struct epd_moe *moe;
	bool shrink; /* of that buffer, as is the next */
	bool by_node;
	char *fence; /* in the heap, after the buffer */
	struct arena arenas[PLACE_COUNT];
	void *apart[MAX_ARRAYS_APART];
	size_t n_apart;
	char doing[384];
};

struct setup {
	int world;	 /* unless the environment gives it */
	bool processes;	 /* for a rank that must be killed */
	uint64_t arena;	 /* bytes of each; 0: enough for a few plain scenes */
	uint64_t buffer; /* bytes of the heap for buffers; likewise */
	uint64_t timeout_ns;
	bool goes_on; /* after a fault. Otherwise one stops the stream, on the CPU too */
};

int ranks_world(int otherwise);
/* Joins, runs `body` and leaves, on each rank. */
void ranks_play(struct setup wanted, void (*body)(struct rank *rank));

/* Ends the process with the rank, its latest scene and these words, unless `condition` holds. */
#define EXPECT(rank, condition, ...)                                                               \
	((condition) ? (void)0 : rank_fail(rank, __FILE__, __LINE__, __VA_ARGS__))
#define EXPECT_OK(rank, call) EXPECT(rank, !(call), "%s: %s", #call, epd_last_error())
_Noreturn void rank_fail(const struct rank *rank, const char *file, int line, const char *format,
			 ...) __attribute__((format(printf, 4, 5)));

/* A barrier among the ranks that are still there, which does not go through libepd. */
void rank_meet(const struct rank *rank);
/* Takes this rank out of all later barriers. */
void rank_retire(const struct rank *rank);
_Noreturn void rank_die(const struct rank *rank);
void rank_await_end(const struct rank *rank, int peer);

bool rank_on_gpu(const struct rank *rank);
/* Groups of ranks that reach each other by `store` are numbered by their lowest rank. */
int rank_node_of(const struct rank *rank, int peer);
/* A rank's place in its node. */
int rank_rail_of(const struct rank *rank, int peer);
int rank_nodes(const struct rank *rank);
/* The blocks that a rank may have, of those that it wants, if all ranks' are to run at once. */
uint32_t rank_blocks(const struct rank *rank, uint32_t wanted);

/* Waits for the stream, which must have this fault, and clears it. */
struct epd_record rank_take_fault(struct rank *rank, int status, const char *words);
/* The same, for a fault whose record and text name `peer`. */
struct epd_record rank_take_blame(struct rank *rank, int status, int peer);

#endif
