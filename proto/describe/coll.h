/* Words for collectives, and for the faults that their kernels record. */
#ifndef EPD_PROTO_DESCRIBE_COLL_H
#define EPD_PROTO_DESCRIBE_COLL_H

#include <epd/proto/layout.h>

/* With its article. */
const char *coll_op_name(uint64_t op);
const char *coll_type_name(uint64_t type);
/* With its article. */
const char *coll_reduction_name(uint64_t reduction);
void describe_coll_fault(const struct epd_record *record, char *text, size_t size);

#endif
