"""Wrong data, for checks to find."""

import contextlib
import os
from pathlib import Path


def spoil_heaps(daemon, offset=0):
    """Overwrites a word of each, through the fds that the test's own daemon holds."""
    for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        # An fd can close, and its number be taken again, so the name is checked once it is held.
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            held = os.open(link, os.O_PATH)
            stack.callback(os.close, held)
            path = f"/proc/self/fd/{held}"
            if "memfd:epd-heap" in os.readlink(path):
                with open(path, "r+b", buffering=0) as heap:
                    heap.seek(offset)
                    heap.write(b"garbage!")
