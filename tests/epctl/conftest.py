"""A daemon for the tests that need not run under each sanitizer."""

import pytest


@pytest.fixture
def node(start_daemon, plain):
    return start_daemon(plain)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def platform(request, plain):
    return plain.gpu_platform if request.param == "gpu" else "cpu"
