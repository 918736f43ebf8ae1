#include "daemon/server/handover.h"

#include <systemd/sd-daemon.h>

#include "daemon/base/log.h"
#include "daemon/client/ledger.h"
#include "daemon/job/rendezvous.h"
#include "daemon/server/listener.h"
#include "daemon/server/predecessors.h"
#include "daemon/server/sd_pipe.h"
#include "daemon/server/sibling.h"
#include "daemon/server/successor.h"
#include "proto/util/failure.h"

#define STORED_PIPE "FDNAME=main-process"

/*
 * A service's daemon is replaced only from within its unit, since systemd would not supervise any
 * other process, and would start a second daemon on the socket. The unit's processes are not
 * administrators, since each has a mount namespace of its own. Neither is a DaemonSet's next pod.
 */
static int check_who_asks(const struct client *client)
{
	const struct identity *identity = &client->tenant->identity;

	if (client->daemon->is_service) {
		if (identity_shares_our_cgroup(identity, client->pid))
			return 0;
		return fail(EPD_ERR_DENIED,
			    "it is a service of systemd; run 'systemctl reload epd' as root");
	}
	if (identity_is_administrator(identity) || identity_is_privileged(identity, client->pid))
		return 0;
	return fail(EPD_ERR_DENIED,
		    "only the host's root, the daemon's user, and root in a privileged container "
		    "with the host's pids may replace it");
}

static int check_serving(const struct daemon *daemon)
{
	if (daemon->phase == DAEMON_SERVING && daemon->listener)
		return 0;
	return fail(EPD_ERR_DENIED, "it is stopping; start the new one once it has ended");
}

/* Checks a daemon that wants to share the ledger, and finds its slot. */
static int admit(const struct client *client, const Wire__Sibling *sibling, uint32_t *slot)
{
	struct daemon *daemon = client->daemon;
	pid_t other = daemon->newcomer ? daemon->newcomer->pid : successor_living_pid(daemon);

	TRY(check_who_asks(client));
	if (sibling->handover_version != HANDOVER_VERSION)
		return fail(EPD_ERR_VERSION, "handover versions %u and %d differ",
			    sibling->handover_version, HANDOVER_VERSION);
	TRY(check_serving(daemon));
	if (daemon->newcomer || other)
		return fail(EPD_ERR_DENIED, "pid %d is replacing it already", other);
	if (!daemon->ledger) {
		TRY(ledger_create(daemon));
		tenants_open_accounts(daemon);
	}
	return predecessors_find_free_slot(daemon, slot);
}

int handover_offer(struct client *client, const Wire__Sibling *newcomer)
{
	struct daemon *daemon = client->daemon;
	Wire__Handover handover = WIRE__HANDOVER__INIT;
	Wire__Sibling self = sibling_of(daemon->node), *predecessors[MAX_DAEMONS];
	int fds[HANDOVER_FIRST_LINK + MAX_DAEMONS];

	TRY(admit(client, newcomer, &handover.slot));
	daemon->newcomer = client;
	self.slot = daemon->ledger->slot;
	handover.sender = &self;
	handover.predecessors = predecessors;
	handover.n_predecessors =
		predecessors_list(daemon, predecessors, fds + HANDOVER_FIRST_LINK);
	handover.owns_socket_file = daemon->listener->path != NULL;
	if (daemon->is_service) {
		handover.notify_socket = getenv("NOTIFY_SOCKET");
		sd_watchdog_enabled(false, &handover.watchdog_us);
	}
	fds[HANDOVER_LEDGER] = daemon->ledger->fd;
	fds[HANDOVER_LISTENER] = daemon->listener->socket;
	client_reply(client, &PACKET_OF(HANDOVER, handover, &handover), fds,
		     HANDOVER_FIRST_LINK + handover.n_predecessors);
	return 0;
}

/*
 * Besides a job's ranks, these need this daemon: the ranks of a meeting; ranks that have announced
 * their arrival, since the job's other nodes may be entering it; and a client whose Hello or whose
 * reply is still due.
 */
static bool needs_this_daemon(const struct client *client)
{
	return !client->is_forwarded &&
	       (client->rank || client->rendezvous_slot || client->arrival || !client->greeted ||
		client->reply_is_due);
}

/* An idle client is sent the reply to its next request in advance, and then connects again. */
static void stop_if_idle(uv_prepare_t *check)
{
	struct daemon *daemon = check->data;
	struct client *client;

	LIST_FOREACH (client, &daemon->clients, list_entry)
		if (needs_this_daemon(client))
			return;
	LIST_FOREACH (client, &daemon->clients, list_entry) {
		if (!client->is_forwarded)
			client_reply_status(client, fail_replaced());
		client_cut_off(client);
	}
	log_info("stopping, as it has been replaced and has no job left");
	daemon->phase = DAEMON_ENDING;
	uv_prepare_stop(check);
	uv_stop(&daemon->loop);
}

static void stop_serving(struct daemon *daemon)
{
	daemon->is_replaced = true;
	daemon->is_service = false;
	listener_give_up(daemon->listener);
	predecessors_free(daemon);
	rendezvous_fail_forming(daemon, fail_replaced());
	successor_start(daemon);
	uv_prepare_init(&daemon->loop, &daemon->idle_check);
	daemon->idle_check.data = daemon;
	uv_prepare_start(&daemon->idle_check, stop_if_idle);
}

/*
 * systemd ignores MAINPID if that process has ended, or if the unit is stopping. A daemon that then
 * stopped serving would still be the main process, and the watchdog would end it with its jobs. One
 * that served on although MAINPID had counted would accept beside the daemon that systemd starts
 * next. Only the main process may store an fd, so where either is possible this daemon serves for
 * as long as systemd keeps its pipe.
 */
static void on_main_pid_read(struct daemon *daemon)
{
	if (successor_living_pid(daemon) && daemon->phase == DAEMON_SERVING) {
		stop_serving(daemon);
		return;
	}
	log_warning(
		"the new daemon has ended, or this one is stopping; it goes on if systemd still "
		"has it as the main process");
	sd_pipe_send(daemon, "FDSTORE=1\n" STORED_PIPE, stop_serving);
}

/*
 * systemd is told before the new daemon is. If this one died in between, the other order would
 * leave the new daemon accepting beside the one that systemd then starts.
 */
int handover_commit(struct client *client)
{
	struct daemon *daemon = client->daemon;

	if (client != daemon->newcomer)
		return fail(EPD_ERR_INVALID, "this connection has no handover to commit");
	TRY(check_serving(daemon));
	/* An earlier daemon may have ended after its Commit. */
	sd_pipe_free(daemon);
	successor_close(daemon);
	TRY(successor_open(daemon, client->socket, client->pid));
	if (daemon->is_service &&
	    sd_notifyf(false, "MAINPID=%d\nFDSTOREREMOVE=1\n" STORED_PIPE, client->pid) <= 0) {
		successor_close(daemon);
		return fail(EPD_ERR_SYSTEM, "systemd cannot be told the new pid");
	}
	client->is_handed_on = true;
	if (daemon->is_service)
		sd_pipe_send(daemon, "BARRIER=1", on_main_pid_read);
	else
		stop_serving(daemon);
	return 0;
}

int handover_attach(struct client *client, const Wire__Sibling *orphan)
{
	struct daemon *daemon = client->daemon;
	Wire__Handover handover = WIRE__HANDOVER__INIT;
	Wire__Sibling sibling = *orphan;

	TRY(admit(client, orphan, &handover.slot));
	sibling.slot = handover.slot;
	sibling.pid = (uint32_t)client->pid;
	TRY(predecessor_new(daemon, &sibling, client->socket));
	client->is_handed_on = true;
	client_reply(client, &PACKET_OF(HANDOVER, handover, &handover), &daemon->ledger->fd, 1);
	return 0;
}

void handover_close(struct daemon *daemon)
{
	sd_pipe_free(daemon);
	successor_close(daemon);
	if (daemon->is_replaced)
		uv_close((uv_handle_t *)&daemon->idle_check, NULL);
}
