/* What a search of posting.pml is about. */
#include "switches.pml"

/* The shape. */
hidden byte total_slots;	/* posted by all writers together; at most MAX_SLOTS */
hidden byte largest_claim;	/* 1 or 2 slots */
hidden byte ring_depth;
hidden byte marks_per_word;
hidden byte mark_words;
hidden byte direct;		/* a record and a bell, and not just the engine's index */
hidden byte private_turns;	/* a writer may take the context for itself */
hidden byte batches;		/* only the last slot of a claim gets a CQE */
hidden byte separate_lock;	/* not as built: the lock has a word of its own */

/* The properties to check. */
hidden byte wqes_are_written, slots_are_free, doorbell_rises, all_is_rung;
hidden byte holder_advances;	/* one who keeps the lock finds more to ring */
hidden byte chain_is_whole;	/* a ringer has acquired and released all that it announces */

/* False claims. A search that refutes one shows that the shape reaches that case. */
hidden byte never_fast, never_passed, never_combined, never_private, never_full;

/* What to take out. */
hidden byte no_wqes_before_ready, no_ready_before_doorbell, no_record_before_doorbell;
hidden byte no_doorbell_before_unlock, no_work_before_sharing, no_sharing_before_work;
hidden byte no_acquire_after_lock, no_acquire_after_marks, no_acquire_after_hint;
hidden byte no_fence_after_mark, no_fence_after_unlock;
hidden byte no_wait_for_room, no_room_check_in_pass;

inline read_settings()
{
	c_code {
		READ(total_slots); READ(largest_claim); READ(ring_depth);
		READ(marks_per_word); READ(mark_words);
		READ(direct); READ(private_turns); READ(batches); READ(separate_lock);
		READ(wqes_are_written); READ(slots_are_free); READ(doorbell_rises);
		READ(all_is_rung); READ(holder_advances); READ(chain_is_whole);
		READ(never_fast); READ(never_passed); READ(never_combined);
		READ(never_private); READ(never_full);
		READ(no_wqes_before_ready); READ(no_ready_before_doorbell);
		READ(no_record_before_doorbell); READ(no_doorbell_before_unlock);
		READ(no_work_before_sharing); READ(no_sharing_before_work);
		READ(no_acquire_after_lock); READ(no_acquire_after_marks);
		READ(no_acquire_after_hint);
		READ(no_fence_after_mark); READ(no_fence_after_unlock);
		READ(no_wait_for_room); READ(no_room_check_in_pass);
	}
}
