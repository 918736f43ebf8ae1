/* Words for the faults that MoE kernels record. */
#ifndef EPD_PROTO_DESCRIBE_MOE_H
#define EPD_PROTO_DESCRIBE_MOE_H

#include <epd/proto/layout.h>

void describe_moe_fault(const struct epd_record *record, char *text, size_t size);

#endif
