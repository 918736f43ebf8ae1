/*
 * The backend for mlx5 NICs, with paths `direct` and `relay`. A parent domain's allocator makes
 * libmlx5 put each QP's SQ, CQ and doorbell records into the memory that the client maps. So
 * nothing here may post or poll through libmlx5, which would trust what it read there.
 */
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

#include <epd/proto/io.h>
#include <epd/proto/wqe.h>

#include "daemon/backend/verbs/domain.h"
#include "daemon/backend/verbs/errors.h"
#include "daemon/backend/verbs/ordering.h"
#include "proto/util/failure.h"

struct mlx5_domain {
	struct verbs_domain verbs; /* first */
	struct ibv_td *td;	   /* gives all the domain's QPs one doorbell register */
	struct ibv_pd *parent;
	uint64_t *doorbell;
	const struct queue *placing; /* whose memory the allocator gives out; NULL for libmlx5's */
	bool placing_cq;
};

struct mlx5_queue {
	struct rc_queue rc; /* first */
	uint64_t *doorbell;
};

/* The parent domain's allocator. libmlx5 does not zero this memory, but an arena's is fresh. */
static void *place(struct ibv_pd *pd, void *context, size_t size, size_t alignment, uint64_t type)
{
	const struct mlx5_domain *domain = context;
	const struct queue *queue = domain->placing;
	size_t room;
	void *memory;

	if (!queue)
		return IBV_ALLOCATOR_USE_DEFAULT;
	if (type == MLX5DV_RES_TYPE_DBR) {
		memory = (char *)queue->dbrec + (domain->placing_cq ? DBREC_LINE_BYTES : 0);
		room = DBREC_LINE_BYTES;
	} else {
		memory = domain->placing_cq ? queue->cq : queue->sq;
		room = page_round_up((size_t)queue->depth * EPD_BLOCK_BYTES);
	}
	if (size <= room && (!alignment || (uintptr_t)memory % alignment == 0))
		return memory;
	errno = EOPNOTSUPP;
	return NULL;
}

/* Does nothing, since the memory is unmapped with its arena. */
static void unplace(struct ibv_pd *pd, void *context, void *memory, uint64_t type)
{
}

/*
 * The CQ is as deep as the SQ, since every WQE may get a CQE. It ignores overruns, so nobody has
 * to update its consumer index.
 */
static int create_cq(struct mlx5_domain *domain, uint32_t depth, struct rc_queue *rc)
{
	struct ibv_cq_init_attr_ex wanted = {.cqe = depth - 1,
					     .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS |
							  IBV_CQ_INIT_ATTR_MASK_PD,
					     .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
					     .parent_domain = domain->parent};
	struct mlx5dv_cq found = {0};
	struct ibv_cq_ex *cq;
	int status;

	domain->placing_cq = true;
	cq = ibv_create_cq_ex(domain->verbs.base.context, &wanted);
	if (!cq)
		return verbs_failure(rc->nic->name, "ibv_create_cq_ex", errno);
	rc->cq = ibv_cq_ex_to_cq(cq);
	/* This also keeps libmlx5 from walking the ring when its QP is destroyed. */
	status = verbs_check(
		rc->nic->name, "mlx5dv_init_obj",
		mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {rc->cq, &found}}, MLX5DV_OBJ_CQ));
	if (!status && (found.cqe_size != EPD_BLOCK_BYTES || found.cqe_cnt != depth))
		return fail(EPD_ERR_NIC,
			    "%s made %u CQEs of %u bytes, not %u of %d; unset MLX5_CQE_SIZE",
			    rc->nic->name, found.cqe_cnt, found.cqe_size, depth, EPD_BLOCK_BYTES);
	return status;
}

/* Listing the send operations keeps each WQE to one block, and so the SQ to `depth` blocks. */
static int create_qp(struct mlx5_domain *domain, uint32_t depth, struct rc_queue *rc,
		     struct mlx5dv_qp *found)
{
	uint64_t atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	struct ibv_qp_init_attr_ex wanted = {
		.send_cq = rc->cq,
		.recv_cq = rc->cq,
		.cap = {.max_send_wr = depth, .max_send_sge = 1},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = domain->parent,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
				  (rc->nic->port.has_atomics ? atomics : 0)};
	/* Without this flag, small reads and atomics would leave their results in the CQE. */
	struct mlx5dv_qp_init_attr own = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
					  .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};

	domain->placing_cq = false;
	rc->qp = mlx5dv_create_qp(domain->verbs.base.context, &wanted, &own);
	if (!rc->qp)
		return verbs_failure(rc->nic->name, "mlx5dv_create_qp", errno);
	*found = (struct mlx5dv_qp){.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET};
	return verbs_check(
		rc->nic->name, "mlx5dv_init_obj",
		mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {rc->qp, found}}, MLX5DV_OBJ_QP));
}

/*
 * Creates the CQ and the QP, in libmlx5's memory if `queue` has no rings. rc_queue_destroy must
 * follow, even on failure.
 */
static int create_pair(struct mlx5_domain *domain, struct queue *queue, struct mlx5dv_qp *found)
{
	struct mlx5_queue *own = queue->driver;

	*own = (struct mlx5_queue){.rc.nic = domain->verbs.base.nic, .doorbell = domain->doorbell};
	domain->placing = queue->sq ? queue : NULL;
	TRY(create_cq(domain, queue->depth, &own->rc));
	return create_qp(domain, queue->depth, &own->rc, found);
}

static int mlx5_queue_create(struct domain *base, struct queue *queue)
{
	struct mlx5_domain *domain = (struct mlx5_domain *)base;
	struct mlx5dv_qp found = {0};
	int status;

	queue->driver = malloc(sizeof(struct mlx5_queue));
	if (!queue->driver)
		return fail_no_memory();
	status = create_pair(domain, queue, &found);
	if (!status && (found.sq.buf != queue->sq || found.sq.wqe_cnt != queue->depth ||
			(void *)found.dbrec != queue->dbrec || found.bf.reg != domain->doorbell))
		status = fail(EPD_ERR_NIC,
			      "libmlx5 did not lay out a queue on %s as asked; start epd with "
			      "--backend verbs",
			      base->nic->name);
	if (!status)
		status = rc_queue_start(queue);
	if (status)
		rc_queue_destroy(queue);
	return status;
}

/*
 * Finds the domain's doorbell register with a temporary QP. libmlx5 reveals it only through a QP,
 * and a client tries to map the UAR page before it has queues.
 */
static int find_doorbell(struct mlx5_domain *domain)
{
	struct queue probe = {.depth = EPD_MIN_DEPTH, .driver = malloc(sizeof(struct mlx5_queue))};
	struct mlx5dv_qp found = {0};
	int status;

	if (!probe.driver)
		return fail_no_memory();
	status = create_pair(domain, &probe, &found);
	domain->doorbell = found.bf.reg;
	domain->verbs.base.uar_offset = (uint64_t)found.uar_mmap_offset;
	domain->verbs.base.bf_offset = (uint32_t)((uintptr_t)found.bf.reg % page_round_up(1));
	rc_queue_destroy(&probe);
	return status;
}

static int create_parent(struct mlx5_domain *domain)
{
	const struct domain *base = &domain->verbs.base;
	struct ibv_parent_domain_init_attr wanted = {
		.pd = domain->verbs.pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = place,
		.free = unplace,
		.pd_context = domain};

	wanted.td = domain->td = ibv_alloc_td(base->context, &(struct ibv_td_init_attr){0});
	/*
	 * Before version 60, libmlx5 has no thread domains on a host without write combining. There
	 * it gives all the QPs of a context one uncached register, and each domain has its own
	 * context.
	 */
	if (!domain->td && errno != EOPNOTSUPP)
		return verbs_failure(base->nic->name, "ibv_alloc_td", errno);
	domain->parent = ibv_alloc_parent_domain(base->context, &wanted);
	return verbs_check_object(base->nic->name, "ibv_alloc_parent_domain", domain->parent);
}

static void mlx5_domain_close(struct domain *base)
{
	struct mlx5_domain *domain = (struct mlx5_domain *)base;

	if (domain->parent)
		ibv_dealloc_pd(domain->parent);
	if (domain->td)
		ibv_dealloc_td(domain->td);
	verbs_domain_deinit(&domain->verbs);
	free(domain);
}

static int mlx5_domain_open(struct nic *nic, struct domain **out)
{
	struct mlx5_domain *domain = calloc(1, sizeof(*domain));
	int status;

	if (!domain)
		return fail_no_memory();
	status = verbs_domain_init(&domain->verbs, nic);
	if (!status)
		status = create_parent(domain);
	if (!status)
		status = find_doorbell(domain);
	if (status)
		mlx5_domain_close(&domain->verbs.base);
	else
		*out = &domain->verbs.base;
	return status;
}

/* A hardware ring starts at its first slot. */
static int mlx5_nic_open(struct nic *nic)
{
	nic->first_index = 0;
	return 0;
}

/*
 * Path `relay`: writes the doorbell record and rings for the client. A doorbell holds only the QPN
 * and the index, so the SQ is never read here.
 */
static bool relay_progress(struct queue *queue, uint64_t db_index)
{
	const struct mlx5_queue *own = queue->driver;
	struct engine_counters *counters = &own->rc.nic->counters;

	shared_store(queue->dbrec, epd_doorbell_record(db_index));
	epd_cpu_io_store(own->doorbell, epd_wqe_position(db_index, queue->qpn));
	counters->wqes += db_index - queue->cons_index;
	counters->doorbells++;
	queue->next_cqe = db_index;
	shared_store(&queue->cons_index, db_index);
	return true;
}

const struct backend mlx5_backend = {
	.name = "mlx5",
	.path = EPD_PATH_RELAY,
	.nic_owns_rings = true,
	.nic_open = mlx5_nic_open,
	.domain_open = mlx5_domain_open,
	.domain_close = mlx5_domain_close,
	.memory_register = verbs_memory_register,
	.memory_deregister = verbs_memory_deregister,
	.queue_create = mlx5_queue_create,
	.queue_connect = ordering_connect_and_query,
	.queue_close = rc_queue_close,
	.queue_destroy = rc_queue_destroy,
	.progress = relay_progress,
};
