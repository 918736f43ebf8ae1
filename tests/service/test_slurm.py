"""The scripts of docs/slurm.md, as they are printed there."""

import os
import re
import subprocess

import pytest

from support.rig import HANG_SECONDS, SOURCE, environment, wait_until


@pytest.fixture
def run_script(plain, folder):
    """run_script(heading, **variables), with `folder` first on the path."""

    def run(heading, **variables):
        page = (SOURCE / "docs/slurm.md").read_text()
        script = folder / "script"
        script.write_text(re.search(rf"(?s)## {heading}\n.*?```sh\n(.*?)```", page)[1])
        script.chmod(0o755)
        path = f"{folder}:{plain.root}/bin:{os.environ['PATH']}"
        variables = environment(PATH=path, SYSFS_PATH=folder, **variables)
        return subprocess.check_output([script], env=variables, text=True, timeout=HANG_SECONDS)

    return run


def stand_in(folder, program, script):
    (folder / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / program).chmod(0o755)


def test_the_health_check_drains_only_a_node_that_fails(run_script, start_daemon, plain, folder):
    stand_in(folder, "scontrol", 'echo "$@"')
    (folder / "soft.conf").write_text("backend = soft\n")
    node = {"SLURMD_NODENAME": "n1", "EPD_CONFIG": folder / "soft.conf"}
    assert run_script("Health check", **node, **start_daemon(plain).variables()) == ""
    order = run_script("Health check", **node)
    assert order.startswith("update NodeName=n1 State=DRAIN Reason=epd: socket /nonexistent")


def test_the_epilog_evicts_only_what_its_own_job_left(run_script, start_daemon, plain, folder):
    def names():
        return {job["name"] for job in daemon.ask("jobs")}

    daemon = start_daemon(plain)
    bench = ["bin/epbench", "put", "--ranks", 1, "--seconds", HANG_SECONDS]
    with daemon.spawn(*bench, EPD_JOB="left"), daemon.spawn(*bench, EPD_JOB="other"):
        wait_until(lambda: names() == {"left", "other"}, "both jobs")
        [pid] = [job["ranks"][0]["pid"] for job in daemon.ask("jobs") if job["name"] == "left"]
        stand_in(folder, "grep", f'[ "$*" = "-qs /job_7/ /proc/{pid}/cgroup" ]')
        run_script("Epilog", SLURM_JOB_ID=7, **daemon.variables())
        assert names() == {"other"}
