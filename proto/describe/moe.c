#include "proto/describe/moe.h"

#include <stdio.h>

#define NAME_IN(names, number)                                                                     \
	((number) < sizeof(names) / sizeof((names)[0]) ? (names)[number] : "unknown")

const char *mask_cause_name(uint64_t cause)
{
	static const char *const names[] = {"none", "by_program", "dead", "late", "given_up"};

	return NAME_IN(names, cause);
}

const char *mask_cause_words(uint64_t cause)
{
	static const char *const words[] = {
		[EPD_MASK_NONE] = "for no reason",
		[EPD_MASK_BY_PROGRAM] = "as the program asked",
		[EPD_MASK_DEAD] = "which has gone or cannot be reached",
		[EPD_MASK_LATE] = "which was past the deadline",
		[EPD_MASK_GIVEN_UP] = "which had masked this rank for being late",
	};

	return NAME_IN(words, cause);
}

/* Names the first option that differs. */
static void describe_option(const struct epd_record *record, char *text, size_t size)
{
	static const struct {
		const char *name;
		const char *values[1 << MOE_OPTION_BITS];
	} options[MOE_OPTIONS] = {
		[MOE_OPTION_LAYOUT] = {"the layout", {"unset", "padded", "plain", "grouped"}},
		[MOE_OPTION_SUMS] = {"`sums`", {"the default", "none", "by rank", "by node"}},
		[MOE_OPTION_TYPE] = {"the type", {"BF16", "FP16", "FP32"}},
		[MOE_OPTION_SCALE_WIDTH] = {"the scales' width", {"0", "1", "2", "3", "4"}},
		[MOE_OPTION_WEIGHTS] = {"`has_weights`", {"off", "on"}},
		[MOE_OPTION_IN_PLACE] = {"`in_place`", {"off", "on"}},
	};
	uint32_t option = 0;

	while (option + 1 < MOE_OPTIONS && !MOE_OPTION_IN(record->wanted ^ record->found, option))
		option++;
	snprintf(text, size,
		 "in a MoE call, %s is %s on rank %d and %s on this rank; make them the same",
		 options[option].name,
		 options[option].values[MOE_OPTION_IN(record->found, option)] ?: "unknown",
		 (int)record->peer,
		 options[option].values[MOE_OPTION_IN(record->wanted, option)] ?: "unknown");
}

static void describe_param(const struct epd_record *record, char *text, size_t size)
{
	static const char *const kinds[] = {
		[MOE_REFUSED] = "a call with bad arguments",
		[MOE_LL_DISPATCH] = "a low-latency dispatch",
		[MOE_LL_COMBINE] = "a low-latency combine",
		[MOE_HT_PLAN] = "a high-throughput plan",
		[MOE_HT_DISPATCH] = "a high-throughput dispatch",
		[MOE_HT_COMBINE] = "a high-throughput combine",
	};
	static const char *const formats[] = {
		[MOE_FORMAT_BF16] = "BF16",
		[MOE_FORMAT_FP8] = "FP8",
		[MOE_FORMAT_FP8_ROUNDED] = "FP8 with rounded scales",
		[MOE_FORMAT_FP8_UE8M0] = "FP8 with UE8M0 scales",
		[MOE_FORMAT_MXFP8] = "MXFP8",
		[MOE_FORMAT_NVFP4] = "NVFP4",
		[MOE_FORMAT_BITS4] = "values of 4 bits",
		[MOE_FORMAT_BITS8] = "values of 8 bits",
		[MOE_FORMAT_BITS16] = "values of 16 bits",
		[MOE_FORMAT_BITS32] = "values of 32 bits",
		[MOE_LOGFMT] = "LogFMT",
		[MOE_WIRE_FP8] = "FP8 with no scales",
		[MOE_WIRE_FP8_BLOCKS] = "FP8 in blocks",
		[MOE_WIRE_FP4_BLOCKS] = "FP4 in blocks",
	};
	static const char *const params[] = {
		[MOE_PARAM_HIDDEN] = "the hidden size",
		[MOE_PARAM_EXPERTS] = "the number of experts",
		[MOE_PARAM_TOPK] = "top-k",
		[MOE_PARAM_FORMAT] = "the format",
		[MOE_PARAM_TOKEN_CAP] = "the token cap",
		[MOE_PARAM_SCALE_WORDS] = "the scale words",
		[MOE_PARAM_BLOCKS] = "the number of blocks",
	};
	uintmax_t ours = record->wanted, theirs = record->found;
	int peer = (int)record->peer;

	if (record->place == MOE_PARAM_KIND && theirs == MOE_REFUSED)
		snprintf(text, size,
			 "rank %d refused its arguments to this MoE call, failed in the call "
			 "before, "
			 "or had this rank masked in the dispatch; see its error",
			 peer);
	else if (record->place == MOE_PARAM_KIND)
		snprintf(text, size,
			 "rank %d is in %s while this rank is in %s; make MoE calls in one order",
			 peer, NAME_IN(kinds, theirs), NAME_IN(kinds, ours));
	else if (record->place == MOE_PARAMS)
		snprintf(text, size, "rank %d is in another MoE call; make MoE calls in one order",
			 peer);
	else if (record->place == MOE_PARAM_ROUTING_ID)
		snprintf(text, size,
			 "rank %d's handle or plan comes from another call or buffer than this "
			 "rank's; pass those of one call",
			 peer);
	else if (record->place == MOE_PARAM_OPTIONS)
		describe_option(record, text, size);
	else if (record->place == MOE_PARAM_FORMAT)
		snprintf(text, size,
			 "in a MoE call, %s is %s on rank %d and %s on this rank; make them the "
			 "same",
			 params[MOE_PARAM_FORMAT], NAME_IN(formats, theirs), peer,
			 NAME_IN(formats, ours));
	else
		snprintf(text, size,
			 "in a MoE call, %s is %ju on rank %d and %ju on this rank; make them the "
			 "same",
			 NAME_IN(params, record->place), theirs, peer, ours);
}

void describe_moe_fault(const struct epd_record *record, char *text, size_t size)
{
	uintmax_t place = record->place, wanted = record->wanted, found = record->found;
	int peer = (int)record->peer;

	switch (record->activity) {
	case EPD_FAULT_MOE_LOST:
		snprintf(text, size, "rank %d has not done its part of MoE call %ju", peer, wanted);
		break;
	case EPD_FAULT_MOE_GIVEN_UP:
		snprintf(text, size,
			 "this rank came late to a MoE call, and rank %d has given up waiting for "
			 "it",
			 peer);
		break;
	case EPD_FAULT_MOE_UNSENT:
		snprintf(text, size,
			 "the queue to rank %d has not sent a MoE call's rows; see `epctl queues`",
			 peer);
		break;
	case EPD_FAULT_MOE_TERM:
		describe_param(record, text, size);
		break;
	case EPD_FAULT_MOE_EXPERT:
		snprintf(text, size, "token %ju names expert %jd; use -1, or one below %ju", place,
			 (intmax_t)found, wanted);
		break;
	case EPD_FAULT_MOE_TWICE:
		snprintf(text, size,
			 "token %ju names expert %ju twice; grouped rows need distinct experts",
			 place, found);
		break;
	case EPD_FAULT_MOE_NOT_SENT:
		snprintf(text, size,
			 "combine names expert %ju for token %ju, which was not dispatched to it",
			 found, place);
		break;
	case EPD_FAULT_MOE_ROWS:
		snprintf(text, size, "the routing has %ju %s for this rank, and `%s` is only %ju",
			 wanted, place ? "tokens" : "rows", place ? "received" : "rows", found);
		break;
	case EPD_FAULT_MOE_HANDLE:
		snprintf(text, size,
			 "the handle or plan was not made for this shape and this many tokens, or "
			 "comes from a call that failed");
		break;
	case EPD_FAULT_MOE_FAILED_INPUT:
		snprintf(text, size,
			 "the counts or source tokens come from a call that failed, or lack a rank "
			 "that has been unmasked since");
		break;
	case EPD_FAULT_MOE_UNWRITTEN:
		snprintf(text, size,
			 "a combine's signal for local expert %ju has not reached %ju (it is %ju); "
			 "run the kernel that sets it on another stream, and leave it SMs with "
			 "`blocks`",
			 place, wanted, found);
		break;
	case EPD_FAULT_MOE_SPLIT_NODE:
		snprintf(text, size,
			 "rank %d, or another of its node, has given up on a rank there in the "
			 "middle of a combine; see their errors",
			 peer);
		break;
	case EPD_FAULT_MOE_ORDER:
		snprintf(text, size,
			 "a MoE call came before the last but one was received, or a receive with "
			 "no send");
		break;
	default:
		snprintf(text, size, "an unknown activity");
	}
}
