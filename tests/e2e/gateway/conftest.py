from collections.abc import Iterator
from pathlib import Path

import pytest

from gateway.agents import Agent, set_kill_switch
from gateway.jobs import JOBS_KEY, JobServer
from harness import Backstop, Model
from servers import find_free_port


@pytest.fixture(scope="session")
def jobs() -> Iterator[JobServer]:
    with JobServer() as server:
        yield server


@pytest.fixture(scope="session")
def gateway_policy(jobs: JobServer) -> str:
    policy = Path(__file__).with_name("policy.toml").read_text()
    return policy.replace("ENDPOINT", jobs.url).replace("CLOSED", f"http://127.0.0.1:{find_free_port()}")


@pytest.fixture(scope="session")
def gateway_process(model: Model, gateway_policy: str) -> Iterator[Backstop]:
    with Backstop(model, gateway_policy, environment=JOBS_KEY) as process:
        yield process


@pytest.fixture
def gateway(gateway_process: Backstop) -> Iterator[Backstop]:
    """One process on policy.toml. A test may restart it, and may leave the platform's switch on."""
    yield gateway_process
    assert set_kill_switch(gateway_process, False) == 200


@pytest.fixture
def agent(gateway: Backstop) -> Agent:
    return Agent(gateway)
