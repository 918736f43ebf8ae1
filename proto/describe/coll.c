#include "proto/describe/coll.h"

#include <stdbool.h>
#include <stdio.h>

#include <epd/proto/coll.h>

const char *coll_op_name(uint64_t op)
{
	static const char *const names[] = {
		[EPD_COLL_REFUSED] = "a call with bad arguments",
		[EPD_COLL_ALLTOALL] = "an all-to-all",
		[EPD_COLL_ALLTOALLV] = "an all-to-all with counts",
		[EPD_COLL_ALLGATHER] = "an all-gather",
		[EPD_COLL_REDUCE_SCATTER] = "a reduce-scatter",
		[EPD_COLL_ALLREDUCE] = "an all-reduce",
		[EPD_COLL_RING] = "a ring exchange",
	};

	return op <= EPD_COLL_RING ? names[op] : "an unknown collective";
}

const char *coll_type_name(uint64_t type)
{
	static const char *const names[] = {"FP32", "BF16",  "FP16",  "FP8",  "bytes",
					    "INT8", "UINT8", "INT32", "INT64"};

	return type <= EPD_LAST_TYPE ? names[type] : "unknown";
}

const char *coll_reduction_name(uint64_t reduction)
{
	static const char *const names[] = {"a sum", "a minimum", "a maximum"};

	return reduction <= EPD_REDUCE_MAX ? names[reduction] : "an unknown reduction";
}

static void describe_bytes(const struct epd_record *record, char *text, size_t size)
{
	bool sent = record->place == EPD_COLL_PARAM_SENT;
	uintmax_t ours = record->wanted, theirs = record->found;
	int peer = (int)record->peer;

	if (theirs == EPD_COLL_NOWHERE)
		snprintf(text, size, "rank %d has a bad count for this rank; see its error", peer);
	else
		snprintf(text, size,
			 "this rank %s %ju bytes, and rank %d %s %ju; make their counts for each "
			 "other the same",
			 sent ? "sends" : "expects", ours, peer, sent ? "expects" : "sends",
			 theirs);
}

static void describe_param(const struct epd_record *record, char *text, size_t size)
{
	static const char *const numbers[] = {
		[EPD_COLL_PARAM_COUNT] = "the count of elements",
		[EPD_COLL_PARAM_SCALE_BYTES] = "scale_bytes",
		[EPD_COLL_PARAM_AVERAGE] = "average",
		[EPD_COLL_PARAM_BLOCKS] = "the number of blocks",
	};
	uintmax_t param = record->place, ours = record->wanted, theirs = record->found;
	int peer = (int)record->peer;

	if (param == EPD_COLL_PARAM_OP && theirs == EPD_COLL_REFUSED)
		snprintf(text, size, "rank %d refused its arguments to %s; see its error", peer,
			 coll_op_name(ours));
	else if (param == EPD_COLL_PARAM_OP)
		snprintf(text, size,
			 "rank %d is in %s while this rank is in %s; call collectives in one order",
			 peer, coll_op_name(theirs), coll_op_name(ours));
	else if (param == EPD_COLL_PARAM_TYPE)
		snprintf(text, size, "a collective's type is %s on rank %d and %s on this rank",
			 coll_type_name(theirs), peer, coll_type_name(ours));
	else if (param == EPD_COLL_PARAM_REDUCTION)
		snprintf(text, size, "a reduction is %s on rank %d and %s on this rank",
			 coll_reduction_name(theirs), peer, coll_reduction_name(ours));
	else if (param == EPD_COLL_PARAM_BY_NODE)
		snprintf(text, size,
			 "an all-to-all is inside a kernel or has `blocks` = 1 on %s and not on "
			 "%s; rank %d and this one must both ask for one block, or neither",
			 ours ? "another rank" : "this rank", ours ? "this one" : "another", peer);
	else if (param <= EPD_COLL_PARAM_BLOCKS)
		snprintf(text, size, "in a collective, %s is %ju on rank %d and %ju on this rank",
			 numbers[param], theirs, peer, ours);
	else
		describe_bytes(record, text, size);
}

void describe_coll_fault(const struct epd_record *record, char *text, size_t size)
{
	int peer = (int)record->peer;

	switch (record->activity) {
	case EPD_FAULT_COLL_LOST:
		snprintf(text, size,
			 record->wanted
				 ? "rank %d was lost before %s; the communicator stays broken"
				 : "rank %d has not done its part of %s",
			 peer, coll_op_name(record->place));
		break;
	case EPD_FAULT_COLL_GIVEN_UP:
		snprintf(text, size,
			 "this rank came late to a collective, and rank %d has given up waiting "
			 "for it",
			 peer);
		break;
	case EPD_FAULT_COLL_TERM:
		describe_param(record, text, size);
		break;
	case EPD_FAULT_COLL_PART:
		snprintf(text, size,
			 "an all-to-all's buffer has %ju rows, and rank %d's part is %jd from row "
			 "%jd on",
			 (uintmax_t)record->found, peer, (intmax_t)record->wanted,
			 (intmax_t)record->place);
		break;
	case EPD_FAULT_COLL_ARGUMENTS:
		snprintf(text, size,
			 "a kernel's all-to-all has a bad type or size, a NULL array, or buffers "
			 "that overlap");
		break;
	default:
		snprintf(text, size, "no collective has such a fault");
	}
}
