/* Collectives on a stream of their own, tied to the caller's by events, as graphs can record. */
#include "libclient/coll/overlap.h"

#include <stdlib.h>

#include "libclient/coll/exchanges.h"

enum {
	DEFAULT_GPU_BLOCKS = 2 /* each keeps an SM from the compute beside it */
};

struct epd_overlap {
	struct epd_coll *coll;
	const struct platform *platform;
	void *buffer;
	void *stream;
	void *hand_over; /* the event by which one stream hands over to the other */
	void **events;	 /* one for each chunk, kept for the next round */
	uint32_t n_events;
	uint32_t chunks;
	bool started; /* the stream has been given work since the last end */
};

int overlap_sync(struct epd_overlap *overlap)
{
	return overlap && overlap->stream ? PLATFORM_CALL(overlap->platform, sync, overlap->stream)
					  : 0;
}

void overlap_free(struct epd_overlap *overlap)
{
	const struct platform *platform;

	if (!overlap)
		return;
	platform = overlap->platform;
	while (overlap->n_events)
		platform->ops->event_free(platform->device, overlap->events[--overlap->n_events]);
	if (overlap->hand_over)
		platform->ops->event_free(platform->device, overlap->hand_over);
	if (overlap->stream)
		platform->ops->stream_free(platform->device, overlap->stream);
	free(overlap->events);
	free(overlap);
}

static int overlap_open(struct epd_coll *coll)
{
	struct epd_overlap *overlap = coll->overlap = calloc(1, sizeof(*overlap));

	if (!overlap)
		return fail_no_memory();
	overlap->coll = coll;
	overlap->platform = &coll->workspace.job->platform;
	TRY(PLATFORM_CALL(overlap->platform, stream_create, &overlap->stream));
	return PLATFORM_CALL(overlap->platform, event_create, &overlap->hand_over);
}

int epd_overlap_create(struct epd_job *job, uint64_t bytes, const struct epd_coll_options *options,
		       struct epd_overlap **overlap)
{
	struct epd_coll *coll;
	void *buffer = NULL;
	int status;

	REQUIRE_JOB(job);
	REQUIRE(overlap);
	*overlap = NULL;
	status = epd_alloc(job, bytes, &buffer);
	if (!status)
		status = coll_create(job, options, DEFAULT_GPU_BLOCKS, &coll);
	if (!status) {
		pthread_mutex_lock(&job->api_lock);
		status = job_unlock(
			job, bootstrap_agree(&job->bootstrap,
					     &(struct step_args){STEP_COLL, overlap_open(coll)}));
		if (status)
			epd_coll_destroy(coll);
	}
	if (status) {
		epd_free(job, buffer);
		return status;
	}
	*overlap = coll->overlap;
	(*overlap)->buffer = buffer;
	return 0;
}

int epd_overlap_destroy(struct epd_overlap *overlap)
{
	struct epd_job *job;
	int status;

	if (!overlap || job_is_inherited(overlap->coll->workspace.job))
		return 0;
	job = overlap->coll->workspace.job;
	if (job_is_recording(job))
		return fail(EPD_ERR_INVALID,
			    "an overlap cannot be destroyed while a graph is recorded");
	status = overlap_sync(overlap);
	epd_free(job, overlap->buffer);
	TRY(epd_coll_destroy(overlap->coll));
	return status;
}

void *epd_overlap_buffer(const struct epd_overlap *overlap)
{
	return overlap->buffer;
}

/* A wait holds for the event as it was last recorded, so one event serves every hand-over. */
static int hand_over(const struct epd_overlap *overlap, void *from, void *to)
{
	TRY(PLATFORM_CALL(overlap->platform, event_record, overlap->hand_over, from));
	return PLATFORM_CALL(overlap->platform, event_wait, overlap->hand_over, to);
}

static int add_event(struct epd_overlap *overlap)
{
	void **events = reallocarray(overlap->events, overlap->n_events + 1, sizeof(*events));

	if (!events)
		return fail_no_memory();
	overlap->events = events;
	TRY(PLATFORM_CALL(overlap->platform, event_create, &events[overlap->n_events]));
	overlap->n_events++;
	return 0;
}

static int close_chunk(struct epd_overlap *overlap)
{
	if (overlap->chunks == overlap->n_events)
		TRY(add_event(overlap));
	TRY(PLATFORM_CALL(overlap->platform, event_record, overlap->events[overlap->chunks],
			  overlap->stream));
	overlap->chunks++;
	return 0;
}

static int launch_chunks(struct epd_overlap *overlap, struct coll_call *call)
{
	if (call->op != EPD_COLL_RING) {
		TRY(coll_call_launch(call));
		return close_chunk(overlap);
	}
	TRY(coll_ring_begin(call));
	TRY(close_chunk(overlap));
	for (uint32_t step = 1; step < call->coll->view.world; step++) {
		TRY(coll_ring_step(call, step));
		TRY(close_chunk(overlap));
	}
	return 0;
}

static int start(struct epd_overlap *overlap, enum epd_coll_op op, const struct epd_coll_args *args,
		 void *stream)
{
	struct coll_call call = {overlap->coll, overlap->stream, op};
	int status;

	pthread_mutex_lock(&overlap->coll->calling);
	status = hand_over(overlap, stream, overlap->stream);
	if (!status) {
		overlap->started = true;
		status = coll_call_open(&call, args);
	}
	if (!status)
		status = launch_chunks(overlap, &call);
	pthread_mutex_unlock(&overlap->coll->calling);
	return status;
}

#define REQUIRE_OVERLAP(overlap)                                                                   \
	do {                                                                                       \
		REQUIRE(overlap);                                                                  \
		REQUIRE_JOB((overlap)->coll->workspace.job);                                       \
	} while (0)

int epd_overlap_fault_get(struct epd_overlap *overlap, struct epd_record *record)
{
	REQUIRE(overlap);
	return epd_coll_fault_get(overlap->coll, record);
}

int epd_overlap_fault_clear(struct epd_overlap *overlap)
{
	REQUIRE(overlap);
	return epd_coll_fault_clear(overlap->coll);
}

int epd_overlap_ring(struct epd_overlap *overlap, const struct epd_coll_args *args, void *stream)
{
	REQUIRE_OVERLAP(overlap);
	return start(overlap, EPD_COLL_RING, args, stream);
}

int epd_overlap_allgather(struct epd_overlap *overlap, const struct epd_coll_args *args,
			  void *stream)
{
	REQUIRE_OVERLAP(overlap);
	return start(overlap, EPD_COLL_ALLGATHER, args, stream);
}

int epd_overlap_reduce_scatter(struct epd_overlap *overlap, const struct epd_coll_args *args,
			       void *stream)
{
	REQUIRE_OVERLAP(overlap);
	return start(overlap, EPD_COLL_REDUCE_SCATTER, args, stream);
}

int epd_overlap_wait(struct epd_overlap *overlap, uint32_t chunk, void *stream)
{
	int status;

	REQUIRE_OVERLAP(overlap);
	pthread_mutex_lock(&overlap->coll->calling);
	if (chunk < overlap->chunks)
		status = PLATFORM_CALL(overlap->platform, event_wait, overlap->events[chunk],
				       stream);
	else
		status = fail(EPD_ERR_INVALID,
			      "there is no chunk %u, as %u have been started since the last "
			      "epd_overlap_end",
			      chunk, overlap->chunks);
	pthread_mutex_unlock(&overlap->coll->calling);
	return status;
}

int epd_overlap_end(struct epd_overlap *overlap, void *stream)
{
	int status;

	REQUIRE_OVERLAP(overlap);
	pthread_mutex_lock(&overlap->coll->calling);
	status = overlap->started ? hand_over(overlap, overlap->stream, stream) : 0;
	overlap->started = false;
	overlap->chunks = 0;
	pthread_mutex_unlock(&overlap->coll->calling);
	return status;
}
