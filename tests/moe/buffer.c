#include "tests/moe/buffer.h"

#include <stdlib.h>
#include <sys/param.h>

#include "tests/moe/ll.h"

enum {
	FENCE_BYTES = 4096
};

uint64_t buffer_ht_bytes(const struct scene *scene, int nodes, bool shrink)
{
	uint32_t world = (uint32_t)scene->world;
	uint64_t bytes;

	CHECK_OK(epd_moe_ht_bytes(&scene->shape, world, howmany(world, (uint32_t)nodes),
				  scene->blocks, shrink, &bytes));
	return MIN(bytes, case_setting("TEST_BUFFER_MIB", 4) * MIB);
}

uint64_t buffer_ll_bytes(const struct rank *rank, const struct scene *scene, bool shrink)
{
	uint32_t members[MAX_WORLD] = {0};
	uint64_t bytes = 0;

	for (int peer = 0; peer < rank->world; peer++)
		members[rank_node_of(rank, peer)]++;
	for (int node = 0; node < rank_nodes(rank); node++)
		bytes = MAX(bytes, ll_heap_bytes(scene, members[node], shrink));
	return bytes;
}

struct epd_moe_options buffer_options_for(const struct rank *rank, const struct scene *scene,
					  bool shrink)
{
	return (struct epd_moe_options){.bytes = buffer_ll_bytes(rank, scene, shrink),
					.ll_blocks = 2,
					.shrink = shrink,
					.in_place_bytes =
						scene->in_place ? ll_arena_bytes(scene) : 0};
}

int buffer_try_open(struct rank *rank, struct epd_moe_options options)
{
	int status;

	options.size = sizeof(options);
	options.kernels = getenv("TEST_KERNELS");
	options.bytes = options.bytes ?: 2 * MIB;
	options.ll_blocks = rank_blocks(rank, options.ll_blocks);
	options.by_node |= !options.shrink && case_setting("TEST_BY_NODE", 0);
	rank_meet(rank);
	status = epd_moe_create(rank->job, &options, &rank->moe);
	if (status)
		return status;
	rank->shrink = options.shrink;
	rank->by_node = options.by_node;
	rank->arenas[PLACE_IN_PLACE].device = epd_moe_in_place_rows(rank->moe);
	CHECK(!rank->arenas[PLACE_IN_PLACE].device == !options.in_place_bytes);
	CHECK_OK(epd_alloc(rank->job, FENCE_BYTES, (void **)&rank->fence));
	CHECK_EQUAL(epd_moe_nodes(rank->moe), rank_nodes(rank));
	if (getenv("TEST_FNUZ"))
		CHECK_EQUAL(epd_moe_fp8_is_fnuz(rank->moe), case_setting("TEST_FNUZ", 0));
	return 0;
}

void buffer_open(struct rank *rank, struct epd_moe_options options)
{
	EXPECT_OK(rank, buffer_try_open(rank, options));
}

void buffer_close(struct rank *rank)
{
	char fence[FENCE_BYTES];

	/* On a GPU, freeing memory can wait for another rank's kernel. */
	if (rank_on_gpu(rank))
		rank_meet(rank);
	arena_reset(rank, PLACE_IN_PLACE);
	EXPECT_OK(rank, epd_moe_destroy(rank->moe));
	CHECK_OK(epd_copy(rank->job, fence, rank->fence, sizeof(fence)));
	EXPECT(rank, is_filled(fence, sizeof(fence), 0), "a write past the buffer");
	CHECK_OK(epd_free(rank->job, rank->fence));
	rank->moe = NULL;
}

void buffer_check_masks(struct rank *rank, uint64_t due)
{
	struct array array = array_new(rank, "masks", PLACE_PRIVATE, rank->world * sizeof(int32_t));
	const int32_t *masks;

	EXPECT_OK(rank, epd_moe_mask_get(rank->moe, array.device, rank->stream));
	EXPECT(rank, epd_sync(rank->job) != EPD_ERR_TIMEOUT, "an innocent rank is late: %s",
	       epd_last_error());
	EXPECT_OK(rank, epd_fault_get(rank->job, NULL));
	masks = array_fetch(rank, &array);
	for (int peer = 0; peer < rank->world; peer++) {
		EXPECT(rank, masks[peer] != 1 || due & BIT(peer),
		       "rank %d is masked, though innocent", peer);
		EXPECT(rank, masks[peer] == (int32_t)(due >> peer & 1), "rank %d's mask is %d",
		       peer, masks[peer]);
		CHECK_EQUAL(buffer_mask_of(rank, peer).is_masked, masks[peer]);
	}
}

struct epd_moe_mask buffer_mask_of(struct rank *rank, int peer)
{
	struct epd_moe_mask masks[MAX_WORLD];

	CHECK_OK(epd_moe_mask_history(rank->moe, masks));
	return masks[peer];
}
