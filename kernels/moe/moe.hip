/*
 * The kernels behind <epd/moe.h>, built as one code object. Start with libclient/moe/kernel_abi.h
 * for the data, common/handshake.h for what every call does, and ht/channel.h or ll/call.h for
 * the two modes.
 */
#include "kernels/moe/control.h"
#include "kernels/moe/ht/combine.h"
#include "kernels/moe/ht/dispatch.h"
#include "kernels/moe/ht/layout.h"
#include "kernels/moe/ll/combine.h"
#include "kernels/moe/ll/dispatch.h"
