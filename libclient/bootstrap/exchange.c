#include "libclient/bootstrap/exchange.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/util/failure.h"

int exchange_init(struct exchange *exchange, struct bootstrap *bootstrap, size_t item_bytes,
		  size_t most)
{
	*exchange = (struct exchange){bootstrap, bootstrap->steps, item_bytes,
				      .items = calloc(most ?: 1, item_bytes)};
	return exchange->items ? 0 : fail_no_memory();
}

void exchange_deinit(struct exchange *exchange)
{
	free(exchange->items);
	*exchange = (struct exchange){0};
}

void *exchange_add(struct exchange *exchange, int target)
{
	uint32_t *item = exchange_item(exchange, exchange->count++);

	*item = (uint32_t)target;
	return item;
}

int exchange_send(const struct exchange *exchange)
{
	const struct bootstrap *bootstrap = exchange->bootstrap;
	Wire__SendItems request = WIRE__SEND_ITEMS__INIT;

	if (!exchange->count)
		return 0;
	request.exchange = exchange->number;
	request.item_bytes = (uint32_t)exchange->item_bytes;
	request.items =
		(ProtobufCBinaryData){exchange->count * exchange->item_bytes, exchange->items};
	request.timeout_ms = (uint32_t)(MIN(bootstrap->timeout_ns, DAEMON_SILENCE_NS) / NS_PER_MS);
	return connection_call(bootstrap->connection, &PACKET_OF(SEND_ITEMS, send_items, &request),
			       -1, WIRE__PACKET__BODY_DONE, NULL);
}

static int take_items(struct exchange *exchange, ProtobufCBinaryData items)
{
	free(exchange->items);
	exchange->count = 0;
	exchange->items = malloc(items.len ?: 1);
	if (!exchange->items)
		return fail_no_memory();
	if (items.len % exchange->item_bytes)
		return fail(EPD_ERR_PROTOCOL, "the daemon has items of another size");
	if (items.len)
		memcpy(exchange->items, items.data, items.len);
	for (; exchange->count < items.len / exchange->item_bytes; exchange->count++)
		if (*(uint32_t *)exchange_item(exchange, exchange->count) >=
		    (uint32_t)exchange->bootstrap->world)
			return fail(EPD_ERR_PROTOCOL, "the daemon has an item from no rank");
	return 0;
}

int exchange_receive(struct exchange *exchange)
{
	Wire__ReceiveItems request = WIRE__RECEIVE_ITEMS__INIT;
	struct packet reply;
	int status;

	request.exchange = exchange->number;
	TRY(connection_call(exchange->bootstrap->connection,
			    &PACKET_OF(RECEIVE_ITEMS, receive_items, &request), -1,
			    WIRE__PACKET__BODY_ITEMS, &reply));
	status = take_items(exchange, reply.message->items->items);
	packet_release(&reply);
	return status;
}
