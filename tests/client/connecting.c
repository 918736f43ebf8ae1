/* A daemon that is absent, foreign, of another version, or lost. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/packet.h"
#include "proto/util/clock.h"
#include "tests/client/jobs.h"

static char mock_path[sizeof(struct sockaddr_un)];

/* For a socket beside the test's daemon's. */
static struct epd_join_options to_mock(void)
{
	struct epd_join_options options = alone();

	snprintf(mock_path, sizeof(mock_path), "%s.mock", socket_path_default());
	options.socket = mock_path;
	return options;
}

static int mock_listen(int type)
{
	int fd = socket(AF_UNIX, type, 0);
	struct sockaddr_un address;

	CHECK(!socket_address(to_mock().socket, &address));
	unlink(mock_path);
	CHECK(fd >= 0 && !bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, 1));
	return fd;
}

CASE(no_daemon)
{
	CHECK_JOIN_FAILS(to_mock(), EPD_ERR_NO_DAEMON, "there is no socket at", "start epd");
	CHECK(strstr(epd_last_error(), mock_path));
	close(mock_listen(SOCK_SEQPACKET));
	CHECK_JOIN_FAILS(to_mock(), EPD_ERR_NO_DAEMON, "is stale", "start epd again");
	mock_listen(SOCK_STREAM);
	CHECK_JOIN_FAILS(to_mock(), EPD_ERR_NO_DAEMON, "other program's", "set EPD_SOCKET");
}

struct mock {
	int listener;
	const Wire__Packet *reply; /* NULL to hang up */
};

static void *mock_answer(void *argument)
{
	const struct mock *mock = argument;
	struct pollfd client = {accept(mock->listener, NULL, NULL), POLLIN};
	struct packet hello;

	CHECK(poll(&client, 1, -1) == 1 && !packet_receive(client.fd, 0, &hello));
	packet_release(&hello);
	CHECK(!mock->reply || !packet_send(client.fd, mock->reply, NULL, 0));
	close(client.fd);
	return NULL;
}

static int join_answered_by(const Wire__Packet *reply)
{
	struct mock mock = {mock_listen(SOCK_SEQPACKET), reply};
	pthread_t thread;
	int status;

	CHECK(!pthread_create(&thread, NULL, mock_answer, &mock));
	status = try_join(to_mock());
	pthread_join(thread, NULL);
	return status;
}

CASE(a_daemon_of_another_version)
{
	Wire__Welcome welcome = WIRE__WELCOME__INIT;
	Wire__Failure failure = WIRE__FAILURE__INIT;

	failure.status = EPD_ERR_VERSION;
	failure.text = "100%s its own words";
	CHECK_FAILS(join_answered_by(&PACKET_OF(FAILURE, failure, &failure)), EPD_ERR_VERSION,
		    failure.text);
	welcome.protocol_version = PROTOCOL_VERSION;
	welcome.layout_version = 88;
	CHECK_EXPLAINS(join_answered_by(&PACKET_OF(WELCOME, welcome, &welcome)), EPD_ERR_VERSION,
		       "and the daemon has protocol 3 and layout 88", "from one release");
	failure.status = 0;
	CHECK_FAILS(join_answered_by(&PACKET_OF(FAILURE, failure, &failure)), EPD_ERR_PROTOCOL,
		    "was due");
	CHECK_EXPLAINS(join_answered_by(NULL), EPD_ERR_DAEMON_LOST, "closed", "see its log");
}

CASE(headers_of_another_version)
{
	struct epd_job *job = join(alone());
	struct epd_view view;
	char cause[64];

	snprintf(cause, sizeof(cause), "layout version 88 and libepd has %d", EPD_LAYOUT_VERSION);
	CHECK_EXPLAINS(epd_view_for_layout(epd_job_contexts(job), 88, &view), EPD_ERR_VERSION,
		       cause, "recompile");
	CHECK_OK(epd_leave(job));
}

static struct epd_job *job_with_a_stuck_put(uint64_t timeout_ns)
{
	struct epd_join_options options = alone();
	struct epd_job *job;
	char *bytes;

	options.path = "soft";
	options.timeout_ns = timeout_ns;
	job = join(options);
	bytes = heap_memory(job, 2);
	daemon_stall();
	CHECK_OK(put(own_view(job), bytes, bytes + 1, 1, 0));
	return job;
}

CASE(leaving_a_stalled_daemon_ends_at_the_deadline)
{
	CHECK_EXPLAINS(epd_leave(job_with_a_stuck_put(50 * NS_PER_MS)), EPD_ERR_TIMEOUT,
		       "still had work", "see if the daemon is stopped");
	daemon_resume();
}

CASE(a_lost_daemon_fails_calls_and_the_job_can_still_be_left)
{
	struct epd_job *job = job_with_a_stuck_put(0);
	struct epd_contexts *contexts;
	struct epd_region *region;

	daemon_kill();
	CHECK_EXPLAINS(epd_region_alloc(job, 1, EPD_MEMORY_HOST, &region), EPD_ERR_DAEMON_LOST,
		       "daemon lost", "join again");
	CHECK_FAILS(epd_contexts_create(job, NULL, &contexts), EPD_ERR_DAEMON_LOST, "daemon lost");
	CHECK(!region && !contexts);
	CHECK_FAILS(epd_leave(job), EPD_ERR_DAEMON_LOST, "still had work");
}
