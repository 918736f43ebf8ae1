/* `epctl dump`: decodes a queue's last WQEs and CQEs, valid or not, and judges nothing. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include <epd/proto/wqe.h>

#include "proto/describe/describe.h"
#include "tools/common/tool.h"
#include "tools/epctl/render.h"

enum {
	DEFAULT_SLOTS = 16
};

static json_t *opcode_to_json(uint32_t opcode)
{
	switch (opcode) {
	case EPD_OP_NOP:
		return json_string("nop");
	case EPD_OP_WRITE:
		return json_string("write");
	case EPD_OP_READ:
		return json_string("read");
	case EPD_OP_COMPARE_SWAP:
		return json_string("compare_swap");
	case EPD_OP_FETCH_ADD:
		return json_string("fetch_add");
	default:
		return json_sprintf("0x%02x", opcode);
	}
}

/* Returns the word as text, since JSON's readers lose the low bits of a large number. */
static json_t *word_to_json(uint64_t word)
{
	return json_sprintf("0x%jx", (uintmax_t)word);
}

static json_t *raw_to_json(const struct epd_wqe *block)
{
	char text[2 * EPD_BLOCK_BYTES + 1];

	for (size_t i = 0; i < EPD_BLOCK_BYTES; i++)
		snprintf(&text[2 * i], sizeof(text) - 2 * i, "%02x", ((const uint8_t *)block)[i]);
	return json_string(text);
}

static json_t *local_to_json(const uint64_t *segment)
{
	return json_pack("{s:o, s:o, s:o}", "length",
			 output_count(epd_wire_first(segment[0]) ?: EPD_MAX_MESSAGE), "lkey",
			 output_count(epd_wire_second(segment[0])), "local_offset",
			 word_to_json(epd_swap64(segment[1])));
}

static json_t *payload_to_json(const uint64_t *words, uint32_t opcode, uint32_t segments)
{
	uint32_t length = epd_wire_first(words[4]);
	uint64_t value = words[4] >> 32 | words[5] << 32;
	json_t *fields;

	if (opcode == EPD_OP_FETCH_ADD || opcode == EPD_OP_COMPARE_SWAP) {
		fields = local_to_json(&words[6]);
		json_object_set_new(fields, "value", word_to_json(epd_swap64(words[4])));
		if (opcode == EPD_OP_COMPARE_SWAP)
			json_object_set_new(fields, "compare", word_to_json(epd_swap64(words[5])));
		return fields;
	}
	if (segments <= 2)
		return json_pack("{s:i}", "length", 0);
	if (!(length & EPD_INLINE_FLAG))
		return local_to_json(&words[4]);
	length &= ~EPD_INLINE_FLAG;
	fields = json_pack("{s:o, s:b}", "length", output_count(length), "inline", true);
	if (length < sizeof(value))
		value &= (1ULL << 8 * length) - 1;
	if (length <= sizeof(value))
		json_object_set_new(fields, "value", word_to_json(value));
	return fields;
}

static json_t *wqe_to_json(const struct epd_wqe *wqe)
{
	uint32_t first = epd_wire_first(wqe->words[0]), second = epd_wire_second(wqe->words[0]);
	uint32_t opcode = first & UINT8_MAX, flags = epd_wire_first(wqe->words[1]);
	json_t *fields =
		json_pack("{s:o, s:o, s:o, s:b, s:b, s:o}", "opcode", opcode_to_json(opcode),
			  "counter", output_count(first >> 8 & EPD_COUNTER_MASK), "qpn",
			  output_count(second >> 8), "signaled", flags & EPD_WQE_SIGNALED, "fenced",
			  flags & EPD_WQE_FENCE, "raw", raw_to_json(wqe));

	if (opcode == EPD_OP_NOP)
		return fields;
	json_object_update_new(fields, json_pack("{s:o, s:o}", "remote_offset",
						 word_to_json(epd_swap64(wqe->words[2])), "rkey",
						 output_count(epd_wire_first(wqe->words[3]))));
	json_object_update_new(fields, payload_to_json(wqe->words, opcode, second & UINT8_MAX));
	return fields;
}

static json_t *cqe_to_json(const struct epd_wqe *cqe)
{
	uint64_t tail = cqe->words[EPD_CQE_TAIL_WORD];
	bool has_failed = epd_cqe_kind(tail) != EPD_CQE_KIND_SUCCESS;
	uint32_t syndrome = has_failed ? epd_cqe_syndrome(cqe->words[EPD_CQE_SYNDROME_WORD]) : 0;

	return json_pack("{s:o, s:o, s:o, s:s, s:o}", "counter",
			 output_count(epd_cqe_counter(tail)), "qpn",
			 output_count(epd_cqe_qpn(tail)), "syndrome", output_count(syndrome),
			 "status", has_failed && !syndrome ? "error" : syndrome_name(syndrome),
			 "raw", raw_to_json(cqe));
}

/* Returns NULL for a slot beyond the doorbell that holds no WQE of its own yet. */
static json_t *slot_to_json(const Wire__Slot *slot, const Wire__QueueInfo *queue, uint64_t db_index)
{
	struct epd_wqe wqe, cqe;
	bool is_rung = slot->index < db_index, is_written;
	bool has_cqe = slot->cqe.len == sizeof(cqe);

	if (slot->wqe.len != sizeof(wqe))
		return NULL;
	memcpy(&wqe, slot->wqe.data, sizeof(wqe));
	if (has_cqe)
		memcpy(&cqe, slot->cqe.data, sizeof(cqe));
	is_written = (wqe.words[0] & epd_wqe_position(EPD_COUNTER_MASK, EPD_QPN_MASK)) ==
		     epd_wqe_position(slot->index, queue->qpn);
	if (!is_rung && !is_written)
		return NULL;
	return json_pack("{s:o, s:b, s:b, s:o, s:o}", "index", output_count(slot->index), "rung",
			 is_rung, "written", is_written, "wqe", wqe_to_json(&wqe), "cqe",
			 has_cqe ? cqe_to_json(&cqe) : json_null());
}

static int find_queue(const struct invocation *invocation, const Wire__Listing *listing,
		      uint32_t qpn, struct queue_walk *found)
{
	struct queue_walk walk = {0};

	while (filter_next_queue(invocation, listing, &walk)) {
		if (walk.queue->qpn != qpn)
			continue;
		if (found->queue)
			return fail(EPD_ERR_INVALID,
				    "both %s and %s have a queue 0x%x; choose with --nic",
				    found->queue->nic, walk.queue->nic, qpn);
		*found = walk;
	}
	return found->queue
		       ? 0
		       : fail(EPD_ERR_RANGE,
			      "there is no queue 0x%x that you may see; 'epctl queues' lists them",
			      qpn);
}

/* Returns a value above EPD_QPN_MASK if the text is no QPN. */
static unsigned long long parse_qpn(const char *text)
{
	char *end;
	unsigned long long qpn = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);

	return isdigit((unsigned char)*text) && !*end ? qpn : UINT64_MAX;
}

static int answer_dump(struct session *session, json_t **dump)
{
	const struct invocation *invocation = session->invocation;
	Wire__GetRing request = WIRE__GET_RING__INIT;
	const Wire__Listing *listing;
	const Wire__Packet *reply;
	struct queue_walk at = {0};
	json_t *slots;

	request.qpn = (uint32_t)parse_qpn(invocation->subject);
	TRY(filter_list(session, WITH_QUEUES, &listing));
	TRY(find_queue(invocation, listing, request.qpn, &at));
	request.job = at.job->id;
	request.rank = at.rank->rank;
	request.nic = at.queue->nic;
	request.slots = invocation->last == NOT_GIVEN ? DEFAULT_SLOTS : (uint32_t)invocation->last;
	TRY(session_call_for(session, at.job, &PACKET_OF(GET_RING, get_ring, &request),
			     WIRE__PACKET__BODY_RING, &reply));
	slots = json_array();
	for (size_t i = 0; i < reply->ring->n_slots; i++)
		json_array_append_new(slots, slot_to_json(reply->ring->slots[i], at.queue,
							  reply->ring->db_index));
	*dump = queue_to_json(&at);
	json_object_update_new(
		*dump, json_pack("{s:o, s:[s]}", "slots", slots, "client_reported", "slots"));
	return 0;
}

static json_t *slot_to_row(const json_t *slot)
{
	const json_t *cqe = json_object_get(slot, "cqe");
	json_t *row = json_copy(json_object_get(slot, "wqe"));
	uintmax_t syndrome = field_count(cqe, "syndrome");
	const char *state =
		json_is_true(json_object_get(row, "signaled")) ? "none yet" : "unsignaled";

	if (!json_is_true(json_object_get(slot, "rung")))
		state = "not rung";
	json_object_set(row, "index", json_object_get(slot, "index"));
	json_object_set_new(
		row, "cqe",
		syndrome ? json_sprintf("0x%02jx %s", syndrome, field_text(cqe, "status"))
			 : json_string(json_is_null(cqe) ? state : field_text(cqe, "status")));
	if (!json_is_true(json_object_get(slot, "written")))
		json_object_set_new(row, "note",
				    json_string("its index or QPN is not this slot's"));
	return row;
}

static int print_dump(const json_t *dump)
{
	static const struct column columns[] = {
		{"index", "INDEX", COLUMN_NUMBER},
		{"opcode", "WQE"},
		{"length", "BYTES", COLUMN_NUMBER},
		{"remote_offset", "REMOTE", COLUMN_NUMBER},
		{"rkey", "RKEY", COLUMN_HEX},
		{"local_offset", "LOCAL", COLUMN_NUMBER},
		{"lkey", "LKEY", COLUMN_HEX},
		{"value", "VALUE", COLUMN_NUMBER},
		{"compare", "COMPARE", COLUMN_NUMBER},
		{"cqe", "CQE"},
		{"note", "NOTE"},
		{0},
	};
	json_t *rows = json_array(), *slot;
	size_t i;
	int status;

	output_line("queue 0x%jx on %s (%s), job %ju '%s', from rank %ju to rank %ju: %s",
		    field_count(dump, "qpn"), field_text(dump, "nic"), field_text(dump, "path"),
		    field_count(dump, "job_id"), field_text(dump, "job"), field_count(dump, "rank"),
		    field_count(dump, "peer"), field_text(dump, "state"));
	printf("%ju posted, %ju completed. The rank can write both rings, so below is its own "
	       "word.\n",
	       field_count(dump, "posted"), field_count(dump, "completed"));
	json_array_foreach (json_object_get(dump, "slots"), i, slot)
		json_array_append_new(rows, slot_to_row(slot));
	status = output_table(columns, rows, "no WQEs");
	json_decref(rows);
	return status;
}

int command_dump(const struct invocation *invocation)
{
	if (parse_qpn(invocation->subject) <= EPD_QPN_MASK)
		return ask(invocation, answer_dump, print_dump);
	tool_say("a queue is named by its QPN, as in 0x12a or 298, not '%.64s'",
		 invocation->subject);
	return EXIT_USAGE;
}
