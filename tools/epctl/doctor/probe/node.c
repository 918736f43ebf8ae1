/* What both kinds of probe start from. */
#include <stdio.h>

#include "daemon/port_choice.h"
#include "proto/failure.h"
#include "tools/epctl/doctor/probe/probe.h"

bool node_gives_to_jobs(const struct node *node, const struct port *port)
{
	for (size_t i = 0; i < node->n_ports && !node->options.nics; i++)
		if (port_merit(&node->ports[i].state) > port_merit(&port->state))
			return false;
	return port->state.is_up;
}

struct nic node_nic(const struct node *node, const struct port *port, const struct backend *backend)
{
	struct nic nic = {.backend = backend, .options = &node->options, .port = *port};

	memcpy(nic.name, port->state.address.name, sizeof(nic.name));
	return nic;
}

int node_read_settings(struct node *node)
{
	static char *with_file[] = {"epd", NULL}, *without[] = {"epd", "--config=/dev/null", NULL};
	int status = options_parse(&node->options, 1, with_file);

	if (status)
		options_parse(&node->options, 2, without);
	return status;
}

int node_find_ports(struct node *node, void (*on_skipped)(void))
{
	const struct options *options = &node->options;
	const struct backend *backend;
	int status;

	if (options->backend == &soft_backend)
		return 0;
	status = discovery_find_ports(options->gid_index, on_skipped, &node->ports, &node->n_ports);
	status = status ?: ports_choose(options, node->ports, &node->n_ports, &backend);
	if (status)
		node->n_ports = 0;
	return status;
}
