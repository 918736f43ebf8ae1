/*
 * epd_meeting: a bootstrap without a job. The ranks can gather on the host, and have no heap, NIC
 * or GPU.
 */
#include <stdlib.h>

#include "libclient/base/args.h"
#include "libclient/base/forks.h"
#include "libclient/bootstrap/bootstrap.h"
#include "libclient/bootstrap/join_options.h"
#include "libclient/bootstrap/restart.h"

struct epd_meeting {
	pid_t pid; /* of the process that opened it */
	pthread_mutex_t api_lock;
	struct connection connection;
	struct peer_states states; /* without pages, since the ranks never join */
	struct bootstrap bootstrap;
};

static int meeting_start(struct epd_meeting *meeting, const struct epd_join_options *options)
{
	TRY(bootstrap_init(&meeting->bootstrap, options, &meeting->connection, &meeting->states));
	if (bootstrap_needs_daemon(&meeting->bootstrap)) {
		int status = connection_open_for_rank(&meeting->connection, options->socket,
						      options->timeout_ns);

		forks_guard(meeting->connection.socket);
		if (status)
			return status;
	}
	return bootstrap_allgather(&meeting->bootstrap, NULL, NULL, 0);
}

static int meeting_new(const struct epd_join_options *resolved, struct epd_meeting **meeting)
{
	struct epd_meeting *fresh = malloc(sizeof(*fresh));
	int status;

	if (!fresh)
		return fail_no_memory();
	*fresh = (struct epd_meeting){.pid = forks_pid(),
				      .api_lock = PTHREAD_MUTEX_INITIALIZER,
				      .connection.socket = -1,
				      .states = {.rank = resolved->rank, .world = resolved->world}};
	status = meeting_start(fresh, resolved);
	if (status)
		epd_meeting_close(fresh);
	else
		*meeting = fresh;
	return status;
}

int epd_meeting_open(const struct epd_join_options *options, struct epd_meeting **meeting)
{
	struct epd_join_options resolved;
	int status, tries = 0;

	REQUIRE(meeting);
	*meeting = NULL;
	TRY(join_options_resolve(options, &resolved));
	do
		status = meeting_new(&resolved, meeting);
	while (restart_is_due(&status, &tries));
	return status;
}

int epd_meeting_allgather(struct epd_meeting *meeting, const void *mine, void *all, size_t bytes)
{
	int status;

	REQUIRE(meeting);
	if (meeting->pid != forks_pid())
		return fail_forked(__func__);
	pthread_mutex_lock(&meeting->api_lock);
	status = bootstrap_allgather(&meeting->bootstrap, mine, all, bytes);
	pthread_mutex_unlock(&meeting->api_lock);
	return status;
}

void epd_meeting_close(struct epd_meeting *meeting)
{
	if (!meeting || meeting->pid != forks_pid())
		return;
	forks_forget(meeting->connection.socket);
	connection_close(&meeting->connection);
	bootstrap_deinit(&meeting->bootstrap);
	free(meeting);
}
