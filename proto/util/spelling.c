#include "proto/util/spelling.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\n"
#define QUOTES "\"'"
#define COMMENT_MARKS "#;"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* What editors add, and what text pasted from a page brings along. */
static const struct {
	const char *typed;
	char meant; /* or 0, for nothing */
} lookalikes[] = {
	{"\r\n", '\n'},	 {"\r", '\n'},	   {"\ufeff", 0},    {"\u200b", 0},   {"\u00a0", ' '},
	{"\u202f", ' '}, {"\u2018", '\''}, {"\u2019", '\''}, {"\u201c", '"'}, {"\u201d", '"'},
};

/* A text that variable_get has returned, and that the environment does not hold in that form. */
struct kept_text {
	const struct kept_text *earlier;
	char text[];
};

static const struct kept_text *latest_kept;

struct character {
	char meant;
	size_t bytes;
};

/* The first or the last of a text that is not empty. */
static struct character character_at(const char *text, size_t length, bool is_last)
{
	for (size_t i = 0; i < COUNT(lookalikes); i++) {
		size_t bytes = strlen(lookalikes[i].typed);

		if (bytes <= length &&
		    !memcmp(is_last ? text + length - bytes : text, lookalikes[i].typed, bytes))
			return (struct character){lookalikes[i].meant, bytes};
	}
	return (struct character){text[is_last ? length - 1 : 0], 1};
}

void spelling_replace_lookalikes(char *text)
{
	const char *next = text, *end = text + strlen(text);

	while (next < end) {
		struct character first = character_at(next, (size_t)(end - next), false);

		next += first.bytes;
		if (first.meant)
			*text++ = first.meant;
	}
	*text = '\0';
}

/* A mark within a word, as in a path or in "mlx5_0;mlx5_1", starts no comment. */
static bool starts_comment(const char *line, size_t at)
{
	if (!strchr(COMMENT_MARKS, line[at]))
		return false;
	if (!at || strchr(BLANKS QUOTES, line[at - 1]) || !line[at + 1])
		return true;
	return line[at] == '#' && strchr(BLANKS, line[at + 1]);
}

size_t spelling_before_comment(const char *line)
{
	size_t length = 0;

	while (line[length] && !starts_comment(line, length)) {
		const char *closing = strchr(QUOTES, line[length])
					      ? strchr(line + length + 1, line[length])
					      : NULL;

		length = closing ? (size_t)(closing - line) + 1 : length + 1;
	}
	while (length && strchr(BLANKS, line[length - 1]))
		length--;
	return length;
}

/* strchr finds the terminator too, so a character that means nothing counts as a blank. */
static const char *strip_blanks(const char *text, size_t *length)
{
	for (int is_last = 0; is_last <= 1; is_last++)
		while (*length) {
			struct character outer = character_at(text, *length, is_last);

			if (!strchr(BLANKS, outer.meant))
				break;
			text += is_last ? 0 : outer.bytes;
			*length -= outer.bytes;
		}
	return text;
}

const char *spelling_strip(const char *text, size_t *length)
{
	struct character first, last;

	text = strip_blanks(text, length);
	if (!*length)
		return text;
	first = character_at(text, *length, false);
	last = character_at(text, *length, true);
	if (!strchr(QUOTES, first.meant) || last.meant != first.meant ||
	    first.bytes + last.bytes > *length)
		return text;
	*length -= first.bytes + last.bytes;
	return strip_blanks(text + first.bytes, length);
}

/* The others hold names and paths, in which "run #1" and "Run #2" must stay apart. */
static bool holds_keyword_or_number(const char *name)
{
	static const char *const names[] = {"EPD_FLUSH",    "EPD_HIP_HEAP", "EPD_MORI_MODE",
					    "EPD_ON_FAULT", "EPD_PATH",	    "EPD_PLATFORM",
					    "EPD_TIMEOUT"};

	for (size_t i = 0; i < COUNT(names); i++)
		if (!strcmp(name, names[i]))
			return true;
	return false;
}

static void strip_in_place(char *text, size_t length)
{
	const char *start = spelling_strip(text, &length);

	memmove(text, start, length);
	text[length] = '\0';
}

/* Not tolower, which follows the locale of the program that loaded the library. */
static void clean_keyword(char *text)
{
	spelling_replace_lookalikes(text);
	strip_in_place(text, spelling_before_comment(text));
	text[strcspn(text, COMMENT_MARKS)] = '\0';
	for (; *text; text++)
		if (*text >= 'A' && *text <= 'Z')
			*text += 'a' - 'A';
}

/* It takes `fresh`. Each text is kept once, and with no lock that a fork could leave held. */
static const char *keep(struct kept_text *fresh)
{
	fresh->earlier = __atomic_load_n(&latest_kept, __ATOMIC_ACQUIRE);
	for (const struct kept_text *each = fresh->earlier; each; each = each->earlier)
		if (!strcmp(each->text, fresh->text)) {
			free(fresh);
			return each->text;
		}
	while (!__atomic_compare_exchange_n(&latest_kept, &fresh->earlier, fresh, true,
					    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
		continue;
	return fresh->text;
}

/* With no memory for a copy, the caller gets the text as it was typed. */
const char *variable_get(const char *name)
{
	const char *typed = getenv(name);
	struct kept_text *copy;
	size_t length;

	if (!typed || !*typed)
		return NULL;
	length = strlen(typed);
	copy = malloc(sizeof(*copy) + length + 1);
	if (!copy)
		return typed;
	memcpy(copy->text, typed, length + 1);
	if (holds_keyword_or_number(name))
		clean_keyword(copy->text);
	else
		strip_in_place(copy->text, length);
	if (*copy->text && strcmp(copy->text, typed) != 0)
		return keep(copy);
	typed = *copy->text ? typed : NULL;
	free(copy);
	return typed;
}
