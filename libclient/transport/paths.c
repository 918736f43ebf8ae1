#include "libclient/transport/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libclient/base/settings.h"
#include "libclient/bootstrap/exchange.h"
#include "libclient/bootstrap/process.h"
#include "proto/describe/describe.h"
#include "proto/util/failure.h"

enum {
	PAYLOAD_PID,
	PAYLOAD_PID_NAMESPACE,
	PAYLOAD_LACKS_HEAPS,
};

int paths_init(struct paths *paths, int rank, int world, struct connection *connection)
{
	*paths =
		(struct paths){rank, world, connection, calloc((size_t)world, sizeof(struct peer))};
	return paths->peers ? 0 : fail_no_memory();
}

void paths_deinit(struct paths *paths)
{
	for (int rank = 0; paths->peers && rank < paths->world; rank++)
		memory_release(&paths->peers[rank].heap);
	free(paths->peers);
}

static bool is_forced_onto_queues(const struct paths *paths)
{
	return paths->forced != FORCED_NOTHING && paths->forced != EPD_PATH_STORE;
}

int paths_force(struct paths *paths, const char *name)
{
	const char *refusal = paths->connection->why_not_direct;
	int status = settings_forced_path(name, &paths->forced);

	paths->queue_path = paths->connection->queue_path;
	if (status || !is_forced_onto_queues(paths) || paths->forced == FORCED_ANY_QUEUE ||
	    paths->forced == paths->queue_path)
		return status;
	if (paths->forced == EPD_PATH_DIRECT && paths->queue_path == EPD_PATH_RELAY)
		return *refusal ? fail(EPD_ERR_DENIED, "path direct is forced, but %s; use relay",
				       refusal)
				: 0;
	return fail(
		EPD_ERR_UNSUPPORTED,
		"path %s is forced, but this daemon's queues take path %s; use that, store or auto",
		path_name(paths->forced), path_name(paths->queue_path));
}

bool paths_will_use_soft(const struct paths *paths)
{
	return paths->queue_path == EPD_PATH_SOFT &&
	       (is_forced_onto_queues(paths) || setting_or_variable(NULL, "EPD_NODE"));
}

int paths_plan_flushes(struct paths *paths, const struct memory *heap)
{
	bool always = false;
	int status = settings_always_flush(&always);

	paths->flushes_gets = always || !heap->host;
	paths->flushes_signals = always || (!heap->host && heap->platform->info.needs_flush);
	return status;
}

int paths_note(const struct paths *paths, const char *what, const char *why)
{
	Wire__Note note = WIRE__NOTE__INIT;
	char text[NOTE_MAX_BYTES];

	snprintf(text, sizeof(text), "%s: %s", what, why);
	note.text = text;
	return connection_call(paths->connection, &PACKET_OF(NOTE, note, &note), -1,
			       WIRE__PACKET__BODY_DONE, NULL);
}

static int check_nodes(const struct paths *paths)
{
	const struct peer *self = &paths->peers[paths->rank];

	for (int rank = 0; rank < paths->world; rank++) {
		if (paths->queue_path == EPD_PATH_SOFT && paths->peers[rank].daemon != self->daemon)
			return fail(
				EPD_ERR_UNSUPPORTED,
				"ranks %d and %d use different daemons, which path soft cannot "
				"join; give each node a NIC ('epctl status' says why one is not "
				"used), or all ranks one EPD_SOCKET",
				paths->rank, rank);
		if (paths->forced == EPD_PATH_STORE && paths->peers[rank].node != self->node)
			return fail(
				EPD_ERR_UNSUPPORTED,
				"path store is forced, but rank %d is on another node; use auto",
				rank);
	}
	return 0;
}

static int map_heap(struct paths *paths, const struct memory *own_heap, const Wire__Heap *heap,
		    const struct packet *reply)
{
	struct device_export export = {.fd = heap->has_fd ? packet_fd(reply, heap->fd) : -1,
				       .length = heap->length,
				       .handle_size = heap->handle.len};
	struct memory *memory = &paths->peers[heap->rank].heap;

	if (own_heap->host)
		return memory_map_fd(memory, own_heap->platform, export.fd, 0, own_heap->length);
	if (export.handle_size)
		memcpy(export.handle, heap->handle.data, export.handle_size);
	return memory_import(memory, own_heap->platform, &export);
}

/* A heap that cannot be mapped is an error only if no queue may stand in. */
static int do_without_heap(struct paths *paths, const struct memory *own_heap, uint32_t rank,
			   int status, bool *noted)
{
	char what[64];

	if (paths->forced == EPD_PATH_STORE)
		return fail(status, "path store is forced, but rank %u's heap cannot be mapped: %s",
			    rank, failure_text());
	if (paths->queue_path == EPD_PATH_SOFT && !own_heap->host)
		return fail(status,
			    "rank %u's heap cannot be mapped (%s), and path soft cannot reach GPU "
			    "memory; use EPD_MEMORY_HOST",
			    rank, failure_text());
	if (*noted)
		return 0;
	*noted = true;
	snprintf(what, sizeof(what), "a queue, not store: rank %u's heap cannot be mapped", rank);
	return paths_note(paths, what, failure_text());
}

static int map_page_of_heaps(struct paths *paths, const struct memory *own_heap,
			     const struct packet *reply, struct exchange *mapped, bool *noted)
{
	const Wire__Heaps *heaps = reply->message->heaps;
	int status = 0;

	for (size_t i = 0; i < heaps->n_heaps && !status; i++) {
		const Wire__Heap *heap = heaps->heaps[i];

		if (heap->rank >= (uint32_t)paths->world ||
		    heap->handle.len > DEVICE_HANDLE_BYTES ||
		    paths->peers[heap->rank].heap.platform)
			return fail(EPD_ERR_PROTOCOL, "the daemon described a heap that cannot be");
		if (paths->peers[heap->rank].node != paths->peers[paths->rank].node)
			continue;
		status = map_heap(paths, own_heap, heap, reply);
		if (status)
			status = do_without_heap(paths, own_heap, heap->rank, status, noted);
		else
			exchange_add(mapped, (int)heap->rank);
	}
	return status;
}

/*
 * Sets the request to the next run of ranks that this rank's daemon has no other node in, as it may
 * with EPD_NODE. Returns false if no neighbour is left.
 */
static bool find_run(const struct paths *paths, Wire__GetHeaps *request)
{
	const struct peer *peers = paths->peers, *self = &peers[paths->rank];
	uint32_t world = (uint32_t)paths->world, end;

	while (request->first_rank < world && peers[request->first_rank].node != self->node)
		request->first_rank++;
	for (end = request->first_rank; end < world; end++)
		if (peers[end].daemon == self->daemon && peers[end].node != self->node)
			break;
	request->end_rank = end;
	return request->first_rank < world;
}

static int map_neighbours(struct paths *paths, const struct memory *own_heap,
			  struct exchange *mapped)
{
	Wire__GetHeaps request = WIRE__GET_HEAPS__INIT;
	bool noted = false;
	int status = 0;

	while (!status && find_run(paths, &request)) {
		struct packet reply;

		status = connection_call(paths->connection,
					 &PACKET_OF(GET_HEAPS, get_heaps, &request), -1,
					 WIRE__PACKET__BODY_HEAPS, &reply);
		if (status)
			break;
		status = map_page_of_heaps(paths, own_heap, &reply, mapped, &noted);
		request.first_rank = reply.message->heaps->next_rank;
		packet_release(&reply);
	}
	return status;
}

/*
 * A pair uses `store` only if it can both ways, so that both agree on whether they need queues.
 * `mapped` has an item from each rank that has mapped this rank's heap.
 */
static void assign_stores(struct paths *paths, const struct exchange *mapped)
{
	paths->peers[paths->rank].path = EPD_PATH_STORE;
	for (size_t i = 0; i < mapped->count; i++) {
		struct peer *peer = &paths->peers[*(const uint32_t *)exchange_item(mapped, i)];

		if (peer->heap.platform)
			peer->path = EPD_PATH_STORE;
	}
}

void paths_assign_queues(struct paths *paths, struct epd_report_page *report)
{
	for (int one = 0; one < paths->world; one++) {
		struct peer *peer = &paths->peers[one];

		if (peer->path != EPD_PATH_STORE) {
			peer->path = paths->queue_path;
			memory_release(&peer->heap);
		}
		shared_store(&EPD_REPORT_PEERS(report)[one].path, peer->path);
	}
}

/* Takes STEP_PATHS, which also tells each rank the pids by which it can watch its neighbours. */
static int agree_and_learn_pids(struct paths *paths, struct bootstrap *bootstrap, int status,
				bool lacks_heaps)
{
	uint64_t pid_namespace = process_pid_namespace();

	TRY(bootstrap_agree(bootstrap,
			    &(struct step_args){STEP_PATHS, status,
						.payload = {[PAYLOAD_PID] = (uint64_t)getpid(),
							    [PAYLOAD_PID_NAMESPACE] = pid_namespace,
							    [PAYLOAD_LACKS_HEAPS] = lacks_heaps}}));
	for (int rank = 0; pid_namespace && rank < paths->world; rank++) {
		const uint64_t *payload = bootstrap_payload(bootstrap, rank);

		if (paths->peers[rank].daemon == paths->peers[paths->rank].daemon &&
		    payload[PAYLOAD_PID_NAMESPACE] == pid_namespace)
			paths->peers[rank].pid = (pid_t)payload[PAYLOAD_PID];
	}
	return 0;
}

int paths_choose_stores(struct paths *paths, struct bootstrap *bootstrap, const struct memory *heap)
{
	bool maps = !is_forced_onto_queues(paths);
	struct exchange mapped;
	int status = exchange_init(&mapped, bootstrap, sizeof(uint32_t), (size_t)paths->world);

	if (!status)
		status = check_nodes(paths);
	if (!status && maps)
		status = map_neighbours(paths, heap, &mapped) ?: exchange_send(&mapped);
	status = agree_and_learn_pids(paths, bootstrap, status,
				      !maps || mapped.count + 1 < (size_t)paths->world);
	/* A GPU has no atomics on host memory. */
	paths->atomics_by_store = !status && !bootstrap_any(bootstrap, PAYLOAD_LACKS_HEAPS) &&
				  (!heap->platform->ops->is_gpu || !heap->host);
	if (!status && maps)
		status = bootstrap_agree(
			bootstrap, &(struct step_args){STEP_PATHS, exchange_receive(&mapped)});
	if (!status && maps)
		assign_stores(paths, &mapped);
	exchange_deinit(&mapped);
	return status;
}
