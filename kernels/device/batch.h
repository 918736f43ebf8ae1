/*
 * Batches: many puts to one peer and a signal behind them, with one reservation and one doorbell.
 *
 * A team of lanes posts a batch. Each lane loads and checks one item and builds its WQE. Then each
 * four lanes write their four WQEs in turn, a segment from each lane:
 *
 *   lane      0  1  2  3    4  5  6  7
 *   item      a  b  c  d    e  f  g  h
 *   store 1   a0 a1 a2 a3   e0 e1 e2 e3
 *   store 2   b0 b1 b2 b3   f0 f1 f2 f3   and so on
 *
 * The slots are reserved before the items are known, so that their loads overlap the reservation.
 * The slot of an empty or a bad item therefore gets a NOP. Only the last WQE of a reservation
 * asks for a CQE.
 *
 * All teams of a wave run the same loops, and each exchange names the whole wave. That keeps them
 * converged, so they share each fence and each round trip to memory.
 */
#ifndef EPD_DEVICE_BATCH_H
#define EPD_DEVICE_BATCH_H

#include <epd/device/transfer.h>

struct epd_put_item {
	void *to;
	const void *from;
	size_t bytes; /* at most EPD_CHUNK_BYTES */
};

struct epd_batch {
	int peer;
	uint32_t count;
	const struct epd_put_item *puts; /* in global memory */
	struct epd_put_item last;	 /* one more put, unless its `bytes` are 0 */
	uint64_t *signal;		 /* or NULL */
	uint64_t value;
	uint64_t *word; /* as in epd_signal_from */
};

/* The lanes that share a batch. */
struct epd_team {
	uint64_t wave;	 /* the lanes of all teams that are in the call */
	uint32_t leader; /* the team's first lane, which reserves and rings */
	uint32_t size;
	bool in_fours; /* every team's size is a multiple of EPD_BLOCK_SEGMENTS */
	bool alone;
};

/* What turns an item into a WQE. Held by value, since each atomic would have it fetched anew. */
struct epd_batch_target {
	struct epd_send_ring ring;
	uint64_t heap;
	uint64_t heap_size;
	uint32_t heap_key;
	uint32_t local_heap_key;
	uint32_t signal_flags;
};

/* The words in which the WQEs of a batch differ. The low half of `data[0]` is 0 only for a NOP. */
struct epd_batch_wqe {
	uint64_t remote;
	uint64_t data[2];
};

/* The slots that a team is filling, and which of its batch's WQEs they are for. */
struct epd_batch_round {
	uint64_t first; /* slot */
	uint64_t done;	/* WQEs in earlier rounds */
	uint32_t count;
};

EPD_DEVICE uint32_t epd_team_member(struct epd_team team)
{
	return epd_lane() - team.leader;
}

/* Returns to each lane the first error that a lane of its team has, or EPD_OK. */
EPD_DEVICE int epd_team_status(struct epd_team team, int status)
{
	uint64_t failed = epd_lanes_ballot(team.wave, status != EPD_OK);

	if (__builtin_expect(!failed, 1))
		return EPD_OK;
	failed &= epd_low_bits(team.size) << team.leader;
	return (int)epd_lanes_shuffle32(team.wave, (uint32_t)status,
					failed ? epd_lowest_bit(failed) : team.leader);
}

EPD_DEVICE uint64_t epd_batch_puts(const struct epd_batch *batch)
{
	return (uint64_t)batch->count + (batch->last.bytes != 0);
}

EPD_DEVICE uint64_t epd_batch_wqes(const struct epd_batch *batch)
{
	return epd_batch_puts(batch) + (batch->signal != NULL);
}

/* Any `number` past the array gives `last`. */
EPD_DEVICE struct epd_put_item epd_batch_item(const struct epd_batch *batch, uint64_t number)
{
	struct epd_put_item item = batch->last;

	if (number < batch->count)
		item = epd_global(batch->puts)[number];
	return item;
}

/* Checks all of a batch but its puts. */
EPD_DEVICE int epd_check_batch(const struct epd_view *view, const struct epd_batch *batch)
{
	int status = epd_check_remote(view, batch->signal, batch->signal ? sizeof(uint64_t) : 0,
				      sizeof(uint64_t), batch->peer);

	if (!status && batch->signal && batch->word)
		status = epd_check_word(view, batch->word, batch->peer);
	if (!status && batch->count && !batch->puts)
		status = epd_fault(
			view, EPD_ERR_INVALID,
			epd_record_of(EPD_FAULT_BATCH_NULL, batch->peer, 0, batch->count, 0));
	return status;
}

EPD_DEVICE int epd_check_item(const struct epd_view *view, struct epd_put_item item, int peer,
			      struct epd_address *local)
{
	int status = epd_check_remote(view, item.to, item.bytes, 1, peer);

	if (!status)
		status = epd_local_address(view, item.from, item.bytes, peer, local);
	if (!status && item.bytes > EPD_CHUNK_BYTES)
		status = epd_fault(
			view, EPD_ERR_INVALID,
			epd_record_of(EPD_FAULT_BATCH_ITEM, peer, 0, item.bytes, EPD_CHUNK_BYTES));
	return status;
}

EPD_DEVICE struct epd_batch_target epd_batch_target_of(const struct epd_view *view,
						       const struct epd_queue *queue)
{
	struct epd_batch_target target = {epd_send_ring_of(view, queue),
					  (uintptr_t)view->heap,
					  view->heap_size,
					  queue->heap_key,
					  queue->local_heap_key,
					  epd_order_wqes_before_signal(queue)};

	return target;
}

EPD_DEVICE struct epd_batch_wqe epd_batch_wqe_of(struct epd_wqe wqe)
{
	struct epd_batch_wqe words = {wqe.words[2], {wqe.words[4], wqe.words[5]}};

	return words;
}

/* A put within the heap needs no load, and takes one branch. */
EPD_DEVICE int epd_batch_put_wqe(const struct epd_view *view, const struct epd_batch_target *target,
				 struct epd_put_item item, int peer, struct epd_batch_wqe *wqe)
{
	struct epd_address remote = {(uintptr_t)item.to - target->heap, target->heap_key};
	struct epd_address local = {(uintptr_t)item.from - target->heap, target->local_heap_key};
	uint64_t further = remote.offset > local.offset ? remote.offset : local.offset;
	int status = EPD_OK;

	if (__builtin_expect(item.bytes > EPD_CHUNK_BYTES ||
				     !epd_range_fits(further, item.bytes, target->heap_size),
			     0))
		status = epd_check_item(view, item, peer, &local);
	*wqe = epd_batch_wqe_of(
		epd_wqe_transfer(EPD_OP_WRITE, remote, local, (uint32_t)item.bytes));
	return status;
}

/* It also sets the batch's `word`, so all puts must have passed their checks. */
EPD_DEVICE struct epd_batch_wqe epd_batch_signal_wqe(const struct epd_batch_target *target,
						     const struct epd_batch *batch)
{
	struct epd_address remote = {(uintptr_t)batch->signal - target->heap, target->heap_key};
	struct epd_address local = {(uintptr_t)batch->word - target->heap, target->local_heap_key};

	if (!batch->word)
		return epd_batch_wqe_of(epd_wqe_value(remote, batch->value, sizeof(uint64_t)));
	epd_word_store(batch->word, batch->value, EPD_SCOPE_SYSTEM);
	return epd_batch_wqe_of(epd_wqe_transfer(EPD_OP_WRITE, remote, local, sizeof(uint64_t)));
}

/* Completes the WQE for the round's slot number `at`. An inline signal has a put's segments. */
EPD_DEVICE struct epd_wqe epd_batch_wqe_at(const struct epd_batch_target *target,
					   const struct epd_batch *batch,
					   struct epd_batch_round round, uint32_t at,
					   struct epd_batch_wqe words)
{
	struct epd_address remote = {0, target->heap_key};
	struct epd_wqe wqe = epd_wqe_transfer(EPD_OP_WRITE, remote, remote, 1);

	if (!(uint32_t)words.data[0])
		wqe.words[0] = epd_wqe_nop().words[0];
	else if (round.done + at == epd_batch_puts(batch))
		epd_wqe_set_flags(&wqe, target->signal_flags);
	if (at + 1 != round.count)
		epd_wqe_set_flags(&wqe, 0);
	wqe.words[2] = words.remote;
	wqe.words[4] = words.data[0];
	wqe.words[5] = words.data[1];
	return wqe;
}

/* Each lane brings the WQE for the round's slot number `at`, which may lie past its end. */
EPD_DEVICE void epd_batch_write(const struct epd_batch_target *target, struct epd_team team,
				const struct epd_batch *batch, struct epd_batch_round round,
				uint32_t at, struct epd_batch_wqe mine)
{
	uint32_t segment = epd_lane() % EPD_BLOCK_SEGMENTS;

	if (!team.in_fours) {
		struct epd_wqe wqe = epd_batch_wqe_at(target, batch, round, at, mine);

		for (segment = 0; segment < EPD_BLOCK_SEGMENTS && at < round.count; segment++)
			epd_fill_segment(target->ring, round.first + at, wqe, segment);
		return;
	}
	EPD_UNROLL
	for (uint32_t turn = 0; turn < EPD_BLOCK_SEGMENTS; turn++) {
		uint32_t builder = epd_lane() - segment + turn, theirs = at - segment + turn;
		struct epd_batch_wqe words = {
			epd_lanes_shuffle(team.wave, mine.remote, builder),
			{epd_lanes_shuffle(team.wave, mine.data[0], builder),
			 epd_lanes_shuffle(team.wave, mine.data[1], builder)}};

		if (theirs < round.count)
			epd_fill_segment(target->ring, round.first + theirs,
					 epd_batch_wqe_at(target, batch, round, theirs, words),
					 segment);
	}
}

/*
 * Fills all slots of a round; a team with none takes part in the exchanges only. `item` is the
 * lane's first. From a bad item on, and so for the signal too, it writes NOPs.
 */
EPD_DEVICE int epd_batch_fill(const struct epd_view *view, const struct epd_batch_target *target,
			      struct epd_team team, const struct epd_batch *batch,
			      struct epd_batch_round round, struct epd_put_item item,
			      uint64_t *bytes)
{
	uint32_t at = epd_team_member(team);
	int status = EPD_OK;

	EPD_ROLLED
	for (; epd_lanes_ballot(team.wave, at < round.count); at += team.size) {
		struct epd_put_item next = epd_batch_item(batch, round.done + at + team.size);
		bool is_put = round.done + at < epd_batch_puts(batch);
		struct epd_batch_wqe wqe = {0, {0, 0}};

		if (!status && at < round.count && is_put)
			status = epd_batch_put_wqe(view, target, item, batch->peer, &wqe);
		status = epd_team_status(team, status);
		if (status)
			wqe.data[0] = 0;
		else if (at < round.count && !is_put)
			wqe = epd_batch_signal_wqe(target, batch);
		if (!status && at < round.count)
			*bytes += is_put ? item.bytes : sizeof(uint64_t);
		epd_batch_write(target, team, batch, round, at, wqe);
		item = next;
	}
	return status;
}

/* What a team's leader keeps of its reservation and its wait for room. All else is derived anew. */
struct epd_batch_claim {
	uint64_t first;
	uint64_t waited_ns;
	uint64_t checked_ns;
	int result;
	int wait_slot;
	bool locked;
};

EPD_DEVICE struct epd_slots epd_batch_slots(struct epd_queue *queue, struct epd_marks marks,
					    const struct epd_batch_claim *claim, uint32_t count,
					    bool alone)
{
	struct epd_slots slots = epd_slots_none(queue);

	slots.first = slots.rung = slots.ready = claim->first;
	slots.end = claim->first + count;
	slots.marks = marks;
	slots.alone = alone;
	slots.locked = claim->locked;
	return slots;
}

/* Reserves `count` slots, and returns EPD_OK if they have room, or else EPD_PENDING. */
EPD_DEVICE int epd_batch_reserve(const struct epd_view *view, struct epd_queue *queue,
				 uint32_t count, bool alone, struct epd_batch_claim *claim)
{
	struct epd_slots slots = epd_slots_claim(view, queue, count, alone);
	struct epd_batch_claim fresh = {slots.first,	0,	     0, EPD_PENDING,
					EPD_POOL_EMPTY, slots.locked};

	*claim = fresh;
	return slots.has_room ? EPD_OK : EPD_PENDING;
}

EPD_DEVICE int epd_batch_room_step(const struct epd_view *view, struct epd_slots slots,
				   struct epd_batch_claim *claim)
{
	struct epd_wait wait = epd_room_wait_begin(view, &slots);
	int status;

	wait.record.waited_ns = claim->waited_ns;
	wait.checked_ns = claim->checked_ns;
	wait.result = claim->result;
	wait.slot = claim->wait_slot;
	status = epd_room_step(view, &slots, &wait);
	claim->waited_ns = wait.record.waited_ns;
	claim->checked_ns = wait.checked_ns;
	claim->result = wait.result;
	claim->wait_slot = wait.slot;
	return status;
}

/*
 * Posts `wqes` WQEs of each team's batch, in rounds of at most one ring. A team that lacks room
 * polls once in each pass, so it never holds up the slots of one that has room. A team with no WQEs
 * passes any queue that can be read.
 */
EPD_DEVICE int epd_batch_post(const struct epd_view *view, struct epd_team team,
			      struct epd_queue *queue, const struct epd_batch *batch, uint64_t wqes)
{
	struct epd_batch_claim claim = {0, 0, 0, EPD_PENDING, EPD_POOL_EMPTY, false};
	bool leads = epd_team_member(team) == 0, waits = false;
	uint64_t done = 0;
	int status = EPD_OK;

	while (epd_lanes_ballot(team.wave, done < wqes)) {
		struct epd_marks marks = {queue->marks, view->depth};
		struct epd_batch_round round = {
			0, done, wqes - done < marks.depth ? (uint32_t)(wqes - done) : marks.depth};
		struct epd_batch_target target;
		struct epd_put_item item;
		uint64_t bytes = 0;
		int room = EPD_OK, filled;

		if (leads && waits)
			room = epd_batch_room_step(
				view,
				epd_batch_slots(queue, marks, &claim, round.count, team.alone),
				&claim);
		target = epd_batch_target_of(view, queue);
		item = epd_batch_item(batch, done + epd_team_member(team));
		if (leads && !waits && round.count)
			room = epd_batch_reserve(view, queue, round.count, team.alone, &claim);
		room = (int)epd_lanes_shuffle32(team.wave, (uint32_t)room, team.leader);
		round.first = claim.first = epd_lanes_shuffle(team.wave, claim.first, team.leader);
		waits = room == EPD_PENDING;
		if (room)
			round.count = 0;
		filled = epd_batch_fill(view, &target, team, batch, round, item, &bytes);
		epd_lanes_sync(team.wave);
		if (leads && round.count) {
			struct epd_slots slots =
				epd_batch_slots(queue, marks, &claim, round.count, team.alone);

			epd_count_unsignaled(queue, round.count - 1);
			epd_publish(&slots);
			epd_ring(&slots);
		}
		if (bytes)
			epd_tally(&queue->bytes, bytes, team.alone);
		if (!status)
			status = room < 0 ? room : filled;
		done = status ? wqes : done + round.count;
	}
	return status;
}

/* Member `index` of `size` copies its share of each put. All members get the same status. */
EPD_DEVICE int epd_batch_copy(const struct epd_view *view, const struct epd_batch *batch,
			      uint32_t index, uint32_t size)
{
	struct epd_queue *queue = &view->queues[batch->peer];
	uint64_t count = 0, bytes = 0;
	int status = EPD_OK;

	EPD_ROLLED
	for (uint64_t number = 0; number < epd_batch_puts(batch) && !status; number++) {
		struct epd_put_item item = epd_batch_item(batch, number);
		struct epd_address local;

		status = epd_check_item(view, item, batch->peer, &local);
		if (status || !item.bytes)
			continue;
		epd_copy_share(queue->peer_heap + epd_heap_offset(view, item.to),
			       (const char *)item.from, item.bytes, index, size);
		count++;
		bytes += item.bytes;
	}
	if (index == 0)
		epd_count_on_queue(queue, count, bytes);
	return status;
}

/* By one member, who has synced with the others since epd_batch_copy. */
EPD_DEVICE void epd_batch_store_signal(const struct epd_view *view, const struct epd_batch *batch)
{
	if (!batch->signal)
		return;
	if (batch->word)
		epd_word_store(batch->word, batch->value, EPD_SCOPE_SYSTEM);
	epd_store_signal(view, EPD_THREAD, &view->queues[batch->peer],
			 epd_heap_offset(view, batch->signal), batch->value);
}

/* The caller's team, if the wave is divided into runs of `size` lanes. A wave can be short. */
EPD_DEVICE struct epd_team epd_team_in_wave(const struct epd_view *view, uint32_t size)
{
	uint32_t leader = epd_lane() & ~(size - 1), left = epd_wave_threads() - leader;
	struct epd_team team = {epd_wave_lanes(), leader, left < size ? left : size,
				(size | epd_wave_threads()) % EPD_BLOCK_SEGMENTS == 0,
				epd_is_alone(view, size == EPD_WAVE_SIZE ? EPD_WAVE : EPD_THREAD)};

	return team;
}

/* The caller's team for a call by `group`. A block's is its first wave. */
EPD_DEVICE struct epd_team epd_team_of(const struct epd_view *view, enum epd_group group)
{
	struct epd_team team = epd_team_in_wave(view, EPD_WAVE_SIZE);

	if (group == EPD_THREAD) {
		team = epd_team_in_wave(view, 1);
		team.wave = epd_lanes_active();
	}
	team.alone = epd_is_alone(view, group);
	return team;
}

/*
 * Starts the batch's puts, in no order among themselves, and then sets its signal. After a bad item
 * some of the other puts may be made, but neither the signal nor `word` is set.
 */
EPD_DEVICE int epd_put_batch(const struct epd_view *view, enum epd_group group,
			     struct epd_batch batch)
{
	int status = epd_check_batch(view, &batch);

	if (status)
		return status;
	epd_group_sync(group);
	if (view->queues[batch.peer].path == EPD_PATH_STORE) {
		status =
			epd_batch_copy(view, &batch, epd_group_index(group), epd_group_size(group));
		epd_group_sync(group);
		if (!status && epd_group_index(group) == 0)
			epd_batch_store_signal(view, &batch);
	} else if (group != EPD_BLOCK || epd_thread() < EPD_WAVE_SIZE) {
		struct epd_team team = epd_team_of(view, group);

		status = epd_batch_post(view, team, &view->queues[batch.peer], &batch,
					epd_batch_wqes(&batch));
	}
	return epd_group_status(group, status);
}

/*
 * By all lanes of a wave, with the same `team`, a power of two. Each aligned run of that many lanes
 * passes one batch as for epd_put_batch, and gets its status. A batch with a negative peer is
 * ignored.
 */
EPD_DEVICE int epd_put_batches(const struct epd_view *view, uint32_t team, struct epd_batch batch)
{
	struct epd_queue *queue = view->queues;
	bool posts = false, stores = false;
	struct epd_team mine;
	int status = EPD_OK, posted;

	if (view->layout_version != EPD_LAYOUT_VERSION)
		return EPD_ERR_VERSION;
	if (team - 1 >= EPD_WAVE_SIZE || team & (team - 1))
		return epd_fault(view, EPD_ERR_INVALID,
				 epd_record_of(EPD_FAULT_TEAM, view->rank, 0, team, EPD_WAVE_SIZE));
	mine = epd_team_in_wave(view, team);
	epd_lanes_sync(mine.wave);
	if (batch.peer >= 0)
		status = epd_check_batch(view, &batch);
	if (batch.peer >= 0 && !status) {
		queue += batch.peer;
		stores = queue->path == EPD_PATH_STORE;
		posts = !stores;
	} else {
		batch.count = 0;
	}
	/* Queues first, so that the NICs work during the copies. */
	posted = epd_batch_post(view, mine, queue, &batch, posts ? epd_batch_wqes(&batch) : 0);
	if (stores)
		status = epd_batch_copy(view, &batch, epd_team_member(mine), mine.size);
	epd_lanes_sync(mine.wave);
	if (stores && !status && epd_team_member(mine) == 0)
		epd_batch_store_signal(view, &batch);
	epd_lanes_sync(mine.wave);
	return posts ? posted : status;
}

#endif
