/*
 * Makes tokens, plays the experts, and checks what comes back.
 *
 * A value is an FP8 number times its block's scale, which is a power of two, and each block starts
 * with the largest FP8 number. So the cast loses nothing, and dispatched rows are checked bit for
 * bit. An expert multiplies by a small number of its own. Sums are checked bit for bit too, by
 * making them in the order that docs/moe.md gives.
 */
#ifndef EPD_EPBENCH_MOE_DATA_H
#define EPD_EPBENCH_MOE_DATA_H

#include <epd/platform/numbers.h>

#include "tools/epbench/moe/kernels/args.h"

#define SCALE_TOLERANCE 1e-6F /* a cast may multiply by a reciprocal */

enum {
	PIECES_PER_SCALE = SCALE_CHANNELS / PIECE_CHANNELS,
	PIECE_PAIRS = PIECE_CHANNELS / 2,
	SCALE_EXPONENTS = 16,
};

struct piece {
	float units[PIECE_CHANNELS];
	float scale;
};

EPD_DEVICE uint64_t token_seed(uint64_t seed, uint32_t rank, uint32_t token)
{
	return random_word(seed, (uint64_t)rank << 32 | token);
}

/* A sign, three bits of exponent and three of mantissa: 1 to 240, which both FP8 formats hold. */
EPD_DEVICE float unit_of(uint32_t bits)
{
	const uint32_t sign = 0x40, magnitude = 0x3f, mantissa_bits = 3;
	float unit =
		epd_float_of(epd_float_bits(1.0F) +
			     ((bits & magnitude) << (EPD_FLOAT_MANTISSA_BITS - mantissa_bits)));

	return bits & sign ? -unit : unit;
}

EPD_DEVICE struct piece piece_of(uint64_t seed, uint32_t index)
{
	uint64_t bits = random_word(seed, index);
	uint64_t exponent = random_word(~seed, index / PIECES_PER_SCALE) % SCALE_EXPONENTS;
	struct piece piece;

	EPD_UNROLL
	for (uint32_t i = 0; i < PIECE_CHANNELS; i++)
		piece.units[i] = unit_of((uint8_t)(bits >> 8 * i));
	if (index % PIECES_PER_SCALE == 0)
		piece.units[0] = EPD_FP8_MAX;
	piece.scale =
		epd_float_of((EPD_FLOAT_BIAS - (uint32_t)exponent) << EPD_FLOAT_MANTISSA_BITS);
	return piece;
}

EPD_DEVICE uint64_t piece_fp8(const struct piece *piece)
{
	uint64_t bytes = 0;

	EPD_UNROLL
	for (size_t i = 0; i < PIECE_PAIRS; i++)
		bytes |= (uint64_t)(uint16_t)epd_fp8_pack(piece->units[2 * i],
							  piece->units[2 * i + 1])
			 << 16 * i;
	return bytes;
}

EPD_DEVICE struct epd_wide piece_bf16(const struct piece *piece, float factor)
{
	uint64_t pairs[PIECE_PAIRS];

	EPD_UNROLL
	for (size_t i = 0; i < PIECE_PAIRS; i++)
		pairs[i] = epd_bf16_pack(piece->units[2 * i] * piece->scale * factor,
					 piece->units[2 * i + 1] * piece->scale * factor);
	return {pairs[0] | pairs[1] << 32, pairs[2] | pairs[3] << 32};
}

/* False for a NaN. */
EPD_DEVICE bool is_near(float value, float due, float tolerance)
{
	float most = (due < 0 ? -due : due) * tolerance;

	return value - due <= most && due - value <= most;
}

EPD_DEVICE uint32_t scales_of_row(uint32_t hidden)
{
	return (hidden + SCALE_CHANNELS - 1) / SCALE_CHANNELS;
}

/* What the experts here multiply a row by. They apply the weights unless combine does. */
EPD_DEVICE float factor_of_row(const struct experts_args *args, uint32_t group, uint64_t row)
{
	float sum = 0;

	if (!args->experts)
		return expert_factor(args->first_expert + group) *
		       (args->weights ? args->weights[row] : 1);
	for (uint64_t at = row * args->topk; at < (row + 1) * args->topk; at++)
		if (args->experts[at] >= 0)
			sum += args->weights[at] *
			       expert_factor(args->first_expert + (uint32_t)args->experts[at]);
	return sum;
}

EPD_DEVICE void note_wrong(uint64_t *wrong, uint64_t piece)
{
	epd_word_max(wrong, 1 + piece * PIECE_CHANNELS, EPD_SCOPE_DEVICE);
}

EPD_KERNEL(make_tokens, struct tokens_args)
{
	uint32_t pieces = args.hidden / PIECE_CHANNELS;

	for (uint32_t token = epd_block(); token < args.tokens; token += epd_blocks()) {
		uint64_t seed = token_seed(args.seed, args.rank, token);

		for (uint32_t i = epd_thread(); i < pieces; i += epd_block_threads()) {
			struct piece piece = piece_of(seed, i);
			uint64_t at = (uint64_t)token * pieces + i;

			if (args.scales)
				((uint64_t *)args.rows)[at] = piece_fp8(&piece);
			else
				epd_wide_store((struct epd_wide *)args.rows + at,
					       piece_bf16(&piece, 1));
			if (args.scales && i % PIECES_PER_SCALE == 0)
				args.scales[(uint64_t)token * scales_of_row(args.hidden) +
					    i / PIECES_PER_SCALE] = piece.scale;
		}
	}
}

/* Checks a received row against its token, and writes the experts' output for it. */
EPD_DEVICE void run_row(const struct experts_args *args, uint32_t group, uint32_t source,
			uint64_t row_in_group)
{
	uint64_t first_row = group * args->group_rows, row = first_row + row_in_group;
	uint64_t seed = token_seed(args->seed, source, (uint32_t)args->source_tokens[row]);
	uint64_t scales =
		first_row * scales_of_row(args->hidden) + row_in_group * args->scale_strides[0];
	uint32_t pieces = args->hidden / PIECE_CHANNELS;
	float factor = factor_of_row(args, group, row);

	for (uint32_t i = epd_thread(); i < pieces; i += epd_block_threads()) {
		struct piece piece = piece_of(seed, i);
		uint64_t at = row * pieces + i;
		bool right;

		if (args->scales) {
			float scale = args->scales[scales +
						   i / PIECES_PER_SCALE * args->scale_strides[1]];

			right = ((const uint64_t *)args->rows)[at] == piece_fp8(&piece) &&
				is_near(scale, piece.scale, SCALE_TOLERANCE);
		} else {
			struct epd_wide got =
				epd_wide_load((const struct epd_wide *)args->rows + at);
			struct epd_wide due = piece_bf16(&piece, 1);

			right = got.low == due.low && got.high == due.high;
		}
		if (!right)
			note_wrong(args->wrong, at);
		epd_wide_store((struct epd_wide *)args->out + at, piece_bf16(&piece, factor));
	}
}

EPD_KERNEL(run_experts, struct experts_args)
{
	for (uint32_t i = 0; i < args.groups * args.ranks; i++) {
		uint64_t first = (uint64_t)args.ranges[i] >> RANGE_SHIFT;
		uint32_t count = (uint32_t)args.ranges[i];

		/* Each range starts at another block, since most are short. */
		for (uint32_t row = (epd_block() + i) % epd_blocks(); row < count;
		     row += epd_blocks())
			run_row(&args, i / args.ranks, i % args.ranks, first + row);
	}
}

EPD_DEVICE float rounded(float value)
{
	return epd_bf16_low(epd_bf16_pack(value, 0));
}

EPD_DEVICE float sum_of(float value, const struct addend *addend)
{
	float of_rank = 0, of_node = 0, sum = 0;

	do {
		of_rank =
			epd_multiply_add(rounded(value * addend->factor), addend->weight, of_rank);
		if (addend->end >= ENDS_RANK) {
			of_node += rounded(of_rank);
			of_rank = 0;
		}
		if (addend->end >= ENDS_NODE) {
			sum += rounded(of_node);
			of_node = 0;
		}
	} while (addend++->end != ENDS_TOKEN);
	return sum;
}

EPD_DEVICE struct epd_wide sums_of(struct piece piece, const struct addend *addends)
{
	struct piece sums = {{}, 1};

	EPD_UNROLL
	for (uint32_t i = 0; i < PIECE_CHANNELS; i++)
		sums.units[i] = sum_of(piece.units[i] * piece.scale, addends);
	return piece_bf16(&sums, 1);
}

EPD_KERNEL(check_sums, struct tokens_args)
{
	uint32_t pieces = args.hidden / PIECE_CHANNELS;

	for (uint32_t token = epd_block(); token < args.tokens; token += epd_blocks()) {
		uint64_t seed = token_seed(args.seed, args.rank, token);
		const struct addend *addends = &args.addends[(uint64_t)token * args.topk];

		for (uint32_t i = epd_thread(); i < pieces; i += epd_block_threads()) {
			uint64_t at = (uint64_t)token * pieces + i;
			struct epd_wide got =
				epd_wide_load((const struct epd_wide *)args.rows + at);
			struct epd_wide due = sums_of(piece_of(seed, i), addends);

			if (got.low != due.low || got.high != due.high)
				note_wrong(args.wrong, at);
		}
	}
}

#endif
