"""Reads the public interfaces of the binary under test. As a program, it overwrites snapshots/ with them.

    cd tests/e2e && TEST_BINARY=RELEASED_BINARY python -m compatibility.interfaces

Run it only for a release, after test_interfaces.py passes. The current snapshots are of commit 3dc80b5.
"""

import json
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from gateway.agents import PAY, Agent, set_kill_switch
from harness import Backstop, Json, MockResponse, Model, Server, run_cli
from servers import Nats, find_free_port

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
#: A key or value that no configuration accepts. The error for it lists the accepted ones.
PROBE = "zzz"
CONFIG_TABLES = [
    *["", "agents.NAME", "orgs.NAME", "orgs.NAME.agents.NAME", "server", "server.oidc", "limits"],
    *["limits.reads_per_minute", "approvals", "vouch", "tools.NAME", "routes.NAME", "mcp.NAME", "scanner", "output"],
    *["classifier", "classifier.thresholds", "classifier.thresholds.jailbreak", "classifier.model"],
    *["classifier.endpoint", "classifier.onnx", "classifier.onnx.model", "classifier.onnx.tokenizer"],
    *["sensitive", "sensitive.data.NAME", "alerts", "alerts.mail", "alerts.webhook"],
]
CONFIG_TABLE_ARRAYS = ["upstreams", "classifier.rules", "server.oidc.groups"]
CONFIG_ENUMS = [
    *["input", "tools.NAME.effect", "tools.NAME.output", "tools.NAME.confirm", "output.channel"],
    *["classifier.endpoint.consult", "classifier.onnx.consult", "sensitive.data.NAME.kind"],
]
CONFIG_ENUM_ARRAYS = ["shadow", "scanner.drop", "sensitive.data.NAME.may_go", "sensitive.data.NAME.detectors"]


def read_openapi() -> Json:
    result = run_cli("openapi")
    assert result.returncode == 0, result.stderr
    return dict(json.loads(result.stdout))


def check_config(config: str) -> str:
    """Returns the error of `backstop policy check`, or an empty string if `config` is valid."""
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(config)
        file.flush()
        result = run_cli("policy", "check", "--config", file.name)
    return result.stderr if result.returncode else ""


def list_accepted_names(config: str) -> list[str]:
    error = check_config(config)
    match = re.search(rf"unknown (?:field|variant) `{PROBE}`, expected (.*)", error)
    assert match, f"the error for {config!r} does not list the accepted names: {error!r}"
    return re.findall(r"`([^`]+)`", match[1])


def read_config_keys() -> set[str]:
    """Returns each key as `table.key`, and each value of an enumeration as `table.key = value`."""
    probes = {f"{table}.".lstrip("."): f"{table}.{PROBE} = 1".lstrip(".") for table in CONFIG_TABLES}
    probes |= {f"{table}[].": f"{table} = [{{ {PROBE} = 1 }}]" for table in CONFIG_TABLE_ARRAYS}
    probes |= {f"{key} = ": f'{key} = "{PROBE}"' for key in CONFIG_ENUMS}
    probes |= {f"{key}[] = ": f'{key} = ["{PROBE}"]' for key in CONFIG_ENUM_ARRAYS}
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(list_accepted_names, probes.values())
        return {prefix + name for prefix, names in zip(probes, results, strict=True) for name in names}


@dataclass
class Deployment:
    backstop: Backstop
    nats_port: int
    monitoring_url: str

    def get_monitoring(self, path: str) -> Json:
        return dict(httpx.get(self.monitoring_url + path, trust_env=False).raise_for_status().json())

    def read_subscriptions(self) -> set[str]:
        """Returns each subscription as `subject` or `subject queue=GROUP`, and `subject stream=NAME` for JetStream."""
        connections = self.get_monitoring("/connz?subs=detail")["connections"]
        subjects = {
            subscription["subject"] + (f" queue={subscription['qgroup']}" if "qgroup" in subscription else "")
            for connection in connections
            for subscription in connection.get("subscriptions_list_detail", [])
            if not subscription["subject"].startswith("_INBOX")
        }
        for account in self.get_monitoring("/jsz?streams=true&config=true")["account_details"]:
            for stream in account.get("stream_detail", []):
                subjects |= {f"{subject} stream={stream['name']}" for subject in stream["config"]["subjects"]}
        return subjects

    def capture_broadcasts(self) -> set[str]:
        """Causes each broadcast, and returns the subjects that were published without a reply subject."""
        with (
            socket.create_connection(("127.0.0.1", self.nats_port), timeout=10) as connection,
            connection.makefile("rb") as stream,
        ):

            def read_until_pong() -> set[str]:
                connection.sendall(b"PING\r\n")
                subjects = set[str]()
                while (fields := stream.readline().decode().split()) != ["PONG"]:
                    assert fields, "NATS closed the connection"
                    if fields[0] == "MSG":
                        # MSG <subject> <sid> [reply-to] <size>
                        stream.read(int(fields[-1]) + 2)
                        if len(fields) == 4:
                            subjects.add(f"{fields[1]} broadcast")
                return subjects

            connection.sendall(b'CONNECT {"verbose":false}\r\nSUB > 1\r\n')
            read_until_pong()
            key = self.backstop.request_as_admin("POST", "/v1/keys", {"agent": "clerk"})
            self.backstop.request_as_admin("DELETE", f"/v1/keys/{key['id']}")
            Agent(self.backstop).add_tool_result().hold_and_approve(PAY)
            assert set_kill_switch(self.backstop, False) == 200
            # A request on the same NATS connection is answered only after the earlier broadcasts were routed.
            self.backstop.request_as_admin("GET", "/v1/killswitch")
            return {subject for subject in read_until_pong() if not subject.startswith(("_INBOX", "$"))}

    def read_subjects(self) -> set[str]:
        return self.read_subscriptions() | self.capture_broadcasts()

    def read_metrics(self) -> set[str]:
        """Returns each metric as `name type`, and each of its labels as `name{label}`."""
        metrics = set[str]()
        name = ""
        for line in self.backstop.client.get("/metrics").raise_for_status().text.splitlines():
            if line.startswith("# TYPE "):
                name, metric_type = line.split()[2:]
                metrics.add(f"{name} {metric_type}")
            elif not line.startswith("#"):
                metrics |= {f"{name}{{{label}}}" for label in re.findall(r'[{,](\w+)="', line)}
        return metrics


@contextmanager
def start_deployment(model: Model) -> Iterator[Deployment]:
    """Runs `backstop up --nats`, with a hold and an alert, since some metrics exist only after their first use."""
    monitoring_port = find_free_port()
    with Nats("-m", str(monitoring_port)) as nats, Server(lambda _: MockResponse({})) as slack:
        config = 'alerts = { waiting_plans = true, slack_url_env = "SLACK_URL" }'
        with Backstop(model, config, flags=["--nats", nats.url], environment={"SLACK_URL": slack.url}) as backstop:
            Agent(backstop).add_tool_result().expect_hold(PAY)
            yield Deployment(backstop, nats.port, f"http://127.0.0.1:{monitoring_port}")


def write_snapshots() -> None:
    (SNAPSHOT_DIRECTORY / "openapi.json").write_text(json.dumps(read_openapi(), indent=2) + "\n")
    with Model() as model, start_deployment(model) as deployment:
        # Gauges and alerts are updated by background tasks.
        time.sleep(5)
        snapshots = {"metrics.txt": deployment.read_metrics(), "nats-subjects.txt": deployment.read_subjects()}
    for file_name, lines in {**snapshots, "config-keys.txt": read_config_keys()}.items():
        (SNAPSHOT_DIRECTORY / file_name).write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    write_snapshots()
