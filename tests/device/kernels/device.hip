/* All of this suite's kernels, as one file for each platform and wave size. */
#include "tests/device/kernels/batches.h"
#include "tests/device/kernels/data.h"
#include "tests/device/kernels/queues.h"
