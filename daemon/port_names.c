#include "daemon/port_names.h"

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

int ports_keep_named(const char *list, struct port *ports, size_t *count)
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
