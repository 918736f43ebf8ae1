#include "libclient/bootstrap/tcp_tree.h"

#include <nettle/memops.h>
#include <stdio.h>
#include <sys/param.h>

#include "proto/util/deadline.h"

/* How long a parent and a child wait for each other: this, and the time of a slow network. */
#define PATIENCE_NS (5 * NS_PER_S)

enum {
	SLOW_NS_PER_BYTE = 10,
	TIMEOUT_SHARE = 4, /* but at most one part in so many of the timeout */
};

static uint64_t patience_ends(const struct tcp_rendezvous *rendezvous, size_t bytes)
{
	return deadline_now() + MIN(PATIENCE_NS + bytes * TCP_FAN_OUT * SLOW_NS_PER_BYTE,
				    rendezvous->timeout_ns / TIMEOUT_SHARE);
}

static uint32_t children_of(const struct tcp_hello *hello)
{
	uint32_t first = hello->rank * TCP_FAN_OUT + 1;

	return first < hello->world ? MIN(hello->world - first, TCP_FAN_OUT) : 0;
}

void tcp_tree_init(struct tcp_tree *tree)
{
	*tree = (struct tcp_tree){.listener = -1, .parent = -1};
}

void tcp_tree_close(struct tcp_tree *tree)
{
	tcp_close(&tree->listener);
	tcp_close(&tree->parent);
	while (tree->n_children)
		tcp_close(&tree->children[--tree->n_children]);
}

void tcp_tree_offer(struct tcp_tree *tree, const struct tcp_rendezvous *rendezvous, int root)
{
	struct tcp_parent *own = &tree->own;

	if (!children_of(&rendezvous->hello) || tcp_nonce_draw(&own->from_child) ||
	    tcp_nonce_draw(&own->to_child) ||
	    tcp_listen_beside(root, &tree->listener, own->host, sizeof(own->host), &own->port))
		return;
	tcp_send_short(root, (struct tcp_header){TCP_PARENT, .bytes = sizeof(*own)}, own);
}

static void show_nonce(int fd, const struct tcp_nonce *nonce)
{
	tcp_send_short(fd, (struct tcp_header){TCP_PROOF, .bytes = sizeof(*nonce)}, nonce);
}

static bool is_shown_nonce(int fd, const struct tcp_nonce *due, uint64_t deadline)
{
	struct tcp_nonce shown;

	return tcp_receive(fd, &(struct tcp_frame){0}, TCP_PROOF, &shown, sizeof(shown),
			   deadline) == TCP_DONE &&
	       memeql_sec(&shown, due, sizeof(shown));
}

/* The parent proves itself too, since its address may mean another host here. */
static bool connect_to_parent(struct tcp_tree *tree, const struct tcp_parent *parent,
			      uint64_t deadline)
{
	struct tcp_address address = {.port = parent->port};

	snprintf(address.host, sizeof(address.host), "%.*s", (int)sizeof(parent->host),
		 parent->host);
	if (tcp_connect(&address, deadline, &tree->parent))
		return false;
	show_nonce(tree->parent, &parent->from_child);
	return is_shown_nonce(tree->parent, &parent->to_child, deadline);
}

bool tcp_tree_receive(struct tcp_tree *tree, const struct tcp_rendezvous *rendezvous,
		      const struct tcp_parent *parent, void *all, size_t bytes)
{
	uint64_t deadline = patience_ends(rendezvous, bytes);

	if ((tree->parent >= 0 || connect_to_parent(tree, parent, deadline)) &&
	    tcp_receive(tree->parent, &(struct tcp_frame){0}, TCP_DATA, all, bytes, deadline) ==
		    TCP_DONE)
		return true;
	tcp_close(&tree->parent);
	return false;
}

static void send_result(int *child, const void *all, size_t bytes, uint64_t deadline)
{
	if (*child >= 0 && tcp_send(*child, &(struct tcp_frame){{TCP_DATA, .bytes = bytes}}, all,
				    deadline) != TCP_DONE)
		tcp_close(child);
}

void tcp_tree_pass_on(struct tcp_tree *tree, const struct tcp_rendezvous *rendezvous,
		      const void *all, size_t bytes)
{
	uint64_t deadline = patience_ends(rendezvous, bytes);

	for (uint32_t i = 0; i < tree->n_children; i++)
		send_result(&tree->children[i], all, bytes, deadline);
	while (tree->listener >= 0 && tree->n_children < children_of(&rendezvous->hello) &&
	       deadline_now() < deadline && tcp_wait(tree->listener, POLLIN, deadline)) {
		int *child = &tree->children[tree->n_children];

		if (tcp_accept(tree->listener, child) < 0)
			break;
		if (*child < 0 || !is_shown_nonce(*child, &tree->own.from_child, deadline)) {
			tcp_close(child);
			continue;
		}
		tree->n_children++;
		show_nonce(*child, &tree->own.to_child);
		send_result(child, all, bytes, deadline);
	}
	tcp_close(&tree->listener);
}
