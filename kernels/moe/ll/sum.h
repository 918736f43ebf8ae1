/*
 * A combine's sums. A wave lists the terms of one sum in shared memory, and then adds a span of
 * their rows in FP32, in the list's order. Terms of one rank or node can be summed and rounded
 * first:
 *
 *   terms   bias  a    b    c    d
 *   steps   -     P    PR   PRN  -        bias + round(round(a + b) + round(c)) + d
 *
 * with P for MOE_IS_PARTIAL, R for MOE_ENDS_RANK and N for MOE_ENDS_NODE. Every sum starts from +0,
 * so the sign of a zero never shows, and a partial sum of one term changes nothing.
 *
 * BF16 with no partial sum but that of this rank's own rows takes the loops of common/rows.h. All
 * else is only in the GENERAL kernel.
 */
#ifndef EPD_MOE_LL_SUM_H
#define EPD_MOE_LL_SUM_H

#include "kernels/moe/format/wire.h"
#include "kernels/moe/ll/rows.h"

enum moe_term_step {
	MOE_IS_PARTIAL = 1,
	MOE_ENDS_RANK = 2,
	MOE_ENDS_NODE = 4,
	MOE_IS_ENCODED = 8, /* in the call's wire format */
};

struct moe_term {
	const char *row; /* NULL if it adds nothing */
	float weight;
	uint32_t steps;
} __attribute__((aligned(MOE_UNIT)));

/* A wave's terms, and what it knows of each choice of its token. */
struct moe_summing {
	struct moe_term terms[MOE_BIAS_COUNT + EPD_MOE_MAX_TOPK];
	uint32_t choices[EPD_MOE_MAX_TOPK];
	uint32_t ranks[EPD_MOE_MAX_TOPK]; /* MOE_NONE if it has no row */
	uint32_t nodes[EPD_MOE_MAX_TOPK];
	uint32_t keys[EPD_MOE_MAX_TOPK];
};

struct moe_summings {
	struct moe_summing of[MOE_WAVES];
};
MOE_SHARED(moe_summings)

EPD_DEVICE struct moe_summing *moe_summing_get(void)
{
	return &moe_summings_get()->of[moe_wave()];
}

struct moe_partial_sums {
	struct moe_values of_rank;
	struct moe_values of_node;
	struct moe_values total;
};

/* Adds a partial sum, rounded to the type, to the next one, and starts it again. */
EPD_DEVICE void moe_fold(uint32_t type, struct moe_values *partial, struct moe_values *sum)
{
	moe_accumulate(sum, moe_unpack_as(type, moe_pack_as(type, partial)), 1);
	*partial = {};
}

EPD_DEVICE void moe_add_term(uint32_t type, struct moe_partial_sums *sums, struct moe_values values,
			     struct moe_term term)
{
	/* A decoded row is its rank's sum already, and must not be rounded as one again. */
	if ((term.steps & MOE_IS_PARTIAL) && (term.steps & MOE_IS_ENCODED))
		moe_accumulate(&sums->of_node, values, 1);
	else if (term.steps & MOE_IS_PARTIAL)
		moe_accumulate(&sums->of_rank, values, 1);
	else
		moe_accumulate(&sums->total, values, term.weight);
	if (term.steps & MOE_ENDS_RANK)
		moe_fold(type, &sums->of_rank, &sums->of_node);
	if (term.steps & MOE_ENDS_NODE)
		moe_fold(type, &sums->of_node, &sums->total);
}

/* By one lane: returns one unit of the sum of `count` terms, of any type and with any steps. */
EPD_DEVICE struct epd_wide moe_sum_unit(const struct moe_ll_combine_args *args, uint32_t count,
					uint32_t unit)
{
	constexpr uint32_t WAYS = MOE_WAVE == 1 ? 1 : 8;
	const struct moe_term *terms = moe_summing_get()->terms;
	struct moe_partial_sums sums = {};

	MOE_FOR_FROM (first, 0, count, WAYS) {
		struct epd_wide held[WAYS];

		EPD_UNROLL
		for (uint32_t way = 0; way < WAYS; way++) {
			struct moe_term term = terms[moe_min(first + way, count - 1)];

			held[way] = epd_bulk_load(
				(const struct epd_wide *)((uintptr_t)term.row +
							  (size_t)unit * MOE_UNIT),
				0,
				first + way < count && term.row && !(term.steps & MOE_IS_ENCODED));
		}
		/* The units move up through the registers, so that this long body exists only once.
		 */
		MOE_FOR_FROM (n, first, moe_min(first + WAYS, count), 1) {
			struct moe_term term = terms[n];

			if (term.row)
				moe_add_term(args->type, &sums,
					     term.steps & MOE_IS_ENCODED
						     ? moe_wire_decode(&args->wire,
								       epd_global(term.row), unit)
						     : moe_unpack_as(args->type, held[0]),
					     term);
			EPD_UNROLL
			for (uint32_t way = 1; way < WAYS; way++)
				held[way - 1] = held[way];
		}
	}
	return moe_pack_as(args->type, &sums.total);
}

/* Term `n` for moe_wave_sum, which asks for some past the last. */
EPD_DEVICE struct moe_addend moe_addend_of(uint32_t n, uint32_t count)
{
	struct moe_term term = moe_summing_get()->terms[moe_min(n, count - 1)];
	bool exists = n < count && term.row;

	return {term.row, exists ? term.weight : 0, exists};
}

/* By a whole wave, for BF16. Its loop runs once even for an empty span, and then touches no row. */
template <uint32_t WAYS, uint32_t HELD, bool HAS_SUBTOTAL = false>
EPD_DEVICE void moe_sum_flat(char *to, uint32_t count, struct moe_span units,
			     struct moe_subtotal subtotal = {})
{
	EPD_ROLLED
	do {
		moe_wave_sum<WAYS, HELD, HAS_SUBTOTAL>(
			to, count, units, [&](uint32_t n) { return moe_addend_of(n, count); },
			subtotal);
		units.first += HELD * MOE_WAVE;
	} while (units.first < units.end);
}

/* By a whole wave. `is_simple` says that no term has steps. A lane loads HELD units of WAYS rows at
 * once. */
template <bool GENERAL, uint32_t WAYS, uint32_t HELD>
EPD_DEVICE void moe_sum_span(const struct moe_ll_combine_args *args, char *to, uint32_t count,
			     struct moe_span units, bool is_simple)
{
	if (!GENERAL || (is_simple && args->type == EPD_MOE_TYPE_BF16))
		moe_sum_flat<WAYS, HELD>(to, count, units);
	else
		MOE_FOR_FROM (unit, units.first + moe_lane(), moe_max(units.end, 1), MOE_WAVE)
			epd_bulk_store((struct epd_wide *)to + unit, 0, unit < units.end,
				       moe_sum_unit(args, count, unit));
}

/* One of the spans into which a row is cut. `task` counts the spans of all rows. */
struct moe_sum_task {
	uint32_t row;
	struct moe_span units;
};

EPD_DEVICE struct moe_sum_task moe_sum_task_at(const struct moe_ll_combine_args *args,
					       uint32_t task)
{
	struct moe_sum_parts parts = args->sums;
	uint32_t row = moe_divide(task, parts.by_parts),
		 first = (task - row * parts.parts) * parts.units;

	return {row, {first, moe_min(first + parts.units, args->row_bytes / MOE_UNIT)}};
}

/*
 * The offset in the token's own half of the slot for a row from `rank`. `choice` is the row's
 * highest, and `earlier` has the choices of the rank's rows before it for this token.
 */
EPD_DEVICE uint64_t moe_return_slot(const struct moe_ll_combine_args *args, uint32_t rank,
				    uint32_t owner, uint32_t token, uint32_t choice,
				    uint32_t earlier)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t index = ll->buffer.shrink ? moe_min(epd_count_bits(earlier), args->token_slots - 1)
					   : choice;

	return moe_segment_offset(ll, rank, owner) +
	       (uint64_t)(token * args->token_slots + index) * ll->slot_bytes;
}

#endif
