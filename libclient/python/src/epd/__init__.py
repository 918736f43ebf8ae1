"""Collectives, overlap and MoE dispatch for PyTorch, on epd. docs/python.md is the manual.

The public modules are thin layers over four private packages. Each of those imports only the ones
to its right, and `errors`: _moe > _runtime > _bootstrap > _base.
A fifth, `_backend`, is built on the public modules.
"""

from _epd_backend import register as _register_backend

from ._base.library import version as _version
from .collectives import (
    Work,
    all_gather_into_tensor,
    all_reduce,
    all_to_all_single,
    reduce_scatter_tensor,
)
from .errors import ArgumentError, DaemonError, DeadlineError, Error, MismatchError, PeerDeadError
from .job import Job
from .moe import Dispatched, MoE
from .overlap import Overlap

__version__ = _version()
_register_backend()

__all__ = [
    "ArgumentError",
    "DaemonError",
    "DeadlineError",
    "Dispatched",
    "Error",
    "Job",
    "MismatchError",
    "MoE",
    "Overlap",
    "PeerDeadError",
    "Work",
    "all_gather_into_tensor",
    "all_reduce",
    "all_to_all_single",
    "reduce_scatter_tensor",
]
