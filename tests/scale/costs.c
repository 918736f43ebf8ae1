#include "tests/scale/costs.h"

#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "tests/support/case.h"

#define REPLACES __attribute__((visibility("default")))
#define TURN_NS (30 * NS_PER_US)

_Thread_local char thread_node[16];
_Thread_local uint16_t thread_only_port;
static _Thread_local uint64_t socket_bytes;
static uint64_t yield_ns;

REPLACES char *getenv(const char *name)
{
	size_t length = strlen(name);

	if (*thread_node && !strcmp(name, "EPD_NODE"))
		return thread_node;
	for (char **each = environ; each && *each; each++)
		if (!strncmp(*each, name, length) && (*each)[length] == '=')
			return *each + length + 1;
	return NULL;
}

static ssize_t counted(long moved)
{
	socket_bytes += moved > 0 ? (uint64_t)moved : 0;
	return moved;
}

REPLACES ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	return counted(syscall(SYS_sendto, fd, buf, n, flags, NULL, 0));
}

REPLACES ssize_t recv(int fd, void *buf, size_t n, int flags)
{
	return counted(syscall(SYS_recvfrom, fd, buf, n, flags, NULL, NULL));
}

REPLACES ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	return counted(syscall(SYS_sendmsg, fd, message, flags));
}

REPLACES ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	return counted(syscall(SYS_recvmsg, fd, message, flags));
}

REPLACES int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	if (thread_only_port && addr.__sockaddr__->sa_family == AF_INET &&
	    ntohs(addr.__sockaddr_in__->sin_port) != thread_only_port) {
		errno = ECONNREFUSED;
		return -1;
	}
	return (int)syscall(SYS_connect, fd, addr.__sockaddr__, len);
}

/*
 * A kernel that waits on the CPU yields in a loop. With far more threads than cores that would
 * count as work all the time in which others run, so it sleeps for about one turn of them all
 * instead.
 */
REPLACES int sched_yield(void)
{
	clock_sleep(yield_ns);
	return 0;
}

void costs_share_cores(int threads)
{
	yield_ns = (uint64_t)threads * TURN_NS;
	/* Or the daemon, which is also their NIC, would get one share in a thousand. */
	CHECK(!setpriority(PRIO_PROCESS, 0, PRIO_MAX));
}

void costs_add_bytes(uint64_t bytes)
{
	socket_bytes += bytes;
}

/* Returns the number behind `key` in a file of /proc. */
static uint64_t proc_number(const char *process, const char *name, const char *key)
{
	char path[64], line[128];
	uint64_t number = UINT64_MAX;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%s/%s", process, name);
	file = fopen(path, "r");
	CHECK(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, key, strlen(key)))
			number = strtoull(line + strlen(key), NULL, 10);
	fclose(file);
	CHECK(number != UINT64_MAX);
	return number;
}

uint64_t costs_thread_bytes(void)
{
	return socket_bytes + proc_number("thread-self", "io", "rchar:") +
	       proc_number("thread-self", "io", "wchar:");
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec time;

	CHECK(!clock_gettime(clock, &time));
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

uint64_t costs_thread_cpu_ns(void)
{
	return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

uint64_t costs_cpu_ns(void)
{
	clockid_t daemons;

	CHECK(!clock_getcpuclockid((pid_t)case_setting("TEST_DAEMON_PID", 0), &daemons));
	return read_clock(CLOCK_PROCESS_CPUTIME_ID) + read_clock(daemons);
}

uint64_t costs_peak_memory(void)
{
	return (proc_number("self", "status", "VmHWM:") +
		proc_number(getenv("TEST_DAEMON_PID"), "status", "VmHWM:"))
	       << 10;
}
