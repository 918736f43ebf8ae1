#include "tests/client/jobs.h"

#include <epd/device.h>

struct epd_join_options alone(void)
{
	struct epd_join_options options = epd_join_defaults();

	options.heap_size = 1 << 20;
	return options;
}

struct epd_job *join(struct epd_join_options options)
{
	struct epd_job *job;

	CHECK_OK(epd_join(&options, &job));
	return job;
}

int try_join(struct epd_join_options options)
{
	struct epd_job *job = (struct epd_job *)&options;
	int status = epd_join(&options, &job);

	CHECK(!status == (job != NULL));
	return status ?: epd_leave(job);
}

void leave_together(struct epd_job *job)
{
	CHECK_OK(epd_allgather(job, NULL, NULL, 0));
	CHECK_OK(epd_leave(job));
}

void *heap_memory(struct epd_job *job, size_t bytes)
{
	void *pointer;

	CHECK_OK(epd_alloc(job, bytes, &pointer));
	return pointer;
}

struct epd_view view_of(struct epd_contexts *contexts)
{
	struct epd_view view;

	CHECK_OK(epd_view_get(contexts, &view));
	return view;
}

struct epd_view own_view(struct epd_job *job)
{
	return view_of(epd_job_contexts(job));
}

int put(struct epd_view view, void *to, const void *from, size_t bytes, int peer)
{
	return epd_put(&view, EPD_THREAD, to, from, bytes, peer);
}

int await_signal(struct epd_view view, const uint64_t *signal, int peer)
{
	return epd_signal_wait(&view, EPD_THREAD, signal, 1, peer);
}

int quiet(struct epd_view view)
{
	return epd_quiet(&view, EPD_THREAD);
}

uint64_t pass_on(struct epd_job *job, struct epd_view view, uint64_t value)
{
	uint64_t *words = heap_memory(job, 2 * sizeof(value));

	words[0] = value;
	CHECK_OK(put(view, &words[1], &words[0], sizeof(value), (view.rank + 1) % view.world));
	CHECK_OK(quiet(view));
	CHECK_OK(epd_allgather(job, NULL, NULL, 0));
	value = words[1];
	CHECK_OK(epd_free(job, words));
	return value;
}

struct epd_view explicit_context(struct epd_view view, uint32_t index)
{
	struct epd_view context;

	CHECK_OK(epd_context_explicit(&view, index, EPD_ANYONE, &context));
	return context;
}
