/* A job that runs while the test upgrades its daemon. Rank 0 prints a line for each round. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "tests/client/jobs.h"

/* Leaves most of the guest's one core to dpkg. */
#define PAUSE_NS (100 * NS_PER_MS)

enum {
	RANKS = 2,
	WORDS = 2048,
};

static uint64_t word_of(uint64_t round, int rank, uint64_t position)
{
	return (round * RANKS + (uint64_t)rank) * WORDS + position;
}

static void exchange_until_told(struct epd_join_options options)
{
	struct epd_job *job = join(options);
	uint64_t *sent = heap_memory(job, sizeof(uint64_t[2][WORDS])), *received = sent + WORDS;
	int peer = 1 - options.rank;
	bool is_over[RANKS] = {false};

	CHECK(!strcmp(epd_peer_path(job, peer), "proxy"));
	for (uint64_t round = 1; !is_over[0]; round++) {
		bool is_told = !access(getenv("TEST_STOP_FILE") ?: "", F_OK);

		for (uint64_t i = 0; i < WORDS; i++)
			sent[i] = word_of(round, options.rank, i);
		CHECK_OK(put(own_view(job), received, sent, sizeof(uint64_t[WORDS]), peer));
		CHECK_OK(quiet(own_view(job)));
		CHECK_OK(epd_allgather(job, NULL, NULL, 0));
		for (uint64_t i = 0; i < WORDS; i++)
			CHECK_EQUAL(received[i], word_of(round, peer, i));
		CHECK_OK(epd_allgather(job, &is_told, is_over, sizeof(is_told)));
		if (options.rank == 0)
			puts("checked");
		fflush(stdout);
		clock_sleep(PAUSE_NS);
	}
	leave_together(job);
}

CASE(every_word_arrives_until_the_test_ends_it)
{
	ranks_run(RANKS, exchange_until_told);
}
