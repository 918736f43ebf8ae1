"""Runs the built programs. Time-outs here only end a hang; no test measures speed."""

import contextlib
import functools
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

SOURCE = Path(__file__).parents[2]
CHECKOUT_SITE = SOURCE / "tests/support/site"  # for PYTHONPATH
HANG_SECONDS = 120
# A loaded machine must not look like a lost node. A test of that gives the flag again.
PATIENT_HEARTBEAT = ("--heartbeat-timeout", HANG_SECONDS)
LAUNCHER_VARIABLES = re.compile(
    r"EPD_|MASTER_|TORCHELASTIC_|OMPI_|SLURM_|PMIX?_|I_MPI_|MPI_LOCAL|FLUX_"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)$"
    r"|NOTIFY_SOCKET$|LISTEN_|WATCHDOG_|SYSTEMD_EXEC_PID$"
)


def environment(**variables):
    """The caller's, less what would steer epd, and with no way to reach a real daemon."""
    base = {key: value for key, value in os.environ.items() if not LAUNCHER_VARIABLES.match(key)}
    base |= {
        "EPD_SOCKET": "/nonexistent/epd.sock",
        "EPD_CONFIG": os.devnull,
        "EPD_PLATFORM": "cpu",
        # TSan guesses the size of a module's thread-local block from its address, and crashes
        # where that happens to lie 16 bytes into a page.
        "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0 intercept_tls_get_addr=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    return {key: str(value) for key, value in (base | variables).items() if value is not None}


@contextlib.contextmanager
def process_group(command, variables, **options):
    """Runs in its own process group, which is ended afterwards. `options` are Popen's."""
    with subprocess.Popen(
        command,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, what, seconds=HANG_SECONDS):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def held_address(cleanup):
    """Bound but not listening: the system gives the port to nobody else, and rank 0 can have it."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


def cases_in(*sources):
    """The names of the CASE()s in these C files."""
    names = [
        name for path in sources for name in re.findall(r"^CASE\((\w+)", path.read_text(), re.M)
    ]
    assert names
    return names


class Prefix:
    """One build. Programs are named from its root, as in "bin/epctl"."""

    def __init__(self, root):
        self.root = root

    @functools.cached_property
    def gpu_platform(self):
        """The platform that libepd picks by itself, which must be a GPU's."""
        bench = [self.root / "bin/epbench", "put", "--ranks", 1, "--iters", 1, "--json"]
        result = self.run("bin/epctl", "run", "--private", "--", *bench, EPD_PLATFORM=None)
        platform = json.loads(result.stdout)["platform"]
        assert platform != "cpu", "no GPU was found, or epd was built without its compiler"
        return platform

    def spawn(self, program, *arguments, **variables):
        return process_group(
            [
                self.root / program,
                *map(os.fspath, (a if isinstance(a, bytes) else str(a) for a in arguments)),
            ],
            variables,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="backslashreplace",
        )

    def run(self, program, *arguments, expect=0, seconds=HANG_SECONDS, **variables):
        """`expect` is the exit code, or None for any."""
        with self.spawn(program, *arguments, **variables) as process:
            stdout, stderr = process.communicate(timeout=seconds)
        assert expect in (None, process.returncode), f"exit {process.returncode}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


class Daemon:
    def __init__(self, prefix, path, flags=(), backend="soft", variables=None, replaces=None):
        """A backend of None leaves the choice to the daemon. `variables` are for it alone.

        With `replaces`, it takes that daemon's socket, and `path` names only its log.
        """
        flags = [*flags, "--replace"] if replaces else flags
        flags = ["--backend", backend, *flags] if backend else flags
        flags = [*PATIENT_HEARTBEAT, *flags]
        self.prefix = prefix
        self.socket = replaces.socket if replaces else path
        self.log_path = path.with_suffix(".log")
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [prefix.root / "bin/epd", "--socket", self.socket, *map(str, flags)],
                env=environment(**variables or {}),
                stderr=log,
            )
        wait_until(self._has_replaced if replaces else self._answers, "the daemon")

    def _has_replaced(self):
        assert self.process.poll() is None, self.log()
        return "listening on" in self.log()

    def _answers(self):
        assert self.process.poll() is None, self.log()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def log(self):
        return self.log_path.read_text(errors="backslashreplace")

    def variables(self):
        return {"EPD_SOCKET": self.socket, "TEST_DAEMON_PID": self.process.pid}

    def spawn(self, program, *arguments, **variables):
        return self.prefix.spawn(program, *arguments, **self.variables() | variables)

    def run(self, program, *arguments, **options):
        return self.prefix.run(program, *arguments, **self.variables() | options)

    def ask(self, command):
        return json.loads(self.run("bin/epctl", command, "--json").stdout)

    def stop(self):
        """A sanitizer's finding shows as an exit code. SIGKILL comes only from a test."""
        self.process.send_signal(signal.SIGINT)
        try:
            wait_until(self._has_ended, "the daemon to end")
        finally:
            self.process.kill()
        code = self.process.returncode
        assert code in (0, -signal.SIGKILL), f"exit {code}\n{self.log()}"

    def _has_ended(self):
        """Continues it only if it is stopped: SIGCONT hangs the leak check of one that exits."""
        if self.process.poll() is not None:
            return True
        if Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2][0] == "T":
            self.process.send_signal(signal.SIGCONT)
        return False
