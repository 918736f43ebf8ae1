#include "proto/describe/describe.h"

#include <inttypes.h>
#include <stdio.h>

#include <epd/proto/status.h>
#include <epd/proto/wqe.h>

#include "proto/describe/coll.h"
#include "proto/describe/moe.h"
#include "proto/port.h"
#include "proto/util/memfd.h"

struct name {
	int64_t number;
	const char *text;
};

#define LOOK_UP(names, number, otherwise)                                                          \
	look_up(names, sizeof(names) / sizeof((names)[0]), (int64_t)(number), otherwise)

static const char *look_up(const struct name *names, size_t count, int64_t number,
			   const char *otherwise)
{
	for (size_t i = 0; i < count; i++)
		if (names[i].number == number)
			return names[i].text;
	return otherwise;
}

const char *status_name(int status)
{
	static const struct name names[] = {
		{EPD_OK, "success"},
		{EPD_PENDING, "waiting"},
		{EPD_ERR_INVALID, "invalid argument"},
		{EPD_ERR_RANGE, "out of range"},
		{EPD_ERR_NO_MEMORY, "out of memory"},
		{EPD_ERR_LIMIT, "over a limit"},
		{EPD_ERR_DENIED, "permission denied"},
		{EPD_ERR_UNSUPPORTED, "not supported"},
		{EPD_ERR_NO_DAEMON, "no daemon"},
		{EPD_ERR_DAEMON_LOST, "daemon lost"},
		{EPD_ERR_VERSION, "version mismatch"},
		{EPD_ERR_PROTOCOL, "protocol error"},
		{EPD_ERR_MISMATCH, "ranks disagree"},
		{EPD_ERR_RANK_TAKEN, "duplicate rank"},
		{EPD_ERR_TIMEOUT, "deadline passed"},
		{EPD_ERR_PEER_DEAD, "peer dead"},
		{EPD_ERR_COMPLETION, "completion error"},
		{EPD_ERR_PLATFORM, "platform error"},
		{EPD_ERR_SYSTEM, "system error"},
		{EPD_ERR_NIC, "NIC error"},
		{EPD_ERR_INTERRUPTED, "interrupted"},
	};

	return LOOK_UP(names, status, "unknown status");
}

const char *path_name(uint64_t path)
{
	static const char *const names[EPD_PATH_COUNT] = {"none",  "store", "direct",
							  "relay", "proxy", "soft"};

	return path < EPD_PATH_COUNT ? names[path] : "unknown";
}

const char *syndrome_name(uint64_t syndrome)
{
	static const struct name names[] = {
		{EPD_SYNDROME_NONE, "success"},
		{EPD_SYNDROME_LOCAL_LENGTH, "local length error"},
		{EPD_SYNDROME_QP_OPERATION, "local QP operation error"},
		{EPD_SYNDROME_LOCAL_PROTECTION, "local protection error"},
		{EPD_SYNDROME_FLUSHED, "work request flushed error"},
		{EPD_SYNDROME_BAD_RESPONSE, "bad response error"},
		{EPD_SYNDROME_LOCAL_ACCESS, "local access error"},
		{EPD_SYNDROME_INVALID_REQUEST, "remote invalid request error"},
		{EPD_SYNDROME_REMOTE_ACCESS, "remote access error"},
		{EPD_SYNDROME_REMOTE_OPERATION, "remote operation error"},
		{EPD_SYNDROME_RETRIES_EXCEEDED, "transport retry counter exceeded"},
		{EPD_SYNDROME_RNR_EXCEEDED, "RNR retry counter exceeded"},
		{EPD_SYNDROME_ABORTED, "aborted error"},
	};

	return LOOK_UP(names, syndrome, "unknown syndrome");
}

static void describe_wait(const struct epd_record *record, char *text, size_t size)
{
	uintmax_t place = record->place, wanted = record->wanted, found = record->found;
	int peer = (int)record->peer;

	switch (record->activity) {
	case EPD_WAIT_SIGNAL:
	case EPD_WAIT_MOE_SIGNAL:
	case EPD_WAIT_COLL_SIGNAL:
		snprintf(text, size,
			 "rank %d has not raised the signal at heap offset %ju to %ju (it is %ju)",
			 peer, place, wanted, found);
		break;
	case EPD_WAIT_BARRIER:
		snprintf(text, size, "rank %d has not reached barrier %ju (its last was %ju)", peer,
			 wanted, found);
		break;
	case EPD_WAIT_ROOM:
	case EPD_WAIT_COMPLETION:
		snprintf(text, size,
			 "queue 0x%jx to rank %d has completed up to index %ju, and %s %ju", place,
			 peer, found,
			 record->activity == EPD_WAIT_ROOM ? "room in its ring needs"
							   : "the caller needs",
			 wanted);
		break;
	case EPD_WAIT_RESULT_SLOT:
		snprintf(text, size, "an atomic on rank %d is behind %d others in flight", peer,
			 EPD_RESULT_SLOTS);
		break;
	default:
		snprintf(text, size, "an unknown activity");
	}
}

static void describe_fault(const struct epd_record *record, char *text, size_t size)
{
	uintmax_t place = record->place, wanted = record->wanted, found = record->found;
	int peer = (int)record->peer;

	switch (record->activity) {
	case EPD_FAULT_CQE:
		snprintf(text, size,
			 "WQE %ju on queue 0x%jx to rank %d failed with syndrome 0x%02jx (%s); the "
			 "queue stays failed, so create new contexts",
			 wanted, place, peer, found, syndrome_name(found));
		break;
	case EPD_FAULT_PEER:
		snprintf(text, size,
			 "rank %d is not a peer of this context; use a rank of its peer set, below "
			 "%ju",
			 peer, found);
		break;
	case EPD_FAULT_REMOTE:
		snprintf(text, size,
			 "%ju bytes at offset %jd for rank %d lie outside the heap of %ju bytes; "
			 "use memory from epd_alloc",
			 wanted, (intmax_t)place, peer, found);
		break;
	case EPD_FAULT_LOCAL:
		snprintf(text, size,
			 "the local buffer of %ju bytes at 0x%jx is in neither the heap nor a "
			 "region; use epd_alloc, epd_region_alloc or epd_region_register",
			 wanted, place);
		break;
	case EPD_FAULT_ALIGNMENT:
		snprintf(text, size, "heap offset %ju must be aligned to %ju bytes", place, wanted);
		break;
	case EPD_FAULT_VALUE_SIZE:
		snprintf(text, size, "a value has 1, 2, 4 or 8 bytes, not %ju", wanted);
		break;
	case EPD_FAULT_RESERVE:
		snprintf(text, size, "%ju slots cannot be reserved at once; ask for 1 to %ju",
			 wanted, found);
		break;
	case EPD_FAULT_CONTEXT:
		snprintf(text, size,
			 "there is no explicit context %ju, as the set has %ju; raise "
			 "explicit_contexts",
			 wanted, found);
		break;
	case EPD_FAULT_NO_QUEUE:
		snprintf(text, size,
			 "this call needs a queue to rank %d, and the context has none; set "
			 "EPD_PATH=queue, or leave no_atomics off",
			 peer);
		break;
	case EPD_FAULT_NO_ATOMICS:
		snprintf(text, size,
			 "atomics cannot reach rank %d: a NIC on the way has none, or that rank is "
			 "reached through several NICs (see 'epctl jobs'); use signals, or if its "
			 "node's NICs cannot resolve each other, " LOCAL_ARP_REMEDY,
			 peer);
		break;
	case EPD_FAULT_STOPPED:
		snprintf(
			text, size,
			"a failed call of another job or rank in this process has stopped the GPU");
		break;
	case EPD_FAULT_DROPPED:
		snprintf(text, size, "rank %d has gone, and epd_drop_dead_peers has let go of it",
			 peer);
		break;
	default:
		snprintf(text, size, "an unknown activity");
	}
}

static void describe_batch_fault(const struct epd_record *record, char *text, size_t size)
{
	uintmax_t wanted = record->wanted, found = record->found;
	int peer = (int)record->peer;

	switch (record->activity) {
	case EPD_FAULT_BATCH_ITEM:
		snprintf(text, size,
			 "a put in the batch for rank %d has %ju bytes; split it into puts of at "
			 "most %ju",
			 peer, wanted, found);
		break;
	case EPD_FAULT_BATCH_NULL:
		snprintf(text, size, "the batch for rank %d has a count of %ju, but `puts` is NULL",
			 peer, wanted);
		break;
	case EPD_FAULT_TEAM:
		snprintf(text, size, "a team's size is a power of two from 1 to %ju, not %ju",
			 found, wanted);
		break;
	default:
		snprintf(text, size, "an unknown activity");
	}
}

void record_describe(const struct epd_record *record, char *text, size_t size)
{
	char activity[256], waited[48] = "";

	if (record->activity < EPD_FAULT_CQE || record->activity >= EPD_WAIT_MOE_SIGNAL)
		describe_wait(record, activity, sizeof(activity));
	else if (record->activity < EPD_FAULT_MOE_LOST)
		describe_fault(record, activity, sizeof(activity));
	else if (record->activity < EPD_FAULT_BATCH_ITEM)
		describe_moe_fault(record, activity, sizeof(activity));
	else if (record->activity < EPD_FAULT_COLL_LOST)
		describe_batch_fault(record, activity, sizeof(activity));
	else
		describe_coll_fault(record, activity, sizeof(activity));
	if (record->waited_ns)
		snprintf(waited, sizeof(waited), " after %.3f s", (double)record->waited_ns / 1e9);
	snprintf(text, size, "%s%s: %s%s", status_name((int)record->status), waited, activity,
		 (int)record->status == EPD_ERR_TIMEOUT
			 ? "; if a rank is only slow, raise EPD_TIMEOUT"
			 : "");
}

void record_write(struct epd_record *shared, const struct epd_record *record)
{
	shared_store(&shared->activity, record->activity);
	shared_store(&shared->peer, record->peer);
	shared_store(&shared->context, record->context);
	shared_store(&shared->place, record->place);
	shared_store(&shared->wanted, record->wanted);
	shared_store(&shared->found, record->found);
	shared_store(&shared->waited_ns, record->waited_ns);
	shared_store(&shared->status, record->status);
}

bool record_read(const struct epd_record *shared, struct epd_record *copy)
{
	copy->status = shared_load(&shared->status);
	copy->activity = shared_load(&shared->activity);
	copy->peer = shared_load(&shared->peer);
	copy->context = shared_load(&shared->context);
	copy->place = shared_load(&shared->place);
	copy->wanted = shared_load(&shared->wanted);
	copy->found = shared_load(&shared->found);
	copy->waited_ns = shared_load(&shared->waited_ns);
	return copy->status != 0;
}
