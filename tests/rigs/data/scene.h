/* What all ranks pass in one round. It is all a function of the scene, so each can check alone. */
#ifndef EPD_TESTS_RIGS_DATA_SCENE_H
#define EPD_TESTS_RIGS_DATA_SCENE_H

#include <epd/moe.h>

enum routing {
	ROUTING_UNIFORM,
	ROUTING_SKEWED,	  /* to the first few experts */
	ROUTING_SPARSE,	  /* half of the slots are -1, and all of some tokens' */
	ROUTING_REPEATED, /* a token names experts twice */
	ROUTING_COUNT,
};

enum load {
	LOAD_FULL, /* each rank has `token_cap` tokens, in either mode */
	LOAD_RAGGED,
	LOAD_ONE_EMPTY,
	LOAD_EMPTY,
};

enum placing {
	PLACING_ANY, /* each rank chooses */
	PLACING_PRIVATE,
	PLACING_HEAP,
};

struct scene {
	uint64_t seed; /* of routing and data */
	uint64_t form; /* the seed of token counts, and of what each rank chooses */
	int world;
	struct epd_moe_shape shape;
	enum routing routing;
	enum load load;
	enum placing placing;
	enum epd_moe_format format;
	enum epd_moe_type type; /* of the experts' answers. Any but BF16 is always `inexact` */
	uint32_t blocks;	/* of high-throughput calls */
	uint32_t
		twins; /* unless 0, all ranks take their tokens from so many, `token_cap` or more */
	bool logfmt;
	bool zero_copy;
	bool echo;	 /* combine reads the dispatch's own output, so no sync lies between */
	bool worst_case; /* outputs have the rows that any routing could fill */
	bool inexact;	 /* experts give values whose sum shows the order of the additions */
	bool below_one;	 /* experts give values that LogFMT can all shorten */

	/* Only low latency reads the rest. */
	enum epd_moe_rows layout;
	enum epd_moe_sums sums;
	enum epd_moe_wire wire;
	uint32_t scale_count; /* of the caller's own scales, with rows that are not cast */
	uint32_t scale_width;
	bool sends_weights;
	bool returns_weights;
	bool in_place;
	bool lacks_rows; /* the dispatch's outputs have too few: one short, or half of those due */
	bool varied; /* each rank chooses its alignment, strides of scales, biases and signals */
};

/* What a rank settles for itself. In half of the scenes all choose alike. */
enum choice {
	CHOICE_INDEX,
	CHOICE_SPLIT,
	CHOICE_STRIDE,
	CHOICE_BIASES,
	CHOICE_ALIGNMENT,
	CHOICE_SPARE_ROWS,
	CHOICE_OPTIONAL,
	CHOICE_X_PLACE,
	CHOICE_OUT_PLACE,
	CHOICE_SIDE_PLACE,
	CHOICE_ANSWER_PLACE,
	CHOICE_SUM_PLACE,
	CHOICE_COMBINE_SPLIT,
	CHOICE_SCALE_STRIDES,
	CHOICE_OUT_SCALE_STRIDES,
	CHOICE_ZERO_PADDING,
	CHOICE_GLOBAL_INDICES,
	CHOICE_GLOBAL_SCALE,
	CHOICE_ACQUIRES,
	CHOICE_COMBINE_BLOCKS,
	CHOICE_SIGNALS,
};

/* Small, in BF16, and with work for every pair of ranks. */
struct scene scene_plain(int world, uint64_t seed);
/* `elements` bounds the low-latency output, and so the cost. */
struct scene scene_random(int world, uint64_t seed, uint64_t elements);
/* Draws what only low latency has. A fifth of the scenes stay as they are. */
struct scene scene_with_ll_options(struct scene scene);
/* A plain scene in this layout, which unless PADDED has weights both ways and inexact answers. */
struct scene scene_laid_out(struct scene scene, enum epd_moe_rows layout, enum epd_moe_sums sums);
bool scene_is_padded(const struct scene *scene);
/* Whether low latency casts the scene's tokens. */
bool scene_casts(const struct scene *scene);
void scene_describe(const struct scene *scene, char *text, size_t size);

uint32_t scene_choice(const struct scene *scene, int rank, enum choice choice, uint32_t limit);
uint32_t scene_local_experts(const struct scene *scene);
/* The rank that has this expert, or -1 for none. */
int scene_owner(const struct scene *scene, int expert);
uint32_t scene_tokens(const struct scene *scene, int rank);
/* Which of the `twins` a token is. That differs with the rank and with the `form`. */
uint32_t scene_twin(const struct scene *scene, int rank, uint32_t token);

struct route {
	int experts[EPD_MOE_MAX_TOPK];
	float weights[EPD_MOE_MAX_TOPK];
	uint64_t ranks; /* a bit for each that it reaches */
};

struct route scene_route(const struct scene *scene, int rank, uint32_t token);
bool route_names(const struct scene *scene, const struct route *route, int expert);

/* The row that a rank dispatches. No two tokens have the same, even in FP8. */
void scene_token(const struct scene *scene, int rank, uint32_t token, uint16_t *row);
/*
 * What `maker`, an expert or a rank, makes of that, in the scene's type. Unless the scene is
 * `inexact`, weighted sums of these are exact in FP32.
 */
void scene_answer(const struct scene *scene, int maker, int rank, uint32_t token, void *row);
/* Another value of a token, such as a scale. */
uint32_t scene_word(const struct scene *scene, int rank, uint32_t token, uint32_t index);

#endif
