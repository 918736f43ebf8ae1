/*
 * inih parses. It gets each line without indentation, which it would take for a continuation, and
 * without its comment, since it knows only ';' after a value and would split a long line in two.
 */
#include "daemon/config_file.h"

#include <ctype.h>
#include <ini.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/failure.h"

#define SECTION "epd"
#define BLANKS " \t"
#define QUOTES "\"'"

enum {
	MAX_FILE_BYTES = 1 << 20
};

struct reading {
	char *rest; /* of the file's text */
	unsigned line;
	int status;
	config_setting_fn *on_setting;
	void *context;
};

/* What editors add, and what text pasted from a page brings along. */
static void replace_lookalikes(char *text)
{
	static const char *const pairs[][2] = {
		{"\r\n", "\n"},	  {"\r", "\n"},	    {"\ufeff", ""},  {"\u200b", ""},
		{"\u00a0", " "},  {"\u202f", " "},  {"\u2018", "'"}, {"\u2019", "'"},
		{"\u201c", "\""}, {"\u201d", "\""},
	};
	const size_t count = sizeof(pairs) / sizeof(pairs[0]);
	char *to = text;

	while (*text) {
		size_t i = 0;

		while (i < count && strncmp(text, pairs[i][0], strlen(pairs[i][0])) != 0)
			i++;
		if (i == count) {
			*to++ = *text++;
		} else {
			text += strlen(pairs[i][0]);
			to = mempcpy(to, pairs[i][1], strlen(pairs[i][1]));
		}
	}
	*to = '\0';
}

/* A mark within a word, as in a path or in "mlx5_0;mlx5_1", starts no comment. */
static bool starts_comment(const char *line, size_t at)
{
	if (line[at] != '#' && line[at] != ';')
		return false;
	if (!at || strchr(BLANKS QUOTES, line[at - 1]) || !line[at + 1])
		return true;
	return line[at] == '#' && isblank((unsigned char)line[at + 1]);
}

static size_t length_before_comment(const char *line)
{
	size_t length = 0;

	while (line[length] && !starts_comment(line, length)) {
		const char *closing = strchr(QUOTES, line[length])
					      ? strchr(line + length + 1, line[length])
					      : NULL;

		length = closing ? (size_t)(closing - line) + 1 : length + 1;
	}
	while (length && isblank((unsigned char)line[length - 1]))
		length--;
	return length;
}

static char *next_line(char *buffer, int size, void *context)
{
	struct reading *reading = context;
	const char *line = reading->status ? NULL : strsep(&reading->rest, "\n");
	/* inih wants room for a line's end as well. */
	size_t most = (size < CONFIG_SETTING_BYTES ? (size_t)size : CONFIG_SETTING_BYTES) - 3,
	       length;

	if (!line)
		return NULL;
	reading->line++;
	line += strspn(line, BLANKS);
	length = length_before_comment(line);
	if (length > most) {
		reading->status = fail(EPD_ERR_INVALID, "a setting may have %zu bytes, not %zu",
				       most, length);
		return NULL;
	}
	snprintf(buffer, (size_t)size, "%.*s", (int)length, line);
	return buffer;
}

/* Copies `text` without the quotes around it, and without blanks just inside them. */
static int unquote(const char *text, char bare[CONFIG_SETTING_BYTES])
{
	size_t length = strlen(text);

	if (length && strchr(QUOTES, *text)) {
		if (length == 1 || text[length - 1] != *text)
			return fail(EPD_ERR_INVALID, "%s must end with its closing quote", text);
		text += 1 + strspn(text + 1, BLANKS);
		for (length = strlen(text) - 1; length && isblank((unsigned char)text[length - 1]);)
			length--;
	}
	snprintf(bare, CONFIG_SETTING_BYTES, "%.*s", (int)length, text);
	return 0;
}

static int hand_on(const struct reading *reading, const char *section, const char *name,
		   const char *text)
{
	char key[CONFIG_SETTING_BYTES], value[CONFIG_SETTING_BYTES];
	int status = unquote(name, key) ?: unquote(text, value);

	if (status)
		return status;
	if (*section && strcasecmp(section, SECTION) != 0)
		return fail(EPD_ERR_INVALID,
			    "this is in section [%s]; put it in [" SECTION "], or in none",
			    section);
	for (char *at = key; *at; at++)
		*at = (char)(*at == '_' || *at == ' ' ? '-' : tolower((unsigned char)*at));
	return reading->on_setting(reading->context, key, value, reading->line);
}

static int on_pair(void *context, const char *section, const char *name, const char *text)
{
	struct reading *reading = context;

	reading->status = hand_on(reading, section, name, text);
	return !reading->status;
}

static int parse(const char *path, struct reading *reading)
{
	int bad_line = ini_parse_stream(next_line, reading, on_pair, reading);

	if (bad_line < 0)
		return fail_no_memory();
	/* inih goes on after a line that it cannot parse, so that one may be the earlier. */
	if (bad_line && (!reading->status || (unsigned)bad_line < reading->line))
		return fail(EPD_ERR_INVALID, "%s:%d: write a setting as 'key = value'", path,
			    bad_line);
	if (reading->status)
		return fail(reading->status, "%s:%u: %s", path, reading->line, failure_text());
	return 0;
}

/* `text` is zeroed, and has room for one byte too many. */
static int load(const char *path, char *text)
{
	FILE *file = fopen(path, "re");
	size_t length;
	int status;

	if (!file)
		return fail_errno(path);
	length = fread(text, 1, MAX_FILE_BYTES + 1, file);
	status = ferror(file) ? fail_errno(path) : 0;
	fclose(file);
	if (status)
		return status;
	if (length > MAX_FILE_BYTES)
		return fail(EPD_ERR_INVALID, "%s is over 1 MiB, so it is no configuration", path);
	if (memchr(text, '\0', length))
		return fail(EPD_ERR_INVALID, "%s holds NUL bytes, as UTF-16 does; save it as UTF-8",
			    path);
	return 0;
}

int config_file_read(const char *path, config_setting_fn *on_setting, void *context)
{
	char *text = calloc(MAX_FILE_BYTES + 1, 1);
	int status = text ? load(path, text) : fail_no_memory();

	if (!status) {
		replace_lookalikes(text);
		status = parse(path, &(struct reading){text, .on_setting = on_setting, context});
	}
	free(text);
	return status;
}
