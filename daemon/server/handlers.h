/*
 * The handlers that dispatch.c calls, apart from those that have state and a header of their own.
 */
#ifndef EPD_DAEMON_SERVER_HANDLERS_H
#define EPD_DAEMON_SERVER_HANDLERS_H

#include "daemon/job/operation.h"

/* Handlers that send their own reply. Those that return a status do so only on success. */
void status_reply(struct client *client);
void totals_reply(struct client *client);
void events_reply(struct client *client, const Wire__GetEvents *request);
int ring_dump_reply(struct client *client, const Wire__GetRing *request);
int admin_reply_config(struct client *client);

/* Handlers whose status is the reply. */
int admin_drain(struct client *client, const Wire__Drain *request);
int admin_evict(struct client *client, const Wire__Evict *request);

/* The requests that call the backend, and so run as operations. They are defined in op_*.c. */
extern const struct operation_kind open_nics_operation, add_region_operation,
	remove_region_operation, create_set_operation, connect_set_operation,
	destroy_queues_operation, open_control_qps_operation, connect_control_qps_operation,
	open_probes_operation, connect_probes_operation, send_probes_operation,
	close_probes_operation;

static inline int fail_port_down(const struct nic *nic)
{
	return fail(EPD_ERR_NIC,
		    "port %s is down, or has no address; check its link, or start epd with other "
		    "--nics or with --backend soft",
		    nic->name);
}

#endif
