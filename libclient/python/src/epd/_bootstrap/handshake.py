"""The host's collective steps: the handshake before the join, and libepd's all-gathers.

Before the join, all ranks exchange a hello with their host, node and job name. If all are on one
host and none finds a daemon, rank 0 starts a private one and sends its socket to the others. From
then on libepd calls back here for each all-gather of a collective call.
"""

import collections
import contextlib
import ctypes
import errno
import hashlib
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .._base.library import Allgather, check, lib
from .._base.settings import MAX_NAME_BYTES, variable
from ..errors import DaemonError, Error, error_of
from . import private_daemon
from .transports import Transport

PEER_STATES = ("alive", "left", "died", "unreachable", "cut off", "failed")

_HELLO = struct.Struct(f"16s 16s ? {MAX_NAME_BYTES + 1}p")  # host, node, lacks a daemon, job
_DAEMON_REPLY = struct.Struct("? 255p")  # whether the daemon runs; its socket, or why not
# How long a peer must be gone before a wait fails. A peer may have finished this step and left, and
# the daemon needs time to report one that has not.
_GRACE_SECONDS = 1.0


def peer_state(job: int, rank: int) -> str:
    state = ctypes.c_int()
    check(lib.epd_peer_state(job, rank, state))
    return PEER_STATES[state.value]


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()


def _host() -> bytes:
    boot = Path("/proc/sys/kernel/random/boot_id")
    return _digest(os.fsencode(socket.gethostname()), boot.read_bytes() if boot.exists() else b"")


def _node() -> bytes:
    places = (os.fsencode(variable(key) or "") for key in ("EPD_SOCKET", "EPD_NODE"))
    return _digest(_host(), *places)


def _default_name() -> bytes:
    script = Path(sys.argv[0]).name if sys.argv and not sys.argv[0].startswith("-") else ""
    return os.fsencode(script or "python")[:MAX_NAME_BYTES]


@contextlib.contextmanager
def _shown_as_joining(name: bytes, transport: Transport) -> Iterator[None]:
    """Tells the daemon that this rank is joining, so that `epctl explain` can name late ranks.

    That fails where no daemon runs yet, which the join deals with.
    """
    arrival = ctypes.c_void_p()
    if transport.world > 1:
        lib.epd_arrival_open(name, transport.rank, transport.world, arrival)
    try:
        yield
    finally:
        lib.epd_arrival_close(arrival)


class Handshake:
    """Runs one job's all-gathers over a transport.

    The first all-gather of each libepd call is preceded by a barrier, which can time out and name
    the late ranks. Once `job` is set, waits also fail when a peer has gone.
    """

    def __init__(self, transport: Transport, timeout: float) -> None:
        self.transport = transport
        self.job = 0
        self.is_cancelled = False
        self._timeout = timeout
        self._barrier_timeout: float | None = timeout  # None after this call's barrier
        self._failure: Exception | None = None
        self._next_poll = 0.0
        self._gone: Error | None = None

    def exchange_hello(self, name: bytes | None) -> tuple[bytes, bytes | None, bool]:
        """Returns the job's name, a private daemon's socket or None, and if it has one node."""
        mine = _HELLO.pack(_host(), _node(), private_daemon.is_wanted(), name or _default_name())
        with _shown_as_joining(name or _default_name(), self.transport):
            hellos = _HELLO.iter_unpack(self._gather(mine))
        hosts, nodes, lack_daemons, names = zip(*hellos, strict=True)
        is_private = len(set(hosts)) == 1 and all(lack_daemons)
        private_socket = self._agree_on_private_daemon() if is_private else None
        return name or names[0], private_socket, len(set(nodes)) == 1

    def node_sizes(self) -> tuple[int, ...]:
        """Returns the sizes that the ranks' nodes have, for a heap whose size depends on them."""
        mine = _node()
        nodes = collections.Counter(struct.iter_unpack(f"{len(mine)}s", self._gather(mine)))
        return tuple(set(nodes.values()))

    def _agree_on_private_daemon(self) -> bytes:
        answer = _DAEMON_REPLY.pack(False, b"")
        if self.transport.rank == 0:
            try:
                answer = _DAEMON_REPLY.pack(True, private_daemon.private_socket())
            except DaemonError as error:
                answer = _DAEMON_REPLY.pack(False, os.fsencode(str(error)))
        runs, text = _DAEMON_REPLY.unpack_from(self._gather(answer))
        if not runs:
            raise DaemonError(f"on rank 0, {os.fsdecode(text)}", -errno.ECONNREFUSED, 0)
        return bytes(text)

    def callback(self) -> "ctypes._CFunctionType":
        """Returns an epd_allgather_fn. An exception cannot cross C, so it is saved for `check`."""

        def allgather(_: int, mine: int, everyone: int, size: int) -> int:
            try:
                gathered = self._gather(ctypes.string_at(mine, size))
                ctypes.memmove(everyone, gathered, size * self.transport.world)
            except Exception as error:
                self._failure = error
                return errno.EIO
            return 0

        return Allgather(allgather)

    def check(self, status: int) -> None:
        """Ends a libepd call: rearms the barrier, and raises the callback's error or libepd's."""
        self._barrier_timeout = self._timeout
        failure, self._failure = self._failure, None
        if status and failure:
            raise failure
        check(status)

    def _gather(self, mine: bytes) -> bytes:
        self._next_poll = time.monotonic() + _GRACE_SECONDS
        self._gone = None
        self._watch()
        if self.transport.world == 1:
            return mine
        try:
            if self._barrier_timeout:
                self.transport.barrier(self._barrier_timeout, self._watch)
                self._barrier_timeout = None
            return self.transport.gather(mine, self._timeout, self._watch)
        except Error as error:
            if self.job and not self.is_cancelled and type(error) is Error:
                self._raise_if_peer_gone()
            raise

    def _watch(self) -> None:
        """Runs during every wait. Raises if cancelled, or if a peer has been gone for a while."""
        if self.is_cancelled:
            raise Error("the call was interrupted", -errno.EINTR)
        if self.job and time.monotonic() > self._next_poll:
            if self._gone:
                raise self._gone
            self._gone = self._find_gone_peer()
            self._next_poll = time.monotonic() + _GRACE_SECONDS

    def _raise_if_peer_gone(self) -> None:
        """Replaces the transport's error, which names an address at best, by one with the rank."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while not (gone := self._find_gone_peer()) and time.monotonic() < deadline:
            time.sleep(_GRACE_SECONDS / 100)
        if gone:
            raise gone

    def _find_gone_peer(self) -> Error | None:
        states = [peer_state(self.job, rank) for rank in range(self.transport.world)]
        for state in ("died", "failed", "left"):
            if state in states:
                rank = states.index(state)
                text = f"peer dead: rank {rank} has {state}, and this call needs every rank"
                return error_of(-errno.EHOSTDOWN, text, rank)
        return None
