/* Cases in which one rank of three gives bad input. */
#ifndef EPD_TESTS_MOE_BAD_INPUT_H
#define EPD_TESTS_MOE_BAD_INPUT_H

#include "tests/moe/calls.h"

enum {
	BAD_RANK = 1,
	WORLD = 3,
};

/* A change to one argument of a call. */
struct change {
	enum call call;
	const char *name;
	size_t offset;
	size_t size;
	bool adds;
	uint64_t value;
	const char *words;		    /* that the error must have */
	int status;			    /* 0: EPD_ERR_INVALID */
	void (*adapt)(struct scene *scene); /* NULL, or makes the scene one that has the argument */
};

#define FIELD(field)                                                                               \
	#field, offsetof(struct calls, field), sizeof(__typeof__(((struct calls *)0)->field))
#define SET(field, value) FIELD(field), false, value
#define ADD(field, value) FIELD(field), true, value

/* For `adapt`. The first two have weights both ways, and no sums. */
void in_plain_rows(struct scene *scene);
void in_grouped_rows(struct scene *scene);
/* Rows of 8 bits, with 3 scales of 2 bytes each. */
void with_own_scales(struct scene *scene);

/* Ends all arrays' life, and makes the calls before `call` for a plain scene with 5 experts. */
struct calls lead_up_to(struct rank *rank, enum call call, uint64_t seed);
/* The same for a change's call and scene. */
struct calls lead_up_to_change(struct rank *rank, const struct change *change, uint64_t seed);
/* A copy of the calls, which on the bad rank has the change. */
struct calls with_bad_input(struct calls calls, const struct change *change);
/*
 * Makes the call, which the bad rank must have refused by name, and the others must fail for.
 * Returns whether this is one of the others, whose outputs are then to be checked.
 */
bool make_refused_call(struct rank *rank, const struct change *change, struct calls calls);
/* The call that failed is made again as it should have been, and so are those after it. */
void repeat_with_good_input(struct calls *calls, enum call call);

#endif
