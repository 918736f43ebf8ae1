/* The checks on MoE calls' arguments, and the hash by which ranks compare them. */
#ifndef EPD_CLIENT_MOE_ARGUMENTS_H
#define EPD_CLIENT_MOE_ARGUMENTS_H

#include "libclient/base/args.h"
#include "libclient/moe/kernel_abi.h"
#include "proto/util/failure.h"

enum {
	MOE_ALIGNMENT = 16
};

int moe_check_ranks(uint32_t ranks);
int moe_check_experts(uint32_t experts);
int moe_check_topk(uint32_t topk, uint32_t least);
int moe_check_hidden(uint32_t hidden);
int moe_check_tokens(uint32_t tokens);
int moe_check_blocks(uint32_t blocks);
int moe_check_alignment(uint32_t expert_alignment);
int moe_check_row_count(uint32_t rows);
/* Of an output with `count` scales in each of `rows`. Two zeros stand for the default. */
int moe_check_out_strides(const uint64_t strides[2], uint64_t rows, uint64_t count);
int moe_check_ll_shape(const struct epd_moe_shape *shape);
int moe_check_ht_shape(const struct epd_moe_shape *shape);

int moe_check_rows(const char *name, const void *rows, uint64_t count, uint32_t row_bytes);
int moe_check_indices(const char *name, const void *indices, uint64_t count,
		      enum epd_moe_index index);

/* Whether all `bytes` from `start` lie in an area of `size` bytes. */
static inline bool moe_lies_in(const void *area, uint64_t size, const void *start, uint64_t bytes)
{
	return bytes <= size && (uintptr_t)start - (uintptr_t)area <= size - bytes;
}

uint32_t moe_digest(const uint32_t *words, size_t count);
/* Never returns 0, which stands for a refusal. */
uint32_t moe_params_hash(const struct moe_params *params);

#endif
