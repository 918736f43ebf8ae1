/* Checks that the daemon answers on its socket, its warnings, and its memlock limit. */
#include "tools/epctl/doctor/service.h"

#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include <epd/epd.h>

#include "proto/util/clock.h"
#include "proto/util/failure.h"
#include "tools/epctl/doctor/finding.h"
#include "tools/epctl/render.h"

/* The timeout for the daemon's answer, so that one which hangs leaves time for other checks. */
#define ANSWER_NS (5 * NS_PER_S)
#define MEMLOCK_REMEDY                                                                             \
	"start epd through epd.service, which has LimitMEMLOCK=infinity, or after "                \
	"'ulimit -l unlimited'"

enum {
	LINE_BYTES = 256,
	HEXADECIMAL = 16,
};

static struct service judge_answer(const struct check *check, const Wire__DaemonStatus *status)
{
	struct service service = {SERVICE_CLOSED_TO_JOBS, .pid = (pid_t)status->pid};

	snprintf(service.backend, sizeof(service.backend), "%s", status->backend);
	if (status->stopping) {
		check_report(check, RESULT_WARN, "wait until it has ended, and start it again",
			     "the daemon is stopping, and takes no new job");
		return service;
	}
	if (status->drained) {
		check_report(check, RESULT_WARN,
			     "run 'epctl drain --undo' once the node may have jobs",
			     "the daemon is drained, and takes no new job");
		return service;
	}
	service.state = SERVICE_SERVING;
	if (strcmp(status->version, EPD_VERSION) != 0)
		check_report(check, RESULT_WARN, "run 'systemctl reload epd', or 'epd --replace'",
			     "the daemon has version %s, and " EPD_VERSION " is installed",
			     status->version);
	else
		check_pass(check, "epd %s answers, with backend %s", status->version,
			   status->backend);
	return service;
}

struct service service_check_socket(json_t *findings, const struct invocation *invocation)
{
	const struct check check = {findings, "socket", invocation->socket};
	struct invocation brief = *invocation;
	const Wire__DaemonStatus *daemon;
	struct service service;
	struct session session;
	int status;

	brief.timeout_ns = MIN(invocation->timeout_ns, ANSWER_NS);
	status = session_open(&session, &brief) ?: session_status(&session, &daemon);
	if (status) {
		check_report_failure(&check, RESULT_FAIL, "see 'systemctl status epd'");
		service = (struct service){status == EPD_ERR_NO_DAEMON ? SERVICE_DOWN
								       : SERVICE_OUT_OF_REACH};
	} else {
		service = judge_answer(&check, daemon);
		service.warnings = warnings_to_json(daemon);
	}
	session_close(&session, 0);
	return service;
}

static bool is_reported(const json_t *findings, const char *detail)
{
	const json_t *finding;
	size_t i;

	json_array_foreach (findings, i, finding)
		if (strcmp(field_text(finding, "check"), "daemon") != 0 &&
		    !strcmp(field_text(finding, "detail"), detail))
			return true;
	return false;
}

/* The probes know neither the daemon's flags nor what it found at its start. */
void service_check_warnings(json_t *findings, struct service *service)
{
	const json_t *warning;
	size_t i;

	json_array_foreach (service->warnings, i, warning)
		if (!is_reported(findings, field_text(warning, "text")))
			check_report(
				&(struct check){findings, "daemon", field_text(warning, "subject")},
				RESULT_WARN, field_text(warning, "remedy"), "%s",
				field_text(warning, "text"));
	json_decref(service->warnings);
	service->warnings = NULL;
}

/* Returns what follows `key` on its line of /proc/PID/NAME; empty if there is none. */
static const char *read_process(pid_t pid, const char *name, const char *key, char *line)
{
	bool found = false;
	FILE *file;

	snprintf(line, LINE_BYTES, "/proc/%d/%s", pid, name);
	file = fopen(line, "re");
	while (file && !found && fgets(line, LINE_BYTES, file))
		found = !strncmp(line, key, strlen(key));
	if (file)
		fclose(file);
	return found ? line + strlen(key) + strspn(line + strlen(key), " \t") : "";
}

/* In a user namespace, the capability does not lift the limit. */
static bool may_pin_without_limit(pid_t pid)
{
	char line[LINE_BYTES];

	return strtoull(read_process(pid, "status", "CapEff:", line), NULL, HEXADECIMAL) &
		       CAP_TO_MASK(CAP_IPC_LOCK) &&
	       strstr(read_process(pid, "uid_map", "", line), " 4294967295");
}

static void judge_memlock(const struct check *check, pid_t pid, uint64_t limit, bool is_in_use)
{
	if (limit == RLIM_INFINITY)
		check_pass(check, "unlimited");
	else if (may_pin_without_limit(pid))
		check_pass(check, "CAP_IPC_LOCK lifts the limit");
	else if (is_in_use && limit < epd_join_defaults().heap_size)
		check_report(check, RESULT_FAIL, MEMLOCK_REMEDY,
			     "%ju KiB is less than one rank's default heap",
			     (uintmax_t)limit >> 10);
	else
		check_report(check, RESULT_WARN, MEMLOCK_REMEDY,
			     "all jobs together could pin only %ju KiB", (uintmax_t)limit >> 10);
}

static void check_daemons_memlock(const struct check *check, pid_t pid)
{
	char line[LINE_BYTES];
	/* In another pid namespace, that number is some other process or none. */
	bool is_seen = !strcmp(read_process(pid, "comm", "", line), "epd\n");
	const char *limit = read_process(pid, "limits", "Max locked memory", line);

	if (is_seen && *limit)
		judge_memlock(check, pid, *limit == 'u' ? RLIM_INFINITY : strtoull(limit, NULL, 10),
			      true);
	else
		check_report(check, RESULT_SKIP, "run this on the host",
			     "the daemon's process cannot be seen from here");
}

void service_check_memlock(json_t *findings, const struct service *service)
{
	struct check check = {findings, "memlock", "epd"};
	struct rlimit own = {0};

	if (!strcmp(service->backend, "soft")) {
		check_skip(&check, "backend soft pins no memory");
	} else if (*service->backend) {
		check_daemons_memlock(&check, service->pid);
	} else {
		/* A daemon that is started from here raises its limit to this. */
		getrlimit(RLIMIT_MEMLOCK, &own);
		check.subject = "this shell";
		judge_memlock(&check, getpid(), own.rlim_max, false);
	}
}
