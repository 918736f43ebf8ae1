/* Sends epctl's requests to the daemon, and keeps the replies that a command still reads. */
#include "tools/epctl/ask.h"

#include "tools/common/tool.h"
#include "tools/epctl/merge.h"

static void predecessor_set_status(struct predecessor *predecessor, int status)
{
	predecessor->status = status;
	if (status && status != EPD_ERR_DAEMON_LOST)
		tool_say("the replaced daemon with pid %u is left out: %s", predecessor->daemon.pid,
			 failure_text());
}

static int open_predecessors(struct session *session)
{
	const struct invocation *invocation = session->invocation;

	while (session->n_predecessors < session->connection.n_predecessors) {
		size_t n = session->n_predecessors++;
		struct predecessor *predecessor = &session->predecessors[n];
		int status;

		*predecessor = (struct predecessor){session->connection.predecessors[n]};
		status = connection_open_to_predecessor(&predecessor->connection,
							invocation->socket, invocation->timeout_ns,
							predecessor->daemon.node);
		if (status == STATUS_REPLACED)
			return status;
		predecessor_set_status(predecessor, status);
	}
	return 0;
}

static void session_disconnect(struct session *session)
{
	connection_close(&session->connection);
	while (session->n_predecessors)
		connection_close(&session->predecessors[--session->n_predecessors].connection);
}

static int session_connect(struct session *session)
{
	const struct invocation *invocation = session->invocation;
	int status = STATUS_REPLACED;

	for (int tries = 0; status == STATUS_REPLACED && tries <= MAX_RECONNECTS; tries++) {
		session_disconnect(session);
		status = connection_open(&session->connection, invocation->socket,
					 invocation->timeout_ns)
				 ?: open_predecessors(session);
	}
	return status;
}

static struct predecessor *find_predecessor(struct session *session, uint64_t node)
{
	for (size_t n = 0; n < session->n_predecessors; n++)
		if (session->predecessors[n].daemon.node == node)
			return &session->predecessors[n];
	return NULL;
}

/* Each daemon numbers its own events, so the place in each log is carried over. */
static int session_reconnect(struct session *session)
{
	struct {
		uint64_t node, last_event;
	} places[MAX_DAEMONS] = {{session->connection.node, session->last_event}};

	for (size_t n = 0; n < session->n_predecessors; n++) {
		places[n + 1].node = session->predecessors[n].daemon.node;
		places[n + 1].last_event = session->predecessors[n].last_event;
	}
	session->last_event = 0;
	TRY(session_connect(session));
	for (size_t n = 0; n < MAX_DAEMONS; n++) {
		struct predecessor *predecessor = find_predecessor(session, places[n].node);

		if (predecessor)
			predecessor->last_event = places[n].last_event;
	}
	return 0;
}

int session_open(struct session *session, const struct invocation *invocation)
{
	*session = (struct session){invocation, .connection.socket = -1};
	return session_connect(session);
}

int session_close(struct session *session, int status)
{
	int code = tool_exit_code(status);

	session_disconnect(session);
	for (size_t i = 0; i < KEPT_REPLIES; i++)
		if (session->replies[i].message)
			packet_release(&session->replies[i]);
	if (status == EPD_ERR_RANGE)
		return EXIT_NOT_THERE;
	return !code && session->is_unmet ? EXIT_UNMET : code;
}

/* Asks the predecessor that has this node id, or else the serving daemon. */
static int call_node(struct session *session, uint64_t node, const Wire__Packet *request,
		     Wire__Packet__BodyCase expected, Wire__Packet **reply)
{
	struct packet *kept = &session->replies[session->n_replies % KEPT_REPLIES], fresh;
	int status;

	for (int tries = 0;; tries++) {
		struct predecessor *predecessor = find_predecessor(session, node);

		status = connection_call(predecessor ? &predecessor->connection
						     : &session->connection,
					 request, -1, expected, &fresh);
		if (status != STATUS_REPLACED || tries == MAX_RECONNECTS)
			break;
		TRY(session_reconnect(session));
	}
	if (status)
		return status;
	if (kept->message)
		packet_release(kept);
	*kept = fresh;
	session->n_replies++;
	*reply = kept->message;
	return 0;
}

int session_call(struct session *session, const Wire__Packet *request,
		 Wire__Packet__BodyCase expected, const Wire__Packet **reply)
{
	return call_node(session, 0, request, expected, (Wire__Packet **)reply);
}

int session_call_for(struct session *session, const Wire__JobInfo *job, const Wire__Packet *request,
		     Wire__Packet__BodyCase expected, const Wire__Packet **reply)
{
	return call_node(session, job->daemon ? job->daemon->node : 0, request, expected,
			 (Wire__Packet **)reply);
}

bool predecessor_call(struct predecessor *predecessor, const Wire__Packet *request,
		      Wire__Packet__BodyCase expected, struct packet *reply)
{
	if (!predecessor->status)
		predecessor_set_status(predecessor, connection_call(&predecessor->connection,
								    request, -1, expected, reply));
	return !predecessor->status;
}

bool session_is_partial(const struct session *session)
{
	for (size_t n = 0; n < session->n_predecessors; n++)
		if (session->predecessors[n].status &&
		    session->predecessors[n].status != EPD_ERR_DAEMON_LOST)
			return true;
	return false;
}

static int call_all(struct session *session, const Wire__Packet *request,
		    Wire__Packet__BodyCase expected, Wire__Packet **reply)
{
	int status = call_node(session, 0, request, expected, reply);

	for (size_t n = 0; !status && n < session->n_predecessors; n++) {
		struct predecessor *predecessor = &session->predecessors[n];
		struct packet more;

		if (!predecessor_call(predecessor, request, expected, &more))
			continue;
		if (expected == WIRE__PACKET__BODY_DAEMON_STATUS)
			predecessor->jobs = more.message->daemon_status->jobs;
		status = merge_reply(*reply, more.message);
		packet_release(&more);
	}
	return status;
}

int session_status(struct session *session, const Wire__DaemonStatus **status)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	Wire__Packet *reply;

	TRY(call_all(session, &PACKET_OF(GET_STATUS, get_status, &nothing),
		     WIRE__PACKET__BODY_DAEMON_STATUS, &reply));
	*status = reply->daemon_status;
	return 0;
}

int session_list(struct session *session, unsigned parts, uint64_t job,
		 const Wire__Listing **listing)
{
	Wire__List list = WIRE__LIST__INIT;
	Wire__Packet *reply;

	list.reports = (parts & WITH_REPORTS) != 0;
	list.queues = (parts & (WITH_QUEUES | WITH_UNSETTLED_QUEUES)) != 0;
	list.skip_settled = !(parts & WITH_QUEUES);
	list.job = job;
	TRY(call_all(session, &PACKET_OF(LIST, list, &list), WIRE__PACKET__BODY_LISTING, &reply));
	*listing = reply->listing;
	return 0;
}

int session_print(const struct session *session, const json_t *answer,
		  int (*print)(const json_t *answer))
{
	return session->invocation->json || !answer ? output_json(answer) : print(answer);
}

int ask(const struct invocation *invocation, int (*answer)(struct session *session, json_t **json),
	int (*print)(const json_t *answer))
{
	struct session session;
	json_t *json = NULL;
	int status = session_open(&session, invocation);

	if (!status)
		status = answer(&session, &json);
	if (!status)
		status = session_print(&session, json, print);
	json_decref(json);
	return session_close(&session, status);
}
