#ifndef EPD_TESTS_EPCTL_ARGS_H
#define EPD_TESTS_EPCTL_ARGS_H

#include <epd/proto/view.h>

enum mistake {
	MISTAKE_NONE,
	MISTAKE_NO_PUBLISH,
	MISTAKE_NO_RING,
	MISTAKE_BAD_KEY,
};

struct stall_args {
	struct epd_view view;
	uint64_t *signal;
	enum mistake mistake;
	int to;	  /* the rank whose signal the mistake is made on */
	int from; /* the rank that is waited for afterwards */
};

#endif
