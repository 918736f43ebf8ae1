#include "tools/epctl/explain/case.h"

#include <stdlib.h>
#include <string.h>

#include "tools/common/tool.h"
#include "tools/epctl/explain/evidence.h"
#include "tools/epctl/filter.h"

const char *rank_state_name(uint64_t state)
{
	static const char *const names[] = {"alive", "left", "died", "unreachable", "cut_off"};

	return state <= EPD_RANK_CUT_OFF ? names[state] : "unknown";
}

static enum epd_rank_state rank_state_named(const char *name)
{
	enum epd_rank_state state = EPD_RANK_CUT_OFF;

	while (state && strcmp(name, rank_state_name(state)) != 0)
		state--;
	return state;
}

static int check_rank_number(const json_t *number, uintmax_t world, const char *what)
{
	if (!json_is_integer(number) || (uintmax_t)json_integer_value(number) >= world)
		return fail(EPD_ERR_INVALID, "%s is not one of the job's %ju ranks", what, world);
	return 0;
}

static int check_stalls(const json_t *stalls, uintmax_t world)
{
	const json_t *stall;
	size_t i;

	if (!json_is_array(stalls) || json_array_size(stalls) > MAX_STALLS)
		return fail(EPD_ERR_INVALID, "a rank's \"stalls\" is no list of at most %d",
			    MAX_STALLS);
	json_array_foreach (stalls, i, stall) {
		const json_t *peer = json_object_get(stall, "peer");

		if (!stall_kind_of(stall))
			return fail(EPD_ERR_INVALID, "there is no kind of stall '%.64s'",
				    field_text(stall, "kind"));
		if (!json_is_null(peer) && check_rank_number(peer, world, "a stall's \"peer\""))
			return EPD_ERR_INVALID;
	}
	return 0;
}

static int check_lists(const json_t *document, uintmax_t world)
{
	const json_t *each;
	int status = 0;
	size_t i;

	json_array_foreach (json_object_get(document, "ranks"), i, each)
		status = status ?: check_rank_number(json_object_get(each, "rank"), world, "a \"rank\"")
					 ?: check_stalls(json_object_get(each, "stalls"), world);
	json_array_foreach (json_object_get(document, "gone"), i, each) {
		status = status
				 ?: check_rank_number(json_object_get(each, "rank"), world,
						      "a \"rank\" that has gone");
		if (!status && !rank_state_named(field_text(each, "state")))
			return fail(EPD_ERR_INVALID, "there is no state '%.64s'",
				    field_text(each, "state"));
	}
	return status;
}

static int check_document(const json_t *document)
{
	uintmax_t world = field_count(json_object_get(document, "job"), "world");

	if (!field_count(document, "format") || !json_is_array(json_object_get(document, "ranks")))
		return fail(EPD_ERR_INVALID, "it is not what 'epctl explain --json' prints");
	if (field_count(document, "format") != EVIDENCE_FORMAT)
		return fail(EPD_ERR_INVALID, "it has format %ju, and this epctl reads %d",
			    field_count(document, "format"), EVIDENCE_FORMAT);
	if (!world || world > EPD_MAX_RANKS)
		return fail(EPD_ERR_INVALID, "its job's \"world\" is not from 1 to %d",
			    EPD_MAX_RANKS);
	return check_lists(document, world);
}

/* Ids differ from node to node, and names can repeat. */
static bool is_same_job(const json_t *one, const json_t *other)
{
	return !strcmp(field_text(one, "key"), field_text(other, "key")) &&
	       field_count(one, "world") == field_count(other, "world");
}

static int choose_job(struct job_case *job_case, const json_t *documents, const char *word)
{
	const json_t *document;
	size_t i;

	json_array_foreach (documents, i, document) {
		json_t *job = json_object_get(document, "job");

		if (word && !job_is_called(word, field_text(job, "name"), field_count(job, "id"),
					   (uint32_t)strtoul(field_text(job, "key"), NULL, 16)))
			continue;
		if (job_case->job && !is_same_job(job_case->job, job))
			return fail(EPD_ERR_INVALID,
				    "several jobs fit; name one by its key: %.16s or %.16s",
				    field_text(job_case->job, "key"), field_text(job, "key"));
		job_case->job = job_case->job ?: job;
	}
	return job_case->job ? 0
			     : fail(EPD_ERR_RANGE,
				    "neither this node nor what was collected has a job '%.128s'",
				    word ?: "");
}

/* What comes first holds, except that an end is later news than a rank that is there or silent. */
static void add_document(struct job_case *job_case, const json_t *document)
{
	json_t *each;
	size_t i;

	json_array_foreach (json_object_get(document, "ranks"), i, each) {
		struct witness *witness = &job_case->ranks[field_count(each, "rank")];

		witness->evidence = witness->evidence ?: each;
	}
	json_array_foreach (json_object_get(document, "gone"), i, each) {
		struct witness *witness = &job_case->ranks[field_count(each, "rank")];

		if (witness->gone && witness->state != EPD_RANK_UNREACHABLE)
			continue;
		witness->gone = each;
		witness->state = rank_state_named(field_text(each, "state"));
	}
}

int case_merge(struct job_case *job_case, const json_t *documents, const char *word, bool is_local)
{
	const json_t *document;
	size_t i, others = 0;
	int status;

	*job_case = (struct job_case){
		is_local ? json_object_get(json_array_get(documents, 0), "job") : NULL};
	json_array_foreach (documents, i, document)
		if (check_document(document))
			return fail(EPD_ERR_INVALID, "collected document %zu cannot be used: %s",
				    i + !is_local, failure_text());
	status = is_local ? 0 : choose_job(job_case, documents, word);
	if (status)
		return status;
	job_case->world = (int)field_count(job_case->job, "world");
	job_case->ranks = calloc((size_t)job_case->world, sizeof(*job_case->ranks));
	if (!job_case->ranks)
		return fail_no_memory();
	json_array_foreach (documents, i, document)
		if (is_same_job(job_case->job, json_object_get(document, "job")))
			add_document(job_case, document);
		else
			others++;
	if (others)
		tool_say("documents about other jobs are left out: %zu. An id holds on one node "
			 "only; the "
			 "key, %.16s, holds on all",
			 others, field_text(job_case->job, "key"));
	return 0;
}
