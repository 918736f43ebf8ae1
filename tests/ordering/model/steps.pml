/* kernels/device/steps.h, for one writer. Its slots are `first` to `last`. */

/* The hint is loaded after the add, which only lets more writers take the fast path. */
inline claim()
{
	if
	:: alone ->
		load(RESERVED, first);
		store(RESERVED, first + count);
		locked = true
	:: else ->
		exchange(RESERVED, first, first + count);
		load(LOCK_LEFT_AT, old);
		locked = old == first;
		old = 0
	fi;
	last = first + count - 1;
	unsignaled = unsignaled | (batches && last > first) << first;
	count = 0
}

#define has_room (last < memory[COMPLETED] + ring_depth)
#define next_signaled (memory[COMPLETED] + (unsignaled >> memory[COMPLETED] & 1))
#define has_new_cqe (next_signaled < executed && memory[COMPLETED] < memory[READY])

/* A waiter reads the CQE of any published slot, and shares what it found. */
inline room_wait()
{
	do
	:: has_room || no_wait_for_room -> break
	:: else ->
		check(never_full, false);
		let_others_run();
		has_room || has_new_cqe;
		do
		:: has_new_cqe -> memory[COMPLETED] = next_signaled + 1
		:: has_new_cqe -> memory[COMPLETED] = next_signaled + 1; break
		:: has_room -> break
		:: else -> break
		od;
		refresh(COMPLETED)
	od
}

inline fill()
{
	for (at : first .. last) {
		store(ring_word(at), wqe_of(at));
		self.known = self.known | chain_is_whole << at
	}
	at = 0
}

inline publish_index()
{
	store(READY, ready);
	release(no_ready_before_doorbell)
}

inline publish_prefix()
{
	acquire(no_acquire_after_lock);
	load(READY, rung);
	ready = rung;
	marks_collect();
	acquire(no_acquire_after_marks);
	check(never_combined, ready <= rung + largest_claim);
	if
	:: ready != rung -> publish_index()
	:: else
	fi
}

inline publish_own_slots()
{
	if
	:: alone -> store(mark_word(first), 0)
	:: else ->
		check(never_fast, first == 0);
		acquire(no_acquire_after_hint);
		if
		:: separate_lock -> store(LOCK, HELD)
		:: else -> change_bits(mark_word(first), lock_bit(first), 0)
		fi
	fi;
	rung = first;
	ready = last + 1;
	publish_index()
}

inline publish()
{
	release(no_wqes_before_ready);
	if
	:: locked -> publish_own_slots()
	:: else ->
		marks_set();
		if
		:: locked -> publish_prefix()
		:: else
		fi
	fi;
	first = 0; last = 0
}

#define includes(set, subset) (((set) & (subset)) == (subset))

inline doorbell_ring()
{
	check(chain_is_whole, includes(self.released, wqes_below(ready) | doorbells_to(rung)));
	if
	:: direct ->
		store(RECORD, ready);
		release(no_record_before_doorbell);
		store(BELL, ready)
	:: else
	fi;
	store(INDEX, ready);
	self.known = self.known | (chain_is_whole -> doorbells_to(ready) : 0)
}

inline ring()
{
	do
	:: locked && alone ->
		doorbell_ring();
		store(mark_word(ready), lock_bit(ready));
		locked = false
	:: locked && !alone ->
		if
		:: ready != rung -> doorbell_ring()
		:: else
		fi;
		rung = 0;
		release(no_doorbell_before_unlock);
		lock_pass();
		if
		:: locked ->
			publish_prefix();
			/* So every run ends, and all_is_rung need only be checked at the end. */
			check(holder_advances, ready != rung)
		:: else
		fi
	:: else -> break
	od;
	rung = 0; ready = 0
}
