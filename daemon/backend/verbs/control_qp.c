#include "daemon/backend/verbs/control_qp.h"

#include <stdlib.h>

#include "proto/util/failure.h"

enum {
	DEPTH = 64
};

int control_qp_create(struct control_qp *queue, struct domain *domain, uint32_t peer)
{
	struct rc_queue *rc = calloc(1, sizeof(*rc));

	*queue = (struct control_qp){.base = {.peer = peer, .driver = rc}};
	if (!rc)
		return fail_no_memory();
	TRY(rc_queue_create_plain(rc, domain, DEPTH));
	return rc_queue_start(&queue->base);
}

void control_qp_destroy(struct control_qp *queue)
{
	if (queue->base.driver)
		rc_queue_destroy(&queue->base);
}

static bool post_write(struct control_qp *queue, uint64_t offset, uint32_t rkey,
		       struct ibv_sge source, unsigned flags)
{
	const struct rc_queue *rc = queue->base.driver;
	struct ibv_send_wr *refused, request = {.sg_list = &source,
						.num_sge = 1,
						.opcode = IBV_WR_RDMA_WRITE,
						.send_flags = flags | IBV_SEND_SIGNALED,
						.wr.rdma = {offset, rkey}};

	if (queue->has_failed || queue->in_flight == DEPTH)
		return false;
	queue->has_failed = ibv_post_send(rc->qp, &request, &refused) != 0;
	queue->in_flight += !queue->has_failed;
	return !queue->has_failed;
}

bool control_qp_write(struct control_qp *queue, uint64_t offset, uint32_t rkey, uint64_t word)
{
	return post_write(queue, offset, rkey, (struct ibv_sge){(uintptr_t)&word, sizeof(word)},
			  IBV_SEND_INLINE);
}

bool control_qp_write_from(struct control_qp *queue, uint64_t offset, uint32_t rkey,
			   struct ibv_sge source)
{
	return post_write(queue, offset, rkey, source, 0);
}

void control_qp_reap(struct control_qp *queue)
{
	const struct rc_queue *rc = queue->base.driver;
	struct ibv_wc completions[DEPTH];
	int count = queue->in_flight ? ibv_poll_cq(rc->cq, DEPTH, completions) : 0;

	queue->has_failed |= count < 0;
	for (int i = 0; i < count; i++) {
		queue->in_flight--;
		queue->completed++;
		queue->has_failed |= completions[i].status != IBV_WC_SUCCESS;
		queue->has_worked |= completions[i].status == IBV_WC_SUCCESS;
	}
}
