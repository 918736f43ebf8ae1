"""The control target's seeds, in the format of control/step.h. Requests are protobuf's text."""

import functools
import struct
import subprocess

from support.rig import SOURCE

SEND, SEND_ADDRESSED, SEND_SPILLED, SCRIBBLE, HANG_UP, SHUT_DOWN, WAIT, DRAIN, STOP = range(9)
ADMINISTRATOR, USER, USER_IN_CONTAINER, OTHER_USER, UNSEEN = range(5)
SEALED, PIPE, OWN_SOCKET = 0, 4, 6
HURRIES = 1
PORT_BYTES, CONTROL_QP_ADDR_BYTES, QUEUE_END_BYTES = 64, 16, 8
REPORT_GIVEN_AT, FIRST_FAULT_AT = 8, 64
DOORBELLS_AT = 3 * 4096


@functools.cache
def encode(text):
    command = ["protoc-c", f"--proto_path={SOURCE}/proto", "--encode=wire.Packet", "control.proto"]
    return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout


def step(action, client=0, payload=b"", identity=ADMINISTRATOR, flags=0, fd=None):
    header = (action, client, identity, flags, fd or 0, fd is not None, len(payload))
    return struct.pack("<6BH", *header) + payload


def send(client, request, action=SEND, **options):
    return step(action, client, encode(request), **options)


def scribble(client, offset, *words):
    return step(SCRIBBLE, client, struct.pack(f"<H{len(words)}Q", offset, *words))


def zeros(count):
    return '"' + r"\0" * count + '"'


def hello(client, identity=ADMINISTRATOR, predecessor=0):
    versions = "protocol_version: 3 layout_version: 3"
    return send(client, f"hello {{{versions} predecessor: {predecessor}}}", identity=identity)


def join(client, rank, secret="a", heap="", fd=SEALED, **options):
    heap = f"heap {{rank: {rank} length: 65536 has_fd: true {heap}}}"
    job = f'name: "job" secret: "{secret * 16}" world: 2 platform: "cpu"'
    return send(client, f"join {{{job} {heap}}}", fd=fd, **options)


def gather(client, timeout_ms=60000):
    slot = f'name: "job" launch: "1" rank: {client} world: 2'
    return send(client, f'gather {{{slot} timeout_ms: {timeout_ms} data: "data"}}')


def member(client, identity=ADMINISTRATOR, secret="a", nics="nics: 1"):
    opening = send(client, f"open_nics {{{nics}}}")
    return [hello(client, identity), join(client, client, secret), opening]


def queues(shape="depth: 4"):
    """Two each way between clients 0 and 1, and a loopback."""
    addresses = f"remote_qpns: [0, 0] remote_psns: [0, 0] remote_ports: {zeros(PORT_BYTES)}"
    return [
        send(0, f"create_set {{nics {{contexts: 2 peers: 1 loopback: true {shape}}}}}"),
        send(1, f"create_set {{nics {{contexts: 2 peers: 0 loopback: true {shape}}}}}"),
        send(0, f"connect_set {{nics {{{addresses}}}}}", SEND_ADDRESSED),
        send(1, f"connect_set {{nics {{{addresses}}}}}", SEND_ADDRESSED),
    ]


def item_for_rank_1():
    return send(0, r'send_items {exchange: 1 item_bytes: 8 items: "\1\0\0\0item" timeout_ms: 9999}')


def on_any_backend():
    region = send(0, "add_region {offset: 4096 length: 8192}", fd=SEALED)
    listing = "list {queues: true reports: true}"
    return {
        "gathers": [hello(0), hello(1), gather(0), gather(1), gather(1), gather(0)],
        "slow-gather": [hello(0), gather(0), send(0, "waiting {waited_ms: 1}")],
        "whole-job": [
            *member(0),
            *member(1),
            send(0, "get_heaps {}"),
            item_for_rank_1(),
            send(1, "receive_items {exchange: 1}"),
            region,
            *queues(),
            send(0, 'note {text: "slow"}'),
            scribble(0, DOORBELLS_AT, 5),
            send(1, "list {queues: true}"),
            send(1, "get_status {}"),
            send(0, "remove_region {}"),
            send(0, "destroy_queues {}"),
            send(0, "leave {}"),
            join(0, 0, "b"),
        ],
        "tenants": [
            *member(0, USER),
            *member(1, USER_IN_CONTAINER),
            scribble(0, REPORT_GIVEN_AT, 2**64 - 1),
            scribble(1, REPORT_GIVEN_AT, 2**64 - 1),
            scribble(1, FIRST_FAULT_AT, 1, 2, 3),
            hello(2, OTHER_USER),
            send(2, listing),
            send(0, listing),
            send(2, "get_status {}"),
        ],
        "operators": [
            *member(0),
            *member(1),
            *queues(),
            hello(2, OTHER_USER),
            *(send(each, ask) for ask in ("get_events {}", "get_totals {}") for each in (2, 0)),
            send(0, "get_config {}"),
            send(0, "drain {}"),
            send(0, "evict {job: 1}"),
        ],
        "gpu-heap": [
            hello(0, UNSEEN),
            hello(1, UNSEEN),
            join(0, 0, heap='kind: DEVICE handle: "handle"', fd=PIPE),
            join(1, 1, action=SEND_SPILLED),
            send(1, "get_heaps {}", SEND_SPILLED),
            send(1, "list {}"),
        ],
        "deaths": [
            *member(0),
            *member(1),
            region,
            *queues("depth: 1024"),
            send(0, "destroy_queues {}", flags=HURRIES),
            step(HANG_UP, 0),
            step(WAIT),
            step(SHUT_DOWN, 1),
        ],
        "stop": [*member(0), *member(1), *queues(), step(DRAIN), step(STOP)],
    }


def handovers():
    """Client 1 is the other daemon. After its Commit or Attach, its connection is the link."""
    sibling = '{handover_version: 1 version: "0.2.0" node: 7 pid: 1}'
    offer = [hello(1), send(1, f"replace {sibling}")]
    commit = send(1, "commit {}")
    attach = [hello(1), send(1, f"attach {sibling}")]
    forwarded = send(1, "forwarded {is_administrator: true}", fd=OWN_SOCKET)
    return {
        "replaced": [
            *member(0, USER),
            hello(2),
            *offer,
            commit,
            forwarded,
            send(0, "add_region {length: 4096}", fd=SEALED),
            step(HANG_UP, 1),
            send(0, "leave {}"),
            step(WAIT),
        ],
        "replaced-while-forming": [hello(0), gather(0), *offer, commit],
        "offer-given-up": [*member(0), *offer, step(HANG_UP, 1), *offer, step(DRAIN)],
        "attached": [
            *attach,
            *member(0),
            hello(2, USER, predecessor=7),
            step(HANG_UP, 2),
            hello(2),
            send(2, f"replace {sibling}"),
            step(HANG_UP, 1),
            send(2, "commit {}"),
        ],
    }


def on_soft():
    """Where a queue's number is known beforehand."""
    dump = send(0, 'get_ring {job: 1 nic: "soft" qpn: 256 slots: 2}')
    return {"dump": [*member(0), *member(1), *queues(), scribble(0, DOORBELLS_AT, 5), dump]}


def on_a_nic():
    """Clients 0 and 1 are in jobs of their own, so that one daemon stands for two nodes."""
    addresses = f"ends: {zeros(2 * CONTROL_QP_ADDR_BYTES)} ports: {zeros(2 * PORT_BYTES)}"
    control_qps = [
        *member(0, secret="a"),
        *member(1, secret="b"),
        send(0, "open_control_qps {nodes: [0, 1] own_node: 0 nics: [0, 0]}"),
        send(1, "open_control_qps {nodes: [0, 1] own_node: 1 nics: [0, 0]}"),
        send(0, f"connect_control_qps {{{addresses}}}", SEND_ADDRESSED),
        send(1, f"connect_control_qps {{{addresses}}}", SEND_ADDRESSED),
        send(0, "start_control_qps {}"),
        item_for_rank_1(),
        step(WAIT),
        send(1, "receive_items {exchange: 1}"),
        send(1, "leave {}"),
        step(WAIT),
    ]
    addresses = f"ends: {zeros(2 * QUEUE_END_BYTES)} ports: {zeros(2 * PORT_BYTES)}"
    probes = [
        *member(0),
        *member(1),
        *(send(each, "open_probes {nics: [0, 0]}") for each in (0, 1)),
        *(send(each, f"connect_probes {{{addresses}}}", SEND_ADDRESSED) for each in (0, 1)),
        send(0, "send_probes {}"),
        send(0, "close_probes {}"),
    ]
    return {"control_qps": control_qps, "probes": probes}


def on_mlx5():
    nics = "nics: 3 doorbells: true"
    members = [*member(0, nics=nics), *member(1, nics=nics)]
    return {"direct": [*members, *queues("depth: 4 direct: true"), send(0, "list {queues: true}")]}


def conversations(backend):
    steps = on_any_backend() | handovers()
    steps |= on_a_nic() if backend != "soft" else on_soft()
    steps |= on_mlx5() if backend == "mlx5" else {}
    return {name: b"".join(each) for name, each in steps.items()}
