#include "tools/epctl/merge.h"

#include <stdlib.h>
#include <string.h>

#include "proto/port.h"
#include "proto/util/failure.h"

/* Moves the messages of one repeated field to the end of another. Returns NULL if memory is short.
 */
static void *move_messages(void *all, size_t *n_all, const void *more, size_t *n_more)
{
	void **joined = reallocarray(all, *n_all + *n_more + 1, sizeof(void *));

	if (!joined)
		return NULL;
	if (*n_more)
		memcpy(joined + *n_all, more, *n_more * sizeof(void *));
	*n_all += *n_more;
	*n_more = 0;
	return joined;
}

static int compare_jobs(const void *first, const void *second)
{
	uint64_t one = (*(Wire__JobInfo *const *)first)->id;
	uint64_t other = (*(Wire__JobInfo *const *)second)->id;

	return (one > other) - (one < other);
}

static int merge_listing(Wire__Listing *all, Wire__Listing *more)
{
	void *joined = move_messages(all->jobs, &all->n_jobs, more->jobs, &more->n_jobs);

	if (!joined)
		return fail_no_memory();
	all->jobs = joined;
	qsort(all->jobs, all->n_jobs, sizeof(Wire__JobInfo *), compare_jobs);
	joined = move_messages(all->rendezvous, &all->n_rendezvous, more->rendezvous,
			       &more->n_rendezvous);
	if (!joined)
		return fail_no_memory();
	all->rendezvous = joined;
	return 0;
}

static bool is_same_port(const Wire__NicInfo *one, const Wire__NicInfo *other)
{
	size_t at = offsetof(struct port_address, name);

	return one->port.len >= sizeof(struct port_address) && other->port.len == one->port.len &&
	       !memcmp(one->port.data + at, other->port.data + at, PORT_NAME_BYTES);
}

/* Only what is held now is summed. A sum of counters would fall when the replaced daemon ends. */
static void merge_status(Wire__DaemonStatus *all, const Wire__DaemonStatus *more)
{
	all->clients += more->clients;
	all->jobs += more->jobs;
	all->failed_jobs += more->failed_jobs;
	all->ranks += more->ranks;
	all->queues += more->queues;
	all->failed_queues += more->failed_queues;
	for (size_t n = 0; n < all->n_nics; n++)
		for (size_t m = 0; m < more->n_nics; m++)
			if (is_same_port(all->nics[n], more->nics[m]))
				all->nics[n]->ranks += more->nics[m]->ranks;
}

int merge_reply(Wire__Packet *all, Wire__Packet *more)
{
	if (all->body_case == WIRE__PACKET__BODY_LISTING)
		return merge_listing(all->listing, more->listing);
	merge_status(all->daemon_status, more->daemon_status);
	return 0;
}
