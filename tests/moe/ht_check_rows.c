/*
 * What a high-throughput dispatch must give. Each output is built on the host from poison, and all
 * its bytes are compared, so those that must not be written are checked too.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/moe/ht.h"

enum output {
	OUT,
	SCALES,
	IDX,
	WEIGHTS,
	SOURCES,
	TOKEN_ROWS,
	OUTPUTS,
};

struct image {
	const struct ht *ht;
	uint64_t lost;		  /* ranks whose rows are zeroed */
	struct array of[OUTPUTS]; /* only their hosts' copies are their own */
	void *row;
};

static size_t scale_place(const struct ht *ht, size_t row, size_t scale)
{
	const uint64_t *strides = ht->dispatch.out_scale_strides;
	size_t count = ht->dispatch.scale_words, in_word = sizeof(uint32_t) / ht_scale_width(ht);
	size_t words = (count + in_word - 1) / in_word,
	       tile = row / HT_TILE_ROWS * words + scale / in_word;

	if (ht->dispatch.tiled_scales)
		return (tile * HT_TILE_ROWS + row % 32 * 4 + row % HT_TILE_ROWS / 32) * in_word +
		       scale % in_word;
	return row * (strides[0] ?: count) + scale * (strides[1] ?: 1);
}

/* With no origin, the row and its scales are zero. So is the rest of a tile's last word. */
static void put_row(struct image *image, size_t row, const struct origin *origin)
{
	const struct ht *ht = image->ht;
	size_t bytes = ht_row_bytes(ht), width = ht_scale_width(ht),
	       count = ht->dispatch.scale_words;

	memset(image->row, 0, bytes);
	if (origin)
		ht_token(ht, *origin, image->row);
	memcpy((char *)image->of[OUT].host + row * bytes, image->row, bytes);
	for (uint32_t scale = 0;
	     scale < count || (ht->dispatch.tiled_scales && scale * width % sizeof(uint32_t));
	     scale++) {
		if (origin && scale < count)
			ht_scale_put(ht, *origin, scale, image->of[SCALES].host,
				     scale_place(ht, row, scale));
		else
			memset((char *)image->of[SCALES].host + scale_place(ht, row, scale) * width,
			       0, width);
	}
}

static void put_number(struct image *image, enum output output, size_t at, int64_t value)
{
	if (image->of[output].bytes)
		index_set(&image->of[output],
			  output == IDX ? image->ht->dispatch.index : EPD_MOE_INT32, at, value);
}

/* A replay writes no indices or weights. */
static void put_choice(struct image *image, size_t at, int index, float weight)
{
	if (image->ht->dispatch.out_idx)
		put_number(image, IDX, at, index);
	if (image->ht->dispatch.out_weights)
		((float *)image->of[WEIGHTS].host)[at] = weight;
}

static void put_token(struct image *image, size_t i)
{
	const struct ht *ht = image->ht;
	const struct origin *origin = (struct origin *)ht->origins.host + i;
	struct route route = scene_route(&ht->scene, origin->rank, origin->token);
	size_t topk = ht->layout.topk, entry = i * (HT_ROWS_AT + topk);
	const int32_t *places = (int32_t *)ht->places.host + i * topk;
	bool came = !(image->lost & BIT(origin->rank)),
	     is_masked = ht->form.layout == EPD_MOE_DEFAULT_ROWS;
	int64_t token = came ? (int64_t)origin->token : -1;

	put_number(image, TOKEN_ROWS, entry,
		   came ? (int64_t)origin->rank * ht->scene.shape.token_cap + token : -1);
	put_number(image, TOKEN_ROWS, entry + 1, token);
	if (!ht_is_grouped(ht)) {
		put_row(image, i, came ? origin : NULL);
		put_number(image, SOURCES, i, token);
	}
	for (size_t slot = 0; slot < topk; slot++) {
		int expert = came ? route.experts[slot] : -1;
		int local = places[slot] >= 0 ? expert % (int)scene_local_experts(&ht->scene) : -1;
		float weight = came && (places[slot] >= 0 || !is_masked) ? route.weights[slot] : 0;

		put_number(image, TOKEN_ROWS, entry + HT_ROWS_AT + slot, came ? places[slot] : -1);
		if (!ht_is_grouped(ht)) {
			put_choice(image, i * topk + slot,
				   ht->dispatch.global_indices || !came ? expert : local, weight);
		} else if (places[slot] >= 0) {
			put_row(image, (size_t)places[slot], came ? origin : NULL);
			put_number(image, SOURCES, (size_t)places[slot], token);
			put_choice(image, (size_t)places[slot], -1, weight);
		}
	}
}

static void draw_image(struct image *image)
{
	const struct ht *ht = image->ht;
	size_t topk = ht->layout.topk;

	for (const struct array *each = image->of; each < image->of + OUTPUTS; each++)
		memset(each->host, POISON, each->bytes);
	for (size_t row = 0; ht->dispatch.zero_padding && row < ht->due_rows; row++) {
		put_row(image, row, NULL);
		put_choice(image, row, -1, 0);
	}
	for (size_t i = 0; i < ht->received; i++)
		put_token(image, i);
	for (size_t at = ht->received * topk;
	     ht->form.layout == EPD_MOE_DEFAULT_ROWS && at < ht->dispatch.rows * topk; at++)
		put_choice(image, at, -1, 0);
}

/* Gives the first output that differs from the image of `lost`, or OUTPUTS. */
static enum output first_wrong(struct image *image, const struct array *const *found, uint64_t lost)
{
	enum output output = 0;

	image->lost = lost;
	draw_image(image);
	while (output < OUTPUTS &&
	       !memcmp(found[output]->host, image->of[output].host, found[output]->bytes))
		output++;
	return output;
}

static _Noreturn void fail_at(const struct ht *ht, const struct array *found, const uint8_t *due)
{
	const uint8_t *bytes = found->host;
	size_t at = 0;

	while (bytes[at] == due[at])
		at++;
	rank_fail(ht->rank, __FILE__, __LINE__,
		  "byte %zu of %zu in %s is 0x%x, not 0x%x; %u of %u rows are due", at,
		  found->bytes, found->name, bytes[at], due[at], ht->due_rows, ht->dispatch.rows);
}

void ht_check_dispatch(struct ht *ht)
{
	const struct array *found[OUTPUTS] = {&ht->out,		&ht->out_scales, &ht->out_idx,
					      &ht->out_weights, &ht->sources,	 &ht->token_rows};
	struct image image = {ht, .row = zeroed(ht->scene.shape.hidden, sizeof(float))};
	enum output wrong;

	EXPECT_OK(ht->rank, epd_sync(ht->rank->job));
	for (enum output output = 0; output < OUTPUTS; output++) {
		array_fetch(ht->rank, found[output]);
		image.of[output] = *found[output];
		image.of[output].host = zeroed(found[output]->bytes, 1);
	}
	wrong = first_wrong(&image, found, ht->lost);
	if (wrong < OUTPUTS && ht->doubtful)
		wrong = first_wrong(&image, found, ht->lost | ht->doubtful);
	if (wrong < OUTPUTS)
		fail_at(ht, found[wrong], image.of[wrong].host);
	for (enum output output = 0; output < OUTPUTS; output++)
		free(image.of[output].host);
	free(image.row);
}
