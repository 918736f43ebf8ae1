#include "libclient/bootstrap/arrival.h"

#include <stdlib.h>
#include <string.h>

#include "libclient/base/args.h"
#include "libclient/base/forks.h"
#include "libclient/base/settings.h"
#include "libclient/bootstrap/join_options.h"
#include "libclient/bootstrap/restart.h"
#include "proto/util/failure.h"

/* An arrival only informs epctl, so a daemon that hangs must not hold the program up. */
#define ARRIVAL_TIMEOUT_NS NS_PER_S

struct epd_arrival {
	struct connection connection;
	pid_t pid;
};

int arrival_announce(struct connection *connection, const struct epd_join_options *options)
{
	const char *place = setting_or_variable(options->bootstrap, "EPD_BOOTSTRAP");
	Wire__Arrive arrive = WIRE__ARRIVE__INIT;
	char name[EPD_MAX_NAME_BYTES + 1] = "";

	strncat(name, options->name ?: program_invocation_short_name, EPD_MAX_NAME_BYTES);
	arrive.name = name;
	arrive.place = (char *)(setting_or_variable(place, "MASTER_PORT") ?: "");
	arrive.rank = (uint32_t)options->rank;
	arrive.world = (uint32_t)options->world;
	return connection_call(connection, &PACKET_OF(ARRIVE, arrive, &arrive), -1,
			       WIRE__PACKET__BODY_DONE, NULL);
}

static int arrival_new(const struct epd_join_options *options, struct epd_arrival **arrival)
{
	struct epd_arrival *fresh = malloc(sizeof(*fresh));
	int status;

	if (!fresh)
		return fail_no_memory();
	fresh->pid = forks_pid();
	status = connection_open(&fresh->connection, options->socket, ARRIVAL_TIMEOUT_NS);
	forks_guard(fresh->connection.socket);
	if (!status)
		status = arrival_announce(&fresh->connection, options);
	if (status)
		epd_arrival_close(fresh);
	else
		*arrival = fresh;
	return status;
}

int epd_arrival_open(const char *name, int rank, int world, struct epd_arrival **arrival)
{
	struct epd_join_options given = epd_join_defaults(), options;
	int status, tries = 0;

	REQUIRE(arrival);
	*arrival = NULL;
	given.name = name;
	given.rank = rank;
	given.world = world;
	TRY(join_options_resolve(&given, &options));
	do
		status = arrival_new(&options, arrival);
	while (restart_is_due(&status, &tries));
	return status;
}

void epd_arrival_close(struct epd_arrival *arrival)
{
	if (!arrival || arrival->pid != forks_pid())
		return;
	forks_forget(arrival->connection.socket);
	connection_close(&arrival->connection);
	free(arrival);
}
