/* What the kernel of probe_encodings.hip takes. */
#ifndef EPD_TESTS_MOE_PROBE_ENCODINGS_H
#define EPD_TESTS_MOE_PROBE_ENCODINGS_H

#include "libclient/moe/format_abi.h"

/* Casts each row into its slot if `cast.casts`, and otherwise encodes it there and decodes it. */
struct encode_args {
	struct moe_row_format cast;
	struct moe_wire wire;
	uint32_t count;
	uint32_t slot_bytes;
	const uint16_t *rows;
	const float *global_scale;
	char *slots;
	float *decoded;
	uint32_t *used; /* the bytes of each slot, as the encoder says */
	uint32_t *is_fnuz;
};

#endif
