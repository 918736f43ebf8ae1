/*
 * The map of who sends to whom: a row for each rank on this node, and a column for each rank of
 * the job. A shade says how a cell compares with the mean, so a hot expert is a dark column and a
 * slow rank a pale row. Where ranks must share, a cell shows their most and a row's total their
 * least, so that neither is averaged away.
 */
#include <langinfo.h>
#include <stdlib.h>
#include <string.h>

#include "tools/epctl/top/top.h"

enum {
	LABEL_COLUMNS = 5,
	TOTAL_COLUMNS = 7,
	NUMBER_COLUMNS = 7, /* of a cell that has room for its rate */
	MAX_SHADE_COLUMNS = 4,
	OTHER_LINES = 5,
};

enum shade {
	SHADE_NOTHING,
	SHADE_LOW,
	SHADE_USUAL,
	SHADE_HIGH,
	SHADE_HOT,
	SHADE_AWAITED,
	SHADE_UNKNOWN,
};

static const struct {
	const char *block;
	const char *plain;
	const char *colour;
} shades[] = {
	{"·", ".", "2"},  {"░", ":", "34"},   {"▒", "o", "32"}, {"▓", "O", "33"},
	{"█", "#", "31"}, {"!", "!", "1;35"}, {"-", "-", "2"},
};

struct cell {
	double rate;
	bool is_known;
	bool is_awaited;
};

struct map {
	const struct screen *screen;
	const json_t *ranks;
	int world;
	int senders_a_row;
	int peers_a_column;
	int rows;
	int columns;
	int width;	    /* of a cell */
	struct cell *cells; /* and one more row, for what each column receives */
};

static int ceiling(int amount, int unit)
{
	return (amount + unit - 1) / unit;
}

static struct cell *cell_at(const struct map *map, int row, int column)
{
	return &map->cells[(size_t)row * (size_t)map->columns + (size_t)column];
}

static void raise_cell(struct cell *cell, double rate)
{
	cell->is_known = true;
	cell->rate = rate > cell->rate ? rate : cell->rate;
}

static void fill(const struct map *map)
{
	const json_t *rank, *awaited;
	size_t i, n;

	for (int peer = 0; peer < map->world; peer++) {
		int column = peer / map->peers_a_column;
		double received = 0;

		json_array_foreach (map->ranks, i, rank) {
			const json_t *sent = json_array_get(json_object_get(rank, "bytes_per_s_to"),
							    (size_t)peer);

			if (!json_is_number(sent))
				continue;
			received += json_number_value(sent);
			raise_cell(cell_at(map, (int)i / map->senders_a_row, column),
				   json_number_value(sent));
			raise_cell(cell_at(map, map->rows, column), received);
		}
	}
	json_array_foreach (map->ranks, i, rank)
		json_array_foreach (json_object_get(rank, "waits_for"), n, awaited)
			cell_at(map, (int)i / map->senders_a_row,
				(int)json_integer_value(awaited) / map->peers_a_column)
				->is_awaited = true;
}

static double mean_of(const struct cell *cells, int count)
{
	double sum = 0, used = 0;

	for (int i = 0; i < count; i++) {
		sum += cells[i].rate;
		used += cells[i].rate > 0;
	}
	return used > 0 ? sum / used : 0;
}

static enum shade shade_of(const struct cell *cell, double mean)
{
	static const double bounds[] = {0, 0.5, 1.5, 2.5}; /* times the mean */
	enum shade shade = SHADE_NOTHING;

	if (cell->is_awaited || !cell->is_known)
		return cell->is_awaited ? SHADE_AWAITED : SHADE_UNKNOWN;
	while (shade < SHADE_HOT && cell->rate > bounds[shade] * mean)
		shade++;
	return shade;
}

static void put_shade(const struct screen *screen, enum shade shade, int times, const char *after)
{
	bool has_blocks = !strcmp(nl_langinfo(CODESET), "UTF-8");

	if (screen->has_colour)
		fprintf(screen->stream, "\033[%sm", shades[shade].colour);
	while (times--)
		fputs(has_blocks ? shades[shade].block : shades[shade].plain, screen->stream);
	fprintf(screen->stream, "%s%s", after, screen->has_colour ? "\033[m" : "");
}

static void draw_cells(const struct map *map, int row, double mean)
{
	for (int column = 0; column < map->columns; column++) {
		const struct cell *cell = cell_at(map, row, column);
		char rate[OUTPUT_AMOUNT_BYTES] = "", padded[2 * OUTPUT_AMOUNT_BYTES] = "";
		int gap = map->width > 2;

		if (map->width == NUMBER_COLUMNS)
			snprintf(padded, sizeof(padded), "%4s",
				 cell->rate > 0 ? output_brief(cell->rate, rate) : "");
		fprintf(map->screen->stream, "%*s", gap, "");
		put_shade(map->screen, shade_of(cell, mean), map->width - gap - (int)strlen(padded),
			  padded);
	}
}

static void draw_row(const struct map *map, int row, double mean)
{
	size_t first = (size_t)row * (size_t)map->senders_a_row;
	const json_t *least = NULL;
	char total[OUTPUT_AMOUNT_BYTES];

	for (size_t i = first; i < first + (size_t)map->senders_a_row; i++) {
		const json_t *sent = json_object_get(json_array_get(map->ranks, i), "bytes_per_s");

		if (json_is_number(sent) &&
		    (!least || json_number_value(sent) < json_number_value(least)))
			least = sent;
	}
	fprintf(map->screen->stream, "%*ju ", LABEL_COLUMNS,
		field_count(json_array_get(map->ranks, first), "rank"));
	draw_cells(map, row, mean);
	fprintf(map->screen->stream, "%*s\n", TOTAL_COLUMNS,
		least ? output_brief(json_number_value(least), total) : "-");
}

/* A label starts above its column, and takes as many as it needs. */
static void draw_header(const struct map *map)
{
	int digits = snprintf(NULL, 0, "%d", map->world - 1),
	    step = ceiling(digits + 1, map->width);
	int gap = map->width > 2, used = 0;

	fprintf(map->screen->stream, "%*s ", LABEL_COLUMNS, "to");
	for (int column = 0; column + step <= map->columns; column += step)
		used += fprintf(map->screen->stream, "%*s%-*d", gap, "", step * map->width - gap,
				column * map->peers_a_column);
	fprintf(map->screen->stream, "%*s\n", map->columns * map->width - used + TOTAL_COLUMNS,
		map->senders_a_row > 1 ? "least" : "out");
}

static void draw_findings(const struct screen *screen, const json_t *job)
{
	static const char *const keys[] = {"hot_receiver", "slow_sender"};
	static const char *const formats[][2] = {{"hot", "gets"}, {"slow", "sends"}};
	int used = 0;

	for (size_t i = 0; i < sizeof(keys) / sizeof(keys[0]); i++) {
		const json_t *found = json_object_get(job, keys[i]);

		if (json_is_object(found))
			used += fprintf(
				screen->stream, "%s%s: rank %ju %s %.1fx the mean",
				used ? "    " : "", formats[i][0], field_count(found, "rank"),
				formats[i][1],
				json_number_value(json_object_get(found, "times_the_mean")));
	}
	fputs(used ? "\n" : "no rank's traffic stands out\n", screen->stream);
}

static void draw_legend(const struct screen *screen)
{
	static const char *const meanings[] = {" none  ", " low  ", " usual  ",
					       " high  ", " hot  ", " row waits for it  ",
					       " unknown"};

	for (enum shade shade = SHADE_NOTHING; shade <= SHADE_UNKNOWN; shade++) {
		put_shade(screen, shade, 1, "");
		fputs(meanings[shade], screen->stream);
	}
	fputc('\n', screen->stream);
}

static void lay_out(struct map *map, int rows)
{
	int room = map->screen->columns - LABEL_COLUMNS - 1 - TOTAL_COLUMNS;
	int senders = (int)json_array_size(map->ranks);

	room = room > 1 ? room : 1;
	map->senders_a_row = ceiling(senders, rows > OTHER_LINES ? rows - OTHER_LINES : 1);
	map->rows = ceiling(senders, map->senders_a_row);
	map->peers_a_column = ceiling(map->world, room);
	map->columns = ceiling(map->world, map->peers_a_column);
	map->width = room / map->columns;
	if (map->width >= NUMBER_COLUMNS)
		map->width = NUMBER_COLUMNS;
	else if (map->width > MAX_SHADE_COLUMNS)
		map->width = MAX_SHADE_COLUMNS;
}

int top_draw_map(const struct screen *screen, const json_t *job, int rows)
{
	struct map map = {screen, json_object_get(job, "ranks"), (int)field_count(job, "world")};
	double mean;

	if (!json_array_size(map.ranks) || map.world < 1)
		return 0;
	lay_out(&map, rows);
	map.cells = calloc((size_t)(map.rows + 1) * (size_t)map.columns, sizeof(*map.cells));
	if (!map.cells)
		return 0;
	fill(&map);
	mean = mean_of(map.cells, map.rows * map.columns);
	fprintf(screen->stream, "Job %ju: bytes a second" REPORTED_MARK ", from each rank here",
		field_count(job, "id"));
	if (map.senders_a_row > 1 || map.peers_a_column > 1)
		fprintf(screen->stream, " (a cell is the most of %d x %d)", map.senders_a_row,
			map.peers_a_column);
	fputc('\n', screen->stream);
	draw_header(&map);
	for (int row = 0; row < map.rows; row++)
		draw_row(&map, row, mean);
	fprintf(screen->stream, "%*s ", LABEL_COLUMNS, "in");
	draw_cells(&map, map.rows, mean_of(cell_at(&map, map.rows, 0), map.columns));
	fputc('\n', screen->stream);
	draw_legend(screen);
	draw_findings(screen, job);
	free(map.cells);
	return map.rows + OTHER_LINES;
}
