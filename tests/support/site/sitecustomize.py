"""Gives a Python that has this folder on PYTHONPATH the checkout's `epd`, `deep_ep` and `mori`."""

import importlib
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parents[3] / "libclient/python"
sys.path[:0] = [str(_PACKAGE / "src"), str(_PACKAGE / "import_names")]
for _name in ("deep_ep", "mori"):
    importlib.import_module("_epd_finder").install(_name)
