/*
 * An RDMA write raises no event at its target, so a timer polls the mailbox. A node counts as
 * unreachable only while it is silent. That state is not final, because QPs outlive a short outage,
 * and so do ranks that go on waiting.
 */
#include "daemon/job/heartbeat.h"

#include "daemon/job/exchange.h"
#include "proto/util/deadline.h"

/* How long the QPs outlive their job, so that the last notices are acknowledged despite retries. */
#define LINGER_NS (5 * NS_PER_S)

enum {
	POLL_MS = 1,
};

/* A node whose ranks have all ended frees its QP, and needs no more notices. */
static bool node_is_done(const struct control_qps *qps, uint32_t node)
{
	return node == qps->mailbox.own_node || mailbox_is_spent(&qps->mailbox, node);
}

/*
 * Whether all local ranks have been announced. The other nodes then send nothing more, although
 * ranks that have failed may still be connected here.
 */
static bool own_node_is_done(const struct control_qps *qps)
{
	return qps->n_notices == qps->mailbox.from[qps->mailbox.own_node].n_ranks;
}

static void set_silent(struct control_qps *qps, uint32_t node, bool is_silent)
{
	const struct mailbox *mailbox = &qps->mailbox;
	enum epd_rank_state state = is_silent ? EPD_RANK_UNREACHABLE : EPD_RANK_ALIVE;
	struct job *job = qps->job;

	qps->to[node].is_silent = is_silent;
	if (!job)
		return;
	job_event(job, NULL,
		  &(struct event_attr){is_silent ? "node_silent" : "node_heard", LOG_LEVEL_WARNING},
		  is_silent ? "job %ju '%s': rank %u's node, its link or its daemon is silent"
			    : "job %ju '%s': rank %u's node is heard from again",
		  (uintmax_t)job->id, job->name, mailbox->from[node].first_rank);
	for (uint32_t rank = 0; rank < job->world; rank++)
		if (mailbox->nodes[rank] == node)
			job_set_remote_state(job, rank, state, cause_in_itself(rank, state));
}

static void poll_remote(struct control_qps *qps, uint32_t node, uint64_t now)
{
	/* One period less than the setting, so that ranks' waits also end within the timeout. */
	uint64_t timeout_ns =
		qps->daemon->options->heartbeat_timeout_ns - heartbeat_period_ns(qps->daemon);
	struct remote_node *remote = &qps->to[node];
	struct notice notice;
	bool is_silent;

	while (mailbox_next_notice(&qps->mailbox, node, &notice))
		if (qps->job)
			job_set_remote_state(qps->job, notice.rank, notice.state, notice.cause);
	if (mailbox_has_new_heartbeat(&qps->mailbox, node)) {
		heartbeat_start(qps);
		remote->last_heartbeat_ns = now;
	}
	is_silent = qps->sends_heartbeats && now > remote->last_heartbeat_ns + timeout_ns;
	if (is_silent != remote->is_silent && !node_is_done(qps, node) &&
	    !(qps->job && own_node_is_done(qps)))
		set_silent(qps, node, is_silent);
}

/*
 * Posts new notices, and a heartbeat if one is due. The heartbeat is posted even if the last one is
 * not acknowledged yet, since a new packet is what makes the NIC repair a loss soonest.
 */
static void post_to_remote(struct control_qps *qps, uint32_t node, uint64_t now)
{
	const struct mailbox *mailbox = &qps->mailbox;
	struct remote_node *remote = &qps->to[node];
	bool had_failed = remote->qp.has_failed;

	control_qp_reap(&remote->qp);
	while (remote->n_notices_posted < qps->n_notices &&
	       control_qp_write(&remote->qp,
				mailbox_notice_offset(mailbox, remote->n_notices_posted),
				remote->rkey, qps->notices[remote->n_notices_posted]))
		remote->n_notices_posted++;
	if (now >= remote->next_heartbeat && !own_node_is_done(qps) &&
	    control_qp_write(&remote->qp, mailbox_heartbeat_offset(mailbox), remote->rkey, now))
		remote->next_heartbeat = now + remote->heartbeat_ns;
	if (remote->qp.has_failed && !had_failed && qps->job)
		job_event(qps->job, NULL, &(struct event_attr){"link_failed", LOG_LEVEL_WARNING},
			  "job %ju '%s': the control QP to rank %u's node has failed, so this "
			  "job cannot hear from it again",
			  (uintmax_t)qps->job->id, qps->job->name, mailbox->from[node].first_rank);
}

static bool has_pending_notices(const struct control_qps *qps, uint32_t node)
{
	const struct remote_node *remote = &qps->to[node];

	return qps->sends_heartbeats && !node_is_done(qps, node) && !remote->is_silent &&
	       !remote->qp.has_failed &&
	       (remote->n_notices_posted < qps->n_notices || remote->qp.in_flight);
}

static void post_to_all(struct control_qps *qps)
{
	uint64_t now = deadline_now();

	for (uint32_t node = 0; node < qps->mailbox.n_nodes && qps->sends_heartbeats; node++)
		if (!node_is_done(qps, node))
			post_to_remote(qps, node, now);
}

static void on_tick(uv_timer_t *timer)
{
	struct control_qps *qps = timer->data;
	uint64_t now = deadline_now(), changes = qps->job ? qps->job->changes : 0;
	bool has_pending = false;

	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++)
		if (!node_is_done(qps, node))
			poll_remote(qps, node, now);
	if (qps->job && qps->job->changes != changes)
		job_nudge_all(qps->job);
	post_to_all(qps);
	if (qps->job) {
		exchange_poll(qps->job);
		return;
	}
	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++)
		has_pending |= has_pending_notices(qps, node);
	if (has_pending && now <= qps->linger_until)
		return;
	uv_timer_stop(timer);
	control_qps_free(qps);
}

void heartbeat_attach(struct control_qps *qps, struct job *job)
{
	qps->job = job;
	job->control_qps = qps;
	for (uint32_t rank = 0; rank < job->world; rank++)
		if (job->rank_states[rank] != EPD_RANK_ALIVE)
			heartbeat_announce(qps, rank);
	uv_timer_start(&qps->timer, on_tick, POLL_MS, POLL_MS);
}

void heartbeat_start(struct control_qps *qps)
{
	if (qps->sends_heartbeats || qps->n_unconnected)
		return;
	qps->sends_heartbeats = true;
	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++)
		qps->to[node].last_heartbeat_ns = deadline_now();
}

void heartbeat_announce(struct control_qps *qps, uint32_t rank)
{
	if (!qps || qps->mailbox.nodes[rank] != qps->mailbox.own_node)
		return;
	qps->notices[qps->n_notices++] = notice_encode((struct notice){
		rank, qps->job->rank_states[rank], cause_decode(qps->job->causes[rank])});
	post_to_all(qps);
}

void heartbeat_detach(struct control_qps *qps)
{
	if (!qps)
		return;
	qps->job = NULL;
	qps->linger_until = deadline_now() + LINGER_NS;
	for (uint32_t node = 0; node < qps->mailbox.n_nodes; node++)
		qps->to[node].next_heartbeat = UINT64_MAX;
}
