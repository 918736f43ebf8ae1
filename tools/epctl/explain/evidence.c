/* A job is looked at twice, to tell what stands still from what was only caught in passing. */
#include "tools/epctl/explain/evidence.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "tools/epctl/explain/case.h"
#include "tools/epctl/filter.h"

/* Long enough for a waiting kernel to renew its record. */
#define BETWEEN_LOOKS_NS (250 * NS_PER_MS)

static json_t *node_name(void)
{
	char name[HOST_NAME_MAX + 1] = "";

	gethostname(name, HOST_NAME_MAX);
	return output_text(name);
}

static json_t *document_new(json_t *job, json_t *ranks, json_t *gone)
{
	return json_pack("{s:i, s:o, s:o, s:o}", "format", EVIDENCE_FORMAT, "job", job, "ranks",
			 ranks, "gone", gone);
}

static uint64_t activity_of(const Wire__RankInfo *rank)
{
	uint64_t sum = rank->completed;

	for (size_t i = 0; i < rank->n_peers; i++)
		sum += rank->peers[i]->messages;
	return sum;
}

static bool waits_are_frozen(const Wire__RankInfo *before, const Wire__RankInfo *now)
{
	for (size_t i = 0; i < now->n_waits && i < before->n_waits; i++)
		if (now->waits[i].len != before->waits[i].len ||
		    memcmp(now->waits[i].data, before->waits[i].data, now->waits[i].len) != 0)
			return false;
	return now->n_waits == before->n_waits;
}

static bool was_stalled(const Wire__RankInfo *before, const json_t *stall)
{
	for (size_t i = 0; i < before->n_queues; i++)
		if (before->queues[i]->qpn == field_count(stall, "qpn") &&
		    !strcmp(before->queues[i]->nic, field_text(stall, "nic")))
			return true;
	return false;
}

/* A stopped rank leaves its last records on its page, but waits for nobody. */
static json_t *lasting_stalls(const Wire__RankInfo *before, const Wire__RankInfo *now,
			      uint32_t world, uint64_t stall_ns, bool responds)
{
	json_t *stalls = stalls_to_json(now, world, stall_ns);

	for (size_t i = json_array_size(stalls); i--;) {
		const json_t *stall = json_array_get(stalls, i);
		enum stall_kind kind = stall_named(field_text(stall, "kind"));

		if (kind == STALL_NOT_RUNG || kind == STALL_NOT_PUBLISHED
			    ? !was_stalled(before, stall)
			    : !responds && stall_is_wait(kind))
			json_array_remove(stalls, i);
	}
	return stalls;
}

static json_t *rank_to_json(const Wire__RankInfo *before, const Wire__RankInfo *now, uint32_t world,
			    uint64_t stall_ns)
{
	bool was_asked = now->n_peers;
	bool responds = !was_asked || before->report_fresh || now->report_fresh ||
			!waits_are_frozen(before, now);

	return json_pack("{s:o, s:o, s:o, s:b, s:b, s:o, s:o}", "rank", output_count(now->rank),
			 "node", node_name(), "pid", output_count_if(now->pid, now->pid),
			 "responds", responds, "moving", activity_of(before) != activity_of(now),
			 "host_calls", output_count_if(now->has_annex, now->exchanges), "stalls",
			 lasting_stalls(before, now, world, stall_ns, responds));
}

static json_t *gone_to_json(const Wire__JobInfo *job)
{
	json_t *gone = json_array();

	for (size_t rank = 0; rank < job->rank_states.len && rank < job->world; rank++)
		if (job->rank_states.data[rank] != EPD_RANK_ALIVE)
			json_array_append_new(
				gone,
				json_pack("{s:o, s:s, s:b}", "rank", output_count(rank), "state",
					  rank_state_name(job->rank_states.data[rank]), "first",
					  job->first_dead == rank + 1));
	return gone;
}

static json_t *job_to_json(const Wire__JobInfo *before, const Wire__JobInfo *now, uint64_t stall_ns)
{
	json_t *ranks = json_array();
	size_t earlier = 0;

	for (size_t i = 0; i < now->n_ranks; i++) {
		const Wire__RankInfo *rank = now->ranks[i], *then = rank;

		while (earlier < before->n_ranks && before->ranks[earlier]->rank <= rank->rank)
			then = before->ranks[earlier++];
		json_array_append_new(ranks, rank_to_json(then->rank == rank->rank ? then : rank,
							  rank, now->world, stall_ns));
	}
	return document_new(json_pack("{s:o, s:o, s:o, s:o, s:o}", "id", output_count(now->id),
				      "name", output_text(now->name), "key",
				      job_key_to_json(now->key), "uid", output_count(now->uid),
				      "world", output_count(now->world)),
			    ranks, gone_to_json(now));
}

/* Ranks that are still meeting are no job yet, and so have neither an id nor a key. */
static json_t *meeting_to_json(const Wire__Meeting *meeting, uint64_t stall_ns)
{
	json_t *ranks = json_array();

	for (size_t i = 0; i < meeting->n_arrived; i++)
		json_array_append_new(
			ranks,
			json_pack("{s:o, s:o, s:n, s:b, s:b, s:i, s:o}", "rank",
				  output_count(meeting->arrived[i]), "node", node_name(), "pid",
				  "responds", true, "moving", false, "host_calls", 0, "stalls",
				  meeting->age_ns < stall_ns
					  ? json_array()
					  : json_pack("[o]", stall_in_host_call(meeting->age_ns))));
	return document_new(json_pack("{s:n, s:o, s:n, s:o, s:o}", "id", "name",
				      output_text(meeting->name), "key", "uid",
				      output_count(meeting->uid), "world",
				      output_count(meeting->world)),
			    ranks, json_array());
}

static json_t *find_meeting(const struct invocation *invocation, const Wire__Listing *listing)
{
	for (size_t i = 0; i < listing->n_meetings; i++)
		if (!invocation->subject ||
		    !strcmp(invocation->subject, listing->meetings[i]->name))
			return meeting_to_json(listing->meetings[i], invocation->stall_ns);
	return NULL;
}

static int look(struct session *session, uint64_t id, const Wire__JobInfo **job)
{
	const Wire__Listing *listing;
	int status = session_list(session, WITH_REPORTS | WITH_UNSETTLED_QUEUES, id, &listing);

	if (status)
		return status;
	if (!listing->n_jobs)
		return fail(EPD_ERR_RANGE, "job %ju has just ended; see 'epctl events'",
			    (uintmax_t)id);
	*job = listing->jobs[0];
	return 0;
}

int evidence_gather(struct session *session, json_t *documents)
{
	const struct invocation *invocation = session->invocation;
	const Wire__JobInfo *job, *before, *now;
	const Wire__Listing *listing;
	int status = session_list(session, WITH_SURVEYS, 0, &listing);

	if (status)
		return status;
	status = filter_one_job(listing, invocation->subject, &job);
	if (status == EPD_ERR_RANGE &&
	    !json_array_append_new(documents, find_meeting(invocation, listing)))
		return 0;
	status = status ?: look(session, job->id, &before);
	if (status)
		return status;
	clock_sleep(BETWEEN_LOOKS_NS);
	status = look(session, job->id, &now);
	if (!status &&
	    json_array_append_new(documents, job_to_json(before, now, invocation->stall_ns)))
		return fail_no_memory();
	return status;
}
