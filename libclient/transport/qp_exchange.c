/*
 * A rank sends each of its peers one item, with only their own QPs:
 *
 *	| rank | ECE, by table | QPN and PSN, by table and context |
 *
 * Only a job with split pairs has the second table, which is for the QPs that only respond. Where
 * ranks list their peers, those with no QP get an item too, so that each can check the lists. If
 * the ECEs that the job's NICs offer differ, a second exchange carries those that were accepted;
 * see negotiate_eces.
 */
#include "libclient/transport/qp_exchange.h"

#include <stdlib.h>

#include "libclient/bootstrap/exchange.h"
#include "proto/util/failure.h"

enum {
	MOST_TABLES = 2
};

enum {
	PAYLOAD_OFFER,
	PAYLOAD_HAS_OTHER_OFFERS,
	PAYLOAD_LACKS_CONTROL_QP,
};

struct item {
	uint32_t rank;
	uint64_t eces[MOST_TABLES];
	struct queue_end ends[];
};

struct qp_exchange {
	struct epd_contexts *set;
	bool has_peer_sets;
	struct exchange exchange;
	struct item **items; /* by rank: to it, and once received from it; or NULL */
};

/* A rank's QPs to one peer on one NIC, and the tables that list them and their remote ends. */
struct peering {
	struct qp_group *group;
	uint32_t position;
	struct item *item;
	size_t own_table;
	size_t peer_table;
};

typedef void peering_fn(const struct peering *peering);

static void for_each_peering(const struct qp_exchange *state, peering_fn *visit)
{
	for (uint32_t nic = 0; nic < EPD_MAX_NICS; nic++) {
		struct qp_group *group = state->set->qp_groups[nic];

		for (uint32_t position = 0; group && position < group->n_peers; position++) {
			const struct peer *peer = &state->set->paths->peers[group->peers[position]];
			bool serves = nic != peer->own_nic;

			visit(&(struct peering){group, position,
						state->items[group->peers[position]], serves,
						peer->is_split && !serves});
		}
	}
}

static bool gets_item(const struct qp_exchange *state, int rank)
{
	int position = state->set->positions[rank];

	return position != NOT_A_PEER && (position != PEER_WITHOUT_QUEUE || state->has_peer_sets);
}

/*
 * Sets the payload of the step that follows. An outage that has failed the job's queues has also
 * failed its control QPs, and new contexts are how it goes on. So the items are then gathered.
 */
static int send_items(struct qp_exchange *state, peering_fn *fill, uint64_t *payload)
{
	const struct paths *paths = state->set->paths;
	size_t ends = (1 + (size_t)paths->has_split_pairs) * state->set->count, count = 0;
	int status;

	for (int rank = 0; rank < paths->world; rank++)
		count += gets_item(state, rank);
	exchange_deinit(&state->exchange);
	TRY(exchange_init(&state->exchange, state->set->transport->bootstrap,
			  sizeof(struct item) + ends * sizeof(struct queue_end), count));
	for (int rank = 0; rank < paths->world; rank++)
		state->items[rank] =
			gets_item(state, rank) ? exchange_add(&state->exchange, rank) : NULL;
	for_each_peering(state, fill);
	status = exchange_send(&state->exchange);
	payload[PAYLOAD_LACKS_CONTROL_QP] = status == EPD_ERR_COMPLETION;
	return status == EPD_ERR_COMPLETION ? 0 : status;
}

/* Collective. It may take steps, after which the payloads of the one before are gone. */
static int receive_items(struct qp_exchange *state, peering_fn *take)
{
	const struct paths *paths = state->set->paths;

	if (paths->atomics_by_store && !state->has_peer_sets)
		return 0;
	TRY(bootstrap_any(state->exchange.bootstrap, PAYLOAD_LACKS_CONTROL_QP)
		    ? exchange_gather(&state->exchange)
		    : exchange_receive(&state->exchange));
	for (int rank = 0; rank < paths->world; rank++)
		state->items[rank] = NULL;
	for (size_t i = 0; i < state->exchange.count; i++) {
		struct item *item = exchange_item(&state->exchange, i);

		state->items[item->rank] = item;
	}
	for (int rank = 0; rank < paths->world; rank++)
		if (gets_item(state, rank) != (state->items[rank] != NULL))
			return fail(EPD_ERR_MISMATCH,
				    "rank %d has rank %d in its peer set, but not the other way "
				    "round; list them in both",
				    state->items[rank] ? rank : paths->rank,
				    state->items[rank] ? paths->rank : rank);
	for_each_peering(state, take);
	return 0;
}

static void put_ends(const struct peering *peering)
{
	const struct qp_group *group = peering->group;

	peering->item->eces[peering->own_table] = group->offered_ece;
	for (size_t context = 0; context < group->contexts; context++) {
		size_t queue = queue_number(context, peering->position, group->n_peers);

		peering->item->ends[peering->own_table * group->contexts + context] =
			(struct queue_end){group->qpns[queue], group->psns[queue]};
	}
}

static void take_ends(const struct peering *peering)
{
	struct qp_group *group = peering->group;

	group->eces[peering->position] = peering->item->eces[peering->peer_table];
	for (size_t context = 0; context < group->contexts; context++) {
		size_t queue = queue_number(context, peering->position, group->n_peers);
		struct queue_end end =
			peering->item->ends[peering->peer_table * group->contexts + context];

		group->remote_qpns[queue] = end.qpn;
		group->remote_psns[queue] = end.psn;
	}
}

/* Sets the payload to one of this rank's offers, and to whether it has others. */
static void summarise_offers(const struct epd_contexts *set, uint64_t *payload)
{
	for (int nic = 0; nic < EPD_MAX_NICS; nic++) {
		uint64_t offer = set->qp_groups[nic] ? set->qp_groups[nic]->offered_ece : 0;

		payload[PAYLOAD_OFFER] = payload[PAYLOAD_OFFER] ?: offer;
		payload[PAYLOAD_HAS_OTHER_OFFERS] |= offer && offer != payload[PAYLOAD_OFFER];
	}
}

static bool offers_differ(const struct bootstrap *bootstrap)
{
	uint64_t all = bootstrap_any(bootstrap, PAYLOAD_OFFER);

	for (int rank = 0; rank < bootstrap->world; rank++) {
		const uint64_t *payload = bootstrap_payload(bootstrap, rank);

		if (payload[PAYLOAD_HAS_OTHER_OFFERS] ||
		    (payload[PAYLOAD_OFFER] && payload[PAYLOAD_OFFER] != all))
			return true;
	}
	return false;
}

static void put_answer(const struct peering *peering)
{
	peering->item->eces[peering->own_table] = peering->group->accepted_eces[peering->position];
}

static void take_answer(const struct peering *peering)
{
	if (peering->item->rank > (uint32_t)peering->group->paths->rank)
		peering->group->eces[peering->position] = peering->item->eces[peering->peer_table];
}

/*
 * Only a NIC knows what to make of two different offers. So the higher rank of a pair connects
 * first, with the lower one's offer, and the lower one then asks for just what was accepted.
 */
static int negotiate_eces(struct qp_exchange *state, int *own_status)
{
	struct epd_contexts *set = state->set;
	struct step_args step = {STEP_QUEUES,
				 *own_status ?: qp_groups_connect(set->qp_groups, set->id, true)};

	if (!step.status)
		step.status = send_items(state, put_answer, step.payload);
	TRY(bootstrap_agree(set->transport->bootstrap, &step));
	*own_status = receive_items(state, take_answer);
	return 0;
}

static int exchange_ends(struct qp_exchange *state, int *own_status)
{
	struct bootstrap *bootstrap = state->set->transport->bootstrap;
	struct step_args step = {STEP_QUEUES, *own_status};
	bool negotiates;

	if (!step.status)
		step.status =
			state->items ? send_items(state, put_ends, step.payload) : fail_no_memory();
	summarise_offers(state->set, step.payload);
	TRY(bootstrap_agree(bootstrap, &step) ?: step.status);
	negotiates = offers_differ(bootstrap);
	*own_status = receive_items(state, take_ends);
	return negotiates ? negotiate_eces(state, own_status) : 0;
}

int qp_exchange_run(struct epd_contexts *set, bool has_peer_sets, int *own_status)
{
	struct qp_exchange state = {
		set, has_peer_sets,
		.items = (struct item **)calloc((size_t)set->paths->world, sizeof(*state.items))};
	int status = exchange_ends(&state, own_status);

	exchange_deinit(&state.exchange);
	free((void *)state.items);
	return status;
}
