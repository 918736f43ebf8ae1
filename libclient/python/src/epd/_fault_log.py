"""Logs the faults that nobody raises, as in a program that only replays graphs."""

import logging
import os
import threading
import time
from collections.abc import Callable

_PERIOD_SECONDS = 1.0
_logged_by: int | None = None


def log(text: str) -> None:
    logging.getLogger("epd").error("epd: %s; the results of that call are undefined", text)


def start(find_faults: Callable[[], set[str]]) -> None:
    global _logged_by
    if _logged_by != os.getpid():
        _logged_by = os.getpid()
        threading.Thread(target=_watch, args=[find_faults], name="epd-faults", daemon=True).start()


def _watch(find_faults: Callable[[], set[str]]) -> None:
    seen: set[str] = set()
    logged: set[str] = set()
    while True:
        time.sleep(_PERIOD_SECONDS)
        faults = find_faults()
        for text in (faults & seen) - logged:
            log(text)
        seen, logged = faults, faults & seen
