"""Reads Prometheus text as strictly as CI can without promtool."""

import re

SAMPLE = re.compile(r'(epd_[a-z_]+)(\{(?:[a-z_]+="(?:[^"\\\n]|\\[\\"n])*",?)+\})? (\S+)')
SUFFIXES = {"counter": [""], "gauge": [""], "histogram": ["_bucket", "_sum", "_count"]}


def parse_metrics(text):
    """Gives each sample's value by its name and labels, as they are written."""
    samples, families = {}, set()
    assert text.startswith("# HELP ") and text.endswith("\n")
    for block in text.split("# HELP ")[1:]:
        help_line, type_line, *lines = block.splitlines()
        name, _ = help_line.split(" ", 1)
        kind = type_line.removeprefix(f"# TYPE {name} ")
        assert name not in families and name.endswith("_total") == (kind == "counter")
        families.add(name)
        for line in lines:
            series, labels, value = SAMPLE.fullmatch(line).groups("")
            assert series.removeprefix(name) in SUFFIXES[kind] and series + labels not in samples
            samples[series + labels] = float(value)
    return samples
