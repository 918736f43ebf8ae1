/* `epctl status`. */
#include "tools/epctl/views.h"

json_t *status_to_json(const struct invocation *invocation, const Wire__DaemonStatus *status)
{
	return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:b}",
			 "socket", output_text(invocation->socket), "version",
			 output_text(status->version), "pid", output_count(status->pid),
			 "uptime_seconds", output_count(status->uptime_ms / 1000), "backend",
			 output_text(status->backend), "engine", output_text(status->engine),
			 "clients", output_count(status->clients), "jobs",
			 output_count(status->jobs), "ranks", output_count(status->ranks), "queues",
			 output_count(status->queues), "failed_queues",
			 output_count(status->failed_queues), "wqes", output_count(status->wqes),
			 "stopping", status->stopping, "drained", status->drained);
}

static int print_status(const json_t *status)
{
	static const struct column columns[] = {{"item", "DAEMON"}, {"value", ""}, {0}};
	json_t *rows = json_array(), *value;
	const char *key;
	int result;

	json_object_foreach ((json_t *)status, key, value)
		json_array_append_new(rows, json_pack("{s:s, s:O}", "item", key, "value", value));
	result = output_table(columns, rows, "no status");
	json_decref(rows);
	return result;
}

static int answer_status(struct session *session, json_t **answer)
{
	const Wire__DaemonStatus *daemon;
	int status = session_status(session, &daemon);

	if (!status)
		*answer = status_to_json(session->invocation, daemon);
	return status;
}

int command_status(const struct invocation *invocation)
{
	return ask(invocation, answer_status, print_status);
}
