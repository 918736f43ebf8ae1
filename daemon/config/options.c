#include "daemon/config/options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proto/packet.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"
#include "proto/util/spelling.h"
#include "proto/util/text.h"

#define MIN_HEARTBEAT_NS (100 * NS_PER_MS)

enum {
	MAX_DELAY_US = 1000000,
	MIN_BYTES_IN_FLIGHT = 4096,
	FLAG_BYTES = 32,
	FLAG_COLUMNS = 25,
	FIRST_FLAG = 256, /* what getopt gives for it: no letter's code */
};

#define FIELD(kind, name) &kind##_kind, offsetof(struct options, name)

/* Eight ranks of a job of 256 need 8 connections, about 4,000 queues, 512 MiB and 200 fds. */
static const struct entry {
	const char *key;
	const char *preset;
	const char *help;
	const struct value_kind *kind;
	size_t offset;
	struct value_range range;
	bool reloads;
	const char *variable;
} table[] = {
	{"socket", DEFAULT_SOCKET_PATH, "where to listen", FIELD(path, socket),
	 .variable = "EPD_SOCKET"},
	{"backend", "auto", "mlx5, verbs or soft; auto goes by the NICs", FIELD(backend, backend)},
	{"log-level", "info", "error, warning or info", FIELD(log_level, log_level),
	 .reloads = true},
	{"max-connections",
	 "1024",
	 "connections for each tenant",
	 FIELD(number, quotas.of[QUOTA_CONNECTIONS]),
	 {0, UINT32_MAX},
	 .reloads = true},
	{"max-queues",
	 "262144",
	 "queues for each tenant",
	 FIELD(number, quotas.of[QUOTA_QUEUES]),
	 {0, UINT32_MAX},
	 .reloads = true},
	{"max-pinned",
	 "75%",
	 "host memory for each tenant",
	 FIELD(memory, quotas.of[QUOTA_PINNED]),
	 {0, INT64_MAX},
	 .reloads = true},
	{"max-fds",
	 "8192",
	 "open files for each tenant",
	 FIELD(number, quotas.of[QUOTA_FDS]),
	 {0, UINT32_MAX},
	 .reloads = true},
	{"heartbeat-timeout",
	 "2",
	 "until a silent node counts as lost",
	 FIELD(seconds, heartbeat_timeout_ns),
	 {MIN_HEARTBEAT_NS}},
	{"hello-timeout",
	 "10",
	 "until a silent connection is dropped",
	 FIELD(seconds, hello_timeout_ns),
	 {1}},
	{"grace", "30", "the time that running jobs get after SIGTERM", FIELD(seconds, grace_ns)},
	{"nics", "auto", "as in mlx5_0,mlx5_2:1; auto is those beside the GPUs",
	 FIELD(names, nics)},
	{"routed", "no", "all ports reach each other: connect nearest NICs, with no probe",
	 FIELD(switch, routed)},
	{"trust-pcie-order", "no", "use a NIC on which relaxed PCIe ordering seems forced",
	 FIELD(switch, trust_pcie_order)},
	{"gid-index", "auto", "as in 3 or mlx5_0=3,mlx5_1=5; auto is each port's best",
	 FIELD(gid_indices, gid_indices)},
	{"pkey-index", "0", "the partition", FIELD(number, pkey_index), {0, UINT16_MAX}},
	{"service-level", "0", "of every queue", FIELD(number, service_level), {0, 15}},
	{"traffic-class", "0", "of every queue", FIELD(number, traffic_class), {0, UINT8_MAX}},
	{"ack-timeout",
	 "18",
	 "4.096 us times 2^N, or none for 0",
	 FIELD(number, ack_timeout),
	 {0, 31}},
	{"retries",
	 "6",
	 "after that time-out; Soft-RoCE takes 7 as endless",
	 FIELD(number, retries),
	 {0, 7}},
	{"direct-group",
	 "none",
	 "who may use path direct, besides the host's root",
	 FIELD(group, direct_group),
	 {.word = "none", NO_GROUP}},
	{"pool",
	 "2",
	 "warm bundles to keep for each NIC",
	 FIELD(number, pool_entries),
	 {0, POOL_MAX_ENTRIES}},
	{"pool-queues",
	 "32",
	 "queues in each bundle",
	 FIELD(number, pool_queues),
	 {0, POOL_ENTRY_CAPACITY}},
	{"proxy-in-flight",
	 "any",
	 "the most on each queue of path proxy",
	 FIELD(bytes, proxy_in_flight),
	 {MIN_BYTES_IN_FLIGHT, UINT64_MAX, "any", 0}},
	{"soft-delay",
	 "0",
	 "for tests: delay WQEs at random, by at most N us, and let later ones pass",
	 FIELD(number, soft_delay_us),
	 {0, MAX_DELAY_US}},
	{"soft-seed",
	 "0",
	 "for tests: the seed of those delays",
	 FIELD(number, soft_seed),
	 {0, UINT64_MAX}},
	{"soft-first-index",
	 "auto",
	 "for tests: where queues' indices start",
	 FIELD(number, soft_first_index),
	 {0, UINT64_MAX / 4, "auto", ANY_FIRST_INDEX}},
};

_Static_assert(sizeof(table) / sizeof(table[0]) == N_OPTIONS, "N_OPTIONS counts the table");

/* The flags that are no settings. In getopt's list they follow the table's. */
enum action {
	ACTION_CONFIG = N_OPTIONS,
	ACTION_CHECK,
	ACTION_REPLACE,
	ACTION_DETACH,
	ACTION_VERSION,
	ACTION_HELP,
	N_FLAGS,
};

static const struct {
	const char *name;
	const char *placeholder;
	const char *help;
} actions[N_FLAGS - N_OPTIONS] = {
	{"config", "FILE", "the file of settings ($EPD_CONFIG, or " DEFAULT_CONFIG_PATH ")"},
	{"check-config", NULL, "check the file and the flags, print what they set, and exit"},
	{"replace", NULL, "take over from the running daemon, which keeps its jobs"},
	{"detach", NULL, "go to the background once it serves, and print its pid"},
	{"version", NULL, "print the version"},
	{"help", NULL, "print this"},
};

static void print_flag(const char *name, const char *placeholder, const char *help)
{
	printf("  --%s %-*s %s", name, FLAG_COLUMNS - (int)strlen(name), placeholder ?: "", help);
}

static void print_help(void)
{
	puts("Usage: epd [OPTION]...\n"
	     "       epd --check-config [FILE]\n"
	     "Owns a node's RDMA queues and lends them to jobs. Runs in the foreground.\n");
	for (size_t i = 0; i < N_FLAGS - N_OPTIONS; i++) {
		print_flag(actions[i].name, actions[i].placeholder, actions[i].help);
		putchar('\n');
	}
	puts("\nEach of these overrides the file's key of that name. SIGHUP reloads those with a "
	     "*.");
	for (const struct entry *entry = table; entry < table + N_OPTIONS; entry++) {
		print_flag(entry->key, entry->kind->placeholder, entry->help);
		if (entry->variable)
			printf(" ($%s, or %s)\n", entry->variable, entry->preset);
		else
			printf(" (%s)%s\n", entry->preset, entry->reloads ? " *" : "");
	}
	puts("\nExit codes: 0 success, 1 failure, 2 wrong usage or a bad file.");
}

static void *field_of(const struct options *options, size_t index)
{
	return (char *)options + table[index].offset;
}

static size_t index_of(const char *key)
{
	size_t index = 0;

	while (index < N_OPTIONS && strcmp(key, table[index].key) != 0)
		index++;
	return index;
}

/* A value that something else overrides is still checked. `text` must last. */
static int set(struct options *options, size_t index, const char *text, enum option_origin origin)
{
	const struct entry *entry = &table[index];
	struct option_source *source = &options->sources[index];
	uint64_t overridden;
	char what[FLAG_BYTES];

	snprintf(what, sizeof(what), "%s%s", origin == ORIGIN_FLAG ? "--" : "", entry->key);
	source->origin = MAX(source->origin, origin);
	return entry->kind->read(what, text, &entry->range,
				 source->origin == origin ? field_of(options, index) : &overridden);
}

/* Returns the Levenshtein distance between a typed key and one of the table. */
static size_t edit_distance(const char *typed, const char *key)
{
	size_t row[FLAG_BYTES], length = strlen(key);

	for (size_t k = 0; k <= length; k++)
		row[k] = k;
	for (; *typed; typed++) {
		size_t diagonal = row[0]++;

		for (size_t k = 1; k <= length; k++) {
			size_t changed = diagonal + (*typed != key[k - 1]);

			diagonal = row[k];
			row[k] = MIN(changed, MIN(row[k], row[k - 1]) + 1);
		}
	}
	return row[length];
}

/* A key that is cut short, as "heartbeat" is, counts as one slip. */
static const char *nearest_key(const char *typed)
{
	const char *nearest = NULL;
	size_t least = SIZE_MAX;

	for (const struct entry *entry = table; entry < table + N_OPTIONS; entry++) {
		size_t distance = strstr(entry->key, typed) ? 1 : edit_distance(typed, entry->key);

		if (distance < least) {
			least = distance;
			nearest = entry->key;
		}
	}
	return nearest;
}

/*
 * Returns the characters that start a comment even with no space before them, because no value of
 * this kind contains them.
 */
static const char *comment_marks(const struct value_kind *kind)
{
	if (kind == &path_kind || kind == &group_kind)
		return "";
	return kind == &names_kind ? "#" : "#;";
}

static int on_setting(void *context, const char *key, const char *value, unsigned line)
{
	struct options *options = context;
	size_t index = index_of(key);
	struct option_source *source;

	if (index == N_OPTIONS)
		return fail(EPD_ERR_INVALID, "there is no key '%.64s'; did you mean '%s'?", key,
			    nearest_key(key));
	if (!*value)
		return fail(EPD_ERR_INVALID, "%s needs a value; its default is %s", key,
			    table[index].preset);
	source = &options->sources[index];
	if (source->line)
		log_warning("%s:%u: %s is set on line %u too; the later one counts",
			    options->config_path, line, key, source->line);
	source->line = line;
	snprintf(source->text, sizeof(source->text), "%.*s",
		 (int)strcspn(value, comment_marks(table[index].kind)), value);
	return set(options, index, source->text, ORIGIN_FILE);
}

static int read_file(struct options *options)
{
	options->config_path = options->config_path ?: variable_get("EPD_CONFIG");
	if (!options->config_path) {
		options->config_path = DEFAULT_CONFIG_PATH;
		options->config_is_missing = access(DEFAULT_CONFIG_PATH, F_OK) && errno == ENOENT;
	}
	return options->config_is_missing
		       ? 0
		       : config_file_read(options->config_path, on_setting, options);
}

static int take_flag(struct options *options, int index, const char *text)
{
	switch (index) {
	case ACTION_CONFIG:
		options->config_path = text;
		return 0;
	case ACTION_CHECK:
		options->purpose = MAX(options->purpose, PURPOSE_CHECK);
		return 0;
	case ACTION_REPLACE:
		options->replaces = true;
		return 0;
	case ACTION_DETACH:
		options->detaches = true;
		return 0;
	case ACTION_VERSION:
		puts("epd " EPD_VERSION);
		break;
	case ACTION_HELP:
		print_help();
		break;
	default:
		return set(options, (size_t)index, text ?: "yes", ORIGIN_FLAG);
	}
	options->purpose = PURPOSE_ANSWERED;
	return 0;
}

static int read_flags(struct options *options, int argc, char **argv)
{
	struct option flags[N_FLAGS + 1] = {0};
	int status = 0, found;

	/* Each flag has its own code, or getopt would take "--max" for the first that matches. */
	for (int i = 0; i < N_OPTIONS; i++)
		flags[i] = (struct option){table[i].key,
					   table[i].kind->placeholder ? required_argument
								      : optional_argument,
					   .val = FIRST_FLAG + i};
	for (int i = 0; i < N_FLAGS - N_OPTIONS; i++)
		flags[N_OPTIONS + i] = (struct option){
			actions[i].name, actions[i].placeholder ? required_argument : no_argument,
			.val = FIRST_FLAG + N_OPTIONS + i};
	optind = 0;
	while (!status && (found = getopt_long(argc, argv, ":", flags, NULL)) != -1)
		status = found < FIRST_FLAG ? text_bad_flag(found, argv)
					    : take_flag(options, found - FIRST_FLAG, optarg);
	if (!status && optind < argc && options->purpose == PURPOSE_CHECK && !options->config_path)
		options->config_path = argv[optind++];
	if (!status && optind < argc)
		return fail(EPD_ERR_INVALID, "unexpected argument '%s'; see --help", argv[optind]);
	return status;
}

/* Checked here, so that --check-config rejects a file with which the daemon could not listen. */
static int check_socket(const struct options *options)
{
	const struct option_source *source = &options->sources[index_of("socket")];
	struct sockaddr_un address;

	if (source->line && socket_address(source->text, &address))
		return fail(EPD_ERR_INVALID, "%s:%u: %s", options->config_path, source->line,
			    failure_text());
	return 0;
}

static int check_together(const struct options *options)
{
	const struct option_source *nics = &options->sources[index_of("nics")];

	if (!options->nics || options->backend != BACKEND_SOFT)
		return 0;
	if (nics->origin == ORIGIN_FILE)
		return fail(EPD_ERR_INVALID, "%s:%u: backend soft uses no NIC; leave nics out",
			    options->config_path, nics->line);
	return fail(EPD_ERR_INVALID, "backend soft uses no NIC; leave --nics out");
}

int options_parse(struct options *options, int argc, char **argv)
{
	*options = (struct options){.argc = argc, .argv = argv};
	for (size_t i = 0; i < N_OPTIONS; i++) {
		const char *text = table[i].variable ? variable_get(table[i].variable) : NULL;

		TRY(set(options, i, text ?: table[i].preset,
			text ? ORIGIN_ENVIRONMENT : ORIGIN_DEFAULT));
	}
	TRY(read_flags(options, argc, argv));
	if (options->purpose == PURPOSE_ANSWERED)
		return 0;
	if (options->purpose == PURPOSE_CHECK && (options->replaces || options->detaches))
		return fail(EPD_ERR_INVALID,
			    "--check-config starts no daemon; leave --replace and --detach out");
	TRY(read_file(options));
	TRY(check_socket(options));
	return check_together(options);
}

static void take_over(struct options *options, const struct options *fresh, size_t index)
{
	struct option_description before = options_describe(options, index),
				  after = options_describe(fresh, index);
	bool differs = strcmp(before.value, after.value) != 0;

	if (before.origin == ORIGIN_SYSTEMD)
		return;
	if (differs && !before.reloads) {
		log_warning("%s stays %s: %s needs a restart", before.key, before.value,
			    after.value);
		return;
	}
	if (before.reloads)
		memcpy(field_of(options, index), field_of(fresh, index), table[index].kind->size);
	options->sources[index].origin = after.origin;
	options->sources[index].line = after.line;
	log_set_level(options->log_level);
	if (differs)
		log_info("%s is now %s, and was %s", after.key, after.value, before.value);
}

int options_reload(struct options *options)
{
	struct options fresh;

	TRY(options_parse(&fresh, options->argc, options->argv));
	options->config_is_missing = fresh.config_is_missing;
	for (size_t i = 0; i < N_OPTIONS; i++)
		take_over(options, &fresh, i);
	return 0;
}

void options_use_passed_socket(struct options *options, const char *path)
{
	struct option_source *source = &options->sources[index_of("socket")];

	if (source->origin != ORIGIN_DEFAULT && strcmp(options->socket, path) != 0)
		log_warning("%s is not used, since systemd passed %s; change epd.socket instead",
			    options->socket, path);
	options->socket = path;
	source->origin = ORIGIN_SYSTEMD;
}

struct option_description options_describe(const struct options *options, size_t index)
{
	const struct option_source *source = &options->sources[index];
	const struct entry *entry = &table[index];
	struct option_description description = {
		.key = entry->key,
		.help = entry->help,
		.origin = source->origin,
		.line = source->origin == ORIGIN_FILE ? source->line : 0,
		.reloads = entry->reloads};

	entry->kind->show(field_of(options, index), &entry->range, description.value,
			  sizeof(description.value));
	return description;
}

const char *option_origin_name(enum option_origin origin)
{
	static const char *const names[] = {"default", "file", "environment", "flag", "systemd"};

	return names[origin];
}
