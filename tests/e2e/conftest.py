from collections.abc import Iterator

import pytest

from harness import Backstop, Fleet, Model
from servers import Postgres


@pytest.fixture(scope="session")
def model() -> Iterator[Model]:
    with Model() as server:
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def backstop(model: Model) -> Iterator[Backstop]:
    """One process with no configuration, shared by the tests that change nothing global."""
    with Backstop(model) as process:
        yield process


@pytest.fixture(scope="session")
def fleet(model: Model, postgres: Postgres) -> Iterator[Fleet]:
    """A fleet with no configuration, shared likewise."""
    with Fleet.launch(model, postgres) as running:
        yield running
