/* Starts epbench's ranks: threads on a GPU, where processes would take turns; else processes. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "tools/common/children.h"
#include "tools/common/tool.h"
#include "tools/epbench/nodes.h"

#define MOST_GPU_QUEUES "32"

struct rank_thread {
	pthread_t thread;
	const struct run *run;
	int rank;
};

static int rank_in_process(int rank, void *context)
{
	const struct run *run = context;
	const struct command *command = run->config->command;

	return (command->run_rank ?: bench_run_rank)(run, rank) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void *rank_in_thread(void *argument)
{
	const struct rank_thread *self = argument;

	bench_run_rank(self->run, self->rank);
	return NULL;
}

static int run_threads(struct run *run)
{
	struct rank_thread *threads = calloc((size_t)run->world, sizeof(*threads));
	int started = 0, status = threads ? 0 : fail_no_memory();
	struct spin_barrier barrier = {0};

	run->threads = &barrier;
	while (!status && started < run->world) {
		threads[started] = (struct rank_thread){.run = run, .rank = started};
		errno = pthread_create(&threads[started].thread, NULL, rank_in_thread,
				       &threads[started]);
		status = errno ? fail_errno("starting a rank") : 0;
		started += !status;
	}
	while (started)
		pthread_join(threads[--started].thread, NULL);
	run->threads = NULL;
	free(threads);
	return status;
}

static int run_processes(struct run *run)
{
	int exit_code = 0;
	int status = children_run(run->world, rank_in_process, run, &exit_code);

	if (!status && exit_code && !run->report->status)
		return fail(EPD_ERR_PEER_DEAD, "a rank ended with code %d", exit_code);
	return status;
}

static int start_ranks(struct run *run)
{
	const struct config *config = run->config;
	const char *platform = "cpu";
	int status = tool_mark_launch() ?: nodes_prepare(config);

	/* Streams share a few of the GPU's queues, where a kernel that waits holds up the rest. */
	if (config->kernels_overlap) {
		setenv("CUDA_DEVICE_MAX_CONNECTIONS", MOST_GPU_QUEUES, false);
		setenv("GPU_MAX_HW_QUEUES", MOST_GPU_QUEUES, false);
	}
	/* A process that has touched a GPU cannot fork ranks, so it looks only if it need not. */
	if (!status && !config->processes && epd_platform_find(config->platform, &platform, NULL))
		status = fail(EPD_ERR_PLATFORM, "%s", epd_last_error());
	if (status)
		return status;
	if (!strcmp(platform, "cpu"))
		return run_processes(run);
	if (!config->ranks && config->gpu_ranks)
		run->world = (int)config->gpu_ranks;
	return run_threads(run);
}

/* Launchers may deal ranks out to nodes in turn, so a rank's own number says nothing of its GPU. */
static int find_local_rank(struct run *run)
{
	static const char *const variables[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
						"MPI_LOCALRANKID", "FLUX_TASK_LOCAL_ID",
						"SLURM_LOCALID"};
	static const char *const worlds[] = {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
					     "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS"};

	for (size_t i = 0; i < sizeof(variables) / sizeof(variables[0]); i++) {
		const char *text = epd_variable(variables[i]), *world = epd_variable(worlds[i]);
		uint64_t number;

		/* An outer launcher of another size has started only the inner one's helpers. */
		if (!text || !world || strtol(world, NULL, 10) != run->world)
			continue;
		TRY(text_to_number(variables[i], text, 0, EPD_MAX_RANKS - 1, &number));
		run->local_rank = (int)number;
		break;
	}
	return 0;
}

/* Sets `*rank` if a launcher has started this process as one of several. */
static int find_world(struct run *run, int *rank)
{
	const struct config *config = run->config;

	if (epd_rank_from_environment(rank, &run->world))
		return fail(EPD_ERR_INVALID, "%s", epd_last_error());
	if (run->world == 1) {
		*rank = -1;
		run->world = (int)(config->ranks ?: config->command->ranks);
		return 0;
	}
	if (config->ranks && config->ranks != (uint64_t)run->world)
		return fail(EPD_ERR_INVALID,
			    "--ranks is %ju, but the launcher started %d; leave it out",
			    (uintmax_t)config->ranks, run->world);
	return find_local_rank(run);
}

int main(int argc, char **argv)
{
	struct config config;
	struct run run = {.config = &config, .started_ns = clock_now(), .local_rank = -1};
	int rank, status = 0;

	tool_survive_file_limit();
	if (config_parse(&config, argc, argv) || find_world(&run, &rank)) {
		tool_say("%s", failure_text());
		return EXIT_USAGE;
	}
	run.report = mmap(NULL, sizeof(*run.report), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (run.report == MAP_FAILED)
		return tool_exit_code(fail_no_memory());
	if (rank >= 0)
		rank_in_process(rank, &run);
	else
		status = start_ranks(&run);
	if (status) {
		tool_say("%s", failure_text());
		report_failure(run.report, status);
	}
	run.report->ranks = (uint64_t)run.world;
	if (rank <= 0 && !config.command->run_rank &&
	    tool_exit_code(report_print(run.report, &config)))
		return EXIT_FAILURE;
	if (run.report->status == EPD_ERR_NO_DAEMON)
		return EXIT_NO_DAEMON;
	return run.report->status ? EXIT_FAILURE : EXIT_SUCCESS;
}
