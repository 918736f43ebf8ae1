#include "daemon/client/deferred_close.h"

#include <linux/sockios.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "daemon/base/worker.h"
#include "proto/util/clock.h"

#define INTERRUPT_NS (2 * NS_PER_MS)

enum {
	UNREAD_POLL_MS = 250
};

struct deferred_close {
	struct charge charge;
	uv_timer_t timer;
	struct task task;
	size_t count;
	int fds[];
};

bool socket_has_unread(int socket)
{
	int unread = 0;

	return !ioctl(socket, SIOCOUTQ, &unread) && unread > 0;
}

static void on_interruption(int number)
{
}

/*
 * Closes the fds while a timer keeps signalling this thread. A signal ends SO_LINGER's wait, even
 * for a socket that is held only by another socket's unread packets.
 */
static void close_each(const int *fds, size_t count)
{
	struct sigevent to_this_thread = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGURG};
	struct itimerspec often = {clock_timespec(INTERRUPT_NS), clock_timespec(INTERRUPT_NS)};
	timer_t timer;
	bool has_timer;

	to_this_thread._sigev_un._tid = gettid();
	sigaction(SIGURG,
		  &(struct sigaction){.sa_handler = on_interruption, .sa_flags = SA_RESTART}, NULL);
	has_timer = !timer_create(CLOCK_MONOTONIC, &to_this_thread, &timer);
	if (has_timer)
		timer_settime(timer, 0, &often, NULL);
	for (size_t i = 0; i < count; i++)
		close(fds[i]);
	if (has_timer)
		timer_delete(timer);
}

static int close_all(void *owner)
{
	const struct deferred_close *deferred_close = owner;

	close_each(deferred_close->fds, deferred_close->count);
	return 0;
}

static void on_closed(void *owner, int status)
{
	struct deferred_close *deferred_close = owner;

	charge_return(&deferred_close->charge);
	handle_close_and_free(&deferred_close->timer);
}

static void deferred_close_start(struct deferred_close *deferred_close)
{
	task_start(&deferred_close->task, deferred_close->charge.tenant->daemon, close_all,
		   on_closed, deferred_close);
}

static void on_timer(uv_timer_t *timer)
{
	struct deferred_close *deferred_close = timer->data;

	if (deferred_close->charge.tenant->daemon->phase != DAEMON_ENDING &&
	    socket_has_unread(deferred_close->fds[0]))
		return;
	uv_timer_stop(timer);
	deferred_close_start(deferred_close);
}

/* Takes over the fds and the charge. If memory is short, it closes them and returns NULL. */
static struct deferred_close *deferred_close_new(const int *fds, size_t count,
						 struct charge *charge)
{
	struct deferred_close *deferred_close =
		calloc(1, sizeof(*deferred_close) + count * sizeof(*fds));

	if (!deferred_close) {
		close_each(fds, count);
		charge_return(charge);
		return NULL;
	}
	uv_timer_init(&charge->tenant->daemon->loop, &deferred_close->timer);
	deferred_close->timer.data = deferred_close;
	deferred_close->count = count;
	memcpy(deferred_close->fds, fds, count * sizeof(*fds));
	charge_move(&deferred_close->charge, charge);
	return deferred_close;
}

void deferred_close_packet(struct packet *packet, struct tenant *tenant)
{
	size_t count = packet->n_fds + packet->has_spill;
	struct charge charge = {0};
	struct deferred_close *deferred_close;

	packet->n_fds = 0;
	packet->has_spill = false;
	packet_release(packet);
	if (!count)
		return;
	charge_force(&charge, tenant, AMOUNTS([CLOSING_FDS] = count));
	deferred_close = deferred_close_new(packet->fds, count, &charge);
	if (deferred_close)
		deferred_close_start(deferred_close);
}

void deferred_close_socket(int socket, struct charge *charge, bool fds_unread)
{
	struct deferred_close *deferred_close = deferred_close_new(&socket, 1, charge);

	if (deferred_close && fds_unread && socket_has_unread(socket))
		uv_timer_start(&deferred_close->timer, on_timer, UNREAD_POLL_MS, UNREAD_POLL_MS);
	else if (deferred_close)
		deferred_close_start(deferred_close);
}
