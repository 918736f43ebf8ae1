from . import cco, communicator
from .cco import GDA_CONNECTION_NONE, DevCommRequirements
from .communicator import (
    CCODevCommRequirements,
    Communicator,
    DevCommHandle,
    UniqueId,
    get_unique_id,
)

__all__ = [
    "GDA_CONNECTION_NONE",
    "CCODevCommRequirements",
    "Communicator",
    "DevCommHandle",
    "DevCommRequirements",
    "UniqueId",
    "cco",
    "communicator",
    "get_unique_id",
]
