"""The chart's fleet on external servers: three NATS nodes, PostgreSQL and Redis, each with TLS and passwords."""

from __future__ import annotations

import os
import shutil
import signal
import ssl
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import httpx

from harness import SERVICES, Json, Model
from heavy.fleet.chart import CHART, Pod, Release, generate_secrets
from servers import Postgres, Process, find_free_port, wait_until


def write_certificates(directory: Path) -> None:
    """Writes a new CA's ca.crt, and a tls.crt and tls.key for 127.0.0.1 that it signs."""
    base_command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for arguments in [
        "-subj /CN=authority -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign",
        f"-subj /CN=server -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key {leaf}",
    ]:
        subprocess.run(f"{base_command} {arguments}".split(), cwd=directory, check=True, capture_output=True)


class TlsModel(Model):
    def __init__(self, certificates: Path) -> None:
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
        super().__init__()
        self.url = self.url.replace("http:", "https:")

    def get_request(self) -> tuple[Any, Any]:
        connection, peer = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), peer


class NatsNode(Process):
    def __init__(self, route: int, routes: list[int], certificates: Path, secrets: Mapping[str, str]) -> None:
        super().__init__()
        self.monitor = find_free_port()
        self.environment = secrets
        shutil.copy(CHART / "files/nats-users.conf", self.directory)
        (self.directory / "nats.conf").write_text(f"""
            server_name: node{route}
            listen: 127.0.0.1:{self.port}
            http: 127.0.0.1:{self.monitor}
            jetstream {{ store_dir: "{self.directory}/data" }}
            tls {{ cert_file: "{certificates}/tls.crt", key_file: "{certificates}/tls.key", timeout: 10 }}
            cluster {{
              name: test
              listen: 127.0.0.1:{route}
              routes: {[f"nats://127.0.0.1:{port}" for port in routes]}
            }}
            include nats-users.conf
        """)
        self.command = ["nats-server", "--config", "nats.conf"]

    def is_healthy(self) -> bool:
        return httpx.get(f"http://127.0.0.1:{self.monitor}/healthz", trust_env=False, timeout=30).is_success

    def list_clients(self) -> set[str]:
        connections = httpx.get(f"http://127.0.0.1:{self.monitor}/connz", trust_env=False, timeout=30).json()
        return {connection.get("name", "") for connection in connections["connections"]}


class RolePostgres(Postgres):
    """Backstop's roles need their passwords, and with `certificates`, TLS."""

    def __init__(self, certificates: Path | None = None) -> None:
        super().__init__()
        rule = "hostssl" if certificates else "host"
        access = f"host all postgres 127.0.0.1/32 trust\n{rule} all all 127.0.0.1/32 scram-sha-256\n"
        (self.directory / "data/pg_hba.conf").write_text(access)
        if certificates:
            for kind in ["crt", "key"]:
                copy = shutil.copy(certificates / f"tls.{kind}", self.directory / f"data/server.{kind}")
                shutil.chown(copy, self.directory.owner())
            self.command = [*self.command, "-c", "ssl=on"]

    def run_program(self, program: str, *arguments: str | Path, environment: Mapping[str, str]) -> None:
        command = [self.programs / program, *arguments]
        done = subprocess.run(command, env={**os.environ, **environment}, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


class TlsRedis(Process):
    def __init__(self, certificates: Path, password: str) -> None:
        super().__init__()
        self.command = [
            *f"redis-server --bind 127.0.0.1 --port 0 --tls-port {self.port} --tls-auth-clients no".split(),
            *["--tls-cert-file", f"{certificates}/tls.crt", "--tls-key-file", f"{certificates}/tls.key"],
            *["--requirepass", password, "--save", ""],
        ]


class Cluster:
    def __init__(self, stack: ExitStack, values: Json) -> None:
        self.stack = stack
        self.secrets = generate_secrets()
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_certificates(self.directory)
        self.model = stack.enter_context(TlsModel(self.directory))
        routes = [find_free_port() for _ in range(3)]
        self.nats = [stack.enter_context(NatsNode(route, routes, self.directory, self.secrets)) for route in routes]
        self.redis = stack.enter_context(TlsRedis(self.directory, self.secrets["REDIS_PASSWORD"]))
        self.postgres = stack.enter_context(RolePostgres(self.directory))
        roles = CHART / "files/postgres-roles.sql"
        self.postgres.run_program("psql", self.postgres.get_url(), "-Xf", roles, environment=self.secrets)
        self.values: Json = {
            "upstream": f"{self.model.url}/v1",
            "nats": {"servers": [f"127.0.0.1:{node.port}" for node in self.nats]},
            "postgres": {"host": "127.0.0.1", "port": self.postgres.port},
            "redis": {"host": "127.0.0.1", "port": self.redis.port},
            "tls": {"caSecret": "ca"},
            **values,
        }
        self.release = self.render_release({})
        migrated = self.release.run_migration(self.directory)
        assert migrated.returncode == 0, migrated.stderr
        self.wait_for_nats()
        self.pods = {service: stack.enter_context(self.create_replica(service)) for service in SERVICES}

    @property
    def edge(self) -> Pod:
        return self.pods["edge"]

    def render_release(self, changes: Json) -> Release:
        files = {name: (self.directory / name).read_text() for name in ["ca.crt", "tls.crt", "tls.key"]}
        return Release(self.values | changes, {"backstop": self.secrets, "ca": files, "edge": files})

    def create_replica(self, service: str, changes: Json | None = None) -> Pod:
        """Returns an unstarted pod, rendered with the Helm values in `changes`."""
        return Pod(self.render_release(changes) if changes else self.release, service, self.model)

    def wait_for_nats(self) -> None:
        wait_until(lambda: all(node.is_healthy() for node in self.nats), 90)

    def execute_sql(self, statement: str) -> str:
        return self.postgres.execute_sql(statement, self.postgres.get_url("backstop"))

    @classmethod
    @contextmanager
    def launch(cls, values: Json) -> Iterator[Self]:
        with ExitStack() as stack:
            yield cls(stack, values)


@contextmanager
def kill_temporarily(*processes: Process) -> Iterator[None]:
    for process in processes:
        # PostgreSQL's backends survive SIGKILL. SIGQUIT terminates them all with no checkpoint.
        process.stop(signal.SIGQUIT if isinstance(process, Postgres) else signal.SIGKILL)
    try:
        yield
    finally:
        for process in processes:
            process.start()


def send_signal(process: Process, signal_number: signal.Signals) -> None:
    assert process.child is not None
    process.child.send_signal(signal_number)


@contextmanager
def suspend_temporarily(process: Process) -> Iterator[None]:
    send_signal(process, signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(process, signal.SIGCONT)


def wait_for_exit(process: Process) -> int:
    assert process.child is not None
    return process.child.wait(90)
