#include "libclient/bootstrap/tcp.h"

#include <stdio.h>
#include <stdlib.h>

#include "libclient/bootstrap/tcp_client.h"
#include "libclient/bootstrap/tcp_root.h"
#include "proto/util/failure.h"

struct tcp_group {
	struct tcp_rendezvous rendezvous;
	struct tcp_root *root; /* rank 0's */
	int fd;		       /* a client's, to the root */
	struct tcp_tree tree;  /* and to other clients */
	int status;
	char reason[FAILURE_TEXT_BYTES];
};

int tcp_group_new(const struct tcp_address *address, const struct job_identity *identity,
		  const struct peer_states *states, struct tcp_group **out)
{
	struct tcp_group *group = *out = calloc(1, sizeof(*group));
	int status;

	if (!group)
		return fail_no_memory();
	group->fd = -1;
	tcp_tree_init(&group->tree);
	group->rendezvous.address = *address;
	group->rendezvous.states = states;
	status = tcp_hello_init(&group->rendezvous.hello, identity, states->rank, states->world);
	if (status || states->rank)
		return status;
	return tcp_root_new(&group->rendezvous, &group->root);
}

static void group_disconnect(struct tcp_group *group)
{
	tcp_root_free(group->root);
	group->root = NULL;
	tcp_close(&group->fd);
	tcp_tree_close(&group->tree);
}

void tcp_group_free(struct tcp_group *group)
{
	if (group)
		group_disconnect(group);
	free(group);
}

int tcp_group_gather(struct tcp_group *group, const void *mine, void *all, size_t bytes,
		     uint64_t timeout_ns)
{
	if (group->status)
		return fail(group->status, "%s", group->reason);
	group->rendezvous.timeout_ns = timeout_ns;
	group->status = group->root ? tcp_root_gather(group->root, mine, all, bytes)
				    : tcp_client_gather(&group->rendezvous, &group->fd,
							&group->tree, mine, all, bytes);
	if (group->status) {
		snprintf(group->reason, sizeof(group->reason), "%s", failure_text());
		group_disconnect(group);
	}
	return group->status;
}
