/* The daemon's settings. One table drives the file, the flags, --help and `epctl config`. */
#ifndef EPD_DAEMON_CONFIG_OPTIONS_H
#define EPD_DAEMON_CONFIG_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/log.h"
#include "daemon/base/quota.h"
#include "daemon/config/config_file.h"
#include "daemon/config/option_value.h"

#define DEFAULT_CONFIG_PATH "/etc/epd/epd.conf"
#define ANY_FIRST_INDEX UINT64_MAX

enum {
	POOL_MAX_ENTRIES = 64,
	/* The queues that a pool entry's memfd has room for. Unused room costs no memory. */
	POOL_ENTRY_CAPACITY = 1024,
	N_OPTIONS = 26,
	OPTION_TEXT_BYTES = 512,
};

/* Where a value came from. Each origin overrides those before it. */
enum option_origin {
	ORIGIN_DEFAULT,
	ORIGIN_FILE,
	ORIGIN_ENVIRONMENT,
	ORIGIN_FLAG,
	ORIGIN_SYSTEMD, /* the socket that it passed */
};

enum options_purpose {
	PURPOSE_SERVE,
	PURPOSE_CHECK,
	PURPOSE_ANSWERED, /* --help or --version has printed, and there is no more to do */
};

/* The struct points into itself and into argv, so it must not move. */
struct options {
	const char *socket;
	enum backend_choice backend;
	enum log_level log_level;
	struct amounts quotas; /* of each tenant */
	uint64_t heartbeat_timeout_ns;
	uint64_t hello_timeout_ns;
	uint64_t grace_ns;

	const char *nics; /* NULL: the daemon chooses */
	bool routed;
	bool trust_pcie_order;
	const char *gid_indices; /* NULL: the best on each port */
	uint64_t pkey_index;
	uint64_t service_level;
	uint64_t traffic_class;
	uint64_t ack_timeout;
	uint64_t retries;
	uint64_t direct_group;
	uint64_t pool_entries;
	uint64_t pool_queues;
	uint64_t proxy_in_flight; /* bytes; 0 for any number */

	uint64_t soft_delay_us;
	uint64_t soft_seed;
	uint64_t soft_first_index;

	enum options_purpose purpose;
	bool replaces;
	bool detaches;
	const char *config_path;
	bool config_is_missing; /* which only the default one may be */
	int argc;
	char **argv;
	struct option_source {
		enum option_origin origin;
		unsigned line;
		char text[CONFIG_SETTING_BYTES]; /* as the file has it */
	} sources[N_OPTIONS];
};

struct option_description {
	const char *key;
	const char *help;
	char value[OPTION_TEXT_BYTES]; /* in force, in bytes and seconds, as a file could give it */
	enum option_origin origin;
	unsigned line; /* for ORIGIN_FILE; else 0 */
	bool reloads;
};

int options_parse(struct options *options, int argc, char **argv);
/* Reads the file again. A failure changes nothing. Logs each change, and each that must wait. */
int options_reload(struct options *options);
/* `path` must last. Warns if another was asked for. */
void options_use_passed_socket(struct options *options, const char *path);

/* `index` is below N_OPTIONS. For the loop alone, which is where a reload happens. */
struct option_description options_describe(const struct options *options, size_t index);
/* "default", "file", "environment", "flag" or "systemd". */
const char *option_origin_name(enum option_origin origin);

#endif
