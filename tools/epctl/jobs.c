/* `epctl jobs`: a row for each rank, with its traffic, faults and long waits. */
#include <stdio.h>
#include <string.h>

#include "proto/describe/describe.h"
#include "proto/util/failure.h"
#include "proto/util/text.h"
#include "tools/epctl/incidents.h"
#include "tools/epctl/render.h"
#include "tools/epctl/stalls.h"

static void add_record(json_t *list, ProtobufCBinaryData bytes)
{
	char text[FAILURE_TEXT_BYTES];
	struct epd_record record;

	if (!record_from(bytes, &record))
		return;
	record_describe(&record, text, sizeof(text));
	json_array_append_new(list,
			      json_pack("{s:s, s:i, s:o, s:o, s:s}", "status",
					status_name((int)record.status), "peer", (int)record.peer,
					"context", output_count(record.context), "waited_ns",
					output_count(record.waited_ns), "text", text));
}

static json_t *records_to_json(const ProtobufCBinaryData *records, size_t count)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		add_record(list, records[i]);
	return list;
}

static json_t *last_faults_to_json(const Wire__JobInfo *job)
{
	json_t *list = records_to_json(job->last_faults, job->n_last_faults);

	for (size_t i = 0; i < job->n_last_fault_ranks; i++)
		json_object_set_new(json_array_get(list, i), "rank",
				    output_count(job->last_fault_ranks[i]));
	return list;
}

/* Counters that the rank did not refresh in time are unknown, not old and not zero. */
static json_t *counter(const Wire__RankInfo *rank, uint64_t value)
{
	return output_count_if(rank->report_fresh, value);
}

/* Describes how the rank got its queues. */
static json_t *setup_to_json(const Wire__RankInfo *rank)
{
	static const char *const phases[N_SETUP_PHASES] = {"open_ns", "register_ns", "create_ns",
							   "connect_ns"};
	json_t *setup = json_pack("{s:b}", "warm", rank->warm);

	for (size_t phase = 0; phase < rank->n_setup_ns && phase < N_SETUP_PHASES; phase++)
		json_object_set_new(setup, phases[phase], output_count(rank->setup_ns[phase]));
	return setup;
}

static json_t *rank_to_json(const Wire__RankInfo *rank)
{
	json_t *peers = json_array();
	uint64_t messages = 0, bytes = 0;

	for (size_t i = 0; i < rank->n_peers; i++) {
		const Wire__PeerInfo *peer = rank->peers[i];

		messages += peer->messages;
		bytes += peer->bytes;
		json_array_append_new(peers, json_pack("{s:o, s:s, s:o, s:o}", "rank",
						       output_count(peer->rank), "path",
						       path_name(peer->path), "messages",
						       counter(rank, peer->messages), "bytes",
						       counter(rank, peer->bytes)));
	}
	return json_pack(
		"{s:o, s:o, s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
		"rank", output_count(rank->rank), "pid", output_count_if(rank->pid, rank->pid),
		"platform", output_text(rank->platform), "heap_memory",
		rank->heap_kind == WIRE__HEAP_KIND__HOST ? "host" : "gpu", "heap_bytes",
		output_count(rank->heap_bytes), "queues", output_count(rank->queue_count),
		"messages", counter(rank, messages), "bytes", counter(rank, bytes), "peers", peers,
		"faults", records_to_json(rank->faults, rank->n_faults), "waits",
		records_to_json(rank->waits, rank->n_waits), "gpu",
		*rank->gpu ? output_text(rank->gpu) : json_null(), "nics",
		output_texts(rank->nics, rank->n_nics), "notes",
		output_texts(rank->notes, rank->n_notes), "setup", setup_to_json(rank));
}

/* A rank on `store` has no queues, and the daemon sees none of its traffic. */
static json_t *sample_to_json(const Wire__RankInfo *rank, uint64_t stall_ns)
{
	bool is_known = rank->queue_count;

	return json_pack(
		"{s:o, s:o, s:o, s:o, s:o, s:o, s:[s, s, s, s, s, s, s, s, s, s, s, s, s]}",
		"posted", output_count_if(is_known, rank->posted), "completed",
		output_count_if(is_known, rank->completed), "outstanding",
		output_count_if(is_known, rank->posted - rank->completed), "errors",
		output_count_if(is_known, rank->errors), "idle_ns",
		output_count_if(is_known, rank->idle_ns), "stall",
		stall_kind_to_json(stall_of_rank(rank, stall_ns)), "client_reported", "platform",
		"gpu", "messages", "bytes", "peers", "faults", "waits", "notes", "failed",
		"stopped", "fault_count", "mask_count", "masked");
}

static json_t *ranks_to_json(const struct invocation *invocation, const Wire__JobInfo *job)
{
	json_t *ranks = json_array();

	for (size_t i = 0; i < job->n_ranks; i++) {
		json_t *rank;

		if (!filter_rank(invocation, job->ranks[i]))
			continue;
		rank = add_rank_incidents(rank_to_json(job->ranks[i]), job->ranks[i]);
		json_object_update_new(rank, sample_to_json(job->ranks[i], invocation->stall_ns));
		json_array_append_new(ranks, rank);
	}
	return ranks;
}

static json_t *job_to_json(const struct session *session, const Wire__JobInfo *job, json_t *ranks)
{
	const Wire__Sibling *daemon = job->daemon;

	return add_job_incidents(
		json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:O, s:o, s:o, s:o, s:b}", "id",
			  output_count(job->id), "name", output_text(job->name), "key",
			  job_key_to_json(job->key), "uid", output_count(job->uid), "world",
			  output_count(job->world), "age_ns", output_count(job->age_ns), "ranks",
			  ranks, "last_faults", last_faults_to_json(job), "daemon_version",
			  daemon ? output_text(daemon->version) : json_null(), "daemon_pid",
			  daemon ? output_count(daemon->pid) : json_null(), "daemon_replaced",
			  daemon && daemon->node != session->connection.node),
		job);
}

static int answer_jobs(struct session *session, json_t **jobs)
{
	const Wire__Listing *listing;
	int status = filter_list(session, WITH_REPORTS | WITH_UNSETTLED_QUEUES, &listing);

	*jobs = json_array();
	for (size_t i = 0; !status && i < listing->n_jobs; i++) {
		const Wire__JobInfo *job = listing->jobs[i];
		json_t *ranks;

		if (!filter_job(session->invocation, job))
			continue;
		ranks = ranks_to_json(session->invocation, job);
		if (json_array_size(ranks))
			json_array_append_new(*jobs, job_to_json(session, job, ranks));
		json_decref(ranks);
	}
	return status;
}

/* The paths that a rank uses, as in "store+soft". */
static json_t *summarize_paths(const json_t *rank)
{
	char paths[64] = "";
	const json_t *peer;
	size_t i;

	json_array_foreach (json_object_get(rank, "peers"), i, peer) {
		const char *path = json_string_value(json_object_get(peer, "path"));

		if (!strstr(paths, path))
			snprintf(paths + strlen(paths), sizeof(paths) - strlen(paths), "%s%s",
				 *paths ? "+" : "", path);
	}
	return json_string(paths);
}

/* The column appears only while a job runs on a replaced daemon. */
static json_t *daemon_to_cell(const json_t *jobs, const json_t *job)
{
	const json_t *other;
	size_t i;

	json_array_foreach (jobs, i, other)
		if (json_is_true(json_object_get(other, "daemon_replaced")))
			return json_sprintf("%s%s", field_text(job, "daemon_version"),
					    json_is_true(json_object_get(job, "daemon_replaced"))
						    ? " (old)"
						    : "");
	return json_string("");
}

static void print_records(const json_t *row, const char *key)
{
	char text[TEXT_ESCAPED_BYTES(NOTE_MAX_BYTES)];
	const json_t *record;
	size_t i;

	json_array_foreach (json_object_get(row, key), i, record)
		printf("job %lld rank %lld reports: %s\n",
		       json_integer_value(json_object_get(row, "id")),
		       json_integer_value(json_object_get(record, "rank")
						  ?: json_object_get(row, "rank")),
		       text_escape(json_string_value(json_object_get(record, "text") ?: record)
					   ?: "",
				   text, sizeof(text)));
}

static int print_jobs(const json_t *jobs)
{
	static const struct column columns[] = {
		{"id", "ID", COLUMN_NUMBER},
		{"name", "JOB"},
		{"uid", "UID", COLUMN_NUMBER},
		{"rank", "RANK", COLUMN_NUMBER},
		{"world", "OF", COLUMN_NUMBER},
		{"pid", "PID", COLUMN_NUMBER},
		{"daemon", "DAEMON", .hides_if_blank = true},
		{"platform", "PLATFORM"},
		{"heap_bytes", "HEAP", COLUMN_BYTES},
		{"heap_memory", "IN"},
		{"queues", "QUEUES", COLUMN_NUMBER},
		{"nics", "NICS"},
		{"posted", "POSTED", COLUMN_NUMBER},
		{"completed", "COMPLETED", COLUMN_NUMBER},
		{"outstanding", "OUTSTANDING", COLUMN_NUMBER},
		{"errors", "ERRORS", COLUMN_NUMBER},
		{"idle_ns", "IDLE", COLUMN_DURATION},
		{"state", "STATE"},
		{"masks", "MASKED" REPORTED_MARK, .hides_if_blank = true},
		{"paths", "PATHS" REPORTED_MARK},
		{"messages", "MESSAGES" REPORTED_MARK, COLUMN_NUMBER},
		{"bytes", "MOVED" REPORTED_MARK, COLUMN_BYTES},
		{0},
	};
	json_t *rows = json_array(), *job, *rank, *row;
	size_t i, n;
	int status;

	json_array_foreach (jobs, i, job) {
		json_array_foreach (json_object_get(job, "ranks"), n, rank) {
			row = json_copy(rank);
			json_object_update_missing(row, job);
			json_object_set_new(row, "daemon", daemon_to_cell(jobs, job));
			json_object_set_new(row, "paths", summarize_paths(rank));
			json_object_set_new(row, "masks",
					    ranks_to_cell(json_object_get(rank, "masked")));
			json_object_set_new(
				row, "state",
				state_to_cell(rank, json_is_true(json_object_get(job, "failed"))
							    ? "peer failed" REPORTED_MARK
							    : "running"));
			json_array_append_new(rows, row);
		}
	}
	status = output_table(columns, rows, "no jobs");
	if (!status)
		print_legend(rows);
	json_array_foreach (jobs, i, job)
		print_records(job, "last_faults");
	json_array_foreach (rows, i, row) {
		print_records(row, "notes");
		print_records(row, "faults");
		print_records(row, "waits");
	}
	json_decref(rows);
	return status;
}

int command_jobs(const struct invocation *invocation)
{
	return ask(invocation, answer_jobs, print_jobs);
}
