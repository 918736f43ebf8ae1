"""Registers the torch.distributed backend "epd".

torch calls `register` as an entry point, in every program that imports it. So this module loads
neither the package nor libepd until a group is made.
"""

from typing import Any

NAME = "epd"


def _create(options: Any, nccl_options: object) -> object:
    from epd._backend.group import EpdProcessGroup

    return EpdProcessGroup(options, nccl_options)


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
