/*
 * `epctl metrics`: builds metric families as JSON, and prints them as Prometheus text. What the
 * caller may not see, or the daemon cannot, has no sample.
 */
#include <string.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "tools/epctl/incidents.h"
#include "tools/epctl/render.h"
#include "tools/epctl/stalls.h"

enum {
	BYTES_A_MEGABIT = 125000,
	EXACT_DIGITS = 15,
};

struct sources {
	const Wire__DaemonStatus *status;
	const Wire__Listing *listing;
	const Wire__Totals *totals;
};

/* Starts a family, which the samples that follow belong to. */
static void family(json_t *families, const char *name, const char *type, const char *help)
{
	json_array_append_new(families, json_pack("{s:s+, s:s, s:s, s:[]}", "name", "epd_", name,
						  "type", type, "help", help, "samples"));
}

/* Adds a sample to the latest family. Takes ownership of `value`, and of `labels` or NULL. */
static void sample(json_t *families, const char *suffix, json_t *labels, json_t *value)
{
	json_t *last = json_array_get(families, json_array_size(families) - 1);

	json_array_append_new(json_object_get(last, "samples"),
			      json_pack("{s:s+, s:o, s:o}", "name", field_text(last, "name"),
					suffix, "labels", labels ?: json_object(), "value", value));
}

static void single(json_t *families, const char *name, const char *type, const char *help,
		   json_t *value)
{
	family(families, name, type, help);
	sample(families, "", NULL, value);
}

static json_t *seconds(uint64_t nanoseconds)
{
	return json_real((double)nanoseconds / NS_PER_S);
}

/* Returns a copy of `labels`, which may be NULL, with one more label. */
static json_t *with_label(json_t *labels, const char *name, json_t *value)
{
	json_t *more = labels ? json_copy(labels) : json_object();

	json_object_set_new(more, name, value);
	return more;
}

static void tallies(json_t *families, json_t *labels, const char *label, Wire__Tally *const *list,
		    size_t count)
{
	for (size_t i = 0; i < count; i++)
		sample(families, "", with_label(labels, label, output_text(list[i]->label)),
		       output_count(list[i]->count));
}

static void histogram(json_t *families, json_t *labels, const Wire__Histogram *from)
{
	uint64_t count = 0;

	for (size_t i = 0; from && i < from->n_counts; i++) {
		json_t *bound = i < from->n_bounds_ns
					? json_sprintf("%g", (double)from->bounds_ns[i] / NS_PER_S)
					: json_string("+Inf");

		count += from->counts[i];
		sample(families, "_bucket", with_label(labels, "le", bound), output_count(count));
	}
	sample(families, "_sum", json_incref(labels), seconds(from ? from->sum_ns : 0));
	sample(families, "_count", labels, output_count(count));
}

struct family_entry {
	const char *key;
	const char *type;
	const char *help;
};

static void add_daemon(json_t *families, const struct sources *from)
{
	const Wire__DaemonStatus *status = from->status;

	family(families, "build_info", "gauge", "The daemon's version and backend.");
	sample(families, "",
	       json_pack("{s:o, s:o}", "version", output_text(status->version), "backend",
			 output_text(status->backend)),
	       json_integer(1));
	single(families, "uptime_seconds", "gauge", "Time since the daemon started.",
	       seconds(status->uptime_ms * NS_PER_MS));
	single(families, "accepting_jobs", "gauge",
	       "0 while the node is drained, or the daemon is stopping.",
	       json_integer(!status->drained && !status->stopping));
	single(families, "clients", "gauge", "Connections that the caller may see.",
	       output_count(status->clients));
	single(families, "jobs", "gauge", "Jobs that the caller may see.",
	       output_count(status->jobs));
	single(families, "failed_jobs", "gauge", "Those of them that have had a fault.",
	       output_count(status->failed_jobs));
	single(families, "ranks", "gauge", "Their ranks on this node.",
	       output_count(status->ranks));
	single(families, "queues", "gauge", "Their queues.", output_count(status->queues));
	single(families, "failed_queues", "gauge", "Those of their queues that have failed.",
	       output_count(status->failed_queues));
	family(families, "loop_lag_seconds", "histogram",
	       "How late the daemon's loop ran a timer, sampled while there are jobs.");
	histogram(families, NULL, from->totals->loop_lag);
}

static const struct family_entry job_families[] = {
	{"job_stalled", "gauge",
	 "1 if one of the job's ranks has a stall or a fault. In part its own word."},
	{"job_failed", "gauge", "1 once one of the job's ranks has reported a fault."},
	{"job_faults_total", "counter", "Faults that the job's ranks on this node have reported."},
	{"job_masks_total", "counter", "Times that they have masked a peer, by their own word."},
	{"job_masked_ranks", "gauge", "The most peers that one of them has masked now."},
};

static void add_jobs(json_t *families, const Wire__Listing *listing, uint64_t stall_ns)
{
	for (size_t i = 0; i < sizeof(job_families) / sizeof(job_families[0]); i++) {
		family(families, job_families[i].key, job_families[i].type, job_families[i].help);
		for (size_t n = 0; n < listing->n_jobs; n++) {
			const Wire__JobInfo *job = listing->jobs[n];
			const uint64_t values[] = {stall_of_job(job, stall_ns) != STALL_NONE,
						   job->has_failed, job->fault_count,
						   job->mask_count, job_masked_ranks(job)};

			sample(families, "",
			       json_pack("{s:o, s:o}", "job_id",
					 json_sprintf("%ju", (uintmax_t)job->id), "job_name",
					 output_text(job->name)),
			       output_count(values[i]));
		}
	}
}

static json_t *nic_labels(const Wire__NicInfo *nic)
{
	json_t *fields = nic_to_json(nic), *labels;
	const char *name = field_text(fields, "name"), *colon = strchrnul(name, ':');

	labels = json_pack("{s:s%, s:s}", "device", name, (size_t)(colon - name), "port",
			   *colon ? colon + 1 : "1");
	json_decref(fields);
	return labels;
}

static const struct family_entry nic_families[] = {
	{"port_up", "gauge", "Whether the port is up, and has an address."},
	{"port_speed_bytes_per_second", "gauge", "The rate of the port's link."},
	{"port_ranks", "gauge", "Ranks whose nearest port this is."},
	{"pool_ready_bundles", "gauge", "Warm bundles that wait for a rank."},
	{"pool_hits_total", "counter", "Times that a rank got a warm bundle."},
	{"pool_misses_total", "counter", "Times that a rank found the pool empty."},
	{"engine_wqes_total", "counter", "WQEs that the engine has executed or passed on."},
	{"engine_doorbells_total", "counter", "Doorbells that the engine has rung."},
	{"engine_busy_seconds_total", "counter", "Time that the engine has spent on those."},
	{"completed_wqes_total", "counter", "WQEs that have completed, on every path with queues."},
	{"moved_bytes_total", "counter", "Bytes of those, where the engine reads the WQEs."},
};

/* Returns a NIC's values, under the keys of the table above. */
static json_t *nic_values(const Wire__NicInfo *nic, const Wire__NicTotals *totals)
{
	return json_pack(
		"{s:i, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "port_up", nic->is_up,
		"port_speed_bytes_per_second",
		output_count_if(nic->mbits, (uint64_t)nic->mbits * BYTES_A_MEGABIT), "port_ranks",
		output_count(nic->ranks), "pool_ready_bundles", output_count(nic->warm_bundles),
		"pool_hits_total", output_count(totals->pool_hits), "pool_misses_total",
		output_count(totals->pool_misses), "engine_wqes_total", output_count(nic->wqes),
		"engine_doorbells_total", output_count(nic->doorbells), "engine_busy_seconds_total",
		seconds(nic->busy_ns), "completed_wqes_total", output_count(totals->completed),
		"moved_bytes_total", output_count_if(totals->bytes_known, totals->bytes));
}

static void add_nics(json_t *families, const struct sources *from)
{
	size_t count = from->status->n_nics < from->totals->n_nics ? from->status->n_nics
								   : from->totals->n_nics;

	for (size_t i = 0; i < sizeof(nic_families) / sizeof(nic_families[0]); i++) {
		family(families, nic_families[i].key, nic_families[i].type, nic_families[i].help);
		for (size_t n = 0; n < count; n++) {
			json_t *values = nic_values(from->status->nics[n], from->totals->nics[n]);
			json_t *value = json_object_get(values, nic_families[i].key);

			if (json_is_number(value))
				sample(families, "", nic_labels(from->status->nics[n]),
				       json_incref(value));
			json_decref(values);
		}
	}
	family(families, "queue_failures_total", "counter",
	       "Queues that have failed, by the syndrome of their first error CQE.");
	for (size_t n = 0; n < count; n++) {
		json_t *labels = nic_labels(from->status->nics[n]);

		tallies(families, labels, "reason", from->totals->nics[n]->errors,
			from->totals->nics[n]->n_errors);
		json_decref(labels);
	}
}

static void add_tenants(json_t *families, const Wire__Totals *totals)
{
	static const char *const phases[N_SETUP_PHASES] = {"open", "register", "create", "connect"};

	single(families, "jobs_started_total", "counter", "Jobs that have started.",
	       output_count(totals->jobs));
	single(families, "jobs_failed_total", "counter",
	       "Jobs in which a rank here has reported a fault.",
	       output_count(totals->jobs_failed));
	single(families, "faults_total", "counter", "Faults that ranks have reported.",
	       output_count(totals->faults));
	family(families, "masks_total", "counter",
	       "Times that a rank has masked a peer, by its own word.");
	tallies(families, NULL, "cause", totals->masks, totals->n_masks);
	single(families, "clients_dropped_total", "counter",
	       "Connections that the daemon has refused or ended for their conduct.",
	       output_count(totals->clients_dropped));
	family(families, "ranks_ended_total", "counter", "Ranks that have gone.");
	tallies(families, NULL, "reason", totals->ranks_ended, totals->n_ranks_ended);
	family(families, "quota_refusals_total", "counter", "Requests that were over a quota.");
	tallies(families, NULL, "quota", totals->quota_refusals, totals->n_quota_refusals);
	family(families, "reported_messages_total", "counter",
	       "Messages that ranks have sent, by their own word.");
	tallies(families, NULL, "path", totals->reported_messages, totals->n_reported_messages);
	family(families, "reported_bytes_total", "counter", "Their bytes, by the ranks' own word.");
	tallies(families, NULL, "path", totals->reported_bytes, totals->n_reported_bytes);
	family(families, "setup_seconds", "histogram",
	       "Time of each step that sets up a rank's queues.");
	for (size_t phase = 0; phase < totals->n_setup && phase < N_SETUP_PHASES; phase++)
		histogram(families, json_pack("{s:s}", "phase", phases[phase]),
			  totals->setup[phase]);
}

/* Every daemon gives the same families in the same order, up to those about all tenants. */
static void add_families(json_t *families, const struct sources *from, uint64_t stall_ns)
{
	add_daemon(families, from);
	add_nics(families, from);
	add_jobs(families, from->listing, stall_ns);
	if (from->totals->of_all_tenants)
		add_tenants(families, from->totals);
}

/* The other gauges are about the node, and already include what the replaced daemons hold. */
static bool is_for_each_daemon(const json_t *family)
{
	const char *name = field_text(family, "name");

	return strcmp(field_text(family, "type"), "gauge") != 0 ||
	       !strcmp(name, "epd_build_info") || !strcmp(name, "epd_uptime_seconds");
}

/* Its counters get series of their own: a sum would fall when it ends, and read as a restart. */
static void add_predecessor(json_t *families, const struct sources *from)
{
	json_t *own = json_array(), *each, *one;
	size_t i, n;

	add_families(own, from, 0);
	json_array_foreach (own, i, each) {
		json_t *samples = json_object_get(json_array_get(families, i), "samples");

		if (!is_for_each_daemon(each))
			continue;
		json_array_foreach (json_object_get(each, "samples"), n, one) {
			json_object_set_new(json_object_get(one, "labels"), "replaced_pid",
					    json_sprintf("%u", from->status->pid));
			json_array_append(samples, one);
		}
	}
	json_decref(own);
}

static void ask_predecessor(struct predecessor *predecessor, json_t *families)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	struct packet status, totals;

	if (!predecessor_call(predecessor, &PACKET_OF(GET_STATUS, get_status, &nothing),
			      WIRE__PACKET__BODY_DAEMON_STATUS, &status))
		return;
	if (predecessor_call(predecessor, &PACKET_OF(GET_TOTALS, get_totals, &nothing),
			     WIRE__PACKET__BODY_TOTALS, &totals)) {
		add_predecessor(families, &(struct sources){status.message->daemon_status,
							    &(Wire__Listing)WIRE__LISTING__INIT,
							    totals.message->totals});
		packet_release(&totals);
	}
	packet_release(&status);
}

/* The listing comes first, since it brings the totals up to date. */
static int gather_families(struct session *session, json_t *families)
{
	Wire__Empty nothing = WIRE__EMPTY__INIT;
	const Wire__Packet *reply;
	struct sources from;
	uint64_t node;

	/* The status and the totals must be of one daemon. */
	do {
		node = session->connection.node;
		TRY(session_list(session, WITH_REPORTS | WITH_UNSETTLED_QUEUES, 0, &from.listing));
		TRY(session_status(session, &from.status));
		TRY(session_call(session, &PACKET_OF(GET_TOTALS, get_totals, &nothing),
				 WIRE__PACKET__BODY_TOTALS, &reply));
	} while (node != session->connection.node);
	from.totals = reply->totals;
	add_families(families, &from, session->invocation->stall_ns);
	for (size_t n = 0; n < session->n_predecessors; n++)
		ask_predecessor(&session->predecessors[n], families);
	return 0;
}

static void print_label(const char *name, const char *value)
{
	char escaped[TEXT_ESCAPED_BYTES(FAILURE_TEXT_BYTES)];

	printf("%s=\"", name);
	for (const char *next = text_escape(value, escaped, sizeof(escaped)); *next; next++)
		printf(strchr("\\\"", *next) ? "\\%c" : "%c", *next);
	putchar('"');
}

static void print_sample(const json_t *one)
{
	json_t *labels = json_object_get(one, "labels"), *value;
	const char *name, *separator = "{";

	fputs(field_text(one, "name"), stdout);
	json_object_foreach (labels, name, value) {
		fputs(separator, stdout);
		print_label(name, json_string_value(value));
		separator = ",";
	}
	fputs(json_object_size(labels) ? "} " : " ", stdout);
	value = json_object_get(one, "value");
	if (json_is_integer(value))
		printf("%lld\n", json_integer_value(value));
	else
		printf("%.*g\n", EXACT_DIGITS, json_real_value(value));
}

static int print_families(const json_t *families)
{
	const json_t *each, *one;
	size_t i, n;

	json_array_foreach (families, i, each) {
		const char *name = field_text(each, "name");

		json_array_foreach (json_object_get(each, "samples"), n, one) {
			if (!n)
				printf("# HELP %s %s\n# TYPE %s %s\n", name,
				       field_text(each, "help"), name, field_text(each, "type"));
			print_sample(one);
		}
	}
	return 0;
}

int command_metrics(const struct invocation *invocation)
{
	json_t *families = json_array();
	struct session session;
	int status = session_open(&session, invocation);

	if (!status)
		status = gather_families(&session, families);
	if (!status)
		status = invocation->json ? output_json_in_digits(families, EXACT_DIGITS)
					  : print_families(families);
	json_decref(families);
	return session_close(&session, status);
}
