#include "libclient/bootstrap/tcp_socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "libclient/base/forks.h"
#include "proto/util/deadline.h"
#include "proto/util/failure.h"
#include "proto/util/memfd.h"
#include "proto/util/text.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
/* Bounds one connect, so that an address that drops packets leaves time for the host's others. */
#define CONNECT_NS (5 * NS_PER_S)

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

static in_port_t *port_in(union socket_address *address)
{
	return address->any.sa_family == AF_INET6 ? &address->ipv6.sin6_port
						  : &address->ipv4.sin_port;
}

int tcp_address_parse(const char *text, struct tcp_address *address)
{
	bool bracketed = *text == '[';
	const char *host = text + bracketed;
	size_t length = strcspn(host, bracketed ? "]" : ":");
	const char *colon = host + length + (bracketed && host[length]);
	uint64_t port;

	if (!length || length >= sizeof(address->host) || *colon != ':' || strchr(colon + 1, ':'))
		return fail(EPD_ERR_INVALID,
			    "EPD_BOOTSTRAP must be daemon, host:port or [IPv6]:port, not '%.64s'",
			    text);
	TRY(text_to_number("the port in EPD_BOOTSTRAP", colon + 1, 1, UINT16_MAX, &port));
	snprintf(address->host, sizeof(address->host), "%.*s", (int)length, host);
	address->port = (uint16_t)port;
	return 0;
}

/* An unknown name returns TCP_AGAIN, since it may come to exist a moment later, as a pod's does. */
static int resolve(const struct tcp_address *address, struct addrinfo **found)
{
	const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
	char port[sizeof("65535")];
	int error;

	snprintf(port, sizeof(port), "%u", address->port);
	error = getaddrinfo(address->host, port, &hints, found);
	return error ? fail(TCP_AGAIN, "cannot resolve the name: %s", gai_strerror(error)) : 0;
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

/*
 * Clients set SO_REUSEADDR too. One whose ephemeral port happens to be rank 0's port must not keep
 * rank 0 from binding it.
 */
static int open_socket(int family, int *fd)
{
	*fd = socket(family, SOCK_STREAM | SOCKET_FLAGS, 0);
	if (*fd < 0)
		return errno == EAFNOSUPPORT ? fail(TCP_AGAIN, "%m") : fail_errno("socket");
	forks_guard(*fd);
	set_option(*fd, SOL_SOCKET, SO_REUSEADDR, true);
	set_option(*fd, IPPROTO_TCP, TCP_NODELAY, true);
	if (family == AF_INET6)
		set_option(*fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
	return 0;
}

/* Sets `*usable` unless this node has no such address. */
static int listen_at(const struct sockaddr *place, socklen_t length, int *fd, bool *usable)
{
	int status = open_socket(place->sa_family, fd);

	*usable = status != TCP_AGAIN;
	if (*fd < 0 || (!bind(*fd, place, length) && !listen(*fd, SOMAXCONN)))
		return status;
	*usable = errno != EADDRNOTAVAIL;
	status = errno == EADDRINUSE ? fail(TCP_AGAIN, "the port is in use")
				     : fail_errno("listening for the other ranks");
	tcp_close(fd);
	return status;
}

static int listen_everywhere(uint16_t port, int *fd)
{
	const struct sockaddr_in6 both = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
	const struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(port)};
	bool usable;
	int status = listen_at((const struct sockaddr *)&both, sizeof(both), fd, &usable);

	return usable ? status
		      : listen_at((const struct sockaddr *)&ipv4, sizeof(ipv4), fd, &usable);
}

static bool is_loopback(const struct sockaddr *place)
{
	if (place->sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)place)->sin6_addr);
	return ntohl(((const struct sockaddr_in *)place)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
	       IN_LOOPBACKNET;
}

/* Debian maps a node's own name to 127.0.1.1, which is not what it means on other nodes. */
static bool differs_elsewhere(const struct tcp_address *address, const struct sockaddr *place)
{
	const char *host = address->host;
	bool numeric = strchr(host, ':') || !host[strspn(host, "0123456789.")];

	return is_loopback(place) && !address->is_local && !numeric &&
	       !strcasestr(host, "localhost") && !strcasestr(host, "loopback");
}

/*
 * An address that is not this node's may be forwarded to it, as a container's published port is.
 * Such connections arrive at the address from which the node would reach that one.
 */
static int listen_behind(const struct addrinfo *place, uint16_t port, int *fd, bool *usable)
{
	union socket_address own = {0};
	socklen_t length = sizeof(own);
	int probe = socket(place->ai_family, SOCK_DGRAM | SOCKET_FLAGS, 0);
	/* To connect a datagram socket only looks up the route. */
	bool has_route = probe >= 0 && !connect(probe, place->ai_addr, place->ai_addrlen) &&
			 !getsockname(probe, &own.any, &length);

	fd_close(&probe);
	if (!has_route)
		return fail(TCP_AGAIN, "this node neither has that address nor a route to it");
	*port_in(&own) = htons(port);
	return listen_at(&own.any, length, fd, usable);
}

int tcp_listen(const struct tcp_address *address, int *fd)
{
	const struct addrinfo *each;
	bool usable = false, is_unknown = false;
	struct addrinfo *found;
	int status = resolve(address, &found);

	if (status)
		return status;
	for (each = found; each && !usable; each = each->ai_next)
		if (differs_elsewhere(address, each->ai_addr))
			is_unknown = true;
		else
			status = listen_at(each->ai_addr, each->ai_addrlen, fd, &usable);
	if (!usable && is_unknown)
		status = listen_everywhere(address->port, fd);
	else if (!usable && address->is_launchers)
		status = fail(EPD_ERR_INVALID,
			      "rank 0 is not on the launcher's host %s, where the other ranks look "
			      "for it; set MASTER_ADDR to its own",
			      address->host);
	else
		for (each = found; each && !usable; each = each->ai_next)
			status = listen_behind(each, address->port, fd, &usable);
	freeaddrinfo(found);
	return status;
}

int tcp_listen_beside(int connection, int *fd, char *host, size_t host_size, uint16_t *port)
{
	union socket_address own = {0};
	socklen_t length = sizeof(own);
	bool usable;

	if (getsockname(connection, &own.any, &length) ||
	    getnameinfo(&own.any, length, host, (socklen_t)host_size, NULL, 0, NI_NUMERICHOST))
		return fail(TCP_AGAIN, "the connection has no address");
	*port_in(&own) = 0;
	TRY(listen_at(&own.any, length, fd, &usable));
	if (*fd < 0 || getsockname(*fd, &own.any, &length)) {
		tcp_close(fd);
		return fail_errno("getsockname");
	}
	*port = ntohs(*port_in(&own));
	return 0;
}

/*
 * The connection inherits the listener's options. Only a lack of fds or memory is an error: any
 * other concerns just that one connection.
 */
int tcp_accept(int listener, int *fd)
{
	*fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);
	forks_guard(*fd);
	if (*fd >= 0)
		return 0;
	if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
		return fail_errno("accepting a rank");
	return TCP_AGAIN;
}

static int connect_to(const struct addrinfo *place, uint64_t deadline, int *fd)
{
	uint64_t soon = deadline_now() + CONNECT_NS;
	int status = open_socket(place->ai_family, fd), error = ETIMEDOUT;
	socklen_t length = sizeof(error);

	if (*fd < 0)
		return status;
	if (connect(*fd, place->ai_addr, place->ai_addrlen) && errno != EINPROGRESS)
		error = errno;
	else if (tcp_wait(*fd, POLLOUT, soon < deadline ? soon : deadline))
		getsockopt(*fd, SOL_SOCKET, SO_ERROR, &error, &length);
	if (!error)
		return 0;
	tcp_close(fd);
	errno = error;
	return fail(TCP_AGAIN, "%m");
}

int tcp_connect(const struct tcp_address *address, uint64_t deadline, int *fd)
{
	struct addrinfo *found;
	int status;

	TRY(resolve(address, &found));
	status = TCP_AGAIN;
	for (const struct addrinfo *each = found; each && status == TCP_AGAIN; each = each->ai_next)
		status = connect_to(each, deadline, fd);
	freeaddrinfo(found);
	return status;
}

void tcp_close(int *fd)
{
	if (*fd >= 0)
		shutdown(*fd, SHUT_RDWR);
	forks_forget(*fd);
	fd_close(fd);
}

bool tcp_wait(int fd, short events, uint64_t deadline)
{
	return deadline_poll(&(struct pollfd){fd, events}, 1, deadline) > 0;
}
