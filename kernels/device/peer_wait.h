/*
 * One thread's wait for a peer's signal, which returns to its caller after each interval:
 *
 *	volatile struct epd_peer_wait wait = epd_peer_wait_begin(...);
 *
 *	do {
 *		status = epd_peer_wait_resume(&wait);
 *		if (status)
 *			status = check(status);     EPD_PENDING to go on
 *	} while (epd_peer_wait_goes_on(&wait, status));
 *
 * The check holds the caller's policy: it sends keepalives, looks at other peers, and decides when
 * the wait has timed out. The wait keeps one record on the report page for its whole length, whose
 * activity tells epctl which kind of call is waiting. It records no fault.
 */
#ifndef EPD_DEVICE_PEER_WAIT_H
#define EPD_DEVICE_PEER_WAIT_H

#include <epd/device/visibility.h>

/*
 * What a wait keeps between intervals. Callers declare it volatile so that it stays in memory:
 * registers held across the check's posts would be lost to every kernel that might wait.
 */
struct epd_peer_wait {
	const struct epd_view *view; /* in global memory, with `unrecorded` and a short timeout */
	const uint64_t *signal;
	uint64_t value;
	uint64_t interval_ns; /* the check may change this */
	uint32_t peer;
	enum epd_activity activity;

	uint64_t waited_ns;
	int slot; /* on the report page */
	int status;
	bool is_pair; /* the caller may set this: the word after `signal` then counts too */
};

EPD_DEVICE struct epd_peer_wait epd_peer_wait_begin(const struct epd_view *view,
						    const uint64_t *signal, uint64_t value,
						    uint32_t peer, uint64_t interval_ns,
						    enum epd_activity activity)
{
	struct epd_peer_wait wait = {view,     signal, value,	       interval_ns, peer,
				     activity, 0,      EPD_POOL_EMPTY, EPD_PENDING, false};

	return wait;
}

/* Polls for one interval, with the wait in registers, and then writes its progress back. */
EPD_DEVICE int epd_peer_poll_interval(volatile struct epd_peer_wait *kept)
{
	const struct epd_view *view = epd_global(kept->view);
	const uint64_t *signal = kept->signal;
	uint32_t peer = kept->peer;
	bool is_pair = kept->is_pair;
	uint64_t waited_ns = kept->waited_ns, until_ns = waited_ns + kept->interval_ns;
	struct epd_wait wait =
		epd_wait_begin(epd_record_of(kept->activity, (int)peer,
					     epd_heap_offset(view, signal), kept->value, 0),
			       view->queues[peer].path);
	int status;

	wait.record.waited_ns = waited_ns;
	wait.slot = kept->slot;
	do {
		uint64_t second = is_pair ? epd_word_load(signal + 1, EPD_SCOPE_SYSTEM) : 0;

		wait.record.found = epd_word_load(signal, EPD_SCOPE_SYSTEM);
		wait.record.found = second > wait.record.found ? second : wait.record.found;
		status = wait.record.found >= wait.record.wanted ? EPD_OK : wait.result;
		if (status == EPD_PENDING)
			epd_wait_pause(view, &wait, until_ns);
		/* In the loop, since afterwards a lane waits for its slowest sibling. */
		if (wait.checked_ns)
			waited_ns = epd_wait_length(&wait, epd_clock_ns());
	} while (status == EPD_PENDING);
	kept->waited_ns = waited_ns;
	kept->slot = wait.slot;
	return status;
}

/*
 * Returns EPD_OK once the signal has come and its data is visible, EPD_ERR_TIMEOUT after one
 * interval, or the error that has cut the interval short.
 */
EPD_DEVICE int epd_peer_wait_resume(volatile struct epd_peer_wait *wait)
{
	const struct epd_view *view = epd_global(wait->view);
	const struct epd_queue *queue = &view->queues[wait->peer];
	int status = epd_peer_poll_interval(wait);

	epd_order_flag_before_data();
	if (status)
		return status;
	status = epd_see_signaled_data(view, queue);
	/* A loopback read that times out counts as an interval, so that the wait ends. */
	if (status == EPD_ERR_TIMEOUT)
		wait->waited_ns = wait->waited_ns + wait->interval_ns;
	return status;
}

/*
 * Ends the wait unless `status` is EPD_PENDING. The result is read back from memory, which keeps
 * the check and the record's removal inside the caller's loop. The compiler would otherwise move
 * them after it, where a lane first waits for the longest wait of its wave.
 */
EPD_DEVICE bool epd_peer_wait_goes_on(volatile struct epd_peer_wait *wait, int status)
{
	if (status != EPD_PENDING)
		epd_wait_hide(epd_global(wait->view), wait->slot);
	wait->status = status;
	return wait->status == EPD_PENDING;
}

#endif
