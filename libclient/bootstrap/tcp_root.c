#include "libclient/bootstrap/tcp_root.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "libclient/base/forks.h"
#include "libclient/bootstrap/tcp_listener.h"
#include "libclient/bootstrap/tcp_tree.h"
#include "libclient/peer_state.h"
#include "proto/util/deadline.h"

enum {
	RANKS_NAMED = 8, /* in a list of the missing */
	EVENTS_AT_ONCE = 64,
};

/* The root's state for one rank. */
struct slot {
	int fd; /* -1 until the rank has connected, and always for rank 0 */
	int32_t pid;
	char host[HOST_NAME_MAX + 1];
	bool awaited; /* its part has yet to arrive, or the result has yet to be sent to it */
	struct tcp_frame in;
	struct tcp_frame out;
	uint64_t timeout_ns; /* the body of a TCP_TIMED_OUT */
	struct tcp_parent as_parent;
	bool is_direct; /* it has once failed to get the result from its parent */
};

struct tcp_root {
	const struct tcp_rendezvous *rendezvous;
	uint32_t world;
	uint32_t empty_slots;
	struct tcp_listener listener;
	int readable;	    /* an epoll fd with the slots' connections */
	struct pollfd *fds; /* room for one for each rank */
	struct slot slots[];
};

/* One phase of a gather: collecting the parts, or broadcasting the result. */
struct round {
	char *all;
	size_t bytes; /* of one part */
	uint64_t deadline;
	uint64_t timeout_ns; /* of the rank whose deadline that is */
	uint32_t awaited;
};

static void slot_take(struct slot *slot, int fd, const struct tcp_hello *hello)
{
	slot->fd = fd;
	slot->pid = hello->pid;
	snprintf(slot->host, sizeof(slot->host), "%.*s", HOST_NAME_MAX, hello->host);
}

int tcp_root_new(const struct tcp_rendezvous *rendezvous, struct tcp_root **out)
{
	uint32_t world = rendezvous->hello.world;
	struct tcp_root *root = *out = calloc(1, sizeof(*root) + world * sizeof(struct slot));

	if (!root)
		return fail_no_memory();
	root->rendezvous = rendezvous;
	root->world = world;
	root->empty_slots = world - 1;
	tcp_listener_init(&root->listener, rendezvous);
	slot_take(&root->slots[0], -1, &rendezvous->hello);
	for (uint32_t rank = 1; rank < world; rank++)
		root->slots[rank].fd = -1;
	root->readable = epoll_create1(EPOLL_CLOEXEC);
	if (root->readable < 0)
		return fail_errno("epoll_create1");
	forks_guard(root->readable);
	root->fds = calloc(world + TCP_LISTENER_FDS, sizeof(*root->fds));
	return root->fds ? 0 : fail_no_memory();
}

void tcp_root_free(struct tcp_root *root)
{
	if (!root)
		return;
	tcp_listener_close(&root->listener);
	for (uint32_t rank = 1; rank < root->world; rank++)
		tcp_close(&root->slots[rank].fd);
	tcp_close(&root->readable);
	free(root->fds);
	free(root);
}

static int root_check_claim(const struct tcp_root *root, const struct tcp_hello *claim)
{
	const struct slot *slot;

	if (claim->world != root->world)
		return fail(EPD_ERR_MISMATCH,
			    "ranks disagree on the number of ranks: rank %u says %u and rank 0 "
			    "says %u; make them the same",
			    claim->rank, claim->world, root->world);
	slot = &root->slots[claim->rank];
	if (claim->rank == 0 || slot->fd >= 0)
		return fail(EPD_ERR_RANK_TAKEN,
			    "duplicate rank: pids %d on %s and %d on %.*s both claim rank %u; give "
			    "each process its own rank, and each job its own name (EPD_JOB)",
			    slot->pid, slot->host, claim->pid, HOST_NAME_MAX, claim->host,
			    claim->rank);
	return 0;
}

static int root_admit_clients(struct tcp_root *root, uint64_t deadline)
{
	while (root->empty_slots) {
		struct tcp_candidate candidate;
		int status = tcp_listener_admit(&root->listener, deadline, &candidate);

		if (status)
			return status == TCP_AGAIN ? 0 : status;
		status = root_check_claim(root, &candidate.hello);
		if (status) {
			tcp_send_failure(candidate.fd, status);
			tcp_close(&candidate.fd);
			return status;
		}
		slot_take(&root->slots[candidate.hello.rank], candidate.fd, &candidate.hello);
		if (epoll_ctl(root->readable, EPOLL_CTL_ADD, candidate.fd,
			      &(struct epoll_event){EPOLLIN, {.u32 = candidate.hello.rank}}))
			return fail_errno("epoll_ctl");
		tcp_send_short(candidate.fd, (struct tcp_header){TCP_WELCOME}, NULL);
		if (!--root->empty_slots)
			tcp_listener_close(&root->listener);
	}
	return 0;
}

static void root_name_awaited(const struct tcp_root *root, char *text, size_t size)
{
	uint32_t count = 0;

	*text = '\0';
	for (uint32_t rank = 1; rank < root->world; rank++) {
		bool missing =
			root->empty_slots ? root->slots[rank].fd < 0 : root->slots[rank].awaited;

		if (missing && count++ < RANKS_NAMED)
			snprintf(text + strlen(text), size - strlen(text), "%s%u",
				 count > 1 ? ", " : "", rank);
	}
	if (count > RANKS_NAMED)
		snprintf(text + strlen(text), size - strlen(text), " and %u more",
			 count - RANKS_NAMED);
}

static int root_fail_late(const struct tcp_root *root, const struct round *round)
{
	const struct tcp_address *address = &root->rendezvous->address;
	const char *plural = (root->empty_slots ?: round->awaited) > 1 ? "s" : "";
	double seconds = (double)round->timeout_ns / NS_PER_S;
	char ranks[128], refused[96] = "";

	if (!root->listener.was_open)
		return fail(EPD_ERR_TIMEOUT,
			    "rank 0 could not listen at %s port %u within %.1f s (%s); set "
			    "EPD_BOOTSTRAP to another host:port",
			    address->host, address->port, seconds, root->listener.last_error);
	root_name_awaited(root, ranks, sizeof(ranks));
	if (root->listener.refusal)
		snprintf(refused, sizeof(refused), " (a caller with %s was turned away)",
			 tcp_refusal_text(root->listener.refusal));
	if (root->empty_slots)
		return fail(
			EPD_ERR_TIMEOUT,
			"rank%s %s of %u never joined within %.1f s%s; start every rank with one "
			"job name and a way to rank 0 at %s port %u, or raise EPD_TIMEOUT",
			plural, ranks, root->world, seconds, refused, address->host, address->port);
	return fail(EPD_ERR_TIMEOUT,
		    "rank%s %s of %u did not make this collective call within %.1f s; make it on "
		    "every rank, or raise EPD_TIMEOUT",
		    plural, ranks, root->world, seconds);
}

static void round_await_all(struct round *round, struct tcp_root *root)
{
	round->awaited = root->world - 1;
	for (uint32_t rank = 1; rank < root->world; rank++)
		root->slots[rank].awaited = true;
}

static void round_mark_done(struct round *round, struct slot *slot)
{
	slot->awaited = false;
	round->awaited--;
}

/*
 * A TCP_TIMED_OUT after a client's part ends the wait. One before its part belongs to the previous
 * gather, which succeeded after all, and is ignored.
 */
static void round_take_frame(struct round *round, struct slot *slot)
{
	if (slot->in.header.kind == TCP_DATA) {
		round_mark_done(round, slot);
	} else if (slot->in.header.kind == TCP_TIMED_OUT && !slot->awaited) {
		round->deadline = 0;
		round->timeout_ns = slot->timeout_ns;
	}
	slot->in = (struct tcp_frame){0};
}

static int round_read(struct round *round, struct slot *slot, uint32_t rank)
{
	enum tcp_progress progress = tcp_receive_header(slot->fd, &slot->in, TCP_NO_WAIT);

	if (progress == TCP_DONE) {
		void *body = &slot->timeout_ns;

		if (slot->awaited && tcp_header_is(&slot->in, TCP_DATA, round->bytes))
			body = round->all + rank * round->bytes;
		else if (slot->in.header.kind == TCP_DATA)
			return fail(EPD_ERR_MISMATCH,
				    "rank %u gathers %ju bytes where rank 0 gathers %zu", rank,
				    (uintmax_t)slot->in.header.bytes, round->bytes);
		else if (tcp_header_is(&slot->in, TCP_PARENT, sizeof(slot->as_parent)))
			body = &slot->as_parent;
		else if (!tcp_header_is(&slot->in, TCP_TIMED_OUT, sizeof(slot->timeout_ns)))
			return fail(EPD_ERR_PROTOCOL, "rank %u sent what is not a gather", rank);
		progress = tcp_receive_body(slot->fd, &slot->in, body, TCP_NO_WAIT);
	}
	if (progress == TCP_DONE)
		round_take_frame(round, slot);
	return progress == TCP_CLOSED ? peer_state_fail_gone(rank) : 0;
}

/* Polls once, until `wake` at the latest, and reads what has arrived. */
static int root_collect_some(struct tcp_root *root, struct round *round, uint64_t wake)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	size_t count = 1;
	int ready;

	root->fds[0] = (struct pollfd){root->readable, POLLIN};
	if (root->empty_slots)
		count += tcp_listener_watch(&root->listener, root->fds + count, &wake);
	if (deadline_poll(root->fds, count, wake) < 0)
		return fail_errno("poll");
	ready = epoll_wait(root->readable, events, EVENTS_AT_ONCE, 0);
	for (int i = 0; i < ready; i++)
		TRY(round_read(round, &root->slots[events[i].data.u32], events[i].data.u32));
	return root_admit_clients(root, round->deadline);
}

static int root_check_awaited(const struct tcp_root *root)
{
	for (uint32_t rank = 1; rank < root->world; rank++)
		if (root->slots[rank].awaited)
			TRY(peer_state_check_reachable(root->rendezvous->states, rank));
	return 0;
}

static int root_collect(struct tcp_root *root, struct round *round)
{
	uint64_t next_check = deadline_now() + tcp_check_ns(root->rendezvous);

	round_await_all(round, root);
	while (round->awaited) {
		TRY(root_collect_some(root, round,
				      round->deadline < next_check ? round->deadline : next_check));
		if (deadline_now() >= next_check) {
			TRY(root_check_awaited(root));
			next_check = deadline_now() + tcp_check_ns(root->rendezvous);
		}
		if (round->awaited && deadline_now() >= round->deadline)
			return root_fail_late(root, round);
	}
	return 0;
}

/* Returns where a rank gets the result, or NULL if that is from the root. */
static const struct tcp_parent *parent_of(const struct tcp_root *root, uint32_t rank)
{
	const struct tcp_parent *parent = &root->slots[tcp_parent_of(rank)].as_parent;

	return parent->port && !root->slots[rank].is_direct ? parent : NULL;
}

static struct tcp_frame result_frame(const struct tcp_root *root, const struct round *round)
{
	return (struct tcp_frame){{TCP_DATA, .bytes = round->bytes * root->world}};
}

/*
 * Sends without waiting, and returns how many clients are left. A client that has gone since it
 * sent its part fails the next gather, not this one.
 */
static size_t root_broadcast_some(struct tcp_root *root, struct round *round)
{
	size_t count = 0;

	for (uint32_t rank = 1; rank < root->world; rank++) {
		struct slot *slot = &root->slots[rank];

		if (!slot->awaited)
			continue;
		if (tcp_send(slot->fd, &slot->out,
			     (const void *)parent_of(root, rank) ?: round->all,
			     TCP_NO_WAIT) == TCP_PENDING)
			root->fds[count++] = (struct pollfd){slot->fd, POLLOUT};
		else
			round_mark_done(round, slot);
	}
	return count;
}

/* Waits for a relayed rank's answer, and resends the result if it asks. Returns false if it is
 * late. */
static bool root_confirm(struct tcp_root *root, const struct round *round, struct slot *slot)
{
	enum tcp_progress progress;

	for (;; slot->in = (struct tcp_frame){0}) {
		progress = tcp_receive_header(slot->fd, &slot->in, round->deadline);
		if (progress != TCP_DONE ||
		    !tcp_header_is(&slot->in, TCP_TIMED_OUT, sizeof(slot->timeout_ns)))
			break;
		tcp_receive_body(slot->fd, &slot->in, &slot->timeout_ns, round->deadline);
	}
	if (progress == TCP_DONE && slot->in.header.kind == TCP_RESEND) {
		slot->is_direct = true;
		slot->out = result_frame(root, round);
		progress = tcp_send(slot->fd, &slot->out, round->all, round->deadline);
	}
	slot->in = (struct tcp_frame){0};
	return progress != TCP_PENDING;
}

/* In the order of the ranks, so that a parent that has to be served comes before its children. */
static bool root_confirm_all(struct tcp_root *root, struct round *round)
{
	for (uint32_t rank = 1; rank < root->world; rank++) {
		if (parent_of(root, rank) && !root_confirm(root, round, &root->slots[rank])) {
			root->slots[rank].awaited = true;
			round->awaited = 1;
			return false;
		}
	}
	return true;
}

static int root_broadcast(struct tcp_root *root, struct round *round)
{
	size_t count;
	int status;

	round_await_all(round, root);
	for (uint32_t rank = 1; rank < root->world; rank++)
		root->slots[rank].out =
			parent_of(root, rank)
				? (struct tcp_frame){{TCP_RELAYED,
						      .bytes = sizeof(struct tcp_parent)}}
				: result_frame(root, round);
	do
		count = root_broadcast_some(root, round);
	while (count && deadline_poll(root->fds, count, round->deadline) > 0);
	if (!count && root_confirm_all(root, round))
		return 0;
	status = root_fail_late(root, round);
	/* In the middle of a frame, a TCP_FAILURE would be taken for data, so close instead. */
	for (uint32_t rank = 1; rank < root->world; rank++)
		if (root->slots[rank].awaited)
			tcp_close(&root->slots[rank].fd);
	return status;
}

int tcp_root_gather(struct tcp_root *root, const void *mine, void *all, size_t bytes)
{
	uint64_t timeout_ns = root->rendezvous->timeout_ns;
	const struct round fresh = {all, bytes, deadline_now() + timeout_ns, timeout_ns};
	struct round collecting = fresh, broadcasting = fresh;
	int status;

	memmove(all, mine, bytes);
	status = root_collect(root, &collecting);
	broadcasting.deadline = deadline_now() + timeout_ns;
	if (!status)
		status = root_broadcast(root, &broadcasting);
	for (uint32_t rank = 1; rank < root->world && status; rank++)
		if (root->slots[rank].fd >= 0)
			tcp_send_failure(root->slots[rank].fd, status);
	return status;
}
