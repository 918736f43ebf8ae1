"""Loads libepd with ctypes, and declares its functions.

ctypes releases the GIL around each call.
"""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int, c_uint32, c_uint64, c_void_p

from _epd_programs import prefix

from ..errors import error_of

Allgather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, ctypes.c_size_t)

_HANDLE = _STREAM = _ADDRESS = c_void_p
_STRUCT = c_char_p  # packed by structs.py
_NEW = POINTER(c_void_p)
_U64_OUT = POINTER(c_uint64)
_ENQUEUE: list[type] = [_HANDLE, _STRUCT, _STREAM]

_ARGUMENTS: dict[str, list[type]] = {
    "epd_version": [],
    "epd_last_error": [],
    "epd_kernels_keep": [],
    "epd_variable": [c_char_p],
    "epd_timeout_from_environment": [_U64_OUT],
    "epd_arrival_open": [c_char_p, c_int, c_int, _NEW],
    "epd_arrival_close": [_HANDLE],
    "epd_join": [_STRUCT, _NEW],
    "epd_leave": [_HANDLE],
    "epd_interrupt": [_HANDLE],
    "epd_multiprocessors": [_HANDLE],
    "epd_peer_path": [_HANDLE, c_int],
    "epd_peer_state": [_HANDLE, c_int, POINTER(c_int)],
    "epd_allgather": [_HANDLE, c_char_p, _ADDRESS, c_uint64],
    "epd_alloc": [_HANDLE, c_uint64, _NEW],
    "epd_free": [_HANDLE, _ADDRESS],
    "epd_region_alloc": [_HANDLE, c_uint64, c_int, _NEW],
    "epd_region_pointer": [_HANDLE],
    "epd_fault_get": [_HANDLE, _ADDRESS],
    "epd_job_on_fault": [_HANDLE],
    **{f"epd_{kind}_fault_get": [_HANDLE, _ADDRESS] for kind in ("moe", "coll", "overlap")},
    **{f"epd_{kind}_fault_clear": [_HANDLE] for kind in ("moe", "coll", "overlap")},
    "epd_coll_create": [_HANDLE, _STRUCT, _NEW],
    "epd_coll_alltoall": _ENQUEUE,
    "epd_coll_alltoallv": _ENQUEUE,
    "epd_coll_allgather": _ENQUEUE,
    "epd_coll_reduce_scatter": _ENQUEUE,
    "epd_coll_allreduce": _ENQUEUE,
    "epd_overlap_create": [_HANDLE, c_uint64, _STRUCT, _NEW],
    "epd_coll_destroy": [_HANDLE],
    "epd_overlap_destroy": [_HANDLE],
    "epd_overlap_ring": _ENQUEUE,
    "epd_overlap_allgather": _ENQUEUE,
    "epd_overlap_reduce_scatter": _ENQUEUE,
    "epd_overlap_wait": [_HANDLE, c_uint32, _STREAM],
    "epd_overlap_end": [_HANDLE, _STREAM],
    "epd_moe_ll_bytes": [_STRUCT, c_uint32, c_bool, _U64_OUT],
    "epd_moe_ht_bytes": [_STRUCT, c_uint32, c_uint32, c_uint32, c_bool, _U64_OUT],
    "epd_moe_heap_bytes": [_STRUCT, c_uint32, _U64_OUT],
    "epd_moe_ll_handle_bytes": [_STRUCT, c_uint32, _U64_OUT],
    "epd_moe_ll_handle_choices": [_STRUCT, c_uint32, _U64_OUT],
    "epd_moe_ht_plan_bytes": [c_uint32, c_uint32, _U64_OUT],
    "epd_moe_ll_bytes_for": [_STRUCT, _STRUCT, c_uint32, c_uint32, c_bool, _U64_OUT],
    "epd_moe_ht_bytes_for": [_STRUCT, _STRUCT, c_uint32, c_uint32, c_bool, _U64_OUT],
    "epd_moe_ht_plan_bytes_for": [_STRUCT, c_uint32, _U64_OUT],
    "epd_moe_ll_most_rows": [_STRUCT, c_uint32, c_int, c_uint32, POINTER(c_uint32)],
    "epd_moe_in_place_rows": [_HANDLE],
    "epd_moe_in_place_acquire": [_HANDLE, _STREAM],
    "epd_moe_default_blocks": [_HANDLE],
    "epd_moe_create": [_HANDLE, _STRUCT, _NEW],
    "epd_moe_destroy": [_HANDLE],
    "epd_moe_fp8_is_fnuz": [_HANDLE],
    "epd_moe_nodes": [_HANDLE],
    "epd_moe_mask_set": [_HANDLE, c_int, c_bool, _STREAM],
    "epd_moe_mask_clear": [_HANDLE, _STREAM],
    "epd_moe_mask_get": [_HANDLE, _ADDRESS, _STREAM],
    "epd_moe_mask_history": [_HANDLE, _ADDRESS],
    "epd_moe_ll_dispatch": [_HANDLE, _STRUCT, _U64_OUT, _STREAM],
    "epd_moe_ll_combine": [_HANDLE, _STRUCT, _U64_OUT, _STREAM],
    "epd_moe_ll_receive": [_HANDLE, c_uint64, _STREAM],
    "epd_moe_layout": _ENQUEUE,
    "epd_moe_ht_plan": _ENQUEUE,
    "epd_moe_ht_counts": [_HANDLE, POINTER(c_uint32), _ADDRESS, _STREAM],
    "epd_moe_ht_dispatch": _ENQUEUE,
    "epd_moe_ht_combine": _ENQUEUE,
}

# Functions that are not listed here return an int.
_RESULTS: dict[str, type | None] = {
    "epd_version": c_char_p,
    "epd_last_error": c_char_p,
    "epd_variable": c_char_p,
    "epd_arrival_close": None,
    "epd_interrupt": None,
    "epd_kernels_keep": None,
    "epd_peer_path": c_char_p,
    "epd_region_pointer": c_void_p,
    "epd_moe_in_place_rows": c_void_p,
    "epd_moe_fp8_is_fnuz": c_bool,
}


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(prefix() / "lib/libepd.so.0"))
        for name, arguments in _ARGUMENTS.items():
            function = getattr(library, name)
            function.argtypes = arguments
            function.restype = _RESULTS.get(name, c_int)
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"libepd cannot be used: {error}; install epd with pip, or set EPD_PREFIX to a build "
            "of the same version"
        ) from None
    return library


lib = _load()
lib.epd_kernels_keep()  # torch never lets go of a GPU's context
libc = ctypes.CDLL(None)
# For the check that follows every call. That never waits, so it keeps the GIL, and it converts no
# arguments.
lib_with_gil = ctypes.PyDLL(lib._name)


def version() -> str:
    return str(lib.epd_version().decode())


def last_error() -> str:
    return str(lib.epd_last_error().decode(errors="backslashreplace"))


def check(status: int) -> None:
    """Raises the error for a status. Must run on the calling thread, which holds the error text."""
    if status:
        raise error_of(status, last_error())


def size_from(function: "ctypes._NamedFuncPointer", *arguments: object) -> int:
    """Calls a function whose last argument receives a number of bytes, and returns that number."""
    size = c_uint64()
    check(function(*arguments, size))
    return size.value
