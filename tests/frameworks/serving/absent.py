"""Placeholders for packages that a server imports at start, and that no test has it call."""

import importlib.machinery
import sys
import types


class _PlaceholderType(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _PlaceholderType(name, (Placeholder,), {})


class Placeholder(metaclass=_PlaceholderType):
    """Any name of an absent package. It serves as a base class, an annotation or a decorator."""

    def __init__(self, *_, **__):
        pass

    def __call__(self, decorated):
        return decorated

    @classmethod
    def __get_pydantic_core_schema__(cls, *_):
        return {"type": "any"}


class _Module(types.ModuleType):
    def __getattr__(self, name):
        return getattr(Placeholder, name)


class _Finder:
    def __init__(self, packages):
        self.prefixes = tuple(f"{package}." for package in packages)

    def find_spec(self, name, *_):
        if f"{name}.".startswith(self.prefixes):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass


def replace_with_placeholders(*packages):
    """Also where they are installed, so that every machine runs the same code."""
    sys.meta_path.insert(0, _Finder(packages))
