/* TCP sockets that never block, raise no signal and do not survive an exec. */
#ifndef EPD_CLIENT_BOOTSTRAP_TCP_SOCKET_H
#define EPD_CLIENT_BOOTSTRAP_TCP_SOCKET_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	TCP_HOST_BYTES = 256,
	TCP_AGAIN = 1, /* beside 0 and the statuses: not now, and failure_text() says why */
};

struct tcp_address {
	char host[TCP_HOST_BYTES];
	uint16_t port;
	bool is_launchers; /* the host is the launcher's own, and only presumed to be rank 0's */
	bool is_local;	   /* a launcher says that all ranks are on this node */
};

/* Parses "host:port" or "[IPv6]:port", as EPD_BOOTSTRAP has it. */
int tcp_address_parse(const char *text, struct tcp_address *address);

/* Each tries once, and may return TCP_AGAIN. */
int tcp_listen(const struct tcp_address *address, int *fd);
/* Listens on a free port, at this end's address of a connection, and gives both as a peer needs
 * them. */
int tcp_listen_beside(int connection, int *fd, char *host, size_t host_size, uint16_t *port);
int tcp_accept(int listener, int *fd);
int tcp_connect(const struct tcp_address *address, uint64_t deadline, int *fd);

/* Ends the connection even if a forked child holds a copy. Accepts an fd of -1. */
void tcp_close(int *fd);

/* Polls for `events`. Returns false at the deadline. */
bool tcp_wait(int fd, short events, uint64_t deadline);

#endif
