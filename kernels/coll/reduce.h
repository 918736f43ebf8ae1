/*
 * Reduces ranges of elements, by a wave or a block. Floats are summed in FP32, from the first
 * addend on, and rounded once. Minima, maxima and sums of integers are exact, and stay in their
 * type.
 *
 * `addend(i)` returns where an addend starts, and `result(j)` where a copy of the result does.
 */
#ifndef EPD_COLL_REDUCE_H
#define EPD_COLL_REDUCE_H

#include <epd/coll/handshake.h>
#include <epd/platform/numbers.h>

/* A thread keeps this many loads in flight from each of so many ranks. */
constexpr uint32_t COLL_SUM_HELD = 4;
constexpr uint32_t COLL_SUM_RANKS = 2;
constexpr uint32_t COLL_WIDE = sizeof(struct epd_wide);
constexpr uint32_t COLL_WIDE_WORDS = COLL_WIDE / sizeof(uint32_t);
constexpr float COLL_NO_SUM = -0.0F; /* adding to it changes nothing, not even a zero's sign */

typedef uint16_t coll_half __attribute__((may_alias));

/* The values in one 32-bit word. FP32 has only the first. */
struct coll_pair {
	float low;
	float high;
};

EPD_DEVICE void coll_add(struct coll_pair *sum, uint32_t word, uint32_t type)
{
	if (type == EPD_FP32) {
		sum->low += epd_float_of(word);
	} else {
		sum->low += type == EPD_BF16 ? epd_bf16_low(word) : epd_fp16_low(word);
		sum->high += type == EPD_BF16 ? epd_bf16_high(word) : epd_fp16_high(word);
	}
}

EPD_DEVICE uint32_t coll_round_pair(struct coll_pair sum, uint32_t type)
{
	if (type == EPD_FP32)
		return epd_float_bits(sum.low);
	return type == EPD_BF16 ? epd_bf16_pack(sum.low, sum.high)
				: epd_fp16_pack(sum.low, sum.high);
}

EPD_DEVICE float coll_sum_factor(struct epd_coll_params params, uint32_t world)
{
	return params.flags & EPD_COLL_AVERAGES ? 1.0F / (float)world : 1.0F;
}

EPD_DEVICE uint32_t coll_finish(struct coll_pair pair, float factor, uint32_t type)
{
	return coll_round_pair({pair.low * factor, pair.high * factor}, type);
}

EPD_DEVICE void coll_add_wide(struct coll_pair *pairs, struct epd_wide value, uint32_t type)
{
	coll_add(&pairs[0], (uint32_t)value.low, type);
	coll_add(&pairs[1], (uint32_t)(value.low >> 32), type);
	coll_add(&pairs[2], (uint32_t)value.high, type);
	coll_add(&pairs[3], (uint32_t)(value.high >> 32), type);
}

EPD_DEVICE uint64_t coll_both_words(uint32_t low, uint32_t high)
{
	return low | (uint64_t)high << 32;
}

EPD_DEVICE struct epd_wide coll_finish_wide(const struct coll_pair *pairs, float factor,
					    uint32_t type)
{
	return {coll_both_words(coll_finish(pairs[0], factor, type),
				coll_finish(pairs[1], factor, type)),
		coll_both_words(coll_finish(pairs[2], factor, type),
				coll_finish(pairs[3], factor, type))};
}

/* A partial sum of floats is FP32, whatever the call's type. */
enum coll_sum_stage {
	COLL_WHOLE_SUM,
	COLL_TO_PARTIAL,
	COLL_FROM_PARTIALS,
};

struct coll_sum {
	enum epd_group group;
	struct epd_coll_params params;
	float factor;
	uint32_t addends;
	uint32_t results;
	uint64_t first; /* the byte of the result at which the range starts */
	uint64_t row_bytes;
	uint64_t row_stride;
};

EPD_DEVICE uint64_t coll_result_at(const struct coll_sum *sum, uint64_t at)
{
	at += sum->first;
	if (sum->row_bytes)
		at += at / sum->row_bytes * (sum->row_stride - sum->row_bytes);
	return at;
}

EPD_DEVICE struct epd_wide coll_widen(struct coll_pair one, struct coll_pair other)
{
	return {coll_both_words(epd_float_bits(one.low), epd_float_bits(one.high)),
		coll_both_words(epd_float_bits(other.low), epd_float_bits(other.high))};
}

/* Stores the sum of the addends' wides at byte `at`, whose values are of TYPE. */
template <enum coll_sum_stage STAGE, uint32_t TYPE>
EPD_DEVICE void coll_store_sum(const struct coll_sum *sum, char *result, uint64_t at,
			       const struct coll_pair *pairs)
{
	uint32_t type = sum->params.type;

	if (STAGE == COLL_TO_PARTIAL && TYPE != EPD_FP32) {
		struct epd_wide *to = (struct epd_wide *)(result + coll_result_at(sum, 2 * at));

		epd_bulk_store(to, 0, 2, coll_widen(pairs[0], pairs[1]));
		epd_bulk_store(to, 1, 2, coll_widen(pairs[2], pairs[3]));
	} else if (STAGE == COLL_FROM_PARTIALS && type != EPD_FP32) {
		epd_bulk_store64(
			(epd_any64 *)(result + coll_result_at(sum, at / 2)), 0, 1,
			coll_both_words(
				coll_finish({pairs[0].low, pairs[1].low}, sum->factor, type),
				coll_finish({pairs[2].low, pairs[3].low}, sum->factor, type)));
	} else {
		epd_bulk_store((struct epd_wide *)(result + coll_result_at(sum, at)), 0, 1,
			       coll_finish_wide(pairs, sum->factor, TYPE));
	}
}

/* A thread's wides: one at byte `at`, and others a group's pitch on, within the `left` bytes there.
 */
template <enum coll_sum_stage STAGE, uint32_t TYPE, class Addend, class Result>
EPD_DEVICE void coll_sum_held(const struct coll_sum *sum, Addend addend, Result result, uint64_t at,
			      uint32_t left)
{
	const uint32_t threads = epd_group_size(sum->group);
	struct coll_pair pairs[COLL_SUM_HELD][COLL_WIDE_WORDS];

	/* Not by default member values, which nvcc 13.0 turns into +0 for most of such an array. */
	EPD_UNROLL
	for (uint32_t i = 0; i < COLL_SUM_HELD * COLL_WIDE_WORDS; i++)
		pairs[i / COLL_WIDE_WORDS][i % COLL_WIDE_WORDS] = {COLL_NO_SUM, COLL_NO_SUM};
	EPD_ROLLED
	for (uint32_t first = 0; first < sum->addends; first += COLL_SUM_RANKS) {
		struct epd_wide held[COLL_SUM_RANKS][COLL_SUM_HELD] = {};

		EPD_UNROLL
		for (uint32_t nth = 0; nth < COLL_SUM_RANKS && first + nth < sum->addends; nth++) {
			const char *from = addend(first + nth) + at;

			EPD_UNROLL
			for (uint32_t i = 0; i < COLL_SUM_HELD; i++)
				held[nth][i] = epd_bulk_load((const epd_wide *)from,
							     (int32_t)(i * threads),
							     (int32_t)(left / COLL_WIDE));
		}
		EPD_UNROLL
		for (uint32_t nth = 0; nth < COLL_SUM_RANKS && first + nth < sum->addends; nth++) {
			EPD_UNROLL
			for (uint32_t i = 0; i < COLL_SUM_HELD; i++)
				coll_add_wide(pairs[i], held[nth][i], TYPE);
		}
	}
	EPD_ROLLED
	for (uint32_t copy = 0; copy < sum->results; copy++) {
		char *to = result(copy);

		epd_bulk_await((uint64_t)(uintptr_t)to);
		EPD_UNROLL
		for (uint32_t i = 0, on = 0; i < COLL_SUM_HELD; i++, on += threads * COLL_WIDE)
			if (on < left)
				coll_store_sum<STAGE, TYPE>(sum, to, at + on, pairs[i]);
	}
}

template <enum coll_sum_stage STAGE, uint32_t TYPE, class Addend, class Result>
EPD_DEVICE void coll_sum_wides(const struct coll_sum *sum, Addend addend, Result result,
			       uint64_t bytes)
{
	uint32_t step = COLL_SUM_HELD * epd_group_size(sum->group) * COLL_WIDE;

	EPD_ROLLED
	for (uint64_t at = (uint64_t)epd_group_index(sum->group) * COLL_WIDE; at < bytes;
	     at += step)
		coll_sum_held<STAGE, TYPE>(sum, addend, result, at,
					   bytes - at < step ? (uint32_t)(bytes - at) : step);
}

EPD_DEVICE uint64_t coll_load(const char *from, uint32_t bytes)
{
	if (bytes >= sizeof(uint32_t))
		return bytes == sizeof(uint32_t) ? *(const epd_any32 *)from
						 : *(const epd_any64 *)from;
	return bytes == 1 ? *(const uint8_t *)from : *(const coll_half *)from;
}

EPD_DEVICE void coll_store(char *to, uint32_t bytes, uint64_t value)
{
	if (bytes == sizeof(uint64_t))
		*(epd_any64 *)to = value;
	else if (bytes == sizeof(uint32_t))
		*(epd_any32 *)to = (uint32_t)value;
	else if (bytes == sizeof(uint16_t))
		*(coll_half *)to = (uint16_t)value;
	else
		*(uint8_t *)to = (uint8_t)value;
}

/* Elements `first` up to `end`, one at a time, from one type to another. */
template <class Addend, class Result>
EPD_DEVICE void coll_sum_elements(const struct coll_sum *sum, Addend addend, Result result,
				  uint64_t first, uint64_t end, uint32_t from, uint32_t to)
{
	EPD_ROLLED
	for (uint64_t at = first + epd_group_index(sum->group); at < end;
	     at += epd_group_size(sum->group)) {
		struct coll_pair pair = {COLL_NO_SUM, COLL_NO_SUM};

		EPD_ROLLED
		for (uint32_t i = 0; i < sum->addends; i++)
			coll_add(&pair,
				 (uint32_t)coll_load(addend(i) + at * EPD_TYPE_BYTES(from),
						     EPD_TYPE_BYTES(from)),
				 from);
		EPD_ROLLED
		for (uint32_t copy = 0; copy < sum->results; copy++)
			coll_store(result(copy) + coll_result_at(sum, at * EPD_TYPE_BYTES(to)),
				   EPD_TYPE_BYTES(to), coll_finish(pair, sum->factor, to));
	}
}

/*
 * Returns a number that is the greater for the value that a minimum or a maximum picks. The value
 * lies in the top bits. A NaN beats every number, and -0 is less than 0.
 */
EPD_DEVICE uint64_t coll_precedence(uint64_t value, uint32_t type, uint32_t reduction)
{
	constexpr uint64_t SIGN = 1ULL << 63;
	constexpr uint64_t FP16_INFINITY = 0x7c00ULL << 48, OTHER_INFINITY = 0x7f80ULL << 48;
	uint64_t rising = type == EPD_UINT8 ? value : value ^ SIGN;

	if (type <= EPD_FP16 &&
	    (value & ~SIGN) > (type == EPD_FP16 ? FP16_INFINITY : OTHER_INFINITY))
		return UINT64_MAX;
	if (type <= EPD_FP16 && (value & SIGN))
		rising = ~value;
	return reduction == EPD_REDUCE_MAX ? rising : ~rising;
}

/* Reduces each element of one word with the same element of another. Sums wrap around. */
EPD_DEVICE uint64_t coll_reduce_words(uint64_t one, uint64_t other, uint32_t type,
				      uint32_t reduction)
{
	uint32_t bits = 8 * EPD_TYPE_BYTES(type);
	uint64_t top = UINT64_MAX << (64 - bits), result = 0;

	EPD_ROLLED
	for (uint32_t shift = 0; shift < 64; shift += bits) {
		uint64_t ours = one << shift & top, theirs = other << shift & top;

		if (reduction == EPD_REDUCE_SUM)
			ours += theirs;
		else if (coll_precedence(theirs, type, reduction) >
			 coll_precedence(ours, type, reduction))
			ours = theirs;
		result |= ours >> shift;
	}
	return result;
}

/* Takes whole words up to `aligned_bytes`, and then single elements. */
template <class Addend, class Result>
EPD_DEVICE void coll_reduce_exactly(const struct coll_sum *sum, Addend addend, Result result,
				    uint64_t aligned_bytes, uint64_t bytes)
{
	const uint32_t type = sum->params.type, unit = EPD_TYPE_BYTES(type);
	const uint64_t words = aligned_bytes / sizeof(uint64_t);

	EPD_ROLLED
	for (uint64_t nth = epd_group_index(sum->group);; nth += epd_group_size(sum->group)) {
		uint32_t width = nth < words ? (uint32_t)sizeof(uint64_t) : unit;
		uint64_t at = nth < words ? nth * width : aligned_bytes + (nth - words) * unit;

		if (at >= bytes)
			return;
		uint64_t word = coll_load(addend(0) + at, width);

		EPD_ROLLED
		for (uint32_t i = 1; i < sum->addends; i++)
			word = coll_reduce_words(word, coll_load(addend(i) + at, width), type,
						 epd_coll_reduction_of(sum->params));
		EPD_ROLLED
		for (uint32_t copy = 0; copy < sum->results; copy++)
			coll_store(result(copy) + coll_result_at(sum, at), width, word);
	}
}

EPD_DEVICE bool coll_sums_floats(struct epd_coll_params params)
{
	return params.type <= EPD_FP16 && epd_coll_reduction_of(params) == EPD_REDUCE_SUM;
}

/* Reduces `bytes` of each addend. */
template <enum coll_sum_stage STAGE, class Addend, class Result>
EPD_DEVICE void coll_reduce_range(const struct coll_sum *sum, Addend addend, Result result,
				  uint64_t bytes)
{
	const uint32_t from = STAGE == COLL_FROM_PARTIALS ? (uint32_t)EPD_FP32 : sum->params.type;
	const uint32_t to = STAGE == COLL_TO_PARTIAL ? (uint32_t)EPD_FP32 : sum->params.type;
	uint64_t bits = sum->first | sum->row_bytes | sum->row_stride, wide_bytes;

	EPD_ROLLED
	for (uint32_t i = 0; i < sum->addends; i++)
		bits |= (uintptr_t)addend(i);
	EPD_ROLLED
	for (uint32_t copy = 0; copy < sum->results; copy++)
		bits |= (uintptr_t)result(copy);
	wide_bytes = bits % COLL_WIDE ? 0 : bytes / COLL_WIDE * COLL_WIDE;
	if (!coll_sums_floats(sum->params)) {
		coll_reduce_exactly(sum, addend, result, wide_bytes, bytes);
		return;
	}
	if (from == EPD_FP32)
		coll_sum_wides<STAGE, EPD_FP32>(sum, addend, result, wide_bytes);
	else if (from == EPD_BF16)
		coll_sum_wides<STAGE, EPD_BF16>(sum, addend, result, wide_bytes);
	else
		coll_sum_wides<STAGE, EPD_FP16>(sum, addend, result, wide_bytes);
	if (wide_bytes < bytes)
		coll_sum_elements(sum, addend, result, wide_bytes / EPD_TYPE_BYTES(from),
				  bytes / EPD_TYPE_BYTES(from), from, to);
}

#endif
