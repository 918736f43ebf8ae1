/* A rank's job, MoE buffer and device memory, and the rows of its report. */
#include "tools/epbench/moe/rank.h"

#include <stdio.h>
#include <string.h>

enum {
	HEAP_SLACK = 64 << 10, /* for alignment */
	MIB = 1 << 20,
};

uint32_t rank_scales(const struct rank *rank)
{
	return rank->fp8 ? (rank->shape.hidden + SCALE_CHANNELS - 1) / SCALE_CHANNELS : 0;
}

uint64_t rank_value_bytes(const struct rank *rank)
{
	return rank->fp8 ? rank->shape.hidden : rank_combine_bytes(rank);
}

uint64_t rank_dispatch_bytes(const struct rank *rank)
{
	return rank_value_bytes(rank) + rank_scales(rank) * sizeof(float);
}

uint64_t rank_combine_bytes(const struct rank *rank)
{
	return (uint64_t)rank->shape.hidden * BF16_BYTES;
}

static bool on_store(const struct bench *bench, uint32_t peer)
{
	return peer == (uint32_t)bench->rank ||
	       !strcmp(epd_peer_path(bench->job, (int)peer), "store");
}

/*
 * The lowest rank of each rank's node. As in a buffer, ranks group under the lowest that they
 * reach by `store`, and one that does not reach all of its group is a node by itself.
 */
static int find_nodes(struct bench *bench, uint32_t *nodes)
{
	uint32_t world = (uint32_t)bench->run->world, group = 0, groups[EPD_MOE_MAX_RANKS];
	bool reaches_all = true;

	while (!on_store(bench, group))
		group++;
	EPD_TRY(epd_allgather(bench->job, &group, groups, sizeof(group)));
	for (uint32_t peer = 0; peer < world; peer++)
		reaches_all &= groups[peer] != group || on_store(bench, peer);
	group = reaches_all ? group : world + (uint32_t)bench->rank;
	EPD_TRY(epd_allgather(bench->job, &group, groups, sizeof(group)));
	for (uint32_t peer = 0; peer < world; peer++)
		for (nodes[peer] = 0; groups[nodes[peer]] != groups[peer];)
			nodes[peer]++;
	return 0;
}

int rank_join(struct rank *rank, uint64_t heap_bytes)
{
	struct epd_contexts_options contexts = bench_contexts_to_all(rank->bench);
	uint32_t sizes[EPD_MOE_MAX_RANKS] = {0};

	TRY(bench_join(rank->bench, heap_bytes + HEAP_SLACK, &contexts));
	TRY(find_nodes(rank->bench, rank->nodes));
	for (uint32_t peer = 0; peer < rank->routing.ranks; peer++) {
		rank->rails[peer] = sizes[rank->nodes[peer]]++;
		if (rank->rails[peer] == rank->largest_node)
			rank->largest_node++;
	}
	return 0;
}

int rank_create_buffer(struct rank *rank, uint64_t bytes, uint32_t ll_blocks)
{
	struct epd_moe_options options = {.size = sizeof(options),
					  .bytes = bytes,
					  .in_place_bytes = rank->in_place_bytes,
					  .ll_blocks = ll_blocks,
					  .shrink = rank->bench->config->shrink};

	return bench_adopt(epd_moe_create(rank->bench->job, &options, &rank->moe));
}

int rank_alloc(struct rank *rank, uint64_t bytes, void *pointer)
{
	return bench_adopt(epd_scratch_alloc(rank->bench->job, bytes, pointer));
}

int rank_upload(struct rank *rank, const void *values, uint64_t bytes, void *pointer)
{
	TRY(rank_alloc(rank, bytes, pointer));
	return bytes ? bench_adopt(epd_copy(rank->bench->job, *(void **)pointer, values, bytes))
		     : 0;
}

static const char *method_of(const struct rank *rank)
{
	if (rank->watch.schedule == LAST_ALONE)
		return "the last rank's whole call, after the others have sent";
	if (rank->watch.schedule == IN_TURNS)
		return "all ranks' sends and then their receives in one graph; its time over the "
		       "ranks";
	if (stopwatch_shares_gpu(rank->bench))
		return "ranks at once on one GPU; from the first start to the last end";
	return "ranks at once; the slowest one's time";
}

void rank_report_method(const struct rank *rank, const char *mode)
{
	static const char *const layouts[] = {"", "", ", plain", ", grouped"};
	static const char *const sums[] = {"", "", ", sums by rank", ", sums by node"};
	const struct config *config = rank->bench->config;
	struct report *report = rank->bench->run->report;
	char blocks[LABEL_BYTES / 4] = "", nodes[LABEL_BYTES / 4] = "";

	if (rank->blocks)
		snprintf(blocks, sizeof(blocks), ", %u block%s", rank->blocks,
			 rank->blocks > 1 ? "s" : "");
	if (config->ranks_per_node)
		snprintf(nodes, sizeof(nodes), ", nodes of %u", rank->largest_node);
	snprintf(report->shape, sizeof(report->shape),
		 "%s, %u tokens, hidden %u, %u experts, top-%u, %s, %s%s%s%s%s%s%s", mode,
		 rank->routing.tokens, rank->shape.hidden, rank->shape.experts, rank->shape.topk,
		 rank->routing.skewed ? "skewed" : "uniform", rank->fp8 ? "fp8" : "bf16",
		 layouts[config->layout], sums[config->sums], config->in_place ? ", in place" : "",
		 blocks, config->shrink ? ", shrink" : "", nodes);
	snprintf(report->method, sizeof(report->method), "%s", method_of(rank));
}

void rank_report_time(const struct rank *rank, struct result result, const struct timing *timing)
{
	snprintf(result.unit, sizeof(result.unit), "us");
	result.value = result.p50_us = timing->p50_us;
	result.p99_us = timing->p99_us;
	result.rounds = timing->rounds;
	result.gb_per_s = timing_gb_per_s(timing, result.size);
	report_add(rank->bench->run->report, &result);
}

void rank_report_heap(const struct rank *rank, const char *name, uint64_t bytes)
{
	struct result result = {.unit = "MiB", .size = bytes, .value = (double)bytes / MIB};

	snprintf(result.name, sizeof(result.name), "%s", name);
	report_add(rank->bench->run->report, &result);
}
