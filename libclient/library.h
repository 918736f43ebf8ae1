/* Files of kernels, for programs that choose their platform at run time. */
#ifndef EPD_CLIENT_LIBRARY_H
#define EPD_CLIENT_LIBRARY_H

#include "libclient/job.h"

/* Loads kernels that come with libepd. `name` must stay. */
int library_load_own(struct epd_job *job, const char *name, struct epd_library **library);
void libraries_unload_all(struct epd_job *job);

#endif
