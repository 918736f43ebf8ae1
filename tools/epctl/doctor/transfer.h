/* A job of one rank that sends to itself through a queue: all that a real job needs, at once. */
#ifndef EPD_DOCTOR_TRANSFER_H
#define EPD_DOCTOR_TRANSFER_H

#include "tools/epctl/doctor/errand.h"
#include "tools/epctl/doctor/service.h"

/* With the daemon down, a private one stands in. transfer_finish must follow. */
void transfer_start(struct errand *errand, const struct service *service, const char *socket);
void transfer_finish(json_t *findings, struct errand *errand, const struct service *service,
		     uint64_t deadline);

#endif
