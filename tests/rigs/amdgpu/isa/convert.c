/* Vector conversions. vector.h explains the macros. */
#include <math.h>
#include <sys/param.h>

#include "tests/rigs/amdgpu/chip.h"
#include "tests/rigs/amdgpu/isa/vector.h"

enum {
	F32_MANTISSA_BITS = 23,
	F32_BIAS = 127,
	BF16_QUIET_BIT = 0x40,
	FP8_MANTISSA_BITS = 3,
	FP8_SIGN = 0x80,
	FP8_FN_NAN = 0x7f,
	FP8_FNUZ_NAN = 0x80,
	FP8_FN_LEAST_EXPONENT = -6,
	FP8_FNUZ_LEAST_EXPONENT = -7,
	FP4_SIGN = 8,
	OP_SEL_HIGH_RESULT = 4,
};

VECTOR1(v_cvt_f32_u32, f32, u32, a);
VECTOR1(v_cvt_f32_i32, f32, i32, a);
VECTOR1(v_cvt_f32_ubyte0, f32, u32, (u8)a);
VECTOR1(v_cvt_f32_ubyte1, f32, u32, (u8)(a >> 8));
VECTOR1(v_cvt_f32_ubyte2, f32, u32, (u8)(a >> 16));
VECTOR1(v_cvt_f32_ubyte3, f32, u32, a >> 24);

/* Towards zero. What is out of range saturates, and a NaN gives 0. */
static i64 truncated(f32 value, i64 least, i64 most)
{
	if (isnan(value))
		return 0;
	return value <= (f32)least ? least : value >= (f32)most ? most : (i64)value;
}

VECTOR1(v_cvt_u32_f32, u32, f32, truncated(a, 0, UINT32_MAX));
VECTOR1(v_cvt_i32_f32, i32, f32, truncated(a, INT32_MIN, INT32_MAX));

VECTOR1(v_cvt_f32_f16, f32, f16, a);
VECTOR1(v_cvt_f16_f32, f16, f32, a);
VECTOR2(v_cvt_pk_f16_f32, u32, f32, f32, bits_of_f16((f16)a) | (u32)bits_of_f16((f16)b) << 16);
VECTOR2(v_pack_b32_f16, u32, f16, f16, bits_of_f16(a) | (u32)bits_of_f16(b) << 16);

/* To the nearest, and ties to even. */
static u32 to_bf16(f32 value)
{
	u32 bits = bits_of_f32(value), kept = bits >> 16;

	return isnan(value) ? kept | BF16_QUIET_BIT : (bits + INT16_MAX + (kept & 1)) >> 16;
}

VECTOR1(v_cvt_f32_bf16, u32, u32, a << 16);
VECTOR2(v_cvt_pk_bf16_f32, u32, f32, f32, to_bf16(a) | to_bf16(b) << 16);

/* To the nearest, and ties to even. It does not saturate: what is too large becomes NaN. */
static u32 to_fp8(f32 value, bool is_fnuz)
{
	i32 least = is_fnuz ? FP8_FNUZ_LEAST_EXPONENT : FP8_FN_LEAST_EXPONENT;
	i32 exponent = MAX((i32)(bits_of_f32(fabsf(value)) >> F32_MANTISSA_BITS) - F32_BIAS, least);
	u32 sign = signbit(value) ? FP8_SIGN : 0, nan = is_fnuz ? FP8_FNUZ_NAN : FP8_FN_NAN;
	u32 per_step = (u32)(F32_BIAS + FP8_MANTISSA_BITS - exponent) << F32_MANTISSA_BITS;
	u32 code = nan;

	/* The count of steps includes the hidden bit, which so carries into the exponent. */
	if (isfinite(value))
		code = (u32)rintf(fabsf(value) * f32_of_bits(per_step)) +
		       ((u32)(exponent - least) << FP8_MANTISSA_BITS);
	return is_fnuz && !code ? 0 : MIN(code, nan) | sign;
}

static u32 pack_fp8(f32 a, f32 b, u32 old, const struct sources *from)
{
	u32 pair = to_fp8(a, from->chip->has_fnuz_fp8) | to_fp8(b, from->chip->has_fnuz_fp8) << 8;

	return from->in->op_sel & OP_SEL_HIGH_RESULT ? pair << 16 | (u16)old
						     : old >> 16 << 16 | pair;
}

VECTOR2(v_cvt_pk_fp8_f32, u32, f32, f32, pack_fp8(a, b, old, from), .takes = TAKES_OP_SEL);

static f32 from_fp8(u8 code, bool is_fnuz)
{
	i32 least = is_fnuz ? FP8_FNUZ_LEAST_EXPONENT : FP8_FN_LEAST_EXPONENT;
	i32 above = MAX((code % FP8_SIGN >> FP8_MANTISSA_BITS) - 1, 0);
	i32 steps = code % FP8_SIGN - (above << FP8_MANTISSA_BITS);
	f32 magnitude = ldexpf((f32)steps, least + above - FP8_MANTISSA_BITS);

	if (is_fnuz ? code == FP8_FNUZ_NAN : code % FP8_SIGN == FP8_FN_NAN)
		return NAN;
	return code & FP8_SIGN ? -magnitude : magnitude;
}

VECTOR1(v_cvt_pk_f32_fp8, f32x2, u32,
	((f32x2){from_fp8((u8)a, from->chip->has_fnuz_fp8),
		 from_fp8((u8)(a >> 8), from->chip->has_fnuz_fp8)}));

/* Only the exponent of a scale counts. */
static f32 power_of(f32 scale)
{
	return f32_of_bits(bits_of_f32(fabsf(scale)) >> F32_MANTISSA_BITS << F32_MANTISSA_BITS);
}

static const f32 fp4_magnitudes[FP4_SIGN] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

/* To the nearest, and ties to even. */
static u32 to_fp4(f32 value)
{
	u32 code = 0;

	for (u32 next = 1; next < FP4_SIGN; next++) {
		f32 halfway = (fp4_magnitudes[next - 1] + fp4_magnitudes[next]) / 2;

		code += next % 2 ? fabsf(value) > halfway : fabsf(value) >= halfway;
	}
	return signbit(value) ? code | FP4_SIGN : code;
}

static f32 from_fp4(u32 code)
{
	return copysignf(fp4_magnitudes[code % FP4_SIGN], code & FP4_SIGN ? -1 : 1);
}

/* These take no op_sel here, and so use the lowest byte. */
VECTOR3(v_cvt_scalef32_pk_fp4_f32, u32, f32, f32, f32,
	old >> 8 << 8 | to_fp4(a / power_of(c)) | to_fp4(b / power_of(c)) << 4);
VECTOR2(v_cvt_scalef32_pk_f32_fp4, f32x2, u32, f32,
	((f32x2){from_fp4(a) * power_of(b), from_fp4(a >> 4) * power_of(b)}));
