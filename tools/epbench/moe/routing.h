/* Which experts each token goes to. Every rank can work out every other's, and so what is due. */
#ifndef EPD_EPBENCH_MOE_ROUTING_H
#define EPD_EPBENCH_MOE_ROUTING_H

#include <epd/moe.h>

struct routing {
	uint32_t ranks;
	uint32_t tokens; /* of each rank */
	uint32_t experts;
	uint32_t topk;
	bool skewed;
};

struct choices {
	uint32_t experts[EPD_MOE_MAX_TOPK]; /* all different */
	uint32_t owners[EPD_MOE_MAX_TOPK];
	bool first_for_owner[EPD_MOE_MAX_TOPK];
	float weights[EPD_MOE_MAX_TOPK];
};

uint32_t routing_local_experts(const struct routing *routing);
void routing_choose(const struct routing *routing, uint32_t rank, uint32_t token,
		    struct choices *choices);

/* A row goes to each of a token's experts, or else once to each rank that owns any. */
struct tally {
	uint64_t own_rows;   /* that this rank receives */
	uint64_t own_tokens; /* among those */
	uint64_t most_rows;  /* that any rank receives */
	uint64_t all_rows;
	uint32_t *source_rows; /* [R]: this rank's, by source */
	uint32_t *expert_rows; /* [L, R]: the tokens that choose each of its experts, by source */
};

int tally_make(struct tally *tally, const struct routing *routing, uint32_t rank,
	       bool row_per_expert);
uint64_t tally_expert_rows(const struct tally *tally, uint32_t ranks, uint32_t local_expert);
/* Accepts one that is half made. */
void tally_free(struct tally *tally);

#endif
