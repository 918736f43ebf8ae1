#include "libclient/moe/call.h"

#include <stdio.h>

#include "libclient/base/args.h"
#include "proto/util/failure.h"

static int launch_receive(struct epd_moe *moe, struct moe_inflight *call, void *stream)
{
	const struct moe_inflight *other = &moe->inflight[(call->ticket + 1) % MOE_HALVES];
	/*
	 * A dispatch's kernel acquires only the calls before it. It cannot wait for a later one,
	 * whose release may need this call's.
	 */
	bool acquires_later_call = call->kernel == moe->kernels.ll_dispatch &&
				   call->args.dispatch.acquires && moe->calls > call->ticket &&
				   !other->ticket;

	call->args.ll.which = other->ticket > call->ticket ? MOE_OLDER : MOE_NEWER;
	call->args.ll.phases = MOE_RECEIVES;
	call->args.ll.items = 0;
	TRY(moe_launch(moe, stream, call->kernel, call->blocks, &call->args, call->args_size));
	call->ticket = 0;
	if (acquires_later_call)
		TRY(moe_launch_control(moe, stream, moe->kernels.acquire,
				       (struct moe_control_args){0}));
	return moe_launch_fill(moe, stream, &call->fill);
}

/* A low-latency call counts from its send on, whatever becomes of the receive. */
static int after_send(struct epd_moe *moe, struct moe_inflight *call, uint64_t *ticket,
		      void *stream)
{
	moe->calls++;
	if (call->args.ll.phases & MOE_RECEIVES)
		return moe_launch_fill(moe, stream, &call->fill);
	call->ticket = moe->calls;
	if (!ticket)
		return launch_receive(moe, call, stream);
	*ticket = call->ticket;
	return moe_launch_fill(moe, stream, &(struct moe_fill_args){.follows_send = true});
}

static int launch_call(struct epd_moe *moe, struct moe_call *call, uint64_t *ticket, void *stream)
{
	const struct moe_kernel_launch *launch = &call->launch;

	TRY(epd_launch_on(moe->workspace.job, stream, launch->kernel, launch->blocks,
			  launch->threads, launch->args, launch->args_size));
	if (call->inflight)
		return after_send(moe, call->inflight, ticket, stream);
	TRY(moe_launch_fill(moe, stream, &call->fill));
	moe->calls++;
	return 0;
}

/* Returns `status` with its text, even if the refusal's own launch fails. */
static int refuse(struct epd_moe *moe, int status, void *stream)
{
	struct moe_control_args args = {.buffer = moe->buffer};
	struct moe_call refusal = {
		{moe->kernels.refuse, 1, moe->build.threads, &args, sizeof(args)}};
	char reason[FAILURE_TEXT_BYTES];

	snprintf(reason, sizeof(reason), "%s", failure_text());
	launch_call(moe, &refusal, NULL, stream);
	return fail(status, "%s", reason);
}

static int make_locked(struct epd_moe *moe, moe_prepare_fn *prepare, const void *args,
		       uint64_t *ticket, void *stream)
{
	uint64_t unreceived = moe_next_inflight(moe)->ticket;
	struct moe_call call;
	int status;

	/* The half is still in use, so not even a refusal can be sent. */
	if (unreceived)
		return fail(EPD_ERR_INVALID,
			    "two calls can be in flight, and the one with ticket %ju has to be "
			    "received first",
			    (uintmax_t)unreceived);
	call.inflight = NULL;
	call.is_whole = !ticket;
	call.overwrites_input = false;
	status = prepare(moe, args, &call);
	if (!status && call.overwrites_input) {
		call.is_whole = false;
		status = prepare(moe, args, &call);
	}
	return status ? refuse(moe, status, stream) : launch_call(moe, &call, ticket, stream);
}

int moe_call_make(struct epd_moe *moe, moe_prepare_fn *prepare, const void *args, uint64_t *ticket,
		  void *stream)
{
	int status;

	pthread_mutex_lock(&moe->calling);
	status = make_locked(moe, prepare, args, ticket, stream);
	pthread_mutex_unlock(&moe->calling);
	return status;
}

int epd_moe_ll_receive(struct epd_moe *moe, uint64_t ticket, void *stream)
{
	struct moe_inflight *call;
	int status;

	REQUIRE_MOE(moe);
	pthread_mutex_lock(&moe->calling);
	call = &moe->inflight[ticket % MOE_HALVES];
	if (ticket && call->ticket == ticket)
		status = launch_receive(moe, call, stream);
	else
		status = fail(EPD_ERR_INVALID,
			      "no call with ticket %ju is in flight: it is received already, or "
			      "was never sent",
			      (uintmax_t)ticket);
	pthread_mutex_unlock(&moe->calling);
	return status;
}
