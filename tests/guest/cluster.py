"""Daemons in a guest, each of which stands for a node, and jobs across them."""

import contextlib
import itertools
import json
import os

from guest.machine import HANG_SECONDS

from support.rig import PATIENT_HEARTBEAT

NUMBERS = itertools.count()
FIRST_PORT = 20000
BRIEFLY = ["--iters", 4, "--depth", 16]
JOB_VARIABLES = {"EPD_PLATFORM": "cpu", "EPD_TIMEOUT": HANG_SECONDS // 2}


class Node:
    """A `wrapper` is a command that runs the daemon, or the program."""

    def __init__(self, guest, prefix, *flags, wrapper=(), pool=False):
        """There is no warm pool unless asked for, since filling it is slow under emulation."""
        flags = flags if pool else ("--pool", 0, *flags)
        flags = (*PATIENT_HEARTBEAT, *flags)
        self.guest = guest
        self.prefix = prefix
        self.socket = f"/run/epd-{next(NUMBERS)}.sock"
        self.daemon = guest.spawn(
            *wrapper,
            prefix.root / "bin/epd",
            "--socket",
            self.socket,
            *flags,
            EPD_CONFIG=os.devnull,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """It must stop cleanly; a sanitizer's finding shows here. SIGKILL comes from a test."""
        self.daemon.signal("CONT", "INT")
        assert self.daemon.wait(None).code in (0, 128 + 9), self.log()

    def log(self):
        return self.daemon.stderr

    def wait_until_ready(self):
        self.daemon.wait_for("listening")

    def spawn(self, program, *arguments, wrapper=(), **variables):
        self.wait_until_ready()
        own = {"EPD_SOCKET": self.socket, "TEST_DAEMON_PID": self.daemon.pid}
        return self.guest.spawn(
            *wrapper, self.prefix.root / program, *arguments, **JOB_VARIABLES | own | variables
        )

    def run(self, program, *arguments, expect=0, **variables):
        with self.spawn(program, *arguments, **variables) as process:
            return process.wait(expect)

    def ask(self, command):
        return json.loads(self.run("bin/epctl", command, "--json").stdout)


def spread_over(nodes):
    """The variables with which a test program's ranks take turns at these nodes of one guest."""
    for node in nodes:
        node.wait_until_ready()
    return {
        "TEST_NODES": len(nodes),
        "EPD_BOOTSTRAP": f"127.0.0.1:{FIRST_PORT + next(NUMBERS)}",
        **{f"TEST_SOCKET_{number}": node.socket for number, node in enumerate(nodes)},
    }


def run_bench(nodes, *arguments, host="127.0.0.1", expect=0, **variables):
    """epbench with a rank at each node, started as by hand. Gives each rank's process."""
    launch = {"WORLD_SIZE": len(nodes), "MASTER_ADDR": host}
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(
                node.spawn("bin/epbench", *arguments, "--json", RANK=rank, **launch | variables)
            )
            for rank, node in enumerate(nodes)
        ]
        return [rank.wait(expect) for rank in ranks]


def check_bench_over_proxy(nodes, *arguments, **options):
    report = json.loads(run_bench(nodes, *arguments, *BRIEFLY, **options)[0].stdout)
    assert (report["path"], report["ranks"], report["verified"]) == ("proxy", len(nodes), True)
