/* A rank of the MoE suite's rig, with a communicator. */
#ifndef EPD_TESTS_COLL_MEMBER_H
#define EPD_TESTS_COLL_MEMBER_H

#include <epd/coll.h>

#include "proto/util/clock.h"
#include "tests/rigs/data/array.h"
#include "tests/rigs/data/random.h"

enum {
	TEST_BLOCKS = 3,
	CRAMPED_LINK_BYTES = 32 << 10, /* for each peer, so that long messages take many chunks */
};

struct member {
	struct rank *rank;
	struct epd_coll *coll;
	struct epd_overlap *overlap; /* NULL unless a case makes one */
	const struct epd_kernel *probe;
};

/*
 * For a wait that must time out on one rank while it also waits for others. A loaded machine can
 * hold any of those up for a shorter time, and that one would then be named, and rightly.
 */
#define TIMEOUT_AMONG_OTHERS_NS NS_PER_S

/* Cramped, with TEST_KERNELS if it is set. */
struct epd_coll_options member_options(const struct rank *rank);
struct member member_open(struct rank *rank, struct epd_coll_options options);
void member_add_overlap(struct member *member);
void member_add_probe(struct member *member);
void member_close(struct member *member);

#endif
