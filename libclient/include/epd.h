/*
 * libepd: joins a job, and gives kernels the view through which they communicate.
 *
 * Calls return 0 or a negative epd_status, and epd_last_error() then has the cause and the remedy.
 * Any thread may make any call; those that change a job run one at a time. A call marked
 * "collective" is made by every rank in the same order, and fails on all of them if it fails on
 * one.
 */
#ifndef EPD_EPD_H
#define EPD_EPD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <epd/proto/status.h>
#include <epd/proto/view.h>

#ifdef __cplusplus
extern "C" {
#endif

struct epd_job;
struct epd_contexts;
struct epd_region;
struct epd_library;
struct epd_kernel;
struct epd_graph;
struct epd_meeting;
struct epd_arrival;

const char *epd_version(void);
const char *epd_strerror(int status);
/* Describes this thread's latest failed call. The text is valid until the thread's next call. */
const char *epd_last_error(void);

enum epd_memory {
	EPD_MEMORY_DEFAULT, /* the GPU's, unless the job is forced onto `soft` */
	EPD_MEMORY_HOST,
	EPD_MEMORY_DEVICE,
};

/* What follows a MoE or collective call that fails. docs/failure.md has the details. */
enum epd_on_fault {
	EPD_ON_FAULT_DEFAULT,  /* $EPD_ON_FAULT, or else stop on a GPU and continue on the CPU */
	EPD_ON_FAULT_STOP,     /* its kernel traps, so nothing runs that could read its outputs */
	EPD_ON_FAULT_CONTINUE, /* its outputs become all-ones bytes, and the stream goes on */
};

enum {
	EPD_FROM_ENVIRONMENT = -1,
	EPD_CURRENT_DEVICE = -1,
};

/* Gathers `bytes` from every rank into `all`, in rank order. Returns 0 on success. */
typedef int epd_allgather_fn(void *context, const void *mine, void *all, size_t bytes);

/* A set of contexts: a shared one, a pool for blocks, and explicit ones. */
struct epd_contexts_options {
	size_t size;		 /* of this struct; epd_contexts_defaults sets it */
	uint32_t depth;		 /* WQEs in each send queue, rounded up to a power of two */
	uint32_t block_contexts; /* with none, blocks get the shared context */
	uint32_t explicit_contexts;
	uint32_t n_peers;
	const int *peers; /* NULL for all ranks. Two ranks list each other, or neither does */
	bool for_host;	  /* for host threads in a GPU job, whose heap must be host memory */
	bool no_atomics;  /* saves the queues that peers on `store` would need for atomics */
	uint8_t unused[6];
};

struct epd_join_options {
	size_t size;	    /* of this struct; epd_join_defaults sets it */
	const char *name;   /* NULL: $EPD_JOB, or the program's name */
	const char *socket; /* NULL: $EPD_SOCKET, or /run/epd/epd.sock */
	const char
		*platform; /* "cpu", "cuda" or "hip". NULL: $EPD_PLATFORM, or the best there is */
	const char *path;  /* to force one. NULL: $EPD_PATH, or the best for each peer */
	int rank;
	int world;
	int device;
	enum epd_memory memory; /* of the heap */
	uint64_t heap_size;
	uint64_t timeout_ns;	     /* of every wait. 0: $EPD_TIMEOUT seconds, or 600 */
	epd_allgather_fn *allgather; /* NULL: through the daemon on one node, else over TCP */
	void *allgather_context;
	const struct epd_contexts_options *contexts; /* of the job's own set. NULL: the defaults */
	/* `bootstrap` and `launch` are for ranks with no common launcher and no `allgather`. */
	const char *bootstrap; /* "daemon", or rank 0's "host:port". NULL: $EPD_BOOTSTRAP */
	const char *launch;    /* tells apart jobs of one name. NULL: the launcher's variables */
	enum epd_on_fault on_fault;
	uint32_t unused;
};

static inline struct epd_contexts_options epd_contexts_defaults(void)
{
	struct epd_contexts_options options = {
		sizeof(options), EPD_DEFAULT_DEPTH, 0, 0, 0, NULL, false, false, {0}};

	return options;
}

static inline struct epd_join_options epd_join_defaults(void)
{
	struct epd_join_options options = {sizeof(options),
					   NULL,
					   NULL,
					   NULL,
					   NULL,
					   EPD_FROM_ENVIRONMENT,
					   EPD_FROM_ENVIRONMENT,
					   EPD_CURRENT_DEVICE,
					   EPD_MEMORY_DEFAULT,
					   (uint64_t)64 << 20,
					   0,
					   NULL,
					   NULL,
					   NULL,
					   NULL,
					   NULL,
					   EPD_ON_FAULT_DEFAULT,
					   0};

	return options;
}

/* Collective. `options` may be NULL. */
int epd_join(const struct epd_join_options *options, struct epd_job **job);
/*
 * Waits for the job's stream and for what was posted, then frees the job and all that it handed
 * out, even if it reports an error. It needs no other rank. Accepts NULL, and in a forked child
 * does nothing.
 */
int epd_leave(struct epd_job *job);

/*
 * Finds the platform that epd_join would use, given this name or NULL, and its number of devices.
 */
int epd_platform_find(const char *wanted, const char **name, int *devices);
/* Reads the rank and the job's size that the innermost launcher has set; with none, rank 0 of 1. */
int epd_rank_from_environment(int *rank, int *world);
/* Reads EPD_TIMEOUT. If that is not set, `*timeout_ns` stays as it is. */
int epd_timeout_from_environment(uint64_t *timeout_ns);
/*
 * An environment variable as libepd reads it, or NULL if it is blank: without the spaces and quotes
 * around it, and if it holds a keyword in lower case. The text lasts until the variable changes.
 */
const char *epd_variable(const char *name);

int epd_rank(const struct epd_job *job);
int epd_world(const struct epd_job *job);
const char *epd_platform(const struct epd_job *job);
const char *epd_device_name(const struct epd_job *job);
uint32_t epd_wave_size(const struct epd_job *job);
/* SMs or compute units; 1 on the CPU. */
uint32_t epd_multiprocessors(const struct epd_job *job);
enum epd_memory epd_heap_memory(const struct epd_job *job);
/* EPD_ON_FAULT_STOP or EPD_ON_FAULT_CONTINUE. */
enum epd_on_fault epd_job_on_fault(const struct epd_job *job);
/* How puts reach `peer`: "store", "soft" and so on, or "none" if it is no rank. */
const char *epd_peer_path(const struct epd_job *job, int peer);
/* The port of this node that queues to `peer` use, as in "mlx5_0:1"; "" if there is none. */
const char *epd_peer_nic(const struct epd_job *job, int peer);

/* What kernels have posted on QPs. Puts and signals on `store` are not counted. */
struct epd_counters {
	uint64_t bytes;
	uint64_t wqes;
	uint64_t doorbells;
	uint64_t queues; /* QPs that have had a WQE */
};

/*
 * Sums the QPs to `peer` in all the job's present sets of contexts. It does not wait for kernels,
 * so sync first.
 */
int epd_peer_counters(struct epd_job *job, int peer, struct epd_counters *counters);

/* Collective, on the host. With 0 bytes it is a barrier. */
int epd_allgather(struct epd_job *job, const void *mine, void *all, size_t bytes);

/*
 * Collective. The ranks find each other as for epd_join, but get only an all-gather, which needs
 * no GPU and no NIC, and over TCP no daemon. It is for programs that must outlast a failed job.
 */
int epd_meeting_open(const struct epd_join_options *options, struct epd_meeting **meeting);
int epd_meeting_allgather(struct epd_meeting *meeting, const void *mine, void *all, size_t bytes);
/* Needs no other rank. Accepts NULL, and in a forked child does nothing. */
void epd_meeting_close(struct epd_meeting *meeting);

/*
 * For a program whose ranks wait for each other before epd_join: until it is closed, `epctl
 * explain` shows this rank as joining that job. epd_join does as much for its own wait.
 */
int epd_arrival_open(const char *name, int rank, int world, struct epd_arrival **arrival);
/* Accepts NULL, and in a forked child does nothing. */
void epd_arrival_close(struct epd_arrival *arrival);

/*
 * Collective. Allocates from the symmetric heap: zeroed, aligned to 256 bytes, and at the same
 * offset on every rank.
 */
int epd_alloc(struct epd_job *job, size_t bytes, void **pointer);
/* Needs no other rank, but all must have freed the same by their next epd_alloc. */
int epd_free(struct epd_job *job, void *pointer);
/* Copies between the host and any memory that kernels use. It does not wait for running kernels. */
int epd_copy(struct epd_job *job, void *to, const void *from, size_t bytes);
/*
 * Returns the host's address for a kernel's address in the heap or a region; NULL for GPU memory.
 */
void *epd_host_pointer(struct epd_job *job, const void *pointer);

/* Allocates a region: local memory to put from and get into. It needs no other rank. */
int epd_region_alloc(struct epd_job *job, size_t bytes, enum epd_memory memory,
		     struct epd_region **region);
/*
 * Registers the caller's own memory. For host memory `fd` is the memfd mapped there from
 * `fd_offset`, sealed with F_SEAL_SHRINK, and stays the caller's. It is -1 for GPU memory, and if
 * every peer is on `store`, for any memory that kernels can reach.
 */
int epd_region_register(struct epd_job *job, void *address, size_t bytes, int fd,
			uint64_t fd_offset, struct epd_region **region);
/* Returns the address at which kernels see the region. */
void *epd_region_pointer(const struct epd_region *region);
void epd_region_free(struct epd_region *region);

/* Collective. `options` may be NULL. */
int epd_contexts_create(struct epd_job *job, const struct epd_contexts_options *options,
			struct epd_contexts **contexts);
/*
 * Waits for what was posted, then frees. It needs no other rank, and refuses while a MoE buffer or
 * a communicator uses the set. Accepts NULL.
 */
int epd_contexts_destroy(struct epd_contexts *contexts);
/* The set that epd_join made, which lasts as long as the job. */
struct epd_contexts *epd_job_contexts(struct epd_job *job);

int epd_view_for_layout(const struct epd_contexts *contexts, uint32_t layout_version,
			struct epd_view *view);

/* Fills the view, which a kernel takes by value. Fails if these headers do not suit the library. */
static inline int epd_view_get(const struct epd_contexts *contexts, struct epd_view *view)
{
	return epd_view_for_layout(contexts, EPD_LAYOUT_VERSION, view);
}

/*
 * Returns the status of the first call that failed in a kernel, or 0. That covers the device API,
 * and every MoE buffer and communicator. `record` may be NULL. For EPD_ERR_PEER_DEAD its `peer` is
 * the rank that failed first, which need not be the one that the call waited for.
 */
int epd_fault_get(struct epd_job *job, struct epd_record *record);
/*
 * Clears all faults that epd_fault_get covers. No kernel may be running. A queue that has failed
 * stays failed, and after a stop this returns the stop's status.
 */
int epd_fault_clear(struct epd_job *job);

/*
 * Ends every wait of this rank's kernels, now and later, with EPD_ERR_INTERRUPTED. All that is left
 * is epd_leave, which then does not wait for what was posted. Safe in a signal handler.
 */
void epd_interrupt(struct epd_job *job);

/* Whether a rank is alive, has left, died or failed, or cannot be reached. It never waits. */
int epd_peer_state(struct epd_job *job, int peer, enum epd_rank_state *state);
/*
 * Unmaps the heaps of ranks that have died, failed or left, which frees that memory. No kernel may
 * be running. Calls that name such a rank, or one whose probe has failed, then return
 * EPD_ERR_PEER_DEAD at once, and epd_quiet skips it.
 */
int epd_drop_dead_peers(struct epd_job *job);

/* Returns EPD_ERR_NIC if a port that the rank uses is down, or one of its QPs had a fatal error. */
int epd_nic_check(struct epd_job *job);

/* The job's own hipStream_t or cudaStream_t. Kernels may use any other as well. */
void *epd_stream(const struct epd_job *job);
/* Waits for the job's stream, then returns epd_fault_get's status. */
int epd_sync(struct epd_job *job);
/* As epd_sync, for any stream of the job's device. NULL is the runtime's default stream. */
int epd_sync_on(struct epd_job *job, void *stream);

/* Zeroed memory on the job's device, for kernels' own use: not a put's source or a get's target. */
int epd_scratch_alloc(struct epd_job *job, size_t bytes, void **pointer);
int epd_scratch_free(struct epd_job *job, void *pointer);

/* Loads the file `stem` + ".cpu.so", ".cuda.fatbin" or ".hip.hsaco", until the job is left. */
int epd_library_load(struct epd_job *job, const char *stem, struct epd_library **library);
/*
 * From now on libepd's own kernels stay on a GPU between jobs. Only for a process that holds the
 * GPU's context itself, as any use of the runtime does, and never resets it.
 */
void epd_kernels_keep(void);
int epd_kernel_find(struct epd_library *library, const char *name,
		    const struct epd_kernel **kernel);
/* Launches on the job's stream. On the CPU, it returns when the kernel has finished. */
int epd_launch(struct epd_job *job, const struct epd_kernel *kernel, uint32_t blocks,
	       uint32_t threads, const void *args, size_t args_size);
int epd_launch_on(struct epd_job *job, void *stream, const struct epd_kernel *kernel,
		  uint32_t blocks, uint32_t threads, const void *args, size_t args_size);
/* For EPD_LAUNCH: turns a runtime's error text, or NULL, into a status. */
int epd_launch_failed(const char *reason);

/* Between these two, what is launched on the job's stream is recorded and not run. */
int epd_graph_begin(struct epd_job *job);
int epd_graph_end(struct epd_job *job, struct epd_graph **graph);
/* Replays the graph on the job's stream. */
int epd_graph_launch(struct epd_graph *graph);
/* Accepts NULL. */
void epd_graph_free(struct epd_graph *graph);

#ifdef __cplusplus
}
#endif

#endif
