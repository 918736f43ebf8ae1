/* What the threads of a block do together. Every thread makes each of these calls. */
#ifndef EPD_MOE_BLOCK_H
#define EPD_MOE_BLOCK_H

#include <epd/device.h>
#include <epd/platform/numbers.h>

#include "proto/moe.h"

constexpr uint32_t MOE_WAVE = EPD_WAVE_SIZE;
constexpr uint32_t MOE_THREADS = EPD_BLOCK_THREADS;
constexpr uint32_t MOE_WAVES = MOE_THREADS / MOE_WAVE;
constexpr uint32_t MOE_UNIT = sizeof(struct epd_wide);
constexpr uint32_t MOE_NONE = UINT32_MAX;

/* A buffer's bytes hold other things from call to call. */
typedef uint32_t moe_word __attribute__((may_alias));
typedef uint64_t moe_narrow __attribute__((may_alias));

#define MOE_KERNEL(name, type) EPD_KERNEL_OF(name, type, MOE_THREADS)
#define MOE_FOR_EACH(i, count) for (uint32_t i = epd_thread(); (i) < (count); (i) += MOE_THREADS)
/* From the last thread down, so that it runs beside a short MOE_FOR_EACH and not after it. */
#define MOE_FOR_EACH_APART(i, count)                                                               \
	for (uint32_t i = MOE_THREADS - 1 - epd_thread(); (i) < (count); (i) += MOE_THREADS)

/* Defines a function that gives the block's one variable of this type. */
#define MOE_SHARED(name)                                                                           \
	EPD_DEVICE struct name *name##_get(void)                                                   \
	{                                                                                          \
		EPD_SHARED struct name one;                                                        \
                                                                                                   \
		return &one;                                                                       \
	}

EPD_DEVICE uint32_t moe_min(uint32_t one, uint32_t other)
{
	return one < other ? one : other;
}

EPD_DEVICE uint32_t moe_max(uint32_t one, uint32_t other)
{
	return one > other ? one : other;
}

EPD_DEVICE uint32_t moe_ceil_div(uint32_t amount, uint32_t unit)
{
	return (amount + unit - 1) / unit;
}

struct moe_span {
	uint32_t first;
	uint32_t end;
};

/* Part `index` of `count` things that are dealt out in `parts` even parts. */
EPD_DEVICE struct moe_span moe_part(uint32_t count, uint32_t index, uint32_t parts)
{
	uint32_t each = count / parts, longer = count % parts;
	uint32_t first = index * each + moe_min(index, longer);

	return {first, first + each + (index < longer)};
}

/* The sum of the values of the threads before this one. */
EPD_DEVICE uint32_t moe_prefix(uint32_t value, uint32_t *total)
{
	EPD_SHARED uint32_t wave_sums[MOE_WAVES];
	uint32_t lane = epd_lane(), wave = epd_thread() / MOE_WAVE, sum = value;

	EPD_UNROLL
	for (uint32_t step = 1; step < MOE_WAVE; step *= 2) {
		uint32_t before =
			epd_lanes_shuffle32(epd_wave_lanes(), sum, (lane - step) % MOE_WAVE);

		sum += lane >= step ? before : 0;
	}
	if (lane == MOE_WAVE - 1)
		wave_sums[wave] = sum;
	epd_block_sync();
	*total = 0;
	EPD_UNROLL
	for (uint32_t each = 0; each < MOE_WAVES; each++) {
		sum += each < wave ? wave_sums[each] : 0;
		*total += wave_sums[each];
	}
	epd_block_sync();
	return sum - value;
}

/* Replaces each of `count` values, and one more, with the sum of the `value_at(i)` before it. */
template <typename Value> EPD_DEVICE void moe_scan(uint32_t *sums, uint32_t count, Value value_at)
{
	struct moe_span own = moe_part(count, epd_thread(), MOE_THREADS);
	uint32_t sum = 0, total;

	for (uint32_t i = own.first; i < own.end; i++)
		sum += sums[i] = value_at(i);
	sum = moe_prefix(sum, &total);
	for (uint32_t i = own.first; i < own.end; i++) {
		uint32_t value = sums[i];

		sums[i] = sum;
		sum += value;
	}
	if (epd_thread() == 0)
		sums[count] = total;
	epd_block_sync();
}

/* The last index below `count` whose value is at most `wanted`, in a rising array; else 0. */
template <typename Value>
EPD_DEVICE uint32_t moe_bisect(const Value *values, uint32_t count, Value wanted)
{
	uint32_t low = 0;

	while (count > 1) {
		uint32_t half = count / 2;

		low += values[low + half] <= wanted ? half : 0;
		count -= half;
	}
	return low;
}

/* store(i, j, load(i, j)) over a matrix, with a thread's loads in flight together. */
template <uint32_t HELD, typename Load, typename Store>
EPD_DEVICE void moe_map(uint32_t rows, uint32_t columns, Load load, Store store)
{
	uint32_t count = rows * columns;

	for (uint32_t first = MOE_THREADS - 1 - epd_thread(); first < count;
	     first += HELD * MOE_THREADS) {
		uint32_t held[HELD] = {}, row[HELD] = {};

		EPD_UNROLL
		for (uint32_t n = 0, at = first; n < HELD; n++, at += MOE_THREADS) {
			if (at < count) {
				row[n] = at / columns;
				held[n] = load(row[n], at - row[n] * columns);
			}
		}
		EPD_UNROLL
		for (uint32_t n = 0, at = first; n < HELD; n++, at += MOE_THREADS)
			if (at < count)
				store(row[n], at - row[n] * columns, held[n]);
	}
}

/* True in the block that comes last, which then sees all that the others did. */
EPD_DEVICE bool moe_is_last_block(struct moe_state *state)
{
	EPD_SHARED bool is_last;

	epd_block_sync();
	if (epd_blocks() == 1)
		return true;
	if (epd_thread() == 0) {
		epd_fence_release(EPD_SCOPE_DEVICE);
		is_last =
			epd_word_add(&state->blocks_done, 1, EPD_SCOPE_DEVICE) == epd_blocks() - 1;
		if (is_last) {
			epd_fence_acquire(EPD_SCOPE_DEVICE);
			epd_word_store(&state->blocks_done, 0, EPD_SCOPE_DEVICE);
		}
	}
	epd_block_sync();
	return is_last;
}

#endif
