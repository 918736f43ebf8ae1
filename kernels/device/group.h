/* A thread, a wave or a block, acting as one. `group` is meant to be a constant. */
#ifndef EPD_DEVICE_GROUP_H
#define EPD_DEVICE_GROUP_H

#include <epd/platform/platform.h>
#include <epd/proto/view.h>

/* The lowest `count` bits, for a count from 0 to 64. */
EPD_DEVICE uint64_t epd_low_bits(uint32_t count)
{
	return count >= 64 ? ~0ULL : (1ULL << count) - 1;
}

/* The last wave of a block can be short. */
EPD_DEVICE uint32_t epd_wave_threads(void)
{
	uint32_t left = EPD_WAVE_SIZE == 1 ? 1 : epd_block_threads() - (epd_thread() - epd_lane());

	return left < EPD_WAVE_SIZE ? left : EPD_WAVE_SIZE;
}

/* A full wave's mask, as a variable one costs a check at each use. Missing lanes are ignored. */
EPD_DEVICE uint64_t epd_wave_lanes(void)
{
	return epd_low_bits(EPD_WAVE_SIZE);
}

EPD_DEVICE uint32_t epd_group_index(enum epd_group group)
{
	if (group == EPD_THREAD)
		return 0;
	return group == EPD_WAVE ? epd_lane() : epd_thread();
}

EPD_DEVICE uint32_t epd_group_size(enum epd_group group)
{
	if (group == EPD_THREAD)
		return 1;
	return group == EPD_WAVE ? epd_wave_threads() : epd_block_threads();
}

EPD_DEVICE void epd_group_sync(enum epd_group group)
{
	if (group == EPD_WAVE)
		epd_lanes_sync(epd_wave_lanes());
	if (group == EPD_BLOCK)
		epd_block_sync();
}

/* Gives every member one of the values that are not 0, if any is. It also syncs the group. */
EPD_DEVICE uint64_t epd_group_any(enum epd_group group, uint64_t value)
{
	if (group == EPD_WAVE) {
		uint64_t lanes = epd_wave_lanes(), offers = epd_lanes_ballot(lanes, value != 0);

		epd_lanes_sync(lanes);
		return offers ? epd_lanes_shuffle(lanes, value, epd_lowest_bit(offers)) : 0;
	}
	if (group == EPD_BLOCK) {
		uint64_t *scratch = epd_block_scratch();

		epd_block_sync(); /* the readers of the last call are done */
		if (epd_thread() == 0)
			*scratch = 0;
		epd_block_sync();
		if (value)
			*scratch = value;
		epd_block_sync();
		return *scratch;
	}
	return value;
}

/* Ends a call: every member gets an error if any member has one. */
EPD_DEVICE int epd_group_status(enum epd_group group, int status)
{
	return (int)epd_group_any(group, (uint32_t)status);
}

#define EPD_COPY_STRIDED(type, to, from, bytes, index, threads)                                    \
	for (size_t at = (index); at < (bytes) / sizeof(type); at += (threads))                    \
	((type *)(to))[at] = ((const type *)(from))[at]

typedef uint32_t epd_any32 __attribute__((may_alias));

/* Thread `index` of `threads` copies its share, in the widest units that both sides allow. */
EPD_DEVICE void epd_copy_share(char *to, const char *from, size_t bytes, size_t index,
			       size_t threads)
{
	uintptr_t skew = (uintptr_t)to ^ (uintptr_t)from;
	size_t unit = skew % sizeof(struct epd_wide) ? sizeof(epd_any32) : sizeof(struct epd_wide);
	size_t head = -(uintptr_t)to & (unit - 1), body;

	if (skew % unit || head > bytes)
		head = bytes;
	body = (bytes - head) & ~(unit - 1);
	EPD_COPY_STRIDED(char, to, from, head, index, threads);
	if (unit == sizeof(epd_any32))
		EPD_COPY_STRIDED(epd_any32, to + head, from + head, body, index, threads);
	else if (body)
		epd_copy_wide((struct epd_wide *)(to + head),
			      (const struct epd_wide *)(from + head),
			      body / sizeof(struct epd_wide), index, threads);
	EPD_COPY_STRIDED(char, to + head + body, from + head + body, bytes - head - body, index,
			 threads);
}

/* It does not sync. */
EPD_DEVICE void epd_group_copy(enum epd_group group, char *to, const char *from, size_t bytes)
{
	epd_copy_share(to, from, bytes, epd_group_index(group), epd_group_size(group));
}

#endif
