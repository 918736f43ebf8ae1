"""Gives each test ranks that can import the frameworks: on CPUs in the long tier, and on a GPU."""

import pytest

pytest.register_assert_rewrite("python.ranks", "python.reference")

from frameworks.launcher import FrameworkLauncher  # noqa: E402

ON_CPU = pytest.param("cpu", marks=pytest.mark.long)
ON_GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=[ON_CPU, ON_GPU])
def device(request):
    return request.param


@pytest.fixture
def ranks(start_daemon, plain, folder, device):
    """On `soft`, where the daemon counts the bytes that kernels send."""
    return FrameworkLauncher(start_daemon(plain), folder, device, "soft")


@pytest.fixture
def on_store(start_daemon, plain, folder, device):
    return FrameworkLauncher(start_daemon(plain), folder, device, "store")
