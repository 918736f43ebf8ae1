/* A rank dies or stays away. With a long deadline, a wait that the news did not end shows. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "proto/util/clock.h"
#include "tests/coll/act.h"

enum {
	WORLD = 3,
	VICTIM = 1,
	LONG = 40000,
};

static struct plot plot_of(uint64_t i)
{
	enum epd_coll_op op = EPD_COLL_ALLTOALL + i % EPD_COLL_RING;

	return (struct plot){op, EPD_FP32, i / EPD_COLL_RING % 2 ? LONG : 4, i,
			     .row_count = op == EPD_COLL_ALLTOALLV};
}

/* A queue to a dead rank may fail before the news comes. */
static void blame_victim(struct rank *rank)
{
	int status = epd_sync(rank->job);

	EXPECT(rank, status == EPD_ERR_PEER_DEAD || status == EPD_ERR_COMPLETION,
	       "the status is %d", status);
	rank_take_blame(rank, status, VICTIM);
}

static void fail_each_call(struct member *member)
{
	for (uint64_t i = 0; i < 2ULL * EPD_COLL_RING; i++) {
		struct act act;

		arenas_reset(member->rank);
		act = act_new(member, plot_of(i + case_setting("TEST_SEED", 0)));
		EXPECT_OK(member->rank, act_call(&act));
		blame_victim(member->rank);
		act_check_failed(&act);
	}
}

static void play_death(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));

	member_add_overlap(&member);
	act_play(&member, plot_of(0));
	rank_meet(rank);
	if (rank->rank == VICTIM)
		rank_die(rank);
	if (case_setting("TEST_DROP", 0)) {
		rank_await_end(rank, VICTIM);
		CHECK_OK(epd_drop_dead_peers(rank->job));
	}
	fail_each_call(&member);
	member_close(&member);
}

CASE(a_dead_rank_ends_each_call_with_its_rank)
{
	ranks_play((struct setup){WORLD, true, 4 * MIB, .goes_on = true}, play_death);
}

/* Dies once a chunk has been staged for it, which is in the middle of a call. */
static void *die_after_a_step(void *member)
{
	struct epd_coll_view view;

	CHECK_OK(epd_coll_view_get(((struct member *)member)->coll, &view));
	while (!__atomic_load_n(&view.steps[0], __ATOMIC_ACQUIRE))
		sched_yield();
	rank_die(((struct member *)member)->rank);
}

static void play_death_in_mid_call(struct rank *rank)
{
	struct member member = member_open(rank, member_options(rank));
	struct act act = act_new(
		&member, (struct plot){EPD_COLL_ALLREDUCE, EPD_FP32, 10ULL * LONG, 0, STAGED});
	pthread_t killer;

	rank_meet(rank);
	if (rank->rank == VICTIM)
		CHECK(!pthread_create(&killer, NULL, die_after_a_step, &member));
	do
		EXPECT_OK(rank, act_call(&act));
	while (!epd_sync(rank->job));
	blame_victim(rank);
	rank_meet(rank); /* or the slower survivor could miss the faster one first */
	member_close(&member);
}

CASE(a_death_in_mid_call_is_blamed_on_no_survivor)
{
	ranks_play((struct setup){WORLD, true, 4 * MIB, .goes_on = true}, play_death_in_mid_call);
}

/* Rank 0 knows of the death, and so never makes the call that rank 2 is in. */
static void play_death_and_absence(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	struct member member;

	options.timeout_ns = 1000 * NS_PER_S;
	member = member_open(rank, options);
	rank_meet(rank);
	if (rank->rank == VICTIM)
		rank_die(rank);
	for (uint64_t i = 0; rank->rank && i < 2; i++) {
		struct act act = act_new(&member, plot_of(i));

		EXPECT_OK(rank, act_call(&act));
		blame_victim(rank);
	}
	rank_meet(rank);
	member_close(&member);
}

CASE(a_death_ends_the_wait_for_a_survivor_that_stays_away)
{
	ranks_play((struct setup){WORLD, true, .goes_on = true}, play_death_and_absence);
}

static void play_absence(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	struct member member;
	struct act act;

	options.timeout_ns = 50 * NS_PER_MS;
	member = member_open(rank, options);
	act = act_new(&member, plot_of(0));
	if (rank->rank != VICTIM) {
		EXPECT_OK(rank, act_call(&act));
		CHECK(rank_take_fault(rank, EPD_ERR_TIMEOUT,
				      "rank 1 has not done its part of an all-to-all")
			      .waited_ns < 30 * NS_PER_S);
		EXPECT_OK(rank, act_call(&act));
		rank_take_fault(rank, EPD_ERR_TIMEOUT, "rank 1 was lost before");
	}
	rank_meet(rank);
	member_close(&member);
}

CASE(an_absent_rank_is_named_at_the_communicators_deadline)
{
	ranks_play((struct setup){2, .goes_on = true}, play_absence);
}

/*
 * One rank gives up on the late one, and so has no shard to pass on. The last rank has more
 * patience, and hears from both in time.
 */
static void play_impatience(struct rank *rank)
{
	static bool has_given_up;
	struct epd_coll_options options = member_options(rank);
	struct member member;
	struct act act;

	options.timeout_ns = rank->rank < 2 ? 50 * NS_PER_MS : 5 * NS_PER_S;
	member = member_open(rank, options);
	act = act_new(&member, (struct plot){EPD_COLL_ALLREDUCE, EPD_FP32, 2000});
	rank_meet(rank);
	while (rank->rank == VICTIM && !__atomic_load_n(&has_given_up, __ATOMIC_RELAXED))
		clock_sleep(NS_PER_MS);
	EXPECT_OK(rank, act_call(&act));
	CHECK_EQUAL(epd_sync(rank->job), EPD_ERR_TIMEOUT);
	__atomic_store_n(&has_given_up, true, __ATOMIC_RELAXED);
	CHECK_OK(epd_fault_clear(rank->job));
	rank_meet(rank);
	member_close(&member);
}

CASE(a_loss_that_one_rank_alone_has_seen_fails_all_that_get_its_data)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, play_impatience);
}

/*
 * Rank 0 gives up on the late rank in the first call, which the last rank completes. That rank
 * comes last to the second call, and so finds all headers at once, as the fast path needs.
 */
static void play_short_call_after_a_loss(struct rank *rank)
{
	static bool has_given_up;
	enum epd_coll_op op =
		case_setting("TEST_SUMS", 1) ? EPD_COLL_ALLREDUCE : EPD_COLL_ALLGATHER;
	struct epd_coll_options options = member_options(rank);
	struct member member;
	struct act act;

	options.timeout_ns = rank->rank == 0 ? 50 * NS_PER_MS : 0;
	member = member_open(rank, options);
	act = act_new(&member, (struct plot){op, EPD_FP32, 64, 0, IN_HEAP});
	rank_meet(rank);
	while (rank->rank == VICTIM && !__atomic_load_n(&has_given_up, __ATOMIC_RELAXED))
		clock_sleep(NS_PER_MS);
	EXPECT_OK(rank, act_call(&act));
	if (epd_sync(rank->job))
		CHECK_OK(epd_fault_clear(rank->job));
	if (rank->rank == 0)
		__atomic_store_n(&has_given_up, true, __ATOMIC_RELAXED);
	rank_meet(rank);
	if (rank->rank == WORLD - 1)
		clock_sleep(200 * NS_PER_MS);
	EXPECT_OK(rank, act_call(&act));
	CHECK_EQUAL(epd_sync(rank->job), EPD_ERR_TIMEOUT);
	act_check_failed(&act);
	CHECK_OK(epd_fault_clear(rank->job));
	rank_meet(rank);
	member_close(&member);
}

CASE(a_short_call_fails_on_another_ranks_earlier_loss)
{
	ranks_play((struct setup){WORLD, .goes_on = true}, play_short_call_after_a_loss);
}

/*
 * The late rank finds the others' headers, and so could write into their buffers. Its own deadline
 * is too far off to end a wait.
 */
static void play_lateness(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	bool late = rank->rank == VICTIM;
	struct member member;
	struct act act;

	options.timeout_ns = late ? 0 : TIMEOUT_AMONG_OTHERS_NS;
	member = member_open(rank, options);
	act = act_new(&member, (struct plot){EPD_COLL_ALLGATHER, EPD_FP32, LONG, 0, IN_HEAP});
	for (int turn = 0; turn < 2; turn++) {
		if (turn == late) {
			EXPECT_OK(rank, act_call(&act));
			rank_take_fault(rank, EPD_ERR_TIMEOUT,
					late ? "has given up waiting for it" : "EPD_TIMEOUT");
		}
		rank_meet(rank);
	}
	act_check_failed(&act);
	member_close(&member);
}

CASE(a_rank_that_was_given_up_hears_so_and_writes_no_outputs)
{
	ranks_play((struct setup){2, .arena = 2 * MIB, .goes_on = true}, play_lateness);
}

static struct rank *reader;
static void *unwritable;

/* Holds the reader in the middle of its copy, until the other rank has given up and moved on. */
static void hold_reader(int number)
{
	rank_meet(reader);
	mprotect(unwritable, 2 * sizeof(float[LONG]), PROT_READ | PROT_WRITE);
}

static void play_late_read(struct rank *rank)
{
	struct epd_coll_options options = member_options(rank);
	struct array send = array_new(rank, "send", PLACE_HEAP, 2 * sizeof(float[LONG]));
	struct epd_coll_args args = {sizeof(args), send.device, .count = LONG, .blocks = 1};
	bool is_reader = rank->rank == VICTIM;
	struct member member;

	options.timeout_ns = is_reader ? 0 : 500 * NS_PER_MS;
	member = member_open(rank, options);
	args.recv = mmap(NULL, send.bytes, is_reader ? PROT_NONE : PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	reader = rank;
	unwritable = args.recv;
	if (is_reader)
		CHECK(!sigaction(SIGSEGV, &(struct sigaction){.sa_handler = hold_reader}, NULL));
	rank_meet(rank);
	EXPECT_OK(rank, epd_coll_alltoall(member.coll, &args, rank->stream));
	rank_take_fault(rank, EPD_ERR_TIMEOUT, is_reader ? "has given up" : "rank 1");
	if (!is_reader) {
		memset(send.device, 0, send.bytes);
		rank_meet(rank);
	}
	CHECK(is_filled(args.recv, send.bytes, UINT8_MAX));
	rank_meet(rank);
	member_close(&member);
}

CASE(a_rank_that_reads_in_place_after_it_was_given_up_fails)
{
	ranks_play((struct setup){2, true, .goes_on = true}, play_late_read);
}
