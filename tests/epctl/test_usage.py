"""epctl's command line."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("frobnicate", "there is no command 'frobnicate'; see --help"),
        ("jobs --bogus", "there is no option --bogus"),
        ("jobs extra", "unexpected argument 'extra'"),
        ("--socket", "--socket needs a value"),
        ("--timeout never", "--timeout must be a number of seconds"),
        ("status -n 2", "go only with run"),
        ("--private queues", "go only with run"),
        ("run", "run needs a command"),
        ("run --json true", "--json does not go with run"),
        ("run -n 0 true", "-n must be a whole number from 1 to"),
        ("status --stalled", "--stalled does not go with status"),
        ("--follow jobs", "--follow does not go with jobs"),
        ("queues --path pigeon", "there is no path 'pigeon'"),
        ("queues --rank -1", "--rank must be a whole number from 0 to 16383"),
        ("explain one two", "unexpected argument 'two'"),
        ("dump", "dump needs a queue's QPN"),
        ("dump 0x1000000", "a queue is named by its QPN"),
        ("dump 1 --last 1025", "--last must be a whole number from 0 to 1024"),
        ("evict", "evict needs a job"),
        ("drain --undo --wait 1", "--wait does not go with --undo"),
        ("top --interval 0.01", "--interval must be at least 0.1"),
    ],
)
def test_wrong_usage(prefix, arguments, words):
    result = prefix.run("bin/epctl", *arguments.split(), expect=2)
    assert words in result.stderr and not result.stdout


def test_help_and_version_need_no_daemon(plain):
    assert "Exit codes" in plain.run("bin/epctl", "jobs", "--help").stdout
    assert plain.run("bin/epctl", "--version").stdout.startswith("epctl 0.")
