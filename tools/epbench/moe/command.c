/* `epbench moe`: fills in the shape's defaults, and runs one of the two modes. */
#include "tools/epbench/moe/rank.h"
#include "tools/epbench/nodes.h"

enum {
	EXPERTS = 256,
	TOPK = 8,
	LEAST_TOKEN_CAP = 128,
	GPU_HIDDEN = 7168,
	GPU_LL_RANKS = 8,
	GPU_LL_TOKENS = 128,
	GPU_HT_RANKS = 4,
	GPU_HT_TOKENS = 4096,
	CPU_HIDDEN = 256,
	CPU_TOKENS = 16,
};

static int resolve_rows(struct config *config, bool ht)
{
	if (ht && config->layout == EPD_MOE_PADDED)
		return fail(EPD_ERR_INVALID, "--layout padded goes only with --mode ll");
	if (ht && config->in_place)
		return fail(EPD_ERR_INVALID,
			    "--in-place goes only with --mode ll; ht has --in-heap");
	if (config->in_place && config->shrink)
		return fail(EPD_ERR_INVALID,
			    "with --shrink nothing is read in place; leave --in-place out");
	if (!ht && !config->layout)
		config->layout = EPD_MOE_PADDED;
	if (config->sums && !config->layout)
		config->layout = EPD_MOE_PLAIN;
	if (config->layout == EPD_MOE_PADDED && config->sums)
		return fail(EPD_ERR_INVALID, "--sums needs --layout plain or grouped");
	if (config->layout > EPD_MOE_PADDED && !config->sums)
		config->sums = EPD_MOE_NO_SUMS;
	return 0;
}

int bench_moe_resolve(struct config *config)
{
	bool ht = config->mode == MOE_HIGH_THROUGHPUT;

	config->experts = config->experts ?: EXPERTS;
	config->topk = config->topk ?: config->experts < TOPK ? config->experts : TOPK;
	config->gpu_ranks = ht ? GPU_HT_RANKS : GPU_LL_RANKS;
	config->kernels_overlap = true;
	if (config->hidden % PIECE_CHANNELS)
		return fail(EPD_ERR_INVALID, "--hidden must be a multiple of %d, not %ju",
			    PIECE_CHANNELS, (uintmax_t)config->hidden);
	if (config->topk > config->experts)
		return fail(EPD_ERR_INVALID, "--topk is %ju, but there are only %ju experts",
			    (uintmax_t)config->topk, (uintmax_t)config->experts);
	if (config->method != MOE_AUTO && ht)
		return fail(EPD_ERR_INVALID, "--method goes only with --mode ll");
	TRY(nodes_resolve(config));
	if (config->in_heap && !ht)
		return fail(EPD_ERR_INVALID, "--in-heap goes only with --mode ht");
	if (ht && config->blocks > EPD_MOE_MAX_BLOCKS)
		return fail(EPD_ERR_INVALID, "--blocks must be at most %d with --mode ht, not %ju",
			    EPD_MOE_MAX_BLOCKS, (uintmax_t)config->blocks);
	return resolve_rows(config, ht);
}

static struct rank describe_rank(struct bench *bench)
{
	const struct config *config = bench->config;
	bool on_gpu = bench->is_gpu;
	uint32_t gpu_tokens = config->mode == MOE_LOW_LATENCY ? GPU_LL_TOKENS : GPU_HT_TOKENS;
	uint32_t tokens = (uint32_t)config->tokens ?: on_gpu ? gpu_tokens : CPU_TOKENS;
	struct epd_moe_shape shape = {.hidden = (uint32_t)config->hidden
							?: on_gpu ? GPU_HIDDEN
								  : CPU_HIDDEN,
				      .experts = (uint32_t)config->experts,
				      .topk = (uint32_t)config->topk};

	if (config->layout)
		shape.token_cap = tokens > LEAST_TOKEN_CAP ? tokens : LEAST_TOKEN_CAP;
	return (struct rank){.bench = bench,
			     .shape = shape,
			     .routing = {(uint32_t)bench->run->world, tokens, shape.experts,
					 shape.topk, config->routing == MOE_SKEWED},
			     .layout = config->layout ?: EPD_MOE_PLAIN,
			     .fp8 = config->format == MOE_FP8,
			     .on_gpu = on_gpu,
			     .buffer_bytes = config->size,
			     .blocks = (uint32_t)config->blocks};
}

int bench_moe(struct bench *bench)
{
	bool ll = bench->config->mode == MOE_LOW_LATENCY;
	struct rank rank = describe_rank(bench);
	int status;

	if (bench->run->world > EPD_MOE_MAX_RANKS)
		return fail(EPD_ERR_LIMIT, "MoE takes at most %d ranks, not %d", EPD_MOE_MAX_RANKS,
			    bench->run->world);
	status = tally_make(&rank.tally, &rank.routing, (uint32_t)bench->rank,
			    rank.layout != EPD_MOE_PLAIN);
	if (!status)
		status = ll ? moe_low_latency(&rank) : moe_high_throughput(&rank);
	stopwatch_close(&rank.watch);
	tally_free(&rank.tally);
	return status;
}
