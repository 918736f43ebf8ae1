"""What a job costs each rank as it grows. Ranks are threads, in nodes of 8 on one daemon."""

import contextlib
import json
import resource
import subprocess

import pytest

from support.rig import HANG_SECONDS, held_address, process_group

JOIN = "a_join_with_qps_to_all"
ROUNDS = "a_join_a_moe_round_and_an_allgather"
MEETING = "a_meeting_whose_rank_1_goes"
# One daemon stands for all nodes. It counts whole heaps and rings, most of which stay untouched.
ROOMY = ["--max-connections", 2048, "--max-fds", 16384, "--max-pinned", "64G"]
SLOT_BYTES = 128  # a WQE and its CQE
# Ten times the ranks may cost twelve times as much.
SLACK = 1.2


@pytest.fixture
def meeting(request):
    """The variables for one way in which ranks meet."""
    with contextlib.ExitStack() as cleanup:
        yield {
            "tcp": {"EPD_BOOTSTRAP": held_address(cleanup)},
            "callback": {"TEST_CALLBACK": 1},
            "daemon": {"EPD_BOOTSTRAP": "daemon"},
        }[getattr(request, "param", "tcp")]


@pytest.fixture
def costs_of(start_daemon, plain, meeting):
    """costs_of(case, world, **variables) gives the figures by stage."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def run(case, world, prefix=plain, **variables):
        daemon = start_daemon(prefix, *ROOMY)
        result = daemon.run("tests/scale", case, TEST_WORLD=world, **meeting | variables)
        print(world, "ranks:", result.stdout)
        return {line["stage"]: line for line in map(json.loads, result.stdout.splitlines())}

    return run


@pytest.mark.parametrize("meeting", ["tcp", "callback", "daemon"], indirect=True)
def test_a_joins_bytes_are_linear(costs_of):
    """For the rank with the most, which over TCP is rank 0."""
    small, large = (costs_of(JOIN, world, EPD_PATH="soft")["join"] for world in (32, 128))
    assert small["most_bytes"] > 32 * 384, "the count misses even one step"
    assert large["most_bytes"] < 4 * SLACK * small["most_bytes"]
    assert large["gathers"] == small["gathers"]
    assert large["largest_record"] == small["largest_record"]


def test_ranks_that_reach_only_rank_0_meet_all_the_same(costs_of, meeting):
    """With 300 ranks the tree has three levels."""
    port = meeting["EPD_BOOTSTRAP"].rpartition(":")[2]
    free = costs_of(MEETING, 300)["meeting"]
    # A parent waits a quarter of the timeout for children that never come.
    walled = costs_of(MEETING, 40, TEST_ONLY_PORT=port, EPD_TIMEOUT=20)["meeting"]
    assert walled["most_bytes"] / 40 > 1.4 * free["most_bytes"] / 300


def test_the_wire_bytes_of_the_rounds_are_linear(costs_of):
    small, large = (costs_of(ROUNDS, world)["wire"] for world in (32, 128))
    assert 0 < large["most_bytes"] < 4 * SLACK * small["most_bytes"]


def test_a_buffer_by_node_has_few_qps_at_256_ranks(start_daemon, plain):
    """The communicator shares them."""
    world = 256
    daemon = start_daemon(plain)
    variables = {"TEST_WORLD": world, "TEST_CALLBACK": 1, "TEST_PAUSES": 1}
    command = [plain.root / "tests/scale", ROUNDS]
    with process_group(command, daemon.variables() | variables, stdin=subprocess.PIPE) as job:
        assert any(json.loads(line)["stage"] == "all" for line in job.stdout)
        queues = daemon.ask("queues")
        job.communicate("\n", timeout=HANG_SECONDS)
    assert job.returncode == 0
    for rank in range(world):
        own = [queue for queue in queues if queue["rank"] == rank]
        assert sorted(queue["peer"] for queue in own) == [
            peer for peer in range(rank % 8, world, 8) if peer != rank
        ]
        assert sum(queue["depth"] for queue in own) * SLOT_BYTES <= 16 << 20


@pytest.mark.long
@pytest.mark.parametrize("meeting", ["callback"], indirect=True)
def test_1024_ranks_cost_each_at_most_12_times_what_104_do(costs_of):
    small, large = (costs_of(ROUNDS, world, seconds=1800, TEST_DEPTH=8) for world in (104, 1024))
    assert large["wire"]["most_bytes"] <= 12 * small["wire"]["most_bytes"]
    for figure in ("most_bytes", "memory", "cpu_ns"):
        assert large["all"][figure] <= 12 * small["all"][figure], figure


@pytest.mark.long
def test_nor_does_rank_0_send_more_than_that_over_tcp(costs_of):
    small, large = (costs_of(MEETING, world, seconds=1800)["meeting"] for world in (104, 1024))
    assert large["most_bytes"] <= 12 * small["most_bytes"]
