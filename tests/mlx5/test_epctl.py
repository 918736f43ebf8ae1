"""What epctl says of the paths that need a NIC."""

from epctl.exposition import parse_metrics
from epctl.planted import json_of, pick, text_of, text_with, verdict_once
from rigs.nic_model.machine import infiniband, roce

from support.rig import wait_until

PORT = '{device="mlx5_0",port="1"}'


def test_rung_but_not_completed(start_on, start_job, path):
    """With no time-out, the NIC tries for as long as its port is down."""
    daemon = start_on(None, "--ack-timeout", 0, path=path)
    job = start_job(daemon, 2, EPD_PATH=path).join()
    daemon.machine.tell("port", "mlx5_0", 0)
    daemon.await_log("is down")
    job[1].do("put", 0, 100)
    job[0].send("await", 1)

    verdict = verdict_once(daemon, {0: 1, 1: 1})
    assert pick(verdict, "kind", "guilty_rank") == ("rung_not_completed", 1)
    assert "epctl doctor" in verdict["next_step"]
    (queue,) = json_of(daemon, "queues", "--stalled", "--stall-time", 0.2)
    assert pick(queue, "rank", "path", "outstanding") == (1, path, 2)
    assert queue["bytes"] == (0 if path == "proxy" else None)
    assert [slot["cqe"] for slot in json_of(daemon, "dump", queue["qpn"])["slots"]] == [None] * 2
    assert len(json_of(daemon, "dump", queue["qpn"], "--last", 0)["slots"]) == 1
    assert "port mlx5_0:1 has gone down" in text_of(daemon, "--check", expect=5)

    daemon.machine.tell("port", "mlx5_0", 1)
    job[0].receive().check()
    job[1].do("quiet")
    text_with(daemon, "node healthy")
    assert not json_of(daemon, "explain")["stuck"]
    job[1].kill()
    metrics = parse_metrics(text_of(daemon, "metrics"))
    assert metrics[f"epd_completed_wqes_total{PORT}"] == 2
    assert (f"epd_moved_bytes_total{PORT}" in metrics) == (path == "proxy")


def test_a_batch_completes_with_its_last_wqe(start_on, start_job, path):
    daemon = start_on(path=path)
    job = start_job(daemon, 2, EPD_PATH=path).join()
    for call in ("batch", "put", "batch"):
        job[0].do(call, 1, 100)
    job[0].do("quiet")
    (queue,) = wait_until(
        lambda: [each for each in json_of(daemon, "queues") if each["completed"] == 8], "the sample"
    )
    assert pick(queue, "posted", "outstanding") == (8, 0)
    slots = json_of(daemon, "dump", queue["qpn"])["slots"]
    assert [slot["wqe"]["signaled"] for slot in slots] == [0, 0, 1, 1, 1, 0, 0, 1]
    for slot in slots:
        counter = slot["wqe"]["counter"] if slot["wqe"]["signaled"] else None
        assert (slot["cqe"] and slot["cqe"]["counter"]) == counter
    assert text_of(daemon, "dump", queue["qpn"]).count("unsignaled") == 4


def test_an_unsignaled_wqe_that_fails_is_shown(start_on, start_job, path):
    daemon = start_on(roce(), "--ack-timeout", 1, path=path)
    job = start_job(daemon, 2, EPD_PATH=path).join()
    job[0].do("batch", 1, 100)
    job[0].do("quiet")
    daemon.machine.tell("port", "mlx5_0", 0)
    job[0].do("batch", 1, 100)
    assert job[0].error_of("quiet")
    (queue,) = wait_until(
        lambda: [each for each in json_of(daemon, "queues") if each["errors"] == 3], "the errors"
    )
    assert pick(queue, "completed", "outstanding") == (6, 0)
    slots = json_of(daemon, "dump", queue["qpn"])["slots"]
    assert [slot["cqe"] and slot["cqe"]["syndrome"] for slot in slots] == [None, None, 0, 21, 5, 5]
    (first,) = json_of(daemon, "dump", queue["qpn"], "--last", 0)["slots"]
    assert first == slots[3]


def test_a_nics_own_error_is_decoded(start_on, start_job):
    daemon = start_on(roce(), "--ack-timeout", 1)
    job = start_job(daemon, 2, EPD_PATH="direct").join()
    daemon.machine.tell("port", "mlx5_0", 0)
    assert job[0].error_of("put", 1, 100) or job[0].error_of("quiet")
    verdict = daemon.ask("explain")
    assert pick(verdict, "kind", "guilty_rank") == ("failed", 0)
    assert "syndrome 0x15 (transport retry counter exceeded)" in verdict["causes"][0]["text"]
    wait_until(lambda: "queue_failed" in text_of(daemon, "events"), "the event")


def test_a_node_of_eight_ports_fits_one_screen(start_on, start_job):
    daemon = start_on(infiniband(8))
    for name in ("one", "two", "three"):
        start_job(daemon, 1, EPD_JOB=name).join()
    [lost] = start_job(daemon, 1).join()
    lost.kill()
    text = text_with(daemon, "went without leaving")
    assert "and 1 more: epctl jobs" in text
    assert len(text.splitlines()) <= 24 and max(map(len, text.splitlines())) <= 80


def test_the_pool_and_a_port_that_was_never_up(start_on, start_job):
    used, _ = infiniband(2)
    _, dark = infiniband(2, up=False)
    daemon = start_on([used, dark], "--pool", 1)
    wait_until(lambda: "1/1 warm" in text_of(daemon, "--check"), "the pool")
    start_job(daemon, 2, EPD_PATH="queue").join()
    metrics = parse_metrics(text_of(daemon, "metrics"))
    hits, misses = (metrics[f"epd_pool_{kind}_total{PORT}"] for kind in ("hits", "misses"))
    assert hits >= 1 and hits + misses == 2
    assert [metrics[f'epd_port_up{{device="mlx5_{n}",port="1"}}'] for n in (0, 1)] == [1, 0]
