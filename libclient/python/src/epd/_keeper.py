"""What `epctl run` runs for a private daemon: it ends once nobody needs that daemon any more."""

import fcntl
import os
import sys

if __name__ == "__main__":
    socket = os.environb[b"EPD_SOCKET"]
    folder = os.open(os.path.dirname(socket), os.O_RDONLY)
    os.write(sys.stdout.fileno(), socket + b"\n")
    sys.stdin.read()  # until the process that started it has gone
    fcntl.flock(folder, fcntl.LOCK_EX)  # and every rank that has a share in the folder
