/*
 * Every fence of the device API, MoE and the collectives, each named for the accesses that it
 * orders, and the doorbell. docs/posting.md shows those of posting in sequence.
 */
#ifndef EPD_DEVICE_ORDER_H
#define EPD_DEVICE_ORDER_H

#include <epd/platform/platform.h>
#include <epd/proto/view.h>
#include <epd/proto/wqe.h>

/* Payload and WQE, before the mark or ready index that offers them. The ring is host memory. */
EPD_DEVICE void epd_order_wqes_before_ready(void)
{
	epd_fence_release(EPD_SCOPE_SYSTEM);
}

/* The lock or the marks that were just seen, before all that their writers had done. */
EPD_DEVICE void epd_order_marks_before_publishing(void)
{
	epd_fence_acquire(EPD_SCOPE_DEVICE);
}

/*
 * The ready index, before all later work. At system scope it is also the release for the store
 * that follows, which hands other writers' WQEs to the engine or the NIC.
 */
EPD_DEVICE void epd_order_ready_before_doorbell(void)
{
	epd_fence_release(EPD_SCOPE_SYSTEM);
}

/* The doorbell record, before the doorbell that makes the NIC read it. */
EPD_DEVICE void epd_order_record_before_doorbell(void)
{
	epd_fence_release(EPD_SCOPE_SYSTEM);
}

/* This holder's doorbell, before the next holder's, so that it never goes backwards. */
EPD_DEVICE void epd_order_doorbell_before_unlock(void)
{
	epd_fence_release(EPD_SCOPE_DEVICE);
}

/* Data that was stored directly, before the signal or record that announces it. */
EPD_DEVICE void epd_order_data_before_flag(void)
{
	epd_fence_release(EPD_SCOPE_SYSTEM);
}

/* A signal, CQE or fault word that was just seen, before the data that it announces. */
EPD_DEVICE void epd_order_flag_before_data(void)
{
	epd_fence_acquire(EPD_SCOPE_SYSTEM);
}

/* Data that was stored directly, before all that follows a flush, loads included. */
EPD_DEVICE void epd_order_stores_before_return(void)
{
	epd_fence_full(EPD_SCOPE_SYSTEM);
}

/*
 * A store that revokes a signal or gives a peer up, before later writes to the buffers that this
 * peer or its queue may still read.
 */
EPD_DEVICE void epd_order_revocation_before_reuse(void)
{
	epd_fence_release(EPD_SCOPE_SYSTEM);
}

/* Drops cached lines, so that a get reads the peer's memory as it is now. */
EPD_DEVICE void epd_order_past_before_get(void)
{
	epd_fence_acquire(EPD_SCOPE_SYSTEM);
}

/* What one wave has seen or done, before the word through which other waves learn of it. */
EPD_DEVICE void epd_order_work_before_sharing(void)
{
	epd_fence_release(EPD_SCOPE_DEVICE);
}

/* A word that another wave shared, before the work that relies on it. */
EPD_DEVICE void epd_order_sharing_before_work(void)
{
	epd_fence_acquire(EPD_SCOPE_DEVICE);
}

/* What one wave has seen or done, before the shared variable that tells the rest of its block. */
EPD_DEVICE void epd_order_work_before_block_flag(void)
{
	epd_fence_release(EPD_SCOPE_BLOCK);
}

/* A shared variable that another wave of the block has set, before the work that relies on it. */
EPD_DEVICE void epd_order_block_flag_before_work(void)
{
	epd_fence_acquire(EPD_SCOPE_BLOCK);
}

/*
 * All earlier WQEs of the queue, before the one that gets these flags. A NIC may place the writes
 * of one QP in any order, so a signal without them could pass its data, or an earlier value of
 * itself.
 */
EPD_DEVICE uint32_t epd_order_wqes_before_signal(const struct epd_queue *queue)
{
	return EPD_WQE_SIGNALED | queue->signal_fence;
}

struct epd_doorbell {
	uint64_t *index;
	uint64_t *record; /* these two are NULL where the engine rings or executes */
	uint64_t *bell;
	uint32_t qpn;
};

/* Separate from epd_doorbell_ring, so that these loads are in flight during the fence before it. */
EPD_DEVICE struct epd_doorbell epd_doorbell_of(const struct epd_queue *queue)
{
	struct epd_doorbell doorbell = {queue->doorbell, queue->doorbell_record,
					queue->doorbell_register, queue->qpn};

	return doorbell;
}

/* Which lanes of a wave can be ringing at once. Only EPD_ANY_LANES has to serialise them. */
enum epd_ringers {
	EPD_ANY_LANES,
	EPD_LANE_0,
};

/* Announces all slots below `ready`. It always follows epd_order_ready_before_doorbell. */
EPD_DEVICE void epd_doorbell_ring(struct epd_doorbell doorbell, uint64_t ready,
				  enum epd_ringers ringers)
{
	if (doorbell.record) {
		uint64_t value = epd_wqe_position(ready, doorbell.qpn);

		epd_word_store(doorbell.record, epd_doorbell_record(ready), EPD_SCOPE_SYSTEM);
		epd_order_record_before_doorbell();
		if (ringers == EPD_LANE_0)
			epd_io_write(doorbell.bell, value);
		else
			epd_io_store(doorbell.bell, value);
	}
	/* On `direct` nothing polls this, but the record's 16 bits would not do for epctl. */
	epd_word_store(doorbell.index, ready, EPD_SCOPE_SYSTEM);
}

#endif
