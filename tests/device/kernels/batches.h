/* Kernels that post the batches which the host has laid out, one for each team or group. */
#ifndef EPD_TESTS_DEVICE_BATCHES_H
#define EPD_TESTS_DEVICE_BATCHES_H

#include "tests/device/kernels/common.h"

/* `variant` is the size of a team, or 0 for calls by `group`. */
EPD_DEVICE uint64_t batch_number(const struct test_args *args)
{
	uint32_t team = args->variant;

	if (!team)
		return unit_number(args->group);
	return epd_block() * ((epd_block_threads() + team - 1) / team) + epd_thread() / team;
}

EPD_DEVICE_COLD int post_batch(const struct test_args *args, struct epd_batch batch)
{
	if (args->variant)
		return epd_put_batches(&args->view, args->variant, batch);
	return epd_put_batch(&args->view, args->group, batch);
}

/* Every thread notes its status. It does not wait for the puts. */
EPD_KERNEL(post_batches, struct test_args)
{
	/*
	 * The note is found first. Otherwise clang 22 for AMD takes threadIdx.x from the branches
	 * of batch_number, and leaves its register unset in that of EPD_BLOCK.
	 */
	uint64_t *note = &args.notes[NOTE_FIRST + unit_number(EPD_THREAD)];

	*note = (uint64_t)post_batch(&args, args.batches[batch_number(&args)]);
}

EPD_KERNEL(quiet, struct test_args)
{
	epd_quiet(&args.view, EPD_BLOCK);
}

/*
 * Round a ring of ranks, each unit sends `stride` fresh words as its batch, checks those that it is
 * sent as soon as their signal has come, and signals back that they may be overwritten. Those last
 * signals are ordinary posts on the same queues.
 */
EPD_KERNEL(exchange_batches, struct test_args)
{
	const struct epd_view *view = &args.view;
	int previous = (view->rank + view->world - 1) % view->world;
	uint64_t unit = batch_number(&args), first = unit * args.stride, end = first + args.stride;
	bool leads = args.variant ? epd_thread() % args.variant == 0 : !epd_group_index(args.group);
	struct epd_batch batch = args.batches[unit];
	uint64_t *taken = batch.signal + 1;
	int status = EPD_OK;

	for (batch.value = 1; batch.value <= args.count && !status; batch.value++) {
		for (uint64_t at = first; leads && at < end; at++)
			args.source[at] = word_for(batch.value, view->rank, at);
		status = post_batch(&args, batch);
		epd_block_sync();
		if (leads && !status)
			status = epd_signal_wait(view, EPD_THREAD, batch.signal, batch.value,
						 previous);
		for (uint64_t at = end; leads && !status && at-- > first;)
			expect(&args, args.target[at] == word_for(batch.value, previous, at));
		if (leads && !status)
			status = epd_signal(view, EPD_THREAD, taken, batch.value, previous);
		epd_block_sync();
		if (leads && !status)
			status = epd_signal_wait(view, EPD_THREAD, taken, batch.value, batch.peer);
		if (leads && !status)
			status = epd_flush(view, EPD_THREAD, batch.peer);
		status = epd_group_status(EPD_BLOCK, status);
	}
}

/*
 * Each wave sends its own rank batches of changing lengths, with a plain put or an atomic now and
 * then, and must find every word there as soon as its flush returns.
 */
EPD_KERNEL(flush_each_batch, struct test_args)
{
	const struct epd_view *view = &args.view;
	uint64_t unit = unit_number(EPD_WAVE), first = unit * args.stride, old;
	struct epd_batch batch = args.batches[unit];

	for (uint64_t round = 1; round <= args.count; round++) {
		uint64_t end;

		batch.count = (uint32_t)((round * 5 + unit) % args.stride);
		end = first + batch.count;
		for (uint64_t at = first; at < end && epd_lane() == 0; at++)
			args.source[at] = round;
		if (post_batch(&args, batch))
			return;
		if (round % 3 == 0)
			epd_put_value(view, EPD_WAVE, &args.target[end++], round, sizeof(round),
				      batch.peer);
		if (round % 4 == 0 && epd_lane() == 0 &&
		    !epd_fetch_add(view, &args.signals[unit], 1, batch.peer, &old))
			expect(&args, old == round / 4 - 1);
		if (epd_flush(view, EPD_WAVE, batch.peer))
			return;
		for (uint64_t at = first; at < end; at++)
			expect(&args, epd_word_load(&args.target[at], EPD_SCOPE_SYSTEM) == round);
		epd_group_sync(EPD_WAVE);
	}
}

#endif
