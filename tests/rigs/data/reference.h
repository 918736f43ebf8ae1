/* MoE's number formats by their definitions, sharing no code and no method with the kernels. */
#ifndef EPD_TESTS_RIGS_DATA_REFERENCE_H
#define EPD_TESTS_RIGS_DATA_REFERENCE_H

#include <epd/moe.h>

enum {
	BF16_SIGN = 0x8000,
	BF16_INFINITY = 0x7f80,
	BF16_NAN = 0x7fc0,
	FP8_SIGN = 0x80,
	FP4_SIGN = 8,
};

float bf16_value(uint16_t code);
uint16_t bf16_nearest(double value);

float fp8_largest(bool fnuz);
bool fp8_is_nan(uint8_t code, bool fnuz);
/* A kernel may give a NaN either sign in e4m3fn. */
uint8_t fp8_nearest(float value, bool fnuz);
float fp8_value(uint8_t code, bool fnuz);

/* Of anything but a NaN. */
uint8_t fp4_nearest(float value);
float fp4_value(uint8_t code);

/* The 4-byte words that hold the scales of a cast row; 0 for a format that is no cast. */
uint32_t scale_words_of(uint32_t hidden, enum epd_moe_format format);
/* For any cast. Only EPD_MOE_NVFP4 uses `global_scale`, and has two codes in a byte. */
void cast_row(const uint16_t *row, uint32_t hidden, enum epd_moe_format format, bool fnuz,
	      float global_scale, uint8_t *codes, uint32_t *scales);

/* Gives the very values that a combine's receiver adds. */
void wire_round_trip(const uint16_t *row, uint32_t hidden, enum epd_moe_wire wire, bool fnuz,
		     float *values);

/* Gives the most by which LogFMT may change each value of a row. */
void logfmt_errors(const uint16_t *row, uint32_t hidden, double *errors);

#endif
