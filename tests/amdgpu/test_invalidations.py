"""Cache invalidations of MoE's sends."""

import itertools
import statistics

import pytest
from amdgpu.settings import TARGETS


@pytest.fixture(params=TARGETS)
def launches(request, launches_of):
    """Of a rank that is alone, so that no count depends on when a peer comes."""
    shapes = {"world": 1, "rounds": 12, "elements": 4096}
    return launches_of(request.param, "moe", "random_shapes", "store", **shapes)


def of_several_blocks(launches, kernel):
    found = [each for each in launches if each.kernel == kernel and each.blocks > 1]
    assert found
    return found


def test_low_latency_makes_one_for_each_block_and_phase(launches):
    """As it finds the peers' buffers free, and their data ready. Only the block that ends the send
    makes another. A launch that writes nothing back is the receive of the one before it."""
    found = [each for each in launches if each.kernel.startswith("_ZN3epd") and each.threads > 1]
    sends = [one for one, other in itertools.pairwise(found) if not other.write_backs]
    assert max(each.invalidations - each.blocks for each in sends) == 1
    assert max(each.invalidations - each.blocks for each in found if not each.write_backs) == 0
    assert max(each.invalidations - 2 * each.blocks for each in found) <= 1


def test_high_throughput_makes_one_for_each_block(launches):
    """As it reads the headers. The block that sends them makes another as it finds the buffers
    free, and so does the last block to end. A wait of over 0.1 s adds some, hence the median."""
    for kernel in ("moe_ht_dispatch", "moe_ht_combine"):
        found = of_several_blocks(launches, kernel)
        assert statistics.median_low(each.invalidations - each.blocks for each in found) == 2
