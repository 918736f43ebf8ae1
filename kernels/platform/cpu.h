/*
 * The CPU, in C or C++. A wave has one lane, unless tests set EPD_WAVE_SIZE to 32 or 64. Outside a
 * kernel, each host thread is a block of one, and can use the device API as it is.
 */
#ifndef EPD_PLATFORM_CPU_H
#define EPD_PLATFORM_CPU_H

#include <sched.h>
#include <string.h>
#include <time.h>

#include <epd/platform/cpu_abi.h>
#include <epd/proto/io.h>

#define EPD_PLATFORM_NAME "cpu"
#ifndef EPD_WAVE_SIZE
#define EPD_WAVE_SIZE 1
#endif
/* Forced inlining is a third faster, and takes ten times as long to compile. Tests do without. */
#if EPD_WAVE_SIZE > 1 || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define EPD_DEVICE static inline
#else
#define EPD_DEVICE static inline __attribute__((always_inline))
#endif
#define EPD_DEVICE_COLD static __attribute__((noinline, unused))

#ifdef __cplusplus
#define EPD_CPU_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define EPD_CPU_EXPORT __attribute__((visibility("default")))
#endif

#define EPD_KERNEL(name, type)                                                                     \
	static void name##_body(type args);                                                        \
	static void name##_run(struct epd_cpu_lane *lane, const void *args)                        \
	{                                                                                          \
		epd_cpu_self = lane;                                                               \
		name##_body(*(const type *)args);                                                  \
		epd_cpu_self = NULL;                                                               \
	}                                                                                          \
	EPD_CPU_EXPORT const struct epd_cpu_kernel name = {name##_run, sizeof(type),               \
							   EPD_WAVE_SIZE};                         \
	static void name##_body(const type args)

#define EPD_KERNEL_OF(name, type, threads) EPD_KERNEL(name, type)
/* All lanes of a block run on one thread. */
#define EPD_SHARED static __thread
#define EPD_UNROLL
#define EPD_ROLLED
#define EPD_BLOCK_THREADS (EPD_WAVE_SIZE == 1 ? 1 : 2 * EPD_WAVE_SIZE)
#define EPD_ROOMY_BLOCK_THREADS EPD_BLOCK_THREADS

#define EPD_LAUNCH(job, kernel, blocks, threads, args)                                             \
	epd_launch(job, (const struct epd_kernel *)&(kernel), blocks, threads, &(args),            \
		   sizeof(args))

/* Weak, so that a header can define it: one for each program or library of kernels. */
__attribute__((weak, visibility("hidden"))) __thread struct epd_cpu_lane *epd_cpu_self;
__attribute__((weak, visibility("hidden"))) __thread uint64_t epd_cpu_own_scratch;
__attribute__((weak,
	       visibility("default"))) struct epd_cpu_kernel epd_layout __asm__(EPD_LAYOUT_KERNEL);

/* `alone` is the answer when there are no other lanes. */
static inline uint64_t epd_cpu_meet(enum epd_cpu_step step, uint64_t lanes, uint64_t value,
				    uint32_t from, uint64_t alone)
{
	struct epd_cpu_lane *self = epd_cpu_self;
	uint64_t answer;

	if (!self || !self->step)
		return alone;
	answer = self->step(self, step, lanes, value, from);
	epd_cpu_self = self; /* other lanes ran on this thread meanwhile */
	return answer;
}

EPD_DEVICE uint32_t epd_thread(void)
{
	return epd_cpu_self ? epd_cpu_self->thread : 0;
}

EPD_DEVICE uint32_t epd_block_threads(void)
{
	return epd_cpu_self ? epd_cpu_self->threads : 1;
}

EPD_DEVICE uint32_t epd_block(void)
{
	return epd_cpu_self ? epd_cpu_self->block : 0;
}

EPD_DEVICE uint32_t epd_blocks(void)
{
	return epd_cpu_self ? epd_cpu_self->blocks : 1;
}

#define epd_thread_x epd_thread
#define epd_threads_x epd_block_threads
#define epd_block_x epd_block
#define epd_blocks_x epd_blocks

EPD_DEVICE uint32_t epd_lane(void)
{
	return EPD_WAVE_SIZE == 1 ? 0 : epd_thread() % EPD_WAVE_SIZE;
}

/* Not inlined: its return address tells which lanes are at the same place. */
static __attribute__((noinline, unused)) uint64_t epd_cpu_converge(void)
{
	return epd_cpu_meet(EPD_CPU_ACTIVE, 0, (uintptr_t)__builtin_return_address(0), 0, 1);
}

EPD_DEVICE uint64_t epd_lanes_active(void)
{
	return EPD_WAVE_SIZE == 1 ? 1 : epd_cpu_converge();
}

EPD_DEVICE uint64_t epd_lanes_ballot(uint64_t lanes, bool vote)
{
	return EPD_WAVE_SIZE == 1 ? vote : epd_cpu_meet(EPD_CPU_BALLOT, lanes, vote, 0, vote);
}

EPD_DEVICE uint64_t epd_lanes_shuffle(uint64_t lanes, uint64_t value, uint32_t from)
{
	return EPD_WAVE_SIZE == 1 ? value
				  : epd_cpu_meet(EPD_CPU_SHUFFLE, lanes, value, from, value);
}

EPD_DEVICE uint32_t epd_lanes_shuffle32(uint64_t lanes, uint32_t value, uint32_t from)
{
	return (uint32_t)epd_lanes_shuffle(lanes, value, from);
}

EPD_DEVICE uint64_t epd_lanes_match(uint64_t lanes, uint64_t key)
{
	return EPD_WAVE_SIZE == 1 ? 1 : epd_cpu_meet(EPD_CPU_MATCH, lanes, key, 0, 1);
}

EPD_DEVICE void epd_lanes_sync(uint64_t lanes)
{
	epd_lanes_ballot(lanes, true);
}

EPD_DEVICE void epd_block_sync(void)
{
	epd_cpu_meet(EPD_CPU_BLOCK_SYNC, 0, 0, 0, 0);
}

EPD_DEVICE uint64_t *epd_block_scratch(void)
{
	return epd_cpu_self ? epd_cpu_self->scratch : &epd_cpu_own_scratch;
}

EPD_DEVICE uint32_t epd_shared_add(uint32_t *counter, uint32_t amount)
{
	*counter += amount;
	return *counter - amount;
}

EPD_DEVICE uint32_t epd_shared_or(uint32_t *word, uint32_t bits)
{
	uint32_t old = *word;

	*word = old | bits;
	return old;
}

/* Accesses carry the order here, because ThreadSanitizer does not follow fences. */
EPD_DEVICE uint64_t epd_word_load(const uint64_t *word, enum epd_scope scope)
{
	(void)scope;
	return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

EPD_DEVICE uint32_t epd_word_load32(const uint32_t *word)
{
	return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

EPD_DEVICE void epd_word_store(uint64_t *word, uint64_t value, enum epd_scope scope)
{
	(void)scope;
	__atomic_store_n(word, value, __ATOMIC_RELEASE);
}

/* As on a GPU, of the lanes that store to one address together, only one does. */
EPD_DEVICE void epd_io_write(uint64_t *word, uint64_t value)
{
	if (epd_lanes_match(epd_lanes_active(), (uintptr_t)word) >> epd_lane() == 1)
		epd_cpu_io_store(word, value);
}

#define EPD_CPU_ATOMIC(name, builtin)                                                              \
	EPD_DEVICE uint64_t name(uint64_t *word, uint64_t value, enum epd_scope scope)             \
	{                                                                                          \
		(void)scope;                                                                       \
		return builtin(word, value, __ATOMIC_ACQ_REL);                                     \
	}

EPD_CPU_ATOMIC(epd_word_add, __atomic_fetch_add)
EPD_CPU_ATOMIC(epd_word_or, __atomic_fetch_or)
EPD_CPU_ATOMIC(epd_word_and, __atomic_fetch_and)

EPD_DEVICE uint64_t epd_word_cas(uint64_t *word, uint64_t expected, uint64_t value,
				 enum epd_scope scope)
{
	(void)scope;
	__atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL,
				    __ATOMIC_ACQUIRE);
	return expected;
}

EPD_DEVICE uint64_t epd_word_max(uint64_t *word, uint64_t value, enum epd_scope scope)
{
	uint64_t old = epd_word_load(word, scope);

	while (old < value && epd_word_cas(word, old, value, scope) != old)
		old = epd_word_load(word, scope);
	return old;
}

#ifdef __SANITIZE_THREAD__
#define EPD_CPU_FENCE __atomic_signal_fence
#else
#define EPD_CPU_FENCE __atomic_thread_fence
#endif

EPD_DEVICE void epd_fence_release(enum epd_scope scope)
{
	(void)scope;
	EPD_CPU_FENCE(__ATOMIC_RELEASE);
}

EPD_DEVICE void epd_fence_acquire(enum epd_scope scope)
{
	(void)scope;
	EPD_CPU_FENCE(__ATOMIC_ACQUIRE);
}

EPD_DEVICE void epd_fence_full(enum epd_scope scope)
{
	(void)scope;
	EPD_CPU_FENCE(__ATOMIC_SEQ_CST);
}

EPD_DEVICE struct epd_wide epd_wide_load(const struct epd_wide *from)
{
	return *from;
}

EPD_DEVICE void epd_wide_store(struct epd_wide *to, struct epd_wide value)
{
	*to = value;
}

EPD_DEVICE struct epd_wide epd_bulk_load(const struct epd_wide *from, int32_t place, int32_t end)
{
	struct epd_wide zeros = {0, 0};

	return place < end ? from[place] : zeros;
}

EPD_DEVICE void epd_bulk_store(struct epd_wide *to, int32_t place, int32_t end,
			       struct epd_wide value)
{
	if (place < end)
		to[place] = value;
}

#define epd_global(pointer) (pointer)

EPD_DEVICE void epd_prefetch(const void *from, uint32_t bytes)
{
	(void)from;
	(void)bytes;
}

/* Each thread takes one stretch, which suits a cache better than a GPU's interleaving. */
EPD_DEVICE void epd_copy_wide(struct epd_wide *to, const struct epd_wide *from, size_t count,
			      size_t index, size_t threads)
{
	size_t first = count * index / threads, end = count * (index + 1) / threads;

	memmove(to + first, from + first, (end - first) * sizeof(*to));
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

EPD_DEVICE uint64_t epd_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Yields, since whoever is awaited may need this very core. */
EPD_DEVICE void epd_pause(void)
{
	if (epd_cpu_meet(EPD_CPU_PAUSE, 0, 0, 0, 1))
		sched_yield();
}

/* Ends the process, as ROCm does for a kernel that traps. */
EPD_DEVICE void epd_trap(void)
{
	__builtin_abort();
}

#endif
