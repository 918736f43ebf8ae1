"""Tenants while one daemon replaces another."""

import errno

import pytest
from trust.tenants import ALICE, DAEMON_USER, Tenant, as_user, in_new_namespaces, usable

from support.rig import HANG_SECONDS


def test_a_tenants_quota_is_shared_between_the_daemons(start_daemon, prefix, me, stranger):
    old = start_daemon(prefix, "--max-queues", 1000)
    on_old = me.rank(old, secret=1)
    on_old.do("create", 0, 40, 2)
    middle = start_daemon(prefix, "--max-queues", 1000, replaces=old)
    on_middle = me.rank(middle, secret=2)
    on_middle.do("create", 0, 30, 2)
    new = start_daemon(prefix, "--max-queues", 100, replaces=middle)
    on_new = me.rank(new, secret=3)
    on_new.do("create", 0, 20, 2)
    for rank in (on_old, on_middle, on_new):
        assert "may have 100 queues, has 90 and wants 11" in rank.why_refused("create", 1, 11, 2)
    stranger.rank(new, secret=4).do("create", 0, 100, 2)
    on_old.do("create", 1, 10, 2)
    assert "has 100 and" in on_new.why_refused("create", 1, 1, 2)
    on_middle.do("destroy", 0)
    on_new.do("create", 1, 30, 2)
    old.process.kill()
    on_new.do_soon("create", 2, 50, 2)
    assert "has 100 and" in on_middle.why_refused("create", 0, 1, 2)


def test_a_tenant_sees_and_evicts_only_its_own_jobs_on_an_old_daemon(
    start_daemon, plain, me, stranger
):
    old = start_daemon(plain)
    me.rank(old, secret=1)
    stranger.rank(old, secret=2)
    new = start_daemon(plain, replaces=old)
    assert [job["id"] for job in stranger.ask(new, "jobs")] == [2]
    assert [event["job_id"] for event in stranger.ask(new, "events") if event["job"]] == [2]
    stranger.epctl(new, "evict", "id:1", expect=4)
    stranger.epctl(new, "evict", "id:2")
    assert [job["id"] for job in me.ask(new, "jobs")] == [1]


def test_an_old_daemon_waits_for_a_meeting_but_not_for_idle_connections(start_daemon, prefix, me):
    old = start_daemon(prefix)
    greeted, has_left, meets = me.client(old), me.rank(old), me.client(old)
    meets.do("gather", 1, 8)
    start_daemon(prefix, replaces=old)
    has_left.do("leave")
    meets.do("gather", 1, 8)
    meets.kill()
    assert old.process.wait(HANG_SECONDS) == 0
    for idle in (greeted, has_left):
        idle.ask("join", 0, 1, 2, 4096).check(-errno.EREMCHG, "replaced")


def why_not_replaced(replacer, daemon):
    command = [replacer.root / "bin/epd", "--replace", "--backend", "soft"]
    refused = replacer.run(*command, expect=1, **daemon.variables())
    assert daemon.ask("status")["pid"] == daemon.process.pid
    return refused.stderr


WITHOUT_SYS_ADMIN = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
TENANTS = {
    "another user": lambda: as_user(ALICE),
    "root in a pod": lambda: usable([*in_new_namespaces("--mount"), *WITHOUT_SYS_ADMIN]),
    "root with its own pids": lambda: in_new_namespaces("--mount", "--pid"),
    "root with its own users": lambda: in_new_namespaces("--user", "--map-root-user"),
}


@pytest.mark.parametrize("who", TENANTS)
def test_a_tenant_may_not_replace_the_daemon(start_daemon, plain, wrapped, who):
    replacer = wrapped(plain, TENANTS[who]())
    assert "only the host's root" in why_not_replaced(replacer, start_daemon(plain))


def test_a_tenant_may_not_replace_a_service(start_daemon, plain, wrapped, folder):
    daemon = start_daemon(plain, variables={"NOTIFY_SOCKET": folder / "notify"})
    assert "systemctl reload epd" in why_not_replaced(wrapped(plain, as_user(ALICE)), daemon)


def test_root_takes_nothing_over_from_a_users_daemon(start_daemon, plain, wrapped):
    daemon = start_daemon(wrapped(plain, as_user(DAEMON_USER)))
    daemon.prefix = plain
    assert f"belongs to uid {DAEMON_USER}" in why_not_replaced(plain, daemon)


def test_a_privileged_pod_replaces_another_and_sees_its_jobs(
    start_daemon, plain, wrapped, programs, cleanup, tenant
):
    pod = wrapped(plain, usable(["unshare", "--mount"]))
    old = start_daemon(pod)
    tenant(ALICE).rank(old)
    new = start_daemon(pod, replaces=old)
    in_new_pod = Tenant(programs, cleanup, ["nsenter", f"--target={new.process.pid}", "--mount"])
    assert [job["daemon_pid"] for job in in_new_pod.ask(new, "jobs")] == [old.process.pid]
