/*
 * systemd answers no notification, but it closes an fd that comes with one, unless it stores it. So
 * a notification carries the write end of a pipe, and the read end shows what became of that.
 */
#ifndef EPD_DAEMON_SERVER_SD_PIPE_H
#define EPD_DAEMON_SERVER_SD_PIPE_H

#include "daemon/daemon.h"

/*
 * Sets `daemon->sd_pipe`, in place of an earlier one. Once systemd has closed its end, that is
 * freed and `on_closed` is called. If nothing can be sent, it is called at once.
 */
void sd_pipe_send(struct daemon *daemon, const char *notification,
		  void (*on_closed)(struct daemon *daemon));
/* Accepts a daemon that has none. The loop must run once more. */
void sd_pipe_free(struct daemon *daemon);

#endif
