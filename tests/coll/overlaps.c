/*
 * The three ways to overlap. A collective of one's own stands for the compute, since it is work on
 * the caller's stream that reads or writes the overlap's buffer.
 */
#include "tests/coll/act.h"

enum {
	WORLD = 3,
	SHARD = 20000,
	PIECES = 4,
	ROWS = 10,
};

struct stage {
	struct member member;
	struct rank *rank;
	char *buffer;
	struct array source;
	struct array result;
};

static uint8_t byte_of(uint64_t round, int rank, uint64_t at)
{
	return (uint8_t)mix(round * MAX_WORLD + (uint64_t)rank, at);
}

static struct stage stage_open(struct rank *rank, uint64_t bytes)
{
	struct epd_coll_options options = member_options(rank);
	struct stage stage = {member_open(rank, options), rank};

	CHECK_OK(epd_overlap_create(rank->job, bytes, &options, &stage.member.overlap));
	stage.buffer = epd_overlap_buffer(stage.member.overlap);
	stage.source = array_new(rank, "source", PLACE_PRIVATE, bytes);
	stage.result = array_new(rank, "result", PLACE_PRIVATE, bytes);
	return stage;
}

/* An all-to-all in which each rank sends only to itself. */
static void compute(const struct stage *stage, void *to, void *from, uint64_t bytes)
{
	int64_t counts[MAX_WORLD] = {0};
	struct epd_coll_alltoallv_args args = {
		sizeof(args), {from, bytes, counts}, {to, bytes, counts}, .type = EPD_BYTE};

	counts[stage->rank->rank] = (int64_t)bytes;
	CHECK_OK(epd_coll_alltoallv(stage->member.coll, &args, stage->rank->stream));
}

static struct epd_coll_args produce_shard(const struct stage *stage, uint64_t round)
{
	char *own = stage->buffer + (size_t)stage->rank->rank * SHARD;

	for (uint64_t at = 0; at < SHARD; at++)
		((uint8_t *)stage->source.host)[at] = byte_of(round, stage->rank->rank, at);
	array_store(stage->rank, &stage->source);
	compute(stage, own, stage->source.device, SHARD);
	return (struct epd_coll_args){sizeof(struct epd_coll_args), own, stage->buffer, SHARD,
				      EPD_FP8};
}

static void check_result(const struct stage *stage, uint64_t round)
{
	const uint8_t *found = array_fetch(stage->rank, &stage->result);

	for (int peer = 0; peer < stage->rank->world; peer++)
		for (uint64_t at = 0; at < SHARD; at++)
			CHECK_EQUAL(*found++, byte_of(round, peer, at));
}

static void check_shards(const struct stage *stage, uint64_t round)
{
	CHECK_OK(epd_overlap_end(stage->member.overlap, stage->rank->stream));
	CHECK_OK(epd_sync(stage->rank->job));
	check_result(stage, round);
}

/* Only the overlap's stream is waited for, so only its own wait makes the shard be produced. */
static void destroy_in_mid_transfer(struct stage *stage, uint64_t round)
{
	struct epd_coll_args args = produce_shard(stage, round);

	args.recv = stage->result.device;
	CHECK_OK(epd_overlap_allgather(stage->member.overlap, &args, stage->rank->stream));
	CHECK_OK(epd_overlap_destroy(stage->member.overlap));
	stage->member.overlap = NULL;
	check_result(stage, round);
}

static void play_ring_and_bulk(struct rank *rank)
{
	struct stage stage = stage_open(rank, (uint64_t)rank->world * SHARD);
	struct epd_overlap *overlap = stage.member.overlap;

	for (uint64_t round = 0; round < 4; round += 2) {
		struct epd_coll_args args = produce_shard(&stage, round);

		CHECK_OK(epd_overlap_ring(overlap, &args, rank->stream));
		for (int chunk = 0; chunk < rank->world; chunk++) {
			size_t at =
				(size_t)((rank->rank + rank->world - chunk) % rank->world) * SHARD;

			CHECK_OK(epd_overlap_wait(overlap, (uint32_t)chunk, rank->stream));
			compute(&stage, (char *)stage.result.device + at, stage.buffer + at, SHARD);
		}
		CHECK_FAILS(epd_overlap_wait(overlap, (uint32_t)rank->world, rank->stream),
			    EPD_ERR_INVALID, "there is no chunk");
		check_shards(&stage, round);

		args = produce_shard(&stage, round + 1);
		CHECK_OK(epd_overlap_allgather(overlap, &args, rank->stream));
		CHECK_OK(epd_overlap_wait(overlap, 0, rank->stream));
		compute(&stage, stage.result.device, stage.buffer, stage.result.bytes);
		check_shards(&stage, round + 1);
	}
	CHECK_FAILS(epd_overlap_wait(overlap, 0, rank->stream), EPD_ERR_INVALID,
		    "0 have been started");
	destroy_in_mid_transfer(&stage, 4);
	member_close(&stage.member);
}

CASE(ring_and_bulk_chunks_are_ready_on_the_stream)
{
	ranks_play((struct setup){WORLD}, play_ring_and_bulk);
}

/* The source is [piece, rank, row, column], and the result [row, piece, column]. */
static void check_pieces(const struct stage *stage, uint64_t round, uint64_t columns)
{
	const float *found = array_fetch(stage->rank, &stage->result);
	uint64_t world = (uint64_t)stage->rank->world, rank = (uint64_t)stage->rank->rank;

	for (uint64_t at = 0; at < columns * PIECES * ROWS; at++) {
		uint64_t row = at / columns / PIECES, piece = at / columns % PIECES;
		uint64_t from = ((piece * world + rank) * ROWS + row) * columns + at % columns;
		float due = 0;

		for (int peer = 0; peer < stage->rank->world; peer++)
			due += (float)byte_of(round, peer, from);
		CHECK(found[at] == due);
	}
}

static void play_pipeline(struct rank *rank)
{
	const uint64_t columns = SHARD / sizeof(float) / ROWS;
	const uint64_t piece_bytes = (uint64_t)rank->world * SHARD;
	struct stage stage = stage_open(rank, PIECES * piece_bytes);

	for (uint64_t round = 0; round < 2; round++) {
		for (uint64_t at = 0; at < stage.source.bytes / sizeof(float); at++)
			((float *)stage.source.host)[at] = (float)byte_of(round, rank->rank, at);
		array_store(rank, &stage.source);
		for (uint64_t piece = 0; piece < PIECES; piece++) {
			struct epd_coll_args args = {sizeof(args),
						     stage.buffer + piece * piece_bytes,
						     (float *)stage.result.device + piece * columns,
						     ROWS * columns,
						     .row_count = columns,
						     PIECES * columns};

			compute(&stage, (void *)args.send,
				(char *)stage.source.device + piece * piece_bytes, piece_bytes);
			CHECK_OK(epd_overlap_reduce_scatter(stage.member.overlap, &args,
							    rank->stream));
		}
		CHECK_OK(epd_overlap_end(stage.member.overlap, rank->stream));
		CHECK_OK(epd_sync(rank->job));
		check_pieces(&stage, round, columns);
	}
	member_close(&stage.member);
}

CASE(a_pipeline_scatters_each_piece_after_its_compute)
{
	ranks_play((struct setup){WORLD}, play_pipeline);
}
