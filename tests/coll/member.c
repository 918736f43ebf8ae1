#include "tests/coll/member.h"

#include <stdlib.h>

#include "tests/coll/probe_args.h"

struct epd_coll_options member_options(const struct rank *rank)
{
	return (struct epd_coll_options){
		sizeof(struct epd_coll_options),
		case_setting("TEST_BYTES", (uint64_t)rank->world * CRAMPED_LINK_BYTES),
		.kernels = getenv("TEST_KERNELS"),
		.blocks = rank_blocks(rank, (uint32_t)case_setting("TEST_BLOCKS", TEST_BLOCKS))};
}

struct member member_open(struct rank *rank, struct epd_coll_options options)
{
	struct member member = {rank};

	EXPECT_OK(rank, epd_coll_create(rank->job, &options, &member.coll));
	return member;
}

void member_add_overlap(struct member *member)
{
	struct epd_coll_options options = member_options(member->rank);

	EXPECT_OK(member->rank,
		  epd_overlap_create(member->rank->job, 0, &options, &member->overlap));
}

void member_add_probe(struct member *member)
{
	struct probe_args idle = {0};
	struct epd_library *library;

	CHECK_OK(epd_library_load(member->rank->job, getenv("TEST_PROBES"), &library));
	CHECK_OK(epd_kernel_find(library, "probe_alltoall", &member->probe));
	/* Loading a kernel, and its first launch, can wait for another rank's that spins. */
	idle.statuses = array_new(member->rank, "statuses", PLACE_PRIVATE, sizeof(int32_t)).device;
	CHECK_OK(epd_launch(member->rank->job, member->probe, 1, 1, &idle, sizeof(idle)));
	CHECK_OK(epd_sync(member->rank->job));
	rank_meet(member->rank);
}

/* Freeing a GPU's memory waits for the kernels of ranks that share it. */
void member_close(struct member *member)
{
	if (rank_on_gpu(member->rank))
		rank_meet(member->rank);
	CHECK_OK(epd_overlap_destroy(member->overlap));
	CHECK_OK(epd_coll_destroy(member->coll));
}
