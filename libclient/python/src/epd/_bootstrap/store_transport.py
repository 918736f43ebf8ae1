"""A transport for ranks that share only a name: an all-gather in the default group's store.

For all-gather number n, each rank sets the key n/RANK, and polls until all ranks' keys are there.
"""

import errno
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from .._base import settings
from .._base.interruptible import Stopwatch, poll
from ..errors import DeadlineError
from .transports import Transport


class StoreTransport(Transport):
    def __init__(self, name: str, rank: int, world: int) -> None:
        if not dist.is_initialized():
            raise RuntimeError(
                "these ranks meet in the store of torch's default process group; call "
                "init_process_group first, with a group that has all of them"
            )
        store: Any = dist.distributed_c10d._get_default_store()
        # The last all-gather's keys stay in the store, so each use of a name has its own prefix.
        use = store.add(f"epd/{name}/uses/{rank}", 1)
        self._store: Any = PrefixStore(f"epd/{name}/{use}", store)
        self._number = 0
        self.rank, self.world = rank, world
        self.timeout = settings.timeout_of_environment() or min(
            store.timeout.total_seconds(), settings.MAX_TIMEOUT
        )

    def gather(self, mine: bytes, timeout: float, watch: Callable[[], None]) -> bytes:
        store, waited = self._store, Stopwatch()
        keys = [f"{self._number}/{rank}" for rank in range(self.world)]
        store.set(keys[self.rank], mine)

        def have_all_come() -> bool:
            if store.check(keys):
                return True
            watch()
            if waited.read() < timeout:
                return False
            for rank, key in enumerate(keys):
                if not store.check([key]):
                    raise DeadlineError(
                        f"rank {rank} has not come to this call within {timeout:g} s, and may be "
                        "dead; make the call on every rank, or raise EPD_TIMEOUT",
                        -errno.ETIMEDOUT,
                        rank,
                    )
            return True

        poll(have_all_come)
        everyone = b"".join(store.multi_get(keys))
        # Each rank set its key after it had read the previous all-gather, so those keys can go.
        store.delete_key(f"{self._number - 1}/{self.rank}")
        self._number += 1
        return everyone
