"""A socket that stands in for systemd's."""

import socket
import threading
import time

from support.rig import wait_until

# Long enough for several feeds. A slow machine only makes silence likelier.
SILENCE_SECONDS = 0.4


class Manager:
    """It reads all the time, as systemd does; a daemon would wait for one that did not."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        self.variables = {"NOTIFY_SOCKET": path}
        self.said = ""
        self.heard = 0
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self):
        while message := self.socket.recv(4096):
            self.said += message.decode() + "\n"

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
        return self.said
