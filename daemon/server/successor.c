#include "daemon/server/successor.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "daemon/base/event_log.h"
#include "daemon/base/worker.h"
#include "daemon/client/ledger.h"
#include "daemon/config/options.h"
#include "daemon/job/job.h"
#include "daemon/server/sibling.h"

/*
 * Also before the first try: a service that stops sends this daemon a signal and then closes the
 * link, and a connection to its socket would start it again.
 */
enum {
	ATTACH_DELAY_MS = 200
};

struct link {
	uv_poll_t poll;
	struct successor *successor;
	int socket;
};

struct successor {
	struct daemon *daemon;
	struct link *link; /* NULL while no daemon is attached */
	pid_t pid;	   /* of the daemon that sent Commit */
	uv_timer_t retry;
	int logged_status; /* of the tries since the link was lost */
	bool is_closed;
	/* While `is_attaching`, the worker owns the rest. */
	bool is_attaching;
	struct task task;
	int fresh_link;
	struct packet answer;
};

static void on_retry(uv_timer_t *timer);

/* The ledger goes first: once the link closes, the serving daemon may reassign this one's slot. */
static void successor_detach(struct successor *successor)
{
	struct link *link = successor->link;

	if (successor->daemon->is_replaced)
		tenants_close_ledger(successor->daemon);
	if (!link)
		return;
	handle_close_and_free(&link->poll);
	fd_close(&link->socket);
	successor->link = NULL;
}

static void on_link_event(uv_poll_t *poll, int error, int events)
{
	const struct link *link = poll->data;
	struct successor *successor = link->successor;
	struct packet packet;
	int status = packet_receive(link->socket, PACKET_MAX_BYTES, &packet);

	if (error || status == EPD_ERR_DAEMON_LOST) {
		log_warning("the serving daemon has ended; this one keeps its jobs, and waits for "
			    "the next on %s",
			    successor->daemon->options->socket);
		successor_detach(successor);
		successor->logged_status = EPD_ERR_NO_DAEMON;
		uv_timer_start(&successor->retry, on_retry, ATTACH_DELAY_MS, 0);
	} else if (!status && packet.message->body_case == WIRE__PACKET__BODY_FORWARDED &&
		   packet.n_fds == 1) {
		successor->daemon->on_connection(successor->daemon, packet.fds[0],
						 packet.message->forwarded->is_administrator
							 ? FORWARDED_ADMINISTRATOR
							 : FORWARDED_TENANT);
		packet_keep_fds(&packet);
	}
	packet_release(&packet);
}

static int link_new(struct successor *successor, int socket)
{
	struct link *link = malloc(sizeof(*link));

	if (!link)
		return fail_no_memory();
	*link = (struct link){.successor = successor, .socket = fcntl(socket, F_DUPFD_CLOEXEC, 0)};
	if (link->socket < 0 || uv_poll_init(&successor->daemon->loop, &link->poll, link->socket)) {
		int status = fail_errno("keeping the link to the serving daemon");

		fd_close(&link->socket);
		free(link);
		return status;
	}
	link->poll.data = successor->link = link;
	return 0;
}

static int ask_to_attach(void *owner)
{
	struct successor *successor = owner;
	Wire__Sibling self = sibling_of(successor->daemon->node);

	return sibling_ask(successor->daemon->options->socket, &PACKET_OF(ATTACH, attach, &self),
			   &successor->fresh_link, &successor->answer);
}

/* The serving daemon started afresh, so it may have given this one's ids to other jobs. */
static void renumber_jobs(struct daemon *daemon)
{
	uint64_t last_given = ledger_reserve_job_ids(daemon->ledger, daemon->last_job_id);
	struct job *job;

	TAILQ_FOREACH (job, &daemon->jobs, list_entry) {
		uint64_t before = job->id;

		if (before > last_given)
			continue;
		job->id = daemon_next_job_id(daemon);
		job_event(job, NULL, &(struct event_attr){"job_renumbered", LOG_LEVEL_INFO},
			  "job %ju '%s' is now job %ju", (uintmax_t)before, job->name,
			  (uintmax_t)job->id);
	}
}

static int successor_attach(struct successor *successor)
{
	struct daemon *daemon = successor->daemon;

	TRY(link_new(successor, successor->fresh_link));
	TRY(ledger_open(daemon, packet_fd(&successor->answer, HANDOVER_LEDGER),
			successor->answer.message->handover->slot));
	uv_poll_start(&successor->link->poll, UV_READABLE, on_link_event);
	tenants_open_accounts(daemon);
	renumber_jobs(daemon);
	log_info("attached to the daemon that now serves %s", daemon->options->socket);
	return 0;
}

static void on_answer(void *owner, int status)
{
	struct successor *successor = owner;

	successor->is_attaching = false;
	if (!status) {
		status = successor->is_closed ? 0 : successor_attach(successor);
		packet_release(&successor->answer);
		fd_close(&successor->fresh_link);
	}
	if (successor->is_closed) {
		handle_close_and_free(&successor->retry);
	} else if (status) {
		if (status != successor->logged_status)
			log_warning("cannot attach to the daemon on %s, so epctl does not show "
				    "this one's jobs: %s",
				    successor->daemon->options->socket, failure_text());
		successor->logged_status = status;
		successor_detach(successor);
		uv_timer_start(&successor->retry, on_retry, ATTACH_DELAY_MS, 0);
	}
}

static void on_retry(uv_timer_t *timer)
{
	struct successor *successor = timer->data;

	successor->is_attaching = true;
	task_start(&successor->task, successor->daemon, ask_to_attach, on_answer, successor);
}

int successor_open(struct daemon *daemon, int link, pid_t pid)
{
	struct successor *successor = calloc(1, sizeof(*successor));
	int status;

	if (!successor)
		return fail_no_memory();
	daemon->successor = successor;
	successor->daemon = daemon;
	successor->pid = pid;
	uv_timer_init(&daemon->loop, &successor->retry);
	successor->retry.data = successor;
	status = link_new(successor, link);
	if (status)
		successor_close(daemon);
	return status;
}

pid_t successor_living_pid(const struct daemon *daemon)
{
	const struct successor *successor = daemon->successor;

	if (!successor || !successor->link || !process_is_alive(successor->pid) ||
	    poll(&(struct pollfd){successor->link->socket, POLLRDHUP}, 1, 0) > 0)
		return 0;
	return successor->pid;
}

void successor_start(struct daemon *daemon)
{
	struct link *link = daemon->successor->link;
	Wire__Empty nothing = WIRE__EMPTY__INIT;

	event_log_add(daemon, &(struct event_attr){"replaced", LOG_LEVEL_INFO},
		      "epd " EPD_VERSION ", pid %d, is replaced by pid %d, and ends after its jobs",
		      getpid(), daemon->successor->pid);
	/* If the successor has ended, on_link_event finds that. */
	(void)packet_send(link->socket, &PACKET_OF(DONE, done, &nothing), NULL, 0);
	uv_poll_start(&link->poll, UV_READABLE, on_link_event);
}

void successor_close(struct daemon *daemon)
{
	struct successor *successor = daemon->successor;

	if (!successor)
		return;
	daemon->successor = NULL;
	successor->is_closed = true;
	successor_detach(successor);
	if (!successor->is_attaching)
		handle_close_and_free(&successor->retry);
}
