/*
 * The frames of the TCP bootstrap, and their sending and receiving. A frame is a header and then a
 * body, in the hosts' byte order:
 *
 *	| kind: 4 bytes | status: 4 | bytes: 8 | body: `bytes` ... |
 */
#ifndef EPD_CLIENT_BOOTSTRAP_TCP_FRAME_H
#define EPD_CLIENT_BOOTSTRAP_TCP_FRAME_H

#include "libclient/bootstrap/tcp_handshake.h"
#include "libclient/peer_state.h"
#include "proto/util/clock.h"

/* Unlikely numbers, so that another protocol's bytes are not taken for a frame. */
enum tcp_kind {
	TCP_HELLO = 0x65706401, /* to rank 0: a tcp_hello */
	TCP_CHALLENGE,		/* from rank 0: a tcp_nonce */
	TCP_PROOF,		/* a tcp_proof */
	TCP_REFUSAL,		/* from rank 0: the header's status is a tcp_refusal */
	TCP_WELCOME,		/* from rank 0: the client is accepted as its rank */
	TCP_DATA,		/* one rank's part of a gather, or from rank 0 all parts */
	TCP_TIMED_OUT,		/* to rank 0: the timeout that has just passed, in ns */
	TCP_FAILURE,		/* from rank 0: the reason for the header's status */
	TCP_PARENT,		/* to rank 0: the sender's tcp_parent. See tcp_tree.h */
	TCP_RELAYED,		/* from rank 0: the tcp_parent that has all parts */
	TCP_RECEIVED,		/* to rank 0: they have come from there */
	TCP_RESEND,		/* to rank 0: they have not */
};

struct tcp_header {
	uint32_t kind;
	int32_t status;
	uint64_t bytes;
};

/* Who this rank is, and where and how long it waits for the others. */
struct tcp_rendezvous {
	struct tcp_address address;
	struct tcp_hello hello;
	uint64_t timeout_ns;
	const struct peer_states *states; /* for losses that close no connection */
};

/* How often a wait on a socket checks the peer states. A larger job's gathers take longer anyway.
 */
static inline uint64_t tcp_check_ns(const struct tcp_rendezvous *rendezvous)
{
	return 5 * NS_PER_MS + rendezvous->hello.world * (uint64_t)50 * NS_PER_US;
}

/* A frame that is being sent or received. */
struct tcp_frame {
	struct tcp_header header;
	size_t moved; /* of the header and the body together */
};

enum tcp_progress {
	TCP_DONE,
	TCP_PENDING,
	TCP_CLOSED,
};

/* Each call resumes the frame, and waits until `deadline`: a deadline_now() or TCP_NO_WAIT. */
#define TCP_NO_WAIT UINT64_C(0)
enum tcp_progress tcp_send(int fd, struct tcp_frame *frame, const void *body, uint64_t deadline);
enum tcp_progress tcp_receive_header(int fd, struct tcp_frame *frame, uint64_t deadline);
/* The caller has checked that `body` has room for the header's bytes. */
enum tcp_progress tcp_receive_body(int fd, struct tcp_frame *frame, void *body, uint64_t deadline);

/* Receives a header and its body. A frame of another kind or size returns TCP_CLOSED. */
enum tcp_progress tcp_receive(int fd, struct tcp_frame *frame, enum tcp_kind kind, void *body,
			      size_t bytes, uint64_t deadline);

/*
 * Sends a frame that fits the socket's buffer, without waiting. The next receive shows a failure.
 */
void tcp_send_short(int fd, struct tcp_header header, const void *body);
/* Sends TCP_FAILURE, with failure_text() as its body. */
void tcp_send_failure(int fd, int status);

static inline bool tcp_header_is(const struct tcp_frame *frame, enum tcp_kind kind, size_t bytes)
{
	return frame->header.kind == kind && frame->header.bytes == bytes;
}

#endif
