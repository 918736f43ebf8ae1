"""Runs ranks that can import the frameworks of pins/, and keeps those off the network."""

import os
import sys

import pytest

from python.ranks import Launcher
from support.rig import CHECKOUT_SITE, HANG_SECONDS, SOURCE

PINS = SOURCE / "tests/frameworks/pins"
# Importing a framework takes each rank many seconds, which a loaded machine multiplies.
SECONDS = 5 * HANG_SECONDS
# Without an address, the servers find their own by opening a socket towards a public one.
LOOPBACK_ONLY = dict.fromkeys(["MASTER_ADDR", "VLLM_HOST_IP", "SGLANG_HOST_IP"], "127.0.0.1")
NO_TELEMETRY = {
    "DO_NOT_TRACK": 1,
    "HF_HUB_DISABLE_TELEMETRY": 1,
    "HF_HUB_OFFLINE": 1,
    "OTEL_SDK_DISABLED": "true",
    "VLLM_NO_USAGE_STATS": 1,
    "WANDB_MODE": "disabled",
}


class FrameworkLauncher(Launcher):
    """Only the ranks import a framework: it patches torch, and may start CUDA, which a process
    that forks must not."""

    def variables(self):
        caches = {"XDG_CACHE_HOME": self.folder / "cache", "TRITON_HOME": self.folder}
        return super().variables() | LOOPBACK_ONLY | NO_TELEMETRY | caches

    def folder_of(self, name):
        """Where make installed pins/NAME.txt."""
        folder = self.daemon.prefix.root / "frameworks" / sys.implementation.cache_tag / name
        installed = folder / "pins.txt"
        if not installed.exists() or installed.read_text() != (PINS / f"{name}.txt").read_text():
            pytest.fail(f"{folder} is missing or out of date; `make frameworks` installs it")
        if not any(folder.glob("*.dist-info")):
            pytest.skip(f"{name} needs a later Python than this one; TORCH_PYTHON names another")
        return str(folder)

    def __call__(self, world, work, *, using, **options):
        """`using` names lists in pins/. Their packages come before the Python's own."""
        first = [self.folder_of(name) for name in using]
        # A torch that has a triton needs that very version.
        last = [self.folder_of("triton")] if self.device == "cpu" else []

        def work_with_frameworks(rank):
            sys.path[:] = [*first, *sys.path, *last]
            # For the processes that a framework starts.
            os.environ["PYTHONPATH"] = os.pathsep.join([str(CHECKOUT_SITE), *sys.path])
            work(rank)

        options = {"seconds": SECONDS, "group_seconds": SECONDS} | options
        super().__call__(world, work_with_frameworks, **options)


def bytes_sent(launcher, rank):
    """The daemon's count of what kernels have put through its queues. Every rank calls it."""
    rank.barrier()
    total = sum(nic["bytes"] for nic in launcher.daemon.ask("nics"))
    rank.barrier()
    return total
