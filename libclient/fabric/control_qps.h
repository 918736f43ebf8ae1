/*
 * Has the daemons of a job's nodes connect control QPs to each other, over which they report ranks
 * that have gone and carry the ranks' exchanges. The daemons have no network port, so the first
 * addresses come through the ranks. An all-gather has those of each node's QPs to its few
 * neighbours (overlay.h), and the other addresses then travel over those QPs:
 *
 *	open, gather, connect the neighbours, [an exchange for each hop, connect the rest,] start
 *
 * Up to 7 nodes are all each other's neighbours.
 */
#ifndef EPD_CLIENT_FABRIC_CONTROL_QPS_H
#define EPD_CLIENT_FABRIC_CONTROL_QPS_H

#include "libclient/bootstrap/bootstrap.h"
#include "libclient/fabric/fabric.h"

/* Collective, once the NICs are paired. Each daemon's lowest rank makes the requests. */
int control_qps_set_up(struct bootstrap *bootstrap, const struct fabric *fabric);

#endif
