/* Checks on the arguments of public calls. */
#ifndef EPD_CLIENT_BASE_ARGS_H
#define EPD_CLIENT_BASE_ARGS_H

#include <stddef.h>
#include <stdint.h>

#include "proto/util/failure.h"

/* Returns an error from a public call if a required argument is NULL. */
#define REQUIRE(pointer)                                                                           \
	do {                                                                                       \
		if (!(pointer))                                                                    \
			return fail(EPD_ERR_INVALID, "%s: " #pointer " is NULL", __func__);        \
	} while (0)

/* The error for a handle that a forked child has inherited. */
#define fail_forked(call)                                                                          \
	fail(EPD_ERR_INVALID, "%s: a job does not survive fork; join another", call)

#define ARGS_SIZE_REMEDY "set `size` to the struct's sizeof"

/* Checks an array's alignment. It may be NULL if `count` is 0, so 0 also stands for "optional". */
int args_check_array(const char *name, const void *array, uint64_t count, size_t alignment);

/*
 * Copies a struct that starts with its size, from older or newer headers. `known` is its size in
 * this libepd. Fields beyond that must be zero. If `given` is NULL, `options` stay as they are.
 * `remedy` ends the message about a bad size.
 */
int args_copy_sized(const void *given, void *options, size_t known, const char *remedy);
/*
 * As args_copy_sized, for a struct that has grown since the first release. The fields from
 * offset `least` on keep their defaults if `given` ends there.
 */
int args_copy_grown(const void *given, void *options, size_t least, size_t known,
		    const char *remedy);

/* Copies the caller's arguments, which start with their size. */
int args_take(const void *given, void *args, size_t known);
/* The same, with `least` as for args_copy_grown. */
int args_take_grown(const void *given, void *args, size_t least, size_t known);

#endif
