/*
 * The monitor thread, which does for a job's kernels what they cannot do themselves. It never waits
 * for a GPU, a NIC or the daemon, nor for a lock that is held across a call to one of them.
 *
 * It polls the fault records of the workspaces, and reports a stop (faults.h). That report is its
 * one write to stderr, where a full pipe can hold it up; the GPU is about to stop by then.
 *
 * On a GPU it raises `host_ticks`, by which kernels know that the process is not suspended.
 *
 * It also probes the ranks that no daemon reports on. A rank on `direct` outlives its daemon, so
 * that daemon's silence proves nothing. The probes have a QP of their own to each such rank on
 * another node that a set of contexts has reached, so they add no code to waits, and do not need a
 * context that has an exclusive owner. Once this node's daemon is lost, it also watches the
 * processes of the node's other ranks.
 */
#ifndef EPD_CLIENT_TRANSPORT_MONITOR_H
#define EPD_CLIENT_TRANSPORT_MONITOR_H

#include <semaphore.h>

#include "libclient/transport/faults.h"
#include "libclient/transport/transport.h"

/* The first three fields are set at the start, and the rest are zeroed. */
struct monitor {
	struct transport *transport;
	struct faults *faults;
	pthread_mutex_t probing;     /* held to change `probes`, and by the thread to use them */
	struct epd_contexts *probes; /* NULL if the job needs none. No kernel gets their view */
	pthread_t thread;
	sem_t ending;
	bool is_running;
};

/* Collective. As contexts_create, and it also extends the probes to the set's peers. */
int monitor_create_contexts(struct monitor *monitor, const struct epd_contexts_options *options,
			    struct epd_contexts **contexts);
/* As the last step of a join. */
int monitor_start(struct monitor *monitor);
/* Ends the thread, if it runs, and publishes the faults that are left. */
void monitor_end(struct monitor *monitor);

#endif
