#include "libclient/bootstrap/tcp_client.h"

#include <stdio.h>

#include "libclient/peer_state.h"
#include "proto/util/deadline.h"
#include "proto/util/failure.h"

#define FIRST_RETRY_NS NS_PER_MS
#define LONGEST_RETRY_NS (50 * NS_PER_MS)
/* The time that the root has, after a TCP_TIMED_OUT, to say which ranks are missing. */
#define ROOT_REPLY_NS (3 * NS_PER_S)
/*
 * How long a wait goes on after a rank has died. It may have exited as soon as it had its result,
 * while ours is still on the way.
 */
#define REPLY_GRACE_NS NS_PER_S

/* Returns the root's error if the frame is a TCP_FAILURE, and else 0. */
static int adopt_failure(int fd, struct tcp_frame *frame, uint64_t deadline)
{
	char reason[FAILURE_TEXT_BYTES] = "";

	if (frame->header.kind != TCP_FAILURE || frame->header.status >= 0 ||
	    frame->header.bytes >= sizeof(reason))
		return 0;
	tcp_receive_body(fd, frame, reason, deadline);
	return fail(frame->header.status, "%s", reason);
}

static int fail_not_our_root(const struct tcp_frame *answer)
{
	if (tcp_header_is(answer, TCP_REFUSAL, 0))
		return fail(TCP_AGAIN, "the rank 0 there has %s",
			    tcp_refusal_text(answer->header.status));
	return fail(TCP_AGAIN, "another job or program has the port");
}

/* Until the other end has proved itself, nothing that it says can fail this rank. */
static int exchange_proofs(const struct tcp_rendezvous *rendezvous, int fd, uint64_t deadline)
{
	struct tcp_hello hello = rendezvous->hello;
	struct tcp_frame answer = {0};
	struct tcp_nonce challenge;
	struct tcp_proof proof;

	TRY(tcp_nonce_draw(&hello.nonce));
	tcp_send_short(fd, (struct tcp_header){TCP_HELLO, .bytes = sizeof(hello)}, &hello);
	if (tcp_receive(fd, &answer, TCP_CHALLENGE, &challenge, sizeof(challenge), deadline))
		return fail_not_our_root(&answer);
	proof = tcp_prove(TCP_BY_CLIENT, &hello, &challenge);
	tcp_send_short(fd, (struct tcp_header){TCP_PROOF, .bytes = sizeof(proof)}, &proof);
	answer = (struct tcp_frame){0};
	if (tcp_receive(fd, &answer, TCP_PROOF, &proof, sizeof(proof), deadline) ||
	    !tcp_proof_holds(&proof, TCP_BY_ROOT, &hello, &challenge))
		return fail_not_our_root(&answer);
	return 0;
}

static int await_welcome(int fd, uint64_t deadline)
{
	struct tcp_frame answer = {0};
	enum tcp_progress progress = tcp_receive_header(fd, &answer, deadline);

	if (progress != TCP_DONE)
		return fail(TCP_AGAIN, "it did not answer");
	if (tcp_header_is(&answer, TCP_WELCOME, 0))
		return 0;
	TRY(adopt_failure(fd, &answer, deadline));
	return fail_not_our_root(&answer);
}

int tcp_client_connect(const struct tcp_rendezvous *rendezvous, uint64_t deadline, int *fd)
{
	int status = tcp_connect(&rendezvous->address, deadline, fd);

	if (!status)
		status = exchange_proofs(rendezvous, *fd, deadline);
	if (!status)
		status = await_welcome(*fd, deadline);
	if (status)
		tcp_close(fd);
	return status;
}

static int join(const struct tcp_rendezvous *rendezvous, uint64_t deadline, int *fd)
{
	char last_error[FAILURE_TEXT_BYTES] = "";
	uint64_t pause = FIRST_RETRY_NS;
	int status;

	while ((status = tcp_client_connect(rendezvous, deadline, fd)) == TCP_AGAIN) {
		/* A try that the deadline has cut short says less than the one before it. */
		if (!*last_error || deadline_now() < deadline)
			snprintf(last_error, sizeof(last_error), "%s", failure_text());
		clock_sleep(pause);
		pause = 2 * pause < LONGEST_RETRY_NS ? 2 * pause : LONGEST_RETRY_NS;
		if (deadline_now() >= deadline)
			return fail(EPD_ERR_TIMEOUT,
				    "rank 0 of %u never joined within %.1f s at %s port %u (%s); "
				    "start it there with the same job name, set EPD_BOOTSTRAP to "
				    "its host:port, or raise EPD_TIMEOUT",
				    rendezvous->hello.world,
				    (double)rendezvous->timeout_ns / NS_PER_S,
				    rendezvous->address.host, rendezvous->address.port, last_error);
	}
	return status;
}

static int fail_on_connection(const struct tcp_rendezvous *rendezvous, enum tcp_progress progress)
{
	if (progress == TCP_CLOSED)
		return peer_state_fail_gone(0);
	return fail(EPD_ERR_TIMEOUT,
		    "rank 0 of %u did not make this collective call within %.1f s; make it on "
		    "every rank, or raise EPD_TIMEOUT",
		    rendezvous->hello.world, (double)rendezvous->timeout_ns / NS_PER_S);
}

/* Sets `*is_relayed`, and receives `parent` instead of the parts, if the root says so. */
static int receive_parts(const struct tcp_rendezvous *rendezvous, int fd, void *all, size_t bytes,
			 uint64_t deadline, struct tcp_parent *parent, bool *is_relayed)
{
	struct tcp_frame frame = {0};
	enum tcp_progress progress = tcp_receive_header(fd, &frame, deadline);

	if (progress == TCP_PENDING) {
		tcp_send_short(fd, (struct tcp_header){TCP_TIMED_OUT, .bytes = sizeof(uint64_t)},
			       &rendezvous->timeout_ns);
		deadline = deadline_now() + ROOT_REPLY_NS;
		progress = tcp_receive_header(fd, &frame, deadline);
	}
	if (progress != TCP_DONE)
		return fail_on_connection(rendezvous, progress);
	*is_relayed = parent && tcp_header_is(&frame, TCP_RELAYED, sizeof(*parent));
	if (!*is_relayed && !tcp_header_is(&frame, TCP_DATA, bytes)) {
		TRY(adopt_failure(fd, &frame, deadline));
		return fail(EPD_ERR_PROTOCOL, "rank 0 sent what is not this gather");
	}
	progress = tcp_receive_body(fd, &frame, *is_relayed ? parent : all, deadline);
	return progress == TCP_DONE ? 0 : fail_on_connection(rendezvous, progress);
}

/* Waits until the socket is readable or the deadline is near. Fails if a rank is lost meanwhile. */
static int await_root(const struct tcp_rendezvous *rendezvous, int fd, uint64_t deadline)
{
	uint64_t last_reachable = deadline_now();

	for (uint64_t now = last_reachable; now + tcp_check_ns(rendezvous) < deadline &&
					    !tcp_wait(fd, POLLIN, now + tcp_check_ns(rendezvous));
	     now = deadline_now()) {
		int dead = peer_state_first_dead(rendezvous->states);
		int status = peer_state_check_reachable(rendezvous->states,
							dead < 0 ? 0 : (uint32_t)dead);

		if (!status)
			last_reachable = now;
		else if (dead < 0 || now - last_reachable >= REPLY_GRACE_NS)
			return status;
	}
	return 0;
}

static int receive_result(const struct tcp_rendezvous *rendezvous, int fd, struct tcp_tree *tree,
			  void *all, size_t bytes, uint64_t deadline)
{
	struct tcp_parent parent;
	bool is_relayed = false;

	TRY(await_root(rendezvous, fd, deadline));
	TRY(receive_parts(rendezvous, fd, all, bytes, deadline, &parent, &is_relayed));
	if (!is_relayed)
		return 0;
	if (tcp_tree_receive(tree, rendezvous, &parent, all, bytes)) {
		tcp_send_short(fd, (struct tcp_header){TCP_RECEIVED}, NULL);
		return 0;
	}
	tcp_send_short(fd, (struct tcp_header){TCP_RESEND}, NULL);
	deadline = deadline_now() + rendezvous->timeout_ns;
	TRY(await_root(rendezvous, fd, deadline));
	return receive_parts(rendezvous, fd, all, bytes, deadline, NULL, &is_relayed);
}

int tcp_client_gather(const struct tcp_rendezvous *rendezvous, int *fd, struct tcp_tree *tree,
		      const void *mine, void *all, size_t bytes)
{
	uint64_t deadline = deadline_now() + rendezvous->timeout_ns;
	struct tcp_frame part = {{TCP_DATA, .bytes = bytes}};

	if (*fd < 0) {
		TRY(join(rendezvous, deadline, fd));
		tcp_tree_offer(tree, rendezvous, *fd);
	}
	/*
	 * A root that has closed the connection may have sent its error first, so receive anyway.
	 */
	if (tcp_send(*fd, &part, mine, deadline) == TCP_PENDING)
		return fail_on_connection(rendezvous, TCP_PENDING);
	bytes *= rendezvous->hello.world;
	TRY(receive_result(rendezvous, *fd, tree, all, bytes, deadline));
	tcp_tree_pass_on(tree, rendezvous, all, bytes);
	return 0;
}
