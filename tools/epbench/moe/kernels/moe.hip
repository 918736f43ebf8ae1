/* The kernels of `epbench moe`, as one file for each platform. */
#include "tools/epbench/moe/kernels/baselines.h"
#include "tools/epbench/moe/kernels/data.h"
