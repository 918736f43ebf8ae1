"""The wheel's build hook: puts epd's programs, libraries and kernels into epd/prefix.

It runs make, unless EPD_PREFIX names a finished build.
"""

import os
import platform
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROGRAMS = ["bin/epd", "bin/epctl", "bin/epbench"]
LIBRARY = "lib/libepd.so.0"
# Every Linux has these, or they are in the wheel under their own name.
NOT_BUNDLED = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|epd))\.so")
# A node's NIC drivers plug into its own libibverbs, so these copies serve only where it has none.
OF_VERBS = re.compile(r"lib(ibverbs|mlx5|nl-.*)\.so")
BUNDLED, FALLBACK = "lib/bundled", "lib/fallback"
SYSTEM_FOLDERS = [f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(source: Path, into: Path) -> None:
    if not (source / "tools/make").is_dir():
        raise RuntimeError("epd builds only inside its repository; install a wheel, or from git")
    command = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", f"BUILD={into}"]
    # A make that called pip must not pass on its own settings.
    if subprocess.run(command, cwd=source, env=os.environ | {"MAKEFLAGS": ""}).returncode:
        raise RuntimeError(
            "epd did not build; if a header or a compiler is missing, run "
            "`tools/scripts/deps.sh build` in a checkout, which installs or lists what it needs"
        )


def needed_by(binary: Path) -> dict[str, Path]:
    """By soname, with those that they need in turn."""
    found = re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", output_of("ldd", binary), re.M)
    libraries = {name: Path(path) for name, path in found if not NOT_BUNDLED.match(name)}
    for name, path in libraries.items():
        if not path.is_absolute():
            raise RuntimeError(f"{binary} needs {name}, which is not installed")
    return libraries


def licence_of(library: Path) -> Path | None:
    """Only a Debian system can tell."""
    if not shutil.which("dpkg-query"):
        return None
    pattern = f"*/{library.parent.name}/{library.name}"
    answer = subprocess.run(["dpkg-query", "-S", pattern], capture_output=True, text=True)
    licence = Path("/usr/share/doc", answer.stdout.partition(":")[0], "copyright")
    return licence if licence.is_file() else None


def copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return target


def place(built: Path, stage: Path, name: str) -> None:
    """A binary, with the libraries that it needs and a search path that finds them."""
    binary = copy(built / name, stage / name)
    output_of("strip", "--strip-debug", binary)
    libraries = needed_by(built / name)
    for soname, library in libraries.items():
        target = stage / (FALLBACK if OF_VERBS.match(soname) else BUNDLED) / soname
        if not target.exists():
            copy(library, target)
            if licence := licence_of(library):
                copy(licence, stage / "licences" / soname)

    def relative(folder: str) -> str:
        return f"$ORIGIN/{os.path.relpath(stage / folder, binary.parent)}"

    folders = [relative("lib"), relative(BUNDLED)]
    if any(map(OF_VERBS.match, libraries)):
        folders += [*SYSTEM_FOLDERS, relative(FALLBACK)]
    # RPATH, since RUNPATH would not hold for the libraries' own needs.
    output_of("patchelf", "--force-rpath", "--set-rpath", ":".join(folders), binary)


def assemble(built: Path, stage: Path) -> None:
    for name in [*PROGRAMS, LIBRARY]:
        if not (built / name).is_file():
            raise RuntimeError(f"{built} has no {name}; set EPD_PREFIX to what make has built")
        place(built, stage, name)
    for file in sorted((built / "lib/epd").iterdir()):
        if file.suffix in (".so", ""):  # the others are for GPUs
            place(built, stage, f"lib/epd/{file.name}")
        else:
            copy(file, stage / "lib/epd" / file.name)


def platform_tag() -> str:
    libc, version = platform.libc_ver()
    if libc != "glibc":
        return re.sub(r"\W", "_", sysconfig.get_platform())
    return f"manylinux_{'_'.join(version.split('.')[:2])}_{platform.machine()}"


class Bundle(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # it finds a build through EPD_PREFIX
        self._work = tempfile.TemporaryDirectory(prefix="epd-wheel-")
        work = Path(self._work.name)
        built = Path(os.environ.get("EPD_PREFIX") or work / "build")
        if built.parent == work:
            build(Path(self.root).parents[1], built)
        assemble(built, work / "prefix")
        build_data["force_include"][str(work / "prefix")] = "epd/prefix"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self._work.cleanup()
