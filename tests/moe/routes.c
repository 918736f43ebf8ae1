/* Low latency's results depend on neither the route, the room in the buffer nor the structs' size.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/moe/buffer.h"
#include "tests/moe/ll.h"
#include "tests/rigs/data/random.h"

static struct scene scene_in_form(const struct rank *rank, size_t form)
{
	struct scene scene = scene_plain(rank->world, form);

	scene.shape = (struct epd_moe_shape){40, 3 * (uint32_t)rank->world, 6, 9};
	scene.inexact = true;
	return scene_laid_out(scene, ll_forms[form].layout, ll_forms[form].sums);
}

/* The first sums are kept in `first`, and all later ones must have their bits. */
static void compare_tickets(struct rank *rank, struct scene scene, void **first)
{
	const uint64_t ticket_ranks[] = {0, UINT64_MAX, BIT(0), BIT(1) | BIT(rank->world - 1)};

	for (size_t i = 0; i < COUNT_OF(ticket_ranks); i++) {
		struct ll ll = ll_new(rank, scene);

		ll_make(&ll, ll_dispatch, ticket_ranks[i] & BIT(rank->rank));
		ll_check_dispatch(&ll);
		ll_answer(&ll);
		ll_make(&ll, ll_combine, ticket_ranks[i] & BIT(rank->rank));
		ll_check_combine(&ll);
		if (!*first)
			*first = memcpy(zeroed(ll.sums.bytes, 1), ll.sums.host, ll.sums.bytes);
		EXPECT(rank, !memcmp(*first, ll.sums.host, ll.sums.bytes),
		       "the sums change with tickets on ranks 0x%jx and shrink %d",
		       (uintmax_t)ticket_ranks[i], rank->shrink);
		arenas_reset(rank);
	}
}

/* LogFMT is here because its reference is only a bound. */
static void compare_routes(struct rank *rank)
{
	void *firsts[LL_FORMS][2] = {0};

	for (int shrink = 0; shrink < 2; shrink++) {
		buffer_open(rank, (struct epd_moe_options){
					  .ll_blocks = 2, .shrink = shrink, .in_place_bytes = MIB});
		for (size_t form = 0; form < LL_FORMS; form++) {
			struct scene scene = scene_in_form(rank, form);

			compare_tickets(rank, scene, &firsts[form][0]);
			scene.in_place = true;
			compare_tickets(rank, scene, &firsts[form][0]);
			scene.in_place = scene.inexact = false;
			scene.logfmt = scene.below_one = true;
			compare_tickets(rank, scene, &firsts[form][1]);
		}
		buffer_close(rank);
	}
	for (size_t i = 0; i < 2UL * LL_FORMS; i++)
		free(firsts[i / 2][i % 2]);
}

CASE(every_route_gives_the_same_bits)
{
	ranks_play((struct setup){4}, compare_routes);
}

/* Every choice of every token is on rank 0, which then returns far more rows than it gets back. */
static void flood_rank_0(struct rank *rank)
{
	for (size_t i = 0; i < 2UL * LL_FORMS; i++) {
		struct scene scene = scene_in_form(rank, i / 2);

		scene.shape = (struct epd_moe_shape){72, 6 * (uint32_t)rank->world, 4, 40};
		scene.routing = ROUTING_SKEWED;
		scene.form = i;
		scene.wire = i % 4 == 1 ? EPD_MOE_WIRE_FP8_BLOCKS : EPD_MOE_WIRE_EXACT;
		CHECK_EQUAL(scene_route(&scene, rank->rank, 0).ranks, BIT(0));
		buffer_open(rank, buffer_options_for(rank, &scene, i % 3 == 2));
		for (int round = 0; round < 2; round++, scene.seed++, scene.form++)
			ll_round(rank, scene, 0);
		buffer_close(rank);
	}
}

CASE(one_rank_returns_all_rows_through_the_least_heap)
{
	ranks_play((struct setup){4, .arena = 2 * MIB}, flood_rank_0);
}

/* A decoded row has more digits than BF16, which it must keep in its node's sum. */
static void encode_each_form(struct rank *rank)
{
	buffer_open(rank, (struct epd_moe_options){.ll_blocks = 2});
	for (size_t form = 0; form < LL_FORMS; form++) {
		struct scene scene = scene_in_form(rank, form);

		scene.inexact = false;
		while (scene.wire < EPD_MOE_WIRE_FP4_BLOCKS) {
			scene.wire++;
			ll_round(rank, scene, 0);
		}
	}
	buffer_close(rank);
}

CASE(each_wire_format_is_exact_with_each_kind_of_sums)
{
	ranks_play((struct setup){4}, encode_each_form);
}

static void cut_to(void *args, size_t whole, size_t size)
{
	memset((char *)args + size, POISON, whole - size);
	memcpy(args, &size, sizeof(size));
}

/* Only the odd ranks' programs are that old. What follows their structs is rubbish. */
static void pass_short_structs(struct rank *rank)
{
	struct epd_moe_options options = {sizeof(options), MIB, .kernels = getenv("TEST_KERNELS"),
					  .ll_blocks = 2};

	if (rank->rank % 2)
		cut_to(&options, sizeof(options), offsetof(struct epd_moe_options, in_place_bytes));
	EXPECT_OK(rank, epd_moe_create(rank->job, &options, &rank->moe));
	CHECK(!epd_moe_in_place_rows(rank->moe));
	for (enum epd_moe_format format = 0; format <= EPD_MOE_FP8_UE8M0; format++) {
		struct scene scene = scene_plain(rank->world, format);
		struct ll ll, old;

		scene.layout = rank->rank % 2 ? EPD_MOE_DEFAULT_ROWS : EPD_MOE_PADDED;
		scene.format = format;
		scene.logfmt = format == EPD_MOE_FP8;
		scene.zero_copy = format == EPD_MOE_FP8_ROUNDED;
		old = ll = ll_new(rank, scene);
		if (rank->rank % 2) {
			cut_to(&old.dispatch, sizeof(old.dispatch),
			       offsetof(struct epd_moe_ll_dispatch_args, scales));
			cut_to(&old.combine, sizeof(old.combine),
			       offsetof(struct epd_moe_ll_combine_args, layout));
		}
		ll_make(&old, ll_dispatch, format & BIT(rank->rank));
		ll_check_dispatch(&ll);
		ll_answer(&ll);
		ll_make(&old, ll_combine, format & BIT(rank->rank));
		ll_check_combine(&ll);
		arenas_reset(rank);
	}
}

CASE(structs_of_the_first_release_still_work)
{
	/* The sizes and places that such programs have compiled in. */
	static_assert(offsetof(struct epd_moe_options, in_place_bytes) == 48, "options");
	static_assert(offsetof(struct epd_moe_ll_dispatch_args, scales) == 120, "dispatch");
	static_assert(offsetof(struct epd_moe_ll_combine_args, layout) == 96, "combine");
	ranks_play((struct setup){3}, pass_short_structs);
}
