/*
 * A signal that is queued for a lost peer must never be sent with its value. These cases reach into
 * the buffer, which on the CPU is host memory, to fix an order that calls alone leave to chance.
 */
#include <stdlib.h>

#include "libclient/moe/buffer.h"
#include "proto/util/clock.h"
#include "tests/moe/probe_args.h"
#include "tests/moe/victim.h"

enum {
	WORLD = 2,
	SHORT_DEPTH = 16,
};

static void set_mask(struct rank *rank, bool masked)
{
	EXPECT_OK(rank,
		  epd_moe_mask_set(rank->moe, 1, masked, rank->stream) ?: epd_sync(rank->job));
}

static void post_on(struct rank *rank, struct epd_view view, bool flushes)
{
	struct put_args args = {view, (uint64_t *)rank->moe->buffer.halves, 1, flushes};
	const struct epd_kernel *put;
	struct epd_library *library;

	CHECK(args.view.queues);
	EXPECT_OK(rank, epd_library_load(rank->job, getenv("TEST_PROBES"), &library)
				?: epd_kernel_find(library, "put", &put)
				?: epd_launch_on(rank->job, rank->stream, put, 1, 1, &args, sizeof(args)));
}

static void unmask_behind_a_stall(struct rank *rank)
{
	buffer_open(rank,
		    (struct epd_moe_options){.timeout_ns = short_deadline_ns(), .shrink = true});
	rank_meet(rank);
	if (rank->rank == 0) {
		set_mask(rank, true);
		post_on(rank, rank->moe->buffer.view, true);
		daemon_stall();
		post_on(rank, rank->moe->buffer.state->second_view, false);
		set_mask(rank, false);
		buffer_check_masks(rank, BIT(1));
		daemon_resume();
		while (buffer_mask_of(rank, 1).is_masked)
			set_mask(rank, false);
	}
	rank_meet(rank);
}

CASE(a_rank_stays_masked_until_its_second_qp_is_empty)
{
	ranks_play((struct setup){WORLD}, unmask_behind_a_stall);
}

/* The queue's counters do not start at 0, so only their difference shows a full ring. */
static bool waits_for_room(const struct epd_queue *queue)
{
	uint64_t reserved = __atomic_load_n(&queue->reserved, __ATOMIC_ACQUIRE);

	return reserved > __atomic_load_n(&queue->completed, __ATOMIC_RELAXED) + SHORT_DEPTH;
}

/* The peer is lost, as by another block, while the poster waits for room in front of its signal. */
static void lose_behind_the_poster(struct rank *rank)
{
	static const struct moe_buffer *buffer; /* of rank 0 */
	struct epd_contexts_options options = epd_contexts_defaults();
	struct scene scene = scene_plain(rank->world, 1);
	struct epd_contexts *contexts;
	uint64_t ticket;
	struct ll ll;

	options.depth = SHORT_DEPTH;
	scene.load = LOAD_FULL;
	scene.shape.token_cap = 8 * SHORT_DEPTH;
	EXPECT_OK(rank, epd_contexts_create(rank->job, &options, &contexts));
	buffer_open(rank, (struct epd_moe_options){.bytes = buffer_ll_bytes(rank, &scene, true),
						   .contexts = contexts,
						   .shrink = true});
	ll = ll_new(rank, scene);
	rank_meet(rank);
	if (rank->rank == 0) {
		buffer = &rank->moe->buffer;
		daemon_stall();
	}
	rank_meet(rank);
	if (rank->rank == 0) {
		uint64_t first = buffer->view.queues[1].reserved;

		EXPECT_OK(rank, ll_dispatch(&ll, &ticket) ?: epd_sync(rank->job));
		/* The first two rings' worth can be reserved before the loss. */
		CHECK(buffer->view.queues[1].reserved - first > 2 * (uint64_t)SHORT_DEPTH);
		for (size_t half = 0; half < MOE_HALVES; half++)
			CHECK_EQUAL(buffer->mailboxes[1].signal_sources[MOE_ON_FIRST_QP][half], 0);
	} else {
		CHECK(buffer);
		while (!waits_for_room(&buffer->view.queues[1]))
			clock_sleep(NS_PER_MS);
		__atomic_store_n(&buffer->peers[1].lost,
				 (uint32_t)EPD_ERR_PEER_DEAD | MOE_LOST_IS_MASK, __ATOMIC_RELAXED);
		daemon_resume();
	}
	rank_meet(rank);
}

CASE(a_poster_revokes_the_signal_that_it_has_set_after_a_loss)
{
	ranks_play((struct setup){WORLD}, lose_behind_the_poster);
}
