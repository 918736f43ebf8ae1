"""Files of settings, a stand-in for systemd, and installed trees."""

import pytest
from service.manager import Manager

from support.make import make


@pytest.fixture
def settings(folder):
    """The path of a file of settings, which is empty."""
    path = folder / "epd.conf"
    path.touch()
    return path


@pytest.fixture(scope="session")
def staged(plain, tmp_path_factory):
    """/usr as a package would have it, for the tests that only read."""
    destination = tmp_path_factory.mktemp("staged")
    make(plain, "install", "PREFIX=/usr", f"DESTDIR={destination}")
    return destination / "usr"


@pytest.fixture
def manager(folder):
    manager = Manager(folder / "notify")
    with manager.socket:
        yield manager
        manager.close()
