/* The heap and the handles that calls ask for. */
#include <sys/param.h>

#include "tests/moe/ll.h"
#include "tests/rigs/data/random.h"

static const struct epd_moe_shape decode = {7168, 256, 8, 128};

static void check_heap(uint32_t ranks, bool shrink, uint64_t most)
{
	uint64_t bytes;

	CHECK_OK(epd_moe_ll_bytes(&decode, ranks, shrink, &bytes));
	if (bytes > most)
		case_fail(__FILE__, __LINE__, "%u ranks need %.1f MiB", ranks, (double)bytes / MIB);
}

/* What a direct exchange takes, with a row for each rank out and for each expert back. */
static const struct {
	uint32_t ranks;
	uint64_t bytes;
	uint64_t shrink_bytes; /* as the manual says */
} ceilings[] = {{8, 89541632, 257 * MIB}, {64, 241360896, 925 * MIB}, {256, 948142080, 924 * MIB}};

static uint64_t decode_bytes(uint32_t ranks, bool shrink, enum epd_moe_rows layout,
			     enum epd_moe_sums sums)
{
	struct epd_moe_ll_dispatch_args dispatch = {sizeof(dispatch), decode, .format = EPD_MOE_FP8,
						    .layout = layout,
						    .has_weights = layout != EPD_MOE_PADDED};
	struct epd_moe_ll_combine_args combine = {sizeof(combine), decode, .layout = layout,
						  .sums = sums};
	uint64_t bytes, alone[2];

	CHECK_OK(epd_moe_ll_bytes_for(&dispatch, &combine, ranks, 8, shrink, &bytes));
	CHECK_OK(epd_moe_ll_bytes_for(&dispatch, NULL, ranks, 8, shrink, &alone[0]));
	CHECK_OK(epd_moe_ll_bytes_for(NULL, &combine, ranks, 8, shrink, &alone[1]));
	CHECK_EQUAL(bytes, MAX(alone[0], alone[1]));
	return bytes;
}

CASE(no_layout_needs_more_heap_than_a_direct_exchange)
{
	for (size_t i = 0; i < 2 * COUNT_OF(ceilings); i++) {
		bool shrink = i % 2;
		uint64_t most = shrink ? ceilings[i / 2].shrink_bytes : ceilings[i / 2].bytes;
		uint32_t ranks = ceilings[i / 2].ranks;

		check_heap(ranks, shrink, most);
		for (size_t form = 0; form < LL_FORMS; form++) {
			uint64_t bytes = decode_bytes(ranks, shrink, ll_forms[form].layout,
						      ll_forms[form].sums);

			if (bytes > most)
				case_fail(__FILE__, __LINE__,
					  "form %zu needs %ju bytes at %u ranks with shrink %d, "
					  "over %ju",
					  form, (uintmax_t)bytes, ranks, shrink, (uintmax_t)most);
		}
	}
}

static uint32_t most_rows(const struct epd_moe_shape *shape, uint32_t ranks,
			  enum epd_moe_rows layout, uint32_t alignment)
{
	uint32_t rows;

	CHECK_OK(epd_moe_ll_most_rows(shape, ranks, layout, alignment, &rows));
	return rows;
}

/* Grouped: R * M * min(K, L) + (A - 1) * L, rounded up to A, as DeepEP's callers expect. */
CASE(the_most_rows_hold_any_routing)
{
	CHECK_EQUAL(most_rows(&decode, 8, EPD_MOE_PADDED, 0), 32768);
	CHECK_EQUAL(most_rows(&decode, 8, EPD_MOE_PLAIN, 128), 1024);
	CHECK_EQUAL(most_rows(&decode, 8, EPD_MOE_GROUPED, 0), 8192);
	CHECK_EQUAL(most_rows(&decode, 8, EPD_MOE_GROUPED, 128), 12288);
	CHECK_EQUAL(most_rows(&decode, 64, EPD_MOE_GROUPED, 3), 32778);
}

CASE(sizes_do_not_overflow)
{
	const struct epd_moe_shape most = {EPD_MOE_MAX_HIDDEN, EPD_MOE_MAX_EXPERTS,
					   EPD_MOE_MAX_TOPK, 1024};
	uint64_t bytes;

	CHECK_OK(epd_moe_ll_bytes(&most, EPD_MOE_MAX_RANKS, false, &bytes));
	CHECK(bytes >= 2ULL * EPD_MOE_MAX_RANKS * most.token_cap * most.hidden);
	CHECK_OK(epd_moe_ht_plan_bytes(EPD_MOE_MAX_TOKENS, EPD_MOE_MAX_RANKS, &bytes));
	CHECK(bytes > UINT32_MAX);
}

CASE(sizes_refuse_what_cannot_be)
{
	const struct epd_moe_shape odd = {7172, 256, 8, 128};
	uint64_t bytes;

	CHECK_FAILS(epd_moe_ll_bytes(&odd, 8, false, &bytes), EPD_ERR_INVALID, "7172");
	CHECK_FAILS(epd_moe_ll_bytes(NULL, 8, false, &bytes), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_moe_ll_bytes(&decode, 8, false, NULL), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_moe_ll_bytes(&decode, 0, false, &bytes), EPD_ERR_INVALID, "rank");
	CHECK_FAILS(epd_moe_ll_handle_bytes(&odd, 8, &bytes), EPD_ERR_INVALID, "7172");
	CHECK_FAILS(epd_moe_ll_handle_bytes(&decode, 2049, &bytes), EPD_ERR_LIMIT, "2049");
	CHECK_FAILS(epd_moe_ll_handle_choices(&decode, 8, NULL), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_moe_ht_bytes(&odd, 8, 8, 20, false, &bytes), EPD_ERR_INVALID, "7172");
	CHECK_FAILS(epd_moe_ht_bytes(&decode, 8, 8, 321, false, &bytes), EPD_ERR_LIMIT, "321");
	CHECK_FAILS(epd_moe_ht_bytes(&decode, 8, 0, 20, false, &bytes), EPD_ERR_INVALID, "node");
	CHECK_FAILS(epd_moe_ht_plan_bytes(1000001, 8, &bytes), EPD_ERR_LIMIT, "1000001");
}

CASE(the_heaps_size_refuses_what_cannot_be)
{
	struct epd_moe_options options = {sizeof(options), MIB};
	uint64_t bytes;

	CHECK_FAILS(epd_moe_heap_bytes(NULL, 8, &bytes), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_moe_heap_bytes(&options, 8, NULL), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_moe_heap_bytes(&options, 0, &bytes), EPD_ERR_INVALID, "rank");
	CHECK_FAILS(epd_moe_heap_bytes(&options, 2048, &bytes), EPD_ERR_INVALID, "too small");
	options.in_place_bytes = UINT64_MAX;
	CHECK_FAILS(epd_moe_heap_bytes(&options, 8, &bytes), EPD_ERR_LIMIT, "no heap");
}

CASE(sizes_of_layouts_refuse_what_cannot_be)
{
	const struct epd_moe_shape longest = {8, EPD_MOE_MAX_EXPERTS, 2, EPD_MOE_MAX_TOKENS};
	struct epd_moe_ll_dispatch_args dispatch = {sizeof(dispatch), decode};
	struct epd_moe_ll_combine_args combine = {sizeof(combine), decode, .logfmt = true,
						  .type = EPD_MOE_TYPE_FP32};
	uint64_t bytes;
	uint32_t rows;

	CHECK_FAILS(epd_moe_ll_bytes_for(&dispatch, NULL, 8, 8, false, NULL), EPD_ERR_INVALID,
		    "NULL");
	CHECK_FAILS(epd_moe_ll_bytes_for(&dispatch, NULL, 0, 8, false, &bytes), EPD_ERR_INVALID,
		    "rank");
	CHECK_FAILS(epd_moe_ll_bytes_for(&dispatch, NULL, 8, 0, false, &bytes), EPD_ERR_INVALID,
		    "node");
	CHECK_FAILS(epd_moe_ll_bytes_for(&dispatch, &combine, 8, 8, false, &bytes), EPD_ERR_INVALID,
		    "type");
	dispatch.size = 8;
	CHECK_FAILS(epd_moe_ll_bytes_for(&dispatch, NULL, 8, 8, false, &bytes), EPD_ERR_INVALID,
		    "size");
	CHECK_FAILS(epd_moe_ll_most_rows(NULL, 8, EPD_MOE_PLAIN, 1, &rows), EPD_ERR_INVALID,
		    "NULL");
	CHECK_FAILS(epd_moe_ll_most_rows(&decode, 8, EPD_MOE_PLAIN, 1, NULL), EPD_ERR_INVALID,
		    "NULL");
	CHECK_FAILS(epd_moe_ll_most_rows(&longest, 2047, EPD_MOE_GROUPED, 1, &rows), EPD_ERR_LIMIT,
		    "rows");
	CHECK_FAILS(epd_moe_ll_bytes_for(NULL, NULL, 8, 8, false, &bytes), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_moe_ll_most_rows(&decode, 8, EPD_MOE_GROUPED, UINT32_MAX, &rows),
		    EPD_ERR_LIMIT, "");
}
