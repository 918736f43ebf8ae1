/*
 * The daemon is a grandchild, and starts only once its parent is gone. systemd does not wait for a
 * main process to stop unless that was its own child when it was named in MAINPID.
 */
#include "daemon/detach.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/failure.h"
#include "proto/util/memfd.h"

static _Noreturn void await_daemon(pid_t child, int channel)
{
	pid_t daemon;

	waitpid(child, NULL, 0);
	shutdown(channel, SHUT_WR);
	if (read(channel, &daemon, sizeof(daemon)) != sizeof(daemon))
		exit(EXIT_FAILURE);
	printf("%d\n", daemon);
	exit(EXIT_SUCCESS);
}

int detach_start(int *channel)
{
	int ends[2];
	pid_t child;
	char none;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return fail_errno("socketpair");
	*channel = ends[1];
	child = fork();
	if (child > 0) {
		close(ends[1]);
		await_daemon(child, ends[0]);
	}
	close(ends[0]);
	if (child < 0 || setsid() < 0 || (child = fork()) < 0)
		return fail_errno("detaching");
	if (child > 0)
		_exit(EXIT_SUCCESS);
	/* Whoever reads the pid waits until every copy of standard output is closed. */
	if (!freopen("/dev/null", "w", stdout) || read(*channel, &none, 1) < 0)
		return fail_errno("detaching");
	return 0;
}

void detach_finish(int *channel)
{
	pid_t self = getpid();

	if (*channel >= 0)
		send(*channel, &self, sizeof(self), MSG_NOSIGNAL);
	fd_close(channel);
}
