"""The three trial deployments: the chart's trial servers, its single pod, and the Compose file."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import ROOT, SERVICES, Backstop, Model, run_cli
from heavy.fleet.agent import TaintedConversation, approve_plan
from heavy.fleet.chart import TRIAL, Pod, Release, generate_secrets
from heavy.fleet.cluster import RolePostgres
from servers import Nats, Process, Redis, wait_until


def assert_hold_and_release(edge: Backstop) -> None:
    conversation = TaintedConversation()
    held = conversation.send_request(edge)
    assert f"http://127.0.0.1:7700/console/plans/{held.backstop['plan']}" in held.text
    approve_plan(edge, held.backstop["plan"]).raise_for_status()
    assert len(conversation.send_request(edge).calls) == 1
    wait_until(lambda: edge.request_as_admin("GET", f"/v1/audit?kind=release&plan={held.backstop['plan']}")["events"])
    assert "backstop_degraded_total" not in re.sub(r"(?m)^(#.*|.* 0)$", "", edge.client.get("/metrics").text)


def test_the_fleet_runs_on_the_trial_servers(model: Model, tmp_path: Path) -> None:
    release = Release(TRIAL | {"upstream": f"{model.url}/v1"})
    with ExitStack() as stack:
        for name, port, flag in [("nats", 4222, "--addr"), ("redis", 6379, "--bind")]:
            server = Process()
            command, server.environment = release.prepare_container(name, server.directory)
            server.command = [*command, flag, "127.0.0.1", "--port", str(server.port)]
            release.addresses[f"backstop-{name}:{port}"] = f"127.0.0.1:{stack.enter_context(server).port}"
        postgres = stack.enter_context(RolePostgres())
        _, environment = release.prepare_container("postgres", tmp_path)
        postgres.run_program(
            "psql", postgres.get_url(), "-Xf", tmp_path / "volumes/roles/roles.sql", environment=environment
        )
        release.addresses["backstop-postgres:5432"] = f"127.0.0.1:{postgres.port}"
        release.run_migration(tmp_path, "migrate-1").check_returncode()
        pods = {service: stack.enter_context(Pod(release, service, model)) for service in SERVICES}
        assert_hold_and_release(pods["edge"])


def test_the_single_pod_needs_no_server_and_keeps_its_data(model: Model) -> None:
    with Pod(Release({"mode": "single", "upstream": f"{model.url}/v1"}), "all", model) as pod:
        assert_hold_and_release(pod)
        pod.stop()
        assert len(pod.start().request_as_admin("GET", "/v1/plans")["plans"]) == 1
        assert (pod.directory / "volumes/data/backstop.db").exists()


def test_the_fleet_runs_with_the_commands_and_variables_of_the_compose_file(model: Model, tmp_path: Path) -> None:
    variables = generate_secrets() | {"BACKSTOP_UPSTREAM": f"{model.url}/v1"}
    (tmp_path / "env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    compose = ["docker-compose", f"--env-file={tmp_path}/env", "-f", "deploy/compose.yaml", "config", "--format=json"]
    services = json.loads(subprocess.run(compose, cwd=ROOT, capture_output=True, check=True).stdout)["services"]
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    assert list(services["scanner"]["networks"]) == ["bus"]

    nats = Nats("--config", ROOT / "deploy/nats/users.conf")
    redis = Redis()
    nats.environment = services["nats"]["environment"]
    redis.command = [*redis.command, *services["redis"]["command"]]
    with nats, redis, RolePostgres() as postgres, ExitStack() as stack:
        roles = ROOT / "deploy/postgres/roles.sql"
        postgres.run_program("psql", postgres.get_url(), "-Xf", roles, environment=services["postgres"]["environment"])
        ports = {"nats": nats.port, "redis": redis.port, "postgres": postgres.port}

        def build_environment(service: str) -> dict[str, str]:
            return {
                name: re.sub(r"@(\w+):\d+", lambda match: f"@127.0.0.1:{ports[match[1]]}", value)
                for name, value in services[service]["environment"].items()
                if not name.startswith("OTEL_")
            }

        run_cli(*services["migrate"]["command"], environment=build_environment("migrate")).check_returncode()
        for service in SERVICES:
            assert services[service]["command"] == ["serve", service]
            process = Backstop(model, (ROOT / "deploy/config/backstop.toml").read_text(), service=service)
            process.environment = build_environment(service)
            stack.enter_context(process)
        assert_hold_and_release(process)
