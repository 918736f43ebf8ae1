/*
 * Goes before a test's kernels, so that the device API is compiled once and not at every call.
 * That is many times quicker to build. The platform's own primitives are inlined as ever.
 */
#ifndef EPD_TESTS_SUPPORT_OUTLINED_H
#define EPD_TESTS_SUPPORT_OUTLINED_H

#include <epd/platform/platform.h>

#undef EPD_DEVICE
#ifdef EPD_PLATFORM_CPU_H
#define EPD_DEVICE static inline
#else
#define EPD_DEVICE EPD_DEVICE_COLD
#endif

#endif
