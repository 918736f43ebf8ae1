/*
 * The kernels' casts and wire formats, against the reference.
 *
 * A block's scale depends only on its peak, the greatest magnitude, and a code only on its value
 * and that scale. So one case tries every peak, and another every value under every scale.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "libclient/moe/formats.h"
#include "tests/moe/probe.h"
#include "tests/moe/probe_encodings.h"
#include "tests/rigs/data/array.h"
#include "tests/rigs/data/random.h"
#include "tests/rigs/data/reference.h"

enum {
	BLOCKS = 4,
	THREADS = 64,
	HIDDEN = 4096,
	MOST_ROWS = 64,
	BATCH_VALUES = MOST_ROWS * HIDDEN,
	SLOT_ALIGNMENT = 16,
	MOST_SLOT_BYTES = 3 * HIDDEN,
	OCTAVE = 128, /* BF16 codes */
	BF16_512 = 0x4400,
	/* Values further than this below their peak become zeros in any format. */
	LIVE_OCTAVES = 20,
};

struct subject {
	const char *name;
	uint32_t block;
	enum epd_moe_format cast; /* or EPD_MOE_BF16, for a wire format */
	enum epd_moe_wire wire;	  /* EPD_MOE_WIRE_EXACT stands for LogFMT */
	bool has_global_scale;
	float global_scale;
};

static const struct subject subjects[] = {
	{"FP8", 128, EPD_MOE_FP8},
	{"rounded FP8", 128, EPD_MOE_FP8_ROUNDED},
	{"FP8 with UE8M0", 128, EPD_MOE_FP8_UE8M0},
	{"MXFP8", 32, EPD_MOE_MXFP8},
	{"NVFP4", 16, EPD_MOE_NVFP4},
	{"NVFP4 scaled up", 16, EPD_MOE_NVFP4, .has_global_scale = true, 448 * 6 / 3.7F},
	{"NVFP4 scaled most", 16, EPD_MOE_NVFP4, .has_global_scale = true, 0x1p100F},
	{"NVFP4 scaled least", 16, EPD_MOE_NVFP4, .has_global_scale = true, 0x1p-100F},
	{"wire FP8", 8, .wire = EPD_MOE_WIRE_FP8},
	{"wire FP8 blocks", 128, .wire = EPD_MOE_WIRE_FP8_BLOCKS},
	{"wire FP4 blocks", 128, .wire = EPD_MOE_WIRE_FP4_BLOCKS},
};
static const struct subject logfmt = {"LogFMT", 128};

static const struct subject *const subjects_end = subjects + COUNT_OF(subjects);

/* Rows on their way through the kernel. `args` has the kernel's arrays, and the rest are copies. */
struct batch {
	struct probe probe;
	struct encode_args args;
	float *global_scale;
	bool fnuz;
	const struct subject *subject;
	uint32_t filled; /* values */
	uint16_t rows[BATCH_VALUES];
	uint8_t slots[MOST_ROWS * MOST_SLOT_BYTES];
	float decoded[BATCH_VALUES];
	uint32_t used[MOST_ROWS];
};

static void launch(struct batch *batch)
{
	CHECK_OK(epd_launch(batch->probe.job, batch->probe.kernel, BLOCKS, THREADS, &batch->args,
			    sizeof(batch->args)));
	CHECK_OK(epd_sync(batch->probe.job));
}

static void *scratch(const struct batch *batch, size_t bytes)
{
	void *memory;

	CHECK_OK(epd_scratch_alloc(batch->probe.job, bytes, &memory));
	return memory;
}

static void copy(const struct batch *batch, void *to, const void *from, size_t bytes)
{
	CHECK_OK(epd_copy(batch->probe.job, to, from, bytes));
}

static struct batch *batch_open(void)
{
	struct batch *batch = zeroed(1, sizeof(*batch));
	uint32_t is_fnuz;

	batch->probe = probe_open("encode");
	batch->global_scale = scratch(batch, sizeof(float));
	batch->args = (struct encode_args){.rows = scratch(batch, sizeof(batch->rows)),
					   .slots = scratch(batch, sizeof(batch->slots)),
					   .decoded = scratch(batch, sizeof(batch->decoded)),
					   .used = scratch(batch, sizeof(batch->used)),
					   .is_fnuz = scratch(batch, sizeof(is_fnuz))};
	launch(batch);
	copy(batch, &is_fnuz, batch->args.is_fnuz, sizeof(is_fnuz));
	CHECK_EQUAL(is_fnuz, case_setting("TEST_FNUZ", is_fnuz));
	batch->fnuz = is_fnuz;
	return batch;
}

static void batch_close(struct batch *batch)
{
	CHECK_OK(epd_leave(batch->probe.job));
	free(batch);
}

static float global_scale_of(const struct subject *subject)
{
	return subject->has_global_scale ? subject->global_scale : 1;
}

static void check_cast(const struct batch *batch, const uint16_t *row, const uint8_t *slot)
{
	const struct subject *subject = batch->subject;
	const struct moe_row_format *format = &batch->args.cast;
	uint32_t scales[HIDDEN / 64], per_byte = subject->cast == EPD_MOE_NVFP4 ? 2 : 1;
	uint8_t codes[HIDDEN];

	cast_row(row, format->hidden, subject->cast, batch->fnuz, global_scale_of(subject), codes,
		 scales);
	CHECK_EQUAL(format->row_bytes, format->hidden / per_byte);
	CHECK_EQUAL(format->scale_count, scale_words_of(format->hidden, subject->cast));
	for (uint32_t i = 0; i < format->scale_count; i++) {
		uint32_t found;

		memcpy(&found, slot + format->scales_at + i * sizeof(found), sizeof(found));
		if (found != scales[i])
			case_fail(__FILE__, __LINE__, "%s: scale word %u of %u is 0x%x, not 0x%x",
				  subject->name, i, format->scale_count, found, scales[i]);
	}
	for (size_t i = 0; i < format->row_bytes; i++)
		if (slot[i] != codes[i] && !(per_byte == 1 && fp8_is_nan(slot[i], batch->fnuz) &&
					     fp8_is_nan(codes[i], batch->fnuz)))
			case_fail(__FILE__, __LINE__, "%s: byte %zu, of %a, is 0x%x, not 0x%x",
				  subject->name, i, bf16_value(row[i * per_byte]), slot[i],
				  codes[i]);
}

static void check_wire(const struct batch *batch, const uint16_t *row, const float *found)
{
	uint32_t hidden = batch->args.wire.hidden;
	bool is_logfmt = batch->subject == &logfmt;
	double errors[HIDDEN];
	float due[HIDDEN];

	wire_round_trip(row, hidden, batch->subject->wire, batch->fnuz, due);
	if (is_logfmt)
		logfmt_errors(row, hidden, errors);
	for (uint32_t i = 0; i < hidden; i++) {
		bool is_near = is_logfmt && fabsf(found[i] - due[i]) <= errors[i];

		if (isnan(due[i]) ? !isnan(found[i]) : found[i] != due[i] && !is_near)
			case_fail(__FILE__, __LINE__, "%s: value %u, %a, comes back as %a, not %a",
				  batch->subject->name, i, bf16_value(row[i]), found[i], due[i]);
		CHECK(!isfinite(found[i]) || isfinite(bf16_value(row[i])));
	}
}

/* Gives the most bytes of a slot that the format may use. */
static uint32_t describe(struct batch *batch, uint32_t hidden)
{
	const struct subject *subject = batch->subject;
	struct encode_args *args = &batch->args;

	CHECK_OK(moe_row_format_of(subject->cast, hidden, true, 0, 0, &args->cast));
	CHECK_OK(moe_wire_of(subject->wire, subject == &logfmt, EPD_MOE_TYPE_BF16, hidden,
			     &args->wire));
	copy(batch, batch->global_scale, &subject->global_scale, sizeof(float));
	args->global_scale = subject->has_global_scale ? batch->global_scale : NULL;
	return subject->cast ? args->cast.scales_at + args->cast.scale_count * 4
			     : args->wire.most_bytes;
}

/* Checks the values so far as rows of `hidden`, with zeros to fill the last one. */
static void batch_check(struct batch *batch, uint32_t hidden)
{
	struct encode_args *args = &batch->args;
	uint32_t most = describe(batch, hidden);
	size_t values, slot_bytes;

	args->count = howmany(batch->filled, hidden);
	args->slot_bytes = roundup(most, SLOT_ALIGNMENT) + SLOT_ALIGNMENT;
	values = (size_t)args->count * hidden;
	slot_bytes = (size_t)args->count * args->slot_bytes;
	memset(batch->rows + batch->filled, 0, (values - batch->filled) * sizeof(*batch->rows));
	copy(batch, (void *)args->rows, batch->rows, values * sizeof(*batch->rows));
	copy(batch, args->slots, memset(batch->slots, POISON, slot_bytes), slot_bytes);
	launch(batch);
	copy(batch, batch->slots, args->slots, slot_bytes);
	if (!args->cast.casts) {
		copy(batch, batch->decoded, args->decoded, values * sizeof(*batch->decoded));
		copy(batch, batch->used, args->used, args->count * sizeof(*batch->used));
	}
	for (size_t i = 0; i < args->count; i++) {
		const uint8_t *slot = batch->slots + i * args->slot_bytes;
		uint32_t used = args->cast.casts ? most : batch->used[i];

		CHECK(used <= most && is_filled(slot + used, args->slot_bytes - used, POISON));
		if (args->cast.casts)
			check_cast(batch, batch->rows + i * hidden, slot);
		else
			check_wire(batch, batch->rows + i * hidden, batch->decoded + i * hidden);
	}
	batch->filled = 0;
}

/* Gives a block of zeros to fill. */
static uint16_t *batch_add_block(struct batch *batch)
{
	uint32_t block = batch->subject->block;

	if (batch->filled == BATCH_VALUES)
		batch_check(batch, HIDDEN);
	batch->filled += block;
	return memset(batch->rows + batch->filled - block, 0, block * sizeof(*batch->rows));
}

/* The peak moves through the block, and so through the lanes that share it. NaNs are peaks too. */
CASE(every_magnitude_scales_its_block)
{
	struct batch *batch = batch_open();

	for (batch->subject = subjects; batch->subject < subjects_end; batch->subject++) {
		uint32_t length = batch->subject->block;

		for (uint32_t peak = 0; peak < BF16_SIGN; peak++) {
			uint16_t *block = batch_add_block(batch);
			uint32_t place = peak + peak / OCTAVE;

			block[place % length] = (uint16_t)(peak | (peak % 3 ? 0 : BF16_SIGN));
			block[(place + length / 2) % length] = (uint16_t)(peak - MIN(peak, 333));
		}
		batch_check(batch, HIDDEN);
	}
	batch_close(batch);
}

static uint32_t scale_of(const struct batch *batch, uint16_t peak)
{
	uint16_t row[16] = {peak};
	uint8_t codes[16];
	uint32_t scale;

	cast_row(row, 16, batch->subject->cast, batch->fnuz, global_scale_of(batch->subject), codes,
		 &scale);
	return scale;
}

/*
 * Whether this is the greatest peak with its scale. Where every peak has an FP32 scale of its own,
 * those of one octave stand for all, since the others differ from them by powers of two.
 */
static bool is_tried(const struct batch *batch, uint16_t peak, bool tries_every_octave)
{
	const struct subject *subject = batch->subject;

	if (peak == BF16_INFINITY - 1)
		return true;
	if (subject->wire == EPD_MOE_WIRE_FP8)
		return false;
	if (subject->wire || subject->cast == EPD_MOE_FP8)
		return tries_every_octave || peak / OCTAVE == BF16_512 / OCTAVE;
	return scale_of(batch, peak) != scale_of(batch, peak + 1);
}

/* Both signs of each magnitude from `least` to `peak`, in blocks that start with the peak. */
static void add_values_under(struct batch *batch, uint32_t peak, uint32_t least)
{
	for (uint32_t next = 2 * least; next / 2 <= peak;) {
		uint16_t *block = batch_add_block(batch);

		block[0] = (uint16_t)peak;
		for (uint32_t i = 1; i < batch->subject->block && next / 2 <= peak; i++, next++)
			block[i] = (uint16_t)(next / 2 | next % 2 * BF16_SIGN);
	}
}

/*
 * Under the greatest finite peak, it always tries every value. Under the others, TEST_EVERY_VALUE
 * adds those below LIVE_OCTAVES. With TEST_EVERY_OCTAVE too, no pair of value and peak is left out.
 */
CASE(every_value_is_encoded_under_every_scale)
{
	bool tries_every_value = case_setting("TEST_EVERY_VALUE", 0);
	bool tries_every_octave = case_setting("TEST_EVERY_OCTAVE", 0);
	struct batch *batch = batch_open();

	for (batch->subject = subjects; batch->subject < subjects_end; batch->subject++) {
		for (uint32_t peak = 0; peak < BF16_INFINITY; peak++) {
			bool is_whole = tries_every_value || peak == BF16_INFINITY - 1;

			if (is_tried(batch, peak, tries_every_octave))
				add_values_under(
					batch, peak,
					is_whole ? 0 : peak - MIN(peak, LIVE_OCTAVES * OCTAVE));
		}
		batch_check(batch, HIDDEN);
	}
	batch_close(batch);
}

/* Rows of magnitudes that differ from unit to unit, up to a bound that differs from row to row. */
static void check_random_rows(struct batch *batch, uint32_t hidden)
{
	static const uint16_t oddities[] = {BF16_INFINITY, BF16_NAN, BF16_INFINITY + 1, 0};
	const uint32_t rows = 6;

	for (uint32_t i = 0; i < rows * hidden; i++) {
		uint64_t bits = mix(hidden, i);
		uint32_t bound = BF16_512 + (6 - 4 * (i / hidden)) * OCTAVE;
		uint32_t drop = mix(0, i / 8) % 8 * OCTAVE + bits % ((uint64_t)3 * OCTAVE);
		bool is_odd = (bits >> 32) % 300 == 0;

		batch->rows[i] = (uint16_t)((is_odd ? oddities[bits >> 62] : bound - drop) |
					    (bits >> 16 & BF16_SIGN));
	}
	batch->filled = rows * hidden;
	batch_check(batch, hidden);
}

CASE(rows_that_end_within_a_block_fill_only_their_slots)
{
	static const uint32_t sizes[] = {8,   16,  24,	48,   120,  128, 136,
					 144, 400, 520, 1040, 2872, 2880};
	struct batch *batch = batch_open();

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		for (batch->subject = subjects; batch->subject < subjects_end; batch->subject++)
			if (batch->subject->cast != EPD_MOE_NVFP4 || sizes[i] % 16 == 0)
				check_random_rows(batch, sizes[i]);
		batch->subject = &logfmt;
		check_random_rows(batch, sizes[i]);
	}
	batch_close(batch);
}

CASE(a_bad_global_scale_makes_every_scale_a_nan)
{
	const float bad[] = {0, -1, NAN, INFINITY, 0x1p101F, 0x1p-101F};
	struct subject subject = {"NVFP4 scaled badly", 16, EPD_MOE_NVFP4,
				  .has_global_scale = true};
	struct batch *batch = batch_open();

	batch->subject = &subject;
	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		subject.global_scale = bad[i];
		check_random_rows(batch, 48);
		CHECK(!memcmp(batch->slots + batch->args.cast.scales_at, "\x7f\x7f\x7f", 4));
	}
	batch_close(batch);
}
