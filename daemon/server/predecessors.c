#include "daemon/server/predecessors.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#include "daemon/client/ledger.h"
#include "daemon/job/job.h"
#include "proto/util/failure.h"

static void predecessor_free(struct predecessor *predecessor)
{
	LIST_REMOVE(predecessor, list_entry);
	handle_close_and_free(&predecessor->poll);
	fd_close(&predecessor->link);
}

static void on_link_closed(uv_poll_t *poll, int error, int events)
{
	struct predecessor *predecessor = poll->data;
	struct daemon *daemon = predecessor->daemon;

	event_log_add(daemon, &(struct event_attr){"predecessor_ended", LOG_LEVEL_INFO},
		      "the replaced epd %s, pid %u, has ended", predecessor->version,
		      predecessor->sibling.pid);
	ledger_clear_slot(daemon->ledger, predecessor->sibling.slot);
	predecessor_free(predecessor);
	if (daemon->phase == DAEMON_DRAINING)
		daemon_drain(daemon);
}

int predecessor_new(struct daemon *daemon, const Wire__Sibling *sibling, int link)
{
	struct predecessor *predecessor;

	if (sibling->slot >= MAX_DAEMONS || (pid_t)sibling->pid <= 0)
		return fail(EPD_ERR_PROTOCOL, "a replaced daemon has no valid slot or pid");
	predecessor = malloc(sizeof(*predecessor));
	if (!predecessor)
		return fail_no_memory();
	*predecessor = (struct predecessor){.daemon = daemon,
					    .sibling = WIRE__SIBLING__INIT,
					    .link = fcntl(link, F_DUPFD_CLOEXEC, 0)};
	if (predecessor->link < 0 ||
	    uv_poll_init(&daemon->loop, &predecessor->poll, predecessor->link)) {
		int status = fail_errno("keeping the link to a replaced daemon");

		fd_close(&predecessor->link);
		free(predecessor);
		return status;
	}
	snprintf(predecessor->version, sizeof(predecessor->version), "%s", sibling->version);
	predecessor->sibling.version = predecessor->version;
	predecessor->sibling.node = sibling->node;
	predecessor->sibling.pid = sibling->pid;
	predecessor->sibling.slot = sibling->slot;
	predecessor->poll.data = predecessor;
	uv_poll_start(&predecessor->poll, UV_DISCONNECT, on_link_closed);
	LIST_INSERT_HEAD(&daemon->predecessors, predecessor, list_entry);
	return 0;
}

void predecessors_free(struct daemon *daemon)
{
	while (!LIST_EMPTY(&daemon->predecessors))
		predecessor_free(LIST_FIRST(&daemon->predecessors));
}

size_t predecessors_list(const struct daemon *daemon, Wire__Sibling *siblings[MAX_DAEMONS],
			 int *links)
{
	struct predecessor *predecessor;
	size_t count = 0;

	LIST_FOREACH (predecessor, &daemon->predecessors, list_entry) {
		if (links)
			links[count] = predecessor->link;
		siblings[count++] = &predecessor->sibling;
	}
	return count;
}

int predecessors_find_free_slot(const struct daemon *daemon, uint32_t *slot)
{
	uint32_t taken = 1U << daemon->ledger->slot;
	const struct predecessor *predecessor;

	LIST_FOREACH (predecessor, &daemon->predecessors, list_entry)
		taken |= 1U << predecessor->sibling.slot;
	*slot = (uint32_t)__builtin_ctz(~taken);
	if (*slot < MAX_DAEMONS)
		return 0;
	return fail(EPD_ERR_LIMIT,
		    "%d daemons run already; wait until the jobs of one have ended, or evict them",
		    MAX_DAEMONS);
}

void predecessors_signal(const struct daemon *daemon, int number)
{
	const struct predecessor *predecessor;

	LIST_FOREACH (predecessor, &daemon->predecessors, list_entry)
		kill((pid_t)predecessor->sibling.pid, number);
}

int predecessors_forward(struct client *client, uint64_t node)
{
	Wire__Forwarded forwarded = WIRE__FORWARDED__INIT;
	const struct predecessor *predecessor;
	int status;

	LIST_FOREACH (predecessor, &client->daemon->predecessors, list_entry)
		if (predecessor->sibling.node == node)
			break;
	if (!predecessor)
		return fail(EPD_ERR_DAEMON_LOST, "that daemon has ended");
	forwarded.is_administrator = identity_is_administrator(&client->tenant->identity);
	status = packet_send(predecessor->link, &PACKET_OF(FORWARDED, forwarded, &forwarded),
			     &client->socket, 1);
	if (status == EPD_PENDING)
		return fail(EPD_ERR_TIMEOUT, "it takes no connections; see if it is stopped");
	client->is_handed_on = !status;
	return status;
}
