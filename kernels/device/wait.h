/*
 * What ends a wait that does not succeed: a dead peer or daemon, epd_interrupt, or the timeout.
 *
 * Every wait is `do status = epd_wait_step(view, &wait, poll()); while (status == EPD_PENDING)`.
 * A step never blocks, so the lanes of a wave can each be in a wait of their own.
 *
 * Time in which the waiter was suspended does not count, since its peers may have been suspended
 * too. A kernel that did not run sees a long gap between two steps. One that runs on while its
 * process is stopped, as a GPU's does, sees the report page's `host_ticks` stand still.
 */
#ifndef EPD_DEVICE_WAIT_H
#define EPD_DEVICE_WAIT_H

#include <epd/device/fault.h>
#include <epd/device/pool.h>

enum {
	EPD_FAULT_READ_NS = 50000,    /* between reads of the fault word, which cross PCIe */
	EPD_LONG_WAIT_NS = 100000000, /* before a wait is reported, and between updates */
	/* The most that a gap between steps counts. Not 0, so a starved waiter still times out. */
	EPD_LONGEST_GAP_NS = 100000000,
	EPD_HOST_STOPPED_NS = 3 * EPD_HOST_TICK_NS, /* with no tick */
};

struct epd_wait {
	struct epd_record record;
	uint64_t checked_ns; /* up to when `record.waited_ns` counts; 0 until a poll has failed */
	int result;	     /* what the wait ends with, unless one more poll succeeds */
	int slot;	     /* on the report page */
	uint32_t path;
};

/* `path` is how the awaited thing travels. */
EPD_DEVICE struct epd_wait epd_wait_begin(struct epd_record record, uint32_t path)
{
	struct epd_wait wait = {record, 0, EPD_PENDING, EPD_POOL_EMPTY, path};

	return wait;
}

/* Returns an epd_rank_state. */
EPD_DEVICE uint64_t epd_peer_state_word(const struct epd_view *view, uint64_t peer)
{
	return epd_word_load(&EPD_REPORT_PEERS(view->state->report)[peer].state, EPD_SCOPE_SYSTEM);
}

/* Returns the error that a peer's state means for traffic on `path`, or EPD_OK. */
EPD_DEVICE int epd_peer_status(const struct epd_view *view, uint64_t peer, uint32_t path)
{
	uint64_t state = epd_peer_state_word(view, peer);

	if (state == EPD_RANK_CUT_OFF)
		return path == EPD_PATH_STORE ? EPD_OK : EPD_ERR_DAEMON_LOST;
	return state == EPD_RANK_ALIVE ? EPD_OK : EPD_ERR_PEER_DEAD;
}

/*
 * Returns the error that `alarms` mean for a peer on `path`: its own loss, that of our daemon, or
 * an interrupt. Otherwise EPD_OK.
 */
EPD_DEVICE int epd_path_status(const struct epd_view *view, uint64_t alarms, uint64_t peer,
			       uint32_t path)
{
	int status = alarms & EPD_ALARM_PEER_GONE ? epd_peer_status(view, peer, path) : EPD_OK;

	if (!status && (alarms & EPD_ALARM_DAEMON_LOST) && path != EPD_PATH_STORE &&
	    path != EPD_PATH_DIRECT)
		return EPD_ERR_DAEMON_LOST;
	return !status && (alarms & EPD_ALARM_INTERRUPTED) ? EPD_ERR_INTERRUPTED : status;
}

/*
 * Returns the alarms. One waiting lane at a time reads the host's words, and the rest its copies.
 */
EPD_DEVICE uint64_t epd_fault_word(struct epd_set_state *state, uint64_t now)
{
	uint64_t due = epd_word_load(&state->next_fault_read_ns, EPD_SCOPE_DEVICE);

	if (now >= due && epd_word_cas(&state->next_fault_read_ns, due, now + EPD_FAULT_READ_NS,
				       EPD_SCOPE_DEVICE) == due) {
		uint64_t alarms = epd_word_load(&state->report->fault_word, EPD_SCOPE_SYSTEM);
		uint64_t ticks = epd_word_load(&state->report->host_ticks, EPD_SCOPE_SYSTEM);

		epd_word_or(&state->fault_word, alarms, EPD_SCOPE_DEVICE);
		if (!ticks || epd_word_max(&state->host_ticks, ticks, EPD_SCOPE_DEVICE) < ticks)
			epd_word_store(&state->host_ran_ns, now, EPD_SCOPE_DEVICE);
	}
	return epd_word_load(&state->fault_word, EPD_SCOPE_DEVICE);
}

EPD_DEVICE void epd_wait_show(const struct epd_view *view, struct epd_wait *wait)
{
	if (wait->slot == EPD_POOL_EMPTY)
		wait->slot = epd_pool_take(&view->state->wait_slots_taken, EPD_WAIT_SLOTS, 0);
	if (wait->slot != EPD_POOL_EMPTY)
		epd_record_write(view, &view->state->set_report->waits[wait->slot], EPD_PENDING,
				 wait->record);
}

/* Removes a wait's record from the report page, if it has one. */
EPD_DEVICE void epd_wait_hide(const struct epd_view *view, int slot)
{
	if (slot != EPD_POOL_EMPTY) {
		epd_word_store(&view->state->set_report->waits[slot].status, 0, EPD_SCOPE_SYSTEM);
		epd_pool_give(&view->state->wait_slots_taken, (uint32_t)slot);
	}
}

/* Whether the waiting lanes have seen the host tick lately. */
EPD_DEVICE bool epd_host_is_running(const struct epd_view *view, uint64_t now)
{
	return now <
	       epd_word_load(&view->state->host_ran_ns, EPD_SCOPE_DEVICE) + EPD_HOST_STOPPED_NS;
}

/* How long a wait that has begun has taken by `now`. */
EPD_DEVICE uint64_t epd_wait_length(const struct epd_wait *wait, uint64_t now)
{
	uint64_t gap = now - wait->checked_ns;

	return wait->record.waited_ns +
	       (gap < EPD_LONGEST_GAP_NS ? gap : (uint64_t)EPD_LONGEST_GAP_NS);
}

/* The periodic check of a wait. Returns the error that ends it, or EPD_PENDING. */
EPD_DEVICE int epd_wait_check(const struct epd_view *view, struct epd_wait *wait, uint64_t now,
			      uint64_t timeout_ns)
{
	uint64_t alarms = epd_fault_word(view->state, now), before = wait->record.waited_ns;
	int status = epd_path_status(view, alarms, wait->record.peer, wait->path);

	if (epd_host_is_running(view, now))
		wait->record.waited_ns = epd_wait_length(wait, now);
	wait->checked_ns = now;
	if (status) {
		/* What the peer sent before it went must be visible to the last poll. */
		epd_order_flag_before_data();
		return status;
	}
	if (wait->record.waited_ns >= timeout_ns)
		return EPD_ERR_TIMEOUT;
	if (wait->record.waited_ns / EPD_LONG_WAIT_NS != before / EPD_LONG_WAIT_NS)
		epd_wait_show(view, wait);
	return EPD_PENDING;
}

/* Follows a poll that has failed. It sets `result` if the wait is to end after one more poll. */
EPD_DEVICE void epd_wait_pause(const struct epd_view *view, struct epd_wait *wait,
			       uint64_t timeout_ns)
{
	uint64_t now;

	epd_pause();
	now = epd_clock_ns();
	if (!wait->checked_ns)
		wait->checked_ns = now;
	if (now >= wait->checked_ns + EPD_FAULT_READ_NS)
		wait->result = epd_wait_check(view, wait, now, timeout_ns);
}

EPD_DEVICE int epd_wait_end(const struct epd_view *view, struct epd_wait *wait, int status)
{
	epd_wait_hide(view, wait->slot);
	return status ? epd_fault(view, status, wait->record) : EPD_OK;
}

/* `polled` is EPD_OK, EPD_PENDING or an error. The wait is over unless this returns EPD_PENDING. */
EPD_DEVICE int epd_wait_step(const struct epd_view *view, struct epd_wait *wait, int polled)
{
	if (polled != EPD_PENDING || wait->result != EPD_PENDING)
		return epd_wait_end(view, wait, polled != EPD_PENDING ? polled : wait->result);
	epd_wait_pause(view, wait, view->timeout_ns);
	return EPD_PENDING;
}

#endif
