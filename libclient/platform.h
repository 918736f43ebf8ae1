/* Finds and loads a platform's module, and opens one of its devices. */
#ifndef EPD_CLIENT_PLATFORM_H
#define EPD_CLIENT_PLATFORM_H

#include "proto/module.h"

struct platform {
	const struct module_ops *ops; /* NULL until a device is open */
	struct device *device;
	struct device_info info;
	uint64_t number;
};

/* A NULL name means $EPD_PLATFORM, or else the first platform that has a device. */
int platform_open(struct platform *platform, const char *name, int device);
void platform_close(struct platform *platform);

/* The path of a file in the folder of modules and kernels beside libepd. */
void platform_own_file(const char *name, char *path, size_t size);
const char *platform_name(uint64_t number);
const char *platform_library_suffix(const struct platform *platform);

/* Makes a call of the module, and takes over its reason if it fails. */
#define PLATFORM_CALL(platform, call, ...)                                                         \
	platform_check((platform)->ops, (platform)->ops->call((platform)->device, ##__VA_ARGS__))
int platform_check(const struct module_ops *ops, int status);

#endif
