/* Each way to post, for the tests that read the compiled code. These kernels are never run. */
#include <epd/device.h>

struct probe_args {
	struct epd_view view;
	uint64_t *words;
	int peer;
};

EPD_DEVICE void put(const struct probe_args *args, enum epd_group group)
{
	uint64_t *word = &args->words[epd_thread() / epd_group_size(group)];

	epd_put_signal(&args->view, group, word, word, sizeof(*word), args->words, 1, args->peer);
}

EPD_KERNEL(by_thread, struct probe_args)
{
	put(&args, EPD_THREAD);
}

EPD_KERNEL(by_wave, struct probe_args)
{
	put(&args, EPD_WAVE);
}

EPD_KERNEL(by_block, struct probe_args)
{
	put(&args, EPD_BLOCK);
}

EPD_KERNEL(by_batches, struct probe_args)
{
	epd_put_batches(&args.view, (uint32_t)args.peer,
			((const struct epd_batch *)args.words)[epd_thread()]);
}

EPD_KERNEL(by_steps, struct probe_args)
{
	struct epd_address to = epd_remote_address(&args.view, args.words, args.peer);
	struct epd_slots slots;

	if (epd_reserve(&args.view, args.peer, 1, &slots))
		return;
	epd_fill(&args.view, slots.queue, slots.first, epd_wqe_value(to, 1, sizeof(uint64_t)));
	epd_publish(&slots);
	epd_ring(&slots);
}
