/*
 * `epctl health`, the default command. A stuck job is shown but does not make the node unhealthy,
 * so that a scheduler's health check does not take a node out for it. No rank is asked for a
 * report, so the answer comes at once.
 */
#include <string.h>

#include "proto/util/clock.h"
#include "tools/epctl/incidents.h"
#include "tools/epctl/render.h"
#include "tools/epctl/stalls.h"

enum {
	/*
	 * With these a node of 8 ports still fits 24 rows, if its errors are of the usual length.
	 */
	LISTED_ROWS = 10, /* of ports and jobs */
	MIN_JOBS = 2,
	LISTED_WARNINGS = 1,
	RECENT_ERRORS = 3,
	CROWDED_ROWS = 6, /* beyond which only the latest error is shown */
	TIME_OF_DAY_AT = sizeof("2000-01-01T") - 1,
};

static json_t *find_problems(const Wire__DaemonStatus *status, const json_t *nics)
{
	json_t *problems = json_array();
	bool has_port = false;

	if (status->stopping)
		json_array_append_new(problems, json_string("the daemon is stopping"));
	if (status->drained)
		json_array_append_new(problems, json_string("drained: new jobs are refused"));
	for (size_t n = 0; n < status->n_nics; n++) {
		has_port |= status->nics[n]->is_up;
		/* A port that never had a cable is not reported. */
		if (!status->nics[n]->is_up && status->nics[n]->was_used)
			json_array_append_new(
				problems,
				json_sprintf("port %s has gone down",
					     field_text(json_array_get(nics, n), "name")));
	}
	if (!has_port)
		json_array_append_new(problems, json_string("no port is up"));
	return problems;
}

static json_t *job_to_json(const Wire__JobInfo *job, uint64_t stall_ns)
{
	uint64_t queues = 0, completed = 0, outstanding = 0, errors = 0;

	for (size_t i = 0; i < job->n_ranks; i++) {
		queues += job->ranks[i]->queue_count;
		completed += job->ranks[i]->completed;
		outstanding += job->ranks[i]->posted - job->ranks[i]->completed;
		errors += job->ranks[i]->errors;
	}
	return add_job_incidents(
		json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "id",
			  output_count(job->id), "name", output_text(job->name), "uid",
			  output_count(job->uid), "ranks", output_count(job->n_ranks), "world",
			  output_count(job->world), "age_ns", output_count(job->age_ns), "queues",
			  output_count(queues), "completed", output_count(completed), "outstanding",
			  output_count(outstanding), "errors", output_count(errors), "stall",
			  stall_kind_to_json(stall_of_job(job, stall_ns))),
		job);
}

/* Long waits are left out: one shows in its job's row, and there would be one for each rank. */
static bool is_error(const json_t *event)
{
	return strcmp(field_text(event, "level"), "info") != 0 &&
	       strcmp(field_text(event, "kind"), "long_wait") != 0;
}

static int find_recent_errors(struct session *session, json_t **errors)
{
	int status = events_get(session, errors);

	for (size_t i = json_array_size(*errors); i--;)
		if (!is_error(json_array_get(*errors, i)))
			json_array_remove(*errors, i);
	events_keep_last(*errors, RECENT_ERRORS);
	return status;
}

static int answer_health(struct session *session, json_t **health)
{
	const struct invocation *invocation = session->invocation;
	json_t *nics, *jobs, *problems, *errors;
	const Wire__DaemonStatus *daemon;
	const Wire__Listing *listing;
	int status;

	/* The listing comes first, since it brings the count of failed jobs up to date. */
	TRY(session_list(session, WITH_UNSETTLED_QUEUES, 0, &listing));
	TRY(session_status(session, &daemon));
	status = find_recent_errors(session, &errors);
	nics = json_array();
	jobs = json_array();
	for (size_t n = 0; n < daemon->n_nics; n++)
		json_array_append_new(nics, nic_to_json(daemon->nics[n]));
	for (size_t i = 0; i < listing->n_jobs; i++)
		json_array_append_new(jobs, job_to_json(listing->jobs[i], invocation->stall_ns));
	problems = find_problems(daemon, nics);
	session->is_unmet = invocation->check && json_array_size(problems);
	*health = status_to_json(session, daemon);
	json_object_update_new(*health,
			       json_pack("{s:b, s:o, s:o, s:o, s:o}", "healthy",
					 !json_array_size(problems), "problems", problems, "nics",
					 nics, "job_list", jobs, "recent_errors", errors));
	return status;
}

static void print_head(const json_t *health)
{
	const json_t *problems = json_object_get(health, "problems"), *problem;
	char uptime[OUTPUT_AMOUNT_BYTES];
	size_t i;

	output_line("node    %s", json_array_size(problems) ? "NOT HEALTHY" : "healthy");
	json_array_foreach (problems, i, problem)
		output_line("        %s", json_string_value(problem));
	print_warnings(json_object_get(health, "warnings"), LISTED_WARNINGS);
	output_line("daemon  epd %s, pid %ju, up %s, backend %s", field_text(health, "version"),
		    field_count(health, "pid"),
		    output_duration(field_count(health, "uptime_seconds") * NS_PER_S, uptime),
		    field_text(health, "backend"));
	print_replaced(health);
	output_line("engine  %s", field_text(health, "engine"));
	output_line(
		"holds   jobs: %ju, failed jobs: %ju, ranks: %ju, queues: %ju, failed queues: %ju",
		field_count(health, "jobs"), field_count(health, "failed_jobs"),
		field_count(health, "ranks"), field_count(health, "queues"),
		field_count(health, "failed_queues"));
}

static int print_ports(const json_t *nics)
{
	static const struct column columns[] = {
		{"name", "NIC"},
		{"link", "LINK"},
		{"state", "STATE"},
		{"mbits", "Mb/s", COLUMN_NUMBER},
		{"n_gpus", "GPUS", COLUMN_NUMBER},
		{"ranks", "RANKS", COLUMN_NUMBER},
		{"pool", "POOL"},
		{"engine", "ENGINE"},
		{"wqes", "WQES", COLUMN_NUMBER},
		{0},
	};
	json_t *nic;
	size_t i;

	json_array_foreach (nics, i, nic) {
		uintmax_t warm = field_count(nic, "warm_bundles"),
			  target = field_count(nic, "pool_target");

		json_object_set_new(nic, "n_gpus",
				    output_count(json_array_size(json_object_get(nic, "gpus"))));
		json_object_set_new(nic, "pool",
				    target ? json_sprintf("%ju/%ju warm", warm, target)
				    : warm ? json_sprintf("%ju warm", warm)
					   : json_string("none"));
	}
	putchar('\n');
	return output_table(columns, nics, "no NICs");
}

/* Jobs that are stalled, have failed or have masks come first, since not all may fit. */
static int print_jobs(const json_t *jobs, size_t most)
{
	static const struct column columns[] = {
		{"id", "ID", COLUMN_NUMBER},
		{"name", "JOB", COLUMN_NAME},
		{"uid", "UID", COLUMN_NUMBER},
		{"here", "RANKS", COLUMN_NUMBER},
		{"age_ns", "AGE", COLUMN_DURATION},
		{"queues", "QUEUES", COLUMN_NUMBER},
		{"errors", "ERRORS", COLUMN_NUMBER},
		{"masks", "MASKED" REPORTED_MARK, COLUMN_NUMBER, .hides_if_blank = true},
		{"state", "STATE"},
		{0},
	};
	json_t *rows = json_array(), *job;
	size_t i, troubled = 0;
	int status;

	json_array_foreach (jobs, i, job) {
		bool is_troubled = json_is_string(json_object_get(job, "stall")) ||
				   json_is_true(json_object_get(job, "failed")) ||
				   field_count(job, "masked_ranks");

		json_object_set_new(job, "state", state_to_cell(job, "running"));
		json_object_set_new(job, "masks", masked_ranks_to_cell(job));
		json_object_set_new(job, "here",
				    json_sprintf("%ju/%ju", field_count(job, "ranks"),
						 field_count(job, "world")));
		json_array_insert(rows, is_troubled ? troubled++ : i, job);
	}
	while (json_array_size(rows) > most)
		json_array_remove(rows, most);
	putchar('\n');
	status = output_table(columns, rows, "no jobs");
	if (json_array_size(jobs) > most)
		printf("and %zu more: epctl jobs\n", json_array_size(jobs) - most);
	if (troubled)
		printf("To learn why: epctl explain %ju    " REPORTED_MARK " the rank's own word\n",
		       field_count(json_array_get(rows, 0), "id"));
	json_decref(rows);
	return status;
}

static void print_errors(const json_t *errors)
{
	const json_t *event;
	size_t i;

	puts(json_array_size(errors) ? "\nRECENT ERRORS (all: epctl events)"
				     : "\nno recent errors");
	json_array_foreach (errors, i, event) {
		const char *time = field_text(event, "time");
		char label[sizeof("01-01 00:00:00Z  ")];

		snprintf(label, sizeof(label), "%.5s %.8sZ  ", strchr(time, '-') + 1,
			 time + TIME_OF_DAY_AT);
		output_paragraph(label, field_text(event, "text"));
	}
}

static int print_health(const json_t *health)
{
	json_t *nics = json_object_get(health, "nics"), *jobs = json_object_get(health, "job_list");
	json_t *errors = json_object_get(health, "recent_errors");
	size_t ports = json_array_size(nics);
	int status;

	print_head(health);
	status = print_ports(nics);
	if (!status)
		status = print_jobs(jobs, ports + MIN_JOBS < LISTED_ROWS ? LISTED_ROWS - ports
									 : MIN_JOBS);
	if (ports + json_array_size(jobs) > CROWDED_ROWS)
		events_keep_last(errors, 1);
	print_errors(errors);
	return status;
}

int command_health(const struct invocation *invocation)
{
	return ask(invocation, answer_health, print_health);
}
