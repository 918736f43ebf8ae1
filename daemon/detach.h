/* `epd --detach`: the command returns once the daemon serves, or has failed. */
#ifndef EPD_DAEMON_DETACH_H
#define EPD_DAEMON_DETACH_H

/*
 * Returns only in the daemon, or with an error. The calling process waits for detach_finish, prints
 * the daemon's pid and exits with 0; or with 1, if the daemon ends first. No other thread may run.
 */
int detach_start(int *channel);
/* Accepts a `channel` of -1. */
void detach_finish(int *channel);

#endif
