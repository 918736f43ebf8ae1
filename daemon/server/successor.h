/*
 * A replaced daemon's link to the serving one, by which it gets epctl's connections. If that daemon
 * ends, this one keeps its jobs, and attaches to whichever daemon next listens on the socket.
 */
#ifndef EPD_DAEMON_SERVER_SUCCESSOR_H
#define EPD_DAEMON_SERVER_SUCCESSOR_H

#include "daemon/daemon.h"

/* Sets `daemon->successor`, which keeps a copy of `link`. The daemon `pid` has sent Commit on it.
 */
int successor_open(struct daemon *daemon, int link, pid_t pid);
/* Returns the successor's pid, or 0 if there is none or it has ended. */
pid_t successor_living_pid(const struct daemon *daemon);
/* Answers the Commit, and starts to read the link. The successor may have ended meanwhile. */
void successor_start(struct daemon *daemon);
/* Accepts a daemon that has none. The loop must run to its end. */
void successor_close(struct daemon *daemon);

#endif
