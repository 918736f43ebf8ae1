/* `epctl status`: the daemon, its warnings, and how much it holds. */
#include "proto/util/failure.h"
#include "tools/epctl/render.h"

json_t *warnings_to_json(const Wire__DaemonStatus *status)
{
	json_t *warnings = json_array();

	for (size_t i = 0; i < status->n_warnings; i++) {
		const Wire__Warning *warning = status->warnings[i];

		json_array_append_new(warnings, json_pack("{s:o, s:o, s:o}", "subject",
							  output_text(warning->subject), "text",
							  output_text(warning->text), "remedy",
							  output_text(warning->remedy)));
	}
	return warnings;
}

void print_warnings(const json_t *warnings, size_t most)
{
	char text[2 * FAILURE_TEXT_BYTES];

	for (size_t i = 0; i < json_array_size(warnings) && i < most; i++) {
		const json_t *warning = json_array_get(warnings, i);

		snprintf(text, sizeof(text), "%s: %s; %s", field_text(warning, "subject"),
			 field_text(warning, "text"), field_text(warning, "remedy"));
		output_paragraph("warning ", text);
	}
	if (json_array_size(warnings) > most)
		output_line("        and %zu more: epctl status", json_array_size(warnings) - most);
}

static json_t *replaced_to_json(const struct session *session)
{
	json_t *daemons = json_array();

	for (size_t n = 0; n < session->n_predecessors; n++) {
		const struct predecessor *each = &session->predecessors[n];

		if (each->status != EPD_ERR_DAEMON_LOST)
			json_array_append_new(
				daemons, json_pack("{s:o, s:o, s:o}", "version",
						   output_text(each->daemon.version), "pid",
						   output_count(each->daemon.pid), "jobs",
						   output_count_if(!each->status, each->jobs)));
	}
	return daemons;
}

void print_replaced(const json_t *status)
{
	const json_t *daemon;
	size_t i;

	json_array_foreach (json_object_get(status, "replaced"), i, daemon)
		if (json_is_null(json_object_get(daemon, "jobs")))
			output_line("old     epd %s, pid %ju, does not answer",
				    field_text(daemon, "version"), field_count(daemon, "pid"));
		else
			output_line("old     epd %s, pid %ju, ends after its jobs: %ju",
				    field_text(daemon, "version"), field_count(daemon, "pid"),
				    field_count(daemon, "jobs"));
}

json_t *status_to_json(const struct session *session, const Wire__DaemonStatus *status)
{
	return json_pack(
		"{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:o, "
		"s:o}",
		"socket", output_text(session->invocation->socket), "version",
		output_text(status->version), "pid", output_count(status->pid), "uptime_seconds",
		output_count(status->uptime_ms / 1000), "backend", output_text(status->backend),
		"engine", output_text(status->engine), "clients", output_count(status->clients),
		"jobs", output_count(status->jobs), "failed_jobs",
		output_count(status->failed_jobs), "ranks", output_count(status->ranks), "queues",
		output_count(status->queues), "failed_queues", output_count(status->failed_queues),
		"wqes", output_count(status->wqes), "stopping", status->stopping, "drained",
		status->drained, "warnings", warnings_to_json(status), "replaced",
		replaced_to_json(session));
}

static int print_status(const json_t *status)
{
	static const struct column columns[] = {{"item", "DAEMON"}, {"value", ""}, {0}};
	json_t *rows = json_array(), *value;
	const char *key;
	int result;

	json_object_foreach ((json_t *)status, key, value)
		if (!json_is_array(value))
			json_array_append_new(rows,
					      json_pack("{s:s, s:O}", "item", key, "value", value));
	result = output_table(columns, rows, "no status");
	json_decref(rows);
	print_replaced(status);
	print_warnings(json_object_get(status, "warnings"), SIZE_MAX);
	return result;
}

static int answer_status(struct session *session, json_t **answer)
{
	const Wire__DaemonStatus *daemon;
	int status = session_status(session, &daemon);

	if (!status)
		*answer = status_to_json(session, daemon);
	return status;
}

int command_status(const struct invocation *invocation)
{
	return ask(invocation, answer_status, print_status);
}
