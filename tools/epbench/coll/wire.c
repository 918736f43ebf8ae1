#include "tools/epbench/coll/wire.h"

#include <stdlib.h>
#include <string.h>

struct share {
	uint64_t posted;
	uint64_t node_size;
};

int wire_posted_bytes(const struct team *team, uint64_t *bytes)
{
	struct epd_counters counters;

	*bytes = 0;
	for (int peer = 0; peer < (int)team->world; peer++) {
		EPD_TRY(epd_peer_counters(team->bench->job, peer, &counters));
		*bytes += counters.bytes;
	}
	return 0;
}

/*
 * For a rank's own part. Each other node needs a gathered part once, and has one partial sum of it
 * to send, in FP32. An all-reduce does both, with parts of one R-th.
 */
static double least_bytes(enum epd_coll_op op, const struct epd_coll_args *args, double world,
			  double nodes, double node_size)
{
	double count = (double)args->count, unit = EPD_TYPE_BYTES(args->type);

	if (op == EPD_COLL_ALLTOALL)
		return (world - node_size) * count * unit;
	if (op == EPD_COLL_ALLREDUCE)
		return (nodes - 1) * count / world * (unit + sizeof(float));
	return (nodes - 1) * count * (op == EPD_COLL_ALLGATHER ? unit : sizeof(float));
}

int wire_add_to(const struct team *team, enum epd_coll_op op, const struct epd_coll_args *args,
		uint64_t posted, struct result *result)
{
	struct share own = {posted}, *all = calloc(team->world, sizeof(*all));
	struct bench *bench = team->bench;
	double world = (double)team->world, nodes = 0, mean = 0, least = 0;
	int status;

	if (!all)
		return fail_no_memory();
	for (int peer = 0; peer < (int)team->world; peer++)
		own.node_size +=
			peer == bench->rank || !strcmp(epd_peer_path(bench->job, peer), "store");
	status = bench_adopt(epd_allgather(bench->job, &own, all, sizeof(own)));
	for (uint64_t rank = 0; rank < team->world && !status; rank++)
		nodes += 1 / (double)all[rank].node_size;
	for (uint64_t rank = 0; rank < team->world && !status; rank++) {
		mean += (double)all[rank].posted / world;
		least += least_bytes(op, args, world, nodes, (double)all[rank].node_size) / world;
	}
	free(all);
	result->wire_bytes = mean;
	result->least_wire_bytes = mean > 0 ? least : 0;
	return status;
}
