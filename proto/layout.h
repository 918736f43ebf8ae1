/*
 * The pages that a rank shares with its daemon. These offsets are compiled into users' kernels:
 * moving or redefining anything here or in view.h raises EPD_LAYOUT_VERSION. So does a change to
 * the device headers that kernels must not run without.
 */
#ifndef EPD_PROTO_LAYOUT_H
#define EPD_PROTO_LAYOUT_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#define EPD_LAYOUT_VERSION 3

/*
 * Every file of kernels has an empty one of this name, by which libepd knows the version of the
 * headers that it was compiled with. It is how C++ spells epd_layout<EPD_LAYOUT_VERSION>().
 */
#define EPD_LAYOUT_KERNEL "_Z10epd_layoutILi" EPD_SPELL(EPD_LAYOUT_VERSION) "EEvv"
#define EPD_SPELL(number) EPD_QUOTE(number)
#define EPD_QUOTE(text) #text

enum {
	EPD_MAX_RANKS = 16384,
	EPD_MAX_NAME_BYTES = 128,
	EPD_MAX_NICS = 32, /* on a node */
	EPD_DEFAULT_DEPTH = 1024,
	EPD_MIN_DEPTH = 2,     /* a put and its signal are reserved together */
	EPD_MAX_DEPTH = 32768, /* half the range of the wire's counter */
	EPD_MAX_SETS = 32,     /* context sets alive at once, per rank */
	EPD_MAX_SET_QUEUES = 65536,
	EPD_MAX_REGIONS = 64,
	EPD_WAIT_SLOTS = 7,		   /* long waits shown at once, per set */
	EPD_RESULT_SLOTS = 1024,	   /* atomics in flight on queues, per set */
	EPD_FLUSH_SLOT = EPD_RESULT_SLOTS, /* one more word, for what loopback reads fetch */
	EPD_HOST_TICK_NS = 100000000,	   /* at most, between rises of `host_ticks` */
};

enum epd_path {
	EPD_PATH_NONE, /* not a peer of this context */
	EPD_PATH_STORE,
	EPD_PATH_DIRECT,
	EPD_PATH_RELAY,
	EPD_PATH_PROXY,
	EPD_PATH_SOFT,
	EPD_PATH_COUNT,
	EPD_PATH_DROPPED = 256, /* a dead peer's, once its heap is unmapped. Its low byte is NONE */
};

enum epd_rank_state {
	EPD_RANK_ALIVE,
	EPD_RANK_LEFT,
	EPD_RANK_DIED,
	EPD_RANK_UNREACHABLE, /* its node, link or daemon is silent. Only this state can pass */
	EPD_RANK_CUT_OFF,     /* its daemon or ours has stopped, and taken the queues with it */
	EPD_RANK_FAILED,      /* a failed call has stopped its GPU. It may still be connected */
};

/* What a kernel was doing. The comments give the meaning of a record's `wanted` and `found`. */
enum epd_activity {
	EPD_WAIT_SIGNAL = 1, /* the value awaited, the value seen; `place` is its heap offset */
	EPD_WAIT_BARRIER,    /* this rank's count of barriers, the peer's */
	EPD_WAIT_ROOM,	     /* slots that must complete, slots that have; `place` is the QPN */
	EPD_WAIT_COMPLETION, /* as EPD_WAIT_ROOM */
	EPD_WAIT_RESULT_SLOT,
	EPD_FAULT_CQE,	      /* the WQE's index, its syndrome; `place` is the QPN */
	EPD_FAULT_PEER,	      /* -, the job's size */
	EPD_FAULT_REMOTE,     /* the length, the heap's size; `place` is the heap offset */
	EPD_FAULT_LOCAL,      /* the length, -; `place` is the address */
	EPD_FAULT_ALIGNMENT,  /* the alignment, -; `place` is the heap offset */
	EPD_FAULT_VALUE_SIZE, /* the size, - */
	EPD_FAULT_RESERVE,    /* the count, the depth */
	EPD_FAULT_CONTEXT,    /* the index, the number of explicit contexts */
	EPD_FAULT_NO_QUEUE,
	EPD_FAULT_NO_ATOMICS,
	EPD_FAULT_DROPPED,
	EPD_FAULT_STOPPED,	/* by the failed call of another job or rank in the process */
	EPD_FAULT_MOE_LOST,	/* the call's number, - */
	EPD_FAULT_MOE_GIVEN_UP, /* the same; the peer has lost this rank */
	EPD_FAULT_MOE_TERM,	/* this rank's value, the peer's; `place` says of what */
	EPD_FAULT_MOE_EXPERT,	/* the number of experts, the index; `place` is the token */
	EPD_FAULT_MOE_NOT_SENT, /* -, the expert; `place` is the token */
	EPD_FAULT_MOE_ROWS,	/* the rows that come, the room; tokens if `place` is 1 */
	EPD_FAULT_MOE_HANDLE,
	EPD_FAULT_MOE_ORDER,
	EPD_FAULT_MOE_UNSENT,
	EPD_FAULT_MOE_FAILED_INPUT, /* a layout or `source_tokens` that a failed call has filled */
	EPD_FAULT_MOE_TWICE,	    /* -, the expert; `place` is the token */
	EPD_FAULT_BATCH_ITEM = 56,  /* its length, the longest allowed */
	EPD_FAULT_BATCH_NULL,	    /* the count of puts, - */
	EPD_FAULT_TEAM,		    /* its size, the wave's */
	EPD_FAULT_MOE_UNWRITTEN =
		48, /* the value awaited, that seen; `place` is the local expert */
	EPD_FAULT_MOE_SPLIT_NODE,
	EPD_FAULT_COLL_LOST = 64, /* 1 if it was lost before, -; `place` is the operation */
	EPD_FAULT_COLL_TERM,	  /* this rank's value, the peer's; `place` says of what */
	EPD_FAULT_COLL_PART,	  /* its rows, the buffer's; `place` is its first */
	EPD_FAULT_COLL_ARGUMENTS,
	EPD_FAULT_COLL_GIVEN_UP,  /* the peer has lost this rank; `place` is the operation */
	EPD_WAIT_MOE_SIGNAL = 96, /* this and the next: as EPD_WAIT_SIGNAL, but never a fault */
	EPD_WAIT_COLL_SIGNAL,
};

/* A fault or a long wait. `status` is written last; 0 means that the record is empty. */
struct epd_record {
	uint64_t status;
	uint64_t activity;
	uint64_t peer;
	uint64_t context;
	uint64_t place;
	uint64_t wanted;
	uint64_t found;
	uint64_t waited_ns;
};

/*
 * Only the daemon writes this page. Two arrays follow it, with a uint64_t for each rank: its
 * epd_rank_state, and the cause of that, as in proto/cause.h. The cause is written first.
 */
struct epd_status_page {
	uint64_t layout_version;
	uint64_t changes;	/* rises after a rank's state has changed */
	uint64_t report_wanted; /* rises when someone wants fresh counters */
	uint64_t nics_down;	/* a bit for each of the rank's NICs whose port is down now */
	uint64_t fatal_queue;	/* the latest that its NIC gave up on: peer << 32 | QPN, or 0 */
	uint64_t first_dead;	/* the rank that died or failed first, plus 1; or 0 */
	uint64_t evicted;	/* 1 if epctl has ended the job on this node */
	uint64_t first_cause;	/* that of `first_dead` */
};

/* In host memory, one for each MoE buffer and each communicator. */
struct epd_fault_page {
	struct epd_record first;
	uint64_t is_stopping; /* a kernel has failed, and traps once `may_stop` is set */
	uint64_t may_stop;    /* libepd has printed the fault, and passed it to the daemon */
};

/* Why a MoE buffer with shrink has masked a rank. */
enum epd_mask_cause {
	EPD_MASK_NONE,
	EPD_MASK_BY_PROGRAM, /* epd_moe_mask_set */
	EPD_MASK_DEAD,	     /* it has died, failed or left, or its node no longer answers */
	EPD_MASK_LATE,	     /* it was past the deadline */
	EPD_MASK_GIVEN_UP,   /* this rank was the late one, and that rank has masked it */
};

struct epd_set_report {
	struct epd_record fault; /* the first */
	struct epd_record waits[EPD_WAIT_SLOTS];
};

struct epd_peer_report {
	/* The status page's, as it bears on this rank's waits: see peer_state_get. */
	uint64_t state;
	uint64_t path;
	uint64_t messages;
	uint64_t bytes;
};

/* Bits of the fault word, the one word in host memory that a spinning kernel reads. */
enum {
	EPD_ALARM_DAEMON_LOST = 1,
	EPD_ALARM_PEER_GONE = 2,
	EPD_ALARM_INTERRUPTED = 4,
};

/* Bits of `own_losses`: what has happened to the rank itself, and is no peer's fault. */
enum {
	EPD_OWN_DAEMON_LOST = 1,
	EPD_OWN_PORT_DOWN = 2,
	EPD_OWN_EVICTED = 4,
};

/* Only the client writes this page. One epd_peer_report per rank follows it. */
struct epd_report_page {
	uint64_t fault_word;
	uint64_t report_given; /* the `report_wanted` that the counters answer */
	uint64_t own_losses;   /* written before the peers' states that follow from it */
	uint64_t host_ticks;   /* rises while the process runs. 0 if kernels stop when it does */
	uint64_t unused[4];
	struct epd_set_report sets[EPD_MAX_SETS];
};

#define EPD_STATUS_PAGE_BYTES(world)                                                               \
	(sizeof(struct epd_status_page) + 2 * (world) * sizeof(uint64_t))
#define EPD_STATUS_RANKS(page) ((uint64_t *)((page) + 1))
#define EPD_STATUS_CAUSES(page, world) (EPD_STATUS_RANKS(page) + (world))
#define EPD_REPORT_PAGE_BYTES(world)                                                               \
	(sizeof(struct epd_report_page) + (world) * sizeof(struct epd_peer_report))
#define EPD_REPORT_PEERS(page) ((struct epd_peer_report *)((page) + 1))

#define EPD_ASSERT_SIZE(type, bytes) static_assert(sizeof(struct type) == (bytes), #type " changed")
#define EPD_ASSERT_OFFSET(type, field, offset)                                                     \
	static_assert(offsetof(struct type, field) == (offset), #type "." #field " moved")

EPD_ASSERT_SIZE(epd_record, 64);
EPD_ASSERT_OFFSET(epd_record, peer, 16);
EPD_ASSERT_OFFSET(epd_record, wanted, 40);
EPD_ASSERT_SIZE(epd_status_page, 64);
EPD_ASSERT_OFFSET(epd_status_page, report_wanted, 16);
EPD_ASSERT_SIZE(epd_set_report, 512);
EPD_ASSERT_SIZE(epd_peer_report, 32);
EPD_ASSERT_SIZE(epd_report_page, 16448);
EPD_ASSERT_OFFSET(epd_report_page, fault_word, 0);
EPD_ASSERT_OFFSET(epd_report_page, sets, 64);

#endif
