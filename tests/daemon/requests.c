/* Well-formed requests that ask for the wrong thing: each is refused, and the client stays. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <epd/proto/layout.h>

#include "tests/rigs/raw/queues.h"

enum {
	HUGE_PAGE_BYTES = 2 << 20
};

static struct raw_client client;

/* Sends a join that is valid but for `change`. */
#define CHECK_JOIN(change, fd, status, words)                                                      \
	do {                                                                                       \
		struct raw_join request;                                                           \
                                                                                                   \
		raw_join_init(&request, 0, 1);                                                     \
		(change);                                                                          \
		CHECK_ANSWER(raw_join_send(&client, &request, fd), status, words);                 \
	} while (0)

CASE(a_join_is_checked)
{
	int heap = raw_memfd(RAW_HEAP_BYTES, F_SEAL_SHRINK);
	char long_name[EPD_MAX_NAME_BYTES + 2] = "";
	struct raw_client first;

	memset(long_name, 'n', sizeof(long_name) - 1);
	raw_join(&first, 1, 1);
	raw_connect(&client);
	CHECK_ANSWER(raw_leave(&client), EPD_ERR_INVALID, "join one first");
	CHECK_JOIN(request.join.heap = NULL, -1, EPD_ERR_INVALID, "needs a heap");
	CHECK_JOIN(request.join.secret.len = 1, heap, EPD_ERR_INVALID, "a secret of 16 bytes");
	CHECK_JOIN(request.heap.rank = 2, heap, EPD_ERR_INVALID, "no rank 2 of 2");
	CHECK_JOIN(request.join.world = EPD_MAX_RANKS + 1, heap, EPD_ERR_INVALID, "at most 16384");
	CHECK_JOIN(request.join.name = long_name, heap, EPD_ERR_INVALID, "at most 128 bytes");
	CHECK_JOIN(request.heap.has_fd = false, -1, EPD_ERR_INVALID, "must be a memfd");
	CHECK_JOIN(request.heap.length++, heap, EPD_ERR_RANGE, "not in a memfd of");
	CHECK_JOIN(request.heap.length = 1, raw_memfd(1, 0), EPD_ERR_INVALID, "F_SEAL_SHRINK");
	CHECK_JOIN(request.join.world = 3, heap, EPD_ERR_MISMATCH, "3 ranks, but it has 2");
	CHECK_JOIN(request.heap.rank = 1, heap, EPD_ERR_RANK_TAKEN, "rank 1 has joined before");
	/* Held by the daemon, it would keep the connection open after the client's death. */
	CHECK_JOIN(request.heap.kind = WIRE__HEAP_KIND__DEVICE, client.connection.socket,
		   EPD_ERR_INVALID, "cannot be a socket");
	CHECK_JOIN(request.heap.rank = 0, heap, 0, "");
	CHECK_JOIN(request.heap.rank = 0, heap, EPD_ERR_INVALID, "in a job already");
	CHECK_DONE(raw_leave(&client));
	CHECK_JOIN(request.heap.rank = 0, heap, EPD_ERR_RANK_TAKEN, "rank 0 has joined before");
}

CASE(a_region_is_checked)
{
	size_t page = page_round_up(1);
	int fd = raw_memfd(2 * page, F_SEAL_SHRINK);
	int huge = memfd_create("test", MFD_HUGETLB | MFD_ALLOW_SEALING);
	struct raw_region added;

	raw_join(&client, 0, 1);
	CHECK_ANSWER(raw_add_region(&client, raw_memfd(1, 0), 0, 1, &added), EPD_ERR_INVALID,
		     "sealed");
	CHECK_ANSWER(raw_add_region(&client, fd, 0, 0, &added), EPD_ERR_RANGE, "0 bytes");
	CHECK_ANSWER(raw_add_region(&client, fd, page, page + 1, &added), EPD_ERR_RANGE, "not in");
	CHECK_ANSWER(raw_add_region(&client, fd, -page, 2 * page, &added), EPD_ERR_RANGE, "not in");
	CHECK_ANSWER(raw_add_region(&client, fd, 1, 1, &added), EPD_ERR_INVALID, "page size");
	/* Not every kernel has huge pages of this size. */
	if (huge >= 0 && !ftruncate(huge, HUGE_PAGE_BYTES) &&
	    !fcntl(huge, F_ADD_SEALS, F_SEAL_SHRINK))
		CHECK_ANSWER(raw_add_region(&client, huge, 0, 1, &added), EPD_ERR_INVALID,
			     "MFD_HUGETLB");
	CHECK_ANSWER(raw_remove_region(&client, 0), EPD_ERR_INVALID, "no region 0");
	CHECK_ANSWER(raw_remove_region(&client, EPD_MAX_REGIONS), EPD_ERR_INVALID, "no region 64");
	for (int i = 0; i < EPD_MAX_REGIONS; i++)
		CHECK_DONE(raw_add_region(&client, fd, page, page, &added));
	CHECK_ANSWER(raw_add_region(&client, fd, 0, 1, &added), EPD_ERR_LIMIT,
		     "at most 64 regions");
}

static int create(uint32_t id, uint32_t depth, uint32_t contexts, uint32_t peer)
{
	Wire__CreateQueues request = WIRE__CREATE_QUEUES__INIT;

	request.id = id;
	request.depth = depth;
	request.contexts = contexts;
	request.peers = &peer;
	request.n_peers = 1;
	return raw_call(&client, RAW_CREATE_SET(&request), -1);
}

CASE(a_set_of_queues_is_checked)
{
	struct raw_set set;

	raw_join(&client, 0, 1);
	raw_set_create(&client, &set);
	CHECK_ANSWER(create(0, 2, 1, 1), EPD_ERR_INVALID, "set id 0 is taken");
	CHECK_ANSWER(create(EPD_MAX_SETS, 2, 1, 1), EPD_ERR_INVALID, "not below 32");
	CHECK_ANSWER(create(1, 0, 1, 1), EPD_ERR_INVALID, "power of two");
	CHECK_ANSWER(create(1, 6, 1, 1), EPD_ERR_INVALID, "power of two");
	CHECK_ANSWER(create(1, 2 * EPD_MAX_DEPTH, 1, 1), EPD_ERR_INVALID, "power of two");
	CHECK_ANSWER(create(1, 2, 0, 1), EPD_ERR_LIMIT, "queues, not 0");
	CHECK_ANSWER(create(1, 2, UINT32_MAX, 1), EPD_ERR_LIMIT, "1 to 65536 queues");
	CHECK_ANSWER(create(1, EPD_MAX_DEPTH, EPD_MAX_SET_QUEUES, 1), EPD_ERR_LIMIT,
		     "smaller depth");
	CHECK_ANSWER(create(1, 2, 1, 2), EPD_ERR_INVALID, "no rank 2 in a job of 2");
	CHECK_ANSWER(raw_set_destroy(&client, 1), EPD_ERR_INVALID, "no set");
	CHECK_ANSWER(raw_set_destroy(&client, UINT32_MAX), EPD_ERR_INVALID, "no set");
	CHECK_ANSWER(raw_set_connect(&client, set.qpns, 1), EPD_ERR_INVALID, "with 32 addresses");
	CHECK_ANSWER(raw_set_connect(&client, set.qpns, RAW_QUEUES), EPD_ERR_INVALID, "no queue");
	CHECK_DONE(raw_set_destroy(&client, 0));
}

CASE(a_set_names_each_nic_once)
{
	Wire__CreateQueues queues = WIRE__CREATE_QUEUES__INIT, *twice[] = {&queues, &queues};
	Wire__CreateSet set = WIRE__CREATE_SET__INIT;
	uint32_t peer = 1;

	queues.depth = queues.contexts = 2;
	queues.peers = &peer;
	queues.n_peers = 1;
	set.nics = twice;
	raw_join(&client, 0, 1);
	CHECK_ANSWER(raw_call(&client, PACKET_OF(CREATE_SET, create_set, &set), -1),
		     EPD_ERR_INVALID, "at least one NIC");
	set.n_nics = 2;
	CHECK_ANSWER(raw_call(&client, PACKET_OF(CREATE_SET, create_set, &set), -1),
		     EPD_ERR_INVALID, "NIC 0 twice");
}

/* An item is a rank and a value. */
static int send_item(uint64_t exchange, uint32_t item_bytes, uint32_t target, uint32_t value)
{
	Wire__SendItems request = WIRE__SEND_ITEMS__INIT;
	uint32_t item[] = {target, value};

	request.exchange = exchange;
	request.item_bytes = item_bytes;
	request.items = (ProtobufCBinaryData){sizeof(item), (uint8_t *)item};
	return raw_call(&client, PACKET_OF(SEND_ITEMS, send_items, &request), -1);
}

/* Gives the only item as one word, or 0 if there is none, or the status. */
static int64_t receive_item(struct raw_client *rank, uint64_t exchange)
{
	Wire__ReceiveItems request = WIRE__RECEIVE_ITEMS__INIT;
	struct packet reply;
	int64_t item = 0;

	request.exchange = exchange;
	TRY(connection_call(&rank->connection, &PACKET_OF(RECEIVE_ITEMS, receive_items, &request),
			    -1, WIRE__PACKET__BODY_ITEMS, &reply));
	if (reply.message->items->items.len) {
		CHECK_EQUAL(reply.message->items->items.len, sizeof(item));
		memcpy(&item, reply.message->items->items.data, sizeof(item));
	}
	packet_release(&reply);
	return item;
}

CASE(items_reach_their_target_in_their_exchange)
{
	struct raw_client target, stranger;

	raw_join(&client, 1, 1);
	raw_join(&target, 0, 1);
	raw_join(&stranger, 0, 2);
	CHECK_ANSWER(send_item(1, 0, 0, 0), EPD_ERR_INVALID, "not 0 of 8");
	CHECK_ANSWER(send_item(1, 5, 0, 0), EPD_ERR_INVALID, "not 5 of 8");
	CHECK_ANSWER(send_item(1, 8, 2, 0), EPD_ERR_INVALID, "no rank 2");
	for (uint32_t exchange = 1; exchange <= 3; exchange++)
		CHECK_DONE(send_item(exchange, 8, 0, 10 * exchange));
	CHECK_ANSWER((int)receive_item(&target, 1), EPD_ERR_INVALID, "exchange 1 is over");
	CHECK_EQUAL(receive_item(&stranger, 2), 0);
	CHECK_EQUAL(receive_item(&target, 2), 20ULL << 32 | client.rank);
	CHECK_EQUAL(receive_item(&target, 2), 0);
	CHECK_EQUAL(receive_item(&target, 3), 30ULL << 32 | client.rank);
}

CASE(an_inbox_is_limited_whatever_the_quota)
{
	Wire__SendItems request = WIRE__SEND_ITEMS__INIT;
	static uint8_t item[EXCHANGE_ITEM_MAX_BYTES];

	request.exchange = 1;
	request.item_bytes = sizeof(item);
	request.items = (ProtobufCBinaryData){sizeof(item), item};
	raw_join(&client, 0, 1);
	for (size_t sent = 0; sent <= REQUEST_MAX_BYTES; sent += sizeof(item))
		CHECK_DONE(raw_call(&client, PACKET_OF(SEND_ITEMS, send_items, &request), -1));
	CHECK_ANSWER((int)receive_item(&client, 1), EPD_ERR_LIMIT, "at most 4 MiB");
	CHECK_DONE(send_item(2, 8, 0, 1));
	CHECK_EQUAL(receive_item(&client, 2), 1ULL << 32);
}

static size_t neighbours_of(struct raw_client *rank)
{
	Wire__GetHeaps request = WIRE__GET_HEAPS__INIT;
	struct packet reply;
	size_t count;

	CHECK_DONE(connection_call(&rank->connection, &PACKET_OF(GET_HEAPS, get_heaps, &request),
				   -1, WIRE__PACKET__BODY_HEAPS, &reply));
	count = reply.message->heaps->n_heaps;
	packet_release(&reply);
	return count;
}

CASE(a_wrong_secret_never_merges)
{
	struct raw_job job;
	struct raw_set set;

	raw_job_start(&job, 1);
	raw_join(&client, 1, 2);
	CHECK_EQUAL(neighbours_of(&job.sender), 1);
	CHECK_EQUAL(neighbours_of(&client), 0);
	raw_set_create(&client, &set);
	CHECK_ANSWER(raw_set_connect(&client, job.out.qpns, RAW_QUEUES), EPD_ERR_INVALID,
		     "rank 0 of this job has no queue");
	CHECK_ANSWER(raw_set_connect(&job.target, job.out.qpns, RAW_QUEUES), EPD_ERR_INVALID,
		     "connected once");
}

static void check_size_is_sealed(int fd)
{
	CHECK(ftruncate(fd, 0) && errno == EPERM);
	CHECK(ftruncate(fd, RAW_HEAP_BYTES) && errno == EPERM);
	CHECK(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) && errno == EPERM);
}

CASE(what_the_daemon_exports_is_sealed)
{
	struct mapping page;
	struct raw_set set;

	raw_join(&client, 0, 1);
	raw_set_create(&client, &set);
	check_size_is_sealed(set.arena_fd);
	check_size_is_sealed(client.report_fd);
	check_size_is_sealed(client.status_fd);
	CHECK(shared_map(client.status_fd, 0, 1, SHARED_WRITE, &page));
	CHECK(write(client.status_fd, "", 1) < 0 && errno == EPERM);
	CHECK_DONE(shared_map(client.status_fd, 0, 1, SHARED_READ, &page));
	CHECK(mprotect(page.address, 1, PROT_WRITE));
}

CASE(the_status_page_tells_leaving_from_dying)
{
	for (enum epd_rank_state state = EPD_RANK_LEFT; state <= EPD_RANK_DIED; state++) {
		const struct epd_status_page *status;
		struct raw_client other;
		struct mapping page;

		raw_join(&client, 0, (uint8_t)state);
		raw_join(&other, 1, (uint8_t)state);
		CHECK_DONE(shared_map(client.status_fd, 0, 1, SHARED_READ, &page));
		status = page.address;
		if (state == EPD_RANK_LEFT)
			CHECK_DONE(raw_leave(&other));
		connection_close(&other.connection);
		AWAIT(shared_load(&status->changes));
		CHECK_EQUAL(EPD_STATUS_RANKS(status)[0], EPD_RANK_ALIVE);
		CHECK_EQUAL(EPD_STATUS_RANKS(status)[1], state);
	}
}

static int arrive(const char *name, uint32_t rank, uint32_t world)
{
	Wire__Arrive request = WIRE__ARRIVE__INIT;

	request.name = (char *)name;
	request.rank = rank;
	request.world = world;
	return raw_call(&client, PACKET_OF(ARRIVE, arrive, &request), -1);
}

CASE(an_arrival_is_checked)
{
	char long_name[EPD_MAX_NAME_BYTES + 2] = "";

	memset(long_name, 'n', sizeof(long_name) - 1);
	raw_connect(&client);
	CHECK_ANSWER(arrive("train", 2, 2), EPD_ERR_INVALID, "one of at most 16384 ranks");
	CHECK_ANSWER(arrive("train", 0, EPD_MAX_RANKS + 1), EPD_ERR_INVALID, "at most 16384");
	CHECK_ANSWER(arrive(long_name, 0, 2), EPD_ERR_INVALID, "at most 128 bytes");
	CHECK_ANSWER(arrive("train", 0, 2), 0, "");
	CHECK_ANSWER(arrive("train", 1, 2), EPD_ERR_INVALID, "named its job already");
}
