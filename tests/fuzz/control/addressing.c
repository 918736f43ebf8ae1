#include "tests/fuzz/control/addressing.h"

static void mix_numbers(uint32_t *numbers, size_t count, const uint32_t *right, size_t n_right)
{
	for (size_t i = 0; i < count && i < n_right; i++)
		numbers[i] ^= right[i];
}

static void mix_ports(ProtobufCBinaryData ports, const struct caller *partner)
{
	for (size_t i = 0; partner->welcome && i < ports.len; i++)
		ports.data[i] ^=
			partner->welcome->welcome->ports.data[i % sizeof(struct port_address)];
}

static void address_queues(Wire__ConnectQueues *request, const struct caller *partner)
{
	const Wire__QueuesCreated *created = partner->queues->set_created->nics[0];

	mix_numbers(request->remote_qpns, request->n_remote_qpns, created->qpns, created->n_qpns);
	mix_numbers(request->remote_psns, request->n_remote_psns, created->psns, created->n_psns);
	mix_ports(request->remote_ports, partner);
}

/* Of two nodes, each wants at the other's number what the other has at its own. */
static void address_control_qps(Wire__ConnectControlQps *request, const struct caller *partner)
{
	ProtobufCBinaryData ends = partner->control_qps->control_qps_opened->ends;

	for (size_t i = 0; i < request->ends.len; i++)
		request->ends.data[i] ^= ends.data[(i + sizeof(struct control_qp_addr)) % ends.len];
	mix_ports(request->ports, partner);
}

static void address_probes(Wire__ConnectProbes *request, const struct caller *partner)
{
	ProtobufCBinaryData ends = partner->probes->probes_opened->ends;

	for (size_t i = 0; i < request->ends.len && i < ends.len; i++)
		request->ends.data[i] ^= ends.data[i];
	mix_ports(request->ports, partner);
}

struct input addressing_apply(struct input request, const struct caller *partner, uint8_t *buffer,
			      size_t size)
{
	Wire__Packet *message = wire__packet__unpack(NULL, request.size, request.data);

	if (!message)
		return request;
	if (message->body_case == WIRE__PACKET__BODY_CONNECT_SET && message->connect_set->n_nics &&
	    partner->queues)
		address_queues(message->connect_set->nics[0], partner);
	if (message->body_case == WIRE__PACKET__BODY_CONNECT_CONTROL_QPS && partner->control_qps)
		address_control_qps(message->connect_control_qps, partner);
	if (message->body_case == WIRE__PACKET__BODY_CONNECT_PROBES && partner->probes)
		address_probes(message->connect_probes, partner);
	if (wire__packet__get_packed_size(message) <= size)
		request = (struct input){buffer, wire__packet__pack(message, buffer)};
	wire__packet__free_unpacked(message, NULL);
	return request;
}
