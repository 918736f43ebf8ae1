/* `epctl events`: prints the daemon's event log, and with --follow polls it for more. */
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "tools/epctl/render.h"

enum {
	FOLLOW_MS = 200,
	TIME_BYTES = 32,
};

static json_t *time_to_json(uint64_t unix_ns)
{
	time_t seconds = (time_t)(unix_ns / NS_PER_S);
	char text[TIME_BYTES] = "";
	struct tm parts;

	if (gmtime_r(&seconds, &parts))
		strftime(text, sizeof(text), "%FT%T", &parts);
	return json_sprintf("%s.%03juZ", text, (uintmax_t)(unix_ns % NS_PER_S / NS_PER_MS));
}

static json_t *event_to_json(const Wire__Event *event)
{
	return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b}", "number",
			 output_count(event->number), "time", time_to_json(event->unix_ns), "level",
			 output_text(event->level), "kind", output_text(event->kind), "job",
			 event->job ? output_text(event->job_name) : json_null(), "job_id",
			 output_count_if(event->job, event->job), "job_key",
			 event->job ? job_key_to_json(event->job_key) : json_null(), "rank",
			 output_count_if(event->rank >= 0, (uint64_t)event->rank), "text",
			 output_text(event->text), "client_reported", event->reported);
}

static bool is_wanted(const struct invocation *invocation, const Wire__Event *event)
{
	if (invocation->rank != NOT_GIVEN && (int64_t)invocation->rank != event->rank)
		return false;
	return !invocation->job || (event->job && job_is_called(invocation->job, event->job_name,
								event->job, event->job_key));
}

/* Inserts one daemon's events in the order of their times, and never changes their own order. */
static void add_events(const struct invocation *invocation, const Wire__Events *from,
		       uint64_t *last_event, json_t *events)
{
	size_t at = 0;

	for (size_t i = 0; i < from->n_events; i++) {
		json_t *event;

		*last_event = from->events[i]->number;
		if (!is_wanted(invocation, from->events[i]))
			continue;
		event = event_to_json(from->events[i]);
		while (at < json_array_size(events) &&
		       strcmp(field_text(json_array_get(events, at), "time"),
			      field_text(event, "time")) < 0)
			at++;
		json_array_insert_new(events, at++, event);
	}
}

int events_get(struct session *session, json_t **events)
{
	Wire__GetEvents after = WIRE__GET_EVENTS__INIT;
	const Wire__Packet request = PACKET_OF(GET_EVENTS, get_events, &after), *reply;

	*events = json_array();
	/* If the call connects to a new daemon, the number was the old one's. */
	do {
		after.after = session->last_event;
		TRY(session_call(session, &request, WIRE__PACKET__BODY_EVENTS, &reply));
	} while (after.after != session->last_event);
	add_events(session->invocation, reply->events, &session->last_event, *events);
	for (size_t n = 0; n < session->n_predecessors; n++) {
		struct predecessor *predecessor = &session->predecessors[n];
		struct packet more;

		after.after = predecessor->last_event;
		if (!predecessor_call(predecessor, &request, WIRE__PACKET__BODY_EVENTS, &more))
			continue;
		add_events(session->invocation, more.message->events, &predecessor->last_event,
			   *events);
		packet_release(&more);
	}
	return 0;
}

void events_keep_last(json_t *events, uint64_t count)
{
	while (json_array_size(events) > count)
		json_array_remove(events, 0);
}

static int answer_events(struct session *session, json_t **events)
{
	int status = events_get(session, events);

	events_keep_last(*events, session->invocation->last);
	return status;
}

static int print_events(const json_t *events)
{
	static const struct column columns[] = {
		{"time", "TIME"}, {"level", "LEVEL"}, {"kind", "EVENT"}, {"text", "TEXT"}, {0}};

	return output_table(columns, events, "no events");
}

/* Prints plain lines: a table's widths would depend on events that have yet to come. */
static int print_lines(const json_t *events, bool as_json)
{
	const json_t *event;
	size_t i;

	json_array_foreach (events, i, event)
		if (as_json)
			output_json_line(event);
		else
			output_line("%s  %-7s  %-14s  %s", field_text(event, "time"),
				    field_text(event, "level"), field_text(event, "kind"),
				    field_text(event, "text"));
	return fflush(stdout) ? fail_errno("writing the output") : 0;
}

/* Prints events until the daemon stops, or the reader of standard output does. */
static int follow(struct session *session)
{
	uint64_t most = session->invocation->last;
	int status;

	do {
		json_t *events;

		status = events_get(session, &events);
		events_keep_last(events, most);
		most = NOT_GIVEN;
		if (!status)
			status = print_lines(events, session->invocation->json);
		json_decref(events);
	} while (!status && poll(&(struct pollfd){STDOUT_FILENO}, 1, FOLLOW_MS) <= 0);
	return status;
}

int command_events(const struct invocation *invocation)
{
	struct session session;
	int status;

	if (!invocation->follow)
		return ask(invocation, answer_events, print_events);
	status = session_open(&session, invocation);
	if (!status)
		status = follow(&session);
	return session_close(&session, status);
}
