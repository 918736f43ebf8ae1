/*
 * What ranks that are threads of one process cost. This program replaces a few of libc's functions,
 * and so sees libepd's calls of them.
 */
#ifndef EPD_TESTS_SCALE_COSTS_H
#define EPD_TESTS_SCALE_COSTS_H

#include <stdint.h>

/* What libepd's calls on this thread find in EPD_NODE. */
extern _Thread_local char thread_node[16];
/* Unless 0, this thread's TCP connections to any other port are refused. */
extern _Thread_local uint16_t thread_only_port;
/* Before the threads start. */
void costs_share_cores(int threads);
/* For an all-gather of the test's own. */
void costs_add_bytes(uint64_t bytes);

/* The bytes that this thread has sent, received, read and written. */
uint64_t costs_thread_bytes(void);
uint64_t costs_thread_cpu_ns(void);
/* Of this process and the test's daemon together. */
uint64_t costs_cpu_ns(void);
uint64_t costs_peak_memory(void);

#endif
