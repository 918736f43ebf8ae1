/*
 * Low-latency combine, the send. A wave takes a record of the dispatch, and returns its rows, or
 * their sum, to the slots that the token has on its own rank.
 *
 * For a mapped peer it writes them there, unless the peer reads x in place. For any other it writes
 * them to the outbox and lists the puts. The outbox need not have room for all rows. Once it is
 * full, a wave locks one of a few spare slots, and sends and flushes each row by itself.
 *
 * By node, the outbox has a slot for each token of each remote rank, and a table says which of them
 * are filled. combine_node.h goes on from there.
 */
#ifndef EPD_MOE_LL_COMBINE_SEND_H
#define EPD_MOE_LL_COMBINE_SEND_H

#include "kernels/moe/ll/post.h"
#include "kernels/moe/ll/sum.h"

/* A block gets an item only for so many waves' work, so that few rows involve few blocks. */
constexpr uint32_t MOE_LEAST_ITEM_TASKS = MOE_WAVES > 4 ? 4 : 1;

/* The start of the handle, loaded by the thread that takes the ticket. In registers it spills. */
MOE_SHARED(moe_ll_handle)

/* Part of the rows of one record. */
struct moe_returning {
	const uint32_t *rows; /* by choice */
	uint32_t peer;
	uint32_t token;
	uint32_t mask;	 /* all of the record's choices */
	uint32_t chosen; /* those to return now */
	struct moe_span bytes;
};

/* The index of a remote rank's token in the outbox and the table of a call by node. */
EPD_DEVICE size_t moe_table_index(const struct moe_ll *ll, uint32_t outside, uint32_t token)
{
	return (size_t)outside * moe_cap(ll) + token;
}

EPD_DEVICE moe_word *moe_choice_table(const struct moe_ll_combine_args *args)
{
	return (moe_word *)(moe_own_half() + args->table);
}

EPD_DEVICE char *moe_outbox_slot(const struct moe_ll_combine_args *args, size_t index)
{
	return moe_own_half() + args->outbox + index * args->ll.slot_bytes;
}

/* The number is clamped, since it comes from the caller's memory. */
EPD_DEVICE const char *moe_x_row_of(const struct moe_ll_combine_args *args, uint32_t row)
{
	return epd_global(args->ll.x) +
	       (uint64_t)moe_min(row, args->rows - 1) * args->x_stride_bytes;
}

/* By one thread. The holder is a running wave whose own waits have timeouts, so this one ends. */
EPD_DEVICE_COLD void moe_lock_spare(struct moe_state *state, uint32_t spare)
{
	while (epd_word_cas(&state->spare_locks[spare], 0, 1, EPD_SCOPE_DEVICE))
		epd_pause();
	epd_order_sharing_before_work();
}

EPD_DEVICE_COLD void moe_send_spare(struct moe_state *state, uint32_t spare,
				    struct epd_put_item put, uint32_t peer)
{
	moe_put(state, put.to, put.from, put.bytes, peer);
	moe_flush(state, peer);
	epd_order_work_before_sharing();
	epd_word_store(&state->spare_locks[spare], 0, EPD_SCOPE_DEVICE);
}

/* By a whole wave: returns the index of a slot in the outbox. A spare one is locked. */
EPD_DEVICE uint32_t moe_take_slot(const struct moe_ll_combine_args *args)
{
	uint32_t index = 0;

	if (moe_lane() == 0) {
		index = (uint32_t)epd_word_add(&moe_launch_counts_of(&args->ll)->slots_taken, 1,
					       EPD_SCOPE_DEVICE);
		if (__builtin_expect(index >= args->batched_slots, 0)) {
			index = args->batched_slots + index % args->spare_slots;
			moe_lock_spare(args->ll.buffer.state, index - args->batched_slots);
		}
	}
	moe_wave_sync();
	return epd_lanes_shuffle32(epd_wave_lanes(), index, 0);
}

/* By a whole wave: writes the row or sum of `group`'s choices. Returns the bytes that it takes. */
template <bool GENERAL>
EPD_DEVICE uint32_t moe_write_row(const struct moe_ll_combine_args *args, struct moe_returning task,
				  uint32_t group, char *to)
{
	bool is_encoded = GENERAL && args->wire.format != MOE_FORMAT_BF16;
	uint32_t rows = args->ll.layout == EPD_MOE_PLAIN ? group & -group : group;

	if (!is_encoded && !(rows & (rows - 1))) {
		moe_wave_copy<struct epd_wide>(moe_x_row_of(args, task.rows[epd_lowest_bit(rows)]),
					       task.bytes, [&] { return to; });
		return args->row_bytes;
	}
	moe_wave_sync();
	MOE_FOR_LANES (k, moe_topk(&args->ll))
		if (rows >> k & 1)
			moe_summing_get()->terms[epd_count_bits(rows & epd_low_bits(k))] = {
				moe_x_row_of(args, task.rows[k]), 1, 0};
	moe_wave_sync();
	if (is_encoded)
		return moe_wire_encode(&args->wire, to, [&](uint32_t unit) {
			struct moe_values sum = {};

			if (!(rows & (rows - 1)))
				return epd_wide_load((const struct epd_wide *)epd_global(
							     moe_summing_get()->terms[0].row) +
						     unit);
			MOE_FOR_FROM (n, 0, epd_count_bits(rows), 1)
				moe_accumulate(&sum,
					       moe_unpack(epd_wide_load(
						       (const struct epd_wide *)epd_global(
							       moe_summing_get()->terms[n].row) +
						       unit)),
					       1);
			return moe_pack(&sum);
		});
	moe_sum_span<GENERAL, MOE_PARTIAL_WAYS, MOE_PARTIAL_HELD>(
		args, to, epd_count_bits(rows),
		{task.bytes.first / MOE_UNIT, task.bytes.end / MOE_UNIT}, true);
	return args->row_bytes;
}

EPD_DEVICE void moe_write_weights(const struct moe_ll_combine_args *args, struct moe_returning task,
				  uint32_t group, char *slot)
{
	const struct moe_ll *ll = &args->ll;

	MOE_FOR_LANES (k, moe_topk(ll)) {
		if (!(group >> k & 1))
			continue;
		size_t row = moe_min(task.rows[k], args->rows - 1);

		((moe_word *)slot)[k] = ((const moe_word *)epd_global(
			args->row_weights))[ll->layout == EPD_MOE_PLAIN ? row * moe_topk(ll) + k
									: row];
	}
}

/* Whether a queue can read the group's row from x itself. */
EPD_DEVICE bool moe_needs_no_copy(const struct moe_ll_combine_args *args, uint32_t group)
{
	return args->zero_copy && (args->ll.layout == EPD_MOE_PLAIN || !(group & (group - 1)));
}

/* By one thread. With `signals` the row goes at once, so that it crosses while later experts run.
 */
template <bool GENERAL>
EPD_DEVICE void moe_queue_row(const struct moe_ll_combine_args *args, uint32_t peer,
			      struct epd_put_item put)
{
	if (GENERAL && args->signals)
		moe_put(args->ll.buffer.state, put.to, put.from, put.bytes, peer);
	else
		moe_list_append(&args->ll, MOE_ROWS_LIST, peer, put);
}

/* By a whole wave: returns one row, for the choices in `group`. A row that takes a slot of the
 * outbox as it goes, or is sent from x, has one part. */
template <bool GENERAL>
EPD_DEVICE void moe_return_group(const struct moe_ll_combine_args *args, struct moe_returning task,
				 uint32_t group)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;
	uint32_t top = epd_highest_bit(group), index = 0, bytes = 0;
	char *to =
		moe_own_half() + moe_return_slot(args, moe_rank(buffer), task.peer, task.token, top,
						 task.mask & ~group & (uint32_t)epd_low_bits(top));
	bool is_mapped = moe_heap(buffer, task.peer);
	char *slot;

	if (is_mapped) {
		slot = moe_mapped(ll, to, task.peer);
	} else if (GENERAL && ll->by_node) {
		slot = moe_outbox_slot(
			args, moe_table_index(ll, epd_global(buffer->peers)[task.peer].outside,
					      task.token));
	} else if (moe_needs_no_copy(args, group)) {
		if (moe_lane() == 0)
			moe_queue_row<GENERAL>(
				args, task.peer,
				{to, moe_x_row_of(args, task.rows[top]), args->row_bytes});
		return;
	} else {
		index = moe_take_slot(args);
		slot = moe_outbox_slot(args, index);
	}
	if (ll->has_weights && !task.bytes.first)
		moe_write_weights(args, task, group, slot);
	if (is_mapped && args->reads_in_place)
		return;
	if (is_mapped && !task.bytes.first && moe_lane() == 0)
		moe_count(buffer, ll->slot_bytes, task.peer);
	bytes = args->row_at + moe_write_row<GENERAL>(args, task, group, slot + args->row_at);
	if (is_mapped || task.bytes.first)
		return;
	moe_wave_sync();
	if (moe_lane() == 0 && !(GENERAL && ll->by_node) && index >= args->batched_slots)
		moe_send_spare(buffer->state, index - args->batched_slots, {to, slot, bytes},
			       task.peer);
	else if (moe_lane() == 0)
		moe_queue_row<GENERAL>(args, task.peer, {to, slot, bytes});
}

/* How far a wave has come. By source it counts slices and tasks, and by expert experts and rows. */
struct moe_return_cursor {
	uint32_t outer;
	uint32_t inner;
	uint32_t last; /* by source, once `inner` is not 0: the source's last record to look at */
};

/*
 * By a whole wave, by node: fills the table from the token of the record before `nth` up to that of
 * `nth`, or after the last record to the source's end. So no word of an earlier call is left.
 */
EPD_DEVICE void moe_fill_table(const struct moe_ll_combine_args *args, uint32_t peer, uint32_t nth,
			       struct moe_source source)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t record = peer * moe_cap(ll) + nth;
	uint32_t first =
		nth ? moe_min(moe_record_at(ll, record - 1)[MOE_RECORD_TOKEN], moe_cap(ll)) + 1 : 0;
	uint32_t end =
		moe_min(nth < source.records ? moe_record_at(ll, record)[MOE_RECORD_TOKEN] + 1
					     : source.tokens,
			moe_cap(ll));
	uint32_t mask = nth < source.records ? moe_record_at(ll, record)[MOE_RECORD_MASK] : 0;
	moe_word *table = moe_choice_table(args) +
			  moe_table_index(ll, epd_global(ll->buffer.peers)[peer].outside, 0);

	MOE_FOR_FROM (token, first + moe_lane(), end, MOE_WAVE)
		table[token] = token + 1 == end ? mask : 0;
}

EPD_DEVICE bool moe_needs_rows(const struct moe_ll_combine_args *args, uint32_t peer)
{
	return !moe_absent(peer) && !(args->reads_own_rows && peer == moe_rank(&args->ll.buffer));
}

/* By one thread: fetches part of a row while its slot is being found. */
EPD_DEVICE void moe_prefetch_row(const struct moe_ll_combine_args *args, uint32_t row,
				 struct moe_span bytes)
{
	if (bytes.first < bytes.end && !args->zero_copy)
		epd_prefetch(moe_x_row_of(args, row) + bytes.first, bytes.end - bytes.first);
}

/* The work slices that have a task. By node, one more record ends each source's table. */
EPD_DEVICE uint32_t moe_busy_slices(const struct moe_ll *ll)
{
	uint32_t tasks = (moe_min(moe_ll_handle_get()->most_records, moe_cap(ll)) + ll->by_node)
			 << ll->work_slices.token_shift;

	return moe_min(tasks, ll->work_slices.per_source) * moe_world(&ll->buffer);
}

/* By a whole wave. The record is loaded beside its source's count, and not after it. */
template <bool GENERAL>
EPD_DEVICE bool moe_next_by_source(const struct moe_ll_combine_args *args, uint32_t slices,
				   struct moe_return_cursor *cursor, struct moe_returning *task)
{
	const struct moe_ll *ll = &args->ll;

	EPD_ROLLED
	for (; cursor->outer < slices;
	     *cursor = {cursor->outer + moe_ll_block_get()->items * MOE_WAVES, 0, 0}) {
		struct moe_work_slice work_slice = moe_work_slice_at(ll, cursor->outer);
		uint32_t peer = work_slice.source, number = work_slice.task + cursor->inner,
			 nth = number >> ll->work_slices.token_shift;

		if (cursor->inner && nth > cursor->last)
			continue;
		const uint32_t *record =
			moe_record_at(ll, peer * moe_cap(ll) + moe_min(nth, moe_cap(ll) - 1));
		struct moe_source source = epd_global(ll->handle.sources)[peer];
		uint32_t token = record[MOE_RECORD_TOKEN], mask = record[MOE_RECORD_MASK];

		if (source.records > moe_cap(ll) || !moe_needs_rows(args, peer))
			continue;
		if (GENERAL && ll->by_node && !moe_heap(&ll->buffer, peer) && nth <= source.records)
			moe_fill_table(args, peer, nth, source);
		if (nth >= source.records)
			continue;
		*task = {record + MOE_RECORD_ROWS,
			 peer,
			 token,
			 mask,
			 moe_choices_of_task(ll, number, mask),
			 moe_bytes_of_task(ll, number, args->row_bytes)};
		*cursor = {cursor->outer, cursor->inner + ll->work_slices.per_source,
			   source.records - !ll->by_node};
		return true;
	}
	return false;
}

/* By one thread. Returns whether the signal has come; otherwise it has failed the call. */
EPD_DEVICE_COLD bool moe_wait_written(struct moe_state *state, const uint32_t *signal,
				      uint32_t value, uint32_t local)
{
	const struct epd_view *view = &state->unrecorded;
	struct epd_wait wait =
		epd_wait_begin(epd_record_of(EPD_FAULT_MOE_UNWRITTEN, view->rank, local, value, 0),
			       EPD_PATH_STORE);
	int status;

	do {
		wait.record.found = epd_word_load32(signal);
		status = epd_wait_step(view, &wait,
				       wait.record.found >= value ? EPD_OK : EPD_PENDING);
	} while (status == EPD_PENDING);
	epd_order_sharing_before_work();
	if (status)
		moe_fault(state, status, EPD_FAULT_MOE_UNWRITTEN, (uint32_t)view->rank, local,
			  value, wait.record.found, wait.record.waited_ns);
	return !status;
}

/* A row of x, by its expert. */
struct moe_expert_row {
	uint32_t local; /* MOE_NONE if there is none */
	uint32_t place; /* in the expert's group */
	uint32_t row;
};

/* By a whole wave: finds row number `inner` of the experts from `outer` on, and skips whole runs of
 * experts. */
EPD_DEVICE struct moe_expert_row moe_find_expert_row(const struct moe_ll *ll,
						     struct moe_return_cursor *cursor)
{
	EPD_ROLLED
	for (; cursor->outer < ll->local_experts; cursor->outer += MOE_WAVE) {
		uint32_t local = moe_min(cursor->outer + moe_lane(), ll->local_experts - 1);
		uint32_t first_row = epd_global(ll->handle.first_rows)[local];
		uint32_t total = moe_min(epd_global(ll->handle.totals)[local],
					 cursor->outer + moe_lane() == local
						 ? moe_world(&ll->buffer) * moe_cap(ll)
						 : 0);
		uint32_t end = moe_wave_prefix(total), place = cursor->inner - (end - total);
		uint64_t later = epd_lanes_ballot(epd_wave_lanes(), cursor->inner < end);

		if (later) {
			uint32_t lane = epd_lowest_bit(later);

			return {cursor->outer + lane,
				epd_lanes_shuffle32(epd_wave_lanes(), place, lane),
				epd_lanes_shuffle32(epd_wave_lanes(), first_row + place, lane)};
		}
		cursor->inner -= moe_last_lanes(end);
	}
	return {MOE_NONE, 0, 0};
}

/* By a whole wave, with `signals`. Returns whether the row has been written. */
EPD_DEVICE bool moe_await_row(const struct moe_ll_combine_args *args, struct moe_expert_row at)
{
	const uint32_t *signal = args->signals + (size_t)at.local * args->signals_per_expert +
				 (args->signal_rows ? at.place / args->signal_rows : 0);
	bool fails =
		moe_wave_any(moe_lane() == 0 && !moe_wait_written(args->ll.buffer.state, signal,
								  args->signal_value, at.local));

	if (fails)
		moe_ll_block_get()->refuses = true;
	moe_wave_sync();
	return !fails;
}

/*
 * By a whole wave: waves take the rows of all experts in turn, and `worker` says which part. So
 * each gets as much as the others, and with `signals` the rows go as they are written.
 */
template <bool GENERAL>
EPD_DEVICE bool moe_next_by_expert(const struct moe_ll_combine_args *args, uint32_t worker,
				   struct moe_return_cursor *cursor, struct moe_returning *task)
{
	const struct moe_ll *ll = &args->ll;
	uint32_t group_rows = moe_world(&ll->buffer) * moe_cap(ll);
	struct moe_span bytes = moe_bytes_of_task(ll, worker, args->row_bytes);
	struct moe_expert_row at = moe_find_expert_row(ll, cursor);

	if (at.local == MOE_NONE)
		return false;
	struct moe_origin origin = epd_global(ll->handle.origins)[at.local * group_rows + at.place];

	if (GENERAL && args->signals && !moe_await_row(args, at))
		return false;
	if (moe_lane() == 0)
		moe_prefetch_row(args, at.row, bytes);
	uint32_t index = moe_min(origin.record, group_rows - 1), peer = index / moe_cap(ll);
	const uint32_t *record = moe_record_at(ll, index);

	cursor->inner += moe_ll_block_get()->items * MOE_WAVES >> ll->work_slices.part_shift;
	*task = {record + MOE_RECORD_ROWS,
		 peer,
		 record[MOE_RECORD_TOKEN],
		 record[MOE_RECORD_MASK],
		 moe_needs_rows(args, peer) ? 1U << origin.choice % EPD_MOE_MAX_TOPK : 0,
		 bytes};
	return true;
}

/* By a whole wave, which is number `worker` of the send's. */
template <bool GENERAL>
EPD_DEVICE void moe_return_rows(const struct moe_ll_combine_args *args, uint32_t worker,
				uint32_t slices)
{
	bool by_expert = args->by_expert;
	struct moe_return_cursor cursor = {
		by_expert ? 0 : worker, by_expert ? worker >> args->ll.work_slices.part_shift : 0,
		0};
	struct moe_returning task;

	EPD_ROLLED
	while (by_expert ? moe_next_by_expert<GENERAL>(args, worker, &cursor, &task)
			 : moe_next_by_source<GENERAL>(args, slices, &cursor, &task)) {
		uint32_t left =
			epd_uniform(task.chosen & (uint32_t)epd_low_bits(moe_topk(&args->ll)));

		/* A task's rows take several loads in series. Only the first need miss. */
		MOE_FOR_LANES (k, by_expert ? 0 : moe_topk(&args->ll))
			if (left >> k & 1)
				moe_prefetch_row(args, task.rows[k], task.bytes);
		task.token = moe_min(task.token, moe_cap(&args->ll) - 1);
		EPD_ROLLED
		while (left) {
			uint32_t group = args->merges ? left : left & -left;

			moe_return_group<GENERAL>(args, task, group);
			left &= ~group;
		}
	}
}

/* A peer that reads x in place also learns where that lies, and where its own rows start. */
EPD_DEVICE void moe_write_combine_controls(const struct moe_ll_combine_args *args,
					   uint32_t routing_id)
{
	const struct moe_ll *ll = &args->ll;
	const struct moe_buffer *buffer = &ll->buffer;

	MOE_FOR_EACH_APART (at, args->reads_in_place ? moe_world(buffer) * ll->local_experts : 0) {
		uint32_t peer = moe_divide(at, ll->by_local_experts);

		if (moe_call_state_get()->peers[peer] == MOE_MAPPED)
			moe_expert_words(
				moe_control_for(buffer, peer))[at - peer * ll->local_experts] =
				epd_global(ll->handle.first_rows)[at];
	}
	MOE_FOR_EACH (peer, moe_world(buffer)) {
		struct moe_header header = {
			ll->params,	      ll->tokens,
			args->rows,	      (uintptr_t)ll->x - (uintptr_t)buffer->view.heap,
			args->x_stride_bytes, 0};

		header.params.of[MOE_PARAM_ROUTING_ID] = routing_id;
		if (!moe_absent(peer))
			*moe_control_for(buffer, peer) = header;
	}
}

/* With few rows, few blocks get an item, and the others can start on the receive. */
EPD_DEVICE uint32_t moe_combine_items(const struct moe_ll_combine_args *args)
{
	const struct moe_ll *ll = &args->ll;

	return args->by_expert ? ll->items
			       : moe_min(ll->items, moe_busy_slices(ll) / MOE_LEAST_ITEM_TASKS + 1);
}

/* The first wave of item 0 has the control messages, and is the last to get rows. */
template <bool GENERAL>
EPD_DEVICE void moe_combine_item(const struct moe_ll_combine_args *args, uint32_t item)
{
	if (item == 0)
		moe_write_combine_controls(args, moe_ll_handle_get()->routing_id);
	if (args->moves_rows)
		moe_return_rows<GENERAL>(
			args, (MOE_WAVES - moe_wave()) * moe_ll_block_get()->items - 1 - item,
			moe_busy_slices(&args->ll));
}

#endif
