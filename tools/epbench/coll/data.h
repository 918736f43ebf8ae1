/* A collective's buffers, what they are filled with, and what must come out. */
#ifndef EPD_EPBENCH_COLL_DATA_H
#define EPD_EPBENCH_COLL_DATA_H

#include "tools/epbench/coll/team.h"

/* In units of `count`. */
uint64_t data_send_parts(enum epd_coll_op op, uint64_t world);
uint64_t data_recv_parts(enum epd_coll_op op, uint64_t world);

/* With fresh values. `recv` gets others. */
int data_fill(struct bench *bench, enum epd_coll_op op, const struct epd_coll_args *args);
/* Adds the elements of `recv` that are wrong. */
int data_check(struct bench *bench, enum epd_coll_op op, const struct epd_coll_args *args,
	       uint64_t *errors);

#endif
