"""NATS, Redis and PostgreSQL on free loopback ports, in temporary directories.

As a program, it starts all three, runs a command with their URLs in the environment, and stops them.
"""

from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(predicate: Callable[[], object], timeout_seconds: float = 30) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"still not true after {timeout_seconds} s"
        time.sleep(0.05)


class Process:
    """A child process that listens on `port`. It can be restarted on the same `directory`."""

    user: str | None = None
    stop_signal = signal.SIGTERM

    def __init__(self) -> None:
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="backstop-"))
        self.command: Sequence[str | Path] = ()
        self.environment: Mapping[str, str] = {}
        self.child: subprocess.Popen[bytes] | None = None

    def read_log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self) -> Self:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("BACKSTOP_")}
        with (self.directory / "log").open("ab") as log:
            environment = {**inherited, **self.environment}
            child = subprocess.Popen(
                self.command, env=environment, cwd=self.directory, user=self.user, stdout=log, stderr=log
            )
        self.child = child
        wait_until(lambda: child.poll() is not None or self.is_ready(), 60)
        assert child.poll() is None, self.read_log()
        return self

    def stop(self, signal_number: signal.Signals | None = None) -> None:
        if self.child is not None:
            self.child.send_signal(signal_number or self.stop_signal)
            try:
                self.child.wait(5)
            except subprocess.TimeoutExpired:
                self.child.kill()
                self.child.wait()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)


class Nats(Process):
    def __init__(self, *flags: str | Path) -> None:
        super().__init__()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.command = ["nats-server", "-a", "127.0.0.1", "-p", str(self.port), "-js", "-sd", self.directory, *flags]


class Redis(Process):
    def __init__(self) -> None:
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]


class Postgres(Process):
    stop_signal = signal.SIGINT

    def __init__(self) -> None:
        super().__init__()
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
        self.programs = (debian[-1] if debian else Path(shutil.which("initdb") or "initdb").resolve()).parent
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            self.user = "nobody"
            shutil.chown(self.directory, self.user)
        initdb: list[str | Path] = [self.programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-N"]
        subprocess.run([*initdb, "-E", "UTF8"], cwd=self.directory, user=self.user, check=True, capture_output=True)
        self.command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.command = [*self.command, "-c", "max_connections=300"]

    def get_url(self, database: str = "postgres", role: str = "postgres") -> str:
        return f"postgres://{role}@127.0.0.1:{self.port}/{database}"

    def is_ready(self) -> bool:
        return subprocess.run([self.programs / "pg_isready", "-q", "-d", self.get_url()], check=False).returncode == 0

    def execute_sql(self, statement: str, url: str | None = None) -> str:
        command: list[str | Path] = [self.programs / "psql", url or self.get_url(), "-XqAtc", statement]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def create_database(self) -> str:
        name = f"test_{time.time_ns()}"
        self.execute_sql(f"CREATE DATABASE {name}")
        return self.get_url(name)


if __name__ == "__main__":
    with Nats() as nats, Redis() as redis, Postgres() as postgres:
        urls = {"TEST_NATS": nats.url, "TEST_REDIS": redis.url, "TEST_POSTGRES": postgres.get_url()}
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | urls, check=False).returncode)
