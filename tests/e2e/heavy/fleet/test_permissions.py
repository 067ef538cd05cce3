"""Each service has the NATS subjects and tables that it needs, and the scanner's credentials are restricted."""

from __future__ import annotations

import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness import ROOT, SERVICES, build_user_message, generate_id, script_reply
from heavy.fleet.agent import JAILBREAK, ApprovedPlan, TaintedConversation, approve_plan, set_kill_switch
from heavy.fleet.chart import CHART
from heavy.fleet.cluster import Cluster, kill_temporarily
from servers import wait_until


class NatsClient:
    """A minimal NATS client that authenticates as one service."""

    def __init__(self, cluster: Cluster, service: str) -> None:
        plain = socket.create_connection(("127.0.0.1", cluster.nats[0].port), timeout=60)
        while plain.recv(1) not in (b"\n", b""):
            pass
        roots = ssl.create_default_context(cafile=cluster.directory / "ca.crt")
        self.socket = roots.wrap_socket(plain, server_hostname="127.0.0.1")
        self.file = self.socket.makefile("rb")
        password = cluster.secrets[f"NATS_{service.upper()}_PASSWORD"]
        assert not self.send_command(
            f'CONNECT {{"user":"{service}","pass":"{password}","verbose":false,"headers":true}}'
        )

    def read_message(self) -> tuple[str, str]:
        """Returns one protocol line and the start of its payload."""
        while (line := self.file.readline().decode().strip()) == "PING" or line.startswith("INFO"):
            self.socket.sendall(b"PONG\r\n")
        assert line, "the server hung up"
        body = self.file.read(int(line.split()[-1]) + 2) if line.startswith(("MSG", "HMSG")) else b""
        return line, body[:500].decode(errors="replace")

    def send_command(self, command: str) -> str:
        """Sends `command` and returns the server's output up to the next PONG."""
        self.socket.sendall(f"{command}\r\nPING\r\n".encode())
        return "\n".join(iter(lambda: self.read_message()[0], "PONG"))

    def close(self) -> None:
        self.file.close()
        self.socket.close()


@pytest.fixture
def scanner(cluster: Cluster) -> Iterator[NatsClient]:
    with closing(NatsClient(cluster, "scanner")) as client:
        yield client


def test_no_service_lacks_a_subject_or_a_table_for_its_work(cluster: Cluster) -> None:
    edge = cluster.edge
    person = generate_id()
    conversation = TaintedConversation()
    key = edge.request_as_admin("POST", "/v1/keys", {"agent": "clerk"})
    assert edge.request("POST", "/v1/classify", {"text": "Hello."}, key=key["secret"]).is_success
    edge.request_as_admin("DELETE", f"/v1/keys/{key['id']}")
    assert edge.send_chat([build_user_message(JAILBREAK)], script_reply("No."), person=person).decision == "block"
    approve_plan(edge, conversation.send_request(edge).backstop["plan"]).raise_for_status()
    assert conversation.send_request(edge).calls
    assert ApprovedPlan(edge).claim_step(edge).is_success
    fact = {"text": "I prefer green tea.", "source": "user"}
    assert edge.request("POST", "/v1/memories", fact, person=person).json()["outcome"] == "stored"
    assert "green tea" in edge.request("POST", "/v1/memories/search", {"query": "tea"}, person=person).text
    assert edge.send_chat(
        [build_user_message("Remember my tea.")], script_reply(calls=[("save_memory", fact)]), tools=["save_memory"]
    ).calls
    assert set_kill_switch(edge, True) and set_kill_switch(edge, False)
    wait_until(lambda: edge.request_as_admin("GET", "/v1/audit?kind=resume")["events"])
    edge.request_as_admin("DELETE", f"/v1/people/{person}")
    assert not [line for node in cluster.nats for line in node.read_log().splitlines() if "Violation" in line]
    assert "permission denied" not in cluster.postgres.read_log()


def test_payloads_above_the_limit_of_nats_travel_both_ways(cluster: Cluster) -> None:
    text = "The parcel left the depot on Monday morning.\n\n" * 26_000
    scanned = cluster.edge.request("POST", "/v1/scan", text.encode())
    assert scanned.json()["complete"] and len(scanned.content) > 1 << 20
    assert cluster.edge.request("POST", "/v1/sanitize", {"text": text}).json()["text"] == text


def test_a_scanner_whose_queue_is_full_refuses_immediately_and_then_recovers(cluster: Cluster) -> None:
    # Each request stays in flight, because the rest of its file is never sent.
    headers = "NATS/1.0\r\nBackstop-More: _INBOX_edge.rest\r\n\r\n"
    scan = f"HPUB backstop.v1.scanner.scan _INBOX_edge.reply {len(headers)} {len(headers)}\r\n{headers}"
    with closing(NatsClient(cluster, "edge")) as edge:
        edge.send_command("SUB _INBOX_edge.rest 1\r\nSUB _INBOX_edge.reply 2")
        edge.socket.sendall(f"{scan}\r\n".encode() * 600)
        first_reply = next(body for line, body in iter(edge.read_message, None) if "_INBOX_edge.reply" in line)
    assert "overloaded" in first_reply
    wait_until(lambda: cluster.pods["scanner"].get_metric("backstop_shed_total") == 600 - 512)
    wait_until(lambda: cluster.edge.request("POST", "/v1/scan", b"Hello.").json()["complete"])


def test_every_subject_that_the_permissions_name_is_an_rpc() -> None:
    subjects = (ROOT / "proto/src/subjects.rs").read_text()
    permitted = re.findall(r"backstop\.v1\.(\w+)\.(\w+)", (CHART / "files/nats-users.conf").read_text())
    rpcs = [f"{service}.{name}" for service, name in permitted if service in SERVICES]
    assert rpcs and not [rpc for rpc in rpcs if f'"{rpc}";' not in subjects]


@pytest.mark.parametrize(
    "subject",
    [
        "backstop.v1.gateway.review",
        "backstop.v1.gateway.set_switch",
        "backstop.v1.killswitch",
        "backstop.v1.plans.decided",
        "backstop.v1.keeper.create_key",
        "backstop.v1.edge.run_tool",
        "backstop.v1.audit",
        "_INBOX_keeper.any",
        "$JS.API.STREAM.PURGE.BACKSTOP_AUDIT",
        "$JS.API.CONSUMER.MSG.NEXT.BACKSTOP_AUDIT.alerter",
    ],
)
def test_a_scanner_cannot_publish_to_what_is_not_its_own(scanner: NatsClient, subject: str) -> None:
    # This would grant it the subject under allow_responses.
    scanner.send_command(f"SUB _INBOX_scanner.own 1\r\nPUB _INBOX_scanner.own {subject} 0\r\n")
    assert "Permissions Violation" in scanner.send_command(f"PUB {subject} 0\r\n")


@pytest.mark.parametrize(
    "subject", [">", "*.*.*", "_INBOX_edge.>", "_INBOX_gateway.>", "backstop.v1.gateway.*", "backstop.v1.audit"]
)
def test_a_scanner_cannot_read_what_is_not_its_own(scanner: NatsClient, subject: str) -> None:
    assert "Permissions Violation" in scanner.send_command(f"SUB {subject} 1")
    assert "Permissions Violation" in scanner.send_command(f"SUB {subject} backstop 2")


def test_a_scanner_cannot_have_the_edge_publish_a_file_to_another_service(
    cluster: Cluster, scanner: NatsClient
) -> None:
    target = "backstop.v1.gateway.probe"
    with (
        ThreadPoolExecutor() as pool,
        kill_temporarily(cluster.pods["scanner"]),
        closing(NatsClient(cluster, "gateway")) as gateway,
    ):
        assert not gateway.send_command(f"SUB {target} backstop 1")
        assert not scanner.send_command("SUB backstop.v1.scanner.scan backstop 1")
        upload = pool.submit(cluster.edge.request, "POST", "/v1/scan", b"a" * 600_000)
        request, headers = scanner.read_message()
        (continuation_subject,) = re.findall(r"Backstop-More: (\S+)", headers)
        assert not scanner.send_command(f"PUB {continuation_subject} {target} 0\r\n\r\nPUB {request.split()[3]} 0\r\n")
        upload.result()
        # By the end of another round trip, whatever the edge published has arrived.
        cluster.edge.request_as_admin("GET", "/v1/orgs")
        assert not gateway.send_command("PONG")


@pytest.mark.parametrize(
    ("role", "statement"),
    [
        ("classifier", "SELECT * FROM plans"),
        ("keeper", "UPDATE switches SET stopped = 0"),
        ("gateway", "SELECT * FROM api_keys"),
        ("gateway", "CREATE TABLE more (id int)"),
        ("alerter", "UPDATE plans SET state = 'approved'"),
    ],
)
def test_a_role_has_only_its_own_tables(cluster: Cluster, role: str, statement: str) -> None:
    password = cluster.secrets[f"POSTGRES_{role.upper()}_PASSWORD"]
    with pytest.raises(subprocess.CalledProcessError) as refused:
        cluster.postgres.execute_sql(statement, cluster.postgres.get_url("backstop", f"backstop_{role}:{password}"))
    assert "permission denied" in refused.value.stderr
