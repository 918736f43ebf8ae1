"""A client's words stay text. tests/epctl has more on the job's name."""

import json
import os

from support.rig import wait_until

# Each fits the shortest field. What is sent, and how a terminal gets it.
TEXTS = {
    "controls": (b"a\x1b[2J\r\x07\x7f", r"a\x1b[2J\x0d\x07\x7f"),
    "forged_line": (b"a\nepd:error:", r"a\x0aepd:error:"),
    "quotes": (b'"\'},{\\"', '"\'},{\\"'),
    "directives": (b"%s%n%9999999d", "%s%n%9999999d"),
    "reordering": ("a\u202e\x9b".encode(), r"a\xe2\x80\xae\xc2\x9b"),
    "bad_utf8": (b"\xff\xc0\xaf\xed\xa0\x80\xe2", r"\xff\xc0\xaf\xed\xa0\x80\xe2"),
}


def printable_lines(output):
    lines = output.decode("ascii").removesuffix("\n").split("\n")
    assert all(line.isprintable() for line in lines), lines
    return lines


def test_name_platform_gpu_and_note(daemon, me):
    """One job for each text, since `epctl jobs` waits for counters that these ranks never give."""
    ranks = [me.client(daemon, TEST_TEXT=os.fsdecode(sent)) for sent, _ in TEXTS.values()]
    for secret, rank in enumerate(ranks):
        rank.do("join_with_text", secret)
    as_json = daemon.run("bin/epctl", "jobs", "--json").stdout
    with daemon.spawn("bin/epctl", "jobs") as epctl:
        table = printable_lines(epctl.stdout.buffer.read())
    for rank in ranks:
        rank.kill()
    wait_until(lambda: daemon.log().count(" ends\n") == len(TEXTS), "the jobs to end")
    log = printable_lines(daemon.log_path.read_bytes())

    assert as_json.isascii() and len(table) == 2 + 2 * len(TEXTS)
    for job, (kind, (sent, shown)) in zip(json.loads(as_json), TEXTS.items(), strict=True):
        (rank,) = job["ranks"]
        in_json = shown if kind == "bad_utf8" else sent.decode()
        assert [job["name"], rank["platform"], rank["gpu"], *rank["notes"]] == [in_json] * 4
        assert table[job["id"]].split().count(shown) == 2
        assert f"job {job['id']} rank 0 reports: {shown}" in table
        # Its start, its rank's death and its end.
        assert sum(f"job {job['id']} '{shown}'" in line for line in log) == 3
