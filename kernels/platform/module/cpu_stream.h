/* The CPU's one stream: a launch runs to its end at once, unless a graph is being recorded. */
#ifndef EPD_MODULE_CPU_STREAM_H
#define EPD_MODULE_CPU_STREAM_H

#include "proto/module.h"

struct device {
	struct cpu_graph *recording;
};

int cpu_launch(struct device *device, void *stream, const void *handle, uint32_t blocks,
	       uint32_t threads, const void *args, size_t args_size);
int cpu_sync(struct device *device, void *stream);
/* With one stream, other streams and events have nothing to do. */
int cpu_handle_create(struct device *device, void **handle);
void cpu_handle_free(struct device *device, void *handle);
int cpu_event_pass(struct device *device, void *event, void *stream);
int cpu_graph_begin(struct device *device);
int cpu_graph_end(struct device *device, void **graph);
int cpu_graph_launch(struct device *device, void *graph);
/* Accepts NULL. */
void cpu_graph_free(struct device *device, void *graph);

#endif
