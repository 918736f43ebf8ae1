/* Runs the cases that $TEST_CASES lists in one process, so that a GPU starts only once. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/moe/probe.h"
#include "tests/support/case.h"

enum {
	MAX_CASES = 128
};

static struct {
	const char *name;
	void (*run)(void);
} cases[MAX_CASES];
static int n_cases;

void __real_case_register(const char *name, void (*run)(void));
void __wrap_case_register(const char *name, void (*run)(void));

void __wrap_case_register(const char *name, void (*run)(void))
{
	CHECK(n_cases < MAX_CASES);
	cases[n_cases].name = name;
	cases[n_cases++].run = run;
	__real_case_register(name, run);
}

static void run_named(const char *name)
{
	int i = 0;

	while (strcmp(cases[i].name, name) != 0)
		CHECK(++i < n_cases);
	fprintf(stderr, "%s\n", name);
	cases[i].run();
}

/* None of them may fork. */
CASE(several)
{
	char *names = strdup(getenv("TEST_CASES") ?: ""), *rest = names;
	struct probe keeps_the_device = probe_open("append");

	while (rest)
		run_named(strsep(&rest, " "));
	CHECK_OK(epd_leave(keeps_the_device.job));
	free(names);
}
