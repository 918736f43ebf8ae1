#include "daemon/port_choice.h"

#include <stdio.h>
#include <string.h>

#include "proto/failure.h"

#define SEPARATORS ", "

/* `name` is a device's or a port's, and ends at a separator. */
static bool port_is_named(const struct port *port, const char *name)
{
	size_t length = strcspn(name, SEPARATORS);
	const char *own = port->state.address.name;

	return !strncmp(own, name, length) && (own[length] == '\0' || own[length] == ':');
}

static const char *next_name(const char *name)
{
	name += strcspn(name, SEPARATORS);
	return name + strspn(name, SEPARATORS);
}

static int explain_unknown_name(const char *name, const struct port *ports, size_t count)
{
	char known[FAILURE_TEXT_BYTES / 2] = "";

	for (size_t i = 0; i < count; i++)
		snprintf(known + strlen(known), sizeof(known) - strlen(known), " %s",
			 ports[i].state.address.name);
	return fail(EPD_ERR_NIC, "--nics names %.*s, but this node's ports are:%s",
		    (int)strcspn(name, SEPARATORS), name, count ? known : " none");
}

/* `list` is as in "mlx5_0,mlx5_2:1". A name that no port has is an error. */
static int keep_named(const char *list, struct port *ports, size_t *count)
{
	size_t kept = 0;

	list += strspn(list, SEPARATORS);
	for (const char *name = list; *name; name = next_name(name)) {
		size_t i = 0;

		while (i < *count && !port_is_named(&ports[i], name))
			i++;
		if (i == *count)
			return explain_unknown_name(name, ports, *count);
	}
	for (size_t i = 0; i < *count; i++) {
		const char *name = list;

		while (*name && !port_is_named(&ports[i], name))
			name = next_name(name);
		if (*name)
			ports[kept++] = ports[i];
	}
	*count = kept;
	return 0;
}

/* Keeps a management or storage NIC out of jobs. At one speed, InfiniBand is the compute fabric. */
uint64_t port_merit(const struct port_state *state)
{
	return state->is_up
		       ? 1 + 2 * (uint64_t)state->mbits + (state->address.link == PORT_INFINIBAND)
		       : 0;
}

/* mlx5 if every port that jobs would get now is one. */
static const struct backend *suiting_backend(const struct options *options,
					     const struct port *ports, size_t count)
{
	uint64_t best = 0;

	for (size_t i = 0; i < count; i++)
		best = port_merit(&ports[i].state) > best ? port_merit(&ports[i].state) : best;
	for (size_t i = 0; i < count; i++)
		if (!ports[i].is_mlx5 && (options->nics || port_merit(&ports[i].state) == best))
			return &proxy_backend;
	return count ? &mlx5_backend : &soft_backend;
}

static int keep_mlx5(const struct options *options, struct port *ports, size_t *count)
{
	size_t kept = 0;

	for (size_t i = 0; i < *count; i++) {
		if (ports[i].is_mlx5)
			ports[kept++] = ports[i];
		else if (options->nics || (!kept && i + 1 == *count))
			return fail(EPD_ERR_NIC, "%s is no mlx5 NIC; use --backend verbs",
				    ports[i].device);
	}
	*count = kept;
	return 0;
}

int ports_choose(const struct options *options, struct port *ports, size_t *count,
		 const struct backend **backend)
{
	int status = options->nics ? keep_named(options->nics, ports, count) : 0;

	if (status)
		return status;
	*backend = options->backend ?: suiting_backend(options, ports, *count);
	if (*backend == &mlx5_backend)
		status = keep_mlx5(options, ports, count);
	if (!status && *count > EPD_MAX_NICS)
		return fail(EPD_ERR_LIMIT, "this node has over %d ports; choose some with --nics",
			    EPD_MAX_NICS);
	return status;
}
