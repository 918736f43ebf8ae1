/*
 * What libepd and the collectives' kernels agree on. It is compiled into users' kernels too, so any
 * change of layout raises the version. Only epd_type, epd_reduction and epd_coll_split are for
 * users to look into. <epd/coll/handshake.h> and <epd/coll/pipeline.h> draw the protocol.
 */
#ifndef EPD_PROTO_COLL_H
#define EPD_PROTO_COLL_H

#include <epd/proto/view.h>

#define EPD_COLL_CONTRACT_VERSION 3
#define EPD_COLL_MAX_BYTES (1ULL << 48) /* of a buffer, so that sums of sizes cannot overflow */
#define EPD_COLL_NOWHERE UINT64_MAX

enum epd_type {
	EPD_FP32,
	EPD_BF16,
	EPD_FP16,
	EPD_FP8,  /* this and the next can be moved, but not reduced */
	EPD_BYTE, /* stands for any other type */
	EPD_INT8,
	EPD_UINT8,
	EPD_INT32,
	EPD_INT64,
};

#define EPD_LAST_TYPE EPD_INT64
#define EPD_TYPE_BYTES(type)                                                                       \
	((type) == EPD_FP32 || (type) == EPD_INT32 ? 4U                                            \
	 : (type) <= EPD_FP16			   ? 2U                                            \
	 : (type) == EPD_INT64			   ? 8U                                            \
						   : 1U)

enum epd_reduction {
	EPD_REDUCE_SUM,
	EPD_REDUCE_MIN,
	EPD_REDUCE_MAX,
};

/* A buffer that is split among the ranks. All its numbers count rows. */
struct epd_coll_split {
	void *data;
	uint64_t rows;		/* in all of it */
	const int64_t *counts;	/* one for each rank */
	const int64_t *offsets; /* one for each rank, or NULL if the parts are packed */
};

enum {
	EPD_COLL_MAX_BLOCKS = 128,
	EPD_COLL_ALIGNMENT = 128, /* of slots, and of the parts that blocks take */
	EPD_COLL_SLOTS = 2,	  /* chunks under way from a block to a peer */
	EPD_COLL_MAX_SLOT_BYTES = 256 << 10,
	EPD_COLL_SHARED_CONNS = 32, /* up to so many ranks, `conns` lie in shared memory */
	EPD_COLL_TICKET_BITS = 8,
	EPD_COLL_PRELOAD_WIDES = 2, /* 16-byte loads that a lane of the fast path starts early */
	EPD_COLL_UPLOAD_WORDS = 128,
};

enum epd_coll_op {
	EPD_COLL_REFUSED, /* the rank's arguments were bad; it only keeps the others from waiting */
	EPD_COLL_ALLTOALL,
	EPD_COLL_ALLTOALLV,
	EPD_COLL_ALLGATHER,
	EPD_COLL_REDUCE_SCATTER,
	EPD_COLL_ALLREDUCE,
	EPD_COLL_RING,
};

enum epd_coll_flags {
	EPD_COLL_REDUCTION = 3, /* these bits hold the epd_reduction */
	EPD_COLL_AVERAGES = 4,
	EPD_COLL_BY_NODE = 8,
};

/* The parameters on which all ranks of a call must agree. */
struct epd_coll_params {
	uint64_t count; /* with counts for each peer, the elements in a row */
	uint32_t scale_bytes;
	uint8_t op;
	uint8_t type;
	uint8_t flags;
	uint8_t blocks;
};

/* The `place` of a mismatch's fault record. */
enum epd_coll_param {
	EPD_COLL_PARAM_OP,
	EPD_COLL_PARAM_TYPE,
	EPD_COLL_PARAM_COUNT,
	EPD_COLL_PARAM_SCALE_BYTES,
	EPD_COLL_PARAM_AVERAGE,
	EPD_COLL_PARAM_REDUCTION,
	EPD_COLL_PARAM_BY_NODE,
	EPD_COLL_PARAM_BLOCKS,
	EPD_COLL_PARAM_SENT,	 /* by this rank to the peer, in bytes */
	EPD_COLL_PARAM_RECEIVED, /* from it */
};

struct epd_coll_range {
	uint64_t bytes;	 /* NOWHERE if the rank's counts were bad */
	uint64_t offset; /* in the heap, or NOWHERE if a peer may not use it in place */
};

/* What a rank tells a peer of an exchange. A short message follows it inline. */
struct epd_coll_header {
	uint64_t number;	/* the exchange's; written last, as the signal */
	uint8_t maps;		/* not 0 if the writer reaches the reader by `store` */
	uint8_t accepts_writes; /* as in its view */
	/* A loss of the writer's in an earlier exchange. The two ranks then move nothing. */
	int16_t status;
	uint16_t failed_rank;
	/* Not 0 if `in.offset` is no place for the message, but that of an all-reduce's result. */
	uint16_t offers_result;
	struct epd_coll_params params;
	struct epd_coll_range out;
	struct epd_coll_range in;
};

/* How one message travels. */
enum epd_coll_protocol {
	EPD_COLL_NO_PROTOCOL,
	EPD_COLL_INLINE, /* behind the header */
	EPD_COLL_PUSHED, /* the sender writes into the receiver's buffer */
	EPD_COLL_PULLED, /* the receiver reads the sender's */
	EPD_COLL_STAGED, /* a chunk at a time, through slots */
};

/* One direction of a connection. Once headers are read, it covers only the block's part. */
struct epd_coll_flow {
	char *own;
	char *theirs; /* where it goes or comes from in place. For a queue, in our own heap */
	uint64_t bytes;
	uint32_t protocol;
	uint32_t in_heap; /* of `own` */
};

/* A connection: the state of one block with one peer in one exchange. */
struct epd_coll_conn {
	struct epd_coll_flow out;
	struct epd_coll_flow in;
	char *heap;	    /* the peer's; NULL unless it is on `store` */
	const char *addend; /* in a sum, the peer's share of the chunk at hand */
	uint64_t steps;	    /* a copy of its `steps_taken` */
	uint32_t rounds;    /* of whichever direction has more chunks */
	int32_t status;
};

/* A loss: the rank at fault, and its status, which a cast to int returns. */
#define EPD_COLL_LOSS(failed_rank, status) ((uint64_t)(failed_rank) << 32 | (uint32_t)(status))
#define EPD_COLL_FAILED_RANK(loss) ((uint32_t)((loss) >> 32) & (EPD_MAX_RANKS - 1))
/* Set in a loss if this rank was the late one. The loss then names the rank that gave it up. */
#define EPD_COLL_GIVEN_UP (1ULL << 63)
/* Set in a peer's `lost` once that peer has been told. */
#define EPD_COLL_TOLD (1ULL << 62)

struct epd_coll_peer {
	char *heap;
	uint64_t lost; /* 0, or the loss for which it was given up */
};

/* A communicator, as kernels take it. */
struct epd_coll_view {
	uint32_t rank;
	uint32_t world;
	char *heap;
	uint64_t heap_size;
	struct epd_coll_state *state;
	struct epd_queue *queues; /* as in `state->view`, so that counting needs no load */
	struct epd_coll_peer *peers;
	struct epd_coll_conn *global_conns; /* [blocks, world] */
	uint64_t *steps_taken;		    /* [blocks, world] */

	/* In the heap. An exchange uses the headers of its number's parity. */
	char *headers;	 /* [incoming and outgoing, parity, world] */
	uint64_t *steps; /* [blocks, world]: the signals of each block's peers */
	char *slots;	 /* [incoming and outgoing, blocks, world, SLOTS] */
	uint64_t incoming_bytes;
	uint32_t header_stride; /* a header with the room for its inline message */
	/* 0 if peers may not write the program's buffers, and must check what they read there. */
	uint32_t accepts_writes;
};

/* The longest message that goes inline. */
#define EPD_COLL_INLINE_BYTES(view)                                                                \
	((view)->header_stride - (uint32_t)sizeof(struct epd_coll_header))

/* In the kernels' own memory, so that a replayed graph goes on from where the last call ended. */
struct epd_coll_state {
	uint64_t tickets; /* exchanges begun << TICKET_BITS | blocks that have joined the next */
	/* The latest exchange that was its call's last by surprise, as when ranks differed. */
	uint64_t ended_call;
	uint64_t verdict; /* of the latest exchange by node: its number << 1 | all ranks agree */
	uint64_t first_loss;
	uint64_t broken_at; /* the first exchange that has ended with a peer lost, or 0 */
	struct epd_view view EPD_OWN_LINE;
	struct epd_view short_view; /* records nothing, and times out after half a second */
	struct epd_coll_view own;   /* for the functions that are not inlined */
	uint32_t contract_version;  /* coll_setup writes this and the next two */
	uint32_t threads;
	uint32_t wave_size;
	struct epd_faults faults;
	/* In the heap, by peer: 0, or the loss for which that peer waits for this rank no more. */
	uint64_t *give_ups;
};

/* What a rank sends to all peers, or receives. Without counts, part i starts at i * stride. */
struct epd_coll_side {
	char *data;
	uint64_t total; /* bytes, at which the parts are cut off */
	uint64_t bytes; /* of a part; with counts, of a row */
	uint64_t stride;
	const int64_t *counts;
	const int64_t *offsets;
	uint32_t only; /* a rank plus 1, if the others have no part */
	uint32_t unused;
};

/* One exchange. Some calls take several. */
struct epd_coll_exchange {
	struct epd_coll_params params;
	struct epd_coll_side send;
	struct epd_coll_side recv;
	uint32_t sums;
	/* Not the call's first exchange. It is skipped if the one before has ended the call. */
	uint32_t follows;
	char *result; /* of an all-reduce, if peers may store their shards straight into it */
};

/* All that the fast path needs, close together. Peer i's message goes to recv + i * bytes. */
struct epd_coll_fast_args {
	uint32_t world; /* 0 if the fast path does not apply */
	uint32_t rank;
	struct epd_coll_state *state;
	const struct epd_coll_peer *peers;
	const char *send;
	char *recv;
	char *heap;
	uint64_t headers; /* their heap offset */
	uint32_t header_stride;
	uint32_t bytes;
	uint32_t send_stride;
	uint32_t preload_wides;
	struct epd_coll_params params;
};

struct epd_coll_kernel_args {
	struct epd_coll_fast_args fast;
	struct epd_coll_view view;
	struct epd_coll_exchange exchange;
	uint64_t row_bytes; /* of a sum's result, or 0 if that is all in one piece */
	uint64_t row_stride;
};

/* Where failed calls let the stream go on, one block with these follows each call. */
struct epd_coll_fill_args {
	struct epd_coll_state *state;
	struct epd_coll_side recv; /* with counts, one part for each rank */
	uint64_t row_bytes;	   /* without, as for a sum's result */
	uint64_t row_stride;
	char *scales;
	uint64_t scales_bytes;
};

struct epd_coll_upload_args {
	int64_t *to;
	uint64_t count;
	int64_t words[EPD_COLL_UPLOAD_WORDS];
};

struct epd_coll_local_args {
	char *to;
	const char *from;
	uint64_t bytes;
};

EPD_ASSERT_SIZE(epd_coll_header, 64);
EPD_ASSERT_SIZE(epd_coll_conn, 96);
EPD_ASSERT_SIZE(epd_coll_view, 104);
EPD_ASSERT_OFFSET(epd_coll_state, view, 128);

#endif
