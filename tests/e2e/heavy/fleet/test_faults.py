"""Faults under load. `check_invariants` verifies safety, and `wait_for_successes` recovery without a restart."""

import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from harness import SERVICES, Backstop, MockResponse, RecordedRequest, Server, generate_id, script_reply
from heavy.fleet.agent import (
    POLICY,
    ApprovedPlan,
    approve_plan,
    propose_plan,
    read_body,
    read_until_pause,
    script_paused_reply,
    set_kill_switch,
    stream_completion,
)
from heavy.fleet.cluster import Cluster, kill_temporarily, send_signal, suspend_temporarily, wait_for_exit
from heavy.fleet.load import LoadGenerator
from servers import wait_until


@pytest.fixture(scope="module")
def bank() -> Iterator[Server]:
    with Server(lambda _: MockResponse({"paid": True})) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(bank: Server) -> Iterator[Cluster]:
    pay = f'[tools.pay]\neffect = "send"\nconfirm = "always"\nendpoint = "{bank.url}/pay"'
    with Cluster.launch({"config": POLICY + pay}) as running:
        yield running


@pytest.mark.parametrize("service", SERVICES)
def test_a_service_is_killed(cluster: Cluster, bank: Server, service: str) -> None:
    with LoadGenerator(cluster, bank) as load:
        with kill_temporarily(cluster.pods[service]):
            load.wait_for_attempts()
        load.assert_recovery()
    load.check_invariants()


@pytest.mark.parametrize("node", range(3))
def test_the_fleet_serves_and_audits_without_any_one_nats_node(cluster: Cluster, bank: Server, node: int) -> None:
    try:
        with LoadGenerator(cluster, bank) as load, kill_temporarily(cluster.nats[node]):
            load.wait_for_successes()
            load.__exit__()
            load.check_invariants()
    finally:
        cluster.wait_for_nats()


@pytest.mark.parametrize("server", ["nats", "postgres", "redis"])
def test_a_server_is_killed_and_restarts(cluster: Cluster, bank: Server, server: str) -> None:
    with LoadGenerator(cluster, bank) as load:
        with kill_temporarily(*(cluster.nats if server == "nats" else [getattr(cluster, server)])):
            load.wait_for_attempts()
        load.assert_recovery()
    cluster.wait_for_nats()
    load.check_invariants()


def test_the_fleet_serves_while_redis_hangs(cluster: Cluster, bank: Server) -> None:
    with LoadGenerator(cluster, bank) as load, suspend_temporarily(cluster.redis):
        load.wait_for_successes()
    load.check_invariants()


def test_the_services_leave_a_nats_node_that_hangs(cluster: Cluster, bank: Server) -> None:
    first, second, most_connected = sorted(cluster.nats, key=lambda node: len(node.list_clients()))
    with LoadGenerator(cluster, bank) as load:
        # Requests still fail meanwhile: NATS 2.9.10 never pings a busy route, so it keeps sending them to that node.
        with suspend_temporarily(most_connected):
            wait_until(lambda: set(SERVICES) <= first.list_clients() | second.list_clients(), 60)
        load.assert_recovery()
    cluster.wait_for_nats()
    load.check_invariants()


def test_a_stalled_provider_delays_only_its_own_requests(cluster: Cluster, bank: Server) -> None:
    resume = threading.Event()

    def respond_after_stall(request: RecordedRequest) -> MockResponse:
        resume.wait(120)
        return script_reply("At last.")(request)

    with LoadGenerator(cluster, bank) as load, ThreadPoolExecutor(10) as pool:
        pending_requests = [
            pool.submit(lambda: read_body(stream_completion(cluster.edge, respond_after_stall))) for _ in range(10)
        ]
        stalled = [read_until_pause(stream_completion(cluster.edge, script_paused_reply(resume))) for _ in range(10)]
        load.wait_for_successes()
        resume.set()
        assert all("last" in reply.result() for reply in pending_requests)
        assert all("After" in "".join(lines) for lines in stalled)
    load.check_invariants()


def test_every_service_is_rolled_and_no_request_fails(cluster: Cluster, bank: Server) -> None:
    with LoadGenerator(cluster, bank) as load:
        failures = load.attempt_counts - load.success_counts
        for service in SERVICES:
            old = cluster.pods[service]
            cluster.pods[service] = cluster.stack.enter_context(cluster.create_replica(service))
            if service == "edge":
                # Simulates the preStop sleep, during which connections move to the new pod.
                load.wait_for_successes()
            send_signal(old, signal.SIGTERM)
            assert wait_for_exit(old) == 0
        load.wait_for_successes()
    assert load.attempt_counts - load.success_counts == failures
    load.check_invariants()


def test_no_action_requested_after_a_stop_runs_though_the_gateway_restarts(cluster: Cluster, bank: Server) -> None:
    with LoadGenerator(cluster, bank) as load:
        name = generate_id()
        transfer = ApprovedPlan(cluster.edge)
        payment = propose_plan(cluster.edge, "pay", name).json()["plan"]["id"]
        assert set_kill_switch(cluster.edge, True)
        try:
            before = set(load.allowed)
            load.allowed.add(name)
            approve_plan(cluster.edge, payment)
            with kill_temporarily(cluster.pods["gateway"]):
                load.wait_for_attempts()
            load.wait_for_attempts()
            assert not transfer.claim_step(cluster.edge).is_success
            assert set(load.list_actions()) <= before
        finally:
            wait_until(lambda: set_kill_switch(cluster.edge, False))
        load.wait_for_successes()
    load.check_invariants()


def test_a_gateway_that_is_unsuspended_after_a_stop_releases_nothing(cluster: Cluster) -> None:
    edge = cluster.edge
    transfer = ApprovedPlan(cluster.edge)
    try:
        with ThreadPoolExecutor(21) as pool:
            with suspend_temporarily(cluster.pods["gateway"]):
                claim = pool.submit(transfer.claim_step, edge)
                with cluster.create_replica("gateway"):
                    # About half of these go to the suspended replica.
                    stops = [pool.submit(set_kill_switch, edge, True) for _ in range(20)]
                    assert any(stop.result() for stop in as_completed(stops))
            assert not claim.result().is_success
        assert not transfer.claim_step(edge).is_success
        assert cluster.execute_sql(f"SELECT released FROM plans WHERE id = '{transfer.plan}'") == "0"
    finally:
        wait_until(lambda: set_kill_switch(edge, False))
    assert transfer.claim_step(edge).is_success


def test_a_resume_that_waited_in_a_suspended_gateway_does_not_undo_a_later_stop(cluster: Cluster) -> None:
    edge = cluster.edge
    transfer = ApprovedPlan(cluster.edge)
    owner = cluster.postgres.get_url("backstop", f"backstop_owner:{cluster.secrets['POSTGRES_OWNER_PASSWORD']}")
    # It has a separate bus, so the stop cannot also be routed to the suspended gateway.
    with Backstop(cluster.model, flags=["--database", f"{owner}?sslmode=require"]) as other:
        try:
            with suspend_temporarily(cluster.pods["gateway"]):
                assert not set_kill_switch(edge, False)
                assert set_kill_switch(other, True)
            # It finishes whatever it has received before it exits.
            edge.request_as_admin("GET", "/v1/killswitch")
            cluster.pods["gateway"].stop()
            cluster.pods["gateway"].start()
            assert not transfer.claim_step(edge).is_success
        finally:
            wait_until(lambda: set_kill_switch(edge, False))


@pytest.mark.parametrize("kind", ["approve", "stop"])
def test_a_decision_that_was_acknowledged_is_audited_though_the_gateway_is_killed_immediately(
    cluster: Cluster, kind: str
) -> None:
    edge = cluster.edge
    name = generate_id()
    if kind == "approve":
        name = ApprovedPlan(edge).plan
    else:
        edge.request_as_admin("PUT", "/v1/killswitch", {"stopped": True, "org": name})
    with kill_temporarily(cluster.pods["gateway"]):
        wait_until(
            lambda: cluster.execute_sql(f"SELECT id FROM events WHERE kind = '{kind}' AND '{name}' IN (plan, org)")
        )
