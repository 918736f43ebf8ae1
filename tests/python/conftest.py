"""Gives each test ranks to run on: CPUs in CI and a GPU in its tier, on `store` and on `soft`."""

import pytest

pytest.register_assert_rewrite("python.ranks", "python.reference", "python.elastic")

from python.ranks import Launcher  # noqa: E402

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def on_store(start_daemon, plain, folder, device):
    """For what does not depend on the path."""
    return Launcher(start_daemon(plain), folder, device, "store")


@pytest.fixture(params=["store", "soft"])
def ranks(request, start_daemon, plain, folder, device):
    return Launcher(start_daemon(plain), folder, device, request.param)
