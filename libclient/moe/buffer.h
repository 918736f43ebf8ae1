/* A MoE buffer on the host: its memory, its kernels, and the calls that are in flight. */
#ifndef EPD_CLIENT_MOE_BUFFER_H
#define EPD_CLIENT_MOE_BUFFER_H

#include "libclient/moe/ht_geometry.h"
#include "libclient/moe/ll_geometry.h"
#include "libclient/workspace.h"

/* Each kernel, and the struct that it takes. */
#define MOE_KERNELS(X)                                                                             \
	X(setup, control)                                                                          \
	X(refuse, control)                                                                         \
	X(fill, fill)                                                                              \
	X(mask_set, control)                                                                       \
	X(mask_get, control)                                                                       \
	X(ll_dispatch_send, ll_dispatch)                                                           \
	X(ll_dispatch_receive, ll_dispatch)                                                        \
	X(ll_combine_send, ll_combine)                                                             \
	X(ll_combine_receive, ll_combine)                                                          \
	X(ll_combine_send_logfmt, ll_combine)                                                      \
	X(ll_combine_receive_logfmt, ll_combine)                                                   \
	X(ht_layout, layout)                                                                       \
	X(ht_plan, plan)                                                                           \
	X(ht_dispatch, ht_dispatch)                                                                \
	X(ht_combine, ht_combine)

struct moe_kernels {
#define MOE_KERNEL_FIELD(name, takes) const struct epd_kernel *name;
	MOE_KERNELS(MOE_KERNEL_FIELD)
};

/* A low-latency call, kept from its send to its receive. */
struct moe_inflight {
	uint64_t ticket; /* 0 once it is received */
	const struct epd_kernel *receive;
	uint32_t blocks;
	size_t args_size;
	union {
		struct moe_ll ll;
		struct moe_ll_dispatch_args dispatch;
		struct moe_ll_combine_args combine;
	} args;
	struct moe_fill_args fill;
};

struct epd_moe {
	struct workspace workspace;
	struct moe_buffer buffer;

	struct moe_space space;
	struct moe_nodes nodes;
	const uint32_t *node_of; /* on the device; these two ignore shrink */
	uint32_t n_nodes;

	uint32_t ll_blocks;
	uint32_t ht_blocks; /* the default */
	struct moe_kernels kernels;
	struct moe_build build;
	struct memory counts;
	bool accepts_writes; /* of peers, straight into the program's arrays */

	pthread_mutex_t calling;
	uint64_t calls; /* made from the host. Graphs replay more, which only the device counts */
	struct moe_inflight inflight[MOE_HALVES];
	bool has_counts;
};

#define REQUIRE_MOE(moe)                                                                           \
	do {                                                                                       \
		REQUIRE(moe);                                                                      \
		REQUIRE_JOB((moe)->workspace.job);                                                 \
	} while (0)

bool moe_in_heap(const struct epd_moe *moe, const void *start, uint64_t bytes);

int moe_launch(struct epd_moe *moe, void *stream, const struct epd_kernel *kernel, uint32_t blocks,
	       const void *args, size_t args_size);
int moe_launch_control(struct epd_moe *moe, void *stream, const struct epd_kernel *kernel,
		       struct moe_control_args args);

/* After a call's last kernel, unless a failure stops the stream. `fill` needs only its outputs. */
int moe_launch_fill(struct epd_moe *moe, void *stream, struct moe_fill_args *fill);

#endif
