/* epd_graph_*, apart from MoE. */
#include "tests/moe/probe.h"
#include "tests/support/case.h"

struct counter {
	struct probe probe;
	uint64_t *number;
};

static struct counter counter_open(void)
{
	struct counter counter = {probe_open("append")};

	CHECK_OK(epd_scratch_alloc(counter.probe.job, sizeof(uint64_t), (void **)&counter.number));
	return counter;
}

static void append(const struct counter *counter, uint64_t digit)
{
	struct append_args args = {counter->number, digit};

	CHECK_OK(epd_launch(counter->probe.job, counter->probe.kernel, 1, 1, &args, sizeof(args)));
}

static uint64_t digits(const struct counter *counter)
{
	uint64_t number;

	CHECK_OK(epd_sync(counter->probe.job));
	CHECK_OK(epd_copy(counter->probe.job, &number, counter->number, sizeof(number)));
	return number;
}

static struct epd_graph *record(const struct counter *counter, const char *text)
{
	struct epd_graph *graph;

	CHECK_OK(epd_graph_begin(counter->probe.job));
	for (; *text; text++)
		append(counter, (uint64_t)(*text - '0'));
	CHECK_OK(epd_graph_end(counter->probe.job, &graph));
	return graph;
}

static void check_replays(const struct counter *counter)
{
	struct epd_graph *first = record(counter, "12"), *second = record(counter, "3");
	struct epd_graph *empty = record(counter, "");

	CHECK_EQUAL(digits(counter), 0);
	CHECK_OK(epd_graph_launch(first));
	append(counter, 9);
	CHECK_OK(epd_graph_launch(second));
	CHECK_OK(epd_graph_launch(empty));
	CHECK_OK(epd_graph_launch(first));
	CHECK_EQUAL(digits(counter), 129312);
	epd_graph_free(first);
	epd_graph_free(NULL);
	CHECK_OK(epd_graph_launch(second));
	CHECK_EQUAL(digits(counter), 1293123);
}

/* Two of the graphs are left for epd_leave to free. */
CASE(graphs_replay_their_launches_in_order)
{
	struct counter counter = counter_open();

	check_replays(&counter);
	CHECK_OK(epd_leave(counter.probe.job));
}

CASE(misuse_of_graphs_is_named_and_spoils_no_recording)
{
	struct counter counter = counter_open();
	struct epd_graph *earlier = record(&counter, "7"), *graph;
	struct epd_job *job = counter.probe.job;

	CHECK_FAILS(epd_graph_begin(NULL), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_graph_launch(NULL), EPD_ERR_INVALID, "NULL");
	CHECK_FAILS(epd_graph_end(job, &graph), EPD_ERR_INVALID, "epd_graph_begin");
	CHECK_OK(epd_graph_begin(job));
	append(&counter, 1);
	CHECK_FAILS(epd_graph_begin(job), EPD_ERR_INVALID, "epd_graph_end");
	CHECK_FAILS(epd_sync(job), EPD_ERR_INVALID, "epd_graph_end");
	CHECK_FAILS(epd_graph_launch(earlier), EPD_ERR_INVALID, "recording");
	CHECK_FAILS(epd_graph_end(job, NULL), EPD_ERR_INVALID, "NULL");
	append(&counter, 2);
	CHECK_OK(epd_graph_end(job, &graph));
	CHECK_OK(epd_graph_launch(graph));
	CHECK_EQUAL(digits(&counter), 12);

	CHECK_OK(epd_graph_begin(job));
	append(&counter, 3);
	CHECK_OK(epd_leave(job));
}
