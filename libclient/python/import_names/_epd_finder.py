"""Makes `import deep_ep` give epd.deep_ep, and `import mori` epd.mori, whatever else is installed.

epd-deep-ep and epd-mori each install this file under a name of their own, and a .pth file that
calls install() when Python starts. The finder goes first in sys.meta_path, so neither distribution
needs a file in a folder that DeepEP or MORI owns, which pip would overwrite or remove.

Every start of Python runs this file, so its top level imports only what is loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType
    from typing import Any

# These, and the modules below them, are always epd's. Any other is epd's only if it is not
# installed, so a real MORI keeps its KV transfer, its heap and its other operators.
REPLACED = ("deep_ep", "mori.ops.dispatch_combine")
# Real packages that get epd's names and keep their submodules, from which AITER's fused MoE takes
# kernels and tables.
OVERLAID = ("mori.ops.dispatch_combine_v2",)
# Real modules that are told who the ranks are, each with the module of epd's whose `observe`
# wraps the call that says so.
OBSERVED = {
    "mori.shmem.api": "epd.mori.shmem",
    "mori.cco.communicator": "epd.mori.cco.communicator",
}
ANNOUNCED_AS = {"deep_ep": "deep_ep", "mori": "mori's dispatch and combine"}


def _source_of(name: str) -> "str | None":
    """The file of epd.`name`. It is found without importing epd, which takes seconds."""
    from importlib.util import find_spec

    package = find_spec("epd")
    for folder in (package and package.submodule_search_locations) or ():
        stem = os.path.join(folder, *name.split("."))
        for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
            if os.path.isfile(file):
                return file
    return None


class _Alias:
    """A loader that gives a module of epd's a second name."""

    def __init__(self, finder: "_Finder", name: str) -> None:
        self._finder, self._target = finder, f"epd.{name}"

    def create_module(self, spec: "ModuleSpec") -> None:
        # Here, since other threads can see the empty module that stands in sys.modules from the
        # end of this call until exec_module replaces it.
        self._module = self._finder.import_own(self._target)

    def exec_module(self, module: "ModuleType") -> None:
        sys.modules[module.__name__] = self._module


class _Wrapper:
    """A real module's loader, with another exec_module."""

    def __init__(self, finder: "_Finder", loader: "Any") -> None:
        self._finder, self._loader = finder, loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)


class _Observer(_Wrapper):
    def exec_module(self, module: "ModuleType") -> None:
        self._loader.exec_module(module)
        self._finder.import_own(OBSERVED[module.__name__]).observe(module)


class _Overlay(_Wrapper):
    def exec_module(self, module: "ModuleType") -> None:
        """Takes the place of the real __init__.py, which would load MORI's own op."""
        own = self._finder.import_own(f"epd.{module.__name__}")
        vars(module).update({name: getattr(own, name) for name in ("__all__", *own.__all__)})


class _Finder:
    def __init__(self, package: str) -> None:
        self.package = package
        self._variable = f"EPD_{package.upper()}"
        self._prefix = f"{package}."
        self._is_on = self._has_announced = False

    def _is_wanted(self) -> bool:
        """Reads the variable until the package is imported, so that no program gets half of it."""
        if self.package not in sys.modules:
            # Spelled as in epd.conf. libepd's parser would need epd imported.
            value = os.environ.get(self._variable, "").partition("#")[0].partition(";")[0]
            value = value.strip().strip("\"'").strip() or "1"
            if value not in ("0", "1"):
                raise ValueError(f"{self._variable} must be 0 or 1, and is {value!r}")
            self._is_on = value == "1"
        return self._is_on

    def import_own(self, name: str) -> "ModuleType":
        import importlib
        import logging

        if not _source_of(self.package):
            raise ImportError(
                f"epd-{self.package.replace('_', '-')} needs the distribution epd-rdma, which is "
                "missing or too old (`epd` on PyPI is another project). Install it from epd's "
                f"repository, or set {self._variable}=0 to import {self.package} without epd"
            )
        module = importlib.import_module(name)
        if not self._has_announced:
            self._has_announced = True
            logging.getLogger("epd").warning(
                "epd stands in for %s; %s=0 turns that off",
                ANNOUNCED_AS[self.package],
                self._variable,
            )
        return module

    def _real_spec(self, name: str, path: "Sequence[str] | None") -> "ModuleSpec | None":
        parent = sys.modules.get(name.rpartition(".")[0])
        if getattr(parent, "__name__", "").startswith("epd."):
            return None  # `path` is a folder of epd's
        for finder in sys.meta_path:
            # Python passes over a finder with only find_module too, such as an old six's.
            is_other = finder is not self and hasattr(finder, "find_spec")
            if is_other and (spec := finder.find_spec(name, path)):
                # A folder with no __init__.py, such as a checkout or what pip has left behind,
                # has no origin.
                return spec if spec.origin else None
        return None

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if not (name == self.package or name.startswith(self._prefix)) or not self._is_wanted():
            return None
        from importlib.machinery import ModuleSpec

        loader: Any
        if name not in REPLACED and (real := self._real_spec(name, path)):
            if name in OBSERVED or name in OVERLAID:
                loader = (_Observer if name in OBSERVED else _Overlay)(self, real.loader)
                real.loader = loader
            return real
        source = _source_of(name)
        if not (source or name == self.package or name in REPLACED):
            return None
        loader = _Alias(self, name)
        spec = ModuleSpec(name, loader, origin=source)
        if source and os.path.basename(source) == "__init__.py":
            spec.submodule_search_locations = [os.path.dirname(source)]
        return spec

    def find_distributions(
        self, context: "DistributionFinder.Context | None" = None
    ) -> "Iterator[Distribution]":
        """Answers importlib.metadata.version("deep_ep").

        Only a search by name finds it. pip lists distributions without one, and so neither takes
        this for DeepEP nor tries to remove it.
        """
        asked = (context and context.name) or ""
        if asked.lower().replace("-", "_") != self.package or self.package not in REPLACED:
            return
        if not self._is_wanted() or not (source := _source_of(self.package)):
            return
        from importlib import import_module, metadata
        from pathlib import Path

        folder = Path(source).parents[1]
        version = import_module(f"epd.{self.package}").__version__
        text = f"Metadata-Version: 2.1\nName: {self.package}\nVersion: {version}\n"

        class StandIn(metadata.Distribution):
            def read_text(self, filename: str) -> "str | None":
                return text if filename == "METADATA" else None

            def locate_file(self, path: "str | os.PathLike[str]") -> "Any":
                return folder / path

        yield StandIn()


def install(package: str) -> None:
    """May be called twice, since Python reads a virtual environment's .pth files twice."""
    if not any(isinstance(each, _Finder) and each.package == package for each in sys.meta_path):
        sys.meta_path.insert(0, _Finder(package))
