/*
 * The host's side of every MoE call that all ranks make together. An entry point only supplies the
 * function that checks its arguments and describes its kernel. The rest is shared:
 *
 *   lock the buffer -> prepare -+- ok ----> launch the kernel -+-> launch moe_fill -> unlock
 *                               +- error -> launch moe_refuse -+
 *
 * moe_refuse takes the call's place in the handshake, so that the other ranks fail at once.
 */
#ifndef EPD_CLIENT_MOE_CALL_H
#define EPD_CLIENT_MOE_CALL_H

#include "libclient/moe/buffer.h"

struct moe_kernel_launch {
	const struct epd_kernel *kernel;
	uint32_t blocks;
	uint32_t threads;
	const void *args;
	size_t args_size;
};

/* A call whose arguments are checked. */
struct moe_call {
	struct moe_kernel_launch launch; /* with a ticket, of the send */
	/* Low latency sets this, and keeps its arguments and outputs there until the receive. */
	struct moe_inflight *inflight;
	bool is_whole; /* one kernel sends and receives; set before the arguments are checked */
	/* Low latency sets this if an input shares memory with an output. The call is then prepared
	 * again, as a send that reads all inputs and a receive that writes all outputs. */
	bool overwrites_input;
	/* High throughput sets the outputs here, and keeps its kernel's arguments in `storage`. */
	struct moe_fill_args fill;
	union {
		struct moe_plan_args plan;
		struct moe_ht_dispatch_args dispatch;
		struct moe_ht_combine_args combine;
	} storage;
};

/* Checks the program's `args` and fills in `call`. It runs with the buffer locked. */
typedef int moe_prepare_fn(struct epd_moe *moe, const void *args, struct moe_call *call);

/* With a `ticket`, a low-latency call only sends, and leaves the rest to epd_moe_ll_receive. */
int moe_call_make(struct epd_moe *moe, moe_prepare_fn *prepare, const void *args, uint64_t *ticket,
		  void *stream);

/* The entry of the half that the next call will use. */
static inline struct moe_inflight *moe_next_inflight(struct epd_moe *moe)
{
	return &moe->inflight[(moe->calls + 1) % MOE_HALVES];
}

#endif
