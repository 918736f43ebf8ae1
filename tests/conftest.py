"""Chooses the tests of a run, and gives them a build and a daemon. Each folder is a suite."""

import os
import re
import signal
import tempfile
from pathlib import Path

import pytest

import support.site.sitecustomize  # noqa: F401
from support.rig import Daemon, Prefix

TESTS = Path(__file__).parent
SANITIZED_BUILDS = ["asan", "tsan"]
# Each shares a costly fixture, and so stays on one worker. They are long, so they start first.
GROUPS = [
    "guest",
    "ordering/test_disassembly.py",
    "python/test_installed.py",
]

# These cost most for what they add, and so belong to `make test-long`, with their sanitizers.
COSTLY = re.compile(
    r"guest/test_(failures|links|two_guests)\.py"
    r"|device/.*(test_floods_past_the_16_bit_wrap\[2]|test_wide_waves_under_sanitizers.*tsan)"
    r"|epbench/.*\[.*[at]san"
    r"|python/.*test_200_buffers_leak_nothing\[soft"
)


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the prefix that make built")
    parser.addoption("--tier", default="ci", choices=["ci", "gpu", "long"])
    parser.addoption("--only", help="one suite")
    parser.addoption("--no-sanitizers", action="store_true", help="use only the plain build")


def pytest_configure(config):
    suites = sorted({path.parent.name for path in TESTS.glob("*/test_*.py")})
    only = config.getoption("only")
    if only and only not in suites:
        raise pytest.UsageError(f"there is no suite '{only}'; use one of: {', '.join(suites)}")
    os.environ["EPD_PREFIX"] = str(Path(config.getoption("build")).resolve())
    # nohup and a shell's `&` start pytest with these signals ignored, and so they would be in the
    # programs that tests send them to. A handler that does nothing is reset by exec.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_ignore_collect(collection_path, config):
    """So that only a run of a suite that imports torch needs it."""
    is_suite = collection_path.parent == TESTS and collection_path.is_dir()
    return (is_suite and config.getoption("only") not in (None, collection_path.name)) or None


def marked_tier_of(item):
    return next((tier for tier in ("gpu", "long") if item.get_closest_marker(tier)), "ci")


def tier_of(item):
    tier = marked_tier_of(item)
    return "long" if tier == "ci" and COSTLY.match(item.nodeid) else tier


def group_of(item):
    return next((group for group in GROUPS if item.path.is_relative_to(TESTS / group)), None)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    def wanted(item):
        flavour = getattr(item, "callspec", None) and item.callspec.params.get("prefix")
        if flavour in SANITIZED_BUILDS and (
            config.getoption("no_sanitizers") or marked_tier_of(item) != "ci"
        ):
            return False
        in_suite = config.getoption("only") in (None, item.path.parent.name)
        return in_suite and tier_of(item) == config.getoption("tier")

    items[:] = sorted(filter(wanted, items), key=lambda item: not group_of(item))
    for item in filter(group_of, items):
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


def pytest_unconfigure(config):
    stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", None)
    if stats and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
        )
        print(f"{passed} passed, {failed + errors} failed, {skipped} skipped")


@pytest.fixture(scope="session")
def plain(request):
    """The build with no sanitizer."""
    return Prefix(Path(request.config.getoption("build")).resolve())


@pytest.fixture(params=["plain", *SANITIZED_BUILDS])
def prefix(request, plain):
    """Each build in turn."""
    return plain if request.param == "plain" else Prefix(plain.root / request.param)


@pytest.fixture
def folder():
    """Short, unlike tmp_path, so that a socket's path fits."""
    with tempfile.TemporaryDirectory(prefix="epd-test-", dir="/tmp") as name:
        yield Path(name)


@pytest.fixture
def start_daemon(folder):
    """start_daemon(prefix, *flags, **options). Each must stop cleanly, unless it was killed."""
    daemons = []

    def start(prefix, *flags, **options):
        daemons.append(Daemon(prefix, folder / f"epd{len(daemons)}.sock", flags, **options))
        return daemons[-1]

    yield start
    for each in daemons:
        each.stop()


@pytest.fixture
def daemon(start_daemon, prefix):
    """A daemon of each build in turn."""
    return start_daemon(prefix)
