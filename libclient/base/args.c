#include "libclient/base/args.h"

#include <string.h>

#include "proto/util/failure.h"

int args_check_array(const char *name, const void *array, uint64_t count, size_t alignment)
{
	if (!array && count)
		return fail(EPD_ERR_INVALID, "%s is NULL", name);
	if ((uintptr_t)array & (alignment - 1))
		return fail(EPD_ERR_INVALID, "%s is at %p, and must be aligned to %zu bytes", name,
			    array, alignment);
	return 0;
}

enum {
	MAX_OPTIONS_BYTES = 4096
};

int args_copy_grown(const void *given, void *options, size_t least, size_t known,
		    const char *remedy)
{
	size_t size = given ? *(const size_t *)given : 0;

	if (!given)
		return 0;
	if (size < least || size > MAX_OPTIONS_BYTES)
		return fail(EPD_ERR_INVALID, "the options have a size of %zu; %s", size, remedy);
	for (size_t at = known; at < size; at++)
		if (((const char *)given)[at])
			return fail(EPD_ERR_VERSION,
				    "the options use a field that libepd " EPD_VERSION
				    " lacks; upgrade it");
	memcpy(options, given, size < known ? least : known);
	return 0;
}

int args_copy_sized(const void *given, void *options, size_t known, const char *remedy)
{
	return args_copy_grown(given, options, known, known, remedy);
}

int args_take(const void *given, void *args, size_t known)
{
	return args_take_grown(given, args, known, known);
}

int args_take_grown(const void *given, void *args, size_t least, size_t known)
{
	return given ? args_copy_grown(given, args, least, known, ARGS_SIZE_REMEDY)
		     : fail(EPD_ERR_INVALID, "args is NULL");
}
