/*
 * libepd takes a rank's node from $EPD_NODE, which it reads before a join's first all-gather.
 * Threads share that variable, so each holds a lock from setting it until that all-gather. To see
 * when that comes, it gives the job an all-gather of its own, which a meeting serves.
 */
#include "tools/epbench/nodes.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static pthread_mutex_t environment = PTHREAD_MUTEX_INITIALIZER;

static int set_node(uint64_t node)
{
	char name[LABEL_BYTES];

	snprintf(name, sizeof(name), "%ju", (uintmax_t)node);
	return setenv("EPD_NODE", name, true) ? fail_errno("setting EPD_NODE") : 0;
}

int nodes_resolve(const struct config *config)
{
	if (config->ranks_per_node && strcasecmp(config_wanted_path(config), "auto") != 0)
		return fail(EPD_ERR_INVALID,
			    "--ranks-per-node chooses each peer's path, but path %s is forced",
			    config_wanted_path(config));
	return 0;
}

int nodes_prepare(const struct config *config)
{
	return config->ranks_per_node ? set_node(0) : 0;
}

static void release_environment(struct bench *bench)
{
	if (bench->holds_environment)
		pthread_mutex_unlock(&environment);
	bench->holds_environment = false;
}

static int gather(void *context, const void *mine, void *all, size_t bytes)
{
	struct bench *bench = context;

	release_environment(bench);
	return epd_meeting_allgather(bench->meeting, mine, all, bytes);
}

int nodes_join(struct bench *bench, struct epd_join_options options)
{
	uint64_t ranks_per_node = bench->config->ranks_per_node;
	int status;

	if (ranks_per_node && bench->run->threads) {
		EPD_TRY(epd_meeting_open(&options, &bench->meeting));
		options.allgather = gather;
		options.allgather_context = bench;
		pthread_mutex_lock(&environment);
		bench->holds_environment = true;
	}
	status = ranks_per_node ? set_node((uint64_t)bench->rank / ranks_per_node) : 0;
	if (!status)
		status = bench_adopt(epd_join(&options, &bench->job));
	release_environment(bench);
	return status;
}
