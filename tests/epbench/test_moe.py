"""`epbench moe`: its shapes, its report, and that its checks can fail."""

import json
import os
import re

import pytest
from epbench.spoiler import spoil_heaps

from support.rig import wait_until

EXIT_FAILED = 1
HALVES = ["dispatch send", "dispatch receive", "combine send", "combine receive"]
RATES = ["dispatch rate", "combine rate"]
FIGURES = ["wire bytes", "wire rows", "WQEs", "WQEs with no row", "doorbells", "computed time"]
WIRE = [f"{call} {figure}" for call in ("dispatch", "combine") for figure in FIGURES]
PAIRS = ["pair", "pair, direct dispatch", "pair, direct combine", "chained empty kernel"]

each_mode = pytest.mark.parametrize("mode", ["ll", "ht"])


@pytest.fixture
def plain_daemon(start_daemon, plain):
    return start_daemon(plain)


def verified(result):
    report = json.loads(result.stdout)
    assert report["verified"] is True
    report["results"] = {each["name"]: each for each in report["results"]}
    return report


def moe(daemon, line, **variables):
    return verified(daemon.run("bin/epbench", "moe", *line.split(), "--json", **variables))


@pytest.mark.parametrize(
    ("mode", "path", "others"),
    [
        ("ll", "store", ["empty kernel"]),
        ("ll", "soft", ["empty kernel", *RATES, *WIRE]),
        ("ht", "store", ["plain copy"]),
        ("ht", "soft", ["plain copy"]),
    ],
)
def test_the_report(daemon, mode, path, others):
    report = moe(daemon, f"--mode {mode} --path {path} --iters 3")
    assert (report["ranks"], report["path"]) == (2, path)
    assert "16 tokens, hidden 256, 256 experts, top-8, uniform, fp8" in report["shape"]
    assert list(report["results"]) == ["dispatch", "combine", *others, "heap"]
    assert all(each["value"] > 0 for each in report["results"].values())
    for call in (report["results"][name] for name in ("dispatch", "combine")):
        assert (call["unit"], call["rounds"]) == ("us", 3)
        assert call["value"] == call["p50_us"] <= call["p99_us"]
        assert call["gb_per_s"] == pytest.approx(call["size"] / call["value"] / 1000, rel=0.01)
        assert call["baseline"] > 0 and call["checked"] >= 2


@each_mode
@pytest.mark.parametrize(
    "flags",
    [
        "--ranks 1 --tokens 1 --hidden 8 --experts 1",
        "--ranks 3 --tokens 130 --hidden 136 --experts 7 --topk 3 --routing skewed",
        "--ranks 3 --experts 2 --topk 1 --format bf16 --path soft",
        "--experts 32 --topk 32 --routing skewed --shrink --blocks 2 --path soft --depth 4",
    ],
)
def test_shapes(plain_daemon, mode, flags):
    moe(plain_daemon, f"--mode {mode} {flags} --iters 1")


@pytest.mark.parametrize(("mode", "rows"), [("ll", 5 * 4), ("ht", 5 * 2)])
@pytest.mark.parametrize(("form", "row_bytes"), [("fp8", 256 + 2 * 4), ("bf16", 2 * 256)])
def test_sizes_are_what_a_rank_receives(plain_daemon, mode, rows, form, row_bytes):
    line = f"--mode {mode} --format {form} --tokens 5 --experts 4 --iters 1"
    results = moe(plain_daemon, line)["results"]
    assert results["dispatch"]["size"] == rows * row_bytes
    assert results["combine"]["size"] == rows * 2 * 256


def test_rows_in_the_heap_and_a_chosen_buffer(daemon):
    results = moe(daemon, "--mode ht --in-heap --size 8M --experts 8 --iters 1")["results"]
    assert results["heap"]["size"] == 8 << 20
    assert results["heap for rows"]["size"] == 2 * 16 * (256 + 2 * 256)


@each_mode
def test_a_buffer_that_is_too_small_fails(plain_daemon, mode):
    result = plain_daemon.run("bin/epbench", "moe", "--mode", mode, "--size", 1, expect=EXIT_FAILED)
    assert "bytes" in result.stderr and "verified" not in result.stdout


@pytest.mark.parametrize("method", ["whole", "split"])
def test_methods_for_one_gpu_are_refused_elsewhere(plain_daemon, method):
    result = plain_daemon.run("bin/epbench", "moe", "--method", method, expect=EXIT_FAILED)
    assert f"--method {method} needs ranks that are threads on one GPU" in result.stderr


def test_seconds_end_a_run_that_iters_would_not(plain_daemon):
    endless = 1 << 40
    results = moe(plain_daemon, f"--seconds 0.05 --iters {endless}")["results"]
    assert 0 < results["dispatch"]["rounds"] < endless


@each_mode
def test_two_nodes_under_a_launcher(plain_daemon, mode):
    bench = plain_daemon.prefix.root / "bin/epbench"
    line = f"EPD_NODE=$((RANK / 2)) exec {bench} moe --mode {mode} --iters 1 --json"
    report = verified(plain_daemon.run("bin/epctl", "run", "-n", 3, "--", "sh", "-c", line))
    assert report["ranks"] == 3
    assert ("dispatch rate" in report["results"]) == (mode == "ll")


def values_of(report):
    return {name: each["value"] for name, each in report["results"].items()}


@each_mode
def test_pretended_nodes(plain_daemon, mode):
    report = moe(plain_daemon, f"--mode {mode} --ranks 5 --ranks-per-node 3 --iters 1")
    assert report["path"] == "soft" and "nodes of 3" in report["shape"]
    assert moe(plain_daemon, f"--mode {mode} --ranks-per-node 2 --iters 1")["path"] == "store"


def test_the_wire(plain_daemon):
    """Each token goes to both experts of each rank."""
    report = moe(plain_daemon, "--ranks 3 --path soft --tokens 5 --experts 6 --topk 6 --iters 1")
    results, values = report["results"], values_of(report)
    for call, rows, row_bytes in [("dispatch", 5 * 2, 256 + 2 * 4), ("combine", 5 * 4, 2 * 256)]:
        sent, busiest = values[f"{call} wire bytes"], results[f"{call} computed time"]["size"]
        assert values[f"{call} wire rows"] == rows
        assert rows * row_bytes < sent < 2 * rows * row_bytes
        assert sent == busiest == results[f"{call} rate"]["size"]
        assert values[f"{call} WQEs with no row"] == (values[f"{call} WQEs"] - rows) / 2
        assert 1 <= values[f"{call} doorbells"] <= values[f"{call} WQEs"] / 2
        assert values[f"{call} computed time"] == pytest.approx(20 + sent / 45_000, abs=1e-3)


@pytest.mark.parametrize("sums", ["none", "rank", "node"])
@pytest.mark.parametrize("layout", ["plain", "grouped"])
@each_mode
def test_layouts_and_sums(plain_daemon, mode, layout, sums):
    """The three sums differ in their bits here, so each is checked against its own order."""
    line = f"--ranks 5 --ranks-per-node 2 --experts 19 --layout {layout} --sums {sums} --iters 1"
    shape = moe(plain_daemon, f"--mode {mode} {line}")["shape"]
    assert layout in shape and (f"sums by {sums}" in shape) == (sums != "none")


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("", 4 * 2 * 128),
        ("--layout plain --format bf16", 2 * 128),
        ("--layout grouped --sums node --topk 2 --path soft", 2 * 2 * 128),
    ],
)
def test_in_place(plain_daemon, flags, rows):
    report = moe(plain_daemon, f"--in-place --experts 8 --iters 2 {flags}")
    assert "in place" in report["shape"]
    assert report["results"]["heap for rows"]["size"] == rows * 2 * 256


@pytest.mark.parametrize(
    ("flags", "out", "back"),
    [
        ("", 1, 4),
        ("--layout plain", 1, 2),
        ("--layout grouped --sums rank", 1, 2),
        ("--layout grouped --sums node", 1, 1),
        ("--layout plain --sums node --shrink", 2, 2),
    ],
)
def test_a_tokens_rows_on_the_wire(plain_daemon, flags, out, back):
    """Each token goes to all four experts of the other node's two ranks."""
    line = f"--ranks 4 --ranks-per-node 2 --tokens 20 --experts 8 --iters 1 {flags}"
    values = values_of(moe(plain_daemon, line))
    assert (values["dispatch wire rows"], values["combine wire rows"]) == (20 * out, 20 * back)


def test_the_table_says_that_a_computed_time_is_not_measured(plain_daemon):
    table = plain_daemon.run("bin/epbench", "moe", "--path", "soft", "--iters", 1).stdout
    assert len(re.findall(r"^\w+ computed time .* us, not measured", table, re.M)) == 2


@pytest.mark.parametrize(("ranks_per_node", "forwards"), [(2, True), (4, False)])
def test_chained_pairs(plain_daemon, ranks_per_node, forwards):
    line = f"--method chained --ranks 4 --ranks-per-node {ranks_per_node} --tokens 1 --iters 1"
    values = values_of(moe(plain_daemon, line))
    assert all(values[name] > 0 for name in PAIRS)
    assert ("dispatch hop, by waits" in values) == forwards
    for call in ("dispatch", "combine"):
        direct = values[f"pair, direct {call}"] - values["chained empty kernel"]
        assert values[f"{call} hop"] == pytest.approx(
            values["pair"] - direct, abs=values["pair"] / 100
        )


def test_a_spoiled_row_is_found(plain_daemon):
    """The received rows come first in the heap. A run can slip between two of the writes."""

    def spoil_a_run():
        line = "moe --mode ht --in-heap --hidden 4096 --iters 5"
        with plain_daemon.spawn("bin/epbench", *line.split()) as run:
            while run.poll() is None:
                spoil_heaps(plain_daemon)
            return run.returncode == EXIT_FAILED and run.communicate()[1]

    assert "wrong data from dispatch, last in row 0" in wait_until(spoil_a_run, "a failed check")


def first_visible(vendor):
    return os.environ.get(f"{vendor}_VISIBLE_DEVICES", "0").split(",")[0]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("--iters 3", ["empty kernel"]),
        ("--iters 3 --method split", HALVES),
        ("--iters 3 --layout grouped --sums rank --in-place", ["heap for rows"]),
        ("--iters 1 --hidden 1024 --layout plain --sums node --ranks-per-node 4", WIRE),
        ("--iters 3 --method together", ["empty kernel"]),
        ("--iters 1 --ranks 3 --hidden 1024 --path soft", WIRE),
        ("--iters 1 --tokens 1 --hidden 1024 --ranks-per-node 4 --method chained", PAIRS + WIRE),
        ("--mode ht --iters 1 --tokens 300 --layout grouped --sums rank", []),
        ("--mode ht --iters 1 --in-heap", ["plain copy", "heap for rows"]),
        ("--mode ht --iters 1 --tokens 300 --hidden 136 --routing skewed --format bf16", []),
        ("--iters 1 --ranks 3 --hidden 1024 --path soft --method split", HALVES + RATES),
        ("--mode ll --iters 1 --hidden 1024 --processes", ["empty kernel"]),
    ],
)
def test_on_a_gpu(plain_daemon, line, wanted):
    one_gpu = {f"{vendor}_VISIBLE_DEVICES": first_visible(vendor) for vendor in ("CUDA", "HIP")}
    report = moe(plain_daemon, line, EPD_PLATFORM=None, **one_gpu)
    assert report["platform"] in ("cuda", "hip")
    assert set(wanted) <= set(report["results"])
