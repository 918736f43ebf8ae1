/* The room that calls have in a buffer. ll_geometry.h and ht_geometry.h lay each call out in it. */
#ifndef EPD_CLIENT_MOE_GEOMETRY_H
#define EPD_CLIENT_MOE_GEOMETRY_H

#include "libclient/moe/kernel_abi.h"

enum {
	SECTOR_BYTES = 32, /* the least that a GPU's cache moves */
	UNIT_BYTES = 16,
};

struct moe_ranks_shape {
	uint32_t count;
	uint32_t nodes;
	uint32_t widest;    /* the most ranks on a node */
	uint32_t narrowest; /* the fewest */
};

/*
 * The room that calls have. With shrink each source has a segment that stays its own whatever the
 * call, so that a masked rank that wakes up late can overwrite nothing that matters.
 */
struct moe_space {
	struct moe_ranks_shape ranks;
	bool shrink;
	uint64_t control_bytes;
	uint64_t half_bytes;
};

static inline uint64_t ceil_div(uint64_t amount, uint64_t unit)
{
	return (amount + unit - 1) / unit;
}

static inline uint64_t least_of(uint64_t one, uint64_t other)
{
	return one < other ? one : other;
}

static inline uint64_t most_of(uint64_t one, uint64_t other)
{
	return one > other ? one : other;
}

static inline uint64_t round_up(uint64_t amount, uint64_t unit)
{
	return ceil_div(amount, unit) * unit;
}

/* A header, and a word for each expert that a rank can have. */
uint32_t moe_control_message_bytes(uint32_t ranks);
/* A buffer that relays has as many control messages again, beyond the size that it was given. */
uint64_t moe_bundles_bytes(uint32_t ranks);

int moe_space_of(uint64_t bytes, uint32_t ranks, bool shrink, struct moe_space *space);

/* The bytes that a call needs in a half. */
struct moe_need {
	uint64_t segment; /* for each source; with shrink, the room for that */
	uint64_t inbox;	  /* for all sources together, without shrink */
	uint64_t outbox;
};

/* Returns the size of a buffer that has just enough room. */
uint64_t moe_bytes_for(const struct moe_space *space, struct moe_need need);
bool moe_fits(const struct moe_space *space, struct moe_need need);
/* Gives a segment's size and the outbox's offset. `hint` names the function for a size that fits.
 */
int moe_fit(const struct moe_space *space, struct moe_need need, const char *hint,
	    uint64_t *segment, uint64_t *outbox);

static inline struct moe_params moe_params_of(enum moe_kind kind, const struct epd_moe_shape *shape,
					      uint32_t format)
{
	return (struct moe_params){{
		[MOE_PARAM_KIND] = kind,
		[MOE_PARAM_HIDDEN] = shape->hidden,
		[MOE_PARAM_EXPERTS] = shape->experts,
		[MOE_PARAM_TOPK] = shape->topk,
		[MOE_PARAM_FORMAT] = format,
		[MOE_PARAM_TOKEN_CAP] = kind <= MOE_LL_COMBINE ? shape->token_cap : 0,
	}};
}

#endif
