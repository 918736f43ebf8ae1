/* Many jobs and threads in one process, and what is left when they are done. */
#include <glob.h>
#include <pthread.h>
#include <stdio.h>

#include "tests/client/jobs.h"

enum {
	ROUNDS = 5,
	JOBS = 3,
	THREADS = 4,
};

static void come_and_go(struct epd_join_options options)
{
	int thread = options.rank;
	char name[] = {(char)('a' + thread / 2), '\0'};

	options.name = name;
	options.rank = thread % 2;
	options.world = 2;
	for (int round = 0; round < ROUNDS; round++) {
		struct epd_job *job;

		options.path = round % 2 ? "store" : "soft";
		job = join(options);
		CHECK_EQUAL(pass_on(job, own_view(job), thread), thread ^ 1);
		leave_together(job);
	}
}

CASE(threads_run_several_jobs_at_once)
{
	ranks_as_threads(2 * JOBS, come_and_go);
}

static struct epd_job *common_job;

static void wait_or_interrupt(struct epd_join_options thread)
{
	struct epd_view view = own_view(common_job);

	if (thread.rank == 0)
		CHECK_EQUAL(await_signal(view, (uint64_t *)view.heap, 0), EPD_ERR_INTERRUPTED);
	else
		epd_interrupt(common_job);
}

CASE(an_interrupt_ends_waits_for_good_and_leaving_needs_no_daemon)
{
	struct epd_join_options options = alone();
	uint64_t *words;

	options.path = "soft";
	common_job = join(options);
	words = heap_memory(common_job, 2 * sizeof(*words));
	ranks_as_threads(2, wait_or_interrupt);
	CHECK_FAILS(epd_fault_get(common_job, NULL), EPD_ERR_INTERRUPTED, "interrupted");
	CHECK_OK(epd_fault_clear(common_job));
	CHECK_EQUAL(await_signal(own_view(common_job), words, 0), EPD_ERR_INTERRUPTED);
	daemon_stall();
	CHECK_OK(put(own_view(common_job), &words[1], &words[0], sizeof(*words), 0));
	CHECK_OK(epd_leave(common_job));
	daemon_resume();
	epd_interrupt(NULL);
}

static void change_the_common_job(struct epd_join_options thread)
{
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		uint64_t *target = heap_memory(common_job, sizeof(round)), *source;
		struct epd_contexts *contexts;
		struct epd_region *region;
		void *scratch;

		CHECK_OK(epd_contexts_create(common_job, NULL, &contexts));
		CHECK_OK(epd_region_alloc(common_job, sizeof(round), EPD_MEMORY_HOST, &region));
		CHECK_OK(epd_scratch_alloc(common_job, 1, &scratch));
		source = epd_host_pointer(common_job, epd_region_pointer(region));
		*source = round * THREADS + (uint64_t)thread.rank;
		CHECK_OK(put(view_of(contexts), target, source, sizeof(round), 0));
		CHECK_OK(epd_contexts_destroy(contexts));
		CHECK_EQUAL(*target, *source);
		epd_region_free(region);
		CHECK_OK(epd_free(common_job, target));
		CHECK_OK(epd_sync(common_job));
	}
}

CASE(threads_change_one_job_at_once)
{
	struct epd_join_options options = alone();

	options.path = "soft";
	common_job = join(options);
	ranks_as_threads(THREADS, change_the_common_job);
	CHECK_OK(epd_leave(common_job));
}

static size_t files_and_shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	size_t count;
	glob_t fds;

	CHECK(maps && !glob("/proc/self/fd/*", 0, NULL, &fds));
	count = fds.gl_pathc;
	globfree(&fds);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "/memfd:") != NULL;
	fclose(maps);
	return count;
}

static void leave_a_mess(struct epd_join_options options)
{
	struct epd_contexts_options too_shallow = epd_contexts_defaults();
	struct epd_job *job = join(options);
	struct epd_contexts *contexts;
	struct epd_region *region;

	CHECK_OK(epd_contexts_create(job, NULL, &contexts));
	CHECK_OK(epd_region_alloc(job, 1, EPD_MEMORY_HOST, &region));
	leave_together(job);
	too_shallow.depth = 0;
	options.contexts = &too_shallow;
	CHECK_FAILS(try_join(options), EPD_ERR_INVALID, "depth");
}

CASE(leaving_and_failing_to_join_leak_nothing)
{
	size_t before = files_and_shared_mappings();

	ranks_as_threads(2, leave_a_mess);
	ranks_as_threads(2, come_and_go);
	CHECK_EQUAL(files_and_shared_mappings(), before);
}
