/* Framing: one packet on a SOCK_SEQPACKET socket is one protobuf message with its fds. */
#ifndef EPD_PROTO_PACKET_H
#define EPD_PROTO_PACKET_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/un.h>

#include "control.pb-c.h"

#define PROTOCOL_VERSION 3
#define DEFAULT_SOCKET_PATH "/run/epd/epd.sock"

enum {
	PACKET_MAX_BYTES = 64 << 10, /* larger messages travel in a memfd */
	PACKET_MAX_FDS = 128,
	KERNEL_MAX_FDS = 253, /* in one packet, whatever its sender is asked to keep to */
	REQUEST_MAX_BYTES = 4 << 20,
	REPLY_MAX_BYTES = 256 << 20,
	GATHER_MAX_BYTES = 1 << 20,
	GATHERED_MAX_BYTES = 64 << 20,
	EXCHANGE_ITEM_MAX_BYTES = 2 << 20,
	N_AREAS = WIRE__AREA_KIND__DOORBELL_RECORDS + 1,
	N_SETUP_PHASES = WIRE__SETUP_PHASE__CONNECT + 1,
	RING_MAX_SLOTS = 1024, /* in one dump */
	NOTE_MAX_BYTES = 512,
	JOB_SECRET_BYTES = 16,
	HEAP_HANDLE_MAX_BYTES = 128,
	MAX_DAEMONS = 16, /* on one socket: the serving one, and those that it has replaced */
	VERSION_TEXT_BYTES = 32,
};

/*
 * A replaced daemon's answer to a request that is for the serving one. The client connects again,
 * at most MAX_RECONNECTS times. No public call returns it. A replaced daemon that ends also sends
 * it, unasked, to its idle clients.
 */
enum {
	STATUS_REPLACED = -EREMCHG,
	MAX_RECONNECTS = 8,
};

#define fail_replaced() fail(STATUS_REPLACED, "the daemon is being replaced again and again")

/*
 * A node id's low bits are its generation. A daemon that replaces another keeps the other bits, its
 * lineage, by which ranks can tell two daemons of one socket from two nodes.
 */
#define NODE_GENERATION_MASK UINT64_C(0xffff)

static inline uint64_t node_lineage(uint64_t node)
{
	return node & ~NODE_GENERATION_MASK;
}

static inline uint64_t node_next_generation(uint64_t node)
{
	return node_lineage(node) | ((node + 1) & NODE_GENERATION_MASK);
}

struct packet {
	Wire__Packet *message;
	int fds[KERNEL_MAX_FDS];
	size_t n_fds;
	bool has_spill; /* the memfd of a large message follows those */
};

/* Starts a Packet whose body is `pointer`, as in PACKET_OF(HELLO, hello, &hello). */
#define PACKET_OF(CASE, field, pointer)                                                            \
	((Wire__Packet){.base = PROTOBUF_C_MESSAGE_INIT(&wire__packet__descriptor),                \
			.body_case = WIRE__PACKET__BODY_##CASE,                                    \
			.field = (pointer)})

/* EPD_SOCKET, or the default. */
const char *socket_path_default(void);
int socket_address(const char *path, struct sockaddr_un *address);

/* Both ends make this check, so that neither rests on the other's. */
int versions_check(const Wire__Hello *client, const Wire__Welcome *daemon);

/*
 * Neither blocks. Each gives EPD_PENDING if the socket is not ready, and EPD_ERR_DAEMON_LOST if
 * the other end, whoever that is, has closed it.
 */
int packet_send(int socket, const Wire__Packet *message, const int *fds, size_t n_fds);
int packet_receive(int socket, size_t max_bytes, struct packet *packet);
/* As packet_receive, but it closes no fd, and the packet must be released even on failure. */
int packet_take(int socket, size_t max_bytes, struct packet *packet);

/* Returns 0 if the reply is the expected one, and else the daemon's failure or a protocol error. */
int packet_check_reply(const Wire__Packet *reply, Wire__Packet__BodyCase expected);

/* The fd at `position`, which stays the packet's; or -1. */
int packet_fd(const struct packet *packet, size_t position);
/* Makes all of its fds the caller's. */
void packet_keep_fds(struct packet *packet);
void packet_release(struct packet *packet);

#endif
