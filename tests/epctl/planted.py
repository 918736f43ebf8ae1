"""Jobs whose ranks play the parts of planted.c, and epctl's answers about them."""

import contextlib
import json

from support.rig import HANG_SECONDS, wait_until

# Shorter than the default, to spare the tests' time.
SOON = ("--stall-time", 0.2)


def part(name, to=0, wait_for=0):
    return {"TEST_PART": name, "TEST_TO": to, "TEST_FROM": wait_for}


IDLE = part("idle")


def waits_for(rank):
    return part("wait", wait_for=rank)


def start_rank(daemon, rank, world, role, **variables):
    defaults = {
        "RANK": rank,
        "WORLD_SIZE": world,
        "EPD_PATH": "soft",
        "EPD_JOB": "train",
        "EPD_TIMEOUT": 2 * HANG_SECONDS,
        "TEST_KERNELS": daemon.prefix.root / "tests/epctl-kernels",
    }
    return daemon.spawn("tests/epctl-subject", "play_a_part", **defaults | role | variables)


@contextlib.contextmanager
def planted(daemon, *parts, **variables):
    """Gives the ranks' processes, once each has begun its part."""
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(start_rank(daemon, rank, len(parts), role, **variables))
            for rank, role in enumerate(parts)
        ]
        for rank in ranks:
            assert rank.stdout.readline() == "ready\n", rank.stderr.read()
        yield ranks


def text_of(daemon, *arguments, **options):
    return daemon.run("bin/epctl", *arguments, **options).stdout


def json_of(daemon, *arguments, **options):
    return json.loads(text_of(daemon, *arguments, "--json", **options))


def pick(record, *keys):
    return tuple(record[key] for key in keys)


def one_line(text):
    return " ".join(text.split())


def verdict_once(daemon, stalled, silent=()):
    """Asks until just these ranks are stalled or silent. What the verdict is plays no part."""

    def if_settled():
        verdict = json_of(daemon, "explain", *SOON)
        ranks = verdict["ranks"]
        found = {rank["rank"]: len(rank["stalls"]) for rank in ranks if rank["stalls"]}
        quiet = [rank["rank"] for rank in ranks if not rank["responds"]]
        return found == stalled and quiet == list(silent) and verdict

    return wait_until(if_settled, f"ranks to have these numbers of stalls: {stalled}")


def text_with(daemon, words, *arguments):
    """Asks again, since on a loaded machine a rank may miss a request for its report."""
    return wait_until(
        lambda: words in one_line(text := text_of(daemon, *arguments)) and text,
        f"epctl {arguments} to say '{words}'",
    )
