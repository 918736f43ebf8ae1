"""Jobs over several nodes, in which some ranks reach their neighbour by `store` and some do not."""

import json
import re
import shlex

import pytest
from epbench import launchers

from support.rig import HANG_SECONDS, SOURCE, wait_until

LAUNCHING = (SOURCE / "docs/launching.md").read_text()
SHOWN = re.findall(r"^(srun|mpirun|torchrun|RANK=)\S* .*?epbench ([^#\n]*)", LAUNCHING, re.M)
SMALL_MOE = "--tokens 4 --hidden 64 --experts 16 --topk 4 --iters 1"


@pytest.fixture
def nodes(start_daemon, plain):
    return dict.fromkeys("abc", start_daemon(plain))


def bench(nodes, layout, line, **options):
    result = launchers.run(nodes, layout, [*shlex.split(line), "--json"], **options)
    report = json.loads(result.stdout)
    assert report["verified"] is True and report["ranks"] == len(layout)
    return report


def test_the_manual_shows_each_launcher():
    assert len(SHOWN) == len(re.findall(r"^[^|`\n]*epbench ", LAUNCHING, re.M)) == 4


@pytest.mark.parametrize(("launcher", "line"), SHOWN)
def test_the_manuals_commands_on_two_nodes_of_two_ranks(two_nodes, launcher, line):
    launcher = launcher.replace("RANK=", "plain")
    report = bench(two_nodes("direct"), "aabb", f"{line} --iters 20", launcher=launcher)
    assert report["path"] == "direct"


@pytest.mark.parametrize("layout", ["aaab", "abbc"])
@pytest.mark.parametrize(
    "line",
    [
        "put --size 4K --idle-queues 2 --iters 4",
        "get --size 4K --iters 4",
        "atomic --iters 4",
        "post --waves 1 --depth 16 --iters 4",
        "setup --queues 2 --iters 1",
        f"moe {SMALL_MOE}",
        f"moe --mode ht --in-heap {SMALL_MOE}",
        "alltoall --size 64 --iters 1",
        "allgather --size 64 --iters 1",
        "reducescatter --size 64 --iters 1",
        "allreduce --size 64 --iters 1",
        "overlap --size 256 --hidden 16 --splits 2 --iters 1",
    ],
)
def test_each_benchmark_on_uneven_nodes(nodes, layout, line):
    bench(nodes, layout, line)


def test_the_figures_are_of_a_rank_that_crosses_nodes(nodes):
    report = bench(nodes, "aabb", "put --size 4K --iters 4")
    assert report["path"] == "soft"
    baselines = {each["name"]: each["baseline_name"] for each in report["results"]}
    assert baselines["rate"] == baselines["engine"] == "memcpy"


@pytest.mark.parametrize("line", [f"moe {SMALL_MOE}", "alltoall --size 64"])
def test_moe_and_collectives_have_queues_only_to_other_nodes(nodes, line):
    """One to each rank there, and for MoE a second to the forwarder on the same rail."""

    def queues():
        listed = nodes["a"].ask("queues")
        return all(any(q["posted"] for q in listed if q["rank"] == r) for r in range(4)) and listed

    arguments = [*line.split(), "--iters", 2**40]
    with launchers.launch(nodes, "aabb", arguments):
        listed = wait_until(queues, "every rank to post")
    across = [(one, other) for one in range(4) for other in range(4) if one // 2 != other // 2]
    second = [(one, other) for one, other in across if "moe" in line and one % 2 == other % 2]
    assert sorted((queue["rank"], queue["peer"]) for queue in listed) == sorted(across + second)


@pytest.mark.parametrize("launcher", ["srun", "mpirun", "torchrun"])
def test_a_rank_takes_the_gpu_of_its_local_rank(nodes, hip, launcher):
    """Ranks are dealt out in turn, so by its own number each node would get two ranks on a GPU."""
    arguments = ["put", "--host-heap", "--waves", 1, "--seconds", HANG_SECONDS]

    def gpus():
        ranks = [rank for job in nodes["a"].ask("jobs") for rank in job["ranks"]]
        return len(ranks) == 4 and {rank["rank"]: rank["gpu"] for rank in ranks}

    with launchers.launch(nodes, "abab", arguments, launcher, **hip):
        gpu = wait_until(gpus, "the ranks")
    assert gpu[0] == gpu[1] != gpu[2] == gpu[3]
