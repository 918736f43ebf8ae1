#include "libclient/moe/geometry.h"

#include "libclient/moe/arguments.h"

enum {
	RANKS_PER_OUTBOX_SEGMENT = 128
};

uint32_t moe_control_message_bytes(uint32_t ranks)
{
	return (uint32_t)round_up(sizeof(struct moe_header) +
					  ceil_div(EPD_MOE_MAX_EXPERTS, ranks) * sizeof(uint32_t),
				  SECTOR_BYTES);
}

static uint64_t messages_bytes(uint32_t ranks)
{
	return ranks * (uint64_t)MOE_CONTROL_MESSAGES * moe_control_message_bytes(ranks);
}

uint64_t moe_bundles_bytes(uint32_t ranks)
{
	return round_up(messages_bytes(ranks), EPD_LINE_BYTES);
}

static uint64_t control_bytes(uint32_t ranks)
{
	return round_up(ranks * (sizeof(struct moe_mailbox) +
				 EPD_MOE_MAX_BLOCKS * sizeof(struct moe_steps)) +
				messages_bytes(ranks),
			EPD_LINE_BYTES);
}

static uint64_t outbox_segments(uint32_t ranks)
{
	return 1 + ranks / RANKS_PER_OUTBOX_SEGMENT;
}

uint64_t moe_bytes_for(const struct moe_space *space, struct moe_need need)
{
	uint32_t ranks = space->ranks.count;
	uint64_t segment = most_of(need.segment, ceil_div(need.outbox, outbox_segments(ranks)));
	uint64_t half =
		space->shrink ? round_up(segment, EPD_LINE_BYTES) * (ranks + outbox_segments(ranks))
			      : round_up(need.inbox + need.outbox, EPD_LINE_BYTES);

	return control_bytes(ranks) + MOE_HALVES * half;
}

bool moe_fits(const struct moe_space *space, struct moe_need need)
{
	return moe_bytes_for(space, need) <= space->control_bytes + MOE_HALVES * space->half_bytes;
}

int moe_fit(const struct moe_space *space, struct moe_need need, const char *hint,
	    uint64_t *segment, uint64_t *outbox)
{
	uint32_t ranks = space->ranks.count;

	if (!moe_fits(space, need))
		return fail(EPD_ERR_NO_MEMORY,
			    "this call needs a MoE buffer of %ju bytes, and this one has %ju; "
			    "create it with what %s gives",
			    (uintmax_t)moe_bytes_for(space, need),
			    (uintmax_t)(space->control_bytes + MOE_HALVES * space->half_bytes),
			    hint);
	*segment = space->shrink ? space->half_bytes / (ranks + outbox_segments(ranks)) /
					   EPD_LINE_BYTES * EPD_LINE_BYTES
				 : need.segment;
	*outbox = space->shrink ? ranks * *segment : need.inbox;
	return 0;
}

int moe_space_of(uint64_t bytes, uint32_t ranks, bool shrink, struct moe_space *space)
{
	TRY(moe_check_ranks(ranks));
	*space = (struct moe_space){
		.ranks.count = ranks, .shrink = shrink, .control_bytes = control_bytes(ranks)};
	if (bytes <= space->control_bytes)
		return fail(EPD_ERR_INVALID,
			    "a MoE buffer of %ju bytes is too small for %u ranks; take the size "
			    "from epd_moe_ll_bytes or epd_moe_ht_bytes",
			    (uintmax_t)bytes, ranks);
	space->half_bytes =
		(bytes - space->control_bytes) / MOE_HALVES / EPD_LINE_BYTES * EPD_LINE_BYTES;
	return 0;
}
