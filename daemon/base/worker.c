#include "daemon/base/worker.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/signals.h"

enum {
	STACK_BYTES = 1 << 20,
	RETRY_MS = 10,
};

struct workers {
	uv_async_t wake;
	size_t unfinished;
	STAILQ_HEAD(, task) waiting; /* for a thread */
	uv_timer_t retry;
	pthread_mutex_t lock; /* guards `finished`, and a worker's use of `wake` */
	STAILQ_HEAD(, task) finished;
};

static void *task_run(void *argument)
{
	struct task *task = argument;
	struct workers *workers = task->daemon->workers;

	task->status = task->work(task->owner);
	snprintf(task->reason, sizeof(task->reason), "%s", task->status ? failure_text() : "");
	pthread_mutex_lock(&workers->lock);
	STAILQ_INSERT_TAIL(&workers->finished, task, list_entry);
	uv_async_send(&workers->wake);
	pthread_mutex_unlock(&workers->lock);
	return NULL;
}

static void on_wake(uv_async_t *wake)
{
	struct workers *workers = wake->data;
	struct task *next;

	pthread_mutex_lock(&workers->lock);
	next = STAILQ_FIRST(&workers->finished);
	STAILQ_INIT(&workers->finished);
	pthread_mutex_unlock(&workers->lock);
	while (next) {
		struct task *task = next;

		next = STAILQ_NEXT(task, list_entry);
		if (!--workers->unfinished)
			uv_unref((uv_handle_t *)wake);
		task->done(task->owner, fail(task->status, "%s", task->reason));
	}
}

int workers_open(struct daemon *daemon)
{
	struct workers *workers = malloc(sizeof(*workers));
	int error;

	if (!workers)
		return fail_no_memory();
	*workers = (struct workers){
		.wake.data = workers, .retry.data = workers, .lock = PTHREAD_MUTEX_INITIALIZER};
	STAILQ_INIT(&workers->finished);
	STAILQ_INIT(&workers->waiting);
	error = uv_async_init(&daemon->loop, &workers->wake, on_wake);
	if (error) {
		free(workers);
		return fail(EPD_ERR_SYSTEM, "starting the loop: %s", uv_strerror(error));
	}
	uv_unref((uv_handle_t *)&workers->wake);
	uv_timer_init(&daemon->loop, &workers->retry);
	daemon->workers = workers;
	return 0;
}

static void on_retry_closed(uv_handle_t *retry)
{
	struct workers *workers = retry->data;

	handle_close_and_free(&workers->wake);
}

void workers_close(struct daemon *daemon)
{
	if (daemon->workers)
		uv_close((uv_handle_t *)&daemon->workers->retry, on_retry_closed);
}

/* Returns an errno. */
static int start_thread(struct task *task)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int error;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	error = thread_create(&thread, &attributes, task_run, task);
	pthread_attr_destroy(&attributes);
	return error;
}

/*
 * Starts a thread for each waiting task. If none can be had, a timer retries: a clean-up cannot be
 * refused, and the loop must not run it because it may block.
 */
static void start_waiting(uv_timer_t *retry)
{
	struct workers *workers = retry->data;
	struct task *task;

	while ((task = STAILQ_FIRST(&workers->waiting))) {
		int error;

		STAILQ_REMOVE_HEAD(&workers->waiting, list_entry);
		error = start_thread(task);
		if (!error)
			continue;
		STAILQ_INSERT_HEAD(&workers->waiting, task, list_entry);
		if (!uv_is_active((uv_handle_t *)retry))
			log_warning("requests wait, since no thread can be started: %s; raise "
				    "TasksMax or the limit on pids",
				    strerror(error));
		uv_timer_start(retry, start_waiting, RETRY_MS, RETRY_MS);
		return;
	}
	uv_timer_stop(retry);
}

void task_start(struct task *task, struct daemon *daemon, int (*work)(void *owner),
		void (*done)(void *owner, int status), void *owner)
{
	struct workers *workers = daemon->workers;

	*task = (struct task){.daemon = daemon, .work = work, .done = done, .owner = owner};
	workers->unfinished++;
	uv_ref((uv_handle_t *)&workers->wake);
	STAILQ_INSERT_TAIL(&workers->waiting, task, list_entry);
	start_waiting(&workers->retry);
}
