/*
 * What kernels need from the machine. This folder is the only place that tells vendors apart.
 * Each platform defines:
 *
 *   EPD_DEVICE, EPD_KERNEL(name, type), EPD_LAUNCH    functions, kernels and launches
 *   EPD_KERNEL_OF(name, type, threads)                a kernel whose blocks have no more threads
 *   EPD_UNROLL, EPD_ROLLED                            before a loop
 *   EPD_DEVICE_COLD                                   a function that is never inlined
 *   EPD_PLATFORM_NAME, EPD_WAVE_SIZE
 *   EPD_BLOCK_THREADS                                 a good size for a block that has its SM to
 * itself epd_thread, epd_block_threads, epd_block, epd_blocks, epd_lane epd_lanes_active, _ballot,
 * _shuffle, _shuffle32, _match, _sync    among a mask of lanes epd_block_sync, epd_block_scratch
 *   EPD_SHARED, epd_shared_add                            a block's variable, and its atomic
 *   epd_word_load, _store, _add, _or, _and, _max, _cas    atomic, and with no order of their own
 *   epd_io_store                                          to a NIC's doorbell page
 *   epd_fence_release, epd_fence_acquire, epd_fence_full
 *   epd_wide_load, epd_wide_store                         16 aligned bytes
 *   epd_bulk_load, epd_bulk_store                         the same in global memory, used once
 *   epd_prefetch                                          a hint; 16-byte aligned
 *   epd_copy_wide                                         the aligned body of a copy
 *   epd_lowest_bit, epd_count_bits, epd_clock_ns, epd_pause
 *
 * numbers.h adds BF16 and FP8.
 */
#ifndef EPD_PLATFORM_PLATFORM_H
#define EPD_PLATFORM_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum epd_scope {
	EPD_SCOPE_BLOCK,  /* one block, which may use its own cache */
	EPD_SCOPE_DEVICE, /* the kernels of one GPU */
	EPD_SCOPE_SYSTEM, /* also the host, NICs and other GPUs */
};

struct epd_wide {
	uint64_t low;
	uint64_t high;
} __attribute__((aligned(16), may_alias));

#if defined(__HIP__)
#include <epd/platform/hip.h>
#elif defined(__CUDACC__)
#include <epd/platform/cuda.h>
#else
#include <epd/platform/cpu.h>
#endif

#endif
