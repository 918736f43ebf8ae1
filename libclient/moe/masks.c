/* Setting and reading the masks of peers. They live on the device, where kernels set them too. */
#include "libclient/moe/arguments.h"
#include "libclient/moe/buffer.h"

int epd_moe_mask_set(struct epd_moe *moe, int rank, bool masked, void *stream)
{
	REQUIRE_MOE(moe);
	if (rank < 0 || rank >= moe->workspace.job->world)
		return fail(EPD_ERR_INVALID, "there is no rank %d in a job of %d", rank,
			    moe->workspace.job->world);
	if (masked && rank == moe->workspace.job->rank)
		return fail(EPD_ERR_INVALID, "rank %d cannot mask itself", rank);
	if (masked && !moe->buffer.shrink)
		return fail(EPD_ERR_INVALID,
			    "only a buffer that was created with `shrink` can mask a rank");
	return moe_launch_control(moe, stream, moe->kernels.mask_set,
				  (struct moe_control_args){.first_rank = rank,
							    .end_rank = rank + 1,
							    .masked = masked});
}

int epd_moe_mask_clear(struct epd_moe *moe, void *stream)
{
	REQUIRE_MOE(moe);
	return moe_launch_control(moe, stream, moe->kernels.mask_set,
				  (struct moe_control_args){.end_rank = moe->workspace.job->world});
}

int epd_moe_mask_get(struct epd_moe *moe, int32_t *masks, void *stream)
{
	REQUIRE_MOE(moe);
	TRY(args_check_array("masks", masks, 1, sizeof(*masks)));
	return moe_launch_control(moe, stream, moe->kernels.mask_get,
				  (struct moe_control_args){.masks = masks});
}

int epd_moe_mask_history(struct epd_moe *moe, struct epd_moe_mask *masks)
{
	REQUIRE_MOE(moe);
	REQUIRE(masks);
	for (int rank = 0; rank < moe->workspace.job->world; rank++) {
		uint64_t word = moe->buffer.shrink ? shared_load(&fault_page_masks(
							     moe->workspace.faults.page.host)[rank])
						   : 0;

		masks[rank] = (struct epd_moe_mask){(uint32_t)MASK_WORD_TIMES(word),
						    MASK_WORD_CAUSE(word), MASK_WORD_IS_ON(word)};
	}
	return 0;
}
