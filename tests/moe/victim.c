#include "tests/moe/victim.h"

#include <signal.h>
#include <time.h>

#include "proto/util/clock.h"

static void (*chosen_body)(struct rank *rank, enum call call);
static enum call chosen_call;

int victim(void)
{
	return (int)case_setting("TEST_VICTIM", 1);
}

uint64_t short_deadline_ns(void)
{
	return case_setting("TEST_DEADLINE_MS", 1000) * NS_PER_MS;
}

struct calls begin_with_short_deadline(struct rank *rank, enum call call)
{
	struct calls calls;

	buffer_open(rank, (struct epd_moe_options){.timeout_ns = short_deadline_ns()});
	calls = calls_new(rank, scene_plain(rank->world, call));
	rank_meet(rank);
	calls_lead_up_to(&calls, call);
	rank_meet(rank);
	return calls;
}

void victim_dies(struct rank *rank)
{
	rank_meet(rank);
	if (rank->rank == victim())
		rank_die(rank);
}

static void start_timer(const struct rank *rank, int number, uint64_t ns, bool repeats)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
	struct timespec delay = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
	struct itimerspec times = {repeats ? delay : (struct timespec){0}, delay};
	timer_t timer;

	if (rank->rank != victim())
		return;
	CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
	CHECK(!timer_settime(timer, 0, &times, NULL));
}

void victim_gets_signal(const struct rank *rank, int number, uint64_t ns)
{
	start_timer(rank, number, ns, true);
}

void victim_gets_signal_once(const struct rank *rank, int number, uint64_t ns)
{
	start_timer(rank, number, ns, false);
}

static void play_chosen(struct rank *rank)
{
	chosen_body(rank, chosen_call);
}

void play_each_call(int world, bool goes_on, void (*body)(struct rank *rank, enum call call))
{
	chosen_body = body;
	for (chosen_call = 0; chosen_call < CALL_COUNT; chosen_call++)
		if (case_setting("TEST_CALLS", UINT8_MAX) & BIT(chosen_call))
			ranks_play((struct setup){world, .processes = true, .goes_on = goes_on},
				   play_chosen);
}
