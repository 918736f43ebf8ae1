/*
 * A rendezvous has a slot for each rank. It is found by tenant, name and launch id only until all
 * slots are taken; the next client with that name starts a new one. Two launches that cannot be
 * told apart collide on a duplicate rank, which fails both rather than merging them.
 *
 * Two parts of a launch that pass one name may also arrive so that they mix, with no duplicate. So
 * the rendezvous of a named part stays listed, and fails if other processes come with its name.
 * After either kind of duplicate, a part's name is refused for a while (ambiguous_names.h).
 */
#include "daemon/job/rendezvous.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/job/ambiguous_names.h"
#include "daemon/job/job.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

enum {
	MAX_BYTES_IN_A_PACKET = PACKET_MAX_BYTES / 2,
	RANKS_NAMED = 8, /* in a list of the missing */
};

/* The data of one round. Large data lies in one memfd, which every rank gets. */
struct gather_buffer {
	uint8_t *data;
	size_t bytes;
	struct mapping mapping; /* this and `fd` only if it is large */
	int fd;
	struct charge charge;
};

struct rendezvous_slot {
	struct rendezvous *rendezvous;
	struct client *client; /* NULL if it is not taken, or given up */
	bool waiting;
	uint32_t timeout_ms;
};

struct rendezvous {
	LIST_ENTRY(rendezvous) list_entry;
	bool forming;	 /* it is in the daemon's `forming` */
	bool holds_name; /* it is in the daemon's `parts` */
	bool is_named_part;
	struct charge charge; /* pays for the slots, and names the tenant */
	char name[EPD_MAX_NAME_BYTES + 1];
	bool any_program;
	char launch[MAX_LAUNCH_BYTES + 1];
	uint32_t world;
	uint32_t slots_taken;
	uint64_t started_ns;

	uint32_t arrived;
	size_t bytes; /* from each rank, this round */
	struct gather_buffer buffer;

	int status; /* once it has failed, it stays so */
	char reason[FAILURE_TEXT_BYTES];
	struct rendezvous_slot slots[];
};

/* gather_buffer_deinit must follow, even on failure. It also accepts a zeroed buffer. */
static int gather_buffer_init(struct gather_buffer *buffer, struct tenant *tenant, size_t bytes)
{
	bool is_large = bytes > MAX_BYTES_IN_A_PACKET;

	*buffer = (struct gather_buffer){.bytes = bytes};
	TRY(charge_take(&buffer->charge, tenant,
			AMOUNTS([QUOTA_PINNED] = bytes, [QUOTA_FDS] = is_large)));
	if (is_large)
		TRY(shared_create("epd-gather", bytes, SHARED_READ, &buffer->fd, &buffer->mapping));
	buffer->data = is_large ? buffer->mapping.address : malloc(bytes + 1);
	return buffer->data ? 0 : fail_no_memory();
}

static void gather_buffer_deinit(struct gather_buffer *buffer)
{
	if (buffer->mapping.address) {
		shared_unmap(&buffer->mapping);
		fd_close(&buffer->fd);
	} else {
		free(buffer->data);
	}
	charge_return(&buffer->charge);
	*buffer = (struct gather_buffer){0};
}

static void gather_buffer_send(const struct gather_buffer *buffer, struct client *client)
{
	Wire__Gathered gathered = WIRE__GATHERED__INIT;

	gathered.in_memfd = buffer->mapping.address != NULL;
	if (!gathered.in_memfd)
		gathered.data = (ProtobufCBinaryData){buffer->bytes, buffer->data};
	client_reply(client, &PACKET_OF(GATHERED, gathered, &gathered), &buffer->fd,
		     gathered.in_memfd);
}

static void rendezvous_stop_forming(struct rendezvous *rendezvous)
{
	if (rendezvous->forming || rendezvous->holds_name)
		LIST_REMOVE(rendezvous, list_entry);
	rendezvous->forming = false;
	rendezvous->holds_name = rendezvous->is_named_part && !rendezvous->status;
	if (rendezvous->holds_name)
		LIST_INSERT_HEAD(&rendezvous->charge.tenant->daemon->parts, rendezvous, list_entry);
}

/* Replies to every waiting client, with the data or with the failure. */
static void rendezvous_end_round(struct rendezvous *rendezvous)
{
	for (uint32_t rank = 0; rank < rendezvous->world; rank++) {
		struct rendezvous_slot *slot = &rendezvous->slots[rank];

		if (slot->waiting && rendezvous->status)
			client_reply_status(slot->client,
					    fail(rendezvous->status, "%s", rendezvous->reason));
		else if (slot->waiting)
			gather_buffer_send(&rendezvous->buffer, slot->client);
		slot->waiting = false;
	}
	rendezvous_stop_forming(rendezvous);
	gather_buffer_deinit(&rendezvous->buffer);
	rendezvous->arrived = 0;
}

/*
 * Fails the rendezvous with failure_text(). It returns the first failure, and sets that one's text.
 */
static int rendezvous_fail(struct rendezvous *rendezvous, int status)
{
	if (!rendezvous->status) {
		rendezvous->status = status;
		snprintf(rendezvous->reason, sizeof(rendezvous->reason), "%s", failure_text());
		rendezvous_end_round(rendezvous);
	}
	return fail(rendezvous->status, "%s", rendezvous->reason);
}

static void rendezvous_fail_late(struct rendezvous *rendezvous, uint32_t timeout_ms)
{
	uint32_t missing = rendezvous->world - rendezvous->arrived, named = 0;
	char ranks[128] = "";

	for (uint32_t rank = 0; rank < rendezvous->world && named < RANKS_NAMED; rank++)
		if (!rendezvous->slots[rank].waiting)
			snprintf(ranks + strlen(ranks), sizeof(ranks) - strlen(ranks), "%s%u",
				 named++ ? ", " : "", rank);
	if (missing > named)
		snprintf(ranks + strlen(ranks), sizeof(ranks) - strlen(ranks), " and %u more",
			 missing - named);
	rendezvous_fail(
		rendezvous,
		fail(EPD_ERR_TIMEOUT, "rank%s %s of %u %s within %.1f s; %s, or raise EPD_TIMEOUT",
		     missing > 1 ? "s" : "", ranks, rendezvous->world,
		     rendezvous->forming ? "never joined" : "did not make this collective call",
		     timeout_ms / 1e3,
		     rendezvous->forming
			     ? "start every rank on this node, in one container, with one job name"
			     : "make it on every rank"));
}

static struct rendezvous *rendezvous_find(const struct client *client, const Wire__Gather *gather)
{
	struct rendezvous *rendezvous;

	LIST_FOREACH (rendezvous, &client->daemon->forming, list_entry)
		if (rendezvous->charge.tenant == client->tenant &&
		    ((rendezvous->any_program && gather->any_program) ||
		     !strcmp(rendezvous->name, gather->name)) &&
		    !strcmp(rendezvous->launch, gather->launch))
			break;
	return rendezvous;
}

static bool rendezvous_has_process(const struct rendezvous *rendezvous, pid_t pid)
{
	for (uint32_t rank = 0; rank < rendezvous->world; rank++)
		if (rendezvous->slots[rank].client->pid == pid)
			return true;
	return false;
}

static int fail_shared_name(void)
{
	return fail(EPD_ERR_RANK_TAKEN,
		    "duplicate rank: two parts of one launch have the same name, so their ranks "
		    "may have mixed; give each its own name (EPD_JOB)");
}

/* Fails the client, and the part that has its name, since that one may be a mix of the two. */
static int check_name_is_free(const struct client *client, const Wire__Gather *gather)
{
	struct rendezvous *part;

	LIST_FOREACH (part, &client->daemon->parts, list_entry)
		if (part->charge.tenant == client->tenant && part->world == gather->world &&
		    !strcmp(part->name, gather->name) && !strcmp(part->launch, gather->launch) &&
		    !rendezvous_has_process(part, client->pid))
			return rendezvous_fail(part, fail_shared_name());
	return 0;
}

static int rendezvous_new(struct client *client, const Wire__Gather *gather,
			  struct rendezvous **out)
{
	size_t bytes = sizeof(struct rendezvous) + gather->world * sizeof(struct rendezvous_slot);
	struct rendezvous *rendezvous = *out = calloc(1, bytes);
	int status = rendezvous ? charge_take(&rendezvous->charge, client->tenant,
					      AMOUNTS([QUOTA_PINNED] = bytes))
				: fail_no_memory();

	if (status) {
		free(rendezvous);
		return status;
	}
	rendezvous->forming = true;
	rendezvous->started_ns = clock_now();
	rendezvous->world = gather->world;
	rendezvous->is_named_part = gather->is_named_part;
	rendezvous->any_program = gather->any_program;
	snprintf(rendezvous->name, sizeof(rendezvous->name), "%s", gather->name);
	snprintf(rendezvous->launch, sizeof(rendezvous->launch), "%s", gather->launch);
	LIST_INSERT_HEAD(&client->daemon->forming, rendezvous, list_entry);
	return 0;
}

static int slot_take(struct client *client, const Wire__Gather *gather)
{
	struct rendezvous *rendezvous;
	struct rendezvous_slot *slot;

	if (gather->world > EPD_MAX_RANKS || gather->rank >= gather->world)
		return fail(EPD_ERR_INVALID,
			    "there is no rank %u of %u; a job has at most %d ranks", gather->rank,
			    gather->world, EPD_MAX_RANKS);
	if (strlen(gather->name) > EPD_MAX_NAME_BYTES || strlen(gather->launch) > MAX_LAUNCH_BYTES)
		return fail(EPD_ERR_INVALID,
			    "a job's name has at most %d bytes, and its launch id %d",
			    EPD_MAX_NAME_BYTES, MAX_LAUNCH_BYTES);
	if (client->tenant->identity.is_unseen)
		return fail(EPD_ERR_DENIED,
			    "the daemon cannot see this process, and so not whose ranks these are; "
			    "set EPD_BOOTSTRAP=host:port, or run epd in the host's pid namespace");
	TRY(check_name_is_free(client, gather));
	rendezvous = rendezvous_find(client, gather);
	if (!rendezvous) {
		TRY(daemon_check_serving(client->daemon));
		TRY(rendezvous_new(client, gather, &rendezvous));
	}
	if (gather->world != rendezvous->world)
		return rendezvous_fail(
			rendezvous,
			fail(EPD_ERR_MISMATCH,
			     "ranks disagree on the number of ranks: rank %u says %u and "
			     "earlier ones said %u; make them the same",
			     gather->rank, gather->world, rendezvous->world));
	slot = &rendezvous->slots[gather->rank];
	if (slot->client)
		return rendezvous_fail(
			rendezvous,
			fail(EPD_ERR_RANK_TAKEN,
			     "duplicate rank: pids %d and %d both claim rank %u; give each "
			     "process its own rank, and each job its own name (EPD_JOB)",
			     slot->client->pid, client->pid, gather->rank));
	*slot = (struct rendezvous_slot){.rendezvous = rendezvous, .client = client};
	client->rendezvous_slot = slot;
	rendezvous->slots_taken++;
	return 0;
}

static int slot_take_unless_ambiguous(struct client *client, const Wire__Gather *gather)
{
	int status;

	if (gather->is_named_part && ambiguous_names_have(client, gather))
		return fail_shared_name();
	status = slot_take(client, gather);
	if (status == EPD_ERR_RANK_TAKEN && gather->is_named_part)
		ambiguous_names_add(client, gather);
	return status;
}

static int rendezvous_add_data(struct rendezvous *rendezvous, size_t rank, ProtobufCBinaryData data)
{
	if (data.len > GATHER_MAX_BYTES || data.len * rendezvous->world > GATHERED_MAX_BYTES)
		return fail(EPD_ERR_LIMIT,
			    "the daemon gathers at most %d bytes a rank and %d in all",
			    GATHER_MAX_BYTES, GATHERED_MAX_BYTES);
	if (!rendezvous->arrived) {
		TRY(gather_buffer_init(&rendezvous->buffer, rendezvous->charge.tenant,
				       data.len * rendezvous->world));
		rendezvous->bytes = data.len;
	}
	if (data.len != rendezvous->bytes)
		return fail(EPD_ERR_MISMATCH, "rank %zu gathers %zu bytes where others gather %zu",
			    rank, data.len, rendezvous->bytes);
	if (data.len)
		memcpy(rendezvous->buffer.data + rank * data.len, data.data, data.len);
	return 0;
}

int rendezvous_gather(struct client *client, const Wire__Gather *gather)
{
	int status = client->rendezvous_slot ? 0 : slot_take_unless_ambiguous(client, gather);
	struct rendezvous *rendezvous;

	if (!client->rendezvous_slot)
		return status;
	rendezvous = client->rendezvous_slot->rendezvous;
	status = rendezvous->status;
	if (!status)
		status = rendezvous_add_data(rendezvous,
					     (size_t)(client->rendezvous_slot - rendezvous->slots),
					     gather->data);
	if (status)
		return rendezvous_fail(rendezvous, status);
	client->rendezvous_slot->waiting = true;
	client->rendezvous_slot->timeout_ms = gather->timeout_ms;
	if (++rendezvous->arrived == rendezvous->world)
		rendezvous_end_round(rendezvous);
	return 0;
}

void rendezvous_check_timeout(struct rendezvous_slot *slot, uint64_t waited_ms)
{
	if (slot && slot->waiting && waited_ms >= slot->timeout_ms)
		rendezvous_fail_late(slot->rendezvous, slot->timeout_ms);
}

void rendezvous_abort(struct rendezvous_slot *slot)
{
	if (slot)
		rendezvous_fail(slot->rendezvous,
				fail(EPD_ERR_PEER_DEAD, "peer dead: rank %td's GPU has stopped",
				     slot - slot->rendezvous->slots));
}

void rendezvous_fail_forming(struct daemon *daemon, int status)
{
	while (!LIST_EMPTY(&daemon->forming))
		rendezvous_fail(LIST_FIRST(&daemon->forming), status);
}

void rendezvous_leave(struct rendezvous_slot *slot)
{
	struct rendezvous *rendezvous;
	int status;

	if (!slot)
		return;
	rendezvous = slot->rendezvous;
	slot->client = NULL;
	slot->waiting = false;
	if (rendezvous->charge.tenant->daemon->phase == DAEMON_ENDING)
		status = fail(EPD_ERR_DAEMON_LOST, "daemon lost: it was told to stop");
	else
		status = fail(EPD_ERR_PEER_DEAD,
			      "peer dead: rank %td has gone; see its output for why",
			      slot - rendezvous->slots);
	rendezvous_fail(rendezvous, status);
	if (--rendezvous->slots_taken)
		return;
	charge_return(&rendezvous->charge);
	free(rendezvous);
}

static void describe_rendezvous(struct rendezvous *rendezvous, struct reply_memory *memory,
				Wire__Rendezvous *info)
{
	info->name = rendezvous->name;
	info->uid = rendezvous->charge.tenant->identity.uid;
	info->world = rendezvous->world;
	info->age_ns = clock_now() - rendezvous->started_ns;
	info->arrived = reply_alloc(memory, rendezvous->slots_taken, sizeof(*info->arrived));
	info->pids = reply_alloc(memory, rendezvous->slots_taken, sizeof(*info->pids));
	for (uint32_t rank = 0; info->arrived && info->pids && rank < rendezvous->world; rank++) {
		const struct client *client = rendezvous->slots[rank].client;

		if (!client)
			continue;
		info->arrived[info->n_arrived++] = rank;
		info->pids[info->n_pids++] = (uint32_t)client->pid;
	}
}

void rendezvous_list(const struct client *client, struct reply_memory *memory,
		     Wire__Listing *listing)
{
	struct rendezvous *rendezvous;
	size_t count = 0;

	LIST_FOREACH (rendezvous, &client->daemon->forming, list_entry)
		count++;
	listing->rendezvous = reply_repeat(memory, count, &wire__rendezvous__descriptor);
	LIST_FOREACH (rendezvous, &client->daemon->forming, list_entry)
		if (listing->rendezvous && client_may_see(client, rendezvous->charge.tenant))
			describe_rendezvous(rendezvous, memory,
					    listing->rendezvous[listing->n_rendezvous++]);
}
