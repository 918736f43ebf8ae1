"""Runs a function as the ranks of a gloo group. They are forked, since torch is slow to import."""

import contextlib
import dataclasses
import datetime
import faulthandler
import itertools
import logging
import os
import queue
import signal
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.tensor  # or each rank's assert_close would take a second to import it

from support.rig import HANG_SECONDS, Daemon, environment, wait_until

_launches = itertools.count()


@dataclasses.dataclass
class Rank:
    rank: int
    world: int
    device: torch.device
    path: str
    folder: Path

    @property
    def group(self):
        return dist.group.WORLD

    def put(self, *tensors):
        """Copies on the rank's device."""
        copies = [tensor.to(self.device, copy=True) for tensor in tensors]
        return copies if len(copies) > 1 else copies[0]

    def synchronize(self):
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def barrier(self):
        self.synchronize()
        dist.barrier()

    def announce(self, news):
        """Unlike a barrier, this and `await_news` work once a rank has gone."""
        (self.folder / news).touch()

    def await_news(self, news):
        wait_until((self.folder / news).exists, news)

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def lose(self, victim):
        """That rank dies, once all have finished what came before."""
        self.barrier()
        self.announce(f"ready{self.rank}")
        if self.rank == victim:
            for other in range(self.world):
                self.await_news(f"ready{other}")
            self.die()


def epd_log():
    """A queue that gets what the package logs from now on."""
    lines, handler = queue.SimpleQueue(), logging.Handler()
    handler.emit = lambda record: lines.put(record.getMessage())
    logging.getLogger("epd").addHandler(handler)
    return lines


@dataclasses.dataclass
class Launcher:
    daemon: Daemon
    folder: Path
    device: str
    path: str

    def variables(self):
        return {
            "EPD_SOCKET": self.daemon.socket,
            "EPD_PATH": self.path,
            "EPD_PLATFORM": "cpu" if self.device == "cpu" else None,
            "EPD_PREFIX": self.daemon.prefix.root,
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
        }

    def __call__(
        self,
        world,
        work,
        *,
        dying=(),
        dying_of=signal.SIGKILL,
        ends_apart=False,
        nodes=None,
        backend="gloo",
        seconds=HANG_SECONDS,
        group_seconds=HANG_SECONDS,
        **variables,
    ):
        """`dying` are the ranks that kill themselves. `nodes` gives each rank's, or one for all.

        Ranks end with a barrier, unless some die or `ends_apart` is set, as a stopped GPU needs.
        """
        folder = self.folder / f"launch{next(_launches)}"
        folder.mkdir()
        variables = self.variables() | ({"EPD_PATH": None} if nodes else {}) | variables
        group = {"backend": backend, "timeout": datetime.timedelta(seconds=group_seconds)}
        ends_together = not dying and not ends_apart
        running, codes = {}, {}
        due = {index: -dying_of if index in dying else 0 for index in range(world)}
        try:
            for index in range(world):
                device = torch.device("cuda:0" if self.device == "cuda" else "cpu")
                rank = Rank(index, world, device, self.path, folder)
                own = variables | {"EPD_NODE": nodes and nodes[index]}
                running[index] = os.fork() or _be_rank(rank, work, group, own, ends_together)
            wait_until(lambda: _reap(running, codes, due), "the ranks", seconds)
        finally:
            for pid in running.values():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        assert codes == due, "".join(log.read_text() for log in sorted(folder.glob("*.log")))


def _reap(running, codes, due):
    """Gives whether all have ended, or one has failed."""
    for index, pid in list(running.items()):
        ended, state = os.waitpid(pid, os.WNOHANG)
        if ended:
            codes[index] = os.waitstatus_to_exitcode(state)
            del running[index]
    return not running or any(code != due[index] for index, code in codes.items())


def _be_rank(rank, work, group, variables, ends_together):
    code = 1
    try:
        log = (rank.folder / f"{rank.rank}.log").open("w", buffering=1)
        sys.stdout = sys.stderr = log
        os.dup2(log.fileno(), 2)
        faulthandler.enable(log)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        own = environment(**variables)
        os.environ.clear()
        os.environ.update(own)
        torch.set_num_threads(1)
        dist.init_process_group(
            init_method=f"file://{rank.folder}/store",
            rank=rank.rank,
            world_size=rank.world,
            **group,
        )
        dist.barrier()  # or a rank could end while another still connects
        work(rank)
        if ends_together:
            rank.barrier()
        code = 0
    except BaseException:
        print(f"---- rank {rank.rank}\n{traceback.format_exc()}")
    finally:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(code)
