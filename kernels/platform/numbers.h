/*
 * BF16, FP16, FP8 and FP4. Conversions round to the nearest, and ties to even. FP8 is e4m3fnuz on
 * gfx942 and e4m3fn elsewhere; a CPU build may define EPD_FP8_FNUZ as 1. FP4 is e2m1. These two
 * saturate, infinities too.
 */
#ifndef EPD_PLATFORM_NUMBERS_H
#define EPD_PLATFORM_NUMBERS_H

#include <epd/platform/platform.h>

#ifndef EPD_FP8_FNUZ
#ifdef __gfx942__
#define EPD_FP8_FNUZ 1
#else
#define EPD_FP8_FNUZ 0
#endif
#endif
#define EPD_FP8_MAX_OF(fnuz) ((fnuz) ? 240.0F : 448.0F)
#define EPD_FP8_BIAS_OF(fnuz) ((fnuz) ? 8U : 7U)
#define EPD_FP8_MAX EPD_FP8_MAX_OF(EPD_FP8_FNUZ)
#define EPD_FP4_MAX 6.0F

enum {
	EPD_FLOAT_MANTISSA_BITS = 23,
	EPD_FLOAT_BIAS = 127,
	EPD_FLOAT_MAGNITUDE = 0x7fffffff,
	EPD_FLOAT_INFINITY = 0x7f800000,
	EPD_BF16_NAN = 0x7fff,
	EPD_FP16_MANTISSA_BITS = 10,
	EPD_FP16_BIAS = 15,
	EPD_FP16_SIGN = 0x8000,
	EPD_FP16_INFINITY = 0x7c00,
	EPD_FP16_NAN = 0x7fff,
	EPD_FP8_MANTISSA_BITS = 3,
	EPD_FP8_SIGN = 0x80,
	EPD_FP8_FN_NAN = 0x7f,
	EPD_FP4_SIGN = 8,
};

EPD_DEVICE uint32_t epd_float_bits(float value)
{
	uint32_t bits;

	__builtin_memcpy(&bits, &value, sizeof(bits));
	return bits;
}

EPD_DEVICE float epd_float_of(uint32_t bits)
{
	float value;

	__builtin_memcpy(&value, &bits, sizeof(value));
	return value;
}

/* `most` is no NaN, and stays if `other` is one. */
EPD_DEVICE float epd_max_of(float most, float other)
{
#if defined(__CUDA_ARCH__)
	return fmaxf(most, other);
#elif defined(__HIP_DEVICE_COMPILE__)
	/* AMD's instruction passes over only a quiet NaN, and returns a signalling one. */
	return __builtin_fmaxf(most, __builtin_canonicalizef(other));
#else
	return other > most ? other : most;
#endif
}

/*
 * A GPU always rounds this once. Left to itself, a compiler may fuse some copies of an unrolled
 * loop and not others, and a value's bits would then depend on which copy it falls to.
 */
EPD_DEVICE float epd_multiply_add(float one, float other, float sum)
{
#if defined(__CUDA_ARCH__)
	return fmaf(one, other, sum);
#elif defined(__HIP_DEVICE_COMPILE__) || defined(__FP_FAST_FMAF)
	return __builtin_fmaf(one, other, sum);
#else
	return one * other + sum;
#endif
}

/* A product that is rounded by itself, and never fused into a later sum. */
EPD_DEVICE float epd_product(float one, float other)
{
#if defined(__CUDA_ARCH__)
	return __fmul_rn(one, other);
#elif defined(__HIP_DEVICE_COMPILE__)
	float product = one * other;

	asm("" : "+v"(product));
	return product;
#else
	volatile float product = one * other;

	return product;
#endif
}

/* Of two BF16 values in one word, the first. */
EPD_DEVICE float epd_bf16_low(uint32_t pair)
{
	return epd_float_of(pair << 16);
}

EPD_DEVICE float epd_bf16_high(uint32_t pair)
{
	return epd_float_of(pair & 0xffff0000);
}

/* Shifts right, to the nearest and ties to even. */
EPD_DEVICE uint32_t epd_round_off(uint32_t bits, uint32_t dropped)
{
	return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

EPD_DEVICE uint32_t epd_bf16_encode(float value)
{
	uint32_t bits = epd_float_bits(value);

	if ((bits & EPD_FLOAT_MAGNITUDE) > EPD_FLOAT_INFINITY)
		return EPD_BF16_NAN;
	return epd_round_off(bits, 16);
}

EPD_DEVICE uint32_t epd_bf16_pack(float low, float high)
{
#ifdef __CUDA_ARCH__
	uint32_t pair;

	asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
	return pair;
#elif defined(__gfx950__)
	/* One instruction. A NaN keeps its sign and its high bits, and is not EPD_BF16_NAN. */
	typedef float floats __attribute__((ext_vector_type(2)));
	typedef __bf16 halves __attribute__((ext_vector_type(2)));

	return __builtin_bit_cast(uint32_t, __builtin_convertvector((floats{low, high}), halves));
#else
	return epd_bf16_encode(low) | epd_bf16_encode(high) << 16;
#endif
}

/* Of two FP16 values in one word, the first. */
EPD_DEVICE float epd_fp16_low(uint32_t pair)
{
#if defined(__CUDA_ARCH__)
	float value;

	asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)pair));
	return value;
#elif defined(__HIP_DEVICE_COMPILE__)
	return (float)__builtin_bit_cast(_Float16, (uint16_t)pair);
#else
	uint32_t magnitude = pair & (EPD_FP16_SIGN - 1), sign = (pair & EPD_FP16_SIGN) << 16;
	uint32_t bits = magnitude << (EPD_FLOAT_MANTISSA_BITS - EPD_FP16_MANTISSA_BITS);

	if (magnitude >= EPD_FP16_INFINITY)
		return epd_float_of(sign | EPD_FLOAT_INFINITY | bits);
	if (magnitude < 1 << EPD_FP16_MANTISSA_BITS)
		return epd_float_of(sign | epd_float_bits((float)magnitude * 0x1p-24F));
	return epd_float_of(sign |
			    (bits + ((EPD_FLOAT_BIAS - EPD_FP16_BIAS) << EPD_FLOAT_MANTISSA_BITS)));
#endif
}

EPD_DEVICE float epd_fp16_high(uint32_t pair)
{
	return epd_fp16_low(pair >> 16);
}

/* With no help from the hardware. What is too large becomes infinite. */
EPD_DEVICE uint32_t epd_fp16_encode(float value)
{
	uint32_t bits = epd_float_bits(value) & EPD_FLOAT_MAGNITUDE, code;

	if (bits > EPD_FLOAT_INFINITY)
		return EPD_FP16_NAN;
	/* The last bit of 0.5 is worth one subnormal step, so adding it rounds to those. */
	if (bits < epd_float_bits(0x1p-14F))
		code = epd_float_bits(epd_float_of(bits) + 0.5F) - epd_float_bits(0.5F);
	else
		code = epd_round_off(bits, EPD_FLOAT_MANTISSA_BITS - EPD_FP16_MANTISSA_BITS) -
		       ((EPD_FLOAT_BIAS - EPD_FP16_BIAS) << EPD_FP16_MANTISSA_BITS);
	return (code < EPD_FP16_INFINITY ? code : (uint32_t)EPD_FP16_INFINITY) |
	       (epd_float_bits(value) >> 16 & EPD_FP16_SIGN);
}

EPD_DEVICE uint32_t epd_fp16_pack(float low, float high)
{
#if defined(__CUDA_ARCH__)
	uint32_t pair;

	asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
	return pair;
#elif defined(__HIP_DEVICE_COMPILE__)
	/* Keeps an earlier product from being fused into the conversion, which would round once. */
	asm("" : "+v"(low), "+v"(high));
	return __builtin_bit_cast(uint16_t, (_Float16)low) |
	       (uint32_t)__builtin_bit_cast(uint16_t, (_Float16)high) << 16;
#else
	return epd_fp16_encode(low) | epd_fp16_encode(high) << 16;
#endif
}

/* Either format, with no help from the hardware. e4m3fnuz has its NaN where -0 would be. */
EPD_DEVICE uint32_t epd_fp8_encode(float value, bool fnuz)
{
	const uint32_t bias = EPD_FP8_BIAS_OF(fnuz);
	uint32_t bits = epd_float_bits(value) & EPD_FLOAT_MAGNITUDE;
	uint32_t largest = epd_float_bits(EPD_FP8_MAX_OF(fnuz));
	uint32_t least_normal = (EPD_FLOAT_BIAS + 1 - bias) << EPD_FLOAT_MANTISSA_BITS;
	/* The last bit of this number is worth one subnormal step, so adding it rounds to those. */
	uint32_t rounder = least_normal + ((EPD_FLOAT_MANTISSA_BITS - EPD_FP8_MANTISSA_BITS)
					   << EPD_FLOAT_MANTISSA_BITS);
	uint32_t code;

	if (bits > EPD_FLOAT_INFINITY)
		return fnuz ? EPD_FP8_SIGN : EPD_FP8_FN_NAN;
	if (bits < least_normal)
		code = epd_float_bits(epd_float_of(bits) + epd_float_of(rounder)) - rounder;
	else
		code = epd_round_off(bits < largest ? bits : largest,
				     EPD_FLOAT_MANTISSA_BITS - EPD_FP8_MANTISSA_BITS) -
		       ((EPD_FLOAT_BIAS - bias) << EPD_FP8_MANTISSA_BITS);
	return fnuz && !code ? 0 : code | (epd_float_bits(value) >> 24 & EPD_FP8_SIGN);
}

/* Two values in the platform's format, the first in the low byte. */
EPD_DEVICE uint32_t epd_fp8_pack(float low, float high)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
	uint16_t pair;

	asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
	return pair;
#elif defined(__gfx942__) || defined(__gfx950__)
	/* The instruction does not saturate. Comparisons, unlike min and max, keep a NaN. */
	low = __builtin_fabsf(low) > EPD_FP8_MAX ? __builtin_copysignf(EPD_FP8_MAX, low) : low;
	high = __builtin_fabsf(high) > EPD_FP8_MAX ? __builtin_copysignf(EPD_FP8_MAX, high) : high;
	return (uint32_t)__builtin_amdgcn_cvt_pk_fp8_f32(low, high, 0, false);
#else
	return epd_fp8_encode(low, EPD_FP8_FNUZ) | epd_fp8_encode(high, EPD_FP8_FNUZ) << 8;
#endif
}

/* The low byte of `code`, in either format, with no help from the hardware. */
EPD_DEVICE float epd_fp8_decode(uint32_t code, bool fnuz)
{
	uint32_t magnitude = code & (EPD_FP8_SIGN - 1), sign = (code & EPD_FP8_SIGN) << 24;
	uint32_t rebias = (EPD_FLOAT_BIAS - EPD_FP8_BIAS_OF(fnuz)) << EPD_FLOAT_MANTISSA_BITS;
	uint32_t bits = rebias + (magnitude << (EPD_FLOAT_MANTISSA_BITS - EPD_FP8_MANTISSA_BITS));

	if (fnuz ? sign && !magnitude : magnitude == EPD_FP8_FN_NAN)
		return __builtin_nanf("");
	if (magnitude < 1 << EPD_FP8_MANTISSA_BITS)
		bits = epd_float_bits((float)magnitude * (fnuz ? 0x1p-10F : 0x1p-9F));
	return epd_float_of(sign | bits);
}

struct epd_floats {
	float low;
	float high;
};

/* The inverse of epd_fp8_pack. It ignores the high half of `pair`. */
EPD_DEVICE struct epd_floats epd_fp8_unpack(uint32_t pair)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
	uint32_t halves;

	asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((uint16_t)pair));
	struct epd_floats values = {epd_fp16_low(halves), epd_fp16_high(halves)};
#elif defined(__gfx942__) || defined(__gfx950__)
	auto both = __builtin_amdgcn_cvt_pk_f32_fp8((int)pair, false);
	struct epd_floats values = {both[0], both[1]};
#else
	struct epd_floats values = {epd_fp8_decode(pair, EPD_FP8_FNUZ),
				    epd_fp8_decode(pair >> 8, EPD_FP8_FNUZ)};
#endif

	return values;
}

/* With no help from the hardware. FP4 has no NaN, so `value` must be none. */
EPD_DEVICE uint32_t epd_fp4_encode(float value)
{
	uint32_t bits = epd_float_bits(value) & EPD_FLOAT_MAGNITUDE;
	float magnitude = bits < epd_float_bits(EPD_FP4_MAX) ? epd_float_of(bits) : EPD_FP4_MAX;
	uint32_t exponent = epd_float_bits(epd_max_of(1, magnitude)) >> EPD_FLOAT_MANTISSA_BITS;
	/* The last bit of this number is worth one step at that exponent, so the sum counts steps.
	 */
	uint32_t rounder = (exponent + EPD_FLOAT_MANTISSA_BITS - 1) << EPD_FLOAT_MANTISSA_BITS;
	uint32_t steps = epd_float_bits(magnitude + epd_float_of(rounder)) - rounder;

	return (steps + 2 * (exponent - EPD_FLOAT_BIAS)) |
	       (epd_float_bits(value) >> 28 & EPD_FP4_SIGN);
}

/* The low 4 bits of `code`. */
EPD_DEVICE float epd_fp4_decode(uint32_t code)
{
	const uint32_t doubled = 0xc8643210; /* twice each magnitude, in 4 bits */
	float magnitude = (float)(doubled >> code % EPD_FP4_SIGN * 4 & 0xf) / 2;

	return epd_float_of(epd_float_bits(magnitude) | (code & EPD_FP4_SIGN) << 28);
}

/* Two values in a byte, the first in its low bits. NVIDIA's instruction needs sm_100a. */
EPD_DEVICE uint32_t epd_fp4_pack(float low, float high)
{
#ifdef __gfx950__
	return __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(
		0, __builtin_amdgcn_fmed3f(low, -EPD_FP4_MAX, EPD_FP4_MAX),
		__builtin_amdgcn_fmed3f(high, -EPD_FP4_MAX, EPD_FP4_MAX), 1, 0);
#else
	return epd_fp4_encode(low) | epd_fp4_encode(high) << 4;
#endif
}

/* Of the low byte of `pair`. */
EPD_DEVICE struct epd_floats epd_fp4_unpack(uint32_t pair)
{
#ifdef __gfx950__
	auto both = __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(pair, 1, 0);
	struct epd_floats values = {both[0], both[1]};
#else
	struct epd_floats values = {epd_fp4_decode(pair), epd_fp4_decode(pair >> 4)};
#endif

	return values;
}

/* The hardware's approximations, for normal numbers. */
EPD_DEVICE float epd_log2(float value)
{
#if defined(__CUDA_ARCH__)
	return __log2f(value);
#elif defined(__HIP_DEVICE_COMPILE__)
	return __builtin_amdgcn_logf(value);
#else
	return __builtin_log2f(value);
#endif
}

EPD_DEVICE float epd_exp2(float value)
{
#if defined(__CUDA_ARCH__)
	return exp2f(value);
#elif defined(__HIP_DEVICE_COMPILE__)
	return __builtin_amdgcn_exp2f(value);
#else
	return __builtin_exp2f(value);
#endif
}

#endif
