from collections.abc import Iterator
from contextlib import ExitStack, closing

import pytest

from console.console_client import ConsoleClient, OpenConsole
from console.issuer import Issuer
from console.organisation import POLICY, ConsoleOrg
from harness import Backstop, Model


@pytest.fixture(scope="package")
def issuer(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Issuer]:
    with Issuer(tmp_path_factory.mktemp("issuer")) as server:
        yield server


@pytest.fixture(scope="package")
def edge(model: Model, issuer: Issuer) -> Iterator[Backstop]:
    config = f"""{POLICY}
        [server.oidc]
        issuer = "{issuer.url}"
        client_id = "backstop"
        audiences = ["shop"]
        groups = [
            {{ group = "clerks", org = "acme", role = "member" }},
            {{ group = "finance", org = "acme", role = "owner" }},
            {{ group = "neighbours", org = "other", role = "owner" }},
        ]
    """
    with Backstop(model, config) as process:
        yield process


@pytest.fixture
def org(edge: Backstop) -> ConsoleOrg:
    return ConsoleOrg(edge)


@pytest.fixture
def open_console(org: ConsoleOrg) -> Iterator[OpenConsole]:
    """Returns a factory of clients signed in with a person's key. An empty name gives an anonymous client."""
    with ExitStack() as stack:
        yield lambda person: stack.enter_context(closing(ConsoleClient(org.edge, person and org.get_key(person))))
