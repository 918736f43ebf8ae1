#include "daemon/server/sd_pipe.h"

#include <fcntl.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "proto/util/memfd.h"

struct sd_pipe {
	uv_poll_t poll;
	struct daemon *daemon;
	void (*on_closed)(struct daemon *daemon);
	int read_end;
};

void sd_pipe_free(struct daemon *daemon)
{
	if (!daemon->sd_pipe)
		return;
	handle_close_and_free(&daemon->sd_pipe->poll);
	fd_close(&daemon->sd_pipe->read_end);
	daemon->sd_pipe = NULL;
}

static void on_hang_up(uv_poll_t *poll, int error, int events)
{
	const struct sd_pipe *sd_pipe = poll->data;

	sd_pipe_free(sd_pipe->daemon);
	sd_pipe->on_closed(sd_pipe->daemon);
}

void sd_pipe_send(struct daemon *daemon, const char *notification,
		  void (*on_closed)(struct daemon *daemon))
{
	struct sd_pipe *sd_pipe = malloc(sizeof(*sd_pipe));
	int ends[2] = {-1, -1};
	bool is_sent = sd_pipe && !pipe2(ends, O_CLOEXEC) &&
		       sd_pid_notify_with_fds(0, false, notification, &ends[1], 1) > 0;

	sd_pipe_free(daemon);
	fd_close(&ends[1]);
	if (!is_sent || uv_poll_init(&daemon->loop, &sd_pipe->poll, ends[0])) {
		fd_close(&ends[0]);
		free(sd_pipe);
		on_closed(daemon);
		return;
	}
	sd_pipe->daemon = daemon;
	sd_pipe->on_closed = on_closed;
	sd_pipe->read_end = ends[0];
	sd_pipe->poll.data = daemon->sd_pipe = sd_pipe;
	uv_poll_start(&sd_pipe->poll, UV_READABLE, on_hang_up);
}
