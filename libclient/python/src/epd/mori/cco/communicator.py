"""The communicator that names the second op's ranks. It has no memory and no windows.

Its ranks meet in the store of torch's default process group, under keys that start with the unique
id. So it opens no port, and a real MORI's id serves as well as one from here.
"""

import dataclasses
import functools
import hashlib
import secrets
from types import ModuleType
from typing import Any

from ..._base import checks
from ..._base.settings import MAX_BYTES
from ..._bootstrap.store_transport import StoreTransport
from ..._moe.buffer import MAX_RANKS
from .cco import GDA_CONNECTION_NONE, DevCommRequirements

_ID_BYTES = 128


@dataclasses.dataclass(frozen=True)
class UniqueId:
    _bytes: bytes = dataclasses.field(repr=False)

    def __bytes__(self) -> bytes:
        return self._bytes

    @staticmethod
    def from_bytes(b: bytes | bytearray | memoryview) -> "UniqueId":
        return UniqueId(bytes(b))


def get_unique_id() -> UniqueId:
    return UniqueId(secrets.token_bytes(_ID_BYTES))


class CCODevCommRequirements(DevCommRequirements):
    __slots__ = ()


class DevCommHandle:
    def __init__(
        self, comm: "Communicator", requirements: DevCommRequirements | None = None
    ) -> None:
        if requirements is not None and requirements.gda_connection_type != GDA_CONNECTION_NONE:
            raise NotImplementedError(
                f"gda_connection_type is {requirements.gda_connection_type}; without a real MORI "
                "it must be GDA_CONNECTION_NONE"
            )
        # Callers read the LSA team to learn which ranks the op reaches with all its options. On epd
        # that is every rank, on any node.
        self.rank = self.lsa_rank = comm.rank
        self.world_size = self.lsa_size = comm.nranks

    def close(self) -> None:
        """There is nothing to free."""


class Communicator:
    get_unique_id = staticmethod(get_unique_id)

    def __init__(self, nranks: int, rank: int, unique_id: UniqueId) -> None:
        self.nranks = checks.integer("nranks", nranks, 1, MAX_RANKS)
        self.rank = checks.integer("rank", rank, 0, nranks - 1)
        checks.instance("unique_id", unique_id, UniqueId)
        self._epd_id = unique_id
        self.is_valid = True

    @classmethod
    def init(
        cls, nranks: int, rank: int, unique_id: UniqueId, per_rank_vmm: int = 0
    ) -> "Communicator":
        """Collective. `per_rank_vmm` reserves addresses for windows, and so is only checked."""
        checks.integer("per_rank_vmm", per_rank_vmm, 0, MAX_BYTES)
        comm = cls(nranks, rank, unique_id)
        comm.barrier()
        return comm

    def create_dev_comm(self, requirements: DevCommRequirements | None = None) -> DevCommHandle:
        return DevCommHandle(self, requirements)

    def barrier(self) -> None:
        transport = transport_of(self)
        transport.gather(b"", transport.timeout, lambda: None)

    def destroy(self) -> None:
        self.is_valid = False

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()


def transport_of(comm: Any) -> StoreTransport:
    """`comm` is this module's, or a real MORI's that `observe` has seen made."""
    if not hasattr(comm, "_epd_id"):
        raise TypeError(
            f"comm is of type {type(comm).__name__}; it must come from mori.cco.Communicator.init"
        )
    if not comm.is_valid:
        raise RuntimeError("the communicator is destroyed")
    if not hasattr(comm, "_epd_transport"):
        name = hashlib.sha256(bytes(comm._epd_id)).hexdigest()
        comm._epd_transport = StoreTransport(name, comm.rank, comm.nranks)
    transport: StoreTransport = comm._epd_transport
    return transport


def observe(real: ModuleType) -> None:
    """Makes the real mori.cco.communicator keep each communicator's id, which it would drop."""
    real_init = real.Communicator.init.__func__

    @functools.wraps(real_init)
    def init(cls: type, nranks: int, rank: int, unique_id: Any, *args: Any, **kwargs: Any) -> Any:
        comm = real_init(cls, nranks, rank, unique_id, *args, **kwargs)
        is_wrapped = isinstance(unique_id, real.UniqueId)
        comm._epd_id = unique_id if is_wrapped else real.UniqueId(unique_id)
        return comm

    real.Communicator.init = classmethod(init)
