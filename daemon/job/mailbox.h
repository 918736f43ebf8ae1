/*
 * The memory into which a job's other nodes write, over their control QPs. Every node lays its
 * mailbox out alike, in 64-bit words. With three nodes, of 2, 1 and 2 ranks:
 *
 *    heartbeats        notices of node 0  of node 1  of node 2
 *   +----+----+----+  +-------+-------+  +-------+  +-------+-------+
 *   | 0  | 1  | 2  |  | first | second|  | first |  | first | second|
 *   +----+----+----+  +-------+-------+  +-------+  +-------+-------+
 *
 *   node 2                                    node 0
 *   each period: write the time ------------> heartbeat 2 has changed: node 2 is alive
 *   a rank ends: write the next notice -----> the word is not 0: set that rank's state
 *
 *   a notice, from high bits to low:  rank | state (4 bits) | cause (CAUSE_BITS)
 *
 * A node has one notice word for each of its ranks, and fills them in the order in which its ranks
 * end. The writes may land in any order, and need no fence: no two notices share a word, and the
 * reader stops at the first that is still 0. No two heartbeats have the same value, so any change
 * counts.
 *
 * A struct stream_area for each node follows the notices.
 *
 * The job chooses whom its control QPs connect to, and that party can write anything here. So each
 * word is copied once, and the copy is checked.
 */
#ifndef EPD_DAEMON_JOB_MAILBOX_H
#define EPD_DAEMON_JOB_MAILBOX_H

#include <stdbool.h>

#include "proto/cause.h"

/* Says that a rank has ended, and why. */
struct notice {
	uint32_t rank;
	enum epd_rank_state state;
	struct cause cause;
};

enum {
	STREAM_CHUNK_BYTES = 4096 - sizeof(uint64_t) /* so that an area has two pages' bytes */
};

/* For the streams to and from one node; see stream.h. That node writes all but `outgoing`. */
struct stream_area {
	uint64_t sent;
	uint64_t taken;
	uint8_t incoming[STREAM_CHUNK_BYTES];
	uint8_t outgoing[STREAM_CHUNK_BYTES];
};

struct sender {
	uint32_t first_rank;
	uint32_t n_ranks;
	uint32_t first_word; /* of its notices */
	uint32_t n_read;
	uint64_t last_heartbeat;
};

struct mailbox {
	uint64_t *words;
	size_t bytes;
	uint32_t world;
	uint32_t n_nodes;
	uint32_t own_node;
	uint32_t *nodes;     /* by rank */
	struct sender *from; /* by node */
};

/* mailbox_deinit must follow, even on failure. */
int mailbox_init(struct mailbox *mailbox, const uint32_t *nodes, uint32_t world, uint32_t n_nodes,
		 uint32_t own_node);
void mailbox_deinit(struct mailbox *mailbox);

/* The offsets at which this node writes in the other nodes' mailboxes, and a notice's word. */
uint64_t mailbox_heartbeat_offset(const struct mailbox *mailbox);
uint64_t mailbox_notice_offset(const struct mailbox *mailbox, uint32_t number);
uint64_t notice_encode(struct notice notice);

/* Where every mailbox has its area for a node. */
uint64_t mailbox_stream_offset(const struct mailbox *mailbox, uint32_t node);
struct stream_area *mailbox_stream_area(const struct mailbox *mailbox, uint32_t node);

bool mailbox_has_new_heartbeat(struct mailbox *mailbox, uint32_t node);
/* Takes the node's next notice. It skips words that are no valid notice about that node's ranks. */
bool mailbox_next_notice(struct mailbox *mailbox, uint32_t node, struct notice *notice);
/* Whether the node has sent as many notices as it has ranks. */
bool mailbox_is_spent(const struct mailbox *mailbox, uint32_t node);

#endif
