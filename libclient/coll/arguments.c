#include "libclient/coll/arguments.h"

#include "libclient/base/args.h"
#include "proto/describe/coll.h"

struct buffer {
	const char *name;
	const char *start;
	uint64_t bytes;
};

static int check_type(enum epd_coll_op op, enum epd_type type)
{
	if ((unsigned)type > EPD_LAST_TYPE)
		return fail(EPD_ERR_INVALID, "type is %d, which is no epd_type", (int)type);
	if (coll_op_sums(op) && (type == EPD_FP8 || type == EPD_BYTE))
		return fail(EPD_ERR_INVALID, "%s takes FP32, BF16, FP16 or integers, not %s",
			    coll_op_name(op), coll_type_name(type));
	return 0;
}

/* `count` things of `each` bytes, which is not 0. */
static int check_size(const char *name, uint64_t count, uint64_t each)
{
	if (count > EPD_COLL_MAX_BYTES / each)
		return fail(EPD_ERR_INVALID, "%s is %ju, which makes a buffer of over 2^48 bytes",
			    name, (uintmax_t)count);
	return 0;
}

static int check_buffer(struct buffer buffer, size_t alignment)
{
	return args_check_array(buffer.name, buffer.start, buffer.bytes, alignment);
}

static int check_apart(struct buffer one, struct buffer other, const char *remedy)
{
	uintptr_t distance = (uintptr_t)other.start - (uintptr_t)one.start;

	if (one.bytes && other.bytes && (distance < one.bytes || -distance < other.bytes))
		return fail(EPD_ERR_INVALID, "%s and %s overlap; %s", one.name, other.name, remedy);
	return 0;
}

/* `shard` may also be this rank's part of `whole`. */
static int check_shard(const struct epd_coll *coll, struct buffer shard, struct buffer whole)
{
	if ((uintptr_t)shard.start - (uintptr_t)whole.start == coll->view.rank * shard.bytes)
		return 0;
	return check_apart(shard, whole, "in place, the one is this rank's shard of the other");
}

static int check_unused(enum epd_coll_op op, const struct epd_coll_args *args)
{
	const char *field = NULL;

	if (!coll_op_gathers(op) && (args->send_scales || args->recv_scales || args->scale_bytes))
		field = "scales";
	else if (op != EPD_COLL_REDUCE_SCATTER && (args->row_count || args->row_stride))
		field = "row_count or row_stride";
	else if (!coll_op_sums(op) && args->average)
		field = "average";
	else if (!coll_op_sums(op) && args->reduction)
		field = "reduction";
	return field ? fail(EPD_ERR_INVALID, "%s takes no %s", coll_op_name(op), field) : 0;
}

static int check_reduction(const struct epd_coll_args *args)
{
	if (args->reduction > EPD_REDUCE_MAX)
		return fail(EPD_ERR_INVALID, "reduction is %u, which is no epd_reduction",
			    args->reduction);
	if (args->average && !coll_sums_floats(args))
		return fail(EPD_ERR_INVALID,
			    "only a sum of floats takes average, and this is %s of %s",
			    coll_reduction_name(args->reduction), coll_type_name(args->type));
	return 0;
}

static int check_scales(const struct epd_coll *coll, const struct epd_coll_args *args,
			struct buffer shard, struct buffer all)
{
	struct buffer send = {"send_scales", args->send_scales, args->scale_bytes};
	struct buffer recv = {"recv_scales", args->recv_scales, send.bytes * coll->view.world};

	if (args->scale_bytes > UINT32_MAX)
		return fail(EPD_ERR_INVALID, "scale_bytes is %ju, and must be below 4 GiB",
			    (uintmax_t)args->scale_bytes);
	if (!args->scale_bytes && (send.start || recv.start) && args->count)
		return fail(EPD_ERR_INVALID, "scales are given, but scale_bytes is 0");
	TRY(check_buffer(send, 1));
	TRY(check_buffer(recv, 1));
	TRY(check_shard(coll, send, recv));
	TRY(check_apart(recv, shard, "keep them apart"));
	TRY(check_apart(recv, all, "keep them apart"));
	return check_apart(send, all, "keep them apart");
}

/* Leaves `row_count` at 0 unless the rows have gaps between them. */
static int settle_rows(struct epd_coll_args *args, struct buffer *recv)
{
	uint64_t unit = EPD_TYPE_BYTES(args->type), rows;

	if (!args->row_count && !args->row_stride)
		return 0;
	if (!args->row_count || args->count % args->row_count || args->row_stride < args->row_count)
		return fail(EPD_ERR_INVALID,
			    "row_count is %ju, and must divide count (%ju) and be at most "
			    "row_stride (%ju)",
			    (uintmax_t)args->row_count, (uintmax_t)args->count,
			    (uintmax_t)args->row_stride);
	rows = args->count / args->row_count;
	if (rows <= 1 || args->row_stride == args->row_count) {
		args->row_count = args->row_stride = 0;
		return 0;
	}
	recv->bytes = ((rows - 1) * args->row_stride + args->row_count) * unit;
	return check_size("row_stride", args->row_stride, rows * unit);
}

static int check_buffers(const struct epd_coll *coll, enum epd_coll_op op,
			 struct epd_coll_args *args)
{
	uint64_t unit = EPD_TYPE_BYTES(args->type), one = args->count * unit;
	uint64_t all = op == EPD_COLL_ALLREDUCE ? one : one * coll->view.world;
	struct buffer send = {"send", args->send, coll_op_gathers(op) ? one : all};
	struct buffer recv = {"recv", args->recv, op == EPD_COLL_REDUCE_SCATTER ? one : all};

	TRY(check_buffer(send, unit));
	TRY(check_buffer(recv, unit));
	TRY(settle_rows(args, &recv));
	if (op == EPD_COLL_ALLREDUCE && send.start == recv.start)
		return 0;
	if (coll_op_gathers(op)) {
		TRY(check_shard(coll, send, recv));
		return check_scales(coll, args, send, recv);
	}
	if (op == EPD_COLL_REDUCE_SCATTER && !args->row_count)
		return check_shard(coll, recv, send);
	return check_apart(send, recv,
			   op == EPD_COLL_ALLREDUCE ? "make them the same, or keep them apart"
						    : "keep them apart");
}

int coll_take_args(const struct epd_coll *coll, enum epd_coll_op op,
		   const struct epd_coll_args *given, struct epd_coll_args *args)
{
	TRY(args_take(given, args, sizeof(*args)));
	TRY(check_type(op, args->type));
	TRY(check_unused(op, args));
	TRY(check_reduction(args));
	if (op == EPD_COLL_RING)
		TRY(coll_require_all_peers(coll, coll_op_name(op)));
	TRY(check_size("count", args->count,
		       (uint64_t)EPD_TYPE_BYTES(args->type) * coll->view.world));
	return check_buffers(coll, op, args);
}

static int check_host_counts(const char *name, const struct epd_coll_split *split, uint32_t world)
{
	uint64_t next = 0;

	for (uint32_t peer = 0; peer < world; peer++) {
		uint64_t count = (uint64_t)split->counts[peer];
		uint64_t first = split->offsets ? (uint64_t)split->offsets[peer] : next;

		if (count && (count > split->rows || first > split->rows - count))
			return fail(EPD_ERR_RANGE,
				    "%s has %ju rows, and rank %u's part is %jd from row %jd on",
				    name, (uintmax_t)split->rows, peer, (intmax_t)count,
				    (intmax_t)first);
		next += count;
	}
	return 0;
}

static int check_split(const struct epd_coll *coll, const struct epd_coll_alltoallv_args *args,
		       const struct epd_coll_split *split, struct buffer *buffer)
{
	uint64_t unit = EPD_TYPE_BYTES(args->type);

	TRY(check_size("rows", split->rows, args->row_count * unit));
	buffer->start = split->data;
	buffer->bytes = split->rows * args->row_count * unit;
	TRY(check_buffer(*buffer, unit));
	if (!split->counts)
		return fail(EPD_ERR_INVALID, "%s.counts is NULL", buffer->name);
	if (((uintptr_t)split->counts | (uintptr_t)split->offsets) % sizeof(int64_t))
		return fail(EPD_ERR_INVALID, "%s's counts and offsets must be aligned to 8 bytes",
			    buffer->name);
	return args->counts_on_device ? 0
				      : check_host_counts(buffer->name, split, coll->view.world);
}

int coll_take_alltoallv_args(const struct epd_coll *coll,
			     const struct epd_coll_alltoallv_args *given,
			     struct epd_coll_alltoallv_args *args)
{
	struct buffer send = {"send"}, recv = {"recv"};

	TRY(args_take(given, args, sizeof(*args)));
	TRY(coll_require_all_peers(coll, coll_op_name(EPD_COLL_ALLTOALLV)));
	TRY(check_type(EPD_COLL_ALLTOALLV, args->type));
	args->row_count = args->row_count ?: 1;
	TRY(check_size("row_count", args->row_count, EPD_TYPE_BYTES(args->type)));
	TRY(check_split(coll, args, &args->send, &send));
	TRY(check_split(coll, args, &args->recv, &recv));
	return check_apart(send, recv, "keep them apart");
}
