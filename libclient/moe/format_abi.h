/* The size of a row and its scales in each format, for libepd and the kernels alike. */
#ifndef EPD_CLIENT_MOE_FORMAT_ABI_H
#define EPD_CLIENT_MOE_FORMAT_ABI_H

#include "libclient/moe/kernel_abi.h"

enum {
	MOE_MXFP8_BLOCK = 32, /* values that share a scale */
	MOE_NVFP4_BLOCK = 16,
	MOE_WIRE_MULTIPLE = 16, /* a lossy row is padded to so many values, which a lane encodes */
};

/* A dispatch's row in a token slot: its values, and from `scales_at` its scales with no gaps. */
struct moe_row_format {
	uint32_t format; /* an epd_moe_format */
	uint32_t hidden;
	uint32_t row_bytes;
	uint32_t scales_at;
	uint32_t scale_count;
	uint32_t scale_width; /* 4 for a cast, which packs narrower scales into words */
	uint32_t casts;
};

/* A combine's row in a slot. */
struct moe_wire {
	uint32_t format; /* a moe_wire_format from MOE_LOGFMT on; MOE_FORMAT_BF16 if it is exact */
	uint32_t hidden;
	uint32_t most_bytes;
};

#endif
