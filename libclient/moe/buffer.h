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
	X(acquire, control)                                                                        \
	X(ll_dispatch, ll_dispatch)                                                                \
	X(ll_combine, ll_combine)                                                                  \
	X(ll_general_combine, ll_combine)                                                          \
	X(ht_layout, layout)                                                                       \
	X(ht_plan, plan)                                                                           \
	X(ht_dispatch, ht_dispatch)                                                                \
	X(ht_combine, ht_combine)                                                                  \
	X(ht_dispatch_general, ht_dispatch)                                                        \
	X(ht_combine_general, ht_combine)

struct moe_kernels {
#define MOE_KERNEL_FIELD(name, takes) const struct epd_kernel *name;
	MOE_KERNELS(MOE_KERNEL_FIELD)
};

/* A low-latency call, kept from its send to its receive. */
struct moe_inflight {
	uint64_t ticket; /* 0 once it is received */
	const struct epd_kernel *kernel;
	uint32_t blocks; /* of the receive */
	size_t args_size;
	union {
		struct moe_ll ll;
		struct moe_ll_dispatch_args dispatch;
		struct moe_ll_combine_args combine;
	} args;
	struct moe_fill_args fill;
};

/* The peers that this rank forwards for or through. See rails.h. */
struct moe_rails {
	bool are_only_peers; /* on other nodes */
	bool by_node;	     /* low-latency calls can go through forwarders */
	uint32_t count;	     /* 0 if there are more than fit */
	uint32_t peers[MOE_MOST_RAILS];
	struct epd_contexts *second_set; /* with another QP to each, or NULL */
};

enum {
	/* Lists of puts that fit lie in device memory, which is never slower than the heap. */
	MOE_OWN_LIST_BYTES = 256 << 10
};

struct epd_moe {
	struct workspace workspace;
	struct moe_buffer buffer;

	struct moe_space space;
	struct moe_nodes nodes;
	const uint32_t *node_of; /* on the device; these two ignore shrink */
	uint32_t n_nodes;

	struct moe_rails rails;
	bool is_by_node; /* the option */
	void *own_lists; /* on the device, if the buffer has queues */
	char *in_place_rows;
	uint64_t in_place_bytes;
	bool reads_in_place; /* on all ranks */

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
