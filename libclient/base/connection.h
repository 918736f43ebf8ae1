/* A client's end of the control socket: one request at a time. epctl uses it too. */
#ifndef EPD_CLIENT_BASE_CONNECTION_H
#define EPD_CLIENT_BASE_CONNECTION_H

#include <pthread.h>
#include <stdbool.h>

#include "proto/packet.h"
#include "proto/port.h"
#include "proto/util/clock.h"

/* A daemon that sends nothing for this long is stopped or hung. systemd's watchdog fires sooner. */
#define DAEMON_SILENCE_NS (40 * NS_PER_S)

enum {
	REFUSAL_BYTES = 128
};

/* A daemon that has been replaced, and still runs. */
struct replaced_daemon {
	uint64_t node;
	uint32_t pid;
	char version[VERSION_TEXT_BYTES];
};

struct connection {
	int socket;
	pthread_mutex_t reading;
	uint64_t timeout_ns;
	uint64_t silence_ns; /* DAEMON_SILENCE_NS, or the timeout if that is less */
	bool is_of_rank;     /* so EPD_TIMEOUT sets its timeout */
	/* From the daemon's Welcome, down to why_not_direct. */
	uint64_t node;
	uint32_t queue_path;
	struct port_address ports[EPD_MAX_NICS];
	uint32_t n_ports;
	bool routed;
	struct replaced_daemon predecessors[MAX_DAEMONS - 1];
	uint32_t n_predecessors;
	char why_not_direct[REFUSAL_BYTES];
	/* Called by whichever thread reads, after every packet and once the daemon is gone. */
	void (*on_update)(void *context, bool lost);
	void *context;
	pthread_t watcher;
	bool watched;
};

/*
 * Both connect and exchange Hello and Welcome. connection_close must follow, even on failure. The
 * second is for a rank, and takes the job's timeout.
 */
int connection_open(struct connection *connection, const char *path, uint64_t timeout_ns);
int connection_open_for_rank(struct connection *connection, const char *path, uint64_t timeout_ns);
/* As connection_open, to one of the `predecessors` that another connection was told of. */
int connection_open_to_predecessor(struct connection *connection, const char *path,
				   uint64_t timeout_ns, uint64_t node);
void connection_close(struct connection *connection);

/* Starts the watcher thread, which reads the socket while no request does. */
int connection_watch(struct connection *connection, void (*on_update)(void *context, bool lost),
		     void *context);

/* Sends `request`, with `fd` unless that is -1. On success `reply`, if given, must be released. */
int connection_call(struct connection *connection, const Wire__Packet *request, int fd,
		    Wire__Packet__BodyCase expected, struct packet *reply);

#endif
