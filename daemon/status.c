#include "daemon/status.h"

#include <string.h>
#include <unistd.h>

#include "daemon/placement.h"
#include "daemon/pool.h"
#include "daemon/rank.h"
#include "proto/clock.h"

/* With the engines paused. */
static void count_queues(const struct attachment *attachment, Wire__DaemonStatus *status)
{
	for (int id = 0; id < EPD_MAX_SETS; id++) {
		const struct queue_set *set = attachment->sets[id];

		for (uint32_t n = 0; set && n < set->bank.count; n++) {
			status->queues++;
			status->failed_queues += queue_set_survey(set, n).syndrome ||
						 set->bank.queues[n].fatal_event;
		}
	}
}

static void count_what_is_held(const struct client *client, Wire__DaemonStatus *status)
{
	const struct client *other;
	const struct job *job;

	TAILQ_FOREACH (job, &client->daemon->jobs, link)
		status->jobs += job_shows_to(job, client);
	LIST_FOREACH (other, &client->daemon->clients, link) {
		if (other == client || !client_may_see(client, other->tenant))
			continue;
		status->clients++;
		if (!other->rank || !other->rank->job)
			continue;
		status->ranks++;
		for (int n = 0; n < EPD_MAX_NICS; n++)
			if (other->rank->attachments[n])
				count_queues(other->rank->attachments[n], status);
	}
}

static void describe_nic(struct nic *nic, Wire__NicInfo *info)
{
	struct port_state *state = &nic->port.state;

	wire__nic_info__init(info);
	info->port = (ProtobufCBinaryData){sizeof(state->address), (uint8_t *)&state->address};
	info->is_up = state->is_up;
	info->was_used = nic->was_used;
	info->gid_index = state->gid_index;
	info->mbits = state->mbits;
	info->pci_address = (char *)topology_pci_address(&nic->port.place);
	info->numa_node = nic->port.place.numa_node;
	info->ranks = nic->ranks;
	info->pool_target = nic->pool ? (uint32_t)nic->options->pool_bundles : 0;
	info->warm_bundles = pool_count(nic->pool);
	engine_pause(nic->engine);
	info->engine = (char *)engine_mode(nic->engine);
	info->wqes = nic->counters.wqes;
	info->doorbells = nic->counters.doorbells;
	info->busy_ns = nic->counters.busy_ns;
	engine_resume(nic->engine);
}

/* `addresses` has room for every GPU's. */
static void reply_with_nics(struct client *client, Wire__DaemonStatus status, const uint8_t *map,
			    char **addresses)
{
	Wire__NicInfo nics[EPD_MAX_NICS], *pointers[EPD_MAX_NICS];
	const struct daemon *daemon = client->daemon;

	status.nics = pointers;
	status.n_nics = daemon->n_nics;
	status.engine = "parked";
	for (uint32_t n = 0; n < daemon->n_nics; n++) {
		Wire__NicInfo *info = pointers[n] = &nics[n];

		describe_nic(daemon->nics[n], info);
		info->gpus = addresses;
		for (size_t gpu = 0; gpu < daemon->n_gpus; gpu++)
			if (map[gpu] == n)
				info->gpus[info->n_gpus++] =
					(char *)topology_pci_address(&daemon->gpus[gpu]);
		addresses += info->n_gpus;
		status.wqes += info->wqes;
		/* The busiest engine speaks for all. */
		if (!strcmp(status.engine, "parked") || !strcmp(info->engine, "polling"))
			status.engine = info->engine;
	}
	client_reply(client, &PACKET_OF(DAEMON_STATUS, daemon_status, &status), NULL, 0);
}

void status_reply(struct client *client)
{
	Wire__DaemonStatus status = WIRE__DAEMON_STATUS__INIT;
	const struct daemon *daemon = client->daemon;
	char **addresses = calloc(daemon->n_gpus + 1, sizeof(char *));
	uint8_t *map = placement_map(daemon);

	status.version = EPD_VERSION;
	status.backend = (char *)daemon->backend->name;
	status.pid = (uint32_t)getpid();
	status.uptime_ms = (clock_now() - daemon->started_ns) / NS_PER_MS;
	status.surveys = true;
	status.drained = daemon->is_drained;
	status.stopping = daemon->phase != DAEMON_SERVING;
	for (uint32_t n = 0; n < daemon->n_nics; n++)
		engine_pause(daemon->nics[n]->engine);
	count_what_is_held(client, &status);
	for (uint32_t n = 0; n < daemon->n_nics; n++)
		engine_resume(daemon->nics[n]->engine);
	if (addresses && map)
		reply_with_nics(client, status, map, addresses);
	else
		client_reply_status(client, fail_no_memory());
	free(addresses);
	free(map);
}
