/* `epctl drain`, `evict` and `config`. The daemon checks the caller's permission. */
#include "proto/util/clock.h"
#include "tools/epctl/filter.h"

#define POLL_NS (50 * NS_PER_MS)

static int answer_drain(struct session *session, json_t **answer)
{
	const struct invocation *invocation = session->invocation;
	uint64_t deadline = clock_now() + invocation->wait_ns;
	Wire__Drain request = WIRE__DRAIN__INIT;
	const Wire__DaemonStatus *daemon;
	const Wire__Packet *reply;

	request.undo = invocation->undo;
	TRY(session_call(session, &PACKET_OF(DRAIN, drain, &request), WIRE__PACKET__BODY_DONE,
			 &reply));
	TRY(session_status(session, &daemon));
	while (daemon->jobs && clock_now() < deadline) {
		clock_sleep(POLL_NS);
		TRY(session_status(session, &daemon));
	}
	session->is_unmet = invocation->wait_ns && (daemon->jobs || session_is_partial(session));
	*answer = json_pack("{s:b, s:o}", "drained", daemon->drained, "jobs",
			    output_count(daemon->jobs));
	return 0;
}

static int print_drain(const json_t *answer)
{
	printf("%s; jobs that still run: %ju\n",
	       json_is_true(json_object_get(answer, "drained"))
		       ? "the node is drained, and refuses new jobs until 'epctl drain --undo'"
		       : "the node takes new jobs",
	       field_count(answer, "jobs"));
	return 0;
}

int command_drain(const struct invocation *invocation)
{
	return ask(invocation, answer_drain, print_drain);
}

static int await_end(struct session *session, uint64_t job)
{
	uint64_t deadline = clock_now() + session->invocation->timeout_ns;
	const Wire__Listing *listing;
	int status;

	while (!(status = session_list(session, 0, job, &listing)) && listing->n_jobs) {
		if (clock_now() > deadline)
			return fail(EPD_ERR_TIMEOUT, "job %ju is evicted, but has not gone yet",
				    (uintmax_t)job);
		clock_sleep(POLL_NS);
	}
	return status;
}

static int answer_evict(struct session *session, json_t **answer)
{
	Wire__Evict request = WIRE__EVICT__INIT;
	const Wire__Listing *listing;
	const Wire__Packet *reply;
	const Wire__JobInfo *job;
	json_t *pids;

	TRY(session_list(session, 0, 0, &listing));
	TRY(filter_one_job(listing, session->invocation->subject, &job));
	pids = json_array();
	for (size_t i = 0; i < job->n_ranks; i++)
		json_array_append_new(pids,
				      output_count_if(job->ranks[i]->pid, job->ranks[i]->pid));
	*answer = json_pack("{s:o, s:o, s:o, s:o}", "id", output_count(job->id), "name",
			    output_text(job->name), "key", job_key_to_json(job->key), "pids", pids);
	request.job = job->id;
	TRY(session_call_for(session, job, &PACKET_OF(EVICT, evict, &request),
			     WIRE__PACKET__BODY_DONE, &reply));
	return await_end(session, request.job);
}

static int print_evict(const json_t *job)
{
	const json_t *pid;
	size_t i;

	output_line("job %ju '%s' is evicted from this node", field_count(job, "id"),
		    field_text(job, "name"));
	fputs("Its calls fail from now on, but its processes are not killed:", stdout);
	json_array_foreach (json_object_get(job, "pids"), i, pid)
		if (json_is_integer(pid))
			printf(" %lld", json_integer_value(pid));
	putchar('\n');
	return 0;
}

int command_evict(const struct invocation *invocation)
{
	return ask(invocation, answer_evict, print_evict);
}

static int answer_config(struct session *session, json_t **answer)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	const Wire__Packet *reply;
	json_t *settings;

	TRY(session_call(session, &PACKET_OF(GET_CONFIG, get_config, &nothing),
			 WIRE__PACKET__BODY_CONFIG, &reply));
	settings = json_array();
	for (size_t i = 0; i < reply->config->n_settings; i++) {
		const Wire__Setting *setting = reply->config->settings[i];

		json_array_append_new(
			settings,
			json_pack("{s:o, s:o, s:o, s:o, s:b, s:o}", "key",
				  output_text(setting->name), "value", output_text(setting->value),
				  "origin", output_text(setting->origin), "line",
				  output_count_if(setting->line, setting->line), "reloads",
				  setting->reloads, "help", output_text(setting->help)));
	}
	*answer =
		json_pack("{s:o, s:b, s:o}", "file", output_text(reply->config->file),
			  "file_is_missing", reply->config->file_is_missing, "settings", settings);
	return 0;
}

static int print_config(const json_t *config)
{
	static const struct column columns[] = {
		{"key", "KEY"},		{"value", "VALUE"},
		{"origin", "FROM"},	{"line", "LINE", COLUMN_NUMBER},
		{"reloads", "RELOADS"}, {0},
	};

	output_line("file: %s%s", field_text(config, "file"),
		    json_is_true(json_object_get(config, "file_is_missing")) ? " (missing)" : "");
	return output_table(columns, json_object_get(config, "settings"), "no settings");
}

int command_config(const struct invocation *invocation)
{
	return ask(invocation, answer_config, print_config);
}
