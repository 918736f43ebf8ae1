#include "libclient/bootstrap/bootstrap.h"

#include <nettle/base16.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "libclient/bootstrap/launcher_address.h"
#include "libclient/bootstrap/tcp.h"
#include "libclient/peer_state.h"
#include "proto/report_ext.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"
#include "proto/util/memfd.h"

/*
 * Bounds the first gather of an unnamed part of a launch. Such ranks find each other only if one
 * process started them, so a longer wait would not help.
 */
#define PART_TIMEOUT_NS (10 * NS_PER_S)

enum {
	REASON_BYTES = 288
};

/* A step's message. Its size and first fields never change, so that any versions can compare. */
struct step_msg {
	uint32_t protocol_version;
	int32_t rank;
	uint32_t step;
	int32_t status;
	uint64_t params[STEP_MAX_PARAMS];
	uint64_t payload[STEP_PAYLOAD_WORDS];
	char reason[REASON_BYTES];
	uint64_t steps; /* that the rank has begun */
};

int bootstrap_init(struct bootstrap *bootstrap, const struct epd_join_options *options,
		   struct connection *connection, const struct peer_states *states)
{

	struct launchers launchers = {0};
	struct tcp_address address = {0};

	bootstrap->rank = options->rank;
	bootstrap->world = options->world;
	bootstrap->timeout_ns = options->timeout_ns;
	bootstrap->connection = connection;
	bootstrap->states = states;
	bootstrap->allgather = options->allgather;
	bootstrap->context = options->allgather_context;
	bootstrap->has_gathered = bootstrap->allgather != NULL;
	bootstrap->msgs = calloc((size_t)bootstrap->world, sizeof(struct step_msg));
	if (!bootstrap->msgs)
		return fail_no_memory();
	if (!bootstrap->allgather) {
		launchers_find(&launchers);
		TRY(launcher_find_address(&launchers, options, &address));
	}
	job_identity_init(&bootstrap->identity, options, &launchers, *address.host != '\0');
	if (!*address.host)
		return 0;
	return tcp_group_new(&address, &bootstrap->identity, states, &bootstrap->tcp);
}

void bootstrap_deinit(struct bootstrap *bootstrap)
{
	tcp_group_free(bootstrap->tcp);
	free(bootstrap->msgs);
}

bool bootstrap_needs_daemon(const struct bootstrap *bootstrap)
{
	return !bootstrap->allgather && !bootstrap->tcp;
}

static bool take_gathered(const struct packet *reply, void *all, size_t bytes)
{
	const Wire__Gathered *gathered = reply->message->gathered;

	if (gathered->in_memfd)
		return pread(packet_fd(reply, 0), all, bytes, 0) == (ssize_t)bytes;
	if (gathered->data.len != bytes)
		return false;
	memcpy(all, gathered->data.data, bytes);
	return true;
}

static uint64_t gather_timeout(const struct bootstrap *bootstrap)
{
	bool is_short = !bootstrap->has_gathered && bootstrap->identity.part_of;

	return is_short && bootstrap->timeout_ns > PART_TIMEOUT_NS ? PART_TIMEOUT_NS
								   : bootstrap->timeout_ns;
}

static int gather_by_daemon(struct bootstrap *bootstrap, const void *mine, void *all, size_t bytes)
{
	struct job_identity *identity = &bootstrap->identity;
	char launch[2 * BASE16_ENCODE_LENGTH(DIGEST_BYTES) + 1] = "";
	Wire__Gather gather = WIRE__GATHER__INIT;
	struct packet reply;
	int status;

	if (bytes > GATHER_MAX_BYTES || bytes * (size_t)bootstrap->world > GATHERED_MAX_BYTES)
		return fail(
			EPD_ERR_LIMIT,
			"the daemon gathers at most %d bytes a rank and %d in all, not %zu a rank; "
			"give epd_join an allgather of your own",
			GATHER_MAX_BYTES, GATHERED_MAX_BYTES, bytes);
	base16_encode_update(launch, DIGEST_BYTES, identity->launch);
	base16_encode_update(launch + strlen(launch), DIGEST_BYTES, identity->place);
	gather.name = identity->name;
	gather.any_program = identity->any_program;
	gather.is_named_part = identity->is_named_part;
	gather.launch = launch;
	gather.rank = (uint32_t)bootstrap->rank;
	gather.world = (uint32_t)bootstrap->world;
	gather.timeout_ms = (uint32_t)((gather_timeout(bootstrap) + NS_PER_MS - 1) / NS_PER_MS);
	gather.data = (ProtobufCBinaryData){bytes, (uint8_t *)mine};
	status = connection_call(bootstrap->connection, &PACKET_OF(GATHER, gather, &gather), -1,
				 WIRE__PACKET__BODY_GATHERED, &reply);
	if (status)
		return status;
	if (!take_gathered(&reply, all, bytes * (size_t)bootstrap->world))
		status = fail(EPD_ERR_PROTOCOL, "the daemon gathered the wrong number of bytes");
	packet_release(&reply);
	return status;
}

static int gather(struct bootstrap *bootstrap, const void *mine, void *all, size_t bytes)
{
	int error;

	if (bootstrap->world == 1) {
		memmove(all, mine, bytes);
		return 0;
	}
	if (bootstrap_needs_daemon(bootstrap))
		return gather_by_daemon(bootstrap, mine, all, bytes);
	if (bootstrap->tcp)
		return tcp_group_gather(bootstrap->tcp, mine, all, bytes,
					gather_timeout(bootstrap));
	error = bootstrap->allgather(bootstrap->context, mine, all, bytes);
	return error ? fail(EPD_ERR_SYSTEM, "the job's allgather callback failed with %d", error)
		     : 0;
}

/* Adds the likely cause to a timeout of the first gather. */
static int explain_absence(const struct bootstrap *bootstrap)
{
	const struct job_identity *identity = &bootstrap->identity;

	if (identity->part_of)
		return fail(EPD_ERR_INVALID,
			    "this job has %d of a launch's %d ranks, and nothing tells it from a "
			    "job of the others; give each such job its own EPD_JOB, or its own "
			    "option name or launch",
			    bootstrap->world, identity->part_of);
	if (identity->advice)
		failure_set("%s; %s", failure_text(), identity->advice);
	return EPD_ERR_TIMEOUT;
}

int bootstrap_gather(struct bootstrap *bootstrap, const void *mine, void *all, size_t bytes)
{
	struct epd_report_page *report = bootstrap->states->report;
	struct report_ext *ext = report ? report_ext_of(report, (size_t)bootstrap->world) : NULL;
	int status;

	if (ext)
		shared_store(&ext->exchanges_begun, ++bootstrap->exchanges);
	status = gather(bootstrap, mine, all, bytes);
	if (status == EPD_ERR_TIMEOUT && !bootstrap->has_gathered)
		status = explain_absence(bootstrap);
	bootstrap->has_gathered = true;
	if (ext)
		shared_store(&ext->exchanges_ended, bootstrap->exchanges);
	if (status == EPD_ERR_PEER_DEAD)
		peer_state_await_update(bootstrap->states);
	peer_state_explain(bootstrap->states, status, -1);
	return status;
}

static const char *step_call(uint32_t step)
{
	if (step <= STEP_PATHS)
		return "epd_join";
	if (step <= STEP_CONNECT)
		return "epd_contexts_create";
	if (step == STEP_MOE)
		return "epd_moe_create";
	if (step == STEP_COLL)
		return "epd_coll_create or epd_overlap_create";
	return step == STEP_ALLOC ? "epd_alloc" : "epd_allgather";
}

static int check_msg(const struct step_msg *other, int rank, const struct step_msg *mine)
{
	if (other->protocol_version != PROTOCOL_VERSION)
		return fail(EPD_ERR_VERSION,
			    "rank %d has protocol version %u and rank %d has %d; use one libepd in "
			    "a job",
			    rank, other->protocol_version, mine->rank, PROTOCOL_VERSION);
	if (other->rank != rank)
		return fail(
			EPD_ERR_RANK_TAKEN,
			"the allgather's rank %d joined as rank %d; give each its own place in it",
			rank, other->rank);
	if (other->step != mine->step)
		return fail(EPD_ERR_MISMATCH,
			    "rank %d is in %s while rank %d is in %s; make collective calls in one "
			    "order",
			    rank, step_call(other->step), mine->rank, step_call(mine->step));
	if (other->status)
		return fail(other->status, "rank %d failed: %.*s", rank, REASON_BYTES,
			    other->reason);
	return 0;
}

static int check_param(const struct step_param *param, uint64_t first, uint64_t other, int rank)
{
	if (first == other)
		return 0;
	if (param->name)
		return fail(EPD_ERR_MISMATCH,
			    "ranks disagree on %s: rank 0 has %s and rank %d has %s; make them the "
			    "same",
			    param->what, param->name(first), rank, param->name(other));
	return fail(EPD_ERR_MISMATCH,
		    "ranks disagree on %s: rank 0 has %ju and rank %d has %ju; make them the same",
		    param->what, (uintmax_t)first, rank, (uintmax_t)other);
}

int bootstrap_agree(struct bootstrap *bootstrap, const struct step_args *step)
{
	struct step_msg mine = {.protocol_version = PROTOCOL_VERSION,
				.rank = bootstrap->rank,
				.step = step->id,
				.status = step->status,
				.steps = ++bootstrap->steps};
	const struct step_msg *all = bootstrap->msgs;
	char reason[FAILURE_TEXT_BYTES];
	int status;

	snprintf(reason, sizeof(reason), "%s", step->status ? failure_text() : "");
	memcpy(mine.reason, reason, strnlen(reason, sizeof(mine.reason)));
	memcpy(mine.payload, step->payload, sizeof(mine.payload));
	for (int i = 0; i < STEP_MAX_PARAMS; i++)
		mine.params[i] = step->params[i].value;
	status = bootstrap_gather(bootstrap, &mine, bootstrap->msgs, sizeof(mine));
	for (int rank = 0; rank < bootstrap->world && !status; rank++)
		bootstrap->steps = MAX(bootstrap->steps, all[rank].steps);
	/* With a replaced daemon the others have not heard of the failure, and start again. */
	if (step->status && status != STATUS_REPLACED)
		return fail(step->status, "%s", reason);
	if (status)
		return status;
	for (int rank = 0; rank < bootstrap->world; rank++)
		TRY(check_msg(&all[rank], rank, &mine));
	for (int i = 0; i < STEP_MAX_PARAMS && step->params[i].what; i++)
		for (int rank = 1; rank < bootstrap->world; rank++)
			TRY(check_param(&step->params[i], all[0].params[i], all[rank].params[i],
					rank));
	return 0;
}

const uint64_t *bootstrap_payload(const struct bootstrap *bootstrap, int rank)
{
	return bootstrap->msgs[rank].payload;
}

uint64_t bootstrap_any(const struct bootstrap *bootstrap, int word)
{
	uint64_t bits = 0;

	for (int rank = 0; rank < bootstrap->world; rank++)
		bits |= bootstrap->msgs[rank].payload[word];
	return bits;
}

int bootstrap_allgather(struct bootstrap *bootstrap, const void *mine, void *all, size_t bytes)
{
	struct step_args step = {STEP_ALLGATHER, .params = {{"the bytes to gather", bytes}}};

	if (bytes && (!mine || !all))
		step.status = fail(EPD_ERR_INVALID, "epd_allgather: a buffer is NULL");
	TRY(bootstrap_agree(bootstrap, &step));
	return bytes && mine && all ? bootstrap_gather(bootstrap, mine, all, bytes) : 0;
}
