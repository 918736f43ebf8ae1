/* `epctl explain`. */
#include <stdlib.h>

#include "tools/common/tool.h"
#include "tools/epctl/explain/case.h"
#include "tools/epctl/explain/evidence.h"

static bool is_absence(int status)
{
	return status == EPD_ERR_NO_DAEMON || status == EPD_ERR_RANGE;
}

/* With collected evidence, this may be a login node: one that has no daemon, or not this job. */
static int add_this_node(struct session *session, int opened, json_t *documents, bool *is_local)
{
	json_t *own = json_array();
	int status = opened ?: evidence_gather(session, own);

	*is_local = !status;
	if (!status)
		json_array_insert(documents, 0, json_array_get(own, 0));
	json_decref(own);
	if (!json_array_size(documents))
		return status;
	if (status && !is_absence(status))
		tool_say("this node is left out: %s", failure_text());
	return 0;
}

static int explain(struct session *session, int opened, json_t *documents)
{
	const struct invocation *invocation = session->invocation;
	struct job_case job_case = {0};
	json_t *verdict;
	bool is_local;
	int status = add_this_node(session, opened, documents, &is_local)
			     ?: case_merge(&job_case, documents, invocation->subject, is_local);

	if (!status) {
		verdict = case_judge(&job_case);
		session->is_unmet =
			invocation->check && json_is_true(json_object_get(verdict, "stuck"));
		status = session_print(session, verdict, case_print);
		json_decref(verdict);
	}
	free(job_case.ranks);
	return status;
}

int command_explain(const struct invocation *invocation)
{
	struct invocation settled = *invocation;
	json_t *documents = json_array();
	struct session session;
	int status = 0;

	for (uint32_t i = 0; i < invocation->n_files && !status; i++)
		status = evidence_collect(invocation->files[i], documents);
	if (status) {
		json_decref(documents);
		return tool_exit_code(status);
	}
	/* Or this node's only job would be taken, whichever that is. */
	if (!settled.subject && json_array_size(documents))
		settled.subject = json_string_value(json_object_get(
			json_object_get(json_array_get(documents, 0), "job"), "key"));
	status = explain(&session, session_open(&session, &settled), documents);
	json_decref(documents);
	return session_close(&session, status);
}
