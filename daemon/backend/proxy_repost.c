/*
 * Reposts a client's WQEs in batches, and turns the NIC's completions into CQEs. The engine checks
 * each WQE's form; keys and bounds are the NIC's to check, in the client's own protection domain.
 */
#include "daemon/backend/proxy.h"
#include "daemon/completions.h"
#include "daemon/log.h"

enum {
	BATCH = 64,
	REAPED_AT_ONCE = 16,
};

struct batch {
	uint32_t count;
	uint64_t unsignaled_bytes;
	struct ibv_send_wr requests[BATCH];
	struct ibv_sge buffers[BATCH];
	struct epd_wqe copies[BATCH]; /* inline payloads are sent from these */
};

static uint32_t syndrome_of(enum ibv_wc_status status)
{
	static const uint8_t syndromes[] = {
		[IBV_WC_LOC_LEN_ERR] = EPD_SYNDROME_LOCAL_LENGTH,
		[IBV_WC_LOC_PROT_ERR] = EPD_SYNDROME_LOCAL_PROTECTION,
		[IBV_WC_WR_FLUSH_ERR] = EPD_SYNDROME_FLUSHED,
		[IBV_WC_BAD_RESP_ERR] = EPD_SYNDROME_BAD_RESPONSE,
		[IBV_WC_LOC_ACCESS_ERR] = EPD_SYNDROME_LOCAL_ACCESS,
		[IBV_WC_REM_INV_REQ_ERR] = EPD_SYNDROME_INVALID_REQUEST,
		[IBV_WC_REM_ACCESS_ERR] = EPD_SYNDROME_REMOTE_ACCESS,
		[IBV_WC_REM_OP_ERR] = EPD_SYNDROME_REMOTE_OPERATION,
		[IBV_WC_RETRY_EXC_ERR] = EPD_SYNDROME_RETRIES_EXCEEDED,
		[IBV_WC_RNR_RETRY_EXC_ERR] = EPD_SYNDROME_RNR_EXCEEDED,
		[IBV_WC_REM_ABORT_ERR] = EPD_SYNDROME_ABORTED,
	};

	return (status < sizeof(syndromes) ? syndromes[status] : 0) ?: EPD_SYNDROME_QP_OPERATION;
}

/* The first WQE that has no CQE yet gets `syndrome`, and all after it are flushed. */
static void give_up(struct proxy_queue *proxy, uint32_t syndrome)
{
	proxy->refusal = syndrome;
	proxy->reaped = proxy->posted;
}

static void give_up_after_call(struct proxy_queue *proxy, const char *call, int error)
{
	errno = error;
	log_warning("%s on %s failed: %m; see the kernel's log", call, proxy->rc.nic->name);
	give_up(proxy, EPD_SYNDROME_QP_OPERATION);
}

static void retire_until(struct queue *queue, struct proxy_queue *proxy, uint64_t end)
{
	for (; proxy->reaped < end; proxy->reaped++) {
		const struct request *request =
			&proxy->requests[proxy->reaped & (proxy->slots - 1)];

		proxy->bytes_in_flight -= request->length;
		queue_count(&queue->bytes, request->length);
		if (request->blocks) {
			queue_complete(queue, request->opcode, request->blocks, request->signaled,
				       0);
			proxy->rc.nic->counters.wqes++;
		}
	}
}

/* A completion also stands for the unsignaled requests before it. */
static void reap(struct queue *queue, struct proxy_queue *proxy)
{
	struct ibv_wc completions[REAPED_AT_ONCE];
	int count = ibv_poll_cq(proxy->rc.cq, REAPED_AT_ONCE, completions);

	if (count < 0)
		give_up_after_call(proxy, "ibv_poll_cq", EIO);
	for (int i = 0; i < count && proxy->reaped != proxy->posted; i++) {
		bool good = completions[i].status == IBV_WC_SUCCESS;

		retire_until(queue, proxy, completions[i].wr_id + good);
		if (!good)
			give_up(proxy, syndrome_of(completions[i].status));
	}
}

/* What ibv_post_send might refuse, which would fail the good WQEs of its batch too. */
static uint32_t check_limits(const struct proxy_queue *proxy, const struct work *work)
{
	if (work->is_inline && work->length > EPD_INLINE_IN_BLOCK)
		return EPD_SYNDROME_LOCAL_LENGTH;
	if (!work_is_atomic(work))
		return 0;
	if (!proxy->rc.nic->port.has_atomics)
		return EPD_SYNDROME_QP_OPERATION;
	return work->remote.offset % sizeof(uint64_t) ? EPD_SYNDROME_INVALID_REQUEST : 0;
}

/* Verbs has no NOP, but an empty write needs no key and keeps its place in the order. */
static void describe_operation(struct ibv_send_wr *request, const struct work *work, uint64_t done)
{
	bool adds = work->opcode == EPD_OP_FETCH_ADD;

	if (work_is_atomic(work)) {
		request->opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
		request->wr.atomic.remote_addr = work->remote.offset;
		request->wr.atomic.rkey = work->remote.key;
		request->wr.atomic.compare_add = adds ? work->operand : work->compare;
		request->wr.atomic.swap = work->operand;
	} else {
		request->opcode =
			work->opcode == EPD_OP_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
		request->wr.rdma.remote_addr = work->remote.offset + done;
		request->wr.rdma.rkey = work->remote.key;
	}
}

static void add_piece(struct proxy_queue *proxy, struct batch *batch, uint32_t length)
{
	const struct work *work = &proxy->work;
	uint32_t at = batch->count++;
	struct ibv_send_wr *request = &batch->requests[at];
	uint64_t done = proxy->work_done;
	bool is_last = done + length == work->length;

	batch->buffers[at] =
		(struct ibv_sge){work->is_inline ? (uintptr_t)&batch->copies[at] + EPD_INLINE_OFFSET
						 : work->local.offset + done,
				 length, work->local.key};
	request->wr_id = proxy->posted;
	request->next = request + 1;
	request->sg_list = &batch->buffers[at];
	request->num_sge = length != 0;
	request->send_flags = (work->is_inline && length ? IBV_SEND_INLINE : 0) |
			      (work->fenced ? IBV_SEND_FENCE : 0);
	request->imm_data = 0;
	describe_operation(request, work, done);
	batch->unsignaled_bytes += length;
	if (batch->unsignaled_bytes >= proxy->max_piece) {
		request->send_flags |= IBV_SEND_SIGNALED;
		batch->unsignaled_bytes = 0;
	}
	proxy->requests[proxy->posted++ & (proxy->slots - 1)] = (struct request){
		length, (uint8_t)work->opcode, is_last ? (uint8_t)work->blocks : 0, work->signaled};
	proxy->bytes_in_flight += length;
	proxy->work_done = is_last ? 0 : done + length;
	proxy->fetched += is_last ? work->blocks : 0;
}

/* False if the next WQE is refused, or must wait for bytes in flight to complete. */
static bool add_next(const struct queue *queue, struct proxy_queue *proxy, struct batch *batch,
		     uint64_t rung)
{
	struct epd_wqe *copy = &batch->copies[batch->count];
	uint64_t length;

	if (!proxy->work_done) {
		wqe_copy_block(queue, proxy->fetched, copy);
		proxy->refusal = wqe_decode(queue, copy, proxy->fetched, rung, &proxy->work)
					 ?: check_limits(proxy, &proxy->work);
	}
	length = proxy->work.length - proxy->work_done;
	length = length < proxy->max_piece ? length : proxy->max_piece;
	if (proxy->refusal || length > proxy->max_bytes_in_flight - proxy->bytes_in_flight)
		return false;
	add_piece(proxy, batch, (uint32_t)length);
	return true;
}

static void repost(const struct queue *queue, struct proxy_queue *proxy, uint64_t rung)
{
	uint64_t prefetched = proxy->fetched;
	struct ibv_send_wr *last, *refused;
	struct batch batch;
	int error;

	batch.count = 0;
	batch.unsignaled_bytes = 0;
	while (batch.count < BATCH && proxy->fetched != rung &&
	       proxy->posted - proxy->reaped < proxy->slots) {
		for (; prefetched != rung && prefetched < proxy->fetched + PREFETCH_SLOTS;
		     prefetched++)
			wqe_prefetch(queue, prefetched);
		if (!add_next(queue, proxy, &batch, rung))
			break;
	}
	if (!batch.count)
		return;
	last = &batch.requests[batch.count - 1];
	last->next = NULL;
	last->send_flags |= IBV_SEND_SIGNALED;
	error = ibv_post_send(proxy->rc.qp, batch.requests, &refused);
	proxy->rc.nic->counters.doorbells++;
	if (error)
		give_up_after_call(proxy, "ibv_post_send", error);
}

static void fail_wqes(struct queue *queue, struct proxy_queue *proxy, uint64_t rung)
{
	for (int n = 0; n < BATCH && queue->consumed != rung; n++) {
		struct epd_wqe copy;
		struct work work;

		wqe_copy_block(queue, queue->consumed, &copy);
		(void)wqe_decode(queue, &copy, queue->consumed, rung, &work);
		queue_complete(queue, work.opcode, work.blocks, true,
			       queue->syndrome ? EPD_SYNDROME_FLUSHED : proxy->refusal);
		proxy->rc.nic->counters.wqes++;
	}
	proxy->fetched = queue->consumed;
}

bool proxy_progress(struct queue *queue, uint64_t rung)
{
	struct proxy_queue *proxy = queue->driver;

	/* The index has gone back behind what is posted already. */
	if (rung - queue->consumed < proxy->fetched - queue->consumed) {
		queue_break(queue);
		return true;
	}
	if (proxy->reaped != proxy->posted)
		reap(queue, proxy);
	if (!proxy->refusal)
		repost(queue, proxy, rung);
	if (proxy->refusal && proxy->reaped == proxy->posted)
		fail_wqes(queue, proxy, rung);
	return queue->consumed == rung;
}
