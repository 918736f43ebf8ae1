"""hold_commit.py OLD_PID kill-new|stop-old: runs in the guest, and prints the new daemon's pid.

It starts a new daemon in epd's unit while systemd is frozen. Once the old daemon has sent MAINPID,
it signals one of the two. systemd thaws when this exits, and reads the notification only then.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
SYSTEMD = 1
PROCESSES = Path("/sys/fs/cgroup/system.slice/epd.service/cgroup.procs")
REPLACE = "setpriv --reuid epd --regid epd --clear-groups epd --replace --detach"


def pipes_of(pid):
    links = set()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.add(os.readlink(fd))
    return {link for link in links if link.startswith("pipe:")}


def members():
    return set(map(int, PROCESSES.read_text().split()))


def await_state(pid, state):
    while Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != state:
        time.sleep(0.01)


def main(old, action):
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(PTRACE_SEIZE, SYSTEMD, None, None) == 0
    assert ptrace(PTRACE_INTERRUPT, SYSTEMD, None, None) == 0
    await_state(SYSTEMD, "t")
    pipes, before = pipes_of(old), members()
    script = f"echo $$ >{PROCESSES} && exec {REPLACE}"
    starter = subprocess.Popen(["sh", "-c", script], stdout=subprocess.DEVNULL)
    # The old daemon opens a pipe right after it has sent MAINPID.
    while pipes_of(old) <= pipes:
        assert starter.poll() is None
        time.sleep(0.1)
    (new,) = members() - before - {starter.pid}
    if action == "kill-new":
        os.kill(new, signal.SIGKILL)
        await_state(new, "Z")
    else:
        os.kill(old, signal.SIGSTOP)
        await_state(old, "T")
    print(new)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
