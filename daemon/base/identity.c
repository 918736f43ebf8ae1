/*
 * A container is a mount, pid or user namespace that is not the host's. A daemon without privileges
 * cannot look at another user's namespaces, so this goes by files that anyone may read.
 */
#include "daemon/base/identity.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
	MAX_GROUPS = 1024,
	LINE_BYTES = 300,
	PATH_BYTES = 64,
	INIT_PID = 1,
	HEXADECIMAL = 16,
};

/* Copies the first line of /proc/PID/NAME that starts with `key`, or leaves `line` empty. */
static void read_process_line(pid_t pid, const char *name, const char *key, char *line)
{
	char path[PATH_BYTES];
	bool found = false;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	file = fopen(path, "re");
	while (file && !found && fgets(line, LINE_BYTES, file))
		found = !strncmp(line, key, strlen(key));
	if (!found)
		*line = '\0';
	if (file)
		fclose(file);
}

/*
 * Returns an id for the process's mount namespace, or 0 if it is unknown. No two namespaces share a
 * mount, so the id of the first mount will do.
 */
static unsigned long first_mount(pid_t pid)
{
	char line[LINE_BYTES];

	read_process_line(pid, "mountinfo", "", line);
	return *line ? strtoul(line, NULL, 10) + 1 : 0;
}

/* Counts the pids on the NSpid line, which has one for each namespace that the process is in. */
static int pid_namespace_depth(pid_t pid)
{
	char line[LINE_BYTES];
	int depth = 0;

	read_process_line(pid, "status", "NSpid:", line);
	for (const char *at = line; *at; at++)
		depth += *at == '\t';
	return depth;
}

static bool shares_our_line(pid_t pid, const char *name, const char *key)
{
	char ours[LINE_BYTES], theirs[LINE_BYTES];

	read_process_line(getpid(), name, key, ours);
	read_process_line(pid, name, key, theirs);
	return !strcmp(ours, theirs);
}

/* `name` starts zeroed. Returns false if the daemon may not see the namespace. */
static bool read_namespace(pid_t pid, const char *kind, char *name)
{
	char path[PATH_BYTES];

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", pid, kind);
	return readlink(path, name, LINE_BYTES - 1) > 0;
}

static bool shares_our_namespace(pid_t pid, const char *kind)
{
	char ours[LINE_BYTES] = "", theirs[LINE_BYTES] = "";

	return read_namespace(getpid(), kind, ours) && read_namespace(pid, kind, theirs) &&
	       !strcmp(ours, theirs);
}

/* Where the daemon may not see the namespace itself, the process's cgroup stands in. */
static void add_namespace(struct identity *identity, pid_t pid, const char *kind)
{
	char name[LINE_BYTES] = "";
	size_t used = strlen(identity->container);

	if (!read_namespace(pid, kind, name))
		read_process_line(pid, "cgroup", "0::", name);
	snprintf(identity->container + used, sizeof(identity->container) - used, "%s %s;", kind,
		 name);
}

/* Whether /proc is that of the daemon's pid namespace. In another, pids name other processes. */
static bool proc_is_ours(void)
{
	char self[PATH_BYTES] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

struct identity identity_of(pid_t pid, uid_t uid)
{
	struct identity identity = {.uid = uid};
	unsigned long mount = proc_is_ours() ? first_mount(pid) : 0;

	if (!mount) {
		identity.is_unseen = true;
		return identity;
	}
	/* A service manager may have given the daemon mounts of its own. */
	if (mount != first_mount(getpid()) && mount != first_mount(INIT_PID))
		snprintf(identity.container, sizeof(identity.container), "mnt %lu;", mount);
	if (pid_namespace_depth(pid) != pid_namespace_depth(getpid()))
		add_namespace(&identity, pid, "pid");
	if (!shares_our_line(pid, "uid_map", ""))
		add_namespace(&identity, pid, "user");
	return identity;
}

bool identity_equals(const struct identity *one, const struct identity *other)
{
	return one->uid == other->uid && one->is_unseen == other->is_unseen &&
	       !strcmp(one->container, other->container);
}

static bool is_on_the_host(const struct identity *identity)
{
	return !identity->is_unseen && !*identity->container;
}

bool identity_is_administrator(const struct identity *identity)
{
	return is_on_the_host(identity) && (identity->uid == 0 || identity->uid == geteuid());
}

bool identity_is_privileged(const struct identity *identity, pid_t pid)
{
	static const char key[] = "CapEff:";
	char line[LINE_BYTES];

	if (identity->is_unseen || identity->uid != 0 || !shares_our_namespace(pid, "user") ||
	    !shares_our_namespace(pid, "pid"))
		return false;
	read_process_line(pid, "status", key, line);
	return *line &&
	       strtoull(line + strlen(key), NULL, HEXADECIMAL) & CAP_TO_MASK(CAP_SYS_ADMIN);
}

/* systemd keeps its units in the unified hierarchy, or without one in the named hierarchy 1. */
bool identity_shares_our_cgroup(const struct identity *identity, pid_t pid)
{
	return !identity->is_unseen && identity->uid == geteuid() &&
	       pid_namespace_depth(pid) == pid_namespace_depth(getpid()) &&
	       shares_our_line(pid, "cgroup", "0::") && shares_our_line(pid, "cgroup", "1:");
}

bool process_is_alive(pid_t pid)
{
	char line[LINE_BYTES], state;

	read_process_line(pid, "status", "State:", line);
	return sscanf(line, "State: %c", &state) == 1 && state != 'Z' && state != 'X';
}

static bool is_in_group(int socket, uint64_t group)
{
	gid_t groups[MAX_GROUPS];
	struct ucred peer;
	socklen_t size = sizeof(groups);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		size = 0;
	for (size_t i = 0; i < size / sizeof(groups[0]); i++)
		if (groups[i] == group)
			return true;
	size = sizeof(peer);
	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.gid == group;
}

const char *identity_why_not_direct(const struct identity *identity, int socket,
				    uint64_t direct_group)
{
	if (is_in_group(socket, direct_group))
		return NULL;
	if (identity->uid != 0)
		return "this user is not in the daemon's --direct-group";
	return is_on_the_host(identity)
		       ? NULL
		       : "root in a container is not in the daemon's --direct-group";
}
