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

/* `row` has a slot for each target. A slot's first word is 0 if it is empty. */
static int gather_rows(struct exchange *exchange, uint8_t *row, uint8_t *rows)
{
	struct bootstrap *bootstrap = exchange->bootstrap;
	size_t bytes = exchange->item_bytes, world = (size_t)bootstrap->world;

	for (size_t i = 0; i < exchange->count; i++) {
		const uint32_t *item = exchange_item(exchange, i);

		*(uint32_t *)memcpy(row + *item * bytes, item, bytes) = true;
	}
	TRY(bootstrap_gather(bootstrap, row, rows, world * bytes));
	exchange->count = 0;
	for (uint32_t source = 0; source < world; source++) {
		const uint8_t *slot = rows + (source * world + (size_t)bootstrap->rank) * bytes;

		if (*(const uint32_t *)slot)
			*(uint32_t *)memcpy(row + exchange->count++ * bytes, slot, bytes) = source;
	}
	return 0;
}

int exchange_gather(struct exchange *exchange)
{
	size_t world = (size_t)exchange->bootstrap->world;
	uint8_t *row = calloc(world, exchange->item_bytes);
	uint8_t *rows = calloc(world * world, exchange->item_bytes);
	struct step_args step = {STEP_QUEUES, row && rows ? 0 : fail_no_memory(),
				 .params = {{"the bytes of an item", exchange->item_bytes}}};
	int status = bootstrap_agree(exchange->bootstrap, &step);

	if (!status && row && rows)
		status = gather_rows(exchange, row, rows);
	free(rows);
	free(exchange->items);
	exchange->items = row;
	if (status)
		exchange->count = 0;
	return status;
}
