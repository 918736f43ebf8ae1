/*
 * What libepd and the MoE kernels agree on: a buffer's memory, and each kernel's arguments.
 *
 * Calls are numbered from 1, on the device. Call n uses half n % 2 of each rank's buffer, which it
 * lays out as its shape needs. Only mailboxes, step signals and control messages have fixed places.
 * kernels/moe/common/handshake.h has a drawing.
 *
 * R is the number of ranks, T of tokens, K of a token's choices, L of local experts, and M the
 * token cap.
 */
#ifndef EPD_CLIENT_MOE_KERNEL_ABI_H
#define EPD_CLIENT_MOE_KERNEL_ABI_H

#include <assert.h>

#include <epd/moe.h>

#include "proto/describe/moe.h"
#include "proto/mask_word.h"

enum {
	MOE_CONTRACT_VERSION = 5,
	MOE_HALVES = 2,
	MOE_TABLE_ROWS = 256,			    /* rows that a block moves in one batch */
	MOE_TABLE_COPIES = EPD_MOE_MAX_RANKS + 128, /* copies of all those rows together */
	MOE_FIFO_DEPTH = 2,			    /* chunks in an inbox, or in staging */
	MOE_HASH_BITS = 16, /* of DATA_READY: the parameters' hash, or 0 for a refusal */
	MOE_STEP_BITS = 20, /* of any signal, below the call's number */
	MOE_MAX_STEPS = (1 << MOE_STEP_BITS) - 2 * EPD_MOE_MAX_RANKS, /* then abort codes */
	MOE_MAX_OUTBOX_BUFS = 4,
	MOE_MOST_OUTPUTS = 12, /* arrays that one call writes */
	MOE_MOST_RAILS = 32,   /* peers whose WQEs get a whole wave each */
};

static_assert((int)MOE_FORMAT_BITS32 == (int)EPD_MOE_BITS32,
	      "a call's format is sent as it is given");

/* The parameters on which all ranks of a call must agree, by moe_param. */
struct moe_params {
	uint32_t of[MOE_PARAMS];
};

/* Reads one moe_option of the parameters, and makes the bits that set one. */
#define MOE_OPTION(params, option) MOE_OPTION_IN((params).of[MOE_PARAM_OPTIONS], option)
#define MOE_OPTION_BITS_OF(option, value) ((uint32_t)(value) << MOE_OPTION_BITS * (option))

/* Divides numbers below 2^31 by two multiplications. A GPU's division takes ten times as long. */
struct moe_divisor {
	uint64_t reciprocal; /* 2^63 / the divisor + 1 */
};

#define MOE_NO_DST_OFFSET UINT64_MAX

/* The start of a control message. A word for each local expert may follow it. */
struct moe_header {
	struct moe_params params;
	uint32_t tokens; /* that the sender has */
	/*
	 * The peer's rows in the sender's output, or all rows of an x that it reads in place. In a
	 * plan, not 0 if the sender asks for the peer's counts for all ranks.
	 */
	uint32_t dst_rows;
	uint64_t dst_offset; /* the heap offset of the first, or MOE_NO_DST_OFFSET */
	/* A low-latency dispatch's token slots for the peer to look at. In place: x's stride. */
	uint32_t slots;
	uint32_t tokens_sent; /* to the peer, in a low-latency dispatch or a plan */
} __attribute__((aligned(16)));

#define MOE_CONTROL_MESSAGES (2 * MOE_HALVES) /* for each peer: incoming, and then outgoing */

/* The bits of DATA_READY between the hash and the call's number. */
enum {
	MOE_READY_BY_NODE = 1 << MOE_HASH_BITS,	       /* see kernels/moe/ll/leader.h */
	MOE_READY_SECOND_QP = MOE_READY_BY_NODE << 1,  /* more rows come on that, with a signal */
	MOE_READY_LOST = MOE_READY_SECOND_QP << 1,     /* see kernels/moe/common/relay.h */
	MOE_READY_RELEASES = 1 << (MOE_STEP_BITS - 1), /* the sender has finished the call before */
};

/* What a block waits for from all peers. */
enum moe_signal {
	MOE_DATA_READY,	 /* the peer has sent its control message, and in low latency its rows */
	MOE_BUFFER_FREE, /* it has read all that it was sent, so the half can be written again */
	MOE_SIGNALS,
};

/* The signals that follow rows on a queue. */
enum moe_row_signal {
	MOE_ON_FIRST_QP, /* DATA_READY */
	MOE_ON_SECOND_QP,
	MOE_ON_RESEND,
	MOE_ROW_SIGNALS,
};

/* In the heap, one for each peer. This rank writes from `missed` on, and other ranks the rest. */
struct moe_mailbox {
	/* Call n's DATA_READY and call n - 1's BUFFER_FREE lie side by side, in signals[n % 2]. */
	uint64_t signals[MOE_HALVES][MOE_SIGNALS];
	uint64_t second_qp[MOE_HALVES];
	uint64_t relayed[MOE_HALVES]; /* the peer's rows for our node can be read */
	uint64_t keepalive;	      /* rises while the peer is itself waiting */
	/* Rises to odd when the peer gives this rank up, and to even when it unmasks it. */
	uint64_t give_ups;
	uint64_t missed; /* the latest call that went on without the peer, which reads this */
	uint64_t fetched_missed; /* a copy of the peer's, about this rank */
	uint64_t signal_sources[MOE_ROW_SIGNALS][MOE_HALVES]; /* where a queue reads their values */
} __attribute__((aligned(32)));

/* In the heap, one for each channel and peer. See kernels/moe/ht/channel.h. */
struct moe_steps {
	uint64_t tail; /* the peer's count of chunks sent to us, or of node barriers */
	uint64_t head; /* its count of our chunks that it has read */
	/* Written by this rank: where a queue reads the tail that we send to the peer. */
	uint64_t tail_sources[MOE_FIFO_DEPTH];
};

/* Bits of `lost`, above the status with which a peer was given up. */
#define MOE_LOST_IS_MASK (1ULL << 32) /* so calls go on without it, and do not fail */
#define MOE_LOST_GAVE_UP (1ULL << 33) /* it was the peer that gave this rank up */

/* The lists of puts that a low-latency call can make for a peer. */
enum moe_list {
	MOE_TOKENS_LIST, /* a dispatch's */
	MOE_ROWS_LIST,	 /* a combine's, if it goes directly */
	MOE_SUMS_LIST,	 /* and if it goes by node */
	MOE_LISTS,
};

struct moe_peer {
	char *heap;    /* NULL unless it is on `store` */
	uint64_t lost; /* the status with which it was given up, with MOE_LOST bits; or 0 */
	uint32_t node;
	int32_t dropped;   /* not 0 once its heap is unmapped, which loses it for good */
	uint16_t sum_node; /* its node even with shrink, for sums by node */
	/* The next six are for a peer on another node. */
	uint16_t forwarder;	    /* ours, on its node */
	uint16_t holder;	    /* its forwarder on our node */
	uint16_t outside;	    /* its index among the ranks outside our node */
	uint16_t source_index;	    /* and among its holder's sources */
	uint16_t is_rail;	    /* it is listed in moe_state's `rails` */
	uint16_t is_indirect;	    /* the buffer relays, and has no QP to it */
	uint64_t listed[MOE_LISTS]; /* the length of each */
	uint64_t give_ups_sent;
	uint64_t give_ups_answered; /* the mailbox's count when this rank last unmasked the peer */
	/* With `single_poller`: the latest call for which a wave has claimed this signal. */
	uint64_t claimed[MOE_SIGNALS][MOE_HALVES];
	/* What that wave found: the call's number * MOE_ARRIVALS + its moe_arrival bits. */
	uint64_t poll_results[MOE_SIGNALS];
} __attribute__((aligned(32)));

/* A node is a group of ranks that read each other's heaps. With shrink, each rank is its own. */
struct moe_nodes {
	const uint32_t *order;	/* the ranks, by node */
	const uint32_t *firsts; /* each node's first place in `order`, and then R */
	uint32_t count;
	uint32_t own; /* this rank's node */
	/* This rank's node: its first place in `order`, and its number of members. */
	uint32_t first;
	uint32_t size;
	uint32_t max_sources; /* of one member, itself included */
	uint32_t member;      /* this rank's index in its node */
};

/* A buffer, as kernels take it. */
struct moe_buffer {
	struct epd_view view;
	struct moe_state *state;
	struct moe_peer *peers;
	struct moe_mailbox *mailboxes;
	struct moe_steps *steps;
	char *controls;
	char *halves;
	uint64_t half_bytes;
	uint16_t shrink;
	uint8_t has_queues;	/* some peer's heap is not mapped */
	uint8_t revokes;	/* calls go on after a loss, so queued signals must be revocable */
	uint32_t id;		/* random, and the same on all ranks */
	uint32_t control_bytes; /* the room for one control message */
	uint8_t single_poller[MOE_SIGNALS]; /* one wave polls a peer for all blocks */
	uint8_t flushes_signals; /* what a NIC has written is visible only after a loopback read */
	uint8_t relays;		 /* it posts only to its rails; see kernels/moe/common/relay.h */
};

/* What a build of the kernels says of itself. */
struct moe_build {
	uint32_t contract_version;
	uint32_t threads;
	uint32_t channel_threads;
	uint32_t wave_size;
	uint32_t workers;     /* waves of a low-latency block that move rows */
	uint32_t piece_units; /* 16-byte units that a wave of a low-latency kernel moves at once */
	uint32_t fp8_is_fnuz;
};

/* What decides the number of the next call. */
struct moe_progress {
	uint64_t calls;
	uint64_t pending[MOE_HALVES]; /* the call that is sent and not yet received, or 0 */
	uint64_t has_overlapped;      /* two calls have been in flight at some time */
} __attribute__((aligned(16)));

/* What the blocks of one low-latency launch count together. */
struct moe_launch_counts {
	uint64_t items_done;
	uint64_t slots_taken; /* of the outbox */
	uint64_t sums_taken;
	uint64_t sums_done;
	uint64_t blocks_done;
};

enum {
	MOE_LAUNCH_FIELD_BITS = 20,
	MOE_SPARE_SLOTS = 64,
};

/* In the kernels' own memory, so that a replayed graph goes on from where the last call ended. */
struct moe_state {
	/*
	 * Low-latency launches so far, above the current one's stolen items and started blocks. The
	 * count's parity says which `progress` and `counts` are in use. See kernels/moe/ll/call.h.
	 */
	uint64_t launch;
	struct moe_progress progress[2] __attribute__((aligned(32)));
	struct moe_launch_counts counts[2] EPD_OWN_LINE;

	uint64_t blocks_done EPD_OWN_LINE;
	uint64_t channels_taken;
	uint64_t next_keepalive_ns;

	struct moe_buffer buffer EPD_OWN_LINE; /* for functions that are not inlined */
	struct epd_view unrecorded;	       /* the buffer's view, but it records no faults */
	struct epd_view interval_view;	       /* `unrecorded`, timing out after one interval */
	struct epd_view second_view;	       /* of the second QPs, if `queues` is not NULL */
	struct epd_view second_unrecorded;
	struct moe_nodes nodes;
	uint32_t rails[MOE_MOST_RAILS]; /* our forwarders and sources, unless they are more */
	uint64_t spare_locks[MOE_SPARE_SLOTS] EPD_OWN_LINE;
	uint64_t timeout_intervals; /* intervals in one timeout */
	struct epd_faults faults;
	uint64_t send_failed[MOE_HALVES]; /* so the outputs of its receive are to be filled */
	uint64_t combines[MOE_HALVES];	  /* the latest low-latency ones that were received */
	uint64_t *masks;		  /* in host memory: a MASK_WORD for each rank */
	struct moe_build build;
	/* The layout step's sums, which it leaves at 0: by expert, by rank and by node. */
	uint64_t tallies[EPD_MOE_MAX_EXPERTS + 2 * EPD_MOE_MAX_RANKS];
};

/* In host memory: what the latest plan found. */
struct moe_counts {
	uint32_t rows;
	uint32_t experts;
	int32_t expert_rows[EPD_MOE_MAX_EXPERTS];
};

/* Which of the calls in flight a receive finishes. */
enum moe_which {
	MOE_NEXT, /* none: it starts one */
	MOE_OLDER,
	MOE_NEWER,
};

struct moe_control_args {
	struct moe_buffer buffer;
	int32_t *masks;
	int32_t first_rank;
	int32_t end_rank;
	uint32_t masked;
};

struct moe_output {
	void *data; /* may be NULL */
	uint64_t bytes;
};

/* Where failed calls let the stream go on, one block with these follows each call. */
struct moe_fill_args {
	struct moe_buffer buffer;
	struct moe_output outputs[MOE_MOST_OUTPUTS];
	uint32_t follows_send; /* whose outputs come only with its receive */
};

#endif
