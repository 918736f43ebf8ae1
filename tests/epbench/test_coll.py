"""`epbench alltoall` and its kin: their sweeps and columns, and that their checks can fail."""

import json

import pytest
from epbench.spoiler import spoil_heaps

from support.rig import wait_until

EXIT_FAILED = 1
SEND_AT = 16 << 20  # in the heap, after the communicator
# Each with the share of its buffer that crosses a link, among three ranks.
COLLECTIVES = {"alltoall": 2 / 3, "allgather": 2 / 3, "reducescatter": 2 / 3, "allreduce": 4 / 3}


def bench(daemon, line, **variables):
    result = daemon.run("bin/epbench", *line.split(), "--json", **variables)
    report = json.loads(result.stdout)
    assert report["verified"] is True
    return report


@pytest.mark.parametrize("command", COLLECTIVES)
def test_a_sweep(start_daemon, plain, command):
    report = bench(start_daemon(plain), f"{command} --ranks 3 --max-size 32 --iters 1 --path soft")
    assert "FP32, in the heap" in report["shape"]
    rows = report["results"]
    assert [(row["size"], row["count"], row["errors"]) for row in rows] == [
        (8, 2, 0),
        (16, 4, 0),
        (32, 8, 0),
    ]
    for row in rows:
        whole = row["size"] * (1 if command == "allreduce" else 3)
        assert row["gb_per_s"] == pytest.approx(whole / row["value"] / 1000, rel=0.01)
        assert row["bus_gb_per_s"] == pytest.approx(
            row["gb_per_s"] * COLLECTIVES[command], rel=0.01
        )


@pytest.mark.parametrize(
    ("command", "least"), [("allgather", 3 * 2**15), ("reducescatter", 6 * 2**15)]
)
def test_wire_bytes_at_four_nodes_of_eight(start_daemon, plain, command, least):
    line = f"{command} --ranks 32 --ranks-per-node 8 --size 32K --type bf16 --iters 1"
    (row,) = bench(start_daemon(plain), line)["results"]
    assert least < row["wire_bytes"] <= 1.1 * least
    assert row["wire_ratio"] == pytest.approx(row["wire_bytes"] / least, abs=0.01)


def test_the_table_and_its_flags(daemon):
    line = "reducescatter --size 40K --type fp16 --staged --blocks 2 --iters 1 --path soft"
    lines = daemon.run("bin/epbench", *line.split()).stdout.splitlines()
    assert lines[1] == "FP16, staged, at most 2 blocks"
    assert " ".join(lines[3].split()).startswith("SIZE COUNT TIME us ALGBW GB/s BUSBW GB/s ERRORS")
    assert lines[4].split()[:3] == ["40.0", "KiB", "20480"]


def check_overlap(report):
    rows = {row["name"]: row["value"] for row in report["results"]}
    for way in ("ring", "pipeline", "bulk"):
        [gemm] = (value for name, value in rows.items() if name.startswith(f"{way} GEMM"))
        transfer, together = rows[f"{way} transfer"], rows[f"{way} together"]
        assert rows[f"{way} in turn"] > gemm
        saved = rows[f"{way} hidden"] / 100 * transfer
        assert saved + together == pytest.approx(gemm + transfer, rel=0.01, abs=together / 100)


@pytest.mark.parametrize("path", ["store", "soft"])
def test_overlap(start_daemon, plain, path):
    line = f"overlap --path {path} --size 8K --hidden 32 --splits 2 --iters 1"
    report = bench(start_daemon(plain), line)
    assert "128 x 32, 2 splits, 1 block, a plain kernel" in report["shape"]
    check_overlap(report)


@pytest.mark.gpu
@pytest.mark.parametrize("path", ["store", "soft"])
def test_overlap_on_a_gpu(start_daemon, plain, path):
    line = f"overlap --path {path} --size 128K --hidden 256 --iters 1"
    check_overlap(bench(start_daemon(plain), line, EPD_PLATFORM=plain.gpu_platform))


def run_while_spoiled(daemon):
    """Gives the report if the run failed. On a loaded machine it may end before the damage."""
    with daemon.spawn("bin/epbench", "allgather", "--size", 64, "--seconds", 0.3, "--json") as run:
        wait_until(lambda: spoil_heaps(daemon, SEND_AT) or run.poll() is not None, "the end")
        return run.returncode == EXIT_FAILED and json.loads(run.stdout.read())


def test_wrong_data_is_counted(start_daemon, plain):
    daemon = start_daemon(plain)
    report = wait_until(lambda: run_while_spoiled(daemon), "a run that finds wrong data")
    assert report["verified"] is False
    assert report["results"][0]["errors"] > 0
