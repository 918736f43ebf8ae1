/*
 * Exchanges what a new set's QPs need to connect: each QP's QPN and PSN, and each NIC's ECE (the
 * options of enhanced connection establishment).
 */
#ifndef EPD_CLIENT_TRANSPORT_QP_EXCHANGE_H
#define EPD_CLIENT_TRANSPORT_QP_EXCHANGE_H

#include "libclient/transport/context_set.h"

/*
 * Collective, with the status of creating the queues. It takes STEP_QUEUES, and returns the status
 * of that. If `*own_status` is then 0, qp_groups_connect can follow. Otherwise that failure is this
 * rank's alone, and must go into its next step. `has_peer_sets` is the same on all ranks.
 */
int qp_exchange_run(struct epd_contexts *set, bool has_peer_sets, int *own_status);

#endif
