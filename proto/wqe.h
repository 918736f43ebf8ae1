/*
 * The one ring format: mlx5 work queue entries (WQEs) and completions (CQEs).
 *
 * A ring is made of 64-byte blocks, a block of 16-byte segments. Fields are big-endian. They are
 * handled here as 64-bit words, so that a WQE stays in a GPU's registers until it is stored.
 */
#ifndef EPD_PROTO_WQE_H
#define EPD_PROTO_WQE_H

#include <stdbool.h>
#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "epd needs a little-endian machine"
#endif

/* A platform header sets this first, so that kernels can call what follows. */
#ifndef EPD_WIRE
#define EPD_WIRE static inline
#endif

enum {
	EPD_BLOCK_BYTES = 64,
	EPD_BLOCK_WORDS = 8,
	EPD_BLOCK_SEGMENTS = 4,
	EPD_SEGMENT_BYTES = 16,
	EPD_INLINE_OFFSET = 36, /* control, remote address, and the inline length */
	EPD_INLINE_IN_BLOCK = EPD_BLOCK_BYTES - EPD_INLINE_OFFSET,
	EPD_MAX_SEGMENTS = 63,
	EPD_COUNTER_MASK = 0xffff, /* indices wrap at 16 bits on the wire, and only there */
	EPD_QPN_MASK = 0xffffff,
};

#define EPD_INLINE_FLAG 0x80000000U
#define EPD_MAX_MESSAGE 0x80000000ULL /* what a length field of 0 means to a NIC */

enum epd_opcode {
	EPD_OP_NOP = 0x00,
	EPD_OP_WRITE = 0x08,
	EPD_OP_READ = 0x10,
	EPD_OP_COMPARE_SWAP = 0x11,
	EPD_OP_FETCH_ADD = 0x12,
};

enum epd_wqe_flag {
	EPD_WQE_SIGNALED = 0x08,
	/*
	 * mlx5's strong-ordering fence: the WQE is executed after all earlier ones of its queue.
	 * Without it, writes and reads land in any order where a site has adaptive routing.
	 */
	EPD_WQE_ORDERED = 0x60,
	EPD_WQE_FENCE = 0x80, /* that of verbs, which waits only for earlier reads and atomics */
};

enum epd_syndrome {
	EPD_SYNDROME_NONE = 0x00,
	EPD_SYNDROME_LOCAL_LENGTH = 0x01,
	EPD_SYNDROME_QP_OPERATION = 0x02,
	EPD_SYNDROME_LOCAL_PROTECTION = 0x04,
	EPD_SYNDROME_FLUSHED = 0x05,
	EPD_SYNDROME_BAD_RESPONSE = 0x10,
	EPD_SYNDROME_LOCAL_ACCESS = 0x11,
	EPD_SYNDROME_INVALID_REQUEST = 0x12,
	EPD_SYNDROME_REMOTE_ACCESS = 0x13,
	EPD_SYNDROME_REMOTE_OPERATION = 0x14,
	EPD_SYNDROME_RETRIES_EXCEEDED = 0x15,
	EPD_SYNDROME_RNR_EXCEEDED = 0x16,
	EPD_SYNDROME_ABORTED = 0x22,
};

enum {
	EPD_CQE_SYNDROME_WORD = 6, /* bytes 48-55; the syndrome is the last */
	EPD_CQE_TAIL_WORD = 7,	   /* bytes 56-63: opcode, QPN, counter, kind and owner bit */
	EPD_CQE_KIND_SUCCESS = 0,
	EPD_CQE_KIND_ERROR = 13,
	EPD_CQE_KIND_UNWRITTEN = 15,
};

/* One block, in wire order. */
struct epd_wqe {
	uint64_t words[EPD_BLOCK_WORDS];
};

/* A place in registered memory. Every region starts at address 0. */
struct epd_address {
	uint64_t offset;
	uint32_t key;
};

/* Spelled with shifts, which every compiler turns into its byte swap; nvcc lacks the builtin. */
EPD_WIRE uint32_t epd_swap32(uint32_t value)
{
	return value << 24 | (value & 0xff00) << 8 | (value >> 8 & 0xff00) | value >> 24;
}

/* The word that holds two big-endian 32-bit fields, in this order. */
EPD_WIRE uint64_t epd_wire_pair(uint32_t first, uint32_t second)
{
	return epd_swap32(first) | (uint64_t)epd_swap32(second) << 32;
}

EPD_WIRE uint64_t epd_swap64(uint64_t value)
{
	return epd_wire_pair((uint32_t)(value >> 32), (uint32_t)value);
}

EPD_WIRE uint32_t epd_wire_first(uint64_t word)
{
	return epd_swap32((uint32_t)word);
}

EPD_WIRE uint32_t epd_wire_second(uint64_t word)
{
	return epd_swap32((uint32_t)(word >> 32));
}

/* A signaled WQE with its control and remote-address segments, less the index and the QPN. */
EPD_WIRE struct epd_wqe epd_wqe_start(uint32_t opcode, uint32_t segments, struct epd_address remote)
{
	struct epd_wqe wqe = {{epd_wire_pair(opcode, segments), epd_wire_pair(EPD_WQE_SIGNALED, 0),
			       epd_swap64(remote.offset), epd_wire_pair(remote.key, 0), 0, 0, 0,
			       0}};

	return wqe;
}

/* The control bits that say where a WQE stands. Alone, they are also a doorbell's value. */
EPD_WIRE uint64_t epd_wqe_position(uint64_t index, uint32_t qpn)
{
	return epd_wire_pair((uint32_t)(index & EPD_COUNTER_MASK) << 8, qpn << 8);
}

EPD_WIRE void epd_wqe_set_flags(struct epd_wqe *wqe, uint32_t flags)
{
	wqe->words[1] = epd_wire_pair(flags, 0);
}

EPD_WIRE struct epd_wqe epd_wqe_nop(void)
{
	struct epd_address nowhere = {0, 0};

	return epd_wqe_start(EPD_OP_NOP, 1, nowhere);
}

/* A write or a read. An empty one has no data segment, since a length of 0 would mean 2 GiB. */
EPD_WIRE struct epd_wqe epd_wqe_transfer(uint32_t opcode, struct epd_address remote,
					 struct epd_address local, uint32_t length)
{
	struct epd_wqe wqe = epd_wqe_start(opcode, length ? 3 : 2, remote);

	wqe.words[4] = epd_wire_pair(length, local.key);
	wqe.words[5] = epd_swap64(local.offset);
	return wqe;
}

EPD_WIRE uint32_t epd_inline_segments(uint32_t length)
{
	return (EPD_INLINE_OFFSET + length + EPD_SEGMENT_BYTES - 1) / EPD_SEGMENT_BYTES;
}

/* An inline write of the low `length` bytes of `value`, at most 8. */
EPD_WIRE struct epd_wqe epd_wqe_value(struct epd_address remote, uint64_t value, uint32_t length)
{
	struct epd_wqe wqe = epd_wqe_start(EPD_OP_WRITE, epd_inline_segments(length), remote);

	wqe.words[4] = epd_swap32(EPD_INLINE_FLAG | length) | value << 32;
	wqe.words[5] = value >> 32;
	return wqe;
}

/* Block number `block` of an inline write. Up to EPD_INLINE_IN_BLOCK bytes fit in the first. */
EPD_WIRE struct epd_wqe epd_wqe_inline(struct epd_address remote, const void *payload,
				       uint32_t length, uint32_t block)
{
	struct epd_wqe wqe = {{0}};

	if (block == 0)
		wqe = epd_wqe_value(remote, 0, length);
	for (uint32_t at = block ? 0 : EPD_INLINE_OFFSET; at < EPD_BLOCK_BYTES; at++) {
		uint32_t from = block * EPD_BLOCK_BYTES + at - EPD_INLINE_OFFSET;

		if (from < length)
			wqe.words[at / 8] |= (uint64_t)((const uint8_t *)payload)[from]
					     << at % 8 * 8;
	}
	return wqe;
}

/* `operand` is the addend or the new value. The old value lands at `result`, in host order. */
EPD_WIRE struct epd_wqe epd_wqe_atomic(uint32_t opcode, struct epd_address remote, uint64_t operand,
				       uint64_t compare, struct epd_address result)
{
	struct epd_wqe wqe = epd_wqe_start(opcode, 4, remote);

	wqe.words[4] = epd_swap64(operand);
	wqe.words[5] = epd_swap64(compare);
	wqe.words[6] = epd_wire_pair(sizeof(uint64_t), result.key);
	wqe.words[7] = epd_swap64(result.offset);
	return wqe;
}

/* The doorbell record: a receive word, always 0, then the next free send index. */
EPD_WIRE uint64_t epd_doorbell_record(uint64_t index)
{
	return epd_wire_pair(0, (uint32_t)(index & EPD_COUNTER_MASK));
}

EPD_WIRE uint64_t epd_cqe_tail(uint32_t kind, uint32_t owner, uint32_t opcode, uint32_t qpn,
			       uint64_t index)
{
	return epd_wire_pair(opcode << 24 | qpn, (uint32_t)index << 16 | kind << 4 | owner);
}

EPD_WIRE uint32_t epd_cqe_kind(uint64_t tail)
{
	return epd_wire_second(tail) >> 4 & 0xf;
}

EPD_WIRE uint32_t epd_cqe_counter(uint64_t tail)
{
	return epd_wire_second(tail) >> 16;
}

EPD_WIRE uint32_t epd_cqe_qpn(uint64_t tail)
{
	return epd_wire_first(tail) & EPD_QPN_MASK;
}

/* `word` is the CQE's EPD_CQE_SYNDROME_WORD. It has a meaning only if the kind is not success. */
EPD_WIRE uint32_t epd_cqe_syndrome(uint64_t word)
{
	return epd_wire_second(word) & 0xff;
}

/* The owner bit of a ring's `position`th completion: the parity of the lap. */
EPD_WIRE uint32_t epd_cqe_owner(uint64_t position, uint32_t entries)
{
	return (position & entries) != 0;
}

EPD_WIRE bool epd_cqe_written(uint64_t tail, uint64_t position, uint32_t entries)
{
	return epd_cqe_kind(tail) != EPD_CQE_KIND_UNWRITTEN &&
	       (epd_wire_second(tail) & 1) == epd_cqe_owner(position, entries);
}

EPD_WIRE bool epd_cqe_fails(uint64_t tail, uint64_t position, uint32_t entries)
{
	return epd_cqe_written(tail, position, entries) &&
	       epd_cqe_kind(tail) != EPD_CQE_KIND_SUCCESS;
}

/* The index of a CQE's WQE, which is known to be `lowest` or a later one. */
EPD_WIRE uint64_t epd_cqe_index(uint64_t tail, uint64_t lowest)
{
	return lowest + ((epd_cqe_counter(tail) - lowest) & EPD_COUNTER_MASK);
}

#endif
