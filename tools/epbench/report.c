/* Prints a run's results as a table or as JSON. */
#include "tools/epbench/report.h"

#include <assert.h>
#include <stdio.h>

#include "tools/common/output.h"

void report_add(struct report *report, const struct result *result)
{
	assert(report->n_results < MAX_RESULTS);
	report->results[report->n_results++] = *result;
}

void report_failure(struct report *report, int status)
{
	int none = 0;

	if (__atomic_compare_exchange_n(&report->status, &none, status, false, __ATOMIC_RELAXED,
					__ATOMIC_RELAXED))
		snprintf(report->error, sizeof(report->error), "%s", failure_text());
}

static json_t *count_or_none(uint64_t count)
{
	return count ? output_count(count) : NULL;
}

static json_t *real_or_none(double real)
{
	return real > 0 ? json_real(real) : NULL;
}

static json_t *text_or_null(const char *text)
{
	return *text ? output_text(text) : json_null();
}

/* A field whose value is NULL is left out. */
static json_t *result_to_json(const struct result *result)
{
	bool compared = result->baseline > 0;
	const struct {
		const char *key;
		json_t *value;
	} fields[] = {
		{"name", json_string(result->name)},
		{"size", count_or_none(result->size)},
		{"waves", count_or_none(result->waves)},
		{"queues", count_or_none(result->queues)},
		{"depth", count_or_none(result->depth)},
		{"rounds", count_or_none(result->rounds)},
		{"value", json_real(result->value)},
		{"unit", json_string(result->unit)},
		{"baseline", real_or_none(result->baseline)},
		{"baseline_name", compared ? json_string(result->baseline_name) : NULL},
		{"ratio", compared ? real_or_none(result->value / result->baseline) : NULL},
		{"p50_us", real_or_none(result->p50_us)},
		{"p99_us", real_or_none(result->p99_us)},
		{"gb_per_s", real_or_none(result->gb_per_s)},
		{"bus_gb_per_s", result->count ? json_real(result->bus_gb_per_s) : NULL},
		{"wire_bytes", count_or_none((uint64_t)result->wire_bytes)},
		{"wire_ratio", result->least_wire_bytes > 0
				       ? json_real(result->wire_bytes / result->least_wire_bytes)
				       : NULL},
		{"count", count_or_none(result->count)},
		{"errors", result->count ? output_count(result->errors) : NULL},
		{"checked", output_count(result->checked)},
	};
	json_t *object = json_object();

	for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); i++)
		if (fields[i].value)
			json_object_set_new(object, fields[i].key, fields[i].value);
	return object;
}

static int print_table(const struct report *report, const struct config *config,
		       const json_t *results)
{
	static const struct column columns[] = {
		{"name", "MEASURE"},
		{"size", "SIZE", COLUMN_BYTES},
		{"waves", "WAVES", COLUMN_NUMBER},
		{"queues", "QUEUES", COLUMN_NUMBER},
		{"depth", "DEPTH", COLUMN_NUMBER},
		{"rounds", "ROUNDS", COLUMN_NUMBER},
		{"value", "VALUE", COLUMN_NUMBER},
		{"unit", "UNIT"},
		{"p50_us", "P50 us", COLUMN_NUMBER},
		{"p99_us", "P99 us", COLUMN_NUMBER},
		{"gb_per_s", "GB/s", COLUMN_NUMBER},
		{"ratio", "RATIO", COLUMN_NUMBER},
		{"baseline", "BASELINE", COLUMN_NUMBER},
		{"baseline_name", "WHICH IS"},
		{0},
	};
	static const struct column sweep_columns[] = {
		{"size", "SIZE", COLUMN_BYTES},
		{"count", "COUNT", COLUMN_NUMBER},
		{"value", "TIME us", COLUMN_NUMBER},
		{"gb_per_s", "ALGBW GB/s", COLUMN_NUMBER},
		{"bus_gb_per_s", "BUSBW GB/s", COLUMN_NUMBER},
		{"errors", "ERRORS", COLUMN_NUMBER},
		{"wire_bytes", "WIRE", COLUMN_BYTES},
		{"wire_ratio", "OVER LEAST", COLUMN_NUMBER},
		{"ratio", "RATIO", COLUMN_NUMBER},
		{"baseline", "BASELINE", COLUMN_NUMBER},
		{"baseline_name", "WHICH IS"},
		{0},
	};
	uint64_t checked = 0;
	int status;

	if (!report->n_results)
		return 0;
	printf("%s: %ju rank%s on %s (%s), path %s\n", config->command->name,
	       (uintmax_t)report->ranks, report->ranks > 1 ? "s" : "", report->hardware,
	       report->platform, report->path);
	if (*report->shape)
		printf("%s\n%s\n", report->shape, report->method);
	status = output_table(report->results[0].count ? sweep_columns : columns, results,
			      "no results");
	for (uint32_t i = 0; i < report->n_results; i++)
		checked += report->results[i].checked;
	if (report->status)
		puts("FAILED");
	else
		printf("verified: every byte of %ju operations on each rank\n", (uintmax_t)checked);
	return status;
}

int report_print(const struct report *report, const struct config *config)
{
	json_t *results = json_array(), *whole;
	int status;

	for (uint32_t i = 0; i < report->n_results; i++)
		json_array_append_new(results, result_to_json(&report->results[i]));
	whole = json_pack("{s:s, s:o, s:o, s:o, s:o, s:s*, s:s*, s:b, s:o, s:o}", "benchmark",
			  config->command->name, "hardware", text_or_null(report->hardware),
			  "platform", text_or_null(report->platform), "path",
			  text_or_null(report->path), "ranks", output_count(report->ranks), "shape",
			  *report->shape ? report->shape : NULL, "method",
			  *report->method ? report->method : NULL, "verified", !report->status,
			  "error", text_or_null(report->error), "results", results);
	status = config->json || !whole ? output_json(whole) : print_table(report, config, results);
	json_decref(whole);
	return status;
}
