"""Tensor parallelism's two products, each with its collective running beside it."""

import contextlib
import errno
import functools
from collections.abc import Iterator
from typing import Any

import torch

from ._base import checks, structs
from ._base.library import lib
from ._base.settings import MAX_BYTES
from ._runtime.communicator import arguments
from ._runtime.faults import Faults, raises_stop
from ._runtime.job_handle import Function
from ._runtime.operators import Gradient, Keyed, Operator, traceable
from ._runtime.streams import StreamOrder
from .errors import Error
from .job import Job

_MAX_BLOCKS = 128
_MAX_PIECES = 1024
_PIECE_ALIGNMENT = 64  # columns, which keeps GEMMs and transfers on their fast paths


@traceable
class Overlap(Keyed):
    """Collective. Takes `size` bytes of the job's heap, for what is gathered or to be scattered.

    `pieces` is how many parts a product is scattered in. `blocks` caps the SMs of a transfer.
    """

    def __init__(self, job: Job, size: int, *, pieces: int = 4, blocks: int | None = None) -> None:
        super().__init__()
        checks.instance("job", job, Job)
        size = checks.integer("size", size, 0, MAX_BYTES)
        blocks = 0 if blocks is None else checks.integer("blocks", blocks, 1, _MAX_BLOCKS)
        self.job = job
        self._job_handle = job._job_handle
        self._pieces = checks.integer("pieces", pieces, 1, _MAX_PIECES)
        self._order = StreamOrder(job.device)
        self._buffer = job._heap.allocate(size)
        options = structs.coll_options(0, 0, 0, 0, blocks, False)
        self._pointer = job._heap.with_room(
            lambda: job._job_handle.create(lib.epd_overlap_create, 0, options)
        )
        self._faults = Faults(job._job_handle.faults, "overlap", self._pointer)
        self._destroy = functools.partial(self._faults.close, lib.epd_overlap_destroy)
        job._heap.free_with(self, self._destroy, self._faults)

    def all_gather_matmul(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """Returns all ranks' x [rows, K], in order, times weight [K, N]: [ranks * rows, N]."""
        product: torch.Tensor = _ALL_GATHER_MATMUL(self, x, weight, self.job.world)
        return product

    def matmul_reduce_scatter(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """Sums x [ranks * rows, K] times weight [K, N] over the ranks. Returns our [rows, N]."""
        shard: torch.Tensor = _MATMUL_REDUCE_SCATTER(self, x, weight, self.job.world)
        return shard

    def close(self) -> None:
        """Frees the overlap at once. Before the job next allocates, all must close or drop it."""
        self._pointer = 0
        self._buffer = torch.empty(0)
        self._destroy()

    def _all_gather_matmul(self, x: torch.Tensor, weight: torch.Tensor, _: int) -> torch.Tensor:
        x, weight = checks.waited(x), checks.waited(weight)
        self._check(x, weight)
        self._check_room("the gathered x", self.job.world * x.numel(), x.dtype)
        return self._ring(x, weight)[0]

    def _matmul_reduce_scatter(self, x: torch.Tensor, weight: torch.Tensor, _: int) -> torch.Tensor:
        x, weight = checks.waited(x), checks.waited(weight)
        self._check(x, weight)
        if len(x) % self.job.world:
            raise ValueError(
                f"x has {len(x)} rows; it must have a multiple of the {self.job.world} ranks"
            )
        self._check_room("the product", len(x) * weight.shape[1], x.dtype)
        return self._pipeline(x, weight)

    def _check(self, x: torch.Tensor, weight: torch.Tensor) -> None:
        dtype = checks.dtype_of("x", x, structs.SUMMED_TYPES)
        shape = checks.shape_of("x", x, "rows", "K")
        checks.kind("x", x, dtype, shape, self.job.device)
        columns = checks.shape_of("weight", weight, "K", "N")[1]
        checks.kind("weight", weight, dtype, (shape[1], columns), self.job.device)

    def _check_open(self) -> None:
        if not self._pointer:
            raise Error("the overlap is closed", -errno.EINVAL)

    def _check_room(self, what: str, count: int, dtype: torch.dtype) -> None:
        self._check_open()
        if count * dtype.itemsize > len(self._buffer):
            raise ValueError(
                f"{what} has {count * dtype.itemsize} bytes; the overlap's size must be at least "
                f"that, and is {len(self._buffer)}"
            )

    def _in_buffer(self, dtype: torch.dtype, rows: int, columns: int, at: int = 0) -> torch.Tensor:
        start = at * dtype.itemsize
        return (
            self._buffer[start : start + rows * columns * dtype.itemsize]
            .view(dtype)
            .view(rows, columns)
        )

    @contextlib.contextmanager
    def _transfers(self) -> Iterator[None]:
        """Brackets a step's transfers. At its end the current stream waits for all of them."""
        self._check_open()
        stream = self._order.enter()
        with torch.autocast(self.job.device.type, enabled=False):
            try:
                yield
            except BaseException:
                with contextlib.suppress(Error):
                    self._job_handle.launch(lib.epd_overlap_end, self._pointer, stream)
                raise
        self._job_handle.launch(lib.epd_overlap_end, self._pointer, stream)
        self._faults.check()

    def _start(self, function: Function, argument: object) -> None:
        self._job_handle.launch(function, self._pointer, argument, self._order.enter())

    @raises_stop
    def _ring(self, shard: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Multiplies each rank's shard as the ring all-gather delivers it, starting with our own.

        Returns the product, and the gathered rows, which last until the buffer's next use.
        """
        shard, rank, world = shard.contiguous(), self.job.rank, self.job.world
        rows, columns = shard.shape
        product = shard.new_empty(world * rows, weight.shape[1])
        with self._transfers():
            gathered = self._in_buffer(shard.dtype, world * rows, columns)
            self._start(lib.epd_overlap_ring, _transfer_args(shard, gathered, shard.numel()))
            for chunk in range(world):
                first = (rank - chunk) % world * rows
                if chunk:
                    self._start(lib.epd_overlap_wait, chunk)
                part = gathered[first : first + rows] if chunk else shard
                torch.mm(part, weight, out=product[first : first + rows])
        return product, gathered

    @raises_stop
    def _pipeline(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """Multiplies by column pieces, and reduce-scatters each while the next is computed."""
        rows, columns = len(x) // self.job.world, weight.shape[1]
        shard = x.new_empty(rows, columns)
        width = -(-columns // (self._pieces * _PIECE_ALIGNMENT)) * _PIECE_ALIGNMENT or 1
        with self._transfers():
            for first in range(0, columns, width):
                part = weight[:, first : first + width]
                count = part.shape[1]
                piece = self._in_buffer(x.dtype, len(x), count, at=len(x) * first)
                torch.mm(x, part, out=piece)
                self._start(
                    lib.epd_overlap_reduce_scatter,
                    _transfer_args(
                        piece, shard[:, first:], rows * count, row_count=count, row_stride=columns
                    ),
                )
        return shard

    @raises_stop
    def _ring_backward(
        self, x: torch.Tensor, weight: torch.Tensor, grad: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """x is gathered again beside one GEMM, and its gradient is scattered beside the other."""
        x = checks.waited(x).contiguous()
        gathered, grad_x = x.new_empty(len(grad), x.shape[1]), torch.empty_like(x)
        with self._transfers():
            partial = self._in_buffer(x.dtype, *gathered.shape)
            self._start(lib.epd_overlap_allgather, _transfer_args(x, gathered, x.numel()))
            torch.mm(grad, weight.t(), out=partial)
            self._start(lib.epd_overlap_reduce_scatter, _transfer_args(partial, grad_x, x.numel()))
            self._start(lib.epd_overlap_wait, 0)
            return grad_x, gathered.t() @ grad

    @raises_stop
    def _pipeline_backward(
        self, x: torch.Tensor, weight: torch.Tensor, grad: torch.Tensor, of_weight: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The weight's gradient is empty, unless `of_weight` is set."""
        grad_x, gathered = self._ring(checks.waited(grad), weight.t())
        if not of_weight:
            return grad_x, weight.new_empty(0)
        return grad_x, torch.mm(x.t(), gathered, out=x.new_empty(weight.shape))


def _transfer_args(send: torch.Tensor, recv: torch.Tensor, count: int, **rows: Any) -> bytes:
    return arguments(send.data_ptr(), recv.data_ptr(), send.dtype, count, **rows)


# ---- Operators ----


def _product(x: torch.Tensor, weight: torch.Tensor, times: int, over: int) -> torch.Tensor:
    rows = checks.shape_of("x", x, "rows", "K")[0]
    return x.new_empty(rows * times // over, checks.shape_of("weight", weight, "K", "N")[1])


def _gradients(
    x: torch.Tensor, weight: torch.Tensor, _: torch.Tensor, of_weight: bool = True
) -> tuple[torch.Tensor, torch.Tensor]:
    return x.new_empty(x.shape), x.new_empty(weight.shape if of_weight else 0)


def _save(ctx: Any, inputs: tuple[Any, ...], _: object) -> None:
    ctx.save_for_backward(*inputs[:2])


def _all_gather_matmul_backward(ctx: Any, grad: torch.Tensor) -> Any:
    return _ALL_GATHER_MATMUL_BACKWARD(ctx.owner, *ctx.saved_tensors, grad)


def _matmul_reduce_scatter_backward(ctx: Any, grad: torch.Tensor) -> Any:
    of_weight = ctx.needs_input_grad[2]
    grads = _MATMUL_REDUCE_SCATTER_BACKWARD(ctx.owner, *ctx.saved_tensors, grad, of_weight)
    return grads if of_weight else grads[:1]


_ALL_GATHER_MATMUL = Operator(
    "all_gather_matmul(str overlap, Tensor x, Tensor weight, int ranks) -> Tensor",
    Overlap._all_gather_matmul,
    lambda x, weight, ranks: _product(x, weight, ranks, 1),
    Gradient(_save, _all_gather_matmul_backward),
)
_MATMUL_REDUCE_SCATTER = Operator(
    "matmul_reduce_scatter(str overlap, Tensor x, Tensor weight, int ranks) -> Tensor",
    Overlap._matmul_reduce_scatter,
    lambda x, weight, ranks: _product(x, weight, 1, ranks),
    Gradient(_save, _matmul_reduce_scatter_backward),
)
_ALL_GATHER_MATMUL_BACKWARD = Operator(
    "all_gather_matmul_backward(str overlap, Tensor x, Tensor weight, Tensor grad) "
    "-> (Tensor, Tensor)",
    Overlap._ring_backward,
    _gradients,
)
_MATMUL_REDUCE_SCATTER_BACKWARD = Operator(
    "matmul_reduce_scatter_backward(str overlap, Tensor x, Tensor weight, Tensor grad, "
    "bool of_weight) -> (Tensor, Tensor)",
    Overlap._pipeline_backward,
    _gradients,
)
