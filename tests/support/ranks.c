#include "tests/support/ranks.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/case.h"

enum {
	HEAP_BYTES = 1 << 20,
};

struct rank {
	pthread_t thread;
	rank_fn *run;
	int rank;
	int world;
};

/* NULL, for the default, unless the test has several daemons. */
static const char *socket_of(int rank)
{
	uint64_t nodes = case_setting("TEST_NODES", 0);
	char variable[32];

	if (!nodes)
		return NULL;
	snprintf(variable, sizeof(variable), "TEST_SOCKET_%d", rank % (int)nodes);
	CHECK(getenv(variable));
	return getenv(variable);
}

static void *rank_main(void *argument)
{
	const struct rank *rank = argument;
	struct epd_join_options options = epd_join_defaults();

	options.rank = rank->rank;
	options.world = rank->world;
	options.socket = socket_of(rank->rank);
	options.heap_size = HEAP_BYTES;
	rank->run(options);
	return NULL;
}

void ranks_as_threads(int world, rank_fn *run)
{
	struct rank *ranks = calloc((size_t)world, sizeof(*ranks));

	CHECK(ranks);
	for (int i = 0; i < world; i++) {
		ranks[i] = (struct rank){.run = run, .rank = i, .world = world};
		CHECK(!pthread_create(&ranks[i].thread, NULL, rank_main, &ranks[i]));
	}
	for (int i = 0; i < world; i++)
		pthread_join(ranks[i].thread, NULL);
	free(ranks);
}

void ranks_as_processes(int world, rank_fn *run)
{
	for (int i = 0; i < world; i++) {
		pid_t pid = fork();

		CHECK(pid >= 0);
		if (pid == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			rank_main(&(struct rank){.run = run, .rank = i, .world = world});
			exit(EXIT_SUCCESS);
		}
	}
	for (int i = 0; i < world; i++) {
		int state;

		CHECK(wait(&state) > 0);
		CHECK(WIFEXITED(state) ? WEXITSTATUS(state) == 0 : WTERMSIG(state) == SIGKILL);
	}
}

void ranks_run(int world, rank_fn *run)
{
	if (case_setting("TEST_PROCESSES", 0))
		ranks_as_processes(world, run);
	else
		ranks_as_threads(world, run);
}
