/* The operations by which one rank of a node sets up its job's control QPs to the other nodes. */
#include "daemon/job/heartbeat.h"
#include "daemon/server/handlers.h"
#include "proto/util/failure.h"

static int check_no_control_qps(const struct job *job)
{
	return job->control_qps ? fail(EPD_ERR_INVALID, "this job has its control QPs already") : 0;
}

static int open_check(struct operation *operation)
{
	struct rank *rank = operation->rank;

	if (rank->base.daemon->backend == &soft_backend)
		return fail(EPD_ERR_UNSUPPORTED, "backend soft reaches no other node");
	if (rank->has_opened_control_qps)
		return fail(EPD_ERR_INVALID, "a rank opens control QPs once");
	rank->has_opened_control_qps = true;
	TRY(check_no_control_qps(rank->base.job));
	return control_qps_new(rank->base.tenant, operation->request.message->open_control_qps,
			       rank->base.job->world, &operation->control_qps);
}

static int open_work(struct operation *operation)
{
	return control_qps_open(operation->control_qps);
}

static int open_publish(struct operation *operation)
{
	operation->rank->control_qps = operation->control_qps;
	operation->control_qps = NULL;
	return 0;
}

static void open_answer(struct operation *operation)
{
	const struct rank *rank = operation->rank;
	uint32_t nodes = rank->control_qps->mailbox.n_nodes;
	struct control_qp_addr *ends = calloc(nodes, sizeof(*ends));
	Wire__ControlQpsOpened reply = WIRE__CONTROL_QPS_OPENED__INIT;

	if (!ends) {
		client_reply_status(rank->base.client, fail_no_memory());
		return;
	}
	for (uint32_t node = 0; node < nodes; node++)
		ends[node] = control_qps_own_addr(rank->control_qps, node);
	reply.ends = (ProtobufCBinaryData){nodes * sizeof(*ends), (uint8_t *)ends};
	client_reply(rank->base.client, &PACKET_OF(CONTROL_QPS_OPENED, control_qps_opened, &reply),
		     NULL, 0);
	free(ends);
}

const struct operation_kind open_control_qps_operation = {open_check, open_work, open_publish,
							  open_answer};

static int connect_check(struct operation *operation)
{
	struct rank *rank = operation->rank;
	struct control_qps *of_job = rank->base.job->control_qps;

	if (rank->control_qps) {
		operation->control_qps = rank->control_qps;
		rank->control_qps = NULL;
	} else if (of_job && of_job->n_unconnected && of_job->holders == 1) {
		operation->control_qps = of_job;
		of_job->holders++;
	} else {
		return fail(EPD_ERR_INVALID, "this rank has no control QPs to connect");
	}
	for (uint32_t n = 0; n < rank->base.daemon->n_nics; n++)
		operation->control_qps->ports[n] = rank->base.daemon->nics[n]->port.state;
	return 0;
}

static int connect_work(struct operation *operation)
{
	return control_qps_connect(operation->control_qps,
				   operation->request.message->connect_control_qps);
}

static int connect_publish(struct operation *operation)
{
	struct job *job = operation->rank->base.job;

	control_qps_mark_connected(operation->control_qps,
				   operation->request.message->connect_control_qps);
	if (!job || job->control_qps == operation->control_qps)
		return 0;
	TRY(check_no_control_qps(job));
	heartbeat_attach(operation->control_qps, job);
	operation->control_qps = NULL;
	return 0;
}

const struct operation_kind connect_control_qps_operation = {connect_check, connect_work,
							     connect_publish};
