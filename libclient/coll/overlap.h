/* An overlap lives and ends with its communicator. Both of these accept NULL. */
#ifndef EPD_CLIENT_COLL_OVERLAP_H
#define EPD_CLIENT_COLL_OVERLAP_H

#include <epd/coll.h>

int overlap_sync(struct epd_overlap *overlap);
/* All but its buffer. */
void overlap_free(struct epd_overlap *overlap);

#endif
