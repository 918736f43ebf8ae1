/* CUDA, sm_80 and later. Ordering is spelled in PTX, so that each fence is exactly as named. */
#ifndef EPD_PLATFORM_CUDA_H
#define EPD_PLATFORM_CUDA_H

#include <cuda_runtime.h>

#define EPD_PLATFORM_NAME "cuda"
#define EPD_WAVE_SIZE 32
#define EPD_ROOMY_BLOCK_THREADS 384 /* 168 registers each, and not 128 */
#define EPD_LAUNCH_BOUNDS(threads) __launch_bounds__(threads, 1)
#define EPD_DEVICE static __device__ __forceinline__

#define EPD_LAUNCH(job, kernel, blocks, threads, args)                                             \
	(kernel<<<blocks, threads, 0, (cudaStream_t)epd_stream(job)>>>(args),                      \
	 epd_launch_failed(cudaPeekAtLastError() ? cudaGetErrorString(cudaGetLastError()) : NULL))

/* One-way fences came with PTX 8.6. A release then keeps L1, and an acquire waits for nothing. */
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define EPD_PTX_RELEASE "fence.release"
#define EPD_PTX_ACQUIRE "fence.acquire"
#else
#define EPD_PTX_RELEASE "fence.acq_rel"
#define EPD_PTX_ACQUIRE "fence.acq_rel"
#endif

#define EPD_PTX_SCOPED(scope, before, after, ...)                                                  \
	do {                                                                                       \
		if ((scope) == EPD_SCOPE_SYSTEM)                                                   \
			asm volatile(before ".sys" after __VA_ARGS__ : "memory");                  \
		else if ((scope) == EPD_SCOPE_DEVICE)                                              \
			asm volatile(before ".gpu" after __VA_ARGS__ : "memory");                  \
		else                                                                               \
			asm volatile(before ".cta" after __VA_ARGS__ : "memory");                  \
	} while (0)

EPD_DEVICE uint32_t epd_thread(void)
{
	return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

EPD_DEVICE uint32_t epd_block_threads(void)
{
	return blockDim.x * blockDim.y * blockDim.z;
}

EPD_DEVICE uint32_t epd_block(void)
{
	return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

EPD_DEVICE uint32_t epd_blocks(void)
{
	return gridDim.x * gridDim.y * gridDim.z;
}

EPD_DEVICE uint32_t epd_thread_x(void)
{
	return threadIdx.x;
}

EPD_DEVICE uint32_t epd_threads_x(void)
{
	return blockDim.x;
}

EPD_DEVICE uint32_t epd_block_x(void)
{
	return blockIdx.x;
}

EPD_DEVICE uint32_t epd_blocks_x(void)
{
	return gridDim.x;
}

EPD_DEVICE uint32_t epd_lane(void)
{
	return epd_thread() % EPD_WAVE_SIZE;
}

EPD_DEVICE uint64_t epd_lanes_active(void)
{
	return __activemask();
}

EPD_DEVICE uint64_t epd_lanes_ballot(uint64_t lanes, bool vote)
{
	return __ballot_sync((uint32_t)lanes, vote) & (uint32_t)lanes;
}

EPD_DEVICE uint64_t epd_lanes_shuffle(uint64_t lanes, uint64_t value, uint32_t from)
{
	return __shfl_sync((uint32_t)lanes, value, from);
}

EPD_DEVICE uint32_t epd_lanes_shuffle32(uint64_t lanes, uint32_t value, uint32_t from)
{
	return __shfl_sync((uint32_t)lanes, value, from);
}

EPD_DEVICE uint64_t epd_lanes_match(uint64_t lanes, uint64_t key)
{
	return __match_any_sync((uint32_t)lanes, key);
}

EPD_DEVICE void epd_lanes_sync(uint64_t lanes)
{
	__syncwarp((uint32_t)lanes);
}

EPD_DEVICE uint32_t epd_wave_sum(uint32_t value)
{
	return __reduce_add_sync(UINT32_MAX, value);
}

EPD_DEVICE uint32_t epd_wave_max(uint32_t value)
{
	return __reduce_max_sync(UINT32_MAX, value);
}

EPD_DEVICE void epd_block_sync(void)
{
	__syncthreads();
}

EPD_DEVICE bool epd_block_any(bool vote)
{
	return __syncthreads_or(vote);
}

EPD_DEVICE uint32_t epd_shared_add(uint32_t *counter, uint32_t amount)
{
	return atomicAdd(counter, amount);
}

EPD_DEVICE uint32_t epd_shared_or(uint32_t *word, uint32_t bits)
{
	return atomicOr(word, bits);
}

EPD_DEVICE uint32_t epd_word_load32(const uint32_t *word)
{
	uint32_t value;

	asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];"
		     : "=r"(value)
		     : "l"(__cvta_generic_to_global(word))
		     : "memory");
	return value;
}

EPD_DEVICE uint64_t epd_word_load(const uint64_t *word, enum epd_scope scope)
{
	uint64_t value;

	EPD_PTX_SCOPED(
		scope, "ld.relaxed",
		".global.u64 %0, [%1];", : "=l"(value) : "l"(__cvta_generic_to_global(word)));
	return value;
}

EPD_DEVICE void epd_word_store(uint64_t *word, uint64_t value, enum epd_scope scope)
{
	EPD_PTX_SCOPED(scope, "st.relaxed",
		       ".global.u64 [%0], %1;", : : "l"(__cvta_generic_to_global(word)),
		       "l"(value));
}

/* PTX promises that a store is never combined with another only for .mmio, which came with 12.2. */
EPD_DEVICE void epd_io_write(uint64_t *word, uint64_t value)
{
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
	asm volatile("st.mmio.relaxed.sys.global.u64 [%0], %1;"
		     :
		     : "l"(__cvta_generic_to_global(word)), "l"(value)
		     : "memory");
#else
	epd_word_store(word, value, EPD_SCOPE_SYSTEM);
	asm volatile("fence.acq_rel.sys;" ::: "memory");
#endif
}

#define EPD_PTX_ATOMIC(name, operation)                                                                           \
	EPD_DEVICE uint64_t name(uint64_t *word, uint64_t value, enum epd_scope scope)                            \
	{                                                                                                         \
		uint64_t old;                                                                                     \
                                                                                                                  \
		EPD_PTX_SCOPED(                                                                                   \
			scope, "atom.relaxed",                                                                    \
			".global." operation " %0, [%1], %2;", : "=l"(old) : "l"(__cvta_generic_to_global(word)), \
			"l"(value));                                                                              \
		return old;                                                                                       \
	}

EPD_PTX_ATOMIC(epd_word_add, "add.u64")
EPD_PTX_ATOMIC(epd_word_or, "or.b64")
EPD_PTX_ATOMIC(epd_word_and, "and.b64")
EPD_PTX_ATOMIC(epd_word_max, "max.u64")

EPD_DEVICE void epd_word_count(uint64_t *word, uint64_t amount)
{
	asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;"
		     :
		     : "l"(__cvta_generic_to_global(word)), "l"(amount));
}

EPD_DEVICE uint64_t epd_word_cas(uint64_t *word, uint64_t expected, uint64_t value,
				 enum epd_scope scope)
{
	uint64_t old;

	EPD_PTX_SCOPED(
		scope, "atom.relaxed",
		".global.cas.b64 %0, [%1], %2, %3;", : "=l"(old) : "l"(__cvta_generic_to_global(word)),
		"l"(expected), "l"(value));
	return old;
}

EPD_DEVICE void epd_fence_release(enum epd_scope scope)
{
	EPD_PTX_SCOPED(scope, EPD_PTX_RELEASE, ";", : :);
}

EPD_DEVICE void epd_fence_acquire(enum epd_scope scope)
{
	EPD_PTX_SCOPED(scope, EPD_PTX_ACQUIRE, ";", : :);
}

EPD_DEVICE void epd_fence_full(enum epd_scope scope)
{
	EPD_PTX_SCOPED(scope, "fence.sc", ";", : :);
}

EPD_DEVICE struct epd_wide epd_wide_load(const struct epd_wide *from)
{
	ulonglong2 both = *(const ulonglong2 *)from;

	return {both.x, both.y};
}

EPD_DEVICE void epd_wide_store(struct epd_wide *to, struct epd_wide value)
{
	*(ulonglong2 *)to = make_ulonglong2(value.low, value.high);
}

/* With the condition inside, a run of these compiles to two instructions each and no branch. */
EPD_DEVICE struct epd_wide epd_bulk_load(const struct epd_wide *from, int32_t place, int32_t end)
{
	struct epd_wide value = {0, 0};

	asm volatile("{.reg .pred p; setp.lt.s32 p, %3, %4; @p ld.global.L1::no_allocate.v2.u64 "
		     "{%0, %1}, [%2];}"
		     : "+l"(value.low), "+l"(value.high)
		     : "l"(__cvta_generic_to_global(from + place)), "r"(place), "r"(end));
	return value;
}

EPD_DEVICE void epd_bulk_store(struct epd_wide *to, int32_t place, int32_t end,
			       struct epd_wide value)
{
	asm volatile("{.reg .pred p; setp.le.s32 p, %3, %4; @p st.global.L1::no_allocate.v2.u64 "
		     "[%0], {%1, %2};}"
		     :
		     : "l"(__cvta_generic_to_global(to + place)), "l"(value.low), "l"(value.high),
		       "r"(place), "r"(end - 1));
}

template <typename Thing> EPD_DEVICE Thing *epd_global(Thing *pointer)
{
	__builtin_assume(__isGlobal(pointer));
	return pointer;
}

EPD_DEVICE void epd_prefetch(const void *from, uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
	asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
		     :
		     : "l"(__cvta_generic_to_global(from)), "r"(bytes));
#endif
}

EPD_DEVICE uint32_t epd_lowest_bit(uint64_t bits)
{
	return __ffsll((long long)bits) - 1;
}

EPD_DEVICE uint32_t epd_highest_bit(uint64_t bits)
{
	return 63 - __clzll((long long)bits);
}

EPD_DEVICE uint32_t epd_count_bits(uint64_t bits)
{
	return __popcll(bits);
}

EPD_DEVICE uint64_t epd_clock_ns(void)
{
	uint64_t now;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}

EPD_DEVICE void epd_pause(void)
{
	__nanosleep(20);
}

/* Ends all kernels of the context, and fails every later call on it. */
EPD_DEVICE void epd_trap(void)
{
	__trap();
}

#include <epd/platform/gpu.h>

#endif
