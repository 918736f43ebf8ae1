#include "daemon/server/listener.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "proto/packet.h"
#include "proto/util/failure.h"
#include "proto/util/memfd.h"

enum {
	RETRY_MS = 100,
	FOLDER_MODE = 0755,
	SOCKET_UMASK = 0111, /* anyone may connect; the folder is what limits access */
};

static void on_connection(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer)
{
	struct listener *listener = timer->data;

	uv_poll_start(&listener->poll, UV_READABLE, on_connection);
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
	struct listener *listener = poll->data;
	int socket = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (socket >= 0) {
		listener->daemon->on_connection(listener->daemon, socket, ACCEPTED);
	} else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		/* Out of fds or memory. The socket stays readable, so polling on would spin. */
		log_warning("cannot accept connections for now: %m");
		uv_poll_stop(poll);
		uv_timer_start(&listener->retry, on_retry, RETRY_MS, 0);
	}
}

/* Removes the socket file that a killed daemon left. Any other file there is an error. */
static int clear_stale_socket(const struct sockaddr_un *address)
{
	const char *path = address->sun_path;
	struct stat file;
	bool stale;
	int probe;

	if (lstat(path, &file))
		return 0;
	if (!S_ISSOCK(file.st_mode))
		return fail(EPD_ERR_INVALID,
			    "%s exists and is not a socket; choose another --socket", path);
	probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (probe < 0)
		return fail_errno("socket");
	stale = connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
		errno == ECONNREFUSED;
	close(probe);
	if (!stale)
		return fail(EPD_ERR_INVALID,
			    "%s is already in use; stop that daemon, or choose another --socket",
			    path);
	return unlink(path) ? fail_errno(path) : 0;
}

static int bind_socket(struct listener *listener, const struct sockaddr_un *address)
{
	struct sockaddr_un folder = *address;
	struct stat file;
	mode_t mask;
	int error;

	mkdir(dirname(folder.sun_path), FOLDER_MODE);
	listener->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener->socket < 0)
		return fail_errno("socket");
	mask = umask(SOCKET_UMASK);
	error = bind(listener->socket, (const struct sockaddr *)address, sizeof(*address));
	umask(mask);
	if (error || listen(listener->socket, SOMAXCONN) || stat(listener->path, &file))
		return fail(EPD_ERR_SYSTEM, "cannot listen on %s: %m; choose another --socket",
			    listener->path);
	listener->inode = file.st_ino;
	return 0;
}

static int make_socket(struct listener *listener, const char *path)
{
	struct sockaddr_un address;

	listener->path = path;
	TRY(socket_address(path, &address));
	TRY(clear_stale_socket(&address));
	return bind_socket(listener, &address);
}

static int adopt_socket(struct listener *listener, int passed, struct options *options)
{
	socklen_t length = sizeof(listener->passed) - 1; /* so that the path ends */

	if (passed != 1 ||
	    sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_SEQPACKET, 1, NULL, 0) <= 0 ||
	    getsockname(SD_LISTEN_FDS_START, (struct sockaddr *)&listener->passed, &length) ||
	    !*listener->passed.sun_path)
		return fail(
			EPD_ERR_INVALID,
			"systemd must pass one listening socket, with a path; give epd.socket a "
			"single ListenSequentialPacket=");
	listener->socket = SD_LISTEN_FDS_START;
	options_use_passed_socket(options, listener->passed.sun_path);
	return 0;
}

/* `status` is that of getting the socket. */
static int listener_start(struct listener *listener, int status)
{
	struct daemon *daemon = listener->daemon;

	/* This also makes a passed socket non-blocking. */
	if (!status && uv_poll_init(&daemon->loop, &listener->poll, listener->socket))
		status = fail(EPD_ERR_SYSTEM, "cannot poll %s", daemon->options->socket);
	if (status) {
		fd_close(&listener->socket);
		return status;
	}
	uv_timer_init(&daemon->loop, &listener->retry);
	listener->poll.data = listener->retry.data = daemon->listener = listener;
	uv_poll_start(&listener->poll, UV_READABLE, on_connection);
	return 0;
}

int listener_open(struct listener *listener, struct daemon *daemon, struct options *options)
{
	/* sd_listen_fds returns 0 for variables that were meant for another process. */
	int passed = sd_listen_fds(false);

	*listener = (struct listener){.daemon = daemon, .socket = -1};
	return listener_start(listener, passed ? adopt_socket(listener, passed, options)
					       : make_socket(listener, options->socket));
}

int listener_inherit(struct listener *listener, struct daemon *daemon, int socket)
{
	*listener =
		(struct listener){.daemon = daemon, .socket = fcntl(socket, F_DUPFD_CLOEXEC, 0)};
	return listener_start(listener,
			      listener->socket < 0 ? fail_errno("keeping the socket") : 0);
}

void listener_own_file(struct listener *listener, const char *path)
{
	struct stat file;

	if (stat(path, &file))
		return;
	listener->path = path;
	listener->inode = file.st_ino;
}

void listener_give_up(struct listener *listener)
{
	listener->path = NULL;
	listener_close(listener);
}

void listener_close(struct listener *listener)
{
	struct stat file;

	if (!listener)
		return;
	/* Another daemon may have the path by now. */
	if (listener->path && !stat(listener->path, &file) && file.st_ino == listener->inode)
		unlink(listener->path);
	uv_close((uv_handle_t *)&listener->poll, NULL);
	uv_close((uv_handle_t *)&listener->retry, NULL);
	fd_close(&listener->socket);
	listener->daemon->listener = NULL;
}
