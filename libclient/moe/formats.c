#include "libclient/moe/formats.h"

#include <limits.h>

#include "libclient/moe/arguments.h"
#include "libclient/moe/geometry.h"

enum {
	ROW_MULTIPLE = 8, /* bytes: the narrowest access by which kernels move rows */
	WORD_BYTES = 4,
};

struct format {
	const char *name;
	uint32_t value_bits;
	uint32_t block; /* values that share a scale; 0 if the format makes no scales */
	uint32_t scale_bytes;
};

static const struct format formats[] = {
	[MOE_FORMAT_BF16] = {"EPD_MOE_BF16", 16, 0, 0},
	[MOE_FORMAT_FP8] = {"EPD_MOE_FP8", 8, EPD_MOE_SCALE_BLOCK, 4},
	[MOE_FORMAT_FP8_ROUNDED] = {"EPD_MOE_FP8_ROUNDED", 8, EPD_MOE_SCALE_BLOCK, 4},
	[MOE_FORMAT_FP8_UE8M0] = {"EPD_MOE_FP8_UE8M0", 8, EPD_MOE_SCALE_BLOCK, 1},
	[MOE_FORMAT_MXFP8] = {"EPD_MOE_MXFP8", 8, MOE_MXFP8_BLOCK, 1},
	[MOE_FORMAT_NVFP4] = {"EPD_MOE_NVFP4", 4, MOE_NVFP4_BLOCK, 1},
	[MOE_FORMAT_BITS4] = {"EPD_MOE_BITS4", 4, 0, 0},
	[MOE_FORMAT_BITS8] = {"EPD_MOE_BITS8", 8, 0, 0},
	[MOE_FORMAT_BITS16] = {"EPD_MOE_BITS16", 16, 0, 0},
	[MOE_FORMAT_BITS32] = {"EPD_MOE_BITS32", 32, 0, 0},
	/* At most: every block stays BF16, and still has its bounds. */
	[MOE_LOGFMT] = {"logfmt", 16, EPD_MOE_SCALE_BLOCK, 4},
	[MOE_WIRE_FP8] = {"EPD_MOE_WIRE_FP8", 8, 0, 0},
	[MOE_WIRE_FP8_BLOCKS] = {"EPD_MOE_WIRE_FP8_BLOCKS", 8, EPD_MOE_SCALE_BLOCK, 4},
	[MOE_WIRE_FP4_BLOCKS] = {"EPD_MOE_WIRE_FP4_BLOCKS", 4, EPD_MOE_SCALE_BLOCK, 4},
};

static uint32_t bytes_of_values(const struct format *format, uint32_t values)
{
	return values * format->value_bits / CHAR_BIT;
}

static uint32_t bytes_of_scales(const struct format *format, uint32_t values)
{
	return format->block ? (uint32_t)ceil_div(values, format->block) * format->scale_bytes : 0;
}

static int check_own_scales(uint32_t hidden, uint32_t count, uint32_t width)
{
	if (width != 1 && width != 2 && width != WORD_BYTES)
		return fail(EPD_ERR_INVALID, "scale_width is %u; it must be 1, 2 or 4", width);
	if (count > hidden)
		return fail(EPD_ERR_LIMIT, "scale_words is %u, more than the hidden size of %u",
			    count, hidden);
	return 0;
}

int moe_row_format_of(enum epd_moe_format format, uint32_t hidden, bool may_cast,
		      uint32_t scale_count, uint32_t scale_width, struct moe_row_format *row)
{
	const struct format *known;

	if ((unsigned)format > EPD_MOE_BITS32)
		return fail(EPD_ERR_INVALID, "format is %d, which is no epd_moe_format",
			    (int)format);
	known = &formats[format];
	TRY(moe_check_hidden(hidden));
	*row = (struct moe_row_format){.format = format,
				       .hidden = hidden,
				       .row_bytes = bytes_of_values(known, hidden),
				       .scale_count = scale_count,
				       .scale_width = scale_width ?: WORD_BYTES,
				       .casts = may_cast && known->block};
	row->scales_at = (uint32_t)round_up(row->row_bytes, UNIT_BYTES);
	if (known->block && !may_cast && format != EPD_MOE_FP8)
		return fail(EPD_ERR_INVALID, "format is %s, a cast, which only low latency makes",
			    known->name);
	if (row->row_bytes % ROW_MULTIPLE)
		return fail(EPD_ERR_INVALID, "hidden is %u; %s needs a multiple of %u", hidden,
			    known->name, ROW_MULTIPLE * CHAR_BIT / known->value_bits);
	TRY(check_own_scales(hidden, scale_count, row->scale_width));
	if (!row->casts)
		return 0;
	if (scale_count)
		return fail(EPD_ERR_INVALID,
			    "scale_words is %u, but %s is a cast, which makes its own scales",
			    scale_count, known->name);
	row->scale_count = (uint32_t)ceil_div(bytes_of_scales(known, hidden), WORD_BYTES);
	row->scale_width = WORD_BYTES;
	return 0;
}

int moe_wire_of(enum epd_moe_wire wire, bool logfmt, enum epd_moe_type type, uint32_t hidden,
		struct moe_wire *out)
{
	const struct format *known;
	uint32_t padded;

	if ((unsigned)wire > EPD_MOE_WIRE_FP4_BLOCKS)
		return fail(EPD_ERR_INVALID, "wire is %d, which is no epd_moe_wire", (int)wire);
	if ((unsigned)type > EPD_MOE_TYPE_FP32)
		return fail(EPD_ERR_INVALID, "type is %d, which is no epd_moe_type", (int)type);
	TRY(moe_check_hidden(hidden));
	if (wire == EPD_MOE_WIRE_EXACT && !logfmt) {
		*out = (struct moe_wire){MOE_FORMAT_BF16, hidden,
					 hidden * (type == EPD_MOE_TYPE_FP32 ? 4 : 2)};
		return 0;
	}
	known = &formats[MOE_LOGFMT + wire];
	if (logfmt && wire != EPD_MOE_WIRE_EXACT)
		return fail(EPD_ERR_INVALID, "logfmt and %s are both set; they exclude each other",
			    known->name);
	if (type != EPD_MOE_TYPE_BF16)
		return fail(EPD_ERR_INVALID, "%s encodes only BF16 rows, and type is %s",
			    known->name, type == EPD_MOE_TYPE_FP16 ? "FP16" : "FP32");
	padded = (uint32_t)round_up(hidden, logfmt ? EPD_MOE_SCALE_BLOCK : MOE_WIRE_MULTIPLE);
	*out = (struct moe_wire){MOE_LOGFMT + wire, hidden,
				 bytes_of_values(known, padded) + bytes_of_scales(known, hidden)};
	return 0;
}
