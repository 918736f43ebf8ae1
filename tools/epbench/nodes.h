/* --ranks-per-node: ranks of one machine act as several nodes, with queues between those. */
#ifndef EPD_EPBENCH_NODES_H
#define EPD_EPBENCH_NODES_H

#include "tools/epbench/bench.h"

/* Refuses the flag beside a forced path. */
int nodes_resolve(const struct config *config);
/* Call it before ranks start as threads, which may then change $EPD_NODE but need not add it. */
int nodes_prepare(const struct config *config);
/* epd_join, on the rank's pretended node if there are any. */
int nodes_join(struct bench *bench, struct epd_join_options options);

#endif
