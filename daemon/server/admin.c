/*
 * The requests of `epctl drain`, `evict` and `config`. Only an administrator may make them, but a
 * job's owner may also evict it.
 */
#include "daemon/base/event_log.h"
#include "daemon/client/ledger.h"
#include "daemon/client/reply.h"
#include "daemon/job/job.h"
#include "daemon/server/handlers.h"
#include "proto/util/failure.h"

static int check_administrator(const struct client *client, const char *action)
{
	if (identity_is_administrator(&client->tenant->identity))
		return 0;
	return fail(EPD_ERR_DENIED, "only the host's root and the daemon's user may %s", action);
}

int admin_drain(struct client *client, const Wire__Drain *request)
{
	struct daemon *daemon = client->daemon;
	int status = check_administrator(client, "drain the node");

	if (status || daemon->is_drained != request->undo)
		return status;
	daemon->is_drained = !request->undo;
	daemon_share_settings(daemon);
	event_log_add(daemon,
		      &(struct event_attr){request->undo ? "undrained" : "drained", LOG_LEVEL_INFO},
		      request->undo ? "uid %u lets the node take new jobs again"
				    : "uid %u drains the node: new jobs are refused",
		      client->tenant->identity.uid);
	return 0;
}

/* Whoever may see a job is its owner or an administrator. Others do not learn that it exists. */
int admin_evict(struct client *client, const Wire__Evict *request)
{
	struct job *job = job_seen_by(client, request->job);

	if (!job)
		return fail(EPD_ERR_RANGE, "there is no job %ju", (uintmax_t)request->job);
	if (job->is_evicted)
		return 0;
	job_event(job, NULL, &(struct event_attr){"evicted", LOG_LEVEL_WARNING},
		  "job %ju '%s' is evicted by uid %u", (uintmax_t)job->id, job->name,
		  client->tenant->identity.uid);
	job_evict(job);
	return 0;
}

int admin_reply_config(struct client *client)
{
	const struct options *options = client->daemon->options;
	Wire__Config config = WIRE__CONFIG__INIT;
	struct reply_memory memory = {0};
	struct option_description *descriptions;

	TRY(check_administrator(client, "see its settings"));
	config.file = (char *)(options->config_path ?: "");
	config.file_is_missing = options->config_is_missing;
	descriptions = reply_alloc(&memory, N_OPTIONS, sizeof(*descriptions));
	config.settings = reply_repeat(&memory, N_OPTIONS, &wire__setting__descriptor);
	for (size_t i = 0; descriptions && config.settings && i < N_OPTIONS; i++) {
		Wire__Setting *setting = config.settings[config.n_settings++];

		descriptions[i] = options_describe(options, i);
		setting->name = (char *)descriptions[i].key;
		setting->value = descriptions[i].value;
		setting->origin = (char *)option_origin_name(descriptions[i].origin);
		setting->line = descriptions[i].line;
		setting->reloads = descriptions[i].reloads;
		setting->help = (char *)descriptions[i].help;
	}
	reply_send(&memory, client, &PACKET_OF(CONFIG, config, &config));
	return 0;
}
