"""One rank of one job: joining, calling into libepd, and leaving, whether asked to or not.

A handle is open, then perhaps interrupted, then closed, and at last it leaves. Closing and leaving
are separate because epd_leave frees the heap, which tensors may still point into. A job that has
not left when the process exits leaves in an exit handler.
"""

import atexit
import contextlib
import ctypes
import errno
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .._base import settings, structs
from .._base.interruptible import interruptibly, poll
from .._base.library import check, lib, libc
from .._bootstrap import private_daemon
from .._bootstrap.handshake import Handshake
from .._bootstrap.transports import Transport
from ..errors import Error
from . import exit_status, fault_log, sigint
from .faults import JobFaults
from .streams import Stream, is_capturing

_QUEUE_DEPTH = 1024
_DRAIN_SECONDS = 5.0  # that kernels may go on waiting, at exit or after an exception
_SIGINT_SECONDS = 2.0  # that kernels may go on waiting after Ctrl-C

Function = Callable[..., int]


class JobHandle:
    """Owns a struct epd_job. Leaves once it is closed and no tensor points into its memory."""

    def __init__(
        self,
        transport: Transport,
        device: torch.device,
        heap_size: int,
        *,
        name: str | None = None,
        path: str | None = None,
        timeout: float | None = None,
        on_fault: str | None = None,
    ) -> None:
        settings.check_timeout(timeout)
        self._on_fault = settings.encode_on_fault(on_fault)
        self.rank, self.world, self.device = transport.rank, transport.world, device
        self.pointer = 0
        self._c_pointer = ctypes.c_void_p()  # `pointer`, in the form that ctypes passes fastest
        self.is_on_one_node = False
        self._pid = os.getpid()
        self.given_timeout = timeout or settings.timeout_of_environment()
        self.timeout = self.given_timeout or transport.timeout
        self._handshake = Handshake(transport, self.timeout)
        if timeout is None and not settings.variable("EPD_TIMEOUT"):
            timeout = self.timeout
        self._callback = self._handshake.callback()
        self._daemon_ref: int | None = None
        self._why_ended: str | None = None
        self._is_closed = False
        # Counts of the calls under way and of the references to the job's memory. They are lists
        # because one append or pop is atomic, and needs no lock.
        self._calls: list[None] = []
        self._refs: list[None] = []
        self._leave_lock = threading.Lock()
        self._pointer_lock = threading.RLock()  # keeps the pointer valid for threads outside a call
        self.faults = JobFaults(self, self._c_pointer, self._pointer_lock)
        self.is_on_cpu = device.type == "cpu"
        name = settings.variable("EPD_JOB") if name is None else name
        names = settings.encode("name", name), settings.encode("path", path)
        for postponed in list(_job_handles):
            postponed._leave_if_unused()
        try:
            interruptibly(
                lambda: self._join(heap_size, *names, timeout), self.interrupt, may_abandon=True
            )
        except BaseException:
            self.drop()
            raise
        if device.type == "cuda":
            sigint.watch(_unblock_gpus)
            fault_log.watch(_poll_all_faults)
        exit_status.watch_forked_worker(_leave_all_at_exit)
        # A lone rank waits for nothing, unless it reaches itself through the daemon.
        self._kernels_block = device.type == "cpu" and (
            self.world > 1 or self.path_to(0) != "store"
        )

    def _join(
        self, heap_size: int, name: bytes | None, path: bytes | None, timeout: float | None
    ) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        name, socket, self.is_on_one_node = self._handshake.exchange_hello(name)
        platform = b"cpu" if self.device.type == "cpu" else b"hip" if torch.version.hip else b"cuda"
        # An empty list of peers: libepd makes the QPs that each buffer and communicator needs.
        no_peers = ctypes.c_int()
        contexts = structs.contexts_options(
            _QUEUE_DEPTH, 0, 0, 0, ctypes.addressof(no_peers), False, True
        )
        options = structs.join_options(
            *map(_address_of, (name, socket, platform, path)),
            self.rank,
            self.world,
            self.device.index or 0,
            0,
            heap_size,
            max(1, round(timeout * 1e9)) if timeout else 0,
            _address_of(self._callback),
            0,
            _address_of(contexts),
            0,
            0,
            self._on_fault,
            0,
        )
        daemon_ref = private_daemon.acquire_ref(socket) if socket else None
        try:
            self._handshake.check(lib.epd_join(options, self._c_pointer))
        except BaseException:
            _release_daemon(daemon_ref)
            raise
        self._daemon_ref = daemon_ref
        self.pointer = self._handshake.job = self._c_pointer.value or 0
        _job_handles.add(self)

    def path_to(self, peer: int) -> str:
        self.check_open()
        return str(lib.epd_peer_path(self.pointer, peer).decode())

    def has_ended(self) -> bool:
        return self._why_ended is not None

    def is_inherited(self) -> bool:
        """Whether this is a forked child, which must not use or end its parent's job."""
        return self._pid != os.getpid()

    def check_open(self) -> None:
        if self._why_ended:
            raise Error(self._why_ended, -errno.EINVAL)

    def call(self, function: Function, *arguments: object) -> None:
        """Makes an interruptible host call, which may wait for the daemon or the other ranks."""
        self.check_open()
        self.raise_stop()
        interruptibly(
            lambda: self._call_on_worker(function, arguments), self.interrupt, may_abandon=True
        )

    def create(self, function: Function, *arguments: object) -> int:
        """Like `call`, for a function that takes the job first and returns a pointer last."""
        made = ctypes.c_void_p()
        self.call(function, self.pointer, *arguments, made)
        return made.value or 0

    def _call_on_worker(self, function: Function, arguments: tuple[object, ...]) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        self._calls.append(None)
        try:
            self.check_open()
            self._handshake.check(function(*arguments))
        finally:
            self._calls.pop()

    def launch(self, function: Function, *arguments: object) -> None:
        """Makes a call that launches kernels.

        On the CPU they run at once and may wait for peers, so the main thread hands the call to a
        worker, and stays able to take Ctrl-C.
        """
        if self._kernels_block and threading.current_thread() is threading.main_thread():
            interruptibly(
                lambda: self.launch(function, *arguments), self.interrupt, may_abandon=False
            )
            return
        self._calls.append(None)
        try:
            if self._why_ended:
                self.check_open()
            status = function(*arguments)
        finally:
            self._calls.pop()
        if status:
            check(status)
        if self.is_on_cpu:  # on a GPU a thread logs them
            self.faults.log_masks()

    def raise_stop(self) -> None:
        """Raises the fault that has stopped the GPU, if any.

        For when torch or libepd has failed.
        """
        if self.faults.find_stop():
            self.check_open()
            self.faults.raise_stop()

    def is_capturing(self) -> bool:
        try:
            return is_capturing(self.device)
        except RuntimeError:
            if self.faults.find_stop():
                return False
            raise

    def wait_for_stream(self, stream: Stream | None) -> None:
        """Polls on the calling thread, since handing over to a worker would idle the GPU longer."""
        if stream is None:
            return
        try:
            poll(stream.query)
        except BaseException as error:
            if isinstance(error, RuntimeError):
                self.raise_stop()
            self.interrupt()
            raise

    def wait_for_device(self, cancel_after: float = float("inf"), is_final: bool = False) -> None:
        """Waits for all streams, since graphs replay calls on their own. A stop ends the wait.

        After `cancel_after` seconds this job is interrupted, or with `is_final` every job on the
        device.
        """
        if self.device.type == "cuda":
            interruptibly(
                self._synchronize,
                self._interrupt_all_on_device if is_final else self.interrupt,
                may_abandon=True,
                cancel_after=cancel_after,
            )

    def _synchronize(self) -> None:
        try:
            torch.cuda.synchronize(self.device)
        except RuntimeError:
            if not self.faults.find_stop():
                raise

    def synchronize(self) -> None:
        self.check_open()
        if self.is_inherited():
            check(lib.epd_fault_get(self.pointer, None))
        self.wait_for_device()
        self.faults.raise_any()

    def interrupt(self) -> None:
        """Ends the job's waits, on the host and in kernels. The job can then only be closed."""
        self._why_ended = self._why_ended or "the job was interrupted; close it, and join another"
        self._handshake.is_cancelled = True
        with self._pointer_lock:
            lib.epd_interrupt(self._c_pointer)

    def _interrupt_all_on_device(self) -> None:
        """Interrupts every job there, since nothing tells whose kernel holds the device up."""
        for each in list(_job_handles):
            if each.device == self.device:
                each.interrupt()

    def add_ref(self, holder: object) -> None:
        """Keeps the job from leaving, and so its memory valid, while `holder` lives."""
        self._refs.append(None)
        _after(holder, self._drop_ref)

    def _drop_ref(self) -> None:
        self._refs.pop()
        if self._is_closed:
            self.drop()

    def close_with(self, owner: object) -> None:
        """Drops the job when `owner` is garbage-collected."""
        _after(owner, self.drop)

    def close(self) -> None:
        """Raises a fault that has not been raised yet, or a loss of what was still to be sent."""
        if self._is_closed or self.is_inherited():
            return
        if self.is_capturing():
            raise Error("a job cannot be closed while a graph is captured", -errno.EINVAL)
        try:
            if not self._why_ended:
                self.synchronize()
        finally:
            self._end()
            status = self._leave_if_unused()
        if not self.faults.find_stop():  # a stop that is found here was caused by an interruption
            check(status)

    def drop(self) -> None:
        """Closes without raising, for callers that could not pass an error on."""
        self._end()
        self._leave_if_unused()

    def abort(self, error: BaseException | None) -> None:
        """Drops the job after an exception.

        The wait for the device is bounded, since the peers may never join the enqueued calls.
        """
        if not self.is_inherited() and not self.is_capturing():
            self.wait_for_device(_DRAIN_SECONDS)
            if isinstance(error, Error) and not self._why_ended:
                # The program knows that the job has failed, which it may have in other calls too.
                with contextlib.suppress(Error):
                    self.faults.raise_any()
        self.drop()

    def _end(self) -> None:
        self._why_ended = "the job is closed"
        self._is_closed = True

    def _leave_if_unused(self) -> int:
        """Returns epd_leave's status. If the job cannot leave yet, joins and the exit retry."""
        if not self._is_closed or self._refs or self._calls or self.is_inherited():
            return 0
        if not self.pointer or self.is_capturing() or not self._leave_lock.acquire(False):
            return 0
        self.wait_for_device()
        self.faults.report_unraised()
        with self._pointer_lock:
            self.faults.forget()
            pointer, self.pointer, self._c_pointer.value = self.pointer, 0, None
        _job_handles.discard(self)
        status: int = lib.epd_leave(pointer)
        _release_daemon(self._daemon_ref)
        return status

    def leave_at_exit(self) -> None:
        if self.is_inherited() or not self._leave_lock.acquire(False):
            return
        if self._calls:  # a daemon thread is still inside libepd
            self.interrupt()
            self.faults.report_unraised()
            return
        self.wait_for_device(_DRAIN_SECONDS, is_final=True)
        self.faults.report_unraised()
        # libc calls epd_leave after Python has ended, since until then tensors in the heap can be
        # used.
        at_exit = libc["__cxa_atexit"]
        at_exit(lib.epd_leave, ctypes.c_void_p(self.pointer), None)


def _after(owner: object, action: Callable[[], None]) -> None:
    """Runs `action` when `owner` is collected, but not at exit, which `_at_exit` handles."""
    finalizer: Any = weakref.finalize(owner, action)
    finalizer.atexit = False


def _address_of(thing: Any) -> int:
    return ctypes.cast(thing, ctypes.c_void_p).value or 0


def _release_daemon(daemon_ref: int | None) -> None:
    if daemon_ref is not None:
        os.close(daemon_ref)


# Every job that has joined and not left.
_job_handles: set[JobHandle] = set()


def _own_job_handles() -> list[JobHandle]:
    return [each for each in list(_job_handles) if not each.is_inherited()]


def _poll_all_faults() -> list[str]:
    on_gpus = [each.faults for each in _own_job_handles() if not each.is_on_cpu]
    for faults in on_gpus:
        faults.log_masks()
    return [text for faults in on_gpus for text in faults.unraised()]


def _leave_all_at_exit() -> None:
    for job_handle in _own_job_handles():
        job_handle.leave_at_exit()


def _unblock_gpus() -> None:
    """After Ctrl-C: ends kernels that still wait, so that torch's own wait returns."""
    for job_handle in list(_job_handles):
        job_handle.wait_for_device(_SIGINT_SECONDS, is_final=True)


@atexit.register
def _at_exit() -> None:
    try:
        _leave_all_at_exit()
    finally:
        exit_status.apply()
