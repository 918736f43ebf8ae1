/* Which of a node's ports the daemon takes, and with which backend. The doctor goes by it too. */
#ifndef EPD_DAEMON_PORT_CHOICE_H
#define EPD_DAEMON_PORT_CHOICE_H

#include "daemon/backend/backend.h"
#include "daemon/backend/verbs/discovery.h"
#include "daemon/options.h"

/* Unless `nics` names them, jobs get only the ports with the most. 0 for one that is down. */
uint64_t port_merit(const struct port_state *state);
/* Moves the ports to take to the front, and lowers `*count`, which ends as 0 only if it was. */
int ports_choose(const struct options *options, struct port *ports, size_t *count,
		 const struct backend **backend);

#endif
