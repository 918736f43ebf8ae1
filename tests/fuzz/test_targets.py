"""The libFuzzer targets. An input that fails is kept in the build's fuzz/findings/."""

import os
import re

import pytest
from fuzz import conversations, seeds
from rigs.nic_model.machine import Machine, infiniband

from support.rig import HANG_SECONDS, Prefix

BACKENDS = ["soft", "verbs", "mlx5"]
RUNS_IN_CI = {
    "control-soft": 300,
    "control-verbs": 30,
    "control-mlx5": 30,
    "wqes": 20000,
    "addresses": 50000,
}
MAX_INPUT_BYTES = 4096
STUCK_SECONDS = 60


class Target:
    """`name` is the program's, and for `control` then the backend's."""

    def __init__(self, plain, folder, name):
        program, _, self.backend = name.partition("-")
        self.name = name
        self.program = f"tests/fuzz-{program}"
        self.prefix = Prefix(plain.root / "fuzz")
        self.folder = folder
        self.flags = [f"-timeout={STUCK_SECONDS}", f"-max_len={MAX_INPUT_BYTES}", "-print_funcs=0"]
        self.variables = {"TEST_FUZZ_BACKEND": self.backend}
        if self.backend not in ("", "soft"):
            self.variables |= Machine(folder, infiniband(2)).variables(plain)
            # The model keeps a record of each QP, so leaks are looked for only at the end.
            self.flags.append("-detect_leaks=0")

    def seeds(self):
        if self.backend:
            return conversations.conversations(self.backend)
        return {name: seed for name, (seed, _) in getattr(seeds, self.name)().items()}

    def write(self, inputs):
        corpus = self.folder / "corpus"
        corpus.mkdir(exist_ok=True)
        for name, data in inputs.items():
            (corpus / name).write_bytes(data)
        return corpus

    def run(self, *arguments, **options):
        return self.prefix.run(self.program, *self.flags, *arguments, **self.variables | options)

    def trace(self, inputs):
        corpus = self.write(inputs)
        paths = [corpus / name for name in inputs]
        return self.run("-detect_leaks=0", *paths, TEST_FUZZ_TRACE=1).stdout

    def fuzz(self, *flags, **options):
        """Gives the number of inputs that it tried."""
        findings = self.prefix.root / "findings"
        findings.mkdir(exist_ok=True)
        corpus = self.write(self.seeds())
        result = self.run(f"-artifact_prefix={findings}/{self.name}-", *flags, corpus, **options)
        return int(re.search(r"^Done (\d+) runs", result.stderr, re.M)[1])


@pytest.fixture
def target(request, plain, folder):
    if request.config.getoption("no_sanitizers"):
        pytest.skip("the targets are built with sanitizers")
    return lambda name: Target(plain, folder, name)


@pytest.mark.parametrize("name", ["wqes", "addresses"])
def test_seeds_get_as_far_as_they_were_written_to(target, name):
    each = target(name)
    for label, (seed, due) in getattr(seeds, name)().items():
        assert due in each.trace({label: seed}), label


@pytest.mark.parametrize("backend", BACKENDS)
def test_conversations_are_valid_and_draw_every_reply(target, backend):
    each = target(f"control-{backend}")
    due = {"welcome", "gathered", "joined", "nics_opened", "heaps", "region_added"}
    due |= {"set_created", "set_connected", "listing", "daemon_status", "nudge", "done"}
    due |= {"items", "events", "totals", "config"}
    due |= {"handover", "forwarded", "failure: the daemon is being replaced again and again"}
    due |= {"ring"} if backend == "soft" else {"control_qps_opened", "probes_opened", "probes_sent"}
    assert set(each.trace(each.seeds()).splitlines()) == due


@pytest.mark.parametrize(("name", "runs"), RUNS_IN_CI.items())
def test_briefly(target, name, runs):
    assert target(name).fuzz("-seed=1", f"-runs={runs}") >= runs


@pytest.mark.long
@pytest.mark.parametrize("name", RUNS_IN_CI)
def test_at_length(target, name):
    """libFuzzer chooses the seed, and a failure shows it."""
    seconds = int(os.environ.get("TEST_FUZZ_SECONDS", 60))
    each = target(name)
    runs = each.fuzz(f"-max_total_time={seconds}", seconds=seconds + HANG_SECONDS)
    assert runs > len(each.seeds())
