/* A communicator on the host: its memory and its kernels. */
#ifndef EPD_CLIENT_COLL_COMMUNICATOR_H
#define EPD_CLIENT_COLL_COMMUNICATOR_H

#include <epd/coll.h>

#include "libclient/coll/node_abi.h"
#include "libclient/workspace.h"
#include "proto/util/failure.h"

enum {
	COLL_COUNT_ARRAYS = 4 /* counts and offsets, to send and to receive */
};

struct coll_kernels {
	const struct epd_kernel *setup;
	const struct epd_kernel *move;
	const struct epd_kernel *reduce;
	const struct epd_kernel *node_move;
	const struct epd_kernel *node_reduce;
	const struct epd_kernel *fill;
	const struct epd_kernel *upload;
	const struct epd_kernel *copy_locally;
};

struct epd_coll {
	struct workspace workspace;
	struct epd_coll_view view;
	struct coll_layout layout; /* with no nodes if all exchanges go directly */
	struct coll_kernels kernels;
	int64_t *counts; /* on the device, for those of the host: [COLL_COUNT_ARRAYS, world] */
	uint32_t blocks;
	uint32_t threads;
	uint32_t wave_size;
	bool has_queues;
	bool asked_for_one_block;
	pthread_mutex_t calling;     /* keeps a call's launches together */
	struct epd_overlap *overlap; /* that owns it, if one does */
};

#define REQUIRE_COLL(coll)                                                                         \
	do {                                                                                       \
		REQUIRE(coll);                                                                     \
		REQUIRE_JOB((coll)->workspace.job);                                                \
	} while (0)

/* Fails if the communicator has only its rails. `what` needs all ranks. */
int coll_require_all_peers(const struct epd_coll *coll, const char *what);

/* `gpu_blocks` stands in for the options' if they give none. */
int coll_create(struct epd_job *job, const struct epd_coll_options *options, uint32_t gpu_blocks,
		struct epd_coll **coll);

#endif
