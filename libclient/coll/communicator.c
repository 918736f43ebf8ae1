#include "libclient/coll/communicator.h"

#include <stdlib.h>
#include <sys/param.h>

#include "libclient/base/args.h"
#include "libclient/base/settings.h"
#include "libclient/coll/overlap.h"
#include "libclient/coll/rails.h"

enum {
	DEFAULT_BYTES = 16 << 20,
	DEFAULT_GPU_BLOCKS = 32,
	ROOMY = 8, /* times the least bytes, where the default would be tighter */
	/* Past 4 KiB, copying a message twice costs more than a second signal. */
	MAX_HEADER_STRIDE = 4096 + EPD_COLL_ALIGNMENT,
	/* That signal costs more on a network, and a message by node holds several. */
	MAX_STRIDE_BY_NODE = 16384 + EPD_COLL_ALIGNMENT,
	HEADERS_PER_PEER = 4,
	HEADERS_SHARE = 4, /* they take at most one part in so many of what is to spare */
};

enum {
	PAYLOAD_BLOCKS, /* that fit on the rank's share of its device */
	PAYLOAD_HAS_QUEUES,
};

static int find_kernels(struct epd_coll *coll)
{
	struct coll_kernels *kernels = &coll->kernels;
	struct epd_library *library = coll->workspace.library;

	TRY(epd_kernel_find(library, "coll_setup", &kernels->setup));
	TRY(epd_kernel_find(library, "coll_move", &kernels->move));
	TRY(epd_kernel_find(library, "coll_reduce", &kernels->reduce));
	TRY(epd_kernel_find(library, "coll_node_move", &kernels->node_move));
	TRY(epd_kernel_find(library, "coll_node_reduce", &kernels->node_reduce));
	TRY(epd_kernel_find(library, "coll_fill", &kernels->fill));
	TRY(epd_kernel_find(library, "coll_upload", &kernels->upload));
	return epd_kernel_find(library, "coll_copy_locally", &kernels->copy_locally);
}

static int prepare(struct epd_coll *coll, const struct epd_coll_options *given,
		   struct epd_coll_options *options)
{
	TRY(args_copy_sized(given, options, sizeof(*options), ARGS_SIZE_REMEDY));
	TRY(workspace_check_not_recording(&coll->workspace, "created"));
	if (options->blocks > EPD_COLL_MAX_BLOCKS)
		return fail(EPD_ERR_INVALID, "a communicator has at most %d blocks, not %u",
			    EPD_COLL_MAX_BLOCKS, options->blocks);
	TRY(workspace_prepare(&coll->workspace, options->contexts, options->kernels));
	return find_kernels(coll);
}

/* Ranks that share a GPU wait for each other, so each must leave room for the others' blocks. */
static uint32_t blocks_that_fit(const struct epd_job *job, uint32_t blocks)
{
	for (int rank = 0; rank < job->world; rank++)
		blocks = (uint32_t)MIN(blocks,
				       bootstrap_payload(&job->bootstrap, rank)[PAYLOAD_BLOCKS]);
	return blocks ?: 1;
}

/* Sets the view's sizes, and `*bytes` if it is 0. Slots to send from are only for queues. */
static int divide_bytes(struct epd_coll *coll, uint64_t *bytes, uint64_t *steps_bytes)
{
	uint64_t world = (uint64_t)coll->workspace.job->world, conns = coll->blocks * world;
	uint64_t headers = HEADERS_PER_PEER * world, directions = 1, least, header;

	for (int rank = 0; rank < coll->workspace.job->world; rank++)
		directions =
			bootstrap_payload(&coll->workspace.job->bootstrap, rank)[PAYLOAD_HAS_QUEUES]
				? 2
				: directions;
	/* The signals of steps, and then those of give-ups. */
	*steps_bytes = roundup((conns + world) * sizeof(uint64_t), EPD_COLL_ALIGNMENT);
	least = *steps_bytes + headers * EPD_COLL_ALIGNMENT +
		directions * MAX(conns * EPD_COLL_SLOTS * EPD_COLL_ALIGNMENT,
				 coll_rails_least_bytes(&coll->layout));
	*bytes = *bytes ?: MAX(DEFAULT_BYTES, ROOMY * least);
	if (*bytes < least)
		return fail(EPD_ERR_INVALID,
			    "a communicator of %ju ranks and %u blocks needs %ju bytes, not %ju",
			    (uintmax_t)world, coll->blocks, (uintmax_t)least, (uintmax_t)*bytes);
	header = (1 + (*bytes - least) / HEADERS_SHARE / headers / EPD_COLL_ALIGNMENT) *
		 EPD_COLL_ALIGNMENT;
	coll->view.header_stride =
		(uint32_t)MIN(header, coll->layout.nodes ? MAX_STRIDE_BY_NODE : MAX_HEADER_STRIDE);
	coll->view.incoming_bytes = (*bytes - *steps_bytes - headers * coll->view.header_stride) /
				    directions / EPD_COLL_ALIGNMENT * EPD_COLL_ALIGNMENT;
	return 0;
}

/* Runs at creation, and again after peers were dropped. */
static int run_setup(struct workspace *workspace)
{
	struct epd_coll *coll = (struct epd_coll *)workspace;

	TRY(epd_launch(workspace->job, coll->kernels.setup, 1, 1, &coll->view, sizeof(coll->view)));
	return job_sync(workspace->job);
}

/*
 * A kernel's first launch can wait for all that run on the GPU, such as a neighbour's that waits
 * for this rank. So each is launched once now, with nothing to do.
 */
static int warm_up(struct epd_coll *coll)
{
	const struct coll_kernels *kernels = &coll->kernels;
	struct epd_coll_kernel_args left_out = {.view = coll->view, .exchange.follows = true};
	struct coll_node_args by_node = {left_out};
	struct epd_coll_fill_args fill = {coll->view.state};
	struct epd_coll_upload_args upload = {0};
	struct epd_coll_local_args copy = {0};
	struct epd_job *job = coll->workspace.job;

	TRY(epd_launch(job, kernels->move, 1, coll->threads, &left_out, sizeof(left_out)));
	TRY(epd_launch(job, kernels->reduce, 1, coll->threads, &left_out, sizeof(left_out)));
	if (coll->layout.nodes) {
		TRY(epd_launch(job, kernels->node_move, 1, coll->threads, &by_node,
			       sizeof(by_node)));
		TRY(epd_launch(job, kernels->node_reduce, 1, coll->threads, &by_node,
			       sizeof(by_node)));
	}
	TRY(epd_launch(job, kernels->fill, 1, 1, &fill, sizeof(fill)));
	TRY(epd_launch(job, kernels->upload, 1, 1, &upload, sizeof(upload)));
	TRY(epd_launch(job, kernels->copy_locally, 1, 1, &copy, sizeof(copy)));
	return job_sync(job);
}

/* One allocation holds the state, peers, counts, steps_taken, global_conns and nodes. */
static int create_state(struct epd_coll *coll, const struct nodes *nodes, uint64_t timeout_ns)
{
	struct epd_coll_view *view = &coll->view;
	size_t world = view->world, conns = coll->blocks * world;
	size_t global_conns = world > EPD_COLL_SHARED_CONNS ? conns : 0;
	struct epd_view contexts = coll->workspace.contexts->view;
	uint64_t *give_ups = view->steps + conns;
	size_t nodes_bytes = NODES_WORDS(world) * sizeof(*nodes->node_of);
	int status = memory_create_device(
		&coll->workspace.state, &coll->workspace.job->platform,
		sizeof(*view->state) + world * sizeof(*view->peers) +
			(COLL_COUNT_ARRAYS * world + conns) * sizeof(uint64_t) +
			global_conns * sizeof(*view->global_conns) + nodes_bytes,
		NULL);

	if (status)
		return status;
	view->state = (struct epd_coll_state *)coll->workspace.state.address;
	view->peers = (struct epd_coll_peer *)(view->state + 1);
	coll->counts = (int64_t *)(view->peers + world);
	view->steps_taken = (uint64_t *)(coll->counts + COLL_COUNT_ARRAYS * world);
	view->global_conns = (struct epd_coll_conn *)(view->steps_taken + conns);
	coll->layout.node_of = (const uint32_t *)(view->global_conns + global_conns);
	coll->layout.order = coll->layout.node_of + world;
	coll->layout.firsts = coll->layout.order + world;
	TRY(epd_copy(coll->workspace.job, (void *)coll->layout.node_of, nodes->node_of,
		     nodes_bytes));
	contexts.timeout_ns = timeout_ns ?: coll->workspace.job->timeout_ns;
	contexts.faults = &view->state->faults;
	TRY(workspace_open_faults(&coll->workspace, contexts.faults, false));
	TRY(epd_copy(coll->workspace.job, (void *)&view->state->give_ups, (void *)&give_ups,
		     sizeof(give_ups)));
	TRY(epd_copy(coll->workspace.job, &view->state->view, &contexts, sizeof(contexts)));
	return epd_copy(coll->workspace.job, &view->state->own, view, sizeof(*view));
}

static int start_kernels(struct epd_coll *coll, const struct nodes *nodes, uint64_t steps_bytes,
			 uint64_t timeout_ns)
{
	struct epd_coll_view *view = &coll->view;
	struct epd_coll_state state;

	view->rank = (uint32_t)coll->workspace.job->rank;
	view->world = (uint32_t)coll->workspace.job->world;
	view->heap = coll->workspace.contexts->view.heap;
	view->heap_size = coll->workspace.contexts->view.heap_size;
	view->queues = coll->workspace.contexts->view.queues;
	view->accepts_writes = workspace_allows_peer_writes(&coll->workspace);
	view->steps = coll->workspace.heap;
	view->headers = (char *)view->steps + steps_bytes;
	view->slots = view->headers + (size_t)HEADERS_PER_PEER * view->world * view->header_stride;
	TRY(create_state(coll, nodes, timeout_ns));
	TRY(run_setup(&coll->workspace));
	TRY(epd_copy(coll->workspace.job, &state, view->state, sizeof(state)));
	coll->threads = state.threads;
	coll->wave_size = state.wave_size;
	if (state.contract_version != EPD_COLL_CONTRACT_VERSION)
		return fail(EPD_ERR_VERSION,
			    "the collectives' kernels have version %u and libepd has %d; install "
			    "both from one build",
			    state.contract_version, EPD_COLL_CONTRACT_VERSION);
	return warm_up(coll);
}

/* Collective. Sets the layout. blocks_that_fit and divide_bytes read its last step's payloads. */
static int agree_on_options(struct epd_coll *coll, const struct epd_coll_options *given,
			    struct epd_coll_options *options, struct nodes *nodes)
{
	struct epd_job *job = coll->workspace.job;
	struct step_args step = {STEP_COLL, prepare(coll, given, options)};

	step.params[0] = (struct step_param){"a communicator's bytes", options->bytes};
	step.params[1] = (struct step_param){"a communicator's blocks", options->blocks};
	step.params[2] = (struct step_param){"a communicator's rails_only", options->rails_only};
	TRY(bootstrap_agree(&job->bootstrap, &step));
	TRY(nodes_find(nodes, job, STEP_COLL, nodes->node_of));
	coll_layout_find(&coll->layout, nodes, (uint32_t)job->rank, (uint32_t)job->world);
	coll->layout.rails_only = options->rails_only;
	coll->asked_for_one_block = options->blocks == 1;
	step = (struct step_args){
		STEP_COLL,
		.payload = {epd_multiprocessors(job) / nodes->device_sharers, coll->has_queues}};
	return bootstrap_agree(&job->bootstrap, &step);
}

static int connect_peers(struct epd_coll *coll, const struct nodes *nodes)
{
	int *rail;
	int status;

	if (!coll->layout.rails_only || !coll->layout.nodes)
		return workspace_connect(&coll->workspace, NULL, 0);
	rail = calloc(coll->layout.nodes, sizeof(*rail));
	if (!rail)
		return bootstrap_agree(&coll->workspace.job->bootstrap,
				       &(struct step_args){STEP_CONTEXTS, fail_no_memory()});
	status = workspace_connect(&coll->workspace, rail,
				   coll_rail_list(&coll->layout, nodes, rail));
	free(rail);
	return status;
}

/* Holds `api_lock`, but for the allocation, which takes it itself. */
static int coll_start(struct epd_coll *coll, const struct epd_coll_options *given,
		      uint32_t gpu_blocks, struct nodes *nodes)
{
	struct epd_job *job = coll->workspace.job;
	struct epd_coll_options options = {0};
	struct step_args step;
	uint64_t steps_bytes = 0;
	int status;

	pthread_mutex_lock(&job->api_lock);
	status = agree_on_options(coll, given, &options, nodes);
	if (!status) {
		coll->blocks = options.blocks ?: blocks_that_fit(job, gpu_blocks);
		status = divide_bytes(coll, &options.bytes, &steps_bytes);
	}
	TRY(job_unlock(job, status ?: connect_peers(coll, nodes)));
	TRY(workspace_alloc(&coll->workspace, options.bytes));
	pthread_mutex_lock(&job->api_lock);
	step = (struct step_args){STEP_COLL,
				  start_kernels(coll, nodes, steps_bytes, options.timeout_ns)};
	return job_unlock(job, workspace_commit(&coll->workspace, &step));
}

static int sync_overlap(struct workspace *workspace)
{
	return overlap_sync(((struct epd_coll *)workspace)->overlap);
}

static void release(struct workspace *workspace)
{
	overlap_free(((struct epd_coll *)workspace)->overlap);
}

static const struct workspace_ops coll_ops = {
	.object_name = "a communicator",
	.user_name = "a communicator",
	.kernels_name = "coll",
	.drop_peers = run_setup,
	.sync = sync_overlap,
	.release = release,
};

int coll_create(struct epd_job *job, const struct epd_coll_options *options, uint32_t gpu_blocks,
		struct epd_coll **coll)
{
	struct epd_coll *fresh = malloc(sizeof(*fresh));
	struct nodes nodes = {0};
	int status;

	*coll = NULL;
	if (!fresh)
		return fail_no_memory();
	*fresh = (struct epd_coll){.has_queues = nodes_has_queues(job),
				   .calling = PTHREAD_MUTEX_INITIALIZER};
	workspace_init(&fresh->workspace, &coll_ops, job);
	nodes.node_of = calloc(NODES_WORDS((size_t)job->world), sizeof(*nodes.node_of));
	status = coll_start(fresh, options, gpu_blocks, &nodes);
	free(nodes.node_of);
	if (status) {
		workspace_free(&fresh->workspace);
		return status;
	}
	*coll = fresh;
	return 0;
}

int epd_coll_create(struct epd_job *job, const struct epd_coll_options *options,
		    struct epd_coll **coll)
{
	REQUIRE_JOB(job);
	REQUIRE(coll);
	return coll_create(job, options, DEFAULT_GPU_BLOCKS, coll);
}

/* Each call has awaited all its peers' writes. Only our own puts may still read the memory. */
int epd_coll_destroy(struct epd_coll *coll)
{
	return coll ? workspace_destroy(&coll->workspace) : 0;
}

int coll_require_all_peers(const struct epd_coll *coll, const char *what)
{
	if (coll->layout.rails_only)
		return fail(EPD_ERR_INVALID, "%s needs a communicator without rails_only", what);
	return 0;
}

uint32_t epd_coll_blocks(const struct epd_coll *coll)
{
	return coll->blocks;
}

int epd_coll_fault_get(struct epd_coll *coll, struct epd_record *record)
{
	REQUIRE_COLL(coll);
	return fault_log_get(&coll->workspace.faults, record);
}

int epd_coll_fault_clear(struct epd_coll *coll)
{
	REQUIRE_COLL(coll);
	return workspace_clear_fault(&coll->workspace);
}

int epd_coll_view_for_contract(const struct epd_coll *coll, uint32_t contract_version,
			       struct epd_coll_view *view)
{
	REQUIRE_COLL(coll);
	REQUIRE(view);
	if (contract_version != EPD_COLL_CONTRACT_VERSION)
		return fail(EPD_ERR_VERSION,
			    "the program has version %u of the collectives and libepd has %d; "
			    "compile it with this library's headers",
			    contract_version, EPD_COLL_CONTRACT_VERSION);
	TRY(coll_require_all_peers(coll, "a call inside a kernel"));
	*view = coll->view;
	view->accepts_writes = false; /* since a call inside a kernel stops no stream */
	return 0;
}
