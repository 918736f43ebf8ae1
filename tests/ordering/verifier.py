"""Runs the verifier that spin made of model/, and reads its verdict."""

import re
import subprocess
from typing import NamedTuple

from support.rig import SOURCE

LONGEST_SEARCH_SECONDS = 900


class CutShortError(Exception):
    pass


class Verdict(NamedTuple):
    broken: str | None  # the property that failed, or else spin's own words
    states: int


def settings_in(name):
    return re.findall(r"READ\((\w+)\);", (SOURCE / "tests/ordering/model" / name).read_text())


SETTINGS = {
    "posting": settings_in("settings.pml"),
    "signals": settings_in("signals.pml"),
    "completions": settings_in("completions.pml"),
}


def removable_parts(model):
    return {name.removeprefix("no_") for name in SETTINGS[model] if name.startswith("no_")}


def search(prefix, model, folder, settings, hash_bits=22, depth=10_000):
    """A verdict of nothing broken holds for every state. A counterexample is left in `folder`."""
    program = prefix.root / f"tests/{model}-verifier"
    assert program.exists(), "spin is missing; run `make deps`"
    assert set(settings) <= set(SETTINGS[model])
    report = subprocess.run(
        [program, "-n", "-E", f"-w{hash_bits}", f"-m{depth}"],
        env={name: str(value) for name, value in settings.items()},
        cwd=folder,
        text=True,
        stdout=subprocess.PIPE,
        timeout=LONGEST_SEARCH_SECONDS,
    ).stdout
    error = re.search(r"^pan:1: (?:assertion violated \( !\((\w+)\)\|\||(.*))", report, re.M)
    whole = "Full statespace search" in report and "errors: 0" in report
    if not error and (not whole or re.search("not completed|too small|MEMLIM|out of mem", report)):
        raise CutShortError(report)
    states = float(re.search(r"(\S+) states, stored", report)[1])
    return Verdict(error and (error[1] or error[2]), int(states))
