"""The command line's mistakes: each is named before anything runs."""

import re

import pytest

EXIT_USAGE = 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "name a benchmark"),
        ("jump", "no benchmark 'jump'"),
        ("put get", "unexpected argument 'get'"),
        ("put --fast", "no option --fast"),
        ("put -z", "no option -z"),
        ("put --path pigeon", "no path 'pigeon'"),
        ("put --platform tpu", "no platform 'tpu'"),
        ("put --size", "--size needs a value"),
        ("put --size 0", "--size must be"),
        ("put --size 4X", "'4X'"),
        ("put --size 99999999999T", "--size must be"),
        ("put --ranks 0", "--ranks must be"),
        ("put --ranks -1", "--ranks must be"),
        ("put --ranks two", "'two'"),
        ("put --depth 0", "--depth must be"),
        ("put --depth 1000000", "--depth must be"),
        ("put --iters 0", "--iters must be"),
        ("put --seconds 0", "--seconds must be"),
        ("put --seconds nan", "--seconds must be"),
        ("put --waves 0", "--waves must be"),
        ("put --queues 4", "--queues does not go with put"),
        ("get --sustained", "--sustained does not go with get"),
        ("atomic --idle-queues 4", "--idle-queues does not go with atomic"),
        ("setup --waves 4", "--waves does not go with setup"),
        ("atomic --size 16", "leave --size out"),
        ("post --path store", "path store has none"),
        ("put --tokens 4", "--tokens does not go with put"),
        ("moe --waves 4", "--waves does not go with moe"),
        ("moe --mode fast", "no mode 'fast'; --mode is one of: ll ht"),
        ("moe --routing l", "no routing 'l'"),
        ("moe --format fp4", "no format 'fp4'"),
        ("moe --tokens 0", "--tokens must be"),
        ("moe --hidden 100", "multiple of 8"),
        ("moe --experts 2049", "--experts must be"),
        ("moe --topk 33", "--topk must be"),
        ("moe --experts 4 --topk 5", "only 4 experts"),
        ("moe --method fast", "--method is one of: auto whole split together chained"),
        ("moe --mode ht --method whole", "only with --mode ll"),
        ("moe --ranks-per-node 0", "--ranks-per-node must be"),
        ("moe --ranks-per-node 2 --path soft", "but path soft is forced"),
        ("put --ranks-per-node 2", "--ranks-per-node does not go with put"),
        ("moe --layout tiled", "--layout is one of: auto padded plain grouped"),
        ("moe --layout plain --sums expert", "--sums is one of: auto none rank node"),
        ("moe --sums node", "--sums needs --layout plain or grouped"),
        ("moe --mode ht --layout padded", "only with --mode ll"),
        ("moe --mode ht --in-place", "only with --mode ll"),
        ("moe --in-place --shrink", "leave --in-place out"),
        ("moe --in-heap", "only with --mode ht"),
        ("moe --mode ht --blocks 321", "at most 320"),
        ("allreduce --type fp8", "cannot sum fp8"),
        ("alltoall --size 6", "no whole number of FP32"),
        ("alltoall --size 8 --max-size 64", "leave --max-size out"),
        ("alltoall --mpi", "mpirun"),
        ("allgather --mpi", "--mpi does not go with allgather"),
        ("overlap --blocks 129", "at most 128"),
        ("check --size 4K", "leave --size out"),
        ("check --ranks 1", "at least 2 ranks"),
        ("check --only luck", "--only is one of: signal"),
        ("check --report=", "the name of a file"),
        ("put --only signal", "--only does not go with put"),
    ],
)
def test_wrong_usage(prefix, line, words):
    result = prefix.run("bin/epbench", *line.split(), expect=EXIT_USAGE)
    assert words in result.stderr
    assert result.stdout == ""


def test_ranks_must_agree_with_the_launcher(prefix):
    result = prefix.run("bin/epbench", "put", "--ranks", 2, expect=EXIT_USAGE, RANK=0, WORLD_SIZE=3)
    assert "the launcher started 3" in result.stderr


def test_help_names_every_flag(plain):
    flags = """ranks path platform size depth iters seconds waves queues sustained idle-queues
               processes json version help mode tokens hidden experts topk routing format blocks
               in-heap shrink type max-size staged mpi splits host-heap only report method
               ranks-per-node layout sums in-place"""
    named = re.findall(r"--([a-z-]+)", plain.run("bin/epbench", "--help").stdout)
    assert set(named) >= set(flags.split())


def test_version(plain):
    assert re.fullmatch(r"epbench \d+\.\d+\.\d+\n", plain.run("bin/epbench", "--version").stdout)
