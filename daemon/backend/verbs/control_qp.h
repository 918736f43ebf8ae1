/* An RC QP of the daemon's own, on which it writes to another node. */
#ifndef EPD_DAEMON_BACKEND_VERBS_CONTROL_QP_H
#define EPD_DAEMON_BACKEND_VERBS_CONTROL_QP_H

#include "daemon/backend/verbs/rc.h"

struct control_qp {
	struct queue base; /* for rc_queue_connect */
	uint64_t completed;
	uint32_t in_flight;
	bool has_failed;
	bool has_worked; /* some write has succeeded */
};

/* Both may block. `peer` names the other end in errors. A zeroed QP may be destroyed. */
int control_qp_create(struct control_qp *queue, struct domain *domain, uint32_t peer);
void control_qp_destroy(struct control_qp *queue);

/* Both return false if the queue is full, or has failed. */
bool control_qp_write(struct control_qp *queue, uint64_t offset, uint32_t rkey, uint64_t word);
bool control_qp_write_from(struct control_qp *queue, uint64_t offset, uint32_t rkey,
			   struct ibv_sge source);
void control_qp_reap(struct control_qp *queue);

#endif
