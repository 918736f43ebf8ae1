/* The numbers that MoE kernels put in fault records, and the messages for those records. */
#ifndef EPD_PROTO_DESCRIBE_MOE_H
#define EPD_PROTO_DESCRIBE_MOE_H

#include <epd/proto/layout.h>

/* The kinds of call. */
enum moe_kind {
	MOE_REFUSED, /* the rank's arguments were bad; it only keeps the others from waiting */
	MOE_LL_DISPATCH,
	MOE_LL_COMBINE,
	MOE_HT_PLAN,
	MOE_HT_DISPATCH,
	MOE_HT_COMBINE,
};

/*
 * The parameters on which all ranks of a call must agree. A mismatch's record has one as `place`.
 */
enum moe_param {
	MOE_PARAM_KIND,
	MOE_PARAM_HIDDEN,
	MOE_PARAM_EXPERTS,
	MOE_PARAM_TOPK,
	MOE_PARAM_FORMAT,
	MOE_PARAM_TOKEN_CAP,
	MOE_PARAM_SCALE_WORDS,
	MOE_PARAM_BLOCKS,
	MOE_PARAM_OPTIONS,    /* MOE_OPTION_BITS for each moe_option */
	MOE_PARAM_ROUTING_ID, /* of the handle or plan; only kernels know it */
	MOE_PARAMS,
};

/* The parameters that have few values. Each is the public one, with its default resolved. */
enum moe_option {
	MOE_OPTION_LAYOUT,
	MOE_OPTION_SUMS,
	MOE_OPTION_TYPE,
	MOE_OPTION_SCALE_WIDTH,
	MOE_OPTION_WEIGHTS,
	MOE_OPTION_IN_PLACE,
	MOE_OPTIONS,
};

#define MOE_OPTION_BITS 4
#define MOE_OPTION_IN(options, option)                                                             \
	((options) >> MOE_OPTION_BITS * (option) & ((1U << MOE_OPTION_BITS) - 1))

/* The values of enum epd_moe_format, and then the encodings that only combine sends. */
enum moe_wire_format {
	MOE_FORMAT_BF16,
	MOE_FORMAT_FP8,
	MOE_FORMAT_FP8_ROUNDED,
	MOE_FORMAT_FP8_UE8M0,
	MOE_FORMAT_MXFP8,
	MOE_FORMAT_NVFP4,
	MOE_FORMAT_BITS4,
	MOE_FORMAT_BITS8,
	MOE_FORMAT_BITS16,
	MOE_FORMAT_BITS32,
	MOE_LOGFMT,
	MOE_WIRE_FP8, /* MOE_LOGFMT + an epd_moe_wire */
	MOE_WIRE_FP8_BLOCKS,
	MOE_WIRE_FP4_BLOCKS,
};

enum {
	N_MASK_CAUSES = EPD_MASK_GIVEN_UP + 1
};

/* For JSON and metrics; and for people, to follow "it has masked rank 3, ". */
const char *mask_cause_name(uint64_t cause);
const char *mask_cause_words(uint64_t cause);

void describe_moe_fault(const struct epd_record *record, char *text, size_t size);

#endif
