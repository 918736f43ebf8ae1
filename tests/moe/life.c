/* Buffers being made, masked by hand and destroyed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "tests/moe/calls.h"

#define DAWDLE_NS (50 * NS_PER_MS)

enum {
	WORLD = 3,
	CYCLES = 8, /* of which the heap holds four */
};

/* Nothing but the library keeps a fast rank's next buffer from a slow rank's last writes. */
static void cycle(struct rank *rank)
{
	CHECK_OK(epd_moe_destroy(NULL));
	for (uint64_t round = 0; round < CYCLES; round++) {
		buffer_open(rank, (struct epd_moe_options){.shrink = round % 2});
		if (round % 4)
			(round % 4 == 1 ? ll_round : ht_round)(rank,
							       scene_plain(rank->world, round), 0);
		buffer_close(rank);
	}
}

CASE(buffers_come_and_go)
{
	ranks_play((struct setup){WORLD}, cycle);
}

/* The second has contexts of its own, with the shortest rings. */
static void use_two_buffers(struct rank *rank)
{
	struct epd_contexts_options shallow = epd_contexts_defaults();
	struct epd_contexts *contexts;
	struct rank twin = *rank;
	struct calls first, second;

	shallow.depth = EPD_MIN_DEPTH;
	CHECK_OK(epd_contexts_create(rank->job, &shallow, &contexts));
	buffer_open(rank, (struct epd_moe_options){0});
	buffer_open(&twin, (struct epd_moe_options){.contexts = contexts, .ll_blocks = 2});
	first = calls_new(rank, scene_plain(rank->world, 1));
	second = calls_new(rank, scene_plain(rank->world, 2));
	second.ll.rank = second.ht.rank = &twin;
	for (enum call call = 0; call < CALL_COUNT; call++) {
		EXPECT_OK(rank, calls_make(&first, call) ?: calls_make(&second, call));
		calls_check(&first, call);
		calls_check(&second, call);
	}
	buffer_close(rank);
	rank_meet(rank); /* freeing waits for the GPU's running kernels */
	calls_check(&second, HT_COMBINE);
	ht_load_replay(&second.ht);
	ht_run_dispatch(&second.ht);
	CHECK_FAILS(epd_contexts_destroy(contexts), EPD_ERR_INVALID, "still uses");
	buffer_close(&twin);
	CHECK_OK(epd_contexts_destroy(contexts));
}

CASE(a_job_has_two_buffers_at_once)
{
	ranks_play((struct setup){WORLD}, use_two_buffers);
}

/*
 * With two calls in flight, rank 1's receives write releases into memory that the others have
 * freed.
 */
static void destroy_early(struct rank *rank)
{
	static int destroyed;
	uint64_t tickets[2];
	char found[BUFSIZ], zeros[BUFSIZ] = {0};
	struct ll pair[2];
	void *reused;

	buffer_open(rank, (struct epd_moe_options){0});
	for (int i = 0; i < 2; i++) {
		pair[i] = ll_new(rank, scene_plain(rank->world, 1));
		EXPECT_OK(rank, ll_dispatch(&pair[i], &tickets[i]));
	}
	while (rank->rank == 1 && __atomic_load_n(&destroyed, __ATOMIC_RELAXED) < rank->world - 1)
		clock_sleep(DAWDLE_NS / 10);
	if (rank->rank == 1)
		clock_sleep(DAWDLE_NS);
	for (int i = 0; i < 2; i++) {
		ll_receive(&pair[i], tickets[i]);
		ll_check_dispatch(&pair[i]);
	}
	EXPECT_OK(rank, epd_moe_destroy(rank->moe));
	__atomic_add_fetch(&destroyed, 1, __ATOMIC_RELAXED);
	EXPECT_OK(rank, epd_alloc(rank->job, sizeof(found), &reused));
	EXPECT_OK(rank, epd_copy(rank->job, found, reused, sizeof(found)));
	CHECK(!memcmp(found, zeros, sizeof(found)));
}

CASE(destroying_waits_for_nobody_and_late_writes_spoil_nothing)
{
	ranks_play((struct setup){WORLD}, destroy_early);
}

static void abandon_calls(struct rank *rank)
{
	uint64_t ticket;
	struct ll ll;

	buffer_open(rank, (struct epd_moe_options){0});
	ll = ll_new(rank, scene_plain(rank->world, 1));
	EXPECT_OK(rank, ll_dispatch(&ll, &ticket) ?: epd_sync(rank->job));
	if (rank->rank != 1) {
		ll_receive(&ll, ticket);
		ll_check_dispatch(&ll);
	}
	buffer_close(rank);
	buffer_open(rank, (struct epd_moe_options){0});
	calls_round(rank, scene_plain(rank->world, 2), 0);
	buffer_close(rank);
}

CASE(a_buffer_is_destroyed_with_a_call_in_flight)
{
	ranks_play((struct setup){WORLD}, abandon_calls);
}

/* Rank 0 leaves without destroying, and rank 1 exits without leaving. */
static void exit_untidily(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){0});
	calls_round(rank, scene_plain(rank->world, 1), 0);
	if (rank->rank == 0)
		return;
	rank_meet(rank);
	if (rank->rank == 1)
		_exit(EXIT_SUCCESS);
	rank_await_end(rank, 0);
	rank_await_end(rank, 1);
	EXPECT_OK(rank, epd_moe_destroy(rank->moe));
	EXPECT_OK(rank, epd_sync(rank->job));
}

CASE(ranks_exit_without_destroying)
{
	ranks_play((struct setup){WORLD, .processes = true}, exit_untidily);
}

/* `odd` are rank 1's options. Every rank must be told. */
static void check_not_created(struct rank *rank, struct epd_moe_options odd, int status,
			      const char *words)
{
	struct epd_moe_options usual = {sizeof(usual), MIB, .kernels = getenv("TEST_KERNELS")};
	struct epd_moe *moe = (struct epd_moe *)rank;

	odd.size = odd.size ?: usual.size;
	odd.bytes = odd.bytes ?: usual.bytes;
	odd.kernels = odd.kernels ?: usual.kernels;
	CHECK_FAILS(epd_moe_create(rank->job, rank->rank == 1 ? &odd : &usual, &moe), status,
		    words);
	CHECK(!moe);
}

static void create_wrongly(struct rank *rank)
{
	struct epd_moe_options huge = {sizeof(huge), 1ULL << 40};
	struct epd_contexts_options lonely = epd_contexts_defaults();
	struct epd_contexts *contexts;
	struct epd_moe *moe;

	lonely.peers = &rank->rank;
	lonely.n_peers = 1;
	CHECK_OK(epd_contexts_create(rank->job, &lonely, &contexts));
	check_not_created(rank, (struct epd_moe_options){.contexts = contexts}, EPD_ERR_INVALID,
			  "no peer");
	check_not_created(rank, (struct epd_moe_options){.bytes = 1}, EPD_ERR_INVALID, "too small");
	check_not_created(rank, (struct epd_moe_options){.ll_blocks = EPD_MOE_MAX_LL_BLOCKS + 1},
			  EPD_ERR_LIMIT, "65535 is the most");
	CHECK_FAILS(epd_moe_create(rank->job, &huge, &moe), EPD_ERR_NO_MEMORY,
		    "1099511627776 bytes are wanted, and the largest free");
	check_not_created(rank, (struct epd_moe_options){.bytes = 2 * MIB}, EPD_ERR_MISMATCH,
			  "2097152");
	check_not_created(rank, (struct epd_moe_options){.shrink = true}, EPD_ERR_MISMATCH,
			  "shrink");
	check_not_created(rank, (struct epd_moe_options){.in_place_bytes = MIB}, EPD_ERR_MISMATCH,
			  "in_place_bytes");
	check_not_created(rank, (struct epd_moe_options){.size = 8}, EPD_ERR_INVALID, "size");
	check_not_created(rank, (struct epd_moe_options){.kernels = "absent"}, EPD_ERR_PLATFORM,
			  "absent");
	buffer_open(rank, (struct epd_moe_options){.bytes = 8 * MIB});
	calls_round(rank, scene_plain(rank->world, 1), 0);
	buffer_close(rank);
}

CASE(a_failed_creation_is_told_to_all_and_keeps_no_heap)
{
	ranks_play((struct setup){WORLD}, create_wrongly);
}

static void set_masks(struct rank *rank, uint64_t ranks, bool masked)
{
	for (int peer = 0; peer < rank->world; peer++)
		if (ranks & BIT(peer))
			EXPECT_OK(rank, epd_moe_mask_set(rank->moe, peer, masked, rank->stream));
}

/* Each rank in turn is cut off from the others, and is then taken back. */
static void part_and_rejoin(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.shrink = true, .ll_blocks = 2});
	CHECK_FAILS(epd_moe_mask_set(rank->moe, rank->rank, true, rank->stream), EPD_ERR_INVALID,
		    "itself");
	CHECK_FAILS(epd_moe_mask_set(rank->moe, -1, true, rank->stream), EPD_ERR_INVALID, "-1");
	CHECK_FAILS(epd_moe_mask_set(rank->moe, rank->world, true, rank->stream), EPD_ERR_INVALID,
		    "rank");
	for (int loner = 0; loner < rank->world; loner++) {
		uint64_t masked =
			rank->rank == loner ? (BIT(rank->world) - 1) & ~BIT(loner) : BIT(loner);

		set_masks(rank, masked, true);
		calls_round(rank, scene_plain(rank->world, loner), masked);
		if (loner % 2)
			EXPECT_OK(rank, epd_moe_mask_clear(rank->moe, rank->stream));
		else
			set_masks(rank, masked, false);
		calls_round(rank, scene_plain(rank->world, 100 + loner), 0);
	}
	buffer_close(rank);
}

CASE(ranks_mask_each_other_by_hand_and_rejoin)
{
	ranks_play((struct setup){WORLD}, part_and_rejoin);
}

/* Each rank in turn makes no calls while the others go on, for an odd or even number of them. */
static void skip_and_rejoin(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.shrink = true, .ll_blocks = 2});
	for (int idler = 0; idler < rank->world; idler++) {
		for (int round = 0; round <= idler && rank->rank != idler; round++) {
			set_masks(rank, BIT(idler), true);
			calls_round(rank, scene_plain(rank->world, round), BIT(idler));
		}
		EXPECT_OK(rank, epd_allgather(rank->job, NULL, NULL, 0));
		EXPECT_OK(rank, epd_moe_mask_clear(rank->moe, rank->stream));
		calls_round(rank, scene_plain(rank->world, 100 + idler), 0);
	}
	buffer_close(rank);
}

CASE(a_rank_that_has_skipped_calls_catches_up_as_it_unmasks)
{
	ranks_play((struct setup){WORLD}, skip_and_rejoin);
}

/* Rank 0 drops the rows that rank 1 has sent, so its combine has nothing for rank 1 to sum. */
static void unmask_too_early(struct rank *rank)
{
	uint64_t ticket;
	struct ll ll;

	buffer_open(rank, (struct epd_moe_options){.shrink = true});
	ll = ll_new(rank, scene_plain(rank->world, 1));
	EXPECT_OK(rank, ll_dispatch(&ll, &ticket));
	set_masks(rank, rank->rank == 0 ? BIT(1) : 0, true);
	ll_receive(&ll, ticket);
	EXPECT_OK(rank, epd_moe_mask_clear(rank->moe, rank->stream) ?: ll_combine(&ll, NULL));
	if (rank->rank == 1)
		rank_take_blame(rank, EPD_ERR_MISMATCH, 0);
	ll_round(rank, scene_plain(rank->world, 2), 0);
	buffer_close(rank);
}

CASE(a_rank_that_was_masked_in_the_dispatch_sums_nothing_stale)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, unmask_too_early);
}
