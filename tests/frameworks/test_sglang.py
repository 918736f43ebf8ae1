"""SGLang's own dispatchers, on DeepEP V1, DeepEP V2 and both of MORI's ops."""

import pytest

from frameworks.serving import sglang_stand_ins
from frameworks.serving.layer import APIS


@pytest.mark.parametrize("api", APIS)
def test_sglang_dispatchers(ranks, api):
    def work(rank):
        dispatchers = sglang_stand_ins.import_module(rank, "frameworks.serving.sglang_dispatchers")
        dispatchers.check_api(rank, api)

    ranks(2, work, using=["sglang", "serving"])
