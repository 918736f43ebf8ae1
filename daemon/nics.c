#include "daemon/nics.h"

#include <stdio.h>
#include <string.h>

#include "daemon/pool.h"
#include "daemon/port_choice.h"
#include "daemon/port_monitor.h"
#include "proto/failure.h"

void nics_judge(struct daemon *daemon)
{
	uint64_t best = 0;

	for (uint32_t n = 0; n < daemon->n_nics; n++)
		if (port_merit(&daemon->nics[n]->port.state) > best)
			best = port_merit(&daemon->nics[n]->port.state);
	for (uint32_t n = 0; n < daemon->n_nics; n++) {
		struct port_state *state = &daemon->nics[n]->port.state;

		state->address.is_usable =
			state->is_up && (daemon->options->nics || port_merit(state) == best);
		daemon->nics[n]->was_used |= state->address.is_usable;
		pool_fill(daemon->nics[n]->pool);
	}
}

static int add_nic(struct daemon *daemon, const struct port *port)
{
	const struct backend *backend = daemon->backend;
	struct nic *nic = malloc(sizeof(*nic));
	int status;

	if (!nic)
		return fail_no_memory();
	*nic = (struct nic){.backend = backend,
			    .options = daemon->options,
			    .number = daemon->n_nics,
			    .port = *port,
			    .first_index = ANY_FIRST_INDEX};
	memcpy(nic->name, port->state.address.name, sizeof(nic->name));
	status = backend->nic_open ? backend->nic_open(nic) : 0;
	if (status) {
		free(nic);
		return status;
	}
	daemon->nics[daemon->n_nics++] = nic;
	status = engine_new(nic, &nic->engine);
	if (status || backend == &soft_backend)
		return status;
	return port_monitor_new(daemon, nic) ?: pool_new(daemon, nic);
}

static int add_soft_nic(struct daemon *daemon)
{
	static const struct port port = {
		.has_atomics = true,
		.place.numa_node = NO_NUMA_NODE,
		.state = {.address = {.name = "soft", .link = PORT_SOFT, .has_atomics = true},
			  .is_up = true}};

	daemon->backend = &soft_backend;
	return add_nic(daemon, &port);
}

static int add_ports(struct daemon *daemon, const struct port *ports, size_t count)
{
	int status = 0;

	if (daemon->backend == &soft_backend)
		return add_soft_nic(daemon);
	if (!count)
		return fail(
			EPD_ERR_NIC,
			"backend %s finds no NIC; load its driver and install ibverbs-providers, "
			"or leave --backend out",
			daemon->backend->name);
	for (size_t i = 0; i < count && !status; i++)
		status = add_nic(daemon, &ports[i]);
	return status ?: topology_find_gpus(&daemon->gpus, &daemon->n_gpus);
}

static void warn_of_skipped_device(void)
{
	log_warning("a NIC is left out: %s", failure_text());
}

static int find_nics(struct daemon *daemon)
{
	const struct options *options = daemon->options;
	struct port *ports = NULL;
	size_t count = 0;
	int status =
		discovery_find_ports(options->gid_index, warn_of_skipped_device, &ports, &count);

	status = status ?: ports_choose(options, ports, &count, &daemon->backend);
	status = status ?: add_ports(daemon, ports, count);
	free(ports);
	return status;
}

int nics_open(struct daemon *daemon)
{
	int status = daemon->options->backend == &soft_backend ? add_soft_nic(daemon)
							       : find_nics(daemon);

	if (status)
		return status;
	nics_judge(daemon);
	for (uint32_t n = 0; n < daemon->n_nics && daemon->backend != &soft_backend; n++)
		port_log_state(daemon, daemon->nics[n]);
	return 0;
}

void nics_stop(struct daemon *daemon)
{
	for (uint32_t n = 0; n < daemon->n_nics; n++) {
		port_monitor_stop(daemon->nics[n]->monitor);
		pool_stop(daemon->nics[n]->pool);
	}
}

void nics_close(struct daemon *daemon)
{
	for (uint32_t n = 0; n < daemon->n_nics; n++) {
		struct nic *nic = daemon->nics[n];

		pool_free(nic->pool);
		port_monitor_free(nic->monitor);
		engine_free(nic->engine);
		if (nic->backend->nic_close)
			nic->backend->nic_close(nic);
		free(nic);
	}
	free(daemon->gpus);
}
