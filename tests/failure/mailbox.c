/* A node's heartbeats and notices carry no fence, so they must be read right in any order. */
#include <sys/mman.h>

#include "daemon/job/mailbox.h"
#include "proto/util/memfd.h"
#include "tests/support/case.h"

enum {
	WORLD = 4,
	NOTICES = 3, /* the ranks of node 1 */
};

static struct mailbox sender, reader;

static void open_mailboxes(void)
{
	static const uint32_t nodes[WORLD] = {0, 1, 1, 1};

	CHECK(!mailbox_init(&reader, nodes, WORLD, 2, 0));
	CHECK(!mailbox_init(&sender, nodes, WORLD, 2, 1));
}

static void close_mailboxes(void)
{
	mailbox_deinit(&reader);
	mailbox_deinit(&sender);
}

static void land(uint64_t offset, uint64_t value)
{
	reader.words[offset / sizeof(uint64_t)] = value;
}

CASE(notices_are_read_in_the_order_that_they_were_sent)
{
	static const uint32_t orders[][NOTICES] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
						   {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

	for (size_t order = 0; order < sizeof(orders) / sizeof(orders[0]); order++) {
		uint32_t heard = 0;
		struct notice notice;

		open_mailboxes();
		for (size_t i = 0; i < NOTICES; i++) {
			uint32_t number = orders[order][i];

			land(mailbox_notice_offset(&sender, number),
			     notice_encode((struct notice){number + 1, EPD_RANK_DIED,
							   cause_in_itself(1, EPD_RANK_DIED)}));
			while (mailbox_next_notice(&reader, 1, &notice))
				CHECK_EQUAL(notice.rank, ++heard);
		}
		CHECK_EQUAL(heard, NOTICES);
		close_mailboxes();
	}
}

CASE(a_heartbeat_that_was_overtaken_still_counts)
{
	open_mailboxes();
	for (uint64_t heartbeat = 2; heartbeat; heartbeat--) {
		land(mailbox_heartbeat_offset(&sender), heartbeat);
		CHECK(mailbox_has_new_heartbeat(&reader, 1));
		CHECK(!mailbox_has_new_heartbeat(&reader, 1));
	}
	close_mailboxes();
}

CASE(a_new_mailbox_takes_no_memory)
{
	unsigned char is_resident;

	open_mailboxes();
	for (size_t at = 0; at < reader.bytes; at += page_round_up(1)) {
		CHECK(!mincore((char *)reader.words + at, 1, &is_resident));
		CHECK_EQUAL(is_resident & 1, 0);
	}
	close_mailboxes();
}
