/*
 * What kernels need from the machine. This folder is the only place that tells vendors apart.
 * Each platform defines:
 *
 *   EPD_DEVICE, EPD_KERNEL(name, type), EPD_LAUNCH   functions, kernels and launches
 *   EPD_DEVICE_COLD                                  a function that is never inlined
 *   EPD_KERNEL_OF(name, type, threads)               for one block an SM, of no more threads
 *   EPD_BLOCK_THREADS                                a good size for such a block
 *   EPD_ROOMY_BLOCK_THREADS                          and one that leaves threads more registers
 *   EPD_UNROLL, EPD_ROLLED                           before a loop
 *   EPD_PLATFORM_NAME, EPD_WAVE_SIZE
 *   epd_thread, epd_block_threads, epd_block, epd_blocks, epd_lane
 *   epd_thread_x, _threads_x, _block_x, _blocks_x    the same, sooner, in one dimension
 *   epd_lanes_active
 *   epd_lanes_ballot, _shuffle, _shuffle32, _match, _sync    among the lanes in a mask
 *   epd_wave_sum, epd_wave_max                       of 32 bits, among all lanes of a whole wave
 *   epd_block_sync, epd_block_scratch
 *   epd_block_any                                    a sync that tells whether any thread voted
 *   EPD_SHARED, epd_shared_add, epd_shared_or        a block's variable, and its atomics
 *   epd_word_load, _store, _add, _or, _and, _max, _cas       atomic in global memory, unordered
 *   epd_word_load32                                  the same load of 4 bytes, at device scope
 *   epd_word_count                                   an add that nothing waits for
 *   epd_io_write                                     one store instruction to a NIC's register
 *   epd_fence_release, epd_fence_acquire, epd_fence_full
 *   epd_wide_load, epd_wide_store                    16 aligned bytes
 *   epd_bulk_load, epd_bulk_store                    of an array in global memory, below its end
 *   epd_bulk_load64, epd_bulk_store64                of 8 bytes each, and not 16
 *   epd_bulk_await                                   between such loads and their stores
 *   epd_uniform                                      says that all active lanes have this value
 *   epd_hold_args                                    by a whole block: a long kernel's arguments
 *   epd_global                                       says that a pointer is to global memory
 *   epd_prefetch                                     a hint, for whole wides
 *   epd_copy_wide                                    the aligned body of a copy
 *   epd_lowest_bit, epd_highest_bit, epd_count_bits, epd_clock_ns, epd_pause, epd_trap
 *
 * numbers.h adds BF16, FP16, FP8 and FP4.
 */
#ifndef EPD_PLATFORM_PLATFORM_H
#define EPD_PLATFORM_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <epd/proto/layout.h>

enum epd_scope {
	EPD_SCOPE_BLOCK,  /* one block, which may use its own cache */
	EPD_SCOPE_DEVICE, /* the kernels of one GPU */
	EPD_SCOPE_SYSTEM, /* also the host, NICs and other GPUs */
};

struct epd_wide {
	uint64_t low;
	uint64_t high;
} __attribute__((aligned(16), may_alias));

typedef uint64_t epd_any64 __attribute__((may_alias));

#if defined(__HIP__)
#include <epd/platform/hip.h>
#elif defined(__CUDACC__)
#include <epd/platform/cuda.h>
#else
#include <epd/platform/cpu.h>
#endif

/*
 * Stores to a NIC's register, where each store counts. The lanes of one instruction that name one
 * address leave a GPU as a single write, so the active lanes store one after another.
 */
EPD_DEVICE void epd_io_store(uint64_t *word, uint64_t value)
{
	uint64_t lanes = epd_lanes_active();

	EPD_ROLLED
	for (uint64_t left = lanes; left; left &= left - 1) {
		if (epd_lane() == epd_lowest_bit(left))
			epd_io_write(word, value);
		epd_lanes_sync(lanes);
	}
}

/* Only HIP needs more than this. */
#ifndef __HIP__
EPD_DEVICE uint64_t epd_bulk_load64(const epd_any64 *from, int32_t place, int32_t end)
{
	return place < end ? from[place] : 0;
}

EPD_DEVICE void epd_bulk_store64(epd_any64 *to, int32_t place, int32_t end, uint64_t value)
{
	if (place < end)
		to[place] = value;
}

#define epd_bulk_await(value) ((void)(value))
#define epd_uniform(value) (value)
#define epd_hold_args(args) (args)
#endif

/* Only CUDA has, or needs, instructions of their own for these. */
#if defined(__HIP__) || !defined(__CUDACC__)
EPD_DEVICE void epd_word_count(uint64_t *word, uint64_t amount)
{
	epd_word_add(word, amount, EPD_SCOPE_DEVICE);
}

EPD_DEVICE uint32_t epd_wave_sum(uint32_t value)
{
	EPD_UNROLL
	for (uint32_t step = 1; step < EPD_WAVE_SIZE; step *= 2)
		value += epd_lanes_shuffle32(UINT64_MAX, value, epd_lane() ^ step);
	return value;
}

EPD_DEVICE uint32_t epd_wave_max(uint32_t value)
{
	EPD_UNROLL
	for (uint32_t step = 1; step < EPD_WAVE_SIZE; step *= 2) {
		uint32_t other = epd_lanes_shuffle32(UINT64_MAX, value, epd_lane() ^ step);

		value = other > value ? other : value;
	}
	return value;
}

EPD_DEVICE bool epd_block_any(bool vote)
{
	EPD_SHARED bool any;

	epd_block_sync(); /* the readers of the last call are done */
	if (epd_thread() == 0)
		any = false;
	epd_block_sync();
	if (vote)
		any = true;
	epd_block_sync();
	return any;
}
#endif

#endif
