/* Joins the job and creates the communicators for the benchmarks of collectives. */
#include "tools/epbench/coll/team.h"

#include <stdio.h>

#include "tools/epbench/nodes.h"

enum {
	GPU_RANKS = 4,
	ROUNDS = 11,
	SPARE_BYTES = 40 << 20, /* of the heap, for two communicators */
	SPARE_RANK_BYTES = 1 << 20,
	VALUES = 128,
};

int team_resolve(struct config *config)
{
	config->gpu_ranks = GPU_RANKS;
	config->kernels_overlap = true;
	if (config->blocks > EPD_COLL_MAX_BLOCKS)
		return fail(EPD_ERR_INVALID, "--blocks must be at most %d, not %ju",
			    EPD_COLL_MAX_BLOCKS, (uintmax_t)config->blocks);
	return nodes_resolve(config);
}

int team_open(struct team *team, uint64_t buffer_bytes, void *rank)
{
	struct bench *bench = team->bench;
	struct epd_contexts_options contexts = bench_contexts_to_all(bench);
	struct epd_coll_options options = {sizeof(options),
					   .blocks = (uint32_t)bench->config->blocks};

	TRY(bench_join(bench, buffer_bytes + SPARE_BYTES + team->world * SPARE_RANK_BYTES,
		       &contexts));
	EPD_TRY(epd_coll_create(bench->job, &options, &team->coll));
	team->watch = (struct stopwatch){bench, rank, .rounds = ROUNDS};
	return stopwatch_open(&team->watch);
}

int team_start(struct team *team)
{
	struct epd_coll_args nothing = {sizeof(nothing)};

	EPD_TRY(epd_coll_alltoall(team->coll, &nothing, epd_stream(team->bench->job)));
	return stopwatch_restart(&team->watch);
}

void team_report_method(const struct team *team, const char *timed)
{
	snprintf(team->bench->run->report->method, LINE_BYTES, "%s; %s", timed,
		 stopwatch_shares_gpu(team->bench)
			 ? "ranks at once on one GPU, from the first start to the last end"
			 : "the slowest rank's time");
}

float team_value(uint64_t seed, uint64_t position)
{
	return (float)(random_word(seed, position) % VALUES) - VALUES / 2.0F;
}
