"""Where epd's programs and libraries lie. Outside the package, which is slow to import."""

import os
import signal
import sys
from pathlib import Path


def prefix() -> Path:
    """The wheel's own, unless EPD_PREFIX names a build or an installed tree."""
    return Path(os.environ.get("EPD_PREFIX") or Path(__file__).parent / "epd/prefix").resolve()


def _become(name: str) -> None:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = prefix() / "bin" / name
    try:
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: cannot run {program}: {error.strerror}")


def epd() -> None:
    _become("epd")


def epctl() -> None:
    _become("epctl")


def epbench() -> None:
    _become("epbench")
