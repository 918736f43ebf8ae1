/* Who is at the other end of a connection, according to the kernel: a uid and a container. */
#ifndef EPD_DAEMON_BASE_IDENTITY_H
#define EPD_DAEMON_BASE_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
	CONTAINER_BYTES = 640
};

struct identity {
	uid_t uid;
	/* The process is hidden from the daemon, so it could be in any container. */
	bool is_unseen;
	char container[CONTAINER_BYTES]; /* only for comparing; empty on the host */
};

struct identity identity_of(pid_t pid, uid_t uid);
bool identity_equals(const struct identity *one, const struct identity *other);
/* Whether this is root or the daemon's own user, outside any container. */
bool identity_is_administrator(const struct identity *identity);
/* Whether this is root with CAP_SYS_ADMIN over the host, as in a privileged container. */
bool identity_is_privileged(const struct identity *identity, pid_t pid);
/* Whether this is the daemon's user in the daemon's cgroup, and so in its systemd unit. */
bool identity_shares_our_cgroup(const struct identity *identity, pid_t pid);
/* As systemd judges it: not once its first thread has ended, though others may still hold its fds.
 */
bool process_is_alive(pid_t pid);

/*
 * Returns NULL if the client on this socket may use path `direct`, and otherwise the reason. The
 * path is restricted because it hands over a verbs context, which cannot be revoked.
 */
const char *identity_why_not_direct(const struct identity *identity, int socket,
				    uint64_t direct_group);

#endif
