/* Cases in which one rank, $TEST_VICTIM, dies or is late. */
#ifndef EPD_TESTS_MOE_VICTIM_H
#define EPD_TESTS_MOE_VICTIM_H

#include "tests/moe/calls.h"

int victim(void);
/* $TEST_DEADLINE_MS, which pytest raises if the machine makes an innocent rank miss it. */
uint64_t short_deadline_ns(void);
/* Opens a buffer with that timeout. All ranks have made the calls before `call` on return. */
struct calls begin_with_short_deadline(struct rank *rank, enum call call);

/* The victim dies once all have come here. */
void victim_dies(struct rank *rank);
/* The victim gets this signal after so long, and again at that interval. */
void victim_gets_signal(const struct rank *rank, int number, uint64_t ns);
void victim_gets_signal_once(const struct rank *rank, int number, uint64_t ns);

/* Runs `body` in a new job of processes for each of the five calls. */
void play_each_call(int world, bool goes_on, void (*body)(struct rank *rank, enum call call));

#endif
