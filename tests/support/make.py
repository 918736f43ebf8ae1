"""Runs make's targets for installing, on a build that other tests are using."""

import subprocess

from support.rig import HANG_SECONDS, SOURCE, environment

# The build is finished, and must not change; nor may a test install packages.
BUILD_NOTHING = ["SUBMAKE=true", "INSTALL_MISSING=true"]


def make(prefix, *words, expect=0):
    result = subprocess.run(
        ["make", "-s", "-C", SOURCE, f"BUILD={prefix.root}", *BUILD_NOTHING, *words],
        env=environment(MAKEFLAGS=None, MAKELEVEL=None, PREFIX=None, DESTDIR=None),
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result
