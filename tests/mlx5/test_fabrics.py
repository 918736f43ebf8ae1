"""Which NICs connect the ranks of several nodes, on each kind of network."""

import collections
import dataclasses
import errno
import itertools
from pathlib import Path

import pytest
from coll import settings as coll
from moe import settings as moe
from rigs.nic_model.machine import Nic, on_hosts
from rigs.scripted.rank import spread_over

from support.rig import cases_in, held_address, wait_until

SYSCTLS = ("accept_local", "rp_filter", "arp_ignore")
# As a number of routers: the kernel has a route, and packets get nowhere. See model/fabric.c.
DEAD_END = 254


def routes_between(nics, routers):
    """`routers` gives their number for two NICs, or 0 for no route."""
    pairs = itertools.combinations(nics, 2)
    return {(a.subnet(), b.subnet()): routers(a, b) for a, b in pairs if a.subnet() != b.subnet()}


def flat(hosts=2, rails=2):
    return {"nics": on_hosts(hosts, rails, "10.0.{host}.1{rail}/16")}


def routed(hosts=2, rails=2):
    nics = on_hosts(hosts, rails, "10.{rail}.0.1{host}/24")
    return {"nics": nics, "routes": routes_between(nics, lambda a, b: 3)}


def isolated(hosts=2, rails=2, across=0):
    nics = on_hosts(hosts, rails, "10.{rail}.{host}.1/31")
    return {
        "nics": nics,
        "routes": routes_between(nics, lambda a, b: 1 if a.name == b.name else across),
    }


def isolated_behind_gateways(hosts=2, rails=2):
    return isolated(hosts, rails, across=DEAD_END)


def two_fabrics(hosts=2, rails=2):
    """With one prefix, and the same LIDs in each."""
    nics = on_hosts(hosts, rails)
    return {"nics": [dataclasses.replace(nic, ib_subnet=int(nic.name[-1])) for nic in nics]}


def one_fabric(hosts=2, rails=2):
    return {"nics": on_hosts(hosts, rails)}


CONNECTED = [flat, routed, one_fabric]
ISOLATED = [isolated, isolated_behind_gateways, two_fabrics]


@pytest.fixture(params=["direct", "proxy"])
def path(request):
    """One of each backend: `relay` connects as `direct` does."""
    return request.param


@pytest.fixture
def job_on(start_job, cleanup):
    """job_on(daemons, each): ranks that have not joined, that many at each daemon."""

    def start(daemons, each=2, **variables):
        places = [daemon for daemon in daemons for _ in range(each)]
        return start_job(daemons[0], len(places), **spread_over(places, cleanup), **variables)

    return start


def rails_used(daemons):
    return {(qp["device"], qp["peer_device"]) for each in daemons for qp in each.lent_qps()}


def notes_of(daemons):
    return [note for daemon in daemons for rank in daemon.ranks() for note in rank["notes"]]


def probes_of(daemon):
    """While a job runs, no other QP that was connected has been destroyed."""
    return [qp for qp in daemon.machine.qps() if qp["state"] == "destroyed" and qp["retries"]]


def check_atomics(job):
    for target in range(len(job)):
        assert sorted(job.value("add", target)) == list(range(len(job)))


@pytest.mark.parametrize("network", CONNECTED)
def test_nearest_connects_to_nearest(start_nodes, job_on, network, path):
    daemons = start_nodes(**network(), path=path)
    job_on(daemons, TEST_NO_ATOMICS=1).join().check_data_moves()
    for daemon in daemons:
        assert sorted(rank["nics"] for rank in daemon.ranks()) == [["mlx5_0:1"], ["mlx5_1:1"]]
    assert len(rails_used(daemons)) == 4
    assert not notes_of(daemons)


@pytest.mark.parametrize("network", ISOLATED)
def test_pairs_keep_to_one_rail(start_nodes, job_on, network, path):
    daemons = start_nodes(**network(), path=path)
    before = [daemon.idle_holdings() for daemon in daemons]
    job = job_on(daemons).join()
    job.check_data_moves()
    assert rails_used(daemons) == {("mlx5_0", "mlx5_0"), ("mlx5_1", "mlx5_1")}
    shown = "".join(daemon.run("bin/epctl", "jobs").stdout for daemon in daemons)
    assert "reports: a far NIC" in shown
    cause = "there is no route" if network is isolated else "a write got no answer"
    far = [note for note in notes_of(daemons) if note.startswith("a far NIC")]
    assert far
    assert all(words in note for note in far for words in ("mlx5_0:1 (", "mlx5_1:1 (", cause))
    job.do("leave")
    for daemon, holdings in zip(daemons, before, strict=True):
        daemon.await_holdings(holdings)


@pytest.mark.parametrize("network", [flat, routed, isolated, two_fabrics])
@pytest.mark.parametrize(
    ("program", "case", "settings"),
    [("moe", "random_shapes", moe), ("coll", "random_calls", coll)],
    ids=["moe", "coll"],
)
def test_moe_and_the_collectives(start_nodes, cleanup, plain, network, program, case, settings):
    daemons = start_nodes(**network())
    variables = settings.variables_for(plain, "auto", world=4, rounds=2, elements=2**12)
    variables |= {f"TEST_SOCKET_{n}": daemon.socket for n, daemon in enumerate(daemons)}
    daemons[0].run(
        f"tests/{program}", case, TEST_NODES=2, EPD_BOOTSTRAP=held_address(cleanup), **variables
    )
    for daemon in daemons:
        # A ring of the default depth is a rank's. Two ranks have two remote peers each, and MoE's
        # have a second QP to their forwarders, which only long lists use.
        lent = [qp for qp in daemon.machine.qps() if qp["blocks"] == 1024]
        assert len(lent) == (6 if program == "moe" else 4)
        assert sum(qp["wqes"] > 0 for qp in lent) >= 4


def test_a_probe_never_gets_to_a_stranger(start_nodes, job_on):
    daemons = start_nodes(**two_fabrics())
    job_on(daemons, TEST_NO_ATOMICS=1).join()
    for daemon in daemons:
        taken_by = sorted((qp["device"], qp["peer_device"]) for qp in probes_of(daemon))
        assert taken_by == [(f"mlx5_{n}", to) for n in (0, 1) for to in ("", f"mlx5_{n}")]


def test_addresses_that_do_not_resolve_are_awaited_together(start_nodes, job_on):
    daemons = start_nodes(**isolated(rails=4), setup=["hold arp"])
    job = job_on(daemons, 4, TEST_NO_ATOMICS=1)
    job.send("join")
    for daemon in daemons:
        wait_until(lambda m=daemon.machine: m.state()["calls_held"] == 4 * 3, "all time-outs")
        daemon.machine.tell("hold", "nothing")
    for rank in job:
        rank.receive().check()
    assert [daemon.machine.state()["calls"]["arp"] for daemon in daemons] == [4 * 3] * 2


@pytest.mark.parametrize("network", [routed, two_fabrics])
def test_a_node_probes_only_its_two_neighbours(start_nodes, job_on, network):
    daemons = start_nodes(**network(hosts=4))
    job_on(daemons, TEST_NO_ATOMICS=1).join().check_data_moves()
    assert [len(probes_of(daemon)) for daemon in daemons] == [2 * 2 * 2] * 4
    assert len(rails_used(daemons)) == (4 if network is routed else 2)


def test_all_nodes_are_probed_if_neighbours_prove_nothing(start_nodes, job_on):
    """Only nodes 0 and 1 have routes across the rails."""
    nics = isolated(hosts=4)["nics"]
    routes = routes_between(nics, lambda a, b: int(a.name == b.name or a.host + b.host == 1))
    daemons = start_nodes(nics, routes=routes)
    job_on(daemons, TEST_NO_ATOMICS=1).join().check_data_moves()
    assert [len(rails_used([daemon])) for daemon in daemons] == [4, 4, 2, 2]


def test_dead_ports_do_not_split_a_rail(start_nodes, job_on):
    """Nodes 0 and 2 have no neighbour on rail 1."""
    nics = two_fabrics(hosts=4)["nics"]
    daemons = start_nodes([dataclasses.replace(n, up=not n.ib_subnet & n.host) for n in nics])
    job_on(daemons, TEST_NO_ATOMICS=1).join().check_data_moves()
    assert ("mlx5_1", "mlx5_1") in rails_used(daemons)


@pytest.mark.parametrize("hosts", [2, 4])
def test_a_lost_probe_is_tried_again_like_a_queue(start_nodes, job_on, hosts):
    daemons = start_nodes(on_hosts(hosts), "--retries", 5)
    daemons[1].machine.tell("lose", 1)
    job_on(daemons, 1).join().check_data_moves()
    ring = [3] * min(hosts - 1, 2)
    assert sorted(qp["retries"] for qp in probes_of(daemons[1])) == [*ring, 5]
    assert len(probes_of(daemons[-1])) == 2


def test_a_node_that_loses_all_its_first_probes_joins(start_nodes, job_on):
    daemons = start_nodes(on_hosts(4))
    daemons[1].machine.tell("lose", 2)
    job_on(daemons, 1).join().check_data_moves()


def test_a_lost_probe_within_a_node_costs_no_near_nic(start_nodes, job_on):
    daemons = start_nodes(**one_fabric(hosts=1), setup=["lose 1"])
    job_on(daemons, EPD_PATH="queue").join()
    assert ("mlx5_0", "mlx5_1") in rails_used(daemons)


@pytest.mark.parametrize("prefix", ["plain", "asan"], indirect=True)
def test_only_ports_that_fail_probe_every_node(start_nodes, job_on, prefix):
    """Only the first ports of nodes 0 and 1 have no route to each other."""
    nics = isolated(hosts=6)["nics"]
    routes = routes_between(nics, lambda a, b: int((a, b) != (nics[0], nics[2])))
    daemons = start_nodes(nics, routes=routes, prefix=prefix)
    job_on(daemons, TEST_NO_ATOMICS=1).join()  # a queue with no route would fail this
    ring, from_bad_ports = 2 * 2 * 2, 2 * 2
    assert [len(probes_of(daemon)) for daemon in daemons[3:5]] == [ring + from_bad_ports] * 2


@pytest.mark.parametrize("case", cases_in(Path(__file__).parent / "planning.c"))
def test_1024_ranks(prefix, case):
    prefix.run("tests/mlx5-planning", case)


def test_rails_need_not_have_the_same_names_on_each_node(start_nodes, job_on):
    nics = [dataclasses.replace(n, ib_subnet=n.ib_subnet ^ n.host) for n in two_fabrics()["nics"]]
    daemons = start_nodes(nics)
    job_on(daemons, 1, TEST_NO_ATOMICS=1).join().check_data_moves()
    assert all(one != other for one, other in rails_used(daemons))


def test_ports_that_no_rank_is_near_are_left_alone(start_nodes, job_on):
    daemons = start_nodes(**routed(rails=4))
    job_on(daemons, 1).join().check_data_moves()
    assert all(len({qp["device"] for qp in each.machine.qps()}) == 1 for each in daemons)


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        ({"address": "10.0.0.1/24"}, {"address": "10.0.1.1/24"}, "there is no route"),
        ({"address": "10.0.0.1/24"}, {"address": "fd00::1/64"}, "IPv4 address and the other IPv6"),
        ({"address": "10.0.0.1/24"}, {}, "one is InfiniBand and the other RoCE"),
        ({}, {"ib_subnet": 1}, "a write got no answer; they are on separate fabrics"),
        ({}, {"ib_subnet": 1, "ib_prefix": 1}, "GIDs that have a FLID"),
    ],
    ids=["route", "family", "link", "fabric", "router"],
)
def test_a_pair_that_cannot_connect_is_named(start_nodes, job_on, one, other, cause):
    daemons = start_nodes([Nic("mlx5_0", **one), Nic("mlx5_1", host=1, **other)])
    before = daemons[0].idle_holdings()
    for error in job_on(daemons).errors_of("join"):
        assert all(words in error for words in ("mlx5_0:1 (", "mlx5_1:1 (", cause)), error
    daemons[0].await_holdings(before)


def test_an_error_names_the_probe_that_it_goes_by(start_nodes, job_on):
    """Node 4 has no routes, and is not next to node 1."""
    nics = isolated(hosts=5, rails=1)["nics"]
    routes = routes_between(nics, lambda a, b: int(b.host < 4))
    error = job_on(start_nodes(nics, routes=routes), 1).errors_of("join")[1]
    assert (
        "mlx5_0:1 (10.0.1.1/31) to rank 4's mlx5_0:1 (10.0.4.1/31), going by a probe from rank 0's "
        "mlx5_0:1 (10.0.0.1/31) to rank 4's mlx5_0:1 (10.0.4.1/31): there is no route"
    ) in error


@pytest.mark.parametrize("hosts", [2, 4])
def test_a_route_that_carries_nothing_fails_the_join(start_nodes, job_on, hosts):
    nics = isolated(hosts, rails=1)["nics"]
    daemons = start_nodes(nics, routes=routes_between(nics, lambda a, b: DEAD_END))
    for answer in job_on(daemons, 1).try_to_join():
        answer.check(-errno.ECONNRESET, "does not take the addresses")


class RoutableNic(Nic):
    def gids(self, serial):
        with_flid = f"fe80:0:{0x900 + serial:x}:{self.ib_prefix:x}:2:c903:0:{serial:x}"
        return [*super().gids(serial), (1, "ib", with_flid, 64, False)]


def test_an_infiniband_router_is_crossed_by_flid(start_nodes, job_on):
    nics = [RoutableNic("mlx5_0", host=n, ib_subnet=n, ib_prefix=n) for n in range(2)]
    daemons = start_nodes(nics, "--gid-index", 1, routes={(0, 1): 1})
    job_on(daemons, 1).join().check_data_moves()


def test_routed_spares_the_probes(start_nodes, job_on):
    network = routed()
    daemons = start_nodes(network.pop("nics"), "--routed", **network)
    job_on(daemons).join().check_data_moves()
    assert not any(map(probes_of, daemons))


@pytest.mark.parametrize("network", CONNECTED)
def test_atomics_work_with_the_default_options(start_nodes, job_on, network, path):
    daemons = start_nodes(**network(), path=path)
    job = job_on(daemons, TEST_BLOCK_CONTEXTS=[None, 1][path == "direct"]).join()
    job.do("region")
    check_atomics(job)
    job.check_data_moves()
    job.do("barrier")
    for daemon in daemons:
        opened = [len(rank["nics"]) for rank in daemon.ranks()]
        assert opened == [2 if network is flat else 1] * 2
        # Each rank's heap and region are registered with its nearest NIC alone.
        sizes = collections.Counter(mr["bytes"] for mr in daemon.machine.tell("mrs"))
        assert [count for size, count in sizes.items() if size >= 256 << 10] == [2, 2]


def test_a_job_without_atomics_does_not_wait_for_local_addresses(start_nodes, job_on):
    daemons = start_nodes(**flat())
    job = job_on(daemons, TEST_NO_ATOMICS=1).join()
    for daemon in daemons:
        assert "arp" not in daemon.machine.state()["calls"]
        assert [(q["rank"] // 2 != q["peer"] // 2) for q in daemon.ask("queues")] == [True] * 8
    for error in job.errors_of("contexts"):
        assert all(name in error for name in SYSCTLS), error
    job.check_data_moves()


@pytest.mark.parametrize("accept_local", [0, 1])
def test_queues_within_a_node_on_a_flat_subnet(start_nodes, job_on, accept_local):
    daemons = start_nodes(**flat(hosts=1), setup=[f"accept_local {accept_local}"])
    job = job_on(daemons, EPD_PATH="queue").join()
    job.check_data_moves()
    assert (("mlx5_0", "mlx5_1") in rails_used(daemons)) == accept_local
    check_atomics(job)


def test_atomics_that_cannot_work_name_the_sysctls(start_nodes, job_on):
    daemons = start_nodes(**flat())
    job = job_on(daemons, EPD_PATH="queue").join()
    job.check_data_moves()
    errors = [error for target in range(4) if (error := job[0].error_of("add", target))]
    assert len(errors) == 2
    assert all(name in error.text for error in errors for name in SYSCTLS)
    assert all("accept_local" in note for note in notes_of(daemons))


def test_the_daemon_checks_requests_for_probes(start_on):
    daemon = start_on(None, "--max-queues", 1)
    before = daemon.idle_holdings()
    for _ in range(2):
        daemon.run("tests/mlx5-raw", "probes_are_checked")
        daemon.await_holdings(before)


@pytest.mark.parametrize("prefix", ["plain", "asan"], indirect=True)
@pytest.mark.parametrize(
    "call", ["ibv_alloc_pd", "ibv_create_cq", "ibv_create_qp", "ibv_post_send", "ibv_poll_cq"]
)
def test_a_call_of_a_probe_fails(start_nodes, job_on, prefix, call):
    daemons = start_nodes(**one_fabric(), prefix=prefix)
    before = daemons[1].idle_holdings()
    daemons[1].machine.tell("fail", call, 2, errno.EIO)
    job = job_on(daemons)
    assert all(f"{call} on mlx5_" in error for error in job.errors_of("join"))
    daemons[1].await_holdings(before)
