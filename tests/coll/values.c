#include "tests/coll/values.h"

#include <math.h>

#include "tests/rigs/data/random.h"
#include "tests/support/case.h"

enum {
	ONE_IN_WILD = 8,  /* places have any bits at all: subnormals, infinities and NaNs too */
	ONE_IN_ZERO = 64, /* have -0 on every rank, and as many a 0 of either sign */
	SIZES = 8,	  /* powers of two */
};

struct format {
	int fraction_bits;
	int exponent_bits;
};

static const struct format formats[] = {
	[EPD_FP32] = {23, 8}, [EPD_BF16] = {7, 8}, [EPD_FP16] = {10, 5}};

static int bias_of(struct format format)
{
	return (1 << (format.exponent_bits - 1)) - 1;
}

static float decode(uint32_t bits, struct format format)
{
	int all_ones = (1 << format.exponent_bits) - 1;
	int exponent = (int)(bits >> format.fraction_bits) & all_ones;
	uint32_t fraction = bits & ((1U << format.fraction_bits) - 1);
	float size = ldexpf((float)(fraction | (exponent ? 1U << format.fraction_bits : 0)),
			    (exponent ?: 1) - bias_of(format) - format.fraction_bits);

	if (exponent == all_ones)
		size = fraction ? NAN : INFINITY;
	return bits >> (format.fraction_bits + format.exponent_bits) & 1 ? -size : size;
}

static uint32_t encode(float value, struct format format)
{
	uint32_t infinity = ((1U << format.exponent_bits) - 1) << format.fraction_bits;
	uint32_t sign = signbit(value) ? 1U << (format.fraction_bits + format.exponent_bits) : 0;
	int least = 1 - bias_of(format), exponent;
	uint64_t code;

	if (!isfinite(value))
		return sign | infinity | (isnan(value) != 0);
	exponent = value != 0 && ilogbf(value) > least ? ilogbf(value) : least;
	code = (uint64_t)nearbyint(ldexp(fabsf(value), format.fraction_bits - exponent)) +
	       ((uint64_t)(exponent - least) << format.fraction_bits);
	return sign | (code < infinity ? (uint32_t)code : infinity);
}

uint64_t value_at(uint64_t seed, enum epd_type type, int rank, uint64_t at)
{
	uint64_t place = mix(seed, at), random = mix(place, (uint64_t)rank);
	uint64_t bits = random << 32 >> (64 - 8 * EPD_TYPE_BYTES(type));
	uint32_t exponent;
	struct format format;

	if (type == EPD_INT64)
		return random;
	if ((size_t)type >= COUNT_OF(formats) || place % ONE_IN_WILD == 0)
		return bits;
	format = formats[type];
	if (place % ONE_IN_ZERO == 2)
		return 1U << (format.fraction_bits + format.exponent_bits);
	if (place % ONE_IN_ZERO == 3)
		return (random & 1) << (format.fraction_bits + format.exponent_bits);
	/* Near 1, or near the least numbers that there are. */
	exponent =
		(place % ONE_IN_WILD == 1 ? 0 : (uint32_t)bias_of(format)) + (random >> 32) % SIZES;
	bits &= ~(((1U << format.exponent_bits) - 1) << format.fraction_bits);
	return bits | exponent << format.fraction_bits;
}

static uint32_t sum_floats(const struct rank *rank, const struct epd_coll_args *args, uint64_t seed,
			   uint64_t at)
{
	struct format format = formats[args->type];
	float of_nodes[MAX_WORLD], sum = -0.0F;

	for (int peer = 0; peer < rank->world; peer++) {
		of_nodes[peer] = -0.0F;
		of_nodes[rank_node_of(rank, peer)] +=
			decode((uint32_t)value_at(seed, args->type, peer, at), format);
	}
	for (int node = 0; node < rank->world; node++)
		sum += of_nodes[node];
	return encode(args->average ? sum * (1 / (float)rank->world) : sum, format);
}

static bool is_less(uint64_t one, uint64_t other, enum epd_type type)
{
	switch (type) {
	case EPD_INT8:
		return (int8_t)one < (int8_t)other;
	case EPD_UINT8:
		return one < other;
	case EPD_INT32:
		return (int32_t)one < (int32_t)other;
	case EPD_INT64:
		return (int64_t)one < (int64_t)other;
	default:
		CHECK((size_t)type < COUNT_OF(formats));
	}
	float left = decode((uint32_t)one, formats[type]),
	      right = decode((uint32_t)other, formats[type]);

	return left < right || (left == right && signbit(left) && !signbit(right));
}

uint64_t value_reduced(const struct rank *rank, const struct epd_coll_args *args, uint64_t seed,
		       uint64_t at)
{
	uint64_t result = value_at(seed, args->type, 0, at);

	if (args->reduction == EPD_REDUCE_SUM && (size_t)args->type < COUNT_OF(formats))
		return sum_floats(rank, args, seed, at);
	for (int peer = 1; peer < rank->world; peer++) {
		uint64_t value = value_at(seed, args->type, peer, at);

		if (args->reduction == EPD_REDUCE_SUM)
			result += value;
		else if (value_is_nan(value, args->type) ||
			 (args->reduction == EPD_REDUCE_MIN ? is_less(value, result, args->type)
							    : is_less(result, value, args->type)))
			result = value;
	}
	return result;
}

bool value_is_nan(uint64_t bits, enum epd_type type)
{
	return (size_t)type < COUNT_OF(formats) && isnan(decode((uint32_t)bits, formats[type]));
}
