/*
 * Collectives, and their overlap with compute. docs/collectives.md is the manual. R = ranks.
 *
 * Pointers are those that kernels use, and may be NULL where there are no elements. Buffers in the
 * heap are used in place, at any offset on each rank; others are staged. Each struct starts with
 * its own size, and a field that a call has no use for must be 0.
 *
 * Calls are enqueued on `stream`, and those on one communicator must be ordered with each other.
 * Every rank makes the same calls in the same order. A call that refuses its arguments still
 * releases the other ranks. What a kernel finds wrong, such as ranks that disagree or a dead peer,
 * is a fault, which on a GPU stops the stream unless the job's `on_fault` says otherwise.
 */
#ifndef EPD_COLL_H
#define EPD_COLL_H

#include <epd/epd.h>
#include <epd/proto/coll.h>

#ifdef __cplusplus
extern "C" {
#endif

struct epd_coll;
struct epd_overlap;

struct epd_coll_options {
	size_t size;
	uint64_t bytes;	     /* taken from the heap, for staging. 0: 16 MiB, or what R needs */
	uint64_t timeout_ns; /* 0: the job's */
	struct epd_contexts *contexts; /* NULL: libepd finds or makes a set with the peers */
	const char *kernels; /* the stem of another build of the kernels. NULL: libepd's own */
	uint32_t blocks; /* the most that a call uses. 0: 32, or 2 for an overlap; 1 on the CPU */
	/*
	 * Connects each rank only to its rail. All-to-all then goes by node at any size, and there
	 * is no all-to-all with counts, no ring and no call inside a kernel.
	 */
	bool rails_only;
	uint8_t unused[3];
};

/* Collective, on the host. `options` may be NULL. A job may have several communicators. */
int epd_coll_create(struct epd_job *job, const struct epd_coll_options *options,
		    struct epd_coll **coll);
/* Needs no other rank; for when its streams are idle. epd_leave frees it too. Accepts NULL. */
int epd_coll_destroy(struct epd_coll *coll);
/* The most blocks that a call uses. */
uint32_t epd_coll_blocks(const struct epd_coll *coll);

/* As epd_fault_get and epd_fault_clear, for this communicator's faults alone. */
int epd_coll_fault_get(struct epd_coll *coll, struct epd_record *record);
int epd_coll_fault_clear(struct epd_coll *coll);

int epd_coll_view_for_contract(const struct epd_coll *coll, uint32_t contract_version,
			       struct epd_coll_view *view);

/* What a kernel takes by value, for the calls of <epd/coll/device.h>. */
static inline int epd_coll_view_get(const struct epd_coll *coll, struct epd_coll_view *view)
{
	return epd_coll_view_for_contract(coll, EPD_COLL_CONTRACT_VERSION, view);
}

struct epd_coll_args {
	size_t size;
	const void *send;
	void *recv;
	uint64_t count; /* of elements; each call says of what */
	enum epd_type type;
	uint32_t blocks; /* a lower cap than the communicator's, or 0 */

	/* All-gather: bytes that go with each rank's shard, such as the scales of FP8. */
	const void *send_scales; /* [scale_bytes] */
	void *recv_scales;	 /* [R, scale_bytes] */
	uint64_t scale_bytes;

	/* Reduce-scatter: `recv` as rows of `row_count` elements, `row_stride` elements apart. */
	uint64_t row_count;
	uint64_t row_stride;

	bool average;	   /* multiplies a sum by 1 / R before it is rounded */
	uint8_t reduction; /* an epd_reduction */
	uint8_t unused[6];
};

/* send [R, count] to recv [R, count]. They must not overlap. */
int epd_coll_alltoall(struct epd_coll *coll, const struct epd_coll_args *args, void *stream);
/* send [count] to recv [R, count]. `send` may be this rank's shard of `recv`. */
int epd_coll_allgather(struct epd_coll *coll, const struct epd_coll_args *args, void *stream);
/* send [R, count] to recv [count]. `recv` may be this rank's shard of `send`. */
int epd_coll_reduce_scatter(struct epd_coll *coll, const struct epd_coll_args *args, void *stream);
/* send [count] to recv [count], which may be the same. */
int epd_coll_allreduce(struct epd_coll *coll, const struct epd_coll_args *args, void *stream);

struct epd_coll_alltoallv_args {
	size_t size;
	struct epd_coll_split send;
	struct epd_coll_split recv;
	uint64_t row_count; /* elements in a row. 0: 1 */
	enum epd_type type;
	uint32_t blocks;
	/* The kernel then reads counts and offsets as it runs. Otherwise this call does. */
	bool counts_on_device;
	uint8_t unused[7];
};

/* All-to-all with a count for each peer. What one rank sends another must be what that expects. */
int epd_coll_alltoallv(struct epd_coll *coll, const struct epd_coll_alltoallv_args *args,
		       void *stream);

/* ---- Overlap ---- */

/*
 * Collective, on the host. An overlap is a buffer of `bytes` in the heap, which may be 0, with a
 * communicator and a stream of its own.
 */
int epd_overlap_create(struct epd_job *job, uint64_t bytes, const struct epd_coll_options *options,
		       struct epd_overlap **overlap);
/* Waits for its stream, and needs no other rank. epd_leave frees it too. Accepts NULL. */
int epd_overlap_destroy(struct epd_overlap *overlap);
void *epd_overlap_buffer(const struct epd_overlap *overlap);
/* As epd_fault_get and epd_fault_clear, for this overlap's faults alone. */
int epd_overlap_fault_get(struct epd_overlap *overlap, struct epd_record *record);
int epd_overlap_fault_clear(struct epd_overlap *overlap);

/*
 * The calls below start after what `stream` holds now, and run beside what it gets later. Each
 * makes chunks, which are numbered from 0 up to epd_overlap_end.
 */

/* An all-gather in R chunks. Its chunk i is the shard of rank (rank - i) mod R. */
int epd_overlap_ring(struct epd_overlap *overlap, const struct epd_coll_args *args, void *stream);
/* One chunk each: a whole collective, or one piece of a pipeline. */
int epd_overlap_allgather(struct epd_overlap *overlap, const struct epd_coll_args *args,
			  void *stream);
int epd_overlap_reduce_scatter(struct epd_overlap *overlap, const struct epd_coll_args *args,
			       void *stream);

/* What `stream` gets from now on runs after this chunk and those before it. The host goes on. */
int epd_overlap_wait(struct epd_overlap *overlap, uint32_t chunk, void *stream);
/*
 * Makes `stream` wait for all chunks, after which `send` may be changed. A graph must hold this
 * call too.
 */
int epd_overlap_end(struct epd_overlap *overlap, void *stream);

#ifdef __cplusplus
}
#endif

#endif
