"""Draining, overload, a changed configuration, and the backup and restore of docs/fleet.md."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MockResponse, RecordedRequest, Server, build_user_message, script_reply
from heavy.fleet.agent import (
    POLICY,
    ApprovedPlan,
    approve_plan,
    propose_plan,
    read_body,
    read_until_pause,
    script_paused_reply,
    stream_completion,
)
from heavy.fleet.cluster import Cluster, send_signal, wait_for_exit
from servers import Process, wait_until


def test_a_stream_in_flight_finishes_after_sigterm(cluster: Cluster) -> None:
    resume = threading.Event()
    with cluster.create_replica("edge") as edge:
        lines = read_until_pause(stream_completion(edge, script_paused_reply(resume)))
        send_signal(edge, signal.SIGTERM)
        wait_until(lambda: not Process.is_ready(edge))
        resume.set()
        rest = "".join(lines)
        assert "After the" in rest and rest.endswith("[DONE]")
        assert wait_for_exit(edge) == 0


def test_a_stream_that_never_ends_does_not_exceed_the_drain(cluster: Cluster) -> None:
    never_set = threading.Event()
    with cluster.create_replica("edge", {"drainSeconds": 1}) as edge:
        stream = read_until_pause(stream_completion(edge, script_paused_reply(never_set)))
        send_signal(edge, signal.SIGTERM)
        assert wait_for_exit(edge) == 0
        del stream
    never_set.set()


def test_a_step_that_the_gateway_is_running_finishes_after_sigterm(cluster: Cluster) -> None:
    resume = threading.Event()
    first = cluster.pods["gateway"]
    with Server(lambda _: MockResponse({"paid": resume.wait(60)})) as bank:
        config = f'[tools.pay]\neffect = "send"\nconfirm = "always"\nendpoint = "{bank.url}"'
        first.stop()
        try:
            with cluster.create_replica("gateway", {"config": config}) as gateway:
                plan = propose_plan(cluster.edge, "pay", "rent").json()["plan"]["id"]
                approve_plan(cluster.edge, plan).raise_for_status()
                wait_until(lambda: bank.received)
                send_signal(gateway, signal.SIGTERM)
                wait_until(lambda: not Process.is_ready(gateway))
                threading.Timer(1, resume.set).start()
                assert wait_for_exit(gateway) == 0
        finally:
            first.start()
    assert cluster.execute_sql(f"SELECT finished FROM plans WHERE id = '{plan}'") == "1"


def test_requests_past_the_limit_get_503_while_probes_still_answer(cluster: Cluster) -> None:
    resume = threading.Event()
    arrivals = threading.Semaphore(0)

    def respond_slowly(request: RecordedRequest) -> MockResponse:
        arrivals.release()
        resume.wait(60)
        return script_reply("Done.")(request)

    with (
        cluster.create_replica("edge", {"config": "[server]\nopen_requests = 2"}) as edge,
        ThreadPoolExecutor() as pool,
    ):
        admitted = [pool.submit(edge.send_chat, [build_user_message("Hello.")], respond_slowly) for _ in range(2)]
        assert all(arrivals.acquire(timeout=60) for _ in admitted)
        rejected = stream_completion(edge, script_reply("Hello."))
        ready = edge.is_ready()
        resume.set()
        assert (rejected.status_code, rejected.headers["retry-after"], ready) == (503, "1", True)
        assert [result.result().text for result in admitted] == ["Done."] * 2
        assert edge.get_metric("backstop_shed_total") == 1
        assert "Welcome" in read_body(stream_completion(edge, script_reply("Welcome.")))


def test_open_streams_count_towards_the_limit(cluster: Cluster) -> None:
    resume = threading.Event()
    with cluster.create_replica("edge", {"config": "[server]\nopen_requests = 1"}) as edge:
        lines = read_until_pause(stream_completion(edge, script_paused_reply(resume)))
        rejected = stream_completion(edge, script_reply("Hello."))
        resume.set()
        assert "After" in "".join(lines)
        assert rejected.status_code == 503


def test_a_pod_follows_its_config_map_and_keeps_its_policy_if_the_new_one_is_broken(cluster: Cluster) -> None:
    link = {"text": "[Guide](https://docs.example.com/guide)"}
    sanitizer = cluster.pods["sanitizer"]
    allowlist_config = f'{POLICY}[output]\nallowed_hosts = ["docs.example.com"]'
    assert cluster.edge.request("POST", "/v1/sanitize", link).json() != link
    cluster.render_release({"config": allowlist_config}).prepare_container("sanitizer", sanitizer.directory)
    wait_until(lambda: cluster.edge.request("POST", "/v1/sanitize", link).json() == link)
    cluster.render_release({"config": "unknown = 1"}).prepare_container("sanitizer", sanitizer.directory)
    wait_until(lambda: sanitizer.get_metric("backstop_config_valid") == 0)
    assert cluster.edge.request("POST", "/v1/sanitize", link).json() == link
    cluster.release.prepare_container("sanitizer", sanitizer.directory)


def test_a_restored_backup_has_the_data_and_repeats_no_action(cluster: Cluster, tmp_path: Path) -> None:
    edge = cluster.edge
    postgres = cluster.postgres
    transfer = ApprovedPlan(cluster.edge)
    edge.request("POST", "/v1/memories", {"text": "I prefer green tea.", "source": "user"}, person="ana")
    url = postgres.get_url("backstop", "backstop_owner")
    dump = tmp_path / "backstop.dump"
    owner = {"PGPASSWORD": cluster.secrets["POSTGRES_OWNER_PASSWORD"], "PGOPTIONS": "-c backstop.org=*"}
    postgres.run_program("pg_dump", "--enable-row-security", "--format=custom", "--file", dump, url, environment=owner)
    assert transfer.claim_step(edge).is_success

    for pod in cluster.pods.values():
        pod.stop()
    restore = ["--clean", "--if-exists", "--single-transaction", "--dbname", url]
    postgres.run_program("pg_restore", *restore, dump, environment=owner)
    expire = "UPDATE plans SET state = 'expired', due_at = 0 WHERE state IN ('waiting', 'approved')"
    postgres.run_program("psql", url, "-Xc", expire, environment=owner)
    cluster.release.run_migration(tmp_path).check_returncode()
    for pod in cluster.pods.values():
        pod.start()

    assert "green tea" in edge.request("GET", "/v1/memories", person="ana").text
    assert edge.request_as_admin("GET", f"/v1/plans/{transfer.plan}")["state"] == "expired"
    assert not transfer.claim_step(edge).is_success
    assert ApprovedPlan(edge).claim_step(edge).is_success
