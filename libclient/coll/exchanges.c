#include "libclient/coll/exchanges.h"

#include <stdio.h>
#include <sys/param.h>

#include "libclient/coll/arguments.h"
#include "libclient/coll/rails.h"
#include "proto/util/memfd.h"

enum {
	WIDE_BYTES = 16,
	BLOCK_BYTES = 16 << 10, /* of a message, that are worth one more block */
};

static bool is_inline(const struct epd_coll *coll, uint64_t bytes)
{
	return bytes <= EPD_COLL_INLINE_BYTES(&coll->view);
}

static uint32_t most_blocks(const struct coll_call *call)
{
	return MIN(call->args.blocks ?: UINT32_MAX, call->coll->blocks);
}

/* `bytes` is the longest message of any rank, so that all choose the same. */
static uint32_t blocks_for(const struct coll_call *call, uint64_t bytes)
{
	return (uint32_t)MIN(most_blocks(call), howmany(bytes, BLOCK_BYTES)) ?: 1;
}

static int launch(const struct coll_call *call, const struct epd_kernel *kernel, uint32_t blocks,
		  uint32_t threads, const void *args, size_t args_size)
{
	return epd_launch_on(call->coll->workspace.job, call->stream, kernel, blocks, threads, args,
			     args_size);
}

/* After the exchanges of a call or a chunk, unless a failure stops the stream. */
static int fill_if_failed(const struct coll_call *call, struct epd_coll_side recv)
{
	const struct epd_coll_args *given = &call->args;
	const struct epd_coll *coll = call->coll;
	uint64_t unit = EPD_TYPE_BYTES(given->type);
	struct epd_coll_fill_args args = {
		coll->view.state,	 recv,
		given->row_count * unit, given->row_stride * unit,
		given->recv_scales,	 given->scale_bytes * coll->view.world};

	return workspace_needs_fill(&coll->workspace, false)
		       ? launch(call, coll->kernels.fill, 1, coll->threads, &args, sizeof(args))
		       : 0;
}

static bool has_whole_wides(const struct epd_coll_exchange *exchange)
{
	const struct epd_coll_side *send = &exchange->send;

	return !(((uintptr_t)send->data | (uintptr_t)exchange->recv.data | send->bytes) %
		 WIDE_BYTES);
}

static bool has_fast_path(const struct coll_call *call, const struct epd_coll_exchange *exchange)
{
	const struct epd_coll *coll = call->coll;

	if (coll->has_queues || exchange->follows)
		return false;
	if (call->op == EPD_COLL_ALLTOALL || call->op == EPD_COLL_ALLGATHER)
		return is_inline(coll, exchange->send.bytes);
	/* The shards of a long all-reduce may be inline, but differ in length. */
	return exchange->sums && coll_sums_floats(&call->args) && !call->args.row_count &&
	       has_whole_wides(exchange) &&
	       is_inline(coll, call->args.count * EPD_TYPE_BYTES(call->args.type));
}

static struct epd_coll_fast_args fast_path_args(const struct epd_coll *coll,
						const struct epd_coll_exchange *exchange)
{
	const struct epd_coll_view *view = &coll->view;
	const struct epd_coll_side *send = &exchange->send;
	uint32_t wides = has_whole_wides(exchange) ? (uint32_t)send->bytes / WIDE_BYTES : 0;

	return (struct epd_coll_fast_args){view->world,
					   view->rank,
					   view->state,
					   view->peers,
					   send->data,
					   exchange->recv.data,
					   view->heap,
					   (uint64_t)(view->headers - view->heap),
					   view->header_stride,
					   (uint32_t)send->bytes,
					   (uint32_t)send->stride,
					   MIN(wides, EPD_COLL_PRELOAD_WIDES * coll->wave_size),
					   exchange->params};
}

static struct epd_coll_kernel_args kernel_args(struct coll_call *call, uint32_t blocks,
					       struct epd_coll_exchange exchange)
{
	const struct epd_coll_args *given = &call->args;
	uint64_t unit = EPD_TYPE_BYTES(given->type);

	exchange.params = (struct epd_coll_params){
		given->count,
		(uint32_t)given->scale_bytes,
		(uint8_t)call->op,
		(uint8_t)given->type,
		(uint8_t)(given->reduction | (given->average ? EPD_COLL_AVERAGES : 0)),
		(uint8_t)blocks};
	exchange.follows = call->begun;
	call->begun = true;
	return (struct epd_coll_kernel_args){.view = call->coll->view,
					     exchange,
					     given->row_count * unit,
					     given->row_stride * unit};
}

static int exchange_directly(struct coll_call *call, uint64_t longest,
			     struct epd_coll_exchange exchange)
{
	const struct epd_coll *coll = call->coll;
	uint32_t blocks = blocks_for(call, longest), threads = coll->threads;
	struct epd_coll_kernel_args args = kernel_args(call, blocks, exchange);

	if (has_fast_path(call, &args.exchange))
		args.fast = fast_path_args(coll, &args.exchange);
	/* Inline messages need a wave for each peer, and a fast sum a thread for each 16 bytes. */
	if (is_inline(coll, longest)) {
		uint32_t summing = exchange.sums ? args.fast.bytes / WIDE_BYTES : 0;

		threads = MIN(threads, MAX(coll->view.world, howmany(summing, coll->wave_size)) *
					       coll->wave_size);
	}
	return launch(call, exchange.sums ? coll->kernels.reduce : coll->kernels.move, blocks,
		      threads, &args, sizeof(args));
}

static struct coll_node_plan plan_of(const struct coll_call *call, enum coll_pattern pattern,
				     uint64_t longest, uint32_t *blocks)
{
	uint32_t growth = coll_sums_floats(&call->args)
				  ? (uint32_t)sizeof(float) / EPD_TYPE_BYTES(call->args.type)
				  : 1;

	return coll_rails_plan(&call->coll->layout, &call->coll->view, pattern, growth, longest,
			       blocks);
}

static bool is_inline_by_node(const struct coll_call *call, enum coll_pattern pattern,
			      uint64_t longest)
{
	uint32_t blocks = 1;

	return plan_of(call, pattern, longest, &blocks).is_inline;
}

/*
 * An all-to-all has as many bytes on the network either way, so only a short one gains from fewer
 * puts. One that asks for a single block may answer a call inside a kernel, which goes directly.
 */
static bool goes_by_node(const struct coll_call *call, enum coll_pattern pattern, uint64_t longest)
{
	const struct epd_coll *coll = call->coll;

	if (!coll->layout.nodes)
		return false;
	if (pattern != COLL_SCATTER || coll->layout.rails_only)
		return true;
	return call->op == EPD_COLL_ALLTOALL && call->args.blocks != 1 &&
	       !coll->asked_for_one_block && is_inline_by_node(call, pattern, longest);
}

static int exchange_by_node(struct coll_call *call, enum coll_pattern pattern, uint64_t longest,
			    struct epd_coll_exchange exchange)
{
	const struct epd_coll *coll = call->coll;
	struct coll_node_args args = {.layout = coll->layout};
	uint32_t blocks = most_blocks(call);

	args.plan = plan_of(call, pattern, longest, &blocks);
	args.kernel = kernel_args(call, blocks, exchange);
	args.kernel.exchange.params.flags |= EPD_COLL_BY_NODE;
	return launch(call, exchange.sums ? coll->kernels.node_reduce : coll->kernels.node_move,
		      blocks, coll->threads, &args, sizeof(args));
}

static int exchange(struct coll_call *call, enum coll_pattern pattern, uint64_t longest,
		    struct epd_coll_side send, struct epd_coll_side recv)
{
	struct epd_coll_exchange made = {.send = send, recv, pattern >= COLL_REDUCE};

	return goes_by_node(call, pattern, longest) ? exchange_by_node(call, pattern, longest, made)
						    : exchange_directly(call, longest, made);
}

/* A side on which every peer has the same bytes. */
static struct epd_coll_side whole(const void *data, uint64_t bytes)
{
	return (struct epd_coll_side){(char *)data, bytes, bytes};
}

/* A side on which each peer has `bytes` of its own. */
static struct epd_coll_side parts(const struct coll_call *call, const void *data, uint64_t bytes)
{
	return (struct epd_coll_side){(char *)data, bytes * call->coll->view.world, bytes, bytes};
}

static int refuse(const struct coll_call *call, int status)
{
	struct coll_call refusal = {call->coll, call->stream, EPD_COLL_REFUSED};
	char reason[FAILURE_TEXT_BYTES];

	snprintf(reason, sizeof(reason), "%s", failure_text());
	if (!exchange(&refusal, COLL_SCATTER, 0, whole(NULL, 0), whole(NULL, 0)))
		fill_if_failed(&refusal, whole(NULL, 0));
	return fail(status, "%s", reason);
}

int coll_call_open(struct coll_call *call, const struct epd_coll_args *given)
{
	int status = coll_take_args(call->coll, call->op, given, &call->args);

	return status ? refuse(call, status) : 0;
}

static uint64_t bytes_of(const struct coll_call *call)
{
	return call->args.count * EPD_TYPE_BYTES(call->args.type);
}

static int gather(struct coll_call *call, const void *send, void *recv, uint64_t bytes)
{
	return exchange(call, COLL_GATHER, bytes, whole(send, bytes), parts(call, recv, bytes));
}

static int gather_scales(struct coll_call *call)
{
	const struct epd_coll_args *args = &call->args;

	return args->scale_bytes
		       ? gather(call, args->send_scales, args->recv_scales, args->scale_bytes)
		       : 0;
}

/* A buffer of `bytes`, in so many shards. The last ones may be shorter, or empty. */
static struct epd_coll_side shards(const void *data, uint64_t bytes, uint32_t count,
				   uint64_t alignment)
{
	uint64_t shard = roundup(howmany(bytes, count), alignment);

	return (struct epd_coll_side){(char *)data, bytes, shard, shard};
}

/* Whether peers may store their shards of an all-reduce into `recv`; see kernels/coll/sum.h. */
static bool offers_result(const struct epd_coll *coll, struct epd_coll_side recv)
{
	const struct epd_coll_view *view = &coll->view;
	uint64_t offset = (uintptr_t)recv.data - (uintptr_t)view->heap;

	return !coll->has_queues && view->accepts_writes &&
	       range_fits(offset, recv.total, view->heap_size) &&
	       recv.total > (view->world - 1) * recv.stride + EPD_COLL_INLINE_BYTES(&coll->view);
}

/* Each rank reduces a shard, and all gather the shards. */
static int allreduce_in_shards(struct coll_call *call)
{
	const struct epd_coll_view *view = &call->coll->view;
	uint64_t bytes = bytes_of(call);
	struct epd_coll_side send = shards(call->args.send, bytes, view->world, EPD_COLL_ALIGNMENT);
	struct epd_coll_side recv = shards(call->args.recv, bytes, view->world, EPD_COLL_ALIGNMENT);
	uint64_t first = MIN(view->rank * recv.stride, bytes);
	struct epd_coll_side own = whole(recv.data + first, MIN(recv.bytes, bytes - first));

	TRY(offers_result(call->coll, recv)
		    ? exchange_directly(call, send.bytes,
					(struct epd_coll_exchange){
						.send = send, own, true, .result = recv.data})
		    : exchange(call, COLL_REDUCE, send.bytes, send, own));
	return exchange(call, COLL_GATHER, recv.bytes, own, recv);
}

/* A short one is a single exchange, in which every rank reduces all of it. */
static int allreduce(struct coll_call *call)
{
	uint32_t rails = call->coll->layout.rails;
	uint64_t bytes = bytes_of(call);
	struct epd_coll_side send =
		rails ? shards(call->args.send, bytes, rails, COLL_CHUNK_ALIGNMENT)
		      : whole(call->args.send, bytes);

	if (rails ? is_inline_by_node(call, COLL_REDUCE_ALL, send.bytes)
		  : is_inline(call->coll, bytes))
		return exchange(call, COLL_REDUCE_ALL, send.bytes, send,
				whole(call->args.recv, bytes));
	return allreduce_in_shards(call);
}

static int launch_exchanges(struct coll_call *call)
{
	const struct epd_coll_args *args = &call->args;
	uint64_t bytes = bytes_of(call);

	switch (call->op) {
	case EPD_COLL_ALLTOALL:
		return exchange(call, COLL_SCATTER, bytes, parts(call, args->send, bytes),
				parts(call, args->recv, bytes));
	case EPD_COLL_REDUCE_SCATTER:
		return exchange(call, COLL_REDUCE, bytes, parts(call, args->send, bytes),
				whole(args->recv, bytes));
	case EPD_COLL_ALLREDUCE:
		return allreduce(call);
	default:
		TRY(gather_scales(call));
		return gather(call, args->send, args->recv, bytes);
	}
}

/* All of `recv`, for any call but an all-to-all with counts. */
static struct epd_coll_side outputs_of(const struct coll_call *call)
{
	return whole(call->args.recv,
		     bytes_of(call) * (coll_op_sums(call->op) ? 1 : call->coll->view.world));
}

int coll_call_launch(struct coll_call *call)
{
	TRY(launch_exchanges(call));
	return fill_if_failed(call, outputs_of(call));
}

/* The shard of the rank that lies `back` before this one, for one neighbour alone. */
static struct epd_coll_side ring_shard(const struct coll_call *call, uint32_t back,
				       uint32_t neighbour)
{
	const struct epd_coll_view *view = &call->coll->view;
	uint64_t bytes = bytes_of(call), owner = (view->rank + view->world - back) % view->world;
	struct epd_coll_side side =
		whole(bytes ? (char *)call->args.recv + owner * bytes : NULL, bytes);

	side.only = 1 + neighbour % view->world;
	return side;
}

int coll_ring_begin(struct coll_call *call)
{
	struct epd_coll_local_args own = {ring_shard(call, 0, 0).data, call->args.send,
					  bytes_of(call)};

	if (own.bytes && own.to != own.from)
		TRY(launch(call, call->coll->kernels.copy_locally, blocks_for(call, own.bytes),
			   call->coll->threads, &own, sizeof(own)));
	TRY(gather_scales(call));
	return fill_if_failed(call, outputs_of(call));
}

int coll_ring_step(struct coll_call *call, uint32_t step)
{
	const struct epd_coll_view *view = &call->coll->view;

	TRY(exchange(call, COLL_SCATTER, bytes_of(call), ring_shard(call, step - 1, view->rank + 1),
		     ring_shard(call, step, view->rank + view->world - 1)));
	return fill_if_failed(call, outputs_of(call));
}

/* Replaces each array of the host's with a copy that is on the device by the time it is needed. */
static int upload_counts(const struct coll_call *call, const int64_t **arrays[COLL_COUNT_ARRAYS])
{
	const struct epd_coll *coll = call->coll;
	struct epd_coll_upload_args upload = {coll->counts};
	uint32_t world = coll->view.world, left = 0;

	for (int i = 0; i < COLL_COUNT_ARRAYS; i++)
		left += *arrays[i] ? world : 0;
	for (int i = 0; i < COLL_COUNT_ARRAYS; i++) {
		const int64_t *values = *arrays[i];

		*arrays[i] = values ? upload.to + upload.count : NULL;
		for (uint32_t peer = 0; values && peer < world; peer++) {
			upload.words[upload.count++] = values[peer];
			if (--left && upload.count < EPD_COLL_UPLOAD_WORDS)
				continue;
			TRY(launch(call, coll->kernels.upload, 1, coll->wave_size, &upload,
				   sizeof(upload)));
			upload.to += upload.count;
			upload.count = 0;
		}
	}
	return 0;
}

static struct epd_coll_side counted(const struct coll_call *call,
				    const struct epd_coll_split *split)
{
	return (struct epd_coll_side){split->data,    split->rows * bytes_of(call),
				      bytes_of(call), 0,
				      split->counts,  split->offsets};
}

int coll_alltoallv_launch(struct epd_coll *coll, const struct epd_coll_alltoallv_args *given,
			  void *stream)
{
	struct coll_call call = {coll, stream, EPD_COLL_ALLTOALLV};
	struct epd_coll_alltoallv_args args;
	const int64_t **arrays[] = {&args.send.counts, &args.send.offsets, &args.recv.counts,
				    &args.recv.offsets};
	int status = coll_take_alltoallv_args(coll, given, &args);

	if (status)
		return refuse(&call, status);
	call.args = (struct epd_coll_args){
		.count = args.row_count, .type = args.type, .blocks = args.blocks};
	if (!args.counts_on_device)
		TRY(upload_counts(&call, arrays));
	/* No rank knows the others' counts. */
	TRY(exchange(&call, COLL_SCATTER, EPD_COLL_MAX_BYTES, counted(&call, &args.send),
		     counted(&call, &args.recv)));
	return fill_if_failed(&call, counted(&call, &args.recv));
}
