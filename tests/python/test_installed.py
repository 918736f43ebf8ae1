"""The package as users get it: through pip, outside the checkout, under plain torchrun."""

import functools
import os
import re
import shutil
import site
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import epd
from support.rig import HANG_SECONDS, SOURCE, environment, process_group, wait_until

PACKAGE = SOURCE / "libclient/python"
IMPORT_NAMES = ["deep_ep", "mori"]
BUILD_SECONDS = 1200
STEP = re.compile(
    r"^step \d+: loss ([\d.]+), in one process ([\d.]+); gradients within (\S+)$", re.M
)


class Installation:
    """A virtual environment that sees torch, and nothing of the checkout."""

    def __init__(self, root):
        self.root = root
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
        (self.site,) = root.glob("lib/python3.*/site-packages")
        (self.site / "torch.pth").write_text("\n".join(site.getsitepackages()))

    def run(self, program, *arguments, seconds=HANG_SECONDS, **variables):
        variables = {"PYTHONPATH": None} | variables
        command = [self.root / "bin" / program, *arguments]
        with process_group(command, variables, stderr=subprocess.STDOUT, cwd=self.root) as process:
            output, _ = process.communicate(timeout=seconds)
        assert process.returncode == 0, output
        return output

    def pip(self, *arguments, **variables):
        return self.run("python", "-m", "pip", *arguments, seconds=BUILD_SECONDS, **variables)

    def python(self, program, **variables):
        return self.run("python", "-c", textwrap.dedent(program), **variables)

    def install(self, *wheels):
        self.pip("install", "--no-index", "--no-deps", "--no-compile", *wheels)

    def link_package(self, other):
        """Stands for installing epd-rdma, which is slow to unpack."""
        for name in ("epd", "_epd_backend.py", "_epd_programs.py"):
            (self.site / name).symlink_to(other.site / name)

    def torchrun(self, script, device):
        """With no daemon, and no EPD_SOCKET."""
        if Path(os.fsdecode(epd._bootstrap.private_daemon.DEFAULT_SOCKET)).exists():
            pytest.skip("this node runs a daemon of its own, which the job would use")
        output = self.run(
            *(
                "python",
                "-m",
                "torch.distributed.run",
                "--rdzv-backend=c10d",
                "--local-addr=127.0.0.1",
            ),
            *("--rdzv-endpoint=127.0.0.1:0", "--nproc-per-node=2", shutil.copy(script, self.root)),
            EPD_SOCKET=None,
            EPD_PLATFORM="cpu" if device == "cpu" else None,
            EPD_TIMEOUT=100000,
            GLOO_SOCKET_IFNAME="lo",
        )
        (socket,) = re.findall(r"started a private one.* EPD_SOCKET=(\S+)", output)
        wait_until(lambda: not Path(socket).parent.exists(), "the private daemon to end")
        return output


@pytest.fixture(scope="module")
def installed(plain, tmp_path_factory):
    """From wheels. TEST_WHEELS names a folder of them, for a machine that cannot build any."""
    installation = Installation(tmp_path_factory.mktemp("venv"))
    wheels = Path(os.environ.get("TEST_WHEELS") or tmp_path_factory.mktemp("wheels"))
    if not any(wheels.iterdir()):
        folders = (PACKAGE, *(PACKAGE / name for name in IMPORT_NAMES))
        installation.pip("wheel", "--no-deps", "-w", wheels, *folders, EPD_PREFIX=plain.root)
    installation.pip("install", "--no-index", *wheels.glob("*.whl"))
    installation.wheels = wheels
    return installation


def test_the_wheel_has_its_libraries_and_shadows_nothing(installed, plain):
    (wheel,) = installed.wheels.glob(f"epd_rdma-{epd.__version__}-py3-none-manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(f"epd_rdma-{epd.__version__}.dist-info/METADATA").decode()
    assert re.findall(r"^Requires-Dist: (\w+)", metadata, re.M) == ["numpy", "torch"]
    assert "epd/py.typed" in names and not any(
        name.startswith(("deep_ep", "mori")) for name in names
    )
    prefix = installed.site / "epd/prefix"
    assert sorted(os.listdir(prefix / "lib/epd")) == sorted(os.listdir(plain.root / "lib/epd"))
    for binary in [*prefix.glob("bin/*"), prefix / "lib/libepd.so.0", *prefix.glob("lib/epd/*.so")]:
        listing = subprocess.run(
            ["ldd", binary], env=environment(LD_LIBRARY_PATH=None), capture_output=True, text=True
        )
        for name, path in re.findall(r"(\S+) => (\S+)", listing.stdout):
            is_the_systems = re.match(r"lib(c|m|gcc_s|stdc\+\+)\.so", name)
            is_bundled = Path(path).resolve().is_relative_to(prefix.resolve())
            assert is_the_systems or is_bundled or (prefix / "lib/fallback" / name).exists(), name
    assert epd.__version__ in installed.run("epd", "--version")
    assert "soft" in installed.run(
        "epctl", "run", "--private", "--", installed.root / "bin/epctl", "status"
    )


@pytest.mark.parametrize(("example", "tolerance"), [("train_moe", 0.02), ("tensor_parallel", 1e-4)])
def test_an_example_matches_one_process(installed, device, example, tolerance):
    output = installed.torchrun(PACKAGE / f"examples/{example}.py", device)
    steps = [list(map(float, step)) for step in STEP.findall(output)]
    assert len(steps) == 8, output
    for loss, due, distance in steps:
        assert loss == pytest.approx(due, rel=1e-3) and distance <= tolerance
    assert steps[-1][0] < 0.99 * steps[0][0]


def test_a_process_ends_without_destroy_and_the_private_daemon_outlives_it(installed, device):
    output = installed.torchrun(Path(__file__).with_name("exiting.py"), device)
    assert re.search(f"rank 0 has {'left' if device == 'cpu' else '(died|failed)'}", output)
    assert "rank 1 saw no fault" in output
    assert "Traceback" not in output and "Exception" not in output


def test_torch_finds_the_backend_and_loads_epd_only_for_it(installed, start_daemon, plain):
    output = installed.python(
        """
        import sys, torch, torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.barrier()
        assert "epd" not in sys.modules
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="epd"))
        dist.destroy_process_group()
        """,
        EPD_PLATFORM="cpu",
        EPD_SOCKET=start_daemon(plain).socket,
        GLOO_SOCKET_IFNAME="lo",
    )
    assert "Warning" not in output


def wheel_of(folder, name, version, files):
    """Makes a wheel that owns `files`, a dict of texts by path."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    wheel = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel


def own_wheel(installed, name):
    (wheel,) = installed.wheels.glob(f"epd_{name}-*.whl")
    return wheel


ORIGIN = (
    "import importlib.util; print(getattr(importlib.util.find_spec('deep_ep'), 'origin', None))"
)
USES_THE_DROP_IN = """
    import importlib.metadata, importlib.util, sys
    assert importlib.util.find_spec("deep_ep") and not {"epd", "torch"} & set(sys.modules)
    version = importlib.metadata.version("deep_ep")
    from deep_ep.utils import EventOverlap
    import deep_ep.buffer, epd.deep_ep
    assert deep_ep is epd.deep_ep and EventOverlap is deep_ep.EventOverlap
    assert deep_ep.buffer.Buffer is deep_ep.Buffer and version == deep_ep.__version__
    assert importlib.util.find_spec("deep_ep.utils")
    assert not importlib.util.find_spec("deep_ep.envs")
"""


def check_deep_ep_stays(installed, root, other, ours_first):
    """`other` is a wheel that owns deep_ep/, with deep_ep/envs.py."""
    new, ours = Installation(root / "venv"), own_wheel(installed, "deep_ep")
    theirs = f"{new.site}/deep_ep/__init__.py\n"
    new.link_package(installed)
    for wheel in (ours, other) if ours_first else (other, ours):
        new.install(wheel)
    assert new.python(USES_THE_DROP_IN).count("epd stands in for deep_ep") == 1
    assert new.python(ORIGIN, EPD_DEEP_EP=0) == theirs
    if ours_first:
        new.pip("uninstall", "-y", other.name.partition("-")[0])
        assert new.python(ORIGIN) == f"{new.site}/epd/deep_ep/__init__.py\n"
        assert new.python(ORIGIN, EPD_DEEP_EP=0) == "None\n"
    else:
        new.pip("uninstall", "-y", "epd-deep-ep")
        assert new.python(ORIGIN) == theirs
        with zipfile.ZipFile(other) as archive:
            for name in archive.namelist():
                if name.startswith("deep_ep/") and not name.endswith("/"):
                    assert (new.site / name).read_bytes() == archive.read(name)


@pytest.mark.parametrize("ours_first", [True, False])
def test_deep_ep_stays_beside_another(installed, tmp_path, ours_first):
    names = ["__init__.py", "envs.py", "utils/__init__.py"]
    other = wheel_of(tmp_path, "deep_ep", "0.0.1", {f"deep_ep/{name}": "0 / 0" for name in names})
    check_deep_ep_stays(installed, tmp_path, other, ours_first)


@pytest.fixture(scope="module")
def download(installed, tmp_path_factory):
    """Gives a real library's wheel, for Python 3.12 on x86-64. Its compiled code is never run."""

    def wheel(requirement, platform):
        folder = tmp_path_factory.mktemp("download")
        target = (f"--platform={platform}_x86_64", "--python-version=3.12")
        installed.pip("download", "--no-deps", *target, "-d", folder, requirement)
        (found,) = folder.iterdir()
        return found.rename(folder / f"{'-'.join(found.name.split('-')[:2])}-py3-none-any.whl")

    return functools.cache(wheel)


@pytest.mark.long
@pytest.mark.parametrize("ours_first", [True, False])
def test_deep_ep_stays_beside_sglangs(installed, download, tmp_path, ours_first):
    other = download("sgl-deep-ep==0.1.2.post1", "manylinux_2_28")
    check_deep_ep_stays(installed, tmp_path, other, ours_first)


MORI_FILES = {
    "mori/__init__.py": "__version__ = '0.0.1'",
    "mori/io.py": "",
    "mori/ops/__init__.py": "from .dispatch_combine import EpDispatchCombineOp",
    "mori/ops/dispatch_combine.py": "0 / 0",
    "mori/ops/dispatch_combine_v2/__init__.py": "0 / 0",
    "mori/ops/dispatch_combine_v2/hip_backend.py": "from . import ep_plans",
    "mori/ops/dispatch_combine_v2/ep_plans.py": "",
    "mori/shmem/__init__.py": "from .api import *",
    "mori/shmem/api.py": "def shmem_torch_process_group_init(group_name): return 7",
}
USES_AN_OLD_MORI = """
    import mori.io, sys
    assert mori.__version__ == "0.0.1" and "epd" not in sys.modules
    import mori.ops.dispatch_combine_v2, mori.cco.communicator, mori.shmem, epd.mori
    import torch.distributed as dist
    assert mori.ops.EpDispatchCombineOp is epd.mori.ops.EpDispatchCombineOp
    from mori.ops.dispatch_combine_v2 import EpDispatchCombineOp, hip_backend
    assert EpDispatchCombineOp is epd.mori.ops.dispatch_combine_v2.EpDispatchCombineOp
    assert hip_backend.ep_plans.__name__ == "mori.ops.dispatch_combine_v2.ep_plans"
    assert mori.cco.communicator is epd.mori.cco.communicator  # which this one lacks
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    assert mori.shmem.shmem_torch_process_group_init(dist.group.WORLD.group_name) == 7
    assert epd.mori.shmem.process_group() is dist.group.WORLD
"""
MORI_ORIGIN = ORIGIN.replace("deep_ep", "mori")


def check_mori_stays(installed, root, other, ours_first, use, processes=1):
    """`use` runs a program that needs both, and returns its output."""
    new, ours = Installation(root / "venv"), own_wheel(installed, "mori")
    new.link_package(installed)
    for wheel in (ours, other) if ours_first else (other, ours):
        new.install(wheel)
    assert use(new).count("epd stands in for mori") == processes
    if ours_first:
        new.pip("uninstall", "-y", other.name.partition("-")[0])
        assert new.python(MORI_ORIGIN) == f"{new.site}/epd/mori/__init__.py\n"
    else:
        new.pip("uninstall", "-y", "epd-mori")
        assert new.python(MORI_ORIGIN) == f"{new.site}/mori/__init__.py\n"


def test_mori_takes_only_the_ops_from_another(installed, tmp_path):
    def use(new):
        attempt = "try: import mori.ops\nexcept ZeroDivisionError: print('its own')"
        assert new.python(attempt, EPD_MORI=0) == "its own\n"
        return new.python(USES_AN_OLD_MORI, GLOO_SOCKET_IFNAME="lo")

    other = wheel_of(tmp_path, "amd_mori", "0.0.1", MORI_FILES)
    check_mori_stays(installed, tmp_path, other, True, use)


@pytest.mark.long
@pytest.mark.parametrize("ours_first", [True, False])
def test_mori_stays_beside_the_real_one(installed, download, tmp_path, ours_first):
    def use(new):
        return new.torchrun(Path(__file__).with_name("beside_mori.py"), "cpu")

    other = download("amd-mori==1.2.4", "manylinux_2_39")
    check_mori_stays(installed, tmp_path, other, ours_first, use, processes=2)


@pytest.mark.parametrize("name", IMPORT_NAMES)
def test_an_import_name_costs_one_module_and_says_what_is_missing(installed, tmp_path, name):
    new, wheel = Installation(tmp_path), own_wheel(installed, name)
    modules = "import sys; print(*sys.modules)"
    before = set(new.python(modules).split())
    new.pip("install", "--no-index", wheel)  # which would fail on a dependency
    assert set(new.python(modules).split()) - before == {f"_epd_{name}"}
    with zipfile.ZipFile(wheel) as archive:
        owned = {each for each in archive.namelist() if ".dist-info/" not in each}
    assert owned == {f"_epd_{name}.py", f"epd_{name}.pth"}

    attempt = f"try: import {name}\nexcept Exception as error: print(repr(error))"
    variable = f"EPD_{name.upper()}"
    missing = rf"ImportError.*needs the distribution epd-rdma.*{variable}=0"
    assert re.match(missing, new.python(attempt))
    (new.site / "epd.py").write_text("0 / 0")  # another project's
    assert re.match(missing, new.python(attempt))
    for off in (0, '"0"\r', "0 # off"):
        assert "No module named" in new.python(attempt, **{variable: off})
    old_finder = "class Old: find_module = lambda *_: None\nimport sys; sys.meta_path[1:1] = [Old]"
    assert re.match(missing, new.python(f"{old_finder}\n{attempt}"))
    assert f"{variable} must be 0 or 1" in new.python(attempt, **{variable: "off"})


@pytest.mark.long
def test_pip_builds_it_from_git(tmp_path):
    installation = Installation(tmp_path)
    source = f"git+file://{SOURCE}#subdirectory=libclient/python"
    installation.pip("install", source, PLATFORMS="cpu")
    assert len(STEP.findall(installation.torchrun(PACKAGE / "examples/train_moe.py", "cpu"))) == 8
    assert installation.python(ORIGIN) == "None\n"
    installation.pip("install", *(f"{source}/{name}" for name in IMPORT_NAMES))
    installation.python(f"{USES_THE_DROP_IN}    import mori; assert mori is epd.mori")
