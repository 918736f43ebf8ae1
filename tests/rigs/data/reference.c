#include "tests/rigs/data/reference.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#define LEAST_AMAX 1e-4F
#define LEAST_FP4_AMAX 0x1p-120F
#define MOST_GLOBAL_SCALE 0x1p100F
#define FP4_LARGEST 6.0F

enum {
	BF16_DIGITS = 8,
	BF16_LEAST_EXPONENT = -125, /* as frexp counts */
	FLOAT_BIAS = 127,
	E8M0_NAN = 255,
	MX_BLOCK = 32,
	NVFP4_BLOCK = 16,
	FP8_CODES = 128,    /* of one sign */
	LOGFMT_STEPS = 510, /* between the 511 codes that are not 0 */
	LOGFMT_OCTAVES = 32,
};

static const float fp4_values[FP4_SIGN] = {0, 0.5F, 1, 1.5F, 2, 3, 4, FP4_LARGEST};
static float fp8_values[2][FP8_CODES];

__attribute__((constructor)) static void decode_fp8(void)
{
	for (int fnuz = 0; fnuz < 2; fnuz++) {
		for (int code = 0; code < FP8_CODES; code++) {
			int exponent = code / 8, bias = fnuz ? 8 : 7;
			float fraction = (float)(code % 8) / 8;

			fp8_values[fnuz][code] = exponent ? ldexpf(1 + fraction, exponent - bias)
							  : ldexpf(fraction, 1 - bias);
		}
	}
}

float bf16_value(uint16_t code)
{
	uint32_t bits = (uint32_t)code << 16;
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

uint16_t bf16_nearest(double value)
{
	uint32_t bits;
	float rounded;
	int exponent = 0;

	if (isnan(value))
		return BF16_NAN;
	frexp(value, &exponent);
	exponent = MAX(exponent, BF16_LEAST_EXPONENT) - BF16_DIGITS;
	rounded = (float)ldexp(rint(ldexp(value, -exponent)), exponent);
	memcpy(&bits, &rounded, sizeof(bits));
	return (uint16_t)(bits >> 16);
}

static int fp8_last_code(bool fnuz)
{
	return fnuz ? FP8_CODES - 1 : FP8_CODES - 2;
}

float fp8_largest(bool fnuz)
{
	return fp8_values[fnuz][fp8_last_code(fnuz)];
}

bool fp8_is_nan(uint8_t code, bool fnuz)
{
	return fnuz ? code == FP8_SIGN : code % FP8_CODES == FP8_CODES - 1;
}

/* The index of the nearest of the rising `values` up to `last`; of two as near, the even one. */
static int nearest_in(const float *values, int last, float magnitude)
{
	int below = 0, above = last;
	float halfway;

	while (above - below > 1) {
		int middle = (below + above) / 2;

		if (values[middle] <= magnitude)
			below = middle;
		else
			above = middle;
	}
	halfway = (values[below] + values[above]) / 2;
	return magnitude < halfway || (magnitude == halfway && below % 2 == 0) ? below : above;
}

uint8_t fp8_nearest(float value, bool fnuz)
{
	int code = nearest_in(fp8_values[fnuz], fp8_last_code(fnuz), fabsf(value));

	if (isnan(value))
		return fnuz ? FP8_SIGN : FP8_CODES - 1;
	return (uint8_t)(signbit(value) && (code || !fnuz) ? code | FP8_SIGN : code);
}

float fp8_value(uint8_t code, bool fnuz)
{
	float magnitude = fp8_values[fnuz][code % FP8_CODES];

	return fp8_is_nan(code, fnuz) ? NAN : code & FP8_SIGN ? -magnitude : magnitude;
}

uint8_t fp4_nearest(float value)
{
	return (uint8_t)(nearest_in(fp4_values, FP4_SIGN - 1, fabsf(value)) |
			 (signbit(value) ? FP4_SIGN : 0));
}

float fp4_value(uint8_t code)
{
	return code & FP4_SIGN ? -fp4_values[code % FP4_SIGN] : fp4_values[code % FP4_SIGN];
}

static uint32_t block_of(enum epd_moe_format format)
{
	return format == EPD_MOE_MXFP8	 ? MX_BLOCK
	       : format == EPD_MOE_NVFP4 ? NVFP4_BLOCK
					 : EPD_MOE_SCALE_BLOCK;
}

uint32_t scale_words_of(uint32_t hidden, enum epd_moe_format format)
{
	uint32_t blocks = howmany(hidden, block_of(format));

	if (format == EPD_MOE_BF16 || format >= EPD_MOE_BITS4)
		return 0;
	return format >= EPD_MOE_FP8_UE8M0 ? howmany(blocks, 4) : blocks;
}

/* The greatest magnitude that is no NaN. */
static float amax_of(const uint16_t *block, uint32_t length, float least)
{
	for (uint32_t i = 0; i < length; i++)
		if (fabsf(bf16_value(block[i])) > least)
			least = fabsf(bf16_value(block[i]));
	return least;
}

static bool is_all_finite(const uint16_t *block, uint32_t length)
{
	for (uint32_t i = 0; i < length; i++)
		if (!isfinite(bf16_value(block[i])))
			return false;
	return true;
}

/* Gives the scale. */
static float cast_fp8_block(const uint16_t *block, uint32_t length, enum epd_moe_format format,
			    bool fnuz, uint8_t *codes)
{
	float amax = amax_of(block, length, format == EPD_MOE_MXFP8 ? 0 : LEAST_AMAX);
	float largest = fp8_largest(fnuz), multiplier = largest / amax;
	double scale = amax / largest;

	if (format != EPD_MOE_FP8 && isfinite(amax)) {
		for (scale = ldexp(1, -FLOAT_BIAS); amax > scale * largest;)
			scale *= 2;
		multiplier = (float)(1 / scale);
	}
	for (uint32_t i = 0; i < length; i++)
		codes[i] = fp8_nearest(bf16_value(block[i]) * multiplier, fnuz);
	return (float)scale;
}

/* Gives the scale's code. */
static uint8_t cast_nvfp4_block(const uint16_t *block, float global_scale, uint8_t *codes)
{
	float exact = global_scale * (amax_of(block, NVFP4_BLOCK, 0) * (1 / FP4_LARGEST));
	uint8_t scale = fp8_nearest(exact, false);
	float multiplier = scale ? 1 / (fp8_value(scale, false) * (1 / global_scale)) : 0;

	memset(codes, 0, NVFP4_BLOCK / 2);
	if (!is_all_finite(block, NVFP4_BLOCK) ||
	    !(global_scale >= 1 / MOST_GLOBAL_SCALE && global_scale <= MOST_GLOBAL_SCALE))
		return fp8_nearest(NAN, false);
	for (uint32_t i = 0; i < NVFP4_BLOCK; i++)
		codes[i / 2] |=
			(uint8_t)(fp4_nearest(bf16_value(block[i]) * multiplier) << i % 2 * 4);
	return scale;
}

void cast_row(const uint16_t *row, uint32_t hidden, enum epd_moe_format format, bool fnuz,
	      float global_scale, uint8_t *codes, uint32_t *scales)
{
	uint8_t *bytes = memset(scales, 0, scale_words_of(hidden, format) * sizeof(*scales));

	for (uint32_t at = 0, block = 0; at < hidden; at += block_of(format), block++) {
		float scale;

		if (format == EPD_MOE_NVFP4) {
			bytes[block] = cast_nvfp4_block(row + at, global_scale, codes + at / 2);
			continue;
		}
		scale = cast_fp8_block(row + at, MIN(hidden - at, block_of(format)), format, fnuz,
				       codes + at);
		if (format >= EPD_MOE_FP8_UE8M0)
			bytes[block] =
				(uint8_t)(isinf(scale) ? E8M0_NAN : ilogbf(scale) + FLOAT_BIAS);
		else
			memcpy(&scales[block], &scale, sizeof(scale));
	}
}

static void fp8_round_trip(const uint16_t *block, uint32_t length, bool scales, bool fnuz,
			   float *values)
{
	float amax = amax_of(block, length, 0), largest = fp8_largest(fnuz);
	bool is_scaled = scales && amax > largest;
	float scale = is_scaled ? amax * (1 / largest) : 1;
	float multiplier = is_scaled ? largest / amax : 1;

	for (uint32_t i = 0; i < length; i++) {
		float value = bf16_value(block[i]);

		values[i] = isinf(value) ? NAN
					 : fp8_value(fp8_nearest(value * multiplier, fnuz), fnuz) *
						   scale;
	}
}

static void fp4_round_trip(const uint16_t *block, uint32_t length, float *values)
{
	float amax = amax_of(block, length, LEAST_FP4_AMAX);
	float scale = amax / FP4_LARGEST, multiplier = FP4_LARGEST / amax;
	bool is_finite = is_all_finite(block, length);

	for (uint32_t i = 0; i < length; i++)
		values[i] = is_finite ? fp4_value(fp4_nearest(bf16_value(block[i]) * multiplier)) *
						scale
				      : NAN;
}

void wire_round_trip(const uint16_t *row, uint32_t hidden, enum epd_moe_wire wire, bool fnuz,
		     float *values)
{
	for (uint32_t at = 0; at < hidden; at += EPD_MOE_SCALE_BLOCK) {
		uint32_t length = MIN(hidden - at, EPD_MOE_SCALE_BLOCK);

		if (wire == EPD_MOE_WIRE_FP4_BLOCKS)
			fp4_round_trip(row + at, length, values + at);
		else if (wire != EPD_MOE_WIRE_EXACT)
			fp8_round_trip(row + at, length, wire == EPD_MOE_WIRE_FP8_BLOCKS, fnuz,
				       values + at);
		else
			for (uint32_t i = at; i < at + length; i++)
				values[i] = bf16_value(row[i]);
	}
}

/* Half a step, a rounding to BF16 and the clipped range; none if the block must stay as it is. */
static void block_errors(const uint16_t *block, uint32_t length, double *errors)
{
	double least = 1, most = 0, clipped, share;
	bool lossy = true;

	for (uint32_t i = 0; i < length; i++) {
		double magnitude = fabsf(bf16_value(block[i]));

		lossy = lossy && magnitude < 1;
		most = MAX(most, magnitude);
		least = magnitude ? MIN(least, magnitude) : least;
	}
	clipped = ldexp(most, -LOGFMT_OCTAVES);
	share = pow(most / MAX(least, clipped), 0.5 / LOGFMT_STEPS) - 1 + ldexp(1, -BF16_DIGITS);
	for (uint32_t i = 0; i < length; i++) {
		double magnitude = fabsf(bf16_value(block[i]));

		errors[i] = lossy && magnitude ? magnitude * share + 2 * clipped : 0;
	}
}

void logfmt_errors(const uint16_t *row, uint32_t hidden, double *errors)
{
	for (uint32_t at = 0; at < hidden; at += EPD_MOE_SCALE_BLOCK)
		block_errors(row + at, MIN(hidden - at, EPD_MOE_SCALE_BLOCK), errors + at);
}
