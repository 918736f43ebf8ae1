/* `epbench overlap`: sizes a GEMM at twice a transfer's time, and runs them apart and together. */
#include <stdio.h>
#include <sys/param.h>

#include <epd/platform/numbers.h>

#include "proto/util/clock.h"
#include "tools/epbench/coll/schemes.h"

#define HEAD_START_NS (2 * NS_PER_MS) /* in which the host enqueues a whole step */

enum {
	SPLITS = 8,
	GPU_BLOCKS = 2, /* an overlap's default */
	GEMM_PER_TRANSFER = 2,
	SIZINGS = 3,
	WIDTH_STEPS = 64, /* in the widest GEMM */
};

enum {
	GEMM,
	PIECES,
	TRANSFER,
	TOGETHER,
	UNCAPPED,
	N_STEPS
};

_Static_assert((int)N_STEPS <= MAX_STEPS, "the stopwatch must have room for a round");

struct sizes {
	uint64_t shard_bytes;
	uint64_t hidden;
	uint64_t most_width;
};

static const struct sizes with_blas = {32 << 20, 4096, 16384}, without = {16 << 10, 64, 64};

int bench_overlap_resolve(struct config *config)
{
	config->splits = config->splits ?: SPLITS;
	return team_resolve(config);
}

static int begin_step(struct layer *layer)
{
	if (layer->team.bench->is_gpu)
		TRY(stopwatch_idle(&layer->team.watch, HEAD_START_NS));
	return team_start(&layer->team);
}

static int time_gemm(void *rank, void *stream)
{
	struct layer *layer = rank;

	TRY(begin_step(layer));
	return layer->scheme->gemm(layer);
}

static int time_pieces(void *rank, void *stream)
{
	struct layer *layer = rank;

	TRY(begin_step(layer));
	return layer->scheme->pieces(layer, false, 0);
}

static int time_transfer(void *rank, void *stream)
{
	const struct layer *layer = rank;

	TRY(begin_step(rank));
	return layer_transfer(layer, layer->blocks);
}

/* Times the transfer with all its blocks, as a program that does not overlap would run it. */
static int time_uncapped(void *rank, void *stream)
{
	TRY(begin_step(rank));
	return layer_transfer(rank, 0);
}

static int time_together(void *rank, void *stream)
{
	struct layer *layer = rank;

	TRY(begin_step(layer));
	return layer->scheme->pieces(layer, true, layer->gemm_multiprocessors);
}

static int one_after_the_other(void *rank, void *stream)
{
	struct layer *layer = rank;

	if (layer->scheme->scatters) {
		TRY(layer->scheme->gemm(layer));
		return layer_transfer(layer, layer->blocks);
	}
	TRY(layer_transfer(layer, layer->blocks));
	return layer->scheme->gemm(layer);
}

/* A BLAS loads a kernel at its first use, which would wait for another rank's spinning one. */
static int load_gemms(void *rank, void *stream)
{
	struct layer *layer = rank;

	TRY(layer->scheme->gemm(layer));
	TRY(layer->scheme->pieces(layer, false, 0));
	return layer->scheme->pieces(layer, false, layer->gemm_multiprocessors);
}

static const struct step loading = {{load_gemms}}, serial = {{one_after_the_other}};
static const struct step steps[N_STEPS] = {
	{{time_gemm}}, {{time_pieces}}, {{time_transfer}}, {{time_together}}, {{time_uncapped}}};

static uint64_t buffer_values(const struct layer *layer)
{
	return layer->team.world * layer->rows * layer->hidden;
}

static uint64_t wide_values(const struct layer *layer, uint64_t width)
{
	return layer->team.world * layer->rows * width;
}

static int fill(struct bench *bench, uint16_t *to, uint64_t count)
{
	uint64_t seed;

	bench->rounds++;
	seed = bench_seed(bench, bench->rank);
	TRY(bench_reserve(bench, count * sizeof(*to)));
	for (uint64_t at = 0; at < count; at++)
		((uint16_t *)bench->staging)[at] = (uint16_t)epd_bf16_encode(team_value(seed, at));
	return bench_adopt(epd_copy(bench->job, to, bench->staging, count * sizeof(*to)));
}

/* Gives every array values that depend only on `round`. */
static int fill_arrays(struct layer *layer, uint64_t round)
{
	struct bench *bench = layer->team.bench;

	bench->rounds = round;
	TRY(fill(bench, layer->buffer, buffer_values(layer)));
	TRY(fill(bench, layer->other, buffer_values(layer)));
	TRY(fill(bench, layer->weights, layer->width * layer->hidden));
	return fill(bench, layer->wide, wide_values(layer, layer->width));
}

static int add_to_digest(struct bench *bench, const uint16_t *from, uint64_t count,
			 uint64_t *digest)
{
	TRY(bench_fetch(bench, from, count * sizeof(*from)));
	for (uint64_t at = 0; at < count; at++)
		*digest += random_word(((const uint16_t *)bench->staging)[at], at << 16);
	return 0;
}

static int digest_of(struct layer *layer, const struct step *step, uint64_t round, uint64_t *digest)
{
	struct bench *bench = layer->team.bench;

	*digest = 0;
	TRY(fill_arrays(layer, round));
	TRY(stopwatch_take(&layer->team.watch, step));
	if (layer->scheme->scatters)
		return add_to_digest(bench, layer->other, layer->rows * layer->hidden, digest);
	TRY(add_to_digest(bench, layer->buffer, buffer_values(layer), digest));
	return add_to_digest(bench, layer->wide, wide_values(layer, layer->width), digest);
}

static int check_scheme(struct layer *layer)
{
	uint64_t round = layer->team.bench->rounds, apart, together;

	TRY(digest_of(layer, &serial, round, &apart));
	TRY(digest_of(layer, &steps[TOGETHER], round, &together));
	if (apart != together)
		return fail(EPD_ERR_MISMATCH,
			    "wrong data: %s gives other results than its two parts in turn",
			    layer->scheme->name);
	return 0;
}

static double gemm_us(const struct timing *timings)
{
	return MIN(timings[GEMM].p50_us, timings[PIECES].p50_us);
}

/* All ranks get the same times, and so come to the same width. */
static int size_gemm(struct layer *layer)
{
	uint64_t step = layer->most_width / WIDTH_STEPS;
	struct timing timings[N_STEPS];

	layer->width = layer->most_width / 4;
	for (int sizing = 1; sizing < SIZINGS; sizing++) {
		double wanted;

		TRY(stopwatch_take(&layer->team.watch, &loading));
		TRY(stopwatch_time(&layer->team.watch, steps, TOGETHER, timings));
		wanted = (double)layer->width * GEMM_PER_TRANSFER * timings[TRANSFER].p50_us /
			 gemm_us(timings);
		wanted = MIN(wanted, (double)layer->most_width);
		layer->width = MAX((uint64_t)wanted + step / 2, step) / step * step;
	}
	return stopwatch_take(&layer->team.watch, &loading);
}

static void report_row(const struct layer *layer, const char *what, struct result result)
{
	snprintf(result.name, LABEL_BYTES, "%s %s", layer->scheme->name, what);
	report_add(layer->team.bench->run->report, &result);
}

static void report_scheme(const struct layer *layer, const struct timing *timings)
{
	double transfer = timings[TRANSFER].p50_us, apart = gemm_us(timings) + transfer;
	double together = timings[TOGETHER].p50_us;
	char gemm[LABEL_BYTES / 2];

	snprintf(gemm, sizeof(gemm), "GEMM of width %ju", (uintmax_t)layer->width);
	report_row(layer, gemm, (struct result){.unit = "us", .value = gemm_us(timings)});
	report_row(layer, "transfer",
		   (struct result){.unit = "us",
				   .value = transfer,
				   .size = layer->rows * layer->hidden * sizeof(uint16_t)});
	report_row(layer, "together",
		   (struct result){.unit = "us",
				   .value = together,
				   .baseline_name = "one after the other",
				   .baseline = apart,
				   .rounds = timings[TOGETHER].rounds,
				   .checked = 1});
	report_row(layer, "in turn",
		   (struct result){.unit = "us",
				   .value = gemm_us(timings) + timings[UNCAPPED].p50_us,
				   .baseline_name = "overlapped",
				   .baseline = together});
	report_row(layer, "hidden",
		   (struct result){.unit = "%", .value = 100 * (apart - together) / transfer});
}

static int resolve_shape(struct layer *layer)
{
	const struct config *config = layer->team.bench->config;
	const struct sizes *sizes = layer->gemm.blas ? &with_blas : &without;
	uint64_t shard_bytes = config->size ?: sizes->shard_bytes;

	layer->hidden = config->hidden ?: sizes->hidden;
	layer->rows = shard_bytes / sizeof(uint16_t) / layer->hidden;
	layer->most_width = sizes->most_width;
	layer->splits = config->splits;
	if (layer->rows * layer->hidden * sizeof(uint16_t) != shard_bytes)
		return fail(EPD_ERR_INVALID, "--size must be a multiple of a row's %ju bytes",
			    (uintmax_t)layer->hidden * sizeof(uint16_t));
	if (layer->hidden % layer->splits)
		return fail(EPD_ERR_INVALID, "--splits must divide the %ju values of a row",
			    (uintmax_t)layer->hidden);
	return 0;
}

static int open_layer(struct layer *layer)
{
	struct bench *bench = layer->team.bench;
	struct epd_coll_options options = {sizeof(options)};
	uint64_t bytes = buffer_values(layer) * sizeof(uint16_t), taken;
	uint64_t widest = layer->most_width * sizeof(uint16_t);

	TRY(team_open(&layer->team, bytes, layer));
	layer->blocks = (uint32_t)bench->config->blocks
				?: MIN(GPU_BLOCKS, epd_coll_blocks(layer->team.coll));
	options.blocks = layer->blocks;
	taken = layer->blocks * (stopwatch_shares_gpu(bench) ? layer->team.world : 1);
	if (taken < epd_multiprocessors(bench->job))
		layer->gemm_multiprocessors = epd_multiprocessors(bench->job) - (uint32_t)taken;
	EPD_TRY(epd_overlap_create(bench->job, bytes, &options, &layer->overlap));
	layer->buffer = epd_overlap_buffer(layer->overlap);
	EPD_TRY(epd_scratch_alloc(bench->job, bytes, (void **)&layer->other));
	EPD_TRY(epd_scratch_alloc(bench->job, layer->hidden * widest, (void **)&layer->weights));
	EPD_TRY(epd_scratch_alloc(bench->job, wide_values(layer, widest), (void **)&layer->wide));
	return gemm_open(&layer->gemm);
}

static int run_schemes(struct layer *layer)
{
	struct bench *bench = layer->team.bench;
	struct timing timings[N_STEPS];

	TRY(gemm_find(&layer->gemm, bench));
	TRY(resolve_shape(layer));
	TRY(open_layer(layer));
	if (bench->rank == 0) {
		snprintf(bench->run->report->shape, LINE_BYTES,
			 "BF16 shards of %ju x %ju, %ju splits, %u block%s, %s",
			 (uintmax_t)layer->rows, (uintmax_t)layer->hidden, (uintmax_t)layer->splits,
			 layer->blocks, layer->blocks > 1 ? "s" : "",
			 layer->gemm.blas ? layer->gemm.blas->name
					  : "a plain kernel for want of cuBLAS or rocBLAS");
		team_report_method(&layer->team,
				   "the GEMM whole or in pieces, whichever is faster");
	}
	/* Zeros would make the first GEMMs faster than any real ones. */
	layer->width = layer->most_width / 4;
	TRY(fill_arrays(layer, 0));
	bench->measurements_left = N_SCHEMES * SIZINGS;
	for (layer->scheme = schemes; layer->scheme < schemes + N_SCHEMES; layer->scheme++) {
		TRY(size_gemm(layer));
		TRY(check_scheme(layer));
		TRY(stopwatch_time(&layer->team.watch, steps, N_STEPS, timings));
		if (bench->rank == 0)
			report_scheme(layer, timings);
	}
	return 0;
}

int bench_overlap(struct bench *bench)
{
	struct layer layer = {{bench, (uint64_t)bench->run->world}};
	int status = run_schemes(&layer);

	gemm_close(&layer.gemm);
	stopwatch_close(&layer.team.watch);
	return status;
}
