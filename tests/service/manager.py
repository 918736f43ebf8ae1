"""A socket that stands in for systemd's."""

import contextlib
import os
import socket
import struct
import threading
import time
from pathlib import Path

from support.rig import wait_until

# Long enough for several feeds. A slow machine only makes silence likelier.
SILENCE_SECONDS = 0.4
CREDENTIALS = struct.Struct("3i")


def is_alive(pid):
    """A zombie is not."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Manager:
    """It reads all the time, as systemd does; a daemon would wait for one that did not.

    Once a test sets `main_pid`, it follows systemd 252's service_notify_message: it listens only to
    the main process, ignores MAINPID for a process that has ended or a unit that is stopping, and
    stores one fd.
    """

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        self.socket.bind(str(path))
        self.variables = {"NOTIFY_SOCKET": path}
        self.said = ""
        self.heard = 0
        self.main_pid = None
        self.is_stopping = False
        self.stored = []
        self.before = {}
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self):
        room = socket.CMSG_SPACE(CREDENTIALS.size) + socket.CMSG_SPACE(4)
        while (received := self.socket.recvmsg(4096, room, socket.MSG_CMSG_CLOEXEC))[0]:
            message, parts = received[0].decode(), {kind: data for _, kind, data in received[1]}
            fds = list(memoryview(parts.get(socket.SCM_RIGHTS, b"")).cast("i"))
            fields = dict(line.split("=", 1) for line in message.splitlines())
            for key in fields.keys() & self.before.keys():
                self.before.pop(key)(fields[key])
            if self.main_pid in (None, CREDENTIALS.unpack(parts[socket.SCM_CREDENTIALS])[0]):
                self._apply(fields, fds)
                self.said += message + "\n"
            for fd in fds:
                os.close(fd)

    def _apply(self, fields, fds):
        pid = int(fields.get("MAINPID", 0))
        if self.main_pid and is_alive(pid) and not self.is_stopping:
            self.main_pid = pid
        if "FDSTOREREMOVE" in fields:
            self._empty_store()
        elif "FDSTORE" in fields and not self.stored:
            self.stored.append(fds.pop())

    def _empty_store(self):
        while self.stored:
            os.close(self.stored.pop())

    def do_before(self, key, action):
        """Calls action(value) when this field next comes, before the message takes effect."""
        self.before[key] = action

    def hear(self, words):
        """Gives what has been said since the last call, up to these words."""
        wait_until(lambda: words in self.said[self.heard :], f"'{words}'")
        start, self.heard = self.heard, self.said.index(words, self.heard) + len(words)
        return self.said[start : self.heard]

    def is_silent(self):
        self.heard = len(self.said)
        time.sleep(SILENCE_SECONDS)
        return self.heard == len(self.said)

    def close(self):
        """Gives all that was said."""
        self.socket.shutdown(socket.SHUT_RD)
        self.reader.join()
        self._empty_store()
        return self.said
