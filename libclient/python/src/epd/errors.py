"""What libepd's statuses become."""

import errno


class Error(RuntimeError):
    """`status` is libepd's, a negative errno. `rank` is the peer at fault, where one is known."""

    def __init__(self, text: str, status: int = -errno.EIO, rank: int | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.rank = rank


class ArgumentError(Error, ValueError):
    """libepd or one of its kernels refused a value."""


class DaemonError(Error):
    """There is no daemon, or one that the job needs is lost."""


class DeadlineError(Error):
    """A peer is alive, and has not done its part in time."""


class MismatchError(Error):
    """Ranks disagree on a call or its sizes."""


class PeerDeadError(Error):
    """A peer has died or left."""


_KINDS: dict[int, type[Error]] = {
    errno.EINVAL: ArgumentError,
    errno.ERANGE: ArgumentError,
    errno.ECONNREFUSED: DaemonError,
    errno.ECONNRESET: DaemonError,
    errno.ETIMEDOUT: DeadlineError,
    errno.EBADE: MismatchError,
    errno.EHOSTDOWN: PeerDeadError,
}


def error_of(status: int, text: str, rank: int | None = None) -> Error:
    return _KINDS.get(-status, Error)(text, status, rank)
