/*
 * Loops, scans and searches that the threads of a block share, and the macros that define kernels.
 * A function that syncs must be called by every thread. A unit is 16 bytes, the widest load.
 */
#ifndef EPD_MOE_COMMON_BLOCK_H
#define EPD_MOE_COMMON_BLOCK_H

#include <epd/device.h>
#include <epd/platform/numbers.h>

#include "libclient/moe/kernel_abi.h"

constexpr uint32_t MOE_WAVE = EPD_WAVE_SIZE;
constexpr uint32_t MOE_THREADS = EPD_BLOCK_THREADS;
constexpr uint32_t MOE_WAVES = MOE_THREADS / MOE_WAVE;
constexpr uint32_t MOE_WORKERS = MOE_WAVES > 1 ? MOE_WAVES - 1 : 1;
constexpr uint32_t MOE_UNIT = sizeof(struct epd_wide);
constexpr uint32_t MOE_NONE = UINT32_MAX;

/* These may alias, since the same bytes of a buffer hold other types from call to call. */
typedef uint32_t moe_word __attribute__((may_alias));
typedef epd_any64 moe_narrow;

/*
 * Defines a kernel whose arguments start with a moe_buffer. A launch with zeroed arguments does
 * nothing but make the driver load the kernel.
 */
#define MOE_KERNEL_OF(name, type, threads)                                                         \
	EPD_DEVICE void name##_work(const type &args);                                             \
	EPD_KERNEL_OF(name, type, threads)                                                         \
	{                                                                                          \
		if (((const struct moe_buffer *)&args)->state)                                     \
			name##_work(*epd_hold_args(&args));                                        \
	}                                                                                          \
	EPD_DEVICE void name##_work(const type &args)
#define MOE_KERNEL(name, type) MOE_KERNEL_OF(name, type, MOE_THREADS)
/*
 * High-throughput blocks have fewer threads, as each needs more registers beside the device API's.
 */
#define MOE_CHANNEL_KERNEL(name, type) MOE_KERNEL_OF(name, type, EPD_ROOMY_BLOCK_THREADS)

/* Nearly all such loops run once, so unrolling would only add instructions. */
#define MOE_FOR_FROM(i, first, count, step)                                                        \
	EPD_ROLLED                                                                                 \
	for (uint32_t i = (first); (i) < (count); (i) += (step))
#define MOE_FOR_EACH(i, count) MOE_FOR_FROM (i, epd_thread_x(), count, epd_threads_x())
#define MOE_FOR_LANES(i, count) MOE_FOR_FROM (i, moe_lane(), count, MOE_WAVE)
/* Starts from the last thread, so that it runs beside a short MOE_FOR_EACH and not after it. */
#define MOE_FOR_EACH_APART(i, count)                                                               \
	MOE_FOR_FROM (i, epd_threads_x() - 1 - epd_thread_x(), count, epd_threads_x())

/* Defines name_get(), which returns the block's one `struct name` in shared memory. */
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

EPD_DEVICE uint32_t moe_divide(uint32_t amount, struct moe_divisor divisor)
{
	uint64_t low = (uint64_t)amount * (uint32_t)divisor.reciprocal;

	return (uint32_t)((amount * (divisor.reciprocal >> 32) + (low >> 32)) >> 31);
}

EPD_DEVICE uint32_t moe_wave(void)
{
	return epd_uniform(epd_thread_x() / MOE_WAVE);
}

EPD_DEVICE uint32_t moe_waves(void)
{
	return epd_threads_x() / MOE_WAVE;
}

EPD_DEVICE uint32_t moe_lane(void)
{
	return epd_thread_x() % MOE_WAVE;
}

/*
 * Returns this wave's index among the worker waves of all `blocks`, or MOE_NONE for a block's first
 * wave, which handles the signals. Consecutive workers lie in different blocks, so that a little
 * work spreads over many SMs.
 */
EPD_DEVICE uint32_t moe_worker(uint32_t block, uint32_t blocks)
{
	uint32_t wave = MOE_WAVES - 1 - moe_wave();

	return wave < MOE_WORKERS ? wave * blocks + block : MOE_NONE;
}

EPD_DEVICE void moe_wave_sync(void)
{
	epd_lanes_sync(epd_wave_lanes());
}

EPD_DEVICE bool moe_wave_any(bool vote)
{
	return epd_lanes_ballot(epd_wave_lanes(), vote);
}

/* By a whole wave: the sum of this lane's value and those of the lanes before it. */
EPD_DEVICE uint32_t moe_wave_prefix(uint32_t value)
{
	EPD_UNROLL
	for (uint32_t step = 1; step < MOE_WAVE; step *= 2) {
		uint32_t before = epd_lanes_shuffle32(epd_wave_lanes(), value,
						      (moe_lane() - step) % MOE_WAVE);

		value += moe_lane() >= step ? before : 0;
	}
	return value;
}

EPD_DEVICE uint32_t moe_last_lanes(uint32_t value)
{
	return epd_lanes_shuffle32(epd_wave_lanes(), value, MOE_WAVE - 1);
}

struct moe_span {
	uint32_t first;
	uint32_t end;
};

/* Splits `count` items into `parts` even ranges, and returns range `index`. */
EPD_DEVICE struct moe_span moe_part(uint32_t count, uint32_t index, uint32_t parts)
{
	uint32_t each = count / parts, longer = count % parts;
	uint32_t first = index * each + moe_min(index, longer);

	return {first, first + each + (index < longer)};
}

/* Returns the sum of the values of the threads before this one. Syncs the block. */
EPD_DEVICE uint32_t moe_prefix(uint32_t value, uint32_t *total)
{
	EPD_SHARED uint32_t wave_sums[MOE_WAVES];
	uint32_t wave = moe_wave(), sum = moe_wave_prefix(value);

	if (moe_lane() == MOE_WAVE - 1)
		wave_sums[wave] = sum;
	epd_block_sync();
	*total = 0;
	for (uint32_t each = 0; each < moe_waves(); each++) {
		sum += each < wave ? wave_sums[each] : 0;
		*total += wave_sums[each];
	}
	epd_block_sync();
	return sum - value;
}

/*
 * An exclusive scan: sets sums[i] to the sum of value_at(j) for j < i, for i up to and including
 * `count`.
 */
template <typename Value> EPD_DEVICE void moe_scan(uint32_t *sums, uint32_t count, Value value_at)
{
	struct moe_span own = moe_part(count, epd_thread_x(), epd_threads_x());
	uint32_t sum = 0, total;

	for (uint32_t i = own.first; i < own.end; i++)
		sum += sums[i] = value_at(i);
	sum = moe_prefix(sum, &total);
	for (uint32_t i = own.first; i < own.end; i++) {
		uint32_t value = sums[i];

		sums[i] = sum;
		sum += value;
	}
	if (epd_thread_x() == 0)
		sums[count] = total;
	epd_block_sync();
}

/* Returns the last index of a sorted array whose value is at most `wanted`, or 0. */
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

/*
 * Calls store(i, j, load(i, j)) over a matrix, with HELD loads of each thread in flight together.
 */
template <uint32_t HELD, typename Load, typename Store>
EPD_DEVICE void moe_map(uint32_t rows, uint32_t columns, Load load, Store store)
{
	uint32_t count = rows * columns;

	for (uint32_t first = epd_threads_x() - 1 - epd_thread_x(); first < count;
	     first += HELD * epd_threads_x()) {
		uint32_t held[HELD] = {}, row[HELD] = {};

		EPD_UNROLL
		for (uint32_t n = 0, at = first; n < HELD; n++, at += epd_threads_x()) {
			if (at < count) {
				row[n] = at / columns;
				held[n] = load(row[n], at - row[n] * columns);
			}
		}
		EPD_UNROLL
		for (uint32_t n = 0, at = first; n < HELD; n++, at += epd_threads_x())
			if (at < count)
				store(row[n], at - row[n] * columns, held[n]);
	}
}

/*
 * By one thread, after a sync: adds `amount` to a count of finished work, whose low half is whole
 * at `all`. Returns the new count. The block that makes it whole sees all that the others have
 * written.
 */
EPD_DEVICE uint64_t moe_count_done(uint64_t *count, uint64_t amount, uint32_t all)
{
	uint64_t done;

	epd_order_work_before_sharing();
	done = epd_word_add(count, amount, EPD_SCOPE_DEVICE) + amount;
	if ((uint32_t)done == all)
		epd_order_sharing_before_work();
	return done;
}

/* By a whole block: counts it as done, and returns whether it is the last of `all`. */
EPD_DEVICE bool moe_is_last_of(uint64_t *count, uint32_t all)
{
	EPD_SHARED bool is_last;

	epd_block_sync();
	if (all == 1)
		return true;
	if (epd_thread_x() == 0) {
		is_last = moe_count_done(count, 1, all) == all;
		if (is_last)
			epd_word_store(count, 0, EPD_SCOPE_DEVICE);
	}
	epd_block_sync();
	return is_last;
}

EPD_DEVICE bool moe_is_last_block(struct moe_state *state)
{
	return moe_is_last_of(&state->blocks_done, epd_blocks_x());
}

#endif
