/*
 * Reads how far a queue has come from its CQ alone, for the daemon and libepd, which do not have
 * the kernels' cursor. Only signaled and failed WQEs get a CQE, so a CQE's position says nothing of
 * its WQE. The owner bits show which CQE is the newest, and that one's counter names its WQE:
 *
 *   from the first position on   | this lap ... newest | last lap, or unwritten |
 *
 * The NIC may be writing meanwhile. Positions are right only modulo twice the depth.
 */
#ifndef EPD_PROTO_CQ_SCAN_H
#define EPD_PROTO_CQ_SCAN_H

#include <epd/proto/wqe.h>

struct cq_ring {
	const uint64_t *words;
	uint32_t depth;
	uint64_t first; /* the index of the queue's first WQE, and the position of its first CQE */
};

static inline const uint64_t *cq_entry(struct cq_ring ring, uint64_t position)
{
	return ring.words + (position & (ring.depth - 1)) * EPD_BLOCK_WORDS;
}

static inline uint64_t cq_tail(struct cq_ring ring, uint64_t position)
{
	return __atomic_load_n(&cq_entry(ring, position)[EPD_CQE_TAIL_WORD], __ATOMIC_ACQUIRE);
}

/* Returns 0 for a CQE that is a success. */
static inline uint32_t cq_syndrome(struct cq_ring ring, uint64_t position)
{
	if (epd_cqe_kind(cq_tail(ring, position)) == EPD_CQE_KIND_SUCCESS)
		return EPD_SYNDROME_NONE;
	return epd_cqe_syndrome(__atomic_load_n(&cq_entry(ring, position)[EPD_CQE_SYNDROME_WORD],
						__ATOMIC_RELAXED));
}

/* The daemon leaves a new CQ zeroed where the first lap's owner bit is 1. No QPN is 0. */
static inline bool cq_is_blank(uint64_t tail)
{
	return !tail || epd_cqe_kind(tail) == EPD_CQE_KIND_UNWRITTEN;
}

/* Finds the position of the newest CQE. Returns false if there has been none. */
static inline bool cq_find_newest(struct cq_ring ring, uint64_t *newest)
{
	uint64_t tail = cq_tail(ring, ring.first);

	if (cq_is_blank(tail))
		return false;
	*newest = ring.first + (epd_cqe_written(tail, ring.first, ring.depth) ? 0 : ring.depth);
	for (uint32_t step = ring.depth / 2; step; step /= 2)
		if (epd_cqe_written(cq_tail(ring, *newest + step), *newest + step, ring.depth))
			*newest += step;
	return true;
}

/*
 * Returns the index up to which the WQEs below `posted` are complete, well or not. At most a ring's
 * depth of them are outstanding, so a CQE that seems further behind is of a WQE posted since.
 */
static inline uint64_t cq_completed(struct cq_ring ring, uint64_t posted)
{
	uint64_t newest, behind;

	if (posted == ring.first || !cq_find_newest(ring, &newest))
		return ring.first;
	behind = (posted - 1 - epd_cqe_counter(cq_tail(ring, newest))) & EPD_COUNTER_MASK;
	if (behind > ring.depth)
		return posted;
	return behind < posted - ring.first ? posted - behind : ring.first;
}

/* Errors follow all successes. Returns the position of the first, given that of any. */
static inline uint64_t cq_first_error(struct cq_ring ring, uint64_t error)
{
	for (uint32_t step = ring.depth / 2; step; step /= 2)
		if (epd_cqe_fails(cq_tail(ring, error - step), error - step, ring.depth))
			error -= step;
	return error;
}

#endif
