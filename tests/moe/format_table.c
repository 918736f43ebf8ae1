/* The sizes that libepd's table gives each format, and what it refuses. */
#include <string.h>

#include "libclient/moe/formats.h"
#include "proto/util/failure.h"
#include "tests/rigs/data/random.h"
#include "tests/support/case.h"

/* The table is linked into this program, and so does not set epd_last_error(). */
#define CHECK_REFUSED(call, words) CHECK((call) < 0 && strstr(failure_text(), words))

enum {
	HIDDEN = 7168
};

CASE(each_format_has_its_size)
{
	/* By epd_moe_format: a row's bytes, and its words of scales. Then by epd_moe_wire. */
	const uint32_t rows[][2] = {{14336, 0},	 {7168, 56}, {7168, 56}, {7168, 14}, {7168, 56},
				    {3584, 112}, {3584, 0},  {7168, 0},	 {14336, 0}, {28672, 0}};
	const uint32_t wires[] = {14336, 7168, 7168 + 224, 3584 + 224};
	struct moe_row_format row;
	struct moe_wire wire;

	for (uint32_t format = 0; format < COUNT_OF(rows); format++) {
		CHECK_OK(moe_row_format_of(format, HIDDEN, true, 0, 0, &row));
		CHECK_EQUAL(row.row_bytes, rows[format][0]);
		CHECK_EQUAL(row.scale_count, rows[format][1]);
		CHECK_EQUAL(row.casts, rows[format][1] != 0);
	}
	CHECK_OK(moe_row_format_of(EPD_MOE_FP8, 24, false, 3, 2, &row));
	CHECK(!row.casts && row.scales_at == 32 && row.scale_count == 3 && row.scale_width == 2);
	for (uint32_t format = 0; format < COUNT_OF(wires); format++) {
		CHECK_OK(moe_wire_of(format, false, EPD_MOE_TYPE_BF16, HIDDEN, &wire));
		CHECK_EQUAL(wire.most_bytes, wires[format]);
	}
	CHECK_OK(moe_wire_of(EPD_MOE_WIRE_EXACT, false, EPD_MOE_TYPE_FP32, HIDDEN, &wire));
	CHECK_EQUAL(wire.most_bytes, 28672);
}

CASE(a_format_that_cannot_be_had_is_refused_by_name)
{
	struct moe_row_format row;
	struct moe_wire wire;

	CHECK_REFUSED(moe_row_format_of(EPD_MOE_MXFP8, 32, false, 0, 0, &row), "MXFP8, a cast");
	CHECK_REFUSED(moe_row_format_of(EPD_MOE_NVFP4, 24, true, 0, 0, &row), "multiple of 16");
	CHECK_REFUSED(moe_row_format_of(EPD_MOE_BITS4, 24, false, 0, 0, &row), "multiple of 16");
	CHECK_REFUSED(moe_row_format_of(EPD_MOE_FP8, 16, true, 1, 0, &row), "its own scales");
	CHECK_REFUSED(moe_row_format_of(EPD_MOE_BITS8, 16, true, 1, 3, &row), "scale_width is 3");
	CHECK_REFUSED(moe_row_format_of(EPD_MOE_BITS8, 16, true, 17, 1, &row), "scale_words is 17");
	CHECK_REFUSED(moe_wire_of(EPD_MOE_WIRE_FP8, true, 0, 16, &wire), "exclude each other");
	CHECK_REFUSED(moe_wire_of(0, true, EPD_MOE_TYPE_FP16, 16, &wire),
		      "logfmt encodes only BF16");
	/* NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange) */
	CHECK_REFUSED(moe_row_format_of(EPD_MOE_BITS32 + 1, 16, true, 0, 0, &row), "format is 10");
	CHECK_REFUSED(moe_wire_of(EPD_MOE_WIRE_FP4_BLOCKS + 1, false, 0, 16, &wire), "wire is 4");
	CHECK_REFUSED(moe_wire_of(0, false, EPD_MOE_TYPE_FP32 + 1, 16, &wire), "type is 3");
	/* NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange) */
}
