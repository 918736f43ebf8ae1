/* The NIC or the engine, and the checks on what reaches it. */

byte announced;	/* the NIC must execute the slots below this */
byte executed;	/* and is done with those below this */
byte unsignaled;	/* a bit for each slot that gets no CQE */

#define ring_word(slot) (RING + (slot) % ring_depth)
#define wqe_of(slot) ((slot) + 1)

/* A NIC may fetch as soon as any of the three words shows a slot. */
inline check_doorbell(word, value)
{
	check(doorbell_rises, value >= memory[word]);
	for (each : executed .. value - 1) {
		check(wqes_are_written, memory[ring_word(each)] == wqe_of(each))
	}
	each = 0
}

/* Only the bell makes a NIC look at the record, and it may do so at once. */
inline observe(word, value)
{
	if
	:: word >= RING -> check(slots_are_free, value <= wqe_of(executed + ring_depth - 1))
	:: word >= INDEX && word < RING -> check_doorbell(word, value)
	:: else
	fi;
	if
	:: direct && word == BELL -> announced = memory[RECORD]
	:: !direct && word == INDEX -> announced = value
	:: else
	fi
}

proctype nic()
{
end:	do
	:: d_step {
		executed < announced;
		check(wqes_are_written, memory[ring_word(executed)] == wqe_of(executed));
		executed++
	}
	od
}

/* Lands one writer's buffered stores, in every order. */
proctype buffer(byte me)
{
	byte word, each;

end:	do
	:: atomic {
		self.buffered;
		do
		:: is_buffered(word) -> break
		:: self.buffered >> (word + 1) -> word++
		od;
		d_step { observe(word, self.put[word]); land(word); word = 0 }
	}
	od
}
