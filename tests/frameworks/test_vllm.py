"""vLLM's own dispatch and combine, on DeepEP V1, DeepEP V2 and both of MORI's ops."""

import pytest

from frameworks.serving import vllm_stand_ins
from frameworks.serving.layer import APIS


@pytest.mark.parametrize("api", APIS)
def test_vllm_dispatchers(ranks, api):
    def work(rank):
        vllm_stand_ins.prepare_import(rank)
        from frameworks.serving import vllm_dispatchers

        if rank.device.type == "cpu":
            vllm_stand_ins.finish_import_on_cpu()
        vllm_dispatchers.check_api(rank, api)

    dying = [1] if api == "deep_ep" else []
    ranks(2, work, using=["vllm", "serving"], dying=dying, VLLM_DEEPEPLL_NVFP4_DISPATCH=1)
