/* Lists the puts that match a call's counters, and posts them as the baseline of low latency. */
#include "tools/epbench/moe/puts.h"

#include <stdlib.h>
#include <sys/param.h>

#include "tools/epbench/moe/wire.h"

/* The size of the sources' area, and of the targets'. Puts go round it if they need more. */
static uint64_t area_bytes(const struct rank *rank)
{
	return rank->tally.most_rows * rank_combine_bytes(rank);
}

uint64_t plain_puts_heap_bytes(const struct rank *rank)
{
	return 2 * area_bytes(rank);
}

/* Takes the peers in turn. The last put to each has what is left of its bytes. */
static void list_puts(const struct rank *rank, const struct row_puts_args *args,
		      struct epd_counters *peers, struct row_put *list)
{
	uint64_t places = area_bytes(rank) / args->row_bytes, count = 0;

	for (uint64_t turn = 0; count < args->count; turn++) {
		for (uint32_t peer = 0; peer < rank->routing.ranks; peer++) {
			uint64_t bytes = MIN(peers[peer].bytes, args->row_bytes);
			uint64_t first_place =
				places * (uint64_t)rank->bench->rank / rank->routing.ranks;

			if (!bytes)
				continue;
			list[count] = (struct row_put){(uint32_t)((first_place + turn) % places),
						       (uint32_t)(count % places), (uint32_t)bytes,
						       (int32_t)peer};
			peers[peer].bytes -= bytes;
			count++;
		}
	}
}

static int match_call(struct plain_puts *puts, int call, const struct step *step)
{
	struct rank *rank = puts->rank;
	struct row_puts_args *args = &puts->calls[call];
	struct epd_counters peers[EPD_MOE_MAX_RANKS];
	struct row_put *list;
	int status;

	TRY(wire_count_step(rank, step, peers));
	for (uint32_t peer = 0; peer < rank->routing.ranks; peer++) {
		puts->bytes[call] += peers[peer].bytes;
		args->count += howmany(peers[peer].bytes, args->row_bytes);
	}
	list = calloc(args->count + 1, sizeof(*list));
	if (!list)
		return fail_no_memory();
	list_puts(rank, args, peers, list);
	status = rank_upload(rank, list, args->count * sizeof(*list), &args->puts);
	free(list);
	return status;
}

int plain_puts_match(struct plain_puts *puts, const struct step steps[N_CALLS])
{
	for (int call = 0; call < N_CALLS; call++)
		TRY(match_call(puts, call, &steps[call]));
	return 0;
}

int plain_puts_open(struct plain_puts *puts, struct rank *rank)
{
	struct bench *bench = rank->bench;
	struct row_puts_args args = {.view = bench->view};

	EPD_TRY(epd_alloc(bench->job, area_bytes(rank), (void **)&args.from));
	EPD_TRY(epd_alloc(bench->job, area_bytes(rank), (void **)&args.to));
	*puts = (struct plain_puts){rank, {args, args}};
	puts->calls[DISPATCH].row_bytes = rank_dispatch_bytes(rank);
	puts->calls[COMBINE].row_bytes = rank_combine_bytes(rank);
	EPD_TRY(epd_kernel_find(bench->library, "put_rows", &puts->put_rows));
	return bench_adopt(epd_kernel_find(bench->library, "quiet", &puts->quiet));
}

int plain_puts_post(const struct plain_puts *puts, int call, void *stream)
{
	struct epd_job *job = puts->rank->bench->job;

	return bench_adopt(epd_launch_on(job, stream, puts->put_rows, epd_multiprocessors(job),
					 puts->rank->on_gpu ? BLOCK_THREADS : 1, &puts->calls[call],
					 sizeof(puts->calls[call])));
}

int plain_puts_quiet(const struct plain_puts *puts, void *stream)
{
	struct epd_job *job = puts->rank->bench->job;

	return bench_adopt(epd_launch_on(job, stream, puts->quiet, 1, epd_wave_size(job),
					 &puts->calls[DISPATCH], sizeof(puts->calls[DISPATCH])));
}
