#include "daemon/takeover.h"

#include <stdio.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "daemon/base/log.h"
#include "daemon/client/ledger.h"
#include "daemon/server/predecessors.h"
#include "daemon/server/sibling.h"
#include "proto/util/failure.h"

#define RESTART_INSTEAD                                                                            \
	"It goes on serving. Drain the node ('epctl drain --wait SECONDS', with the epctl of its " \
	"release), and restart epd"

static int explain_refusal(int status, const char *path)
{
	if (status == EPD_ERR_UNSUPPORTED)
		failure_set("it predates --replace. " RESTART_INSTEAD);
	else if (status == EPD_ERR_VERSION) /* the other daemon's own advice is for a rank */
		failure_set("%.*s. " RESTART_INSTEAD, (int)strcspn(failure_text(), ";"),
			    failure_text());
	else if (status == STATUS_REPLACED)
		failure_set("another has just replaced it");
	return fail(status, "cannot replace the daemon on %s: %s", path, failure_text());
}

/* systemd gives these only to a service's first process. */
static int inherit_manager(const Wire__Handover *handover)
{
	char watchdog_us[sizeof("18446744073709551615")];

	snprintf(watchdog_us, sizeof(watchdog_us), "%ju", (uintmax_t)handover->watchdog_us);
	if (setenv("NOTIFY_SOCKET", handover->notify_socket, true) ||
	    (handover->watchdog_us && setenv("WATCHDOG_USEC", watchdog_us, true)))
		return fail_errno("setenv");
	unsetenv("WATCHDOG_PID");
	unsetenv("SYSTEMD_EXEC_PID");
	return 0;
}

int takeover_init(struct takeover *takeover, const struct options *options)
{
	Wire__Sibling self = sibling_of(0);
	const Wire__Handover *handover;
	int status;

	*takeover = (struct takeover){.link = -1};
	/* systemd passes its socket only while no daemon serves it. */
	if (!options->replaces || sd_listen_fds(false))
		return 0;
	status = sibling_ask(options->socket, &PACKET_OF(REPLACE, replace, &self), &takeover->link,
			     &takeover->offer);
	if (status == EPD_ERR_NO_DAEMON) {
		log_info("%s, so there is none to replace", failure_text());
		return 0;
	}
	if (status)
		return explain_refusal(status, options->socket);
	handover = takeover->offer.message->handover;
	if (!handover->sender || handover->n_predecessors >= MAX_DAEMONS ||
	    takeover->offer.n_fds != HANDOVER_FIRST_LINK + handover->n_predecessors)
		return explain_refusal(fail(EPD_ERR_PROTOCOL, "its handover is malformed"),
				       options->socket);
	return *handover->notify_socket ? inherit_manager(handover) : 0;
}

void takeover_deinit(struct takeover *takeover)
{
	packet_release(&takeover->offer);
	fd_close(&takeover->link);
}

/* Makes every call that can fail, before the old daemon is told to stop accepting. */
static int prepare(const struct takeover *takeover, struct daemon *daemon,
		   struct listener *listener)
{
	const struct packet *offer = &takeover->offer;
	const Wire__Handover *handover = offer->message->handover;

	daemon->node = node_next_generation(handover->sender->node);
	TRY(ledger_open(daemon, offer->fds[HANDOVER_LEDGER], handover->slot));
	for (size_t i = 0; i < handover->n_predecessors; i++)
		TRY(predecessor_new(daemon, handover->predecessors[i],
				    offer->fds[HANDOVER_FIRST_LINK + i]));
	TRY(predecessor_new(daemon, handover->sender, takeover->link));
	return listener_inherit(listener, daemon, offer->fds[HANDOVER_LISTENER]);
}

int takeover_commit(struct takeover *takeover, struct daemon *daemon, struct listener *listener)
{
	const Wire__Handover *handover = takeover->offer.message->handover;
	int status = prepare(takeover, daemon, listener) ?: sibling_commit(takeover->link);

	if (status)
		return explain_refusal(status, daemon->options->socket);
	if (handover->owns_socket_file)
		listener_own_file(listener, daemon->options->socket);
	daemon->is_drained = daemon_is_drained(daemon);
	daemon_share_settings(daemon);
	log_info("replaces epd %s, pid %u", handover->sender->version, handover->sender->pid);
	return 0;
}
