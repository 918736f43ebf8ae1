"""MORI's dispatch and combine on epd. docs/mori.md says where the two differ.

The public modules have the names of MORI's. Where a real MORI is installed, the import name `mori`
takes only the two modules of `ops` from here, and `shmem` and `cco` stay the real ones.
"""

from . import cco, ops, shmem

__version__ = "1.2.4"  # the release of MORI whose API this follows

__all__ = ["cco", "ops", "shmem"]
