/*
 * While a daemon is being replaced, some ranks of a job may reach the old one and some the new. A
 * join or a meeting then returns STATUS_REPLACED on the ranks that must connect again, and starts
 * over. The old daemon says so itself if the ranks meet through it, or if it ends before a rank has
 * announced its arrival. Ranks that meet elsewhere all find it in the first step, before any has
 * entered the job at its daemon.
 */
#ifndef EPD_CLIENT_BOOTSTRAP_RESTART_H
#define EPD_CLIENT_BOOTSTRAP_RESTART_H

#include "libclient/bootstrap/bootstrap.h"

/* Word `word` of each rank's payload is its daemon's node id. All ranks get the same result. */
int restart_if_split(const struct bootstrap *bootstrap, int word);

/* Returns whether to start over. `*tries` starts at 0. After the last, `*status` is a public one.
 */
bool restart_is_due(int *status, int *tries);

#endif
