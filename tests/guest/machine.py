"""A QEMU guest that sees the host's files and runs commands. init.sh is its other half."""

import contextlib
import itertools
import shlex
import socket
import subprocess
import time

# Emulation on a loaded machine is slow, and this only ends a hang.
HANG_SECONDS = 300
POLL_SECONDS = 0.01
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
KERNEL_OPTIONS = [
    *("console=ttyS0", "quiet", "panic=-1"),
    # QEMU reuses the code that it has translated only at the same address.
    "norandmaps",
    # A loaded host must not make the kernel fall back to a clock that is an emulated device.
    "tsc=reliable",
    # Hardening, self-tests and patching, which are slow to emulate.
    *("mitigations=off", "init_on_alloc=0", "nokaslr", "rodata=off"),
    *("cryptomgr.notests", "noreplace-smp"),
]


@contextlib.contextmanager
def cable():
    """Two UDP sockets on loopback, each of which is one guest's Ethernet."""
    with (
        socket.socket(type=socket.SOCK_DGRAM) as one,
        socket.socket(type=socket.SOCK_DGRAM) as other,
    ):
        for end in (one, other):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
            end.bind(("127.0.0.1", 0))
        one.connect(other.getsockname())
        other.connect(one.getsockname())
        yield one, other


def qemu_command(image, folder, number, cable_end, systemd):
    share = "local,security_model=none,multidevs=remap"
    layer = ["-virtfs", f"{share},mount_tag=systemd,path={image / 'systemd'},readonly=on"]
    return [
        # It must not outlive a test run that is killed.
        *("setpriv", "--pdeathsig", "KILL"),
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64"),
        # With two, QEMU 7.2 now and then runs stale code while the kernel patches itself.
        *("-smp", "1", "-m", "1536", "-nodefaults", "-no-reboot"),
        *("-display", "none", "-serial", "stdio"),
        *("-kernel", image / "vmlinuz", "-initrd", image / "initrd"),
        *("-append", " ".join(KERNEL_OPTIONS + (["SYSTEMD=1"] if systemd else []))),
        *(layer if systemd else []),
        *("-virtfs", f"{share},mount_tag=host,path=/,readonly=on"),
        *("-virtfs", f"{share},mount_tag=exchange,path={folder}"),
        *("-netdev", f"dgram,id=cable,local.type=fd,local.str={cable_end.fileno()}"),
        *("-device", f"virtio-net-pci,netdev=cable,romfile=,mac=02:00:00:00:00:{number + 1:02x}"),
    ]


class Process:
    """A command in a guest. Its output can be read while it runs."""

    def __init__(self, guest, name):
        self.guest = guest
        self.name = name

    def _read(self, suffix):
        path = self.guest.folder / f"{self.name}.{suffix}"
        return path.read_text(errors="backslashreplace") if path.exists() else ""

    def _number(self, suffix):
        text = self._read(suffix)
        return int(text) if text.endswith("\n") else None

    @property
    def stdout(self):
        return self._read("out")

    @property
    def stderr(self):
        return self._read("err")

    @property
    def code(self):
        """None while it runs. As in a shell, 128 and up means a signal."""
        return self._number("code")

    @property
    def pid(self):
        return self.guest.wait_until(lambda: self._number("pid"), "a pid")

    def wait_for(self, words):
        def said():
            ended = self.code is not None
            found = words in self.stdout + self.stderr
            assert found or not ended, f"ended without '{words}'\n{self.stdout}{self.stderr}"
            return found

        self.guest.wait_until(said, f"'{words}'")

    def wait(self, expect=0):
        """`expect` is the exit code, or None for any."""
        self.guest.wait_until(lambda: self.code is not None, self._read("sh"))
        assert expect in (None, self.code), f"exit {self.code}\n{self.stdout}{self.stderr}"
        return self

    def signal(self, *names):
        """To its whole process group, if that is still there."""
        self.guest.start("\n".join(f"kill -{name} -{self.pid}" for name in names)).wait(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.code is None:
            self.signal("KILL")
            self.wait(None)


class Guest:
    """Boots in the background. `folder` is an empty one on the host, through which the two talk."""

    def __init__(self, image, folder, number, cable_end, systemd=False):
        self.folder = folder
        self.names = map(str, itertools.count())
        with (folder / "console").open("w") as console:
            self.qemu = subprocess.Popen(
                qemu_command(image, folder, number, cable_end, systemd),
                stdin=subprocess.PIPE,
                stdout=console,
                stderr=console,
                pass_fds=[cable_end.fileno()],
                bufsize=0,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.communicate()

    def _console(self):
        return (self.folder / "console").read_text(errors="backslashreplace")[-4000:]

    def wait_until(self, condition, what):
        """Gives the condition's first true value."""
        deadline = time.monotonic() + HANG_SECONDS
        while not (value := condition()):
            assert self.qemu.poll() is None, f"the guest has stopped\n{self._console()}"
            assert time.monotonic() < deadline, f"gave up waiting for {what}\n{self._console()}"
            time.sleep(POLL_SECONDS)
        return value

    def start(self, script):
        """Runs busybox's shell outside the host's files."""
        self.wait_until((self.folder / "ready").exists, "the guest to boot")
        name = next(self.names)
        (self.folder / f"{name}.sh").write_text(script + "\n")
        self.qemu.stdin.write(f"{name}\n".encode())
        return Process(self, name)

    def spawn(self, *command, **variables):
        """Runs one of the host's programs, with only these variables."""
        given = {"PATH": PATH} | variables
        settings = [f"{key}={value}" for key, value in given.items() if value is not None]
        # The host's env, since busybox's would prefer its own programs to the host's.
        words = ["exec", "chroot", "/host", "/usr/bin/env", "-i", *settings, *map(str, command)]
        return self.start(shlex.join(words))

    def run(self, *command, expect=0, **variables):
        with self.spawn(*command, **variables) as process:
            return process.wait(expect)

    def shell(self, script):
        return self.run("sh", "-ec", script).stdout
