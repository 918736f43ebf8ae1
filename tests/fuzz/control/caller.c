#include "tests/fuzz/control/caller.h"

#include <sys/socket.h>
#include <unistd.h>

#include "daemon/server/session.h"
#include "proto/util/failure.h"
#include "tests/fuzz/control/addressing.h"
#include "tests/fuzz/control/files.h"

enum {
	SOME_UID = 54321
};

static const struct identity *connecting;

/* The linker puts this in identity_of's place, so that one process can be several tenants. */
struct identity __wrap_identity_of(pid_t pid, uid_t uid);
struct identity __wrap_identity_of(pid_t pid, uid_t uid)
{
	return *connecting;
}

void caller_connect(struct caller *caller, struct daemon *daemon, uint8_t identity)
{
	static const struct identity identities[] = {
		{0},
		{SOME_UID},
		{SOME_UID, .container = "pod"},
		{SOME_UID + 1},
		{SOME_UID, .is_unseen = true},
	};
	int ends[2];

	CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
	caller->socket = ends[0];
	caller->identity = identities[identity % (sizeof(identities) / sizeof(identities[0]))];
	connecting = &caller->identity;
	session_new(daemon, ends[1], ACCEPTED);
}

/* Not packet_send, which sends only what is well formed. The daemon may have hung up. */
static void send_bytes(int socket, struct input bytes, const int *fds, size_t n_fds)
{
	union {
		struct cmsghdr part;
		char bytes[CMSG_SPACE(KERNEL_MAX_FDS * sizeof(int))];
	} space = {{CMSG_LEN(n_fds * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	struct iovec vector = {(void *)bytes.data, bytes.size};
	struct msghdr header = {.msg_iov = &vector,
				.msg_iovlen = 1,
				.msg_control = &space,
				.msg_controllen = n_fds ? CMSG_SPACE(n_fds * sizeof(int)) : 0};

	memcpy(space.bytes + CMSG_LEN(0), fds, n_fds * sizeof(int));
	sendmsg(socket, &header, MSG_NOSIGNAL);
}

void caller_send(struct caller *caller, const struct caller *partner, const struct step *step)
{
	static uint8_t packed[PACKET_MAX_BYTES];
	size_t n_fds = step->header.n_fds % KERNEL_MAX_FDS;
	struct input bytes = step->payload;
	int fds[KERNEL_MAX_FDS], file = -1, spill = -1;

	if (n_fds)
		file = file_of_kind(step->header.fd_kind % N_FD_KINDS, caller->socket,
				    caller->received);
	for (size_t i = 0; i < n_fds; i++)
		fds[i] = file;
	if (step->header.action % N_ACTIONS == ACTION_SEND_ADDRESSED)
		bytes = addressing_apply(bytes, partner, packed, sizeof(packed));
	if (step->header.action % N_ACTIONS == ACTION_SEND_SPILLED) {
		Wire__Packet pointer = WIRE__PACKET__INIT;

		fds[n_fds++] = spill = file_holding(bytes);
		pointer.spilled_bytes = bytes.size;
		bytes = (struct input){packed, wire__packet__pack(&pointer, packed)};
	}
	send_bytes(caller->socket, bytes, fds, n_fds);
	fd_close(&file);
	fd_close(&spill);
}

void caller_scribble(const struct caller *caller, struct input payload)
{
	off_t offset = (off_t)input_number(&payload, sizeof(uint16_t));

	/* Seals refuse some of these, as they should. */
	if (caller->received >= 0 &&
	    pwrite(caller->received, payload.data, payload.size, offset) < 0)
		TRACE("refused\n");
}

static void check_reply(const struct caller *caller, const Wire__Packet *reply)
{
	const ProtobufCFieldDescriptor *kind = protobuf_c_message_descriptor_get_field(
		&wire__packet__descriptor, reply->body_case);

	CHECK(kind);
	if (reply->body_case == WIRE__PACKET__BODY_FAILURE) {
		CHECK(reply->failure->status < 0 && *reply->failure->text);
		TRACE("failure: %s\n", reply->failure->text);
	} else {
		TRACE("%s\n", kind->name);
	}
	if (reply->body_case == WIRE__PACKET__BODY_LISTING &&
	    !identity_is_administrator(&caller->identity))
		for (size_t i = 0; i < reply->listing->n_jobs; i++)
			CHECK(reply->listing->jobs[i]->uid == caller->identity.uid);
	if (reply->body_case == WIRE__PACKET__BODY_CONFIG ||
	    reply->body_case == WIRE__PACKET__BODY_HANDOVER ||
	    reply->body_case == WIRE__PACKET__BODY_FORWARDED ||
	    (reply->body_case == WIRE__PACKET__BODY_TOTALS && reply->totals->of_all_tenants))
		CHECK(identity_is_administrator(&caller->identity));
}

static void replace(Wire__Packet **kept, Wire__Packet *message)
{
	if (*kept)
		wire__packet__free_unpacked(*kept, NULL);
	*kept = message;
}

static void keep(struct caller *caller, struct packet *reply)
{
	/* The daemons trust what each other writes in the ledger, so no input scribbles on it. */
	if (reply->n_fds && reply->message->body_case != WIRE__PACKET__BODY_HANDOVER) {
		fd_close(&caller->received);
		caller->received = dup(reply->fds[reply->n_fds - 1]);
	}
	if (reply->message->body_case == WIRE__PACKET__BODY_WELCOME)
		replace(&caller->welcome, reply->message);
	else if (reply->message->body_case == WIRE__PACKET__BODY_SET_CREATED)
		replace(&caller->queues, reply->message);
	else if (reply->message->body_case == WIRE__PACKET__BODY_CONTROL_QPS_OPENED)
		replace(&caller->control_qps, reply->message);
	else if (reply->message->body_case == WIRE__PACKET__BODY_PROBES_OPENED)
		replace(&caller->probes, reply->message);
	else
		return;
	reply->message = NULL;
}

void caller_read(struct caller *caller)
{
	struct packet reply;
	int status;

	if (caller->socket < 0)
		return;
	while (!(status = packet_receive(caller->socket, REPLY_MAX_BYTES, &reply))) {
		check_reply(caller, reply.message);
		keep(caller, &reply);
		packet_release(&reply);
	}
	CHECK(status == EPD_PENDING || status == EPD_ERR_DAEMON_LOST);
	if (status == EPD_ERR_DAEMON_LOST)
		caller_hang_up(caller);
}

void caller_hang_up(struct caller *caller)
{
	fd_close(&caller->socket);
	fd_close(&caller->received);
	replace(&caller->welcome, NULL);
	replace(&caller->queues, NULL);
	replace(&caller->control_qps, NULL);
	replace(&caller->probes, NULL);
}
