/* A job of one rank that sends to itself through a queue: all that a real job needs, at once. */
#ifndef EPD_DOCTOR_TRANSFER_H
#define EPD_DOCTOR_TRANSFER_H

#include "tools/epctl/doctor/service.h"

/* With the daemon down, a private one stands in. */
void transfer_check(json_t *findings, const struct service *service, const char *socket,
		    uint64_t deadline);

#endif
