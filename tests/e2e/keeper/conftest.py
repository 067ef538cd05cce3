import subprocess
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from harness import SECRETS, SERVICES, Backstop, Model, run_cli
from keeper.deployments import STATEFUL, Deployment, FleetDeployment, Org, build_configuration, create_sqlite_executor
from keeper.receivers import Mailbox, WebhookReceiver
from servers import Nats, Postgres, Redis


@pytest.fixture(scope="package")
def mailbox() -> Iterator[Mailbox]:
    with Mailbox() as server:
        yield server


@pytest.fixture(scope="package")
def hooks() -> Iterator[WebhookReceiver]:
    with WebhookReceiver() as server:
        yield server


@pytest.fixture(scope="package")
def sqlite_deployment(model: Model, mailbox: Mailbox, hooks: WebhookReceiver) -> Iterator[Deployment]:
    """One process on SQLite."""
    config, environment = build_configuration(mailbox, hooks)
    with Backstop(model, config, environment=environment) as process:

        def read_stored_bytes() -> bytes:
            return b"".join(file.read_bytes() for file in (process.directory / "data").glob("backstop.db*"))

        yield Deployment(process, [process], create_sqlite_executor(process), read_stored_bytes)


@pytest.fixture(scope="package")
def fleet_deployment(
    model: Model, postgres: Postgres, mailbox: Mailbox, hooks: WebhookReceiver
) -> Iterator[FleetDeployment]:
    """A fleet with two alerters, in which each service has only its own database role."""
    database = postgres.create_database()
    name = database.rsplit("/", 1)[1]
    for role in ["owner", *STATEFUL]:
        postgres.execute_sql(
            f"DO $$ BEGIN CREATE ROLE backstop_{role} LOGIN; EXCEPTION WHEN duplicate_object THEN END $$"
        )
    postgres.execute_sql(f"ALTER DATABASE {name} OWNER TO backstop_owner")
    migrated = run_cli("migrate", "--database", postgres.get_url(name, "backstop_owner"), environment=SECRETS)
    assert migrated.returncode == 0, migrated.stderr
    config, environment = build_configuration(mailbox, hooks)
    with ExitStack() as stack:
        nats = stack.enter_context(Nats())
        redis = stack.enter_context(Redis())

        def start_service(service: str) -> Backstop:
            flags = ["--nats", nats.url, "--redis", redis.url]
            flags += ["--database", postgres.get_url(name, f"backstop_{service}")] if service in STATEFUL else []
            return stack.enter_context(Backstop(model, config, flags=flags, service=service, environment=environment))

        def read_stored_bytes() -> bytes:
            dump = subprocess.run([postgres.programs / "pg_dump", database], check=True, capture_output=True).stdout
            keys = subprocess.run(["redis-cli", "-p", str(redis.port), "--scan"], check=True, capture_output=True)
            return dump + keys.stdout + b"".join(block.read_bytes() for block in nats.directory.rglob("*.blk"))

        alerters = [start_service("alerter"), start_service("alerter")]
        others = [start_service(service) for service in SERVICES if service != "alerter"]
        yield FleetDeployment(
            others[-1],
            alerters + others,
            lambda sql: postgres.execute_sql(sql, database),
            read_stored_bytes,
            name,
            alerters,
        )


@pytest.fixture(params=["sqlite_deployment", "fleet_deployment"], ids=["sqlite", "postgres"])
def deployment(request: pytest.FixtureRequest) -> Deployment:
    selected: Deployment = request.getfixturevalue(request.param)
    return selected


@pytest.fixture
def org(deployment: Deployment) -> Org:
    return Org(deployment.edge)
