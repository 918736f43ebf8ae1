/* A victim's requests against a flood of costly ones. */
#include <fcntl.h>
#include <stdio.h>

#include <epd/proto/layout.h>

#include "tests/trust/calls.h"

enum {
	FLOODERS = 64,
	SET_QUEUES = 16384, /* so many that creating them takes any machine over 0.5 ms */
	ATTEMPTS = 5,
	ASKERS = 16,
	FLOOD_REQUESTS = 400, /* well over a tenant's burst */
};

static Wire__Empty nothing = WIRE__EMPTY__INIT;
#define GET_STATUS PACKET_OF(GET_STATUS, get_status, &nothing)

static struct raw_client victim, flooders[FLOODERS];

static Wire__CreateQueues set_of(uint32_t queues)
{
	static uint32_t only_rank;
	Wire__CreateQueues request = WIRE__CREATE_QUEUES__INIT;

	request.depth = EPD_MIN_DEPTH;
	request.contexts = queues;
	request.peers = &only_rank;
	request.n_peers = 1;
	return request;
}

static void flooders_join(int count)
{
	int heap = raw_memfd(1, F_SEAL_SHRINK);

	for (int n = 0; n < count; n++) {
		call_connect(&flooders[n]);
		CHECK_DONE(call_join(&flooders[n], 0, 1, (uint8_t)n, heap));
		CHECK_DONE(call_open(&flooders[n]));
	}
}

/* The victim is root, so the queues that it sees tell how many of the flood came before it. */
static uint64_t flooders_served_first(void)
{
	Wire__CreateQueues request = set_of(SET_QUEUES);
	struct packet reply;
	uint64_t served;
	int status;

	AWAIT(!call_count_queues(&victim));
	/* Last, or the victim's socket could still be at the head of epoll's list. */
	flooders_join(FLOODERS);
	daemon_stall();
	for (int n = 0; n < FLOODERS; n++)
		send_only(&flooders[n], RAW_CREATE_SET(&request));
	send_only(&victim, GET_STATUS);
	daemon_resume();
	AWAIT((status = packet_receive(victim.connection.socket, REPLY_MAX_BYTES, &reply)) !=
	      EPD_PENDING);
	CHECK_DONE(status);
	served = reply.message->daemon_status->queues / SET_QUEUES;
	packet_release(&reply);
	/* The flood is real: it goes on. */
	AWAIT(call_count_queues(&victim));
	for (int n = 0; n < FLOODERS; n++)
		connection_close(&flooders[n].connection);
	fprintf(stderr, "%ju of the flood were served first\n", (uintmax_t)served);
	return served;
}

/*
 * Served in order, all of the flood would come first, every time. It gets several attempts since
 * the victim too must rest, if the daemon was preempted while it served the victim.
 */
CASE(requests_of_another_tenant)
{
	call_connect(&victim);
	connect_as((uid_t)case_setting("TEST_FLOOD_UID", 0));
	for (int attempt = 1; flooders_served_first() > FLOODERS / 2; attempt++)
		CHECK(attempt < ATTEMPTS);
}

/* Each flooder that has its answer asks again. Gives their number. */
static int flood_on(void)
{
	int answered = 0;

	for (int n = 0; n < ASKERS; n++) {
		if (!take_reply(&flooders[n]))
			continue;
		send_only(&flooders[n], GET_STATUS);
		answered++;
	}
	return answered;
}

/*
 * Each status surveys a large set. One thread is both sides, so the flood gains nothing when the
 * victim is preempted. A flooder may have a reply unread, a request that is polled together with
 * the victim's, and one that is answered between the two looks of a round.
 */
CASE(requests_of_the_same_tenant)
{
	uint32_t queues = (uint32_t)case_setting("TEST_QUEUES", SET_QUEUES);

	flooders_join(ASKERS + 1);
	CHECK_DONE(call_create(&flooders[ASKERS], set_of(queues), NULL));
	call_connect(&victim);
	for (int n = 0; n < ASKERS; n++)
		send_only(&flooders[n], GET_STATUS);
	for (int total = 0; total < FLOOD_REQUESTS;) {
		int overtaken = 0;

		send_only(&victim, GET_STATUS);
		do {
			clock_sleep(10 * NS_PER_US);
			overtaken += flood_on();
			CHECK(overtaken <= 3 * ASKERS);
		} while (!take_reply(&victim));
		total += overtaken;
	}
}
