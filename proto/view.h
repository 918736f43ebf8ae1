/*
 * What libepd builds for kernels: the view that they take by value, and the state behind it.
 * That state lives in the kernels' own memory; the daemon never sees it.
 */
#ifndef EPD_PROTO_VIEW_H
#define EPD_PROTO_VIEW_H

#include <epd/proto/layout.h>

enum {
	EPD_LINE_BYTES = 128,	 /* a GPU's cache line, and the pair that a CPU prefetches */
	EPD_MARKS_PER_WORD = 32, /* low half: ready marks. High half: where the lock lies */
	EPD_MARK_SCAN_WORDS = 4, /* read at once, so a queue has at least this many */
	EPD_MAX_BLOCK_CONTEXTS = 1024,
};

#define EPD_MARK_WORDS(depth)                                                                      \
	((depth) / EPD_MARKS_PER_WORD > EPD_MARK_SCAN_WORDS ? (depth) / EPD_MARKS_PER_WORD         \
							    : (uint32_t)EPD_MARK_SCAN_WORDS)
#define EPD_MARK_WORD(index, depth) ((index) / EPD_MARKS_PER_WORD & (EPD_MARK_WORDS(depth) - 1))
#define EPD_LOCK_BIT(index) (1ULL << (EPD_MARKS_PER_WORD + (index) % EPD_MARKS_PER_WORD))

/*
 * The slots that are complete, and the position of the next CQE, in one word so that they always
 * belong together. Of a position only the slot and the owner bit matter.
 */
#define EPD_CQ_CURSOR(completed, position, depth)                                                  \
	((completed) * 2 * (depth) + ((position) & (2 * (depth) - 1)))

#define EPD_OWN_LINE __attribute__((aligned(EPD_LINE_BYTES)))

/*
 * The way to one peer in one context. Indices count slots since the queue began, and never wrap.
 * A GPU fetches 32 bytes at a time, and again after each acquire, so the constants are grouped by
 * the step that needs them.
 */
struct epd_queue {
	uint64_t *ring; /* NULL if this peer needs no queue */
	uint64_t *marks;
	uint32_t qpn;
	uint16_t path;	      /* of puts, gets and signals */
	uint8_t queue_path;   /* of the ring, which on `store` serves atomics alone */
	uint8_t signal_fence; /* EPD_WQE_ORDERED, or 0 if the NICs have said that they keep order */
	uint32_t heap_key;    /* the peer's */
	uint32_t local_heap_key;

	uint64_t *completions;
	struct epd_queue *loopback; /* through the same NIC, if what that writes needs a flush */
	char *peer_heap;	    /* `store` only */
	int32_t peer;
	uint16_t nic;
	uint16_t has_atomics;

	uint64_t *doorbell;	     /* the 64-bit index that the daemon reads */
	uint64_t *doorbell_record;   /* `direct` only */
	uint64_t *doorbell_register; /* `direct` only */
	uint64_t *results;	     /* where atomics return their old values */
	uint32_t results_key;
	uint32_t flushes_signals;

	uint64_t reserved EPD_OWN_LINE;
	uint64_t
		unsignaled; /* WQEs so far that ask for no CQE; counted before they are published */

	uint64_t ready EPD_OWN_LINE;
	uint64_t lock_left_at; /* a hint: the lock was left on this slot, with all before it rung */
	uint64_t holders_bytes; /* adds to `bytes`; written only under the lock */
	uint64_t doorbells;	/* rung so far; also written only under the lock */
	uint64_t completed __attribute__((aligned(64))); /* apart, so that it can stay cached */
	uint64_t failure;				 /* an epd_status; once set, it stays */
	uint64_t syndrome;				 /* of the CQE behind that, if any */
	uint64_t cq_cursor; /* an EPD_CQ_CURSOR, which rises with `completed` */

	uint64_t bytes EPD_OWN_LINE;
	uint64_t stores;   /* operations that took no slot */
	uint64_t polling;  /* held by the one writer that reads CQEs for all who wait for room */
	uint64_t has_read; /* a get was posted at some time */
	uint64_t flushed;  /* what the slots below this index fetched is visible */
};

/* Registered memory outside the heap. A length of 0 marks a free entry. */
struct epd_region_entry {
	uint64_t start;
	uint64_t length;
	uint64_t offset; /* of `start` in what the keys cover */
	uint64_t keys[EPD_MAX_NICS];
};

/* Where the faults of a set, a MoE buffer or a communicator go. A set uses only the first two. */
struct epd_faults {
	struct epd_record *first;     /* in host memory */
	uint64_t recorded;	      /* taken by the one thread that writes `first` */
	struct epd_fault_page *stops; /* NULL if a failed call lets its stream go on */
	uint64_t call_failed;	      /* then this tells the next kernel to fill its outputs */
};

/* What the contexts of one set have in common. */
struct epd_set_state {
	struct epd_report_page *report;
	struct epd_set_report *set_report;
	uint64_t barrier_offset; /* of one signal per rank, past the end of the user's heap */

	uint64_t fault_word EPD_OWN_LINE; /* the latest copy of the report page's */
	uint64_t next_fault_read_ns;
	uint64_t wait_slots_taken;
	uint64_t barriers;
	struct epd_faults faults;
	uint64_t host_ticks;  /* the latest copy of the report page's */
	uint64_t host_ran_ns; /* when the process was last known to run */

	uint64_t block_contexts_taken[EPD_MAX_BLOCK_CONTEXTS / 64] EPD_OWN_LINE;
	uint64_t result_slots_taken[EPD_RESULT_SLOTS / 64];

	uint64_t regions_used;
	struct epd_region_entry regions[EPD_MAX_REGIONS];
};

/* Who makes a call together, or who owns a context. */
enum epd_group {
	EPD_THREAD,
	EPD_WAVE,
	EPD_BLOCK,
	EPD_ANYONE, /* as an owner only */
};

/*
 * One context. Kernels may read the first five fields, and set `timeout_ns` and `unrecorded` in
 * their copy.
 */
struct epd_view {
	int32_t rank;
	int32_t world;
	char *heap;
	uint64_t heap_size;
	uint64_t timeout_ns;

	uint32_t layout_version;  /* stays at this offset in every version */
	uint32_t owner;		  /* an epd_group */
	struct epd_queue *queues; /* this context's, by rank */
	struct epd_set_state *state;
	uint32_t context; /* 0 is the shared one; then come the block pool and the explicit ones */
	uint16_t block_contexts;
	uint16_t explicit_contexts;
	uint32_t depth;
	uint16_t atomics_by_store;
	uint16_t unrecorded; /* if not 0, a call that fails leaves no record: the caller copes */
	struct epd_faults *faults;
};

EPD_ASSERT_SIZE(epd_queue, 512);
EPD_ASSERT_OFFSET(epd_queue, qpn, 16);
EPD_ASSERT_OFFSET(epd_queue, completions, 32);
EPD_ASSERT_OFFSET(epd_queue, doorbell, 64);
EPD_ASSERT_OFFSET(epd_queue, reserved, 128);
EPD_ASSERT_OFFSET(epd_queue, ready, 256);
EPD_ASSERT_OFFSET(epd_queue, bytes, 384);
EPD_ASSERT_SIZE(epd_set_state, 18560);
EPD_ASSERT_OFFSET(epd_set_state, fault_word, 128);
EPD_ASSERT_OFFSET(epd_set_state, regions, 520);
EPD_ASSERT_SIZE(epd_view, 80);
EPD_ASSERT_OFFSET(epd_view, layout_version, 32);
EPD_ASSERT_OFFSET(epd_view, queues, 40);

#endif
