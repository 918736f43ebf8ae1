/*
 * Only the loop's thread takes the signals that stop or reload the daemon. So it can shut them out
 * for the whole process, by blocking them.
 */
#ifndef EPD_DAEMON_BASE_SIGNALS_H
#define EPD_DAEMON_BASE_SIGNALS_H

#include <pthread.h>
#include <signal.h>

/* Blocks them in the calling thread, and returns its mask from before. */
static inline sigset_t signals_block(void)
{
	sigset_t blocked, before;

	sigemptyset(&blocked);
	sigaddset(&blocked, SIGINT);
	sigaddset(&blocked, SIGTERM);
	sigaddset(&blocked, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &blocked, &before);
	return before;
}

/* As pthread_create, for a thread that has them blocked. */
static inline int thread_create(pthread_t *thread, const pthread_attr_t *attributes,
				void *(*run)(void *), void *argument)
{
	sigset_t before = signals_block();
	int error = pthread_create(thread, attributes, run, argument);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
}

#endif
