/* Fills a collective's buffers on the host, and checks its results element by element. */
#include "tools/epbench/coll/data.h"

#include <string.h>

#include <epd/platform/numbers.h>

uint64_t data_send_parts(enum epd_coll_op op, uint64_t world)
{
	return op == EPD_COLL_ALLTOALL || op == EPD_COLL_REDUCE_SCATTER ? world : 1;
}

uint64_t data_recv_parts(enum epd_coll_op op, uint64_t world)
{
	return op == EPD_COLL_ALLTOALL || op == EPD_COLL_ALLGATHER ? world : 1;
}

static bool sums(enum epd_coll_op op)
{
	return op == EPD_COLL_REDUCE_SCATTER || op == EPD_COLL_ALLREDUCE;
}

static uint32_t encode(float value, enum epd_type type)
{
	if (type == EPD_FP32)
		return epd_float_bits(value);
	return type == EPD_BF16 ? epd_bf16_encode(value) : epd_fp16_encode(value);
}

static uint32_t sent(const struct bench *bench, enum epd_coll_op op, enum epd_type type, int rank,
		     uint64_t at)
{
	uint64_t seed = bench_seed(bench, rank);

	return sums(op) ? encode(team_value(seed, at), type) : (uint32_t)random_word(seed, at);
}

static uint32_t due(const struct bench *bench, enum epd_coll_op op,
		    const struct epd_coll_args *args, uint64_t part, uint64_t at)
{
	uint64_t world = (uint64_t)bench->run->world;
	float sum = 0;

	at += data_send_parts(op, world) > 1 ? (uint64_t)bench->rank * args->count : 0;
	if (!sums(op))
		return sent(bench, op, args->type, (int)part, at);
	for (int rank = 0; rank < bench->run->world; rank++)
		sum += team_value(bench_seed(bench, rank), at);
	return encode(sum, args->type);
}

int data_fill(struct bench *bench, enum epd_coll_op op, const struct epd_coll_args *args)
{
	uint64_t world = (uint64_t)bench->run->world, unit = EPD_TYPE_BYTES(args->type);
	uint64_t count = data_send_parts(op, world) * args->count;

	bench->rounds++;
	TRY(bench_fill(bench, args->recv, data_recv_parts(op, world) * args->count * unit,
		       bench_seed(bench, bench->rank)));
	TRY(bench_reserve(bench, count * unit));
	for (uint64_t at = 0; at < count; at++) {
		uint32_t bits = sent(bench, op, args->type, bench->rank, at);

		/*
		 * The next element overwrites what is too much, and the staging has room to spare.
		 */
		memcpy((char *)bench->staging + at * unit, &bits, sizeof(bits));
	}
	return bench_adopt(epd_copy(bench->job, (void *)args->send, bench->staging, count * unit));
}

int data_check(struct bench *bench, enum epd_coll_op op, const struct epd_coll_args *args,
	       uint64_t *errors)
{
	uint64_t parts = data_recv_parts(op, (uint64_t)bench->run->world);
	uint64_t unit = EPD_TYPE_BYTES(args->type), mask = UINT64_MAX >> (64 - 8 * unit);

	TRY(bench_fetch(bench, args->recv, parts * args->count * unit));
	for (uint64_t part = 0; part < parts; part++) {
		const char *found = (const char *)bench->staging + part * args->count * unit;

		for (uint64_t at = 0; at < args->count; at++) {
			uint32_t bits;

			memcpy(&bits, found + at * unit, sizeof(bits));
			*errors += ((bits ^ due(bench, op, args, part, at)) & mask) != 0;
		}
	}
	return 0;
}
