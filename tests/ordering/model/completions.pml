/*
 * kernels/device/completion.h, with CQEs that are fewer than WQEs. A writer posts WQES of them in
 * batches of every length, and the NIC may fail any one. Two pollers share the cursor, and anything
 * can happen between two of their accesses. As on the deepest real queue, the wire's counter has a
 * range of only two rings.
 */
#include "switches.pml"

#define WQES 7
#define DEPTH 2
#define LAPS (2 * DEPTH)	/* the range of a position, and of the wire's counter */
#define NONE 255

/* The properties to check. */
hidden byte nothing_is_early;	/* no slot counts as complete before it has succeeded */
hidden byte polls_advance;	/* with the NIC idle, a fresh poll finds a CQE */
hidden byte one_read;		/* and for a flush it is the last */
hidden byte cause_is_first;

/* False claims. A search that refutes one shows that it reaches that case. */
hidden byte never_short, never_lapped;

/* What to take out. */
hidden byte no_count, no_last_signal, no_counter, no_lap_limit, no_bisection;

typedef Cqe { bool is_written, owner, has_failed; byte counter }

Cqe cq[DEPTH];
byte signaled;			/* a bit for each WQE */
byte executed, cqes;		/* the NIC's */
byte failed = NONE;		/* the WQE that failed first */
byte ready, unsignaled, completed, cursor;
byte busy;			/* the writer and the pollers who are between two accesses */

#define at(position) cq[(position) % DEPTH]
#define is_there(position) (at(position).is_written && at(position).owner == (position) / DEPTH % 2)
#define index_at(position, lowest) \
	((lowest) + (at(position).counter + LAPS - (lowest) % LAPS) % LAPS)
#define raise(word, value) word = ((value) > word -> (value) : word)

/* epd_cursor_load and epd_cursor_aim, from the two words as they were loaded. */
#define outstanding(word, count) (((count) + (word) % LAPS + LAPS - (word) / LAPS % LAPS) % LAPS)
#define slots_to(word, end) \
	((end) - (word) / LAPS < DEPTH || no_lap_limit -> (end) - (word) / LAPS : DEPTH)
#define aim(word, count, end) ((word) % LAPS + (slots_to(word, end) > outstanding(word, count) -> \
	slots_to(word, end) - outstanding(word, count) - 1 : 0))

proctype writer()
{
	byte count;

end:	do
	:: atomic {
		ready < WQES && ready < completed + DEPTH;
		count = 1;
		do
		:: ready + count < WQES && ready + count < completed + DEPTH -> count++
		:: break
		od;
		unsignaled = unsignaled + (no_count -> 0 : count - 1);
		signaled = signaled | 1 << (no_last_signal -> ready : ready + count - 1);
		busy++
	};
		d_step { ready = ready + count; count = 0; busy-- }
	od
}

inline write_cqe()
{
	at(cqes).is_written = true;
	at(cqes).owner = cqes / DEPTH % 2;
	at(cqes).has_failed = failed != NONE;
	at(cqes).counter = executed % LAPS;
	cqes++
}

/* Nothing relies on the flush of an unsignaled WQE, so this NIC may leave its CQE out. */
proctype nic()
{
end:	do
	:: atomic {
		executed < ready;
		if
		:: failed == NONE -> failed = executed; write_cqe()
		:: failed != NONE || signaled >> executed & 1 -> write_cqe()
		:: !(signaled >> executed & 1)
		fi;
		executed++
	}
	od
}

inline find_cause()
{
	position = position + LAPS;
	if
	:: !no_bisection && is_there(position - 1) && at(position - 1).has_failed -> position--
	:: else
	fi;
	check(cause_is_first, at(position).counter == failed % LAPS)
}

/* The count of unsignaled WQEs may be older or newer than the cursor. */
proctype poller()
{
	byte word, count, wanted, position, found;

end:	do
	:: if
		:: atomic { cursor / LAPS < ready; busy++; word = cursor }; count = unsignaled
		:: atomic { cursor / LAPS < ready; busy++; count = unsignaled }; word = cursor
		fi;
		atomic {
			if
			:: word / LAPS < ready ->
				wanted = word / LAPS + 1;
				do
				:: wanted < ready -> wanted++
				:: break
				od;
				position = aim(word, count, wanted);
				if
				:: is_there(position) && at(position).has_failed -> find_cause()
				:: is_there(position) && !at(position).has_failed ->
					found = (no_counter -> wanted : index_at(position, word / LAPS) + 1);
					check(nothing_is_early, found <= executed && found <= failed);
					check(never_short, found >= wanted);
					check(never_lapped, ready <= word / LAPS + 2 * DEPTH)
				:: else
				fi
			:: else
			fi;
			word = (found -> found * LAPS + (position + 1) % LAPS : 0);
			count = 0; wanted = 0; position = 0
		}
		if
		:: raise(cursor, word); raise(completed, found)
		:: raise(completed, found); raise(cursor, word)
		fi;
		d_step { word = 0; found = 0; busy-- }
	od
}

/* Looks at every state in which only a new poll can make progress. */
proctype observer()
{
	byte wanted;

end:	atomic {
		!busy && executed == ready && cursor / LAPS < ready;
		for (wanted : cursor / LAPS + 1 .. ready) {
			check(polls_advance, is_there(aim(cursor, unsignaled, wanted)))
		}
		check(polls_advance, signaled >> (ready - 1) & 1);
		check(one_read, failed != NONE ||
			index_at(aim(cursor, unsignaled, ready), cursor / LAPS) + 1 == ready);
		wanted = 0
	}
	goto end
}

init
{
	atomic {
		c_code {
			READ(nothing_is_early); READ(polls_advance); READ(one_read);
			READ(cause_is_first); READ(never_short); READ(never_lapped);
			READ(no_count); READ(no_last_signal); READ(no_counter);
			READ(no_lap_limit); READ(no_bisection);
		}
		run writer();
		run nic();
		run poller();
		run poller();
		run observer()
	}
}
