/* All of epbench's kernels, as one file for each platform. */
#include "tools/epbench/kernels/plain.h"
#include "tools/epbench/kernels/post.h"
#include "tools/epbench/kernels/transfer.h"
