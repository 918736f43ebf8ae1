#include "daemon/job/mailbox.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "proto/util/failure.h"
#include "proto/util/memfd.h"

/* A notice holds its cause in the low bits, then the state, and then the rank. */
enum {
	STATE_MASK = 0xf,
	RANK_SHIFT = CAUSE_BITS + 4,
};

static int place_senders(struct mailbox *mailbox)
{
	uint32_t next_word = mailbox->n_nodes;

	for (uint32_t rank = 0; rank < mailbox->world; rank++) {
		uint32_t node = mailbox->nodes[rank];

		if (node >= mailbox->n_nodes)
			return fail(EPD_ERR_INVALID, "rank %u is on node %u of %u", rank, node,
				    mailbox->n_nodes);
		if (!mailbox->from[node].n_ranks++)
			mailbox->from[node].first_rank = rank;
	}
	for (uint32_t node = 0; node < mailbox->n_nodes; node++) {
		if (!mailbox->from[node].n_ranks)
			return fail(EPD_ERR_INVALID, "node %u has no rank", node);
		mailbox->from[node].first_word = next_word;
		next_word += mailbox->from[node].n_ranks;
	}
	return 0;
}

static size_t stream_offset(size_t n_nodes, size_t world, size_t node)
{
	return (n_nodes + world) * sizeof(uint64_t) + node * sizeof(struct stream_area);
}

/*
 * Touches no page. A mailbox has up to 128 MiB, and is made on the loop before its tenant is
 * charged for it.
 */
static uint64_t *map_zeros(size_t bytes)
{
	void *zeros = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return zeros == MAP_FAILED ? NULL : zeros;
}

int mailbox_init(struct mailbox *mailbox, const uint32_t *nodes, uint32_t world, uint32_t n_nodes,
		 uint32_t own_node)
{
	/* The size is rounded up because a NIC pins whole pages. */
	size_t bytes = page_round_up(stream_offset(n_nodes, world, n_nodes));

	*mailbox = (struct mailbox){0};
	if (own_node >= n_nodes || n_nodes > world)
		return fail(EPD_ERR_INVALID, "there is no node %u of %u for %u ranks", own_node,
			    n_nodes, world);
	*mailbox = (struct mailbox){.words = map_zeros(bytes),
				    .bytes = bytes,
				    .world = world,
				    .n_nodes = n_nodes,
				    .own_node = own_node,
				    .nodes = calloc(world, sizeof(*nodes)),
				    .from = calloc(n_nodes, sizeof(struct sender))};
	if (!mailbox->words || !mailbox->nodes || !mailbox->from)
		return fail_no_memory();
	memcpy(mailbox->nodes, nodes, world * sizeof(*nodes));
	return place_senders(mailbox);
}

void mailbox_deinit(struct mailbox *mailbox)
{
	if (mailbox->words)
		munmap(mailbox->words, mailbox->bytes);
	free(mailbox->nodes);
	free(mailbox->from);
}

uint64_t mailbox_heartbeat_offset(const struct mailbox *mailbox)
{
	return mailbox->own_node * sizeof(uint64_t);
}

uint64_t mailbox_notice_offset(const struct mailbox *mailbox, uint32_t number)
{
	return ((uint64_t)mailbox->from[mailbox->own_node].first_word + number) * sizeof(uint64_t);
}

/* The result is never 0, since a rank that has ended is not in state EPD_RANK_ALIVE. */
uint64_t notice_encode(struct notice notice)
{
	return (uint64_t)notice.rank << RANK_SHIFT | (uint64_t)notice.state << CAUSE_BITS |
	       cause_encode(notice.cause);
}

uint64_t mailbox_stream_offset(const struct mailbox *mailbox, uint32_t node)
{
	return stream_offset(mailbox->n_nodes, mailbox->world, node);
}

struct stream_area *mailbox_stream_area(const struct mailbox *mailbox, uint32_t node)
{
	return (void *)((char *)mailbox->words + mailbox_stream_offset(mailbox, node));
}

bool mailbox_has_new_heartbeat(struct mailbox *mailbox, uint32_t node)
{
	uint64_t last = mailbox->from[node].last_heartbeat;

	mailbox->from[node].last_heartbeat = shared_load(&mailbox->words[node]);
	return mailbox->from[node].last_heartbeat != last;
}

bool mailbox_next_notice(struct mailbox *mailbox, uint32_t node, struct notice *notice)
{
	struct sender *sender = &mailbox->from[node];

	while (!mailbox_is_spent(mailbox, node)) {
		uint64_t word = shared_load(&mailbox->words[sender->first_word + sender->n_read]);
		uint32_t rank = (uint32_t)(word >> RANK_SHIFT),
			 state = word >> CAUSE_BITS & STATE_MASK;
		struct cause cause = cause_decode(word);

		if (!word)
			break;
		sender->n_read++;
		if (rank < mailbox->world && mailbox->nodes[rank] == node &&
		    cause_is_valid(cause, mailbox->world) &&
		    (state == EPD_RANK_LEFT || state == EPD_RANK_CUT_OFF ||
		     state_is_failure(state))) {
			*notice = (struct notice){rank, state, cause};
			return true;
		}
	}
	return false;
}

bool mailbox_is_spent(const struct mailbox *mailbox, uint32_t node)
{
	return mailbox->from[node].n_read == mailbox->from[node].n_ranks;
}
