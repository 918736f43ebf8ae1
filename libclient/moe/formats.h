/* The formats of MoE's rows: which exist, and the bytes that each takes. See docs/moe-formats.md.
 */
#ifndef EPD_CLIENT_MOE_FORMATS_H
#define EPD_CLIENT_MOE_FORMATS_H

#include "libclient/moe/format_abi.h"

/*
 * Without `may_cast`, EPD_MOE_FP8 is 8 bits as they are, and the other casts are refused.
 * `scale_count` and `scale_width` describe the caller's own scales; a width of 0 means 4.
 */
int moe_row_format_of(enum epd_moe_format format, uint32_t hidden, bool may_cast,
		      uint32_t scale_count, uint32_t scale_width, struct moe_row_format *row);

int moe_wire_of(enum epd_moe_wire wire, bool logfmt, enum epd_moe_type type, uint32_t hidden,
		struct moe_wire *out);

#endif
