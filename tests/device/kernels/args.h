/* The one argument of every test kernel. */
#ifndef EPD_TESTS_DEVICE_ARGS_H
#define EPD_TESTS_DEVICE_ARGS_H

#include <epd/proto/view.h>
#include <epd/proto/wqe.h>

struct test_args {
	struct epd_view view;
	uint64_t *source; /* these three are in the heap */
	uint64_t *target;
	uint64_t *signals;
	uint64_t *notes;	   /* device memory, for what a kernel found */
	struct epd_batch *batches; /* device memory too */
	uint64_t count;
	uint64_t bytes;
	uint64_t stride;
	uint64_t seed;
	int32_t peer;
	uint32_t variant;
	enum epd_group group;
};

enum {
	NOTE_WRONG, /* counts what a kernel saw and should not have */
	NOTE_FIRST,
};

enum misuse {
	MISUSE_PEER_TOO_HIGH,
	MISUSE_PEER_NEGATIVE,
	MISUSE_PAST_THE_HEAP,
	MISUSE_BEFORE_THE_HEAP,
	MISUSE_LENGTH_OVERFLOWS,
	MISUSE_UNREGISTERED_SOURCE,
	MISUSE_NULL_SIGNAL,
	MISUSE_UNALIGNED_SIGNAL,
	MISUSE_UNALIGNED_ATOMIC,
	MISUSE_VALUE_SIZE,
	MISUSE_CONTEXT_INDEX,
	MISUSE_WAIT_ON_NOBODY,
	MISUSE_COUNT,
};

enum blocking_call {
	CALL_SIGNAL_WAIT,
	CALL_BARRIER,
	CALL_PUT_AND_FLUSH,
	CALL_FETCH_ADD,
	CALL_PUT_ONLY,
};

EPD_WIRE uint64_t word_for(uint64_t seed, int rank, uint64_t position)
{
	return ((seed << 48) + ((uint64_t)rank << 40) + position + 1) * 0x9e3779b97f4a7c15;
}

#endif
