/* The list that `nics` takes, as in "mlx5_0,mlx5_2:1". */
#ifndef EPD_DAEMON_PORT_NAMES_H
#define EPD_DAEMON_PORT_NAMES_H

#include "daemon/backend/verbs/discovery.h"

/* Moves the named ports to the front, and lowers `*count`. A name that no port has is an error. */
int ports_keep_named(const char *list, struct port *ports, size_t *count);

#endif
