/* The device API: one source for HIP, CUDA and the CPU. docs/device-api.md is its manual. */
#ifndef EPD_DEVICE_H
#define EPD_DEVICE_H

/* First, since it decides how the functions of the other headers are compiled. */
#include <epd/platform/platform.h>

#include <epd/device/atomic.h>
#include <epd/device/barrier.h>
#include <epd/device/batch.h>
#include <epd/device/context.h>
#include <epd/device/signal.h>
#include <epd/device/steps.h>
#include <epd/device/transfer.h>

#endif
