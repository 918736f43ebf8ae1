"""Collectives against a plain reference. A failure names its seed, which TEST_SEED repeats."""

import re
from pathlib import Path

import pytest
from coll.settings import variables_for
from moe.settings import GPU, PLACES
from moe.stopping import CAUSES, STOPS, check_stop

from support.rig import HANG_SECONDS, SOURCE, cases_in

HERE = Path(__file__).parent
OVERLAPS = cases_in(HERE / "overlaps.c")
FAULTS = cases_in(HERE / "faults.c")
LIFE = cases_in(HERE / "life.c")
SHAPES = [case for case in cases_in(HERE / "shapes.c") if case != "random_calls"]
BY_NODE = cases_in(HERE / "by_node.c")
# Equal nodes; nodes whose ranks alternate; and three layers on two rails.
NODES = ["aabb", "abcabc", "aaaaabbccc"]
ABSENCE = "an_absent_rank_is_named_at_the_communicators_deadline"
JOBS = [("store", 1), ("store", 2), ("store", 5), ("soft", 1), ("soft", 3), ("abab", None)]


@pytest.fixture
def run(start_daemon, plain):
    """run(case, where, wave). The other keywords become TEST_ variables."""

    def run_case(case, where, wave=1, prefix=plain, flags=(), seconds=HANG_SECONDS, **settings):
        variables = variables_for(prefix, where, wave, **settings)
        return start_daemon(prefix, *flags).run("tests/coll", case, seconds=seconds, **variables)

    return run_case


def seed_of(*job):
    return 1000 * sum(repr(job).encode())


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize(("where", "world"), JOBS)
def test_random_calls(run, where, world, wave):
    run("random_calls", where, wave, world=world, seed=seed_of(where, world), rounds=20)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("goes_on", [0, 1])
@pytest.mark.parametrize("where", NODES[1:])
def test_random_calls_by_node(run, where, goes_on, wave):
    run("random_calls", where, wave, seed=seed_of(where, goes_on), rounds=5, goes_on=goes_on)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("case", BY_NODE)
def test_by_node(run, case, wave):
    run(case, "aabbcc", wave)


@pytest.mark.parametrize(
    ("case", "seed"),
    [
        ("rails_alone_carry_every_size", 0),
        ("rails_alone_refuse_what_needs_all_peers", 0),
        ("a_late_rank_is_named_on_every_node", 1),
        ("ranks_that_disagree_are_named_with_their_values", 0),
        ("a_dead_rank_ends_each_call_with_its_rank", 2),
        ("a_death_in_mid_call_is_blamed_on_no_survivor", 0),
    ],
)
def test_unequal_nodes(run, case, seed):
    run(case, "aaabbccc", seed=seed, rounds=3)


def test_a_late_rank_is_named_along_rails_alone(run):
    run("a_late_rank_is_named_on_every_node", "aabb", rails_only=1, by_node=1)


def test_nodes_with_the_least_room_and_queues_that_lag(run):
    small = {"blocks": 1, "bytes": 4224, "most_bytes": 1000, "rounds": 3}
    run("random_calls", "aabb", flags=["--soft-delay", 100], **small)


@pytest.mark.parametrize("wave", [32, 64])
@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("case", ["random_calls", "all_to_all_inside_a_kernel"])
def test_wide_waves(run, case, where, wave):
    run(case, where, wave, seed=seed_of(where, wave), rounds=3, most_bytes=36000)


@pytest.mark.parametrize("where", ["store", "aab"])
def test_faults_with_wide_waves(run, where):
    run("ranks_that_disagree_are_named_with_their_values", where, 64)


@pytest.mark.parametrize("wave", [pytest.param(1, marks=pytest.mark.long), GPU])
@pytest.mark.parametrize("where", ["store", "aabb"])
def test_long_messages_and_many_blocks(run, where, wave):
    sizes = {"most_bytes": 2**20, "bytes": 2**22, "blocks": 16}
    run("random_calls", where, wave, world=4, rounds=6, seed=seed_of(where), **sizes)


@pytest.mark.long
@pytest.mark.parametrize(("wave", "rounds"), [(1, 1000), (32, 100), (64, 100)])
@pytest.mark.parametrize(("where", "world"), [*JOBS, *((where, None) for where in NODES)])
def test_many_random_calls(run, where, world, wave, rounds):
    rounds //= 10 if where in NODES else 1  # which have more ranks to check
    run("random_calls", where, wave, world=world, seed=10**7, rounds=rounds, seconds=1800)


def test_more_ranks_than_a_block_keeps_in_shared_memory(run):
    run("random_calls", "a" * 32 + "b", blocks=2, most_bytes=20000, rounds=1, seed=seed_of("far"))


def test_the_least_room_and_queues_of_two_slots(run):
    run("random_calls", "soft", world=2, blocks=1, bytes=2176, depth=2, most_bytes=2000, rounds=4)


def test_messages_of_several_tiles(run):
    run("random_calls", "store", world=2, blocks=1, most_bytes=300000, rounds=3, seed=6)


def test_a_process_for_each_rank(run):
    run("random_calls", "aab", processes=1, rounds=4)


def test_queues_that_lag_each_by_itself(run):
    run("back_to_back_reuse_with_skewed_ranks", "soft", flags=["--soft-delay", 300], rounds=1)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["store", "aab"])
@pytest.mark.parametrize("case", SHAPES + OVERLAPS + FAULTS)
def test_case(run, case, where, wave):
    run(case, where, wave)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", ["store", "soft"])
@pytest.mark.parametrize("case", [*LIFE, ABSENCE])
def test_life(run, case, where, wave):
    run(case, where, wave)


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize(("seed", "drop"), [(0, 0), (10, 0), (6, 1)])
def test_a_dead_rank(run, where, seed, drop):
    run("a_dead_rank_ends_each_call_with_its_rank", where, seed=seed, drop=drop)


@pytest.mark.parametrize("where", PLACES)
def test_a_death_in_mid_call(run, where):
    run("a_death_in_mid_call_is_blamed_on_no_survivor", where)


@pytest.mark.parametrize(("where", "wave"), [("store", 1), ("aab", 64)])
def test_a_survivor_that_stays_away(run, where, wave):
    run("a_death_ends_the_wait_for_a_survivor_that_stays_away", where, wave)


@pytest.mark.parametrize("where", ["store", "soft"])
def test_a_loss_that_one_rank_alone_has_seen(run, where):
    run("a_loss_that_one_rank_alone_has_seen_fails_all_that_get_its_data", where)


@pytest.mark.parametrize("sums", [0, 1])
def test_the_fast_path_hears_of_an_earlier_loss(run, sums):
    run("a_short_call_fails_on_another_ranks_earlier_loss", "store", sums=sums)


@pytest.mark.parametrize("where", PLACES)
def test_a_rank_that_was_given_up(run, where):
    run("a_rank_that_was_given_up_hears_so_and_writes_no_outputs", where)


def test_a_read_that_comes_too_late(run):
    run("a_rank_that_reads_in_place_after_it_was_given_up_fails", "store")


@pytest.mark.parametrize(("cause", "graph", "where", "wave"), STOPS)
def test_a_failed_call_stops_its_stream(run, cause, graph, where, wave):
    calls = 0b111111 if wave else 0b010001 << graph
    settings = {"cause": CAUSES.index(cause), "graph": graph, "calls": calls}
    check_stop(
        run("a_failed_call_stops_its_stream", where, wave, **settings), cause, calls.bit_count()
    )


def test_a_loss_in_an_all_reduce_of_one_pass(run):
    result = run("a_shard_that_was_not_reduced_stops_every_rank", "store")
    assert result.stdout.count("stopped") == 3, result.stderr
    assert result.stderr.count("rank 1 has not done") == 2, result.stderr


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize(
    "case",
    [
        "a_call_inside_a_kernel_stops_nothing",
        "a_late_rank_writes_nothing_after_a_call_inside_a_kernel",
    ],
)
def test_a_failure_inside_a_kernel(run, case, wave):
    run(case, "store", wave)


@pytest.mark.parametrize("wave", [1, GPU])
@pytest.mark.parametrize("where", PLACES)
def test_random_calls_of_a_job_that_goes_on_after_faults(run, where, wave):
    run("random_calls", where, wave, seed=seed_of(where), rounds=8, goes_on=1)


def test_what_peers_see_is_ordered_at_system_scope():
    """One GPU, or a CPU, would pass every other test with a narrower scope."""
    paths = [*(SOURCE / "kernels/coll").iterdir(), SOURCE / "kernels/device/peer.h"]
    code = " ".join("".join(path.read_text() for path in paths).split())
    order = (SOURCE / "kernels/device/order.h").read_text()
    scopes = dict(re.findall(r"(epd_order_\w+)\(void\)\s*{\s*epd_fence_\w+\((\w+)\)", order))
    assert {scopes[name] for name in re.findall(r"epd_order_\w+", code)} == {"EPD_SCOPE_SYSTEM"}
    for word, scope in re.findall(r"epd_word_\w+\( ?([^,]+),[^;]*?EPD_SCOPE_(\w+)", code):
        assert scope == "SYSTEM" or re.search(
            r"(tickets|ended_call|lost|first_loss|broken_at)$", word
        ), word
    signals = re.findall(r"([^;{]*); epd_word_store\([^;]*EPD_SCOPE_SYSTEM", code)
    assert {before.strip() for before in signals} == {"epd_order_data_before_flag()"}


@pytest.mark.parametrize("prefix", ["asan", "tsan"], indirect=True)
@pytest.mark.parametrize(
    ("case", "where"),
    [
        ("random_calls", "store"),
        ("random_calls", "aab"),
        ("random_calls", "aabb"),
        ("back_to_back_reuse_with_skewed_ranks", "store"),
        ("two_jobs_run_at_once_and_one_outlives_the_other", "store"),
        ("options_are_checked_on_all_ranks", "store"),
        ("a_refused_call_releases_the_others", "store"),
        ("ranks_that_disagree_are_named_with_their_values", "aab"),
    ],
)
def test_under_sanitizers(run, prefix, case, where):
    run(case, where, prefix=prefix, seed=seed_of(where, prefix.root.name), most_bytes=36000)
