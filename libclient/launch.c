#include "libclient/launch.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/failure.h"

enum {
	MAX_BLOCK_THREADS = 1024
};

struct epd_library {
	LIST_ENTRY(epd_library) link;
	const struct platform *platform;
	void *handle;
};

int epd_library_load(struct epd_job *job, const char *stem, struct epd_library **library)
{
	char path[PATH_MAX];
	struct epd_library *fresh;
	int status;

	REQUIRE_JOB(job);
	REQUIRE(stem);
	REQUIRE(library);
	/* With no slash, dlopen would search the library path where the GPU runtimes do not. */
	snprintf(path, sizeof(path), "%s%s%s", strchr(stem, '/') ? "" : "./", stem,
		 platform_library_suffix(&job->platform));
	fresh = calloc(1, sizeof(*fresh));
	if (!fresh)
		return fail_no_memory();
	fresh->platform = &job->platform;
	status = PLATFORM_CALL(&job->platform, library_load, path, &fresh->handle);
	if (status) {
		free(fresh);
		return fail(status, "cannot load the kernels in %s: %s", path, failure_text());
	}
	pthread_mutex_lock(&job->tables);
	LIST_INSERT_HEAD(&job->libraries, fresh, link);
	pthread_mutex_unlock(&job->tables);
	*library = fresh;
	return 0;
}

void libraries_unload_all(struct epd_job *job)
{
	struct epd_library *next;

	for (struct epd_library *each = LIST_FIRST(&job->libraries); each; each = next) {
		next = LIST_NEXT(each, link);
		job->platform.ops->library_unload(job->platform.device, each->handle);
		free(each);
	}
}

int epd_kernel_find(struct epd_library *library, const char *name, const struct epd_kernel **kernel)
{
	const void *handle = NULL;
	int status;

	REQUIRE(library);
	REQUIRE(name);
	REQUIRE(kernel);
	status = PLATFORM_CALL(library->platform, kernel_find, library->handle, name, &handle);
	*kernel = handle;
	return status ? fail(status, "there is no kernel '%s': %s", name, failure_text()) : 0;
}

int library_load_own(struct epd_job *job, const char *name, struct epd_library **library)
{
	char stem[PATH_MAX];

	platform_own_file(name, stem, sizeof(stem));
	return epd_library_load(job, stem, library);
}

int epd_launch(struct epd_job *job, const struct epd_kernel *kernel, uint32_t blocks,
	       uint32_t threads, const void *args, size_t args_size)
{
	REQUIRE_JOB(job);
	REQUIRE(kernel);
	REQUIRE(args);
	return epd_launch_on(job, epd_stream(job), kernel, blocks, threads, args, args_size);
}

int epd_launch_on(struct epd_job *job, void *stream, const struct epd_kernel *kernel,
		  uint32_t blocks, uint32_t threads, const void *args, size_t args_size)
{
	REQUIRE_JOB(job);
	REQUIRE(kernel);
	REQUIRE(args);
	if (!blocks || !threads || threads > MAX_BLOCK_THREADS)
		return fail(EPD_ERR_INVALID,
			    "a launch has at least 1 block of 1 to %d threads, not %u of %u",
			    MAX_BLOCK_THREADS, blocks, threads);
	return PLATFORM_CALL(&job->platform, launch, stream, kernel, blocks, threads, args,
			     args_size);
}

int epd_launch_failed(const char *reason)
{
	return reason ? fail(EPD_ERR_PLATFORM, "the launch failed: %s", reason) : 0;
}

int epd_sync(struct epd_job *job)
{
	REQUIRE_JOB(job);
	return epd_sync_on(job, epd_stream(job));
}

int epd_sync_on(struct epd_job *job, void *stream)
{
	REQUIRE_JOB(job);
	if (stream == epd_stream(job) && job_is_recording(job))
		return fail(EPD_ERR_INVALID,
			    "a stream cannot be waited for while it records; call epd_graph_end");
	return PLATFORM_CALL(&job->platform, sync, stream) ?: epd_fault_get(job, NULL);
}
