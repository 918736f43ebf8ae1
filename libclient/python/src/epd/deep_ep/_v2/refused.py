"""V2's names that are not dispatch or combine. They can be imported, and raise when called."""

from collections.abc import Callable
from typing import NoReturn

PIPELINE = "sends between pipeline stages"
ENGRAM = "Engram tables"
ALL_GATHER = "collectives in sessions (epd.Job has collectives)"
BALANCING = "copies of experts for load balancing"
RESIZING = "a change of size in place (a handle works on a new buffer too)"
_NCCL = "NCCL communicators"


def refusal(name: str, feature: str) -> NotImplementedError:
    return NotImplementedError(f"{name} is for {feature}, which epd's deep_ep does not have")


def _refusing(name: str, feature: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise refusal(name, feature)

    return refuse


class Method:
    """A method, static or not, that is refused under the name that its class gives it."""

    def __init__(self, feature: str) -> None:
        self._feature = feature

    def __set_name__(self, owner: type, name: str) -> None:
        self._refuse = _refusing(f"{owner.__name__}.{name}", self._feature)

    def __get__(self, *_: object) -> Callable[..., NoReturn]:
        return self._refuse


class _Class:
    """A class that cannot be built. It is a real one, for annotations and isinstance."""

    _feature: str

    def __init__(self, *_: object, **__: object) -> None:
        raise refusal(type(self).__name__, self._feature)


class PPBuffer(_Class):
    _feature = PIPELINE


class EngramBuffer(_Class):
    _feature = ENGRAM
    get_storage_size_hint = Method(ENGRAM)
    get_theoretical_config = Method(ENGRAM)


class BucketBuffer(_Class):
    _feature = ALL_GATHER


class BucketSession(_Class):
    _feature = ALL_GATHER


class BufferAllocator(_Class):
    _feature = f"the memory of a BucketBuffer, or of {BALANCING}"


class NCCLCommHandle(_Class):
    _feature = _NCCL


create_nccl_comm_handle = _refusing("create_nccl_comm_handle", _NCCL)
get_nccl_comm_handle = _refusing("get_nccl_comm_handle", _NCCL)
