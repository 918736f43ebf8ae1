/* A kernel that may botch a signal, and then waits for one that never comes. */
#include <epd/device.h>

#include "tests/epctl/args.h"

EPD_DEVICE void botch_signal(const struct stall_args *args)
{
	struct epd_address remote = epd_remote_address(&args->view, args->signal, args->to);
	struct epd_slots slots;

	if (epd_reserve(&args->view, args->to, 1, &slots))
		return;
	remote.key = args->mistake == MISTAKE_BAD_KEY ? 0 : remote.key;
	epd_fill(&args->view, slots.queue, slots.first, epd_wqe_value(remote, 1, sizeof(uint64_t)));
	if (args->mistake == MISTAKE_NO_PUBLISH)
		return;
	epd_publish(&slots);
	if (args->mistake != MISTAKE_NO_RING)
		epd_ring(&slots);
}

EPD_KERNEL(stall, struct stall_args)
{
	if (args.mistake != MISTAKE_NONE)
		botch_signal(&args);
	epd_signal_wait(&args.view, EPD_THREAD, args.signal, 1, args.from);
}
