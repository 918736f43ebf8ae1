/* Sets of contexts: their depth, their peers and their limits. */
#include "tests/client/jobs.h"

/* Creates a set from options that are good but for `change`. */
#define CHECK_REFUSED(change, status, cause, remedy)                                               \
	do {                                                                                       \
		struct epd_contexts_options options = epd_contexts_defaults();                     \
		struct epd_contexts *refused;                                                      \
                                                                                                   \
		(change);                                                                          \
		CHECK_EXPLAINS(epd_contexts_create(job, &options, &refused), status, cause,        \
			       remedy);                                                            \
	} while (0)

static struct epd_contexts *create(struct epd_job *job, struct epd_contexts_options options)
{
	struct epd_contexts *contexts;

	CHECK_OK(epd_contexts_create(job, &options, &contexts));
	return contexts;
}

static struct epd_job *join_on_queues(struct epd_join_options options)
{
	options.path = "soft";
	return join(options);
}

static void list_peers(struct epd_contexts_options *options, const int *peers, uint32_t count)
{
	options->peers = peers;
	options->n_peers = count;
}

CASE(a_depth_is_rounded_up_to_a_power_of_two)
{
	static const uint32_t depths[][2] = {
		{1, 2}, {3, 4}, {256, 256}, {257, 512}, {20000, 32768}};
	struct epd_contexts_options options = epd_contexts_defaults();
	struct epd_job *job = join_on_queues(alone());

	for (size_t i = 0; i < sizeof(depths) / sizeof(depths[0]); i++) {
		struct epd_view view;

		options.depth = depths[i][0];
		view = view_of(create(job, options));
		CHECK_EQUAL(view.depth, depths[i][1]);
		CHECK_EQUAL(pass_on(job, view, 7), 7);
	}
	CHECK_OK(epd_leave(job));
}

static void ask_for_many_deep_queues(struct epd_contexts_options *options)
{
	options->depth = EPD_MAX_DEPTH;
	options->explicit_contexts = 4096;
}

CASE(bad_options_for_contexts)
{
	struct epd_job *job = join_on_queues(alone());

	CHECK_REFUSED(options.depth = 0, EPD_ERR_INVALID, "not 0", "1 to 32768");
	CHECK_REFUSED(options.depth = EPD_MAX_DEPTH + 1, EPD_ERR_INVALID, "not 32769",
		      "1 to 32768");
	CHECK_REFUSED(options.block_contexts = 1025, EPD_ERR_LIMIT, "not 1025", "at most 1024");
	CHECK_REFUSED(options.explicit_contexts = UINT32_MAX, EPD_ERR_LIMIT, "65536", "use fewer");
	CHECK_REFUSED(ask_for_many_deep_queues(&options), EPD_ERR_LIMIT, "bytes of rings",
		      "a smaller depth");
	CHECK_REFUSED(options.n_peers = 1, EPD_ERR_INVALID, "n_peers is 1", "peers is NULL");
	CHECK_REFUSED(list_peers(&options, (int[]){1}, 1), EPD_ERR_INVALID, "rank 1", "0 to 0");
	CHECK_FAILS(epd_contexts_destroy(epd_job_contexts(job)), EPD_ERR_INVALID,
		    "until epd_leave");
	CHECK_EQUAL(pass_on(job, own_view(job), 7), 7);
	CHECK_OK(epd_leave(job));
}

static void talk_to_neighbours(struct epd_join_options joining)
{
	int rank = joining.rank, world = joining.world, opposite = (rank + 2) % world;
	int neighbours[] = {(rank + 1) % world, (rank + world - 1) % world};
	struct epd_contexts_options ring = epd_contexts_defaults();
	struct epd_job *job = join_on_queues(joining);
	struct epd_view view;

	CHECK_REFUSED(list_peers(&options, neighbours, 1), EPD_ERR_MISMATCH,
		      joining.rank ? "in its peer set" : "rank 0 has rank 1 in its peer set",
		      "list them in both");
	list_peers(&ring, neighbours, 2);
	view = view_of(create(job, ring));
	CHECK_EQUAL(pass_on(job, view, rank), neighbours[1]);
	CHECK(!view.queues[opposite].ring && !view.queues[rank].ring);
	CHECK_EQUAL(put(view, view.heap, view.heap, 1, opposite), EPD_ERR_INVALID);
	CHECK_EXPLAINS(epd_sync(job), EPD_ERR_INVALID, "not a peer", "a rank of its peer set");
	leave_together(job);
}

CASE(a_peer_set_has_queues_to_its_members_only)
{
	ranks_as_threads(4, talk_to_neighbours);
}

static void use_every_id(struct epd_join_options joining)
{
	struct epd_job *job = join_on_queues(joining);
	struct epd_contexts *sets[EPD_MAX_SETS - 1];
	int rank = joining.rank;

	for (int i = 0; i < EPD_MAX_SETS - 1; i++)
		sets[i] = create(job, epd_contexts_defaults());
	CHECK_OK(epd_contexts_destroy(sets[rank]));
	CHECK_REFUSED((void)options, EPD_ERR_LIMIT, "at most 32 sets", "destroy one on all ranks");
	CHECK_OK(epd_contexts_destroy(sets[1 - rank]));
	for (int i = 0; i < 2; i++)
		CHECK_EQUAL(pass_on(job, view_of(create(job, epd_contexts_defaults())), rank),
			    1 - rank);
	leave_together(job);
}

CASE(an_id_is_reused_once_it_is_free_on_every_rank)
{
	ranks_as_threads(2, use_every_id);
}

/* The most queues that a set may have. Their numbers do not fit in a packet. */
static void use_a_big_set(struct epd_join_options joining)
{
	struct epd_contexts_options options = epd_contexts_defaults();
	struct epd_job *job = join_on_queues(joining);
	struct epd_view last;

	options.depth = 2;
	options.block_contexts = EPD_MAX_BLOCK_CONTEXTS;
	options.explicit_contexts = EPD_MAX_SET_QUEUES / 2 - 1 - options.block_contexts;
	last = explicit_context(view_of(create(job, options)), options.explicit_contexts - 1);
	CHECK_EQUAL(pass_on(job, last, joining.rank), 1 - joining.rank);
	leave_together(job);
}

CASE(a_big_set_spills_its_messages_into_memfds)
{
	ranks_as_threads(2, use_a_big_set);
}
