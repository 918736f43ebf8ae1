#include "libclient/moe/buffer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "libclient/base/args.h"
#include "libclient/base/settings.h"
#include "libclient/moe/arguments.h"
#include "libclient/moe/rails.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"

/* A rank that shrink waits for holds up all others, and masking it ends no job. */
#define SHRINK_TIMEOUT_NS (60 * NS_PER_S)

bool moe_in_heap(const struct epd_moe *moe, const void *start, uint64_t bytes)
{
	return moe_lies_in(moe->buffer.view.heap, moe->buffer.view.heap_size, start, bytes);
}

int moe_launch(struct epd_moe *moe, void *stream, const struct epd_kernel *kernel, uint32_t blocks,
	       const void *args, size_t args_size)
{
	return epd_launch_on(moe->workspace.job, stream, kernel, blocks, moe->build.threads, args,
			     args_size);
}

int moe_launch_control(struct epd_moe *moe, void *stream, const struct epd_kernel *kernel,
		       struct moe_control_args args)
{
	args.buffer = moe->buffer;
	return moe_launch(moe, stream, kernel, 1, &args, sizeof(args));
}

int moe_launch_fill(struct epd_moe *moe, void *stream, struct moe_fill_args *fill)
{
	const uint64_t *send_failed = moe->buffer.state->send_failed;
	bool is_readable = !moe->workspace.job->platform.ops->is_gpu;

	if (!workspace_needs_fill(&moe->workspace,
				  is_readable && (send_failed[0] || send_failed[1])))
		return 0;
	fill->buffer = moe->buffer;
	return moe_launch(moe, stream, moe->kernels.fill, 1, fill, sizeof(*fill));
}

/* Runs at creation, and again after peers were dropped. */
static int run_setup(struct workspace *workspace)
{
	struct epd_moe *moe = (struct epd_moe *)workspace;
	struct moe_control_args args = {.buffer = moe->buffer};

	TRY(epd_launch(workspace->job, moe->kernels.setup, 1, 1, &args, sizeof(args)));
	return job_sync(workspace->job);
}

static int find_kernels(struct epd_moe *moe)
{
#define FIND_KERNEL(name, takes)                                                                   \
	TRY(epd_kernel_find(moe->workspace.library, EPD_SPELL(moe_##name), &moe->kernels.name));
	MOE_KERNELS(FIND_KERNEL)
	return 0;
}

/*
 * A kernel's first launch can wait for all that run on the GPU, such as another rank's that waits
 * for this rank. So each is launched once now, with nothing to do.
 */
static int launch_each_once(struct epd_moe *moe)
{
#define LAUNCH_IDLE(name, takes)                                                                   \
	TRY(epd_launch(moe->workspace.job, moe->kernels.name, 1, 1,                                \
		       &(struct moe_##takes##_args){0}, sizeof(struct moe_##takes##_args)));
	MOE_KERNELS(LAUNCH_IDLE)
	return 0;
}

static void fill_view(struct epd_moe *moe, const struct epd_moe_options *options)
{
	struct epd_job *job = moe->workspace.job;

	moe->buffer.view = moe->workspace.contexts->view;
	moe->buffer.view.timeout_ns = options->timeout_ns
					      ?: options->shrink && job->timeout_is_default
						 ? SHRINK_TIMEOUT_NS
						 : job->timeout_ns;
	moe->buffer.relays = moe->rails.are_only_peers;
	moe->buffer.revokes = options->shrink || !job->faults.stops;
	moe->accepts_writes = workspace_allows_peer_writes(&moe->workspace);
	moe->buffer.view.unrecorded = moe->buffer.shrink = options->shrink;
}

/* Copies the caller's options and checks them, as far as that needs no job. */
static int take_options(const struct epd_moe_options *given, uint32_t ranks,
			struct epd_moe_options *options, struct moe_space *space)
{
	TRY(args_take_grown(given, options, offsetof(struct epd_moe_options, in_place_bytes),
			    sizeof(*options)));
	TRY(moe_space_of(options->bytes, ranks, options->shrink, space));
	if (options->ll_blocks > EPD_MOE_MAX_LL_BLOCKS)
		return fail(EPD_ERR_LIMIT, "ll_blocks is %u, and %d is the most",
			    options->ll_blocks, EPD_MOE_MAX_LL_BLOCKS);
	if (options->in_place_bytes > UINT64_MAX - options->bytes ||
	    options->bytes + options->in_place_bytes > INT64_MAX)
		return fail(EPD_ERR_LIMIT,
			    "bytes is %ju and in_place_bytes is %ju, which no heap has",
			    (uintmax_t)options->bytes, (uintmax_t)options->in_place_bytes);
	if (options->by_node && options->shrink)
		return fail(EPD_ERR_INVALID,
			    "by_node excludes shrink, with which no rank forwards");
	return 0;
}

static uint64_t heap_bytes(const struct epd_moe_options *options, uint32_t ranks, bool relays)
{
	return options->bytes + options->in_place_bytes + (relays ? moe_bundles_bytes(ranks) : 0);
}

/* The nodes are not known before the join, so any buffer with `by_node` may come to relay. */
int epd_moe_heap_bytes(const struct epd_moe_options *options, uint32_t ranks, uint64_t *bytes)
{
	struct epd_moe_options taken = {0};
	struct moe_space space;

	REQUIRE(options);
	REQUIRE(bytes);
	TRY(take_options(options, ranks, &taken, &space));
	*bytes = round_up(heap_bytes(&taken, ranks, taken.by_node), HEAP_ALIGNMENT);
	return 0;
}

static int prepare(struct epd_moe *moe, const struct epd_moe_options *given,
		   struct epd_moe_options *options)
{
	int fd = -1, status;

	if (!given)
		return fail(EPD_ERR_INVALID, "epd_moe_create: options is NULL");
	TRY(take_options(given, (uint32_t)moe->workspace.job->world, options, &moe->space));
	TRY(workspace_check_not_recording(&moe->workspace, "created"));
	moe->in_place_bytes = options->in_place_bytes;
	moe->is_by_node = options->by_node;
	TRY(workspace_prepare(&moe->workspace, options->contexts, options->kernels));
	TRY(find_kernels(moe));
	status = memory_create_host(&moe->counts, &moe->workspace.job->platform,
				    sizeof(struct moe_counts), &fd);
	fd_close(&fd);
	return status;
}

/*
 * Lets one wave poll for all blocks where polling is costly or must be unanimous. A GPU serialises
 * loads of one word of host memory, at a microsecond each. On some GPUs what a NIC wrote needs a
 * flush. With shrink, all blocks must agree on which peers came.
 */
static void choose_pollers(struct epd_moe *moe)
{
	struct moe_buffer *buffer = &moe->buffer;
	bool is_far = moe->workspace.job->platform.ops->is_gpu &&
		      moe->workspace.job->transport.heap.memory.host;

	buffer->flushes_signals =
		buffer->has_queues && moe->workspace.job->transport.paths.flushes_signals;
	buffer->single_poller[MOE_BUFFER_FREE] = is_far;
	buffer->single_poller[MOE_DATA_READY] = is_far || buffer->flushes_signals || buffer->shrink;
}

static int open_faults(struct epd_moe *moe)
{
	struct moe_buffer *buffer = &moe->buffer;
	int status = workspace_open_faults(&moe->workspace, &buffer->state->faults, buffer->shrink);
	uint64_t *masks;

	buffer->view.faults = &buffer->state->faults;
	if (status || !buffer->shrink)
		return status;
	masks = fault_page_masks(moe->workspace.faults.page.address);
	return epd_copy(moe->workspace.job, (void *)&buffer->state->masks, (void *)&masks,
			sizeof(masks));
}

/* Copies one field of the state to the device. */
#define UPLOAD(moe, field, from)                                                                   \
	epd_copy((moe)->workspace.job, &(moe)->buffer.state->field, from,                          \
		 sizeof((moe)->buffer.state->field))

/* The second QPs have the buffer's timeout, and record their faults with it. */
static int upload_second_views(struct epd_moe *moe)
{
	struct epd_view view = moe->rails.second_set->view;

	view.timeout_ns = moe->buffer.view.timeout_ns;
	view.unrecorded = moe->buffer.view.unrecorded;
	view.faults = moe->buffer.view.faults;
	TRY(UPLOAD(moe, second_view, &view));
	view.unrecorded = 1;
	return UPLOAD(moe, second_unrecorded, &view);
}

/* One allocation holds the state, the peers, the lists of puts and the tables of nodes. */
static int upload_state(struct epd_moe *moe, const struct moe_grouping *grouping)
{
	struct moe_buffer *buffer = &moe->buffer;
	struct epd_job *job = moe->workspace.job;
	size_t world = (size_t)job->world, peers_bytes = world * sizeof(struct moe_peer);
	size_t lists_bytes = grouping->nodes > 1 ? MOE_OWN_LIST_BYTES : 0;
	size_t tables_bytes = MOE_GROUPING_WORDS(world) * sizeof(uint32_t);
	uint32_t *tables;

	TRY(memory_create_device(
		&moe->workspace.state, &job->platform,
		sizeof(struct moe_state) + peers_bytes + lists_bytes + tables_bytes, NULL));
	buffer->state = (struct moe_state *)moe->workspace.state.address;
	buffer->peers = (struct moe_peer *)(buffer->state + 1);
	moe->own_lists = lists_bytes ? buffer->peers + world : NULL;
	tables = (uint32_t *)((char *)(buffer->peers + world) + lists_bytes);
	moe_grouping_place(grouping, moe, tables);
	choose_pollers(moe);
	TRY(open_faults(moe));
	TRY(UPLOAD(moe, buffer, buffer));
	TRY(UPLOAD(moe, nodes, &moe->nodes));
	TRY(UPLOAD(moe, rails, moe->rails.peers));
	TRY(moe->rails.second_set ? upload_second_views(moe) : 0);
	TRY(epd_copy(job, buffer->peers, grouping->peers, peers_bytes));
	return epd_copy(job, tables, grouping->words, tables_bytes);
}

static int start_kernels(struct epd_moe *moe, const struct moe_grouping *grouping)
{
	struct moe_buffer *buffer = &moe->buffer;
	size_t world = (size_t)moe->workspace.job->world;

	buffer->mailboxes = moe->workspace.heap;
	buffer->steps = (struct moe_steps *)(buffer->mailboxes + world);
	buffer->controls = (char *)(buffer->steps + EPD_MOE_MAX_BLOCKS * world);
	buffer->control_bytes = moe_control_message_bytes((uint32_t)world);
	buffer->halves = (char *)buffer->mailboxes + moe->space.control_bytes +
			 (buffer->relays ? moe_bundles_bytes((uint32_t)world) : 0);
	buffer->half_bytes = moe->space.half_bytes;
	if (moe->in_place_bytes)
		moe->in_place_rows = buffer->halves + MOE_HALVES * buffer->half_bytes;
	TRY(upload_state(moe, grouping));
	TRY(launch_each_once(moe));
	TRY(run_setup(&moe->workspace));
	TRY(epd_copy(moe->workspace.job, &moe->build, &buffer->state->build, sizeof(moe->build)));
	if (moe->build.contract_version != MOE_CONTRACT_VERSION)
		return fail(EPD_ERR_VERSION,
			    "the MoE kernels have version %u and libepd has %d; install both from "
			    "one build",
			    moe->build.contract_version, MOE_CONTRACT_VERSION);
	return 0;
}

static const char *name_switch(uint64_t on)
{
	return on ? "it on" : "it off";
}

static const char *name_fp8(uint64_t is_fnuz)
{
	return is_fnuz ? "e4m3fnuz" : "e4m3fn";
}

/* Rank 0's random number becomes the buffer's id. */
static int agree_on_options(struct epd_moe *moe, const struct epd_moe_options *given,
			    struct epd_moe_options *options)
{
	struct step_args step = {STEP_MOE, prepare(moe, given, options)};
	int status;

	if (!step.status && getrandom(step.payload, sizeof(step.payload[0]), 0) < 0)
		step.status = fail_errno("getrandom");
	step.params[0] = (struct step_param){"a MoE buffer's bytes", options->bytes};
	step.params[1] = (struct step_param){"shrink", options->shrink, name_switch};
	step.params[2] =
		(struct step_param){"a MoE buffer's in_place_bytes", options->in_place_bytes};
	step.params[3] = (struct step_param){"by_node", options->by_node, name_switch};
	step.params[4] = (struct step_param){"no_second_qps", options->no_second_qps, name_switch};
	status = bootstrap_agree(&moe->workspace.job->bootstrap, &step);
	if (!status)
		moe->buffer.id = (uint32_t)bootstrap_payload(&moe->workspace.job->bootstrap, 0)[0];
	return status;
}

/* An AMD GPU gets more blocks, as far as each rank that shares it still has CUs of its own. */
static uint32_t own_ht_blocks(const struct epd_job *job, uint32_t device_sharers)
{
	uint32_t units = epd_multiprocessors(job);
	uint32_t amd_blocks =
		(uint32_t)least_of(EPD_MOE_DEFAULT_AMD_BLOCKS, units / device_sharers);

	if (!strcmp(epd_platform(job), "hip") && amd_blocks > EPD_MOE_DEFAULT_BLOCKS)
		return amd_blocks;
	return (uint32_t)least_of(EPD_MOE_DEFAULT_BLOCKS, units);
}

/* Takes creation's last step. The ranks settle on their least default blocks, and on reading in
 * place. */
static int commit(struct epd_moe *moe, const struct moe_grouping *grouping)
{
	struct epd_job *job = moe->workspace.job;
	struct step_args step = {STEP_MOE, start_kernels(moe, grouping)};

	moe->ht_blocks = own_ht_blocks(job, grouping->device_sharers);
	step.params[0] = (struct step_param){"their GPUs' FP8", moe->build.fp8_is_fnuz, name_fp8};
	step.payload[0] = moe->ht_blocks;
	step.payload[1] = moe->reads_in_place = moe->accepts_writes && !moe->buffer.revokes;
	TRY(workspace_commit(&moe->workspace, &step));
	for (int rank = 0; rank < job->world; rank++) {
		const uint64_t *payload = bootstrap_payload(&job->bootstrap, rank);

		moe->ht_blocks = (uint32_t)least_of(moe->ht_blocks, payload[0]);
		moe->reads_in_place &= payload[1] != 0;
	}
	return 0;
}

/* Collective. Finds the nodes and the rails, and takes or makes the QPs that they need. */
static int connect_peers(struct epd_moe *moe, const struct epd_moe_options *options,
			 struct moe_grouping *grouping)
{
	struct epd_job *job = moe->workspace.job;
	int peers[MOE_MOST_LL_NODES];

	TRY(moe_grouping_find(grouping, job));
	moe_rails_find(&moe->rails, grouping, job, options);
	TRY(moe->rails.are_only_peers ? workspace_connect(&moe->workspace, peers,
							  moe_rails_list(grouping, job, peers))
				      : workspace_connect(&moe->workspace, NULL, 0));
	fill_view(moe, options);
	if (!options->no_second_qps)
		TRY(moe_rails_connect(&moe->rails, grouping, job, moe->buffer.view.depth));
	moe->workspace.own_contexts = moe->rails.second_set;
	return 0;
}

/* Holds `api_lock`, but for the allocation, which takes it itself. */
static int moe_start(struct epd_moe *moe, const struct epd_moe_options *given)
{
	struct epd_job *job = moe->workspace.job;
	struct epd_moe_options options = {0};
	struct moe_grouping grouping = {0};
	int status;

	pthread_mutex_lock(&job->api_lock);
	status = agree_on_options(moe, given, &options) ?: connect_peers(moe, &options, &grouping);
	pthread_mutex_unlock(&job->api_lock);
	if (!status)
		status = workspace_alloc(&moe->workspace, heap_bytes(&options, (uint32_t)job->world,
								     moe->buffer.relays));
	if (!status) {
		moe->ll_blocks = options.ll_blocks ?: epd_multiprocessors(job) / grouping.device_sharers ?: 1;
		pthread_mutex_lock(&job->api_lock);
		status = job_unlock(job, commit(moe, &grouping));
	}
	free(grouping.words);
	free(grouping.peers);
	return status;
}

static void release(struct workspace *workspace)
{
	memory_release(&((struct epd_moe *)workspace)->counts);
}

static const struct workspace_ops moe_ops = {
	.object_name = "a buffer",
	.user_name = "MoE",
	.kernels_name = "moe",
	.drop_peers = run_setup,
	.release = release,
};

int epd_moe_create(struct epd_job *job, const struct epd_moe_options *options, struct epd_moe **moe)
{
	struct epd_moe *fresh;
	int status;

	REQUIRE_JOB(job);
	REQUIRE(moe);
	*moe = NULL;
	fresh = calloc(1, sizeof(*fresh));
	if (!fresh)
		return fail_no_memory();
	workspace_init(&fresh->workspace, &moe_ops, job);
	pthread_mutex_init(&fresh->calling, NULL);
	status = moe_start(fresh, options);
	if (status)
		workspace_free(&fresh->workspace);
	else
		*moe = fresh;
	return status;
}

int epd_moe_destroy(struct epd_moe *moe)
{
	return moe ? workspace_destroy(&moe->workspace) : 0;
}

int epd_moe_fault_get(struct epd_moe *moe, struct epd_record *record)
{
	REQUIRE_MOE(moe);
	return fault_log_get(&moe->workspace.faults, record);
}

int epd_moe_fault_clear(struct epd_moe *moe)
{
	REQUIRE_MOE(moe);
	return workspace_clear_fault(&moe->workspace);
}

bool epd_moe_fp8_is_fnuz(const struct epd_moe *moe)
{
	return moe->build.fp8_is_fnuz;
}

uint32_t epd_moe_nodes(const struct epd_moe *moe)
{
	return moe->n_nodes;
}

uint32_t epd_moe_default_blocks(const struct epd_moe *moe)
{
	return moe->ht_blocks;
}
