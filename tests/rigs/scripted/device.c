/* Verbs that call the device API from the rank's own thread. */
#include <epd/device.h>

#include "proto/util/clock.h"
#include "proto/util/failure.h"
#include "tests/rigs/scripted/rank.h"

static uint8_t byte_of(int rank, size_t position)
{
	return (uint8_t)(1 + (rank + position) % UINT8_MAX);
}

void device_fill_source(void)
{
	uint8_t *source;

	if (epd_heap_memory(me->job) != EPD_MEMORY_HOST)
		return;
	source = epd_host_pointer(me->job, me->heap->source);
	for (size_t i = 0; i < BUFFER_BYTES; i++)
		source[i] = byte_of(me->view.rank, i);
}

/* A device call leaves its error's text with the job's fault. */
static int explained(int status)
{
	if (status)
		CHECK_EQUAL(rank_take_fault(), status);
	return status;
}

/* MS, for the device calls that follow. */
VERB(deadline)
{
	me->view.timeout_ns = next_number() * NS_PER_MS;
	return 0;
}

/* PEER BYTES, from our source to its target, with a signal. */
VERB(put)
{
	int peer = (int)next_number();

	return explained(epd_put_signal(&me->view, EPD_THREAD, me->heap->target, me->heap->source,
					next_number(), &me->heap->signals[me->view.rank], 1, peer));
}

/* PEER BYTES, as `put`, but in a batch of two halves. */
VERB(batch)
{
	int peer = (int)next_number();
	size_t bytes = next_number(), half = bytes / 2;
	char *to = (char *)me->heap->target;
	const char *from = (const char *)me->heap->source;
	struct epd_put_item first = {to, from, half};

	return explained(
		epd_put_batch(&me->view, EPD_THREAD,
			      (struct epd_batch){.peer = peer,
						 .count = 1,
						 .puts = &first,
						 .last = {to + half, from + half, bytes - half},
						 .signal = &me->heap->signals[me->view.rank],
						 .value = 1}));
}

/* PEER BYTES, from its source to our target. */
VERB(get)
{
	int peer = (int)next_number();

	return explained(epd_get(&me->view, EPD_THREAD, me->heap->target, me->heap->source,
				 next_number(), peer));
}

/* PEER. Waits for the signal of its put. */
VERB(await)
{
	int peer = (int)next_number();

	return explained(epd_signal_wait(&me->view, EPD_THREAD, &me->heap->signals[peer], 1, peer));
}

/* PEER. Gives how many bytes at the start of the target are that peer's. */
VERB(arrived)
{
	int peer = (int)next_number();
	size_t count = 0;

	while (count < BUFFER_BYTES && me->heap->target[count] == byte_of(peer, count))
		count++;
	answer_number(count);
	return 0;
}

/* PEER. Adds 1 to its counter, and gives the old value. */
VERB(add)
{
	uint64_t old;

	TRY(explained(epd_fetch_add(&me->view, &me->heap->counter, 1, (int)next_number(), &old)));
	answer_number(old);
	return 0;
}

VERB(quiet)
{
	return explained(epd_quiet(&me->view, EPD_THREAD));
}

VERB(barrier)
{
	return explained(epd_barrier(&me->view, EPD_THREAD));
}

/* A fault of the context set. It stays until `clear`. */
VERB(put_outside)
{
	const struct epd_view *view = &me->view;

	CHECK(epd_put(view, EPD_THREAD, view->heap + 2 * view->heap_size, view->heap, 1, 0));
	return epd_fault_get(me->job, &me->fault);
}

/* ROUNDS. Each sends this rank two values of a signal. Gives how often the first landed last. */
VERB(falls)
{
	const struct epd_view *view = &me->view;
	uint64_t *signal = &me->heap->signals[view->rank], rounds = next_number(), falls = 0;
	struct epd_address remote = epd_remote_address(view, signal, view->rank);

	for (uint64_t value = 1; value < 2 * rounds; value += 2) {
		struct epd_slots slots = epd_slots_none(NULL);

		CHECK(!epd_reserve(view, view->rank, 2, &slots));
		for (uint64_t i = 0; i < 2; i++)
			epd_fill(view, slots.queue, slots.first + i,
				 epd_wqe_signal(slots.queue, remote, value + i));
		epd_publish(&slots);
		epd_ring(&slots);
		CHECK_OK(epd_flush(view, EPD_THREAD, view->rank));
		falls += *signal == value;
	}
	answer_number(falls);
	return 0;
}
