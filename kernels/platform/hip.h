/* HIP on gfx90a, gfx942 and gfx950. Only compiler builtins, so no device library is needed. */
#ifndef EPD_PLATFORM_HIP_H
#define EPD_PLATFORM_HIP_H

#include <hip/hip_runtime.h>

#define EPD_PLATFORM_NAME "hip"
#define EPD_WAVE_SIZE 64
#define EPD_ROOMY_BLOCK_THREADS EPD_BLOCK_THREADS
#define EPD_DEVICE static __device__ __forceinline__

#define EPD_LAUNCH(job, kernel, blocks, threads, args)                                             \
	(kernel<<<blocks, threads, 0, (hipStream_t)epd_stream(job)>>>(args),                       \
	 epd_launch_failed(hipPeekAtLastError() ? hipGetErrorString(hipGetLastError()) : NULL))

#if defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX9__)
#error "epd's HIP kernels need waves of 64 lanes: build for gfx90a, gfx942 or gfx950"
#endif

/* The real-time counter runs at 25 MHz on gfx90a, and at 100 MHz on later chips. */
#ifdef __gfx90a__
#define EPD_NS_PER_TICK 40
#else
#define EPD_NS_PER_TICK 10
#endif

/*
 * A block of 512 threads could take all of a CU's registers. Compiled as if for 768, a kernel and
 * the functions that it calls have 168 VGPRs, which leaves other kernels room on the same CU. The
 * bound on waves would do the same, but the compiler ignores it where LDS allows only one block.
 */
#define EPD_LAUNCH_BOUNDS(threads) __launch_bounds__((threads) > 768 ? (threads) : 768)

/* Clang has the scoped builtins from version 18, and deprecates HIP's own from 23. */
#ifdef __MEMORY_SCOPE_SYSTEM
#define EPD_HIP_BUILTIN(scoped, older) __scoped_atomic_##scoped
#define EPD_HIP_SYSTEM __MEMORY_SCOPE_SYSTEM
#define EPD_HIP_DEVICE __MEMORY_SCOPE_DEVICE
#define EPD_HIP_BLOCK __MEMORY_SCOPE_WRKGRP
#define EPD_HIP_CAS(word, expected, value, ...)                                                    \
	__scoped_atomic_compare_exchange_n(word, expected, value, false, __VA_ARGS__)
#else
#define EPD_HIP_BUILTIN(scoped, older) __hip_atomic_##older
#define EPD_HIP_SYSTEM __HIP_MEMORY_SCOPE_SYSTEM
#define EPD_HIP_DEVICE __HIP_MEMORY_SCOPE_AGENT
#define EPD_HIP_BLOCK __HIP_MEMORY_SCOPE_WORKGROUP
#define EPD_HIP_CAS __hip_atomic_compare_exchange_strong
#endif

/* The builtins want their scope as a constant. In uncached memory a block's gains nothing. */
#define EPD_HIP_SCOPED(scope, builtin, word, ...)                                                  \
	((scope) == EPD_SCOPE_SYSTEM ? builtin(epd_global(word), __VA_ARGS__, EPD_HIP_SYSTEM)      \
				     : builtin(epd_global(word), __VA_ARGS__, EPD_HIP_DEVICE))

/*
 * A pointer that was read from memory may point into LDS, so the compiler uses flat accesses for
 * it. Those count as both LDS and memory accesses, and a wait for one waits for all of both kinds.
 */
template <typename Thing> EPD_DEVICE Thing *epd_global(Thing *pointer)
{
	return (Thing *)(__attribute__((address_space(1))) Thing *)(uintptr_t)pointer;
}

/* Moves a value that all active lanes share into an SGPR, so that branches on it need no mask. */
EPD_DEVICE uint32_t epd_uniform(uint32_t value)
{
	return (uint32_t)__builtin_amdgcn_readfirstlane((int)value);
}

/*
 * Returns `value`, through an empty asm statement that the optimiser cannot see into. Otherwise all
 * that is computed from it is hoisted out of every loop, and takes SGPRs for the rest of the
 * kernel: two for each comparison.
 */
EPD_DEVICE uint32_t epd_hip_opaque(uint32_t value)
{
	asm volatile("" : "+v"(value));
	return value;
}

EPD_DEVICE uint32_t epd_thread(void)
{
	return epd_hip_opaque(__builtin_amdgcn_workitem_id_x()) +
	       __builtin_amdgcn_workgroup_size_x() *
		       (__builtin_amdgcn_workitem_id_y() +
			__builtin_amdgcn_workgroup_size_y() * __builtin_amdgcn_workitem_id_z());
}

EPD_DEVICE uint32_t epd_block_threads(void)
{
	return epd_hip_opaque((uint32_t)__builtin_amdgcn_workgroup_size_x() *
			      __builtin_amdgcn_workgroup_size_y() *
			      __builtin_amdgcn_workgroup_size_z());
}

/* The hardware counts a grid in threads. */
#define EPD_HIP_BLOCKS(axis)                                                                       \
	(__builtin_amdgcn_grid_size_##axis() / __builtin_amdgcn_workgroup_size_##axis())

EPD_DEVICE uint32_t epd_block(void)
{
	return __builtin_amdgcn_workgroup_id_x() +
	       EPD_HIP_BLOCKS(x) * (__builtin_amdgcn_workgroup_id_y() +
				    EPD_HIP_BLOCKS(y) * __builtin_amdgcn_workgroup_id_z());
}

EPD_DEVICE uint32_t epd_blocks(void)
{
	return EPD_HIP_BLOCKS(x) * EPD_HIP_BLOCKS(y) * EPD_HIP_BLOCKS(z);
}

EPD_DEVICE uint32_t epd_thread_x(void)
{
	return epd_hip_opaque(__builtin_amdgcn_workitem_id_x());
}

EPD_DEVICE uint32_t epd_threads_x(void)
{
	return epd_hip_opaque(__builtin_amdgcn_workgroup_size_x());
}

EPD_DEVICE uint32_t epd_block_x(void)
{
	return __builtin_amdgcn_workgroup_id_x();
}

EPD_DEVICE uint32_t epd_blocks_x(void)
{
	return EPD_HIP_BLOCKS(x);
}

EPD_DEVICE uint32_t epd_lane(void)
{
	return __builtin_amdgcn_mbcnt_hi(~0U, __builtin_amdgcn_mbcnt_lo(~0U, 0));
}

EPD_DEVICE uint32_t epd_lowest_bit(uint64_t bits)
{
	return (uint32_t)__builtin_ctzll(bits);
}

EPD_DEVICE uint32_t epd_highest_bit(uint64_t bits)
{
	return 63 - (uint32_t)__builtin_clzll(bits);
}

EPD_DEVICE uint32_t epd_count_bits(uint64_t bits)
{
	return (uint32_t)__builtin_popcountll(bits);
}

EPD_DEVICE uint64_t epd_lanes_active(void)
{
	return __builtin_amdgcn_ballot_w64(true);
}

EPD_DEVICE uint64_t epd_lanes_ballot(uint64_t lanes, bool vote)
{
	return __builtin_amdgcn_ballot_w64(vote) & lanes;
}

/* Lanes share a program counter, so those in the mask are here already. */
EPD_DEVICE uint32_t epd_lanes_shuffle32(uint64_t /* lanes */, uint32_t value, uint32_t from)
{
	return (uint32_t)__builtin_amdgcn_ds_bpermute((int)(from * sizeof(value)), (int)value);
}

EPD_DEVICE uint64_t epd_lanes_shuffle(uint64_t lanes, uint64_t value, uint32_t from)
{
	return epd_lanes_shuffle32(lanes, (uint32_t)value, from) |
	       (uint64_t)epd_lanes_shuffle32(lanes, (uint32_t)(value >> 32), from) << 32;
}

/* One round for each distinct key. Every lane stays until the last, to keep the ballots whole. */
EPD_DEVICE uint64_t epd_lanes_match(uint64_t lanes, uint64_t key)
{
	uint64_t mine = 0;

	for (uint64_t left = lanes; left;) {
		bool same = epd_lanes_shuffle(lanes, key, epd_lowest_bit(left)) == key;
		uint64_t group = epd_lanes_ballot(lanes, same);

		mine = same ? group : mine;
		left &= ~group;
	}
	return mine;
}

EPD_DEVICE void epd_lanes_sync(uint64_t /* lanes */)
{
	__builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
	__builtin_amdgcn_wave_barrier();
	__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/* Waits until the wave's loads and stores are complete. */
EPD_DEVICE void epd_hip_wait_for_memory(void)
{
	__builtin_amdgcn_s_waitcnt(0);
}

/*
 * A block's waves share a cache, so the fence for a block does not wait for stores. But after the
 * barrier one wave may release for all, and its fence waits only for its own. So each waits here.
 */
EPD_DEVICE void epd_block_sync(void)
{
	epd_hip_wait_for_memory();
	__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
	__builtin_amdgcn_s_barrier();
	__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/*
 * The compiler loads a kernel's arguments at its start, and keeps them and all that follows from
 * them in SGPRs, which a long kernel then spills. A copy in LDS is read again after each barrier.
 */
template <typename Args> EPD_DEVICE const Args *epd_hold_args(const Args *args)
{
	__shared__ Args copy;

	if (epd_thread() == 0)
		copy = *args;
	epd_block_sync();
	return &copy;
}

EPD_DEVICE uint32_t epd_shared_add(uint32_t *counter, uint32_t amount)
{
	return EPD_HIP_BUILTIN(fetch_add, fetch_add)(counter, amount, __ATOMIC_RELAXED,
						     EPD_HIP_BLOCK);
}

EPD_DEVICE uint32_t epd_shared_or(uint32_t *word, uint32_t bits)
{
	return EPD_HIP_BUILTIN(fetch_or, fetch_or)(word, bits, __ATOMIC_RELAXED, EPD_HIP_BLOCK);
}

EPD_DEVICE uint32_t epd_word_load32(const uint32_t *word)
{
	return EPD_HIP_SCOPED(EPD_SCOPE_DEVICE, EPD_HIP_BUILTIN(load_n, load), word,
			      __ATOMIC_RELAXED);
}

EPD_DEVICE uint64_t epd_word_load(const uint64_t *word, enum epd_scope scope)
{
	return EPD_HIP_SCOPED(scope, EPD_HIP_BUILTIN(load_n, load), word, __ATOMIC_RELAXED);
}

EPD_DEVICE void epd_word_store(uint64_t *word, uint64_t value, enum epd_scope scope)
{
	EPD_HIP_SCOPED(scope, EPD_HIP_BUILTIN(store_n, store), word, value, __ATOMIC_RELAXED);
}

/* The wave's earlier stores are acknowledged first, so that none is on its way to be combined. */
EPD_DEVICE void epd_io_write(uint64_t *word, uint64_t value)
{
	epd_hip_wait_for_memory();
	epd_word_store(word, value, EPD_SCOPE_SYSTEM);
}

#define EPD_HIP_ATOMIC(name, operation)                                                            \
	EPD_DEVICE uint64_t name(uint64_t *word, uint64_t value, enum epd_scope scope)             \
	{                                                                                          \
		return EPD_HIP_SCOPED(scope, EPD_HIP_BUILTIN(operation, operation), word, value,   \
				      __ATOMIC_RELAXED);                                           \
	}

EPD_HIP_ATOMIC(epd_word_add, fetch_add)
EPD_HIP_ATOMIC(epd_word_or, fetch_or)
EPD_HIP_ATOMIC(epd_word_and, fetch_and)
EPD_HIP_ATOMIC(epd_word_max, fetch_max)

EPD_DEVICE uint64_t epd_word_cas(uint64_t *word, uint64_t expected, uint64_t value,
				 enum epd_scope scope)
{
	(void)EPD_HIP_SCOPED(scope, EPD_HIP_CAS, word, &expected, value, __ATOMIC_RELAXED,
			     __ATOMIC_RELAXED);
	return expected;
}

EPD_DEVICE void epd_fence_release(enum epd_scope scope)
{
	if (scope == EPD_SCOPE_SYSTEM) {
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
	} else if (scope == EPD_SCOPE_DEVICE) {
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
	} else {
		epd_hip_wait_for_memory(); /* as in epd_block_sync, and for an earlier invalidation
					    */
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
	}
}

EPD_DEVICE void epd_fence_acquire(enum epd_scope scope)
{
	if (scope == EPD_SCOPE_SYSTEM)
		__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
	else if (scope == EPD_SCOPE_DEVICE)
		__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
	else
		__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

EPD_DEVICE void epd_fence_full(enum epd_scope scope)
{
	if (scope == EPD_SCOPE_SYSTEM)
		__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
	else
		__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
}

typedef uint64_t epd_hip_pair __attribute__((ext_vector_type(2), may_alias));

EPD_DEVICE struct epd_wide epd_wide_load(const struct epd_wide *from)
{
	epd_hip_pair both = *(const epd_hip_pair *)from;

	return {both.x, both.y};
}

EPD_DEVICE void epd_wide_store(struct epd_wide *to, struct epd_wide value)
{
	*(epd_hip_pair *)to = epd_hip_pair{value.low, value.high};
}

/* A row is read once and written once, so its accesses are non-temporal, to spare the cache. */
template <typename Unit>
EPD_DEVICE Unit epd_hip_bulk_load(const Unit *from, int32_t place, int32_t end)
{
	Unit value = {};

	if (place < end)
		value = __builtin_nontemporal_load(epd_global(from) + place);
	return value;
}

template <typename Unit>
EPD_DEVICE void epd_hip_bulk_store(Unit *to, int32_t place, int32_t end, Unit value)
{
	/* Hides that the loads had the same conditions, whose masks would be held in SGPRs. */
	if (place < (int32_t)epd_hip_opaque((uint32_t)end))
		__builtin_nontemporal_store(value, epd_global(to) + place);
}

EPD_DEVICE struct epd_wide epd_bulk_load(const struct epd_wide *from, int32_t place, int32_t end)
{
	epd_hip_pair both = epd_hip_bulk_load((const epd_hip_pair *)from, place, end);

	return {both.x, both.y};
}

EPD_DEVICE void epd_bulk_store(struct epd_wide *to, int32_t place, int32_t end,
			       struct epd_wide value)
{
	epd_hip_bulk_store((epd_hip_pair *)to, place, end, epd_hip_pair{value.low, value.high});
}

EPD_DEVICE uint64_t epd_bulk_load64(const epd_any64 *from, int32_t place, int32_t end)
{
	return epd_hip_bulk_load(from, place, end);
}

EPD_DEVICE void epd_bulk_store64(epd_any64 *to, int32_t place, int32_t end, uint64_t value)
{
	epd_hip_bulk_store(to, place, end, value);
}

/*
 * Makes the compiler wait for a load here. Otherwise it waits before each conditional store, and
 * since one counter covers loads and stores, it then also waits for the store before that one.
 */
EPD_DEVICE void epd_bulk_await(struct epd_wide value)
{
	asm volatile("" : : "v"(epd_hip_pair{value.low, value.high}));
}

EPD_DEVICE void epd_bulk_await(uint64_t value)
{
	asm volatile("" : : "v"(value));
}

EPD_DEVICE void epd_prefetch(const void * /* from */, uint32_t /* bytes */)
{
}

EPD_DEVICE uint64_t epd_clock_ns(void)
{
	return __builtin_amdgcn_s_memrealtime() * EPD_NS_PER_TICK;
}

EPD_DEVICE void epd_pause(void)
{
	__builtin_amdgcn_s_sleep(1);
}

/* Ends the queue. The runtime then aborts the process, or fails every later call. */
EPD_DEVICE void epd_trap(void)
{
	__builtin_trap();
}

#include <epd/platform/gpu.h>

#endif
