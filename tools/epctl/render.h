/* The JSON and the table cells that several commands share. */
#ifndef EPD_EPCTL_RENDER_H
#define EPD_EPCTL_RENDER_H

#include "tools/epctl/filter.h"

#define REPORTED_MARK "*"
#define LEGEND REPORTED_MARK " the rank's own word    - unknown"

json_t *status_to_json(const struct session *session, const Wire__DaemonStatus *status);
/* Prints a line for each replaced daemon in the result of status_to_json. */
void print_replaced(const json_t *status);
json_t *warnings_to_json(const Wire__DaemonStatus *status);
/* Prints at most `most` of them, and says how many it leaves out. */
void print_warnings(const json_t *warnings, size_t most);
json_t *nic_to_json(const Wire__NicInfo *nic);
json_t *queue_to_json(const struct queue_walk *at);

/* Returns the cell for a stall's name or null, with REPORTED_MARK if only the rank says so. */
json_t *stall_to_cell(const json_t *name, const char *otherwise);

/* Fetches the events that the session has not seen yet. */
int events_get(struct session *session, json_t **events);
void events_keep_last(json_t *events, uint64_t count);

static inline void print_legend(const json_t *rows)
{
	if (json_array_size(rows))
		puts(LEGEND);
}

#endif
