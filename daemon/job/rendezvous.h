/* The all-gather by which the ranks of one node find each other if they have no other bootstrap. */
#ifndef EPD_DAEMON_JOB_RENDEZVOUS_H
#define EPD_DAEMON_JOB_RENDEZVOUS_H

#include "daemon/client/reply.h"

/* Adds the client's data to the round. On success the reply is sent when the round ends. */
int rendezvous_gather(struct client *client, const Wire__Gather *gather);

/* Fails the round if the client has waited for longer than its timeout. Accepts NULL. */
void rendezvous_check_timeout(struct rendezvous_slot *slot, uint64_t waited_ms);
/* Fails this round and those to come, for a rank whose GPU has stopped. Accepts NULL. */
void rendezvous_abort(struct rendezvous_slot *slot);
/* Fails every rendezvous that still lacks members, with `status` and failure_text(). */
void rendezvous_fail_forming(struct daemon *daemon, int status);
/* Releases a client's slot, which fails all later rounds. Accepts NULL. */
void rendezvous_leave(struct rendezvous_slot *slot);

/* Lists the rendezvous that still lack members, and that the client may see. */
void rendezvous_list(const struct client *client, struct reply_memory *memory,
		     Wire__Listing *listing);

#endif
