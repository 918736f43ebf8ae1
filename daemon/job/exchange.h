/*
 * An exchange: each rank sends items to chosen ranks, such as the addresses of its QPs to them. A
 * daemon handles only the items from and to its own ranks.
 *
 *   rank --SendItems--> daemon --stream (stream.h)--> the target's daemon --> the target's inbox
 *                              --------------- on one node --------------->
 *
 * SendItems is answered once its items are in their inboxes. So the ranks send, take a step of
 * their bootstrap, and then receive, and none has to know how many items it is to get. A rank may
 * start the next exchange before another has received, so each has two inboxes.
 */
#ifndef EPD_DAEMON_JOB_EXCHANGE_H
#define EPD_DAEMON_JOB_EXCHANGE_H

#include "daemon/job/job.h"

/* Both reply on success, now or later. */
int exchange_send(struct rank_base *rank, const Wire__SendItems *request);
int exchange_receive(struct rank_base *rank, uint64_t exchange);

/* Moves items to and from the job's other nodes, and answers the ranks whose items have arrived. */
void exchange_poll(struct job *job);
/* For a rank that leaves its job. */
void exchange_forget(struct rank_base *rank);

#endif
