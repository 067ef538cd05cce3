"""The server's secret can be rotated without loss."""

import pytest

from harness import SECRETS, Backstop, Model, run_cli
from keeper.deployments import Org, assert_success
from servers import Postgres


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_memories_plans_and_keys_survive_a_rotation(model: Model, postgres: Postgres, store: str) -> None:
    flags = ["--database", postgres.create_database()] if store == "postgres" else []
    with Backstop(model, 'tools.pay = { effect = "send", confirm = "always" }', flags=flags) as process:
        org = Org(process)
        ids = org.populate_tables("heron")
        process.stop()

        def run_migration(**secrets: str) -> str:
            return run_cli("migrate", "--data-dir", process.directory / "data", *flags, environment=secrets).stderr

        old = SECRETS["BACKSTOP_SECRET"]
        assert "BACKSTOP_PREVIOUS_SECRET" in run_migration(BACKSTOP_SECRET="new")
        assert "another BACKSTOP_SECRET" in run_migration(BACKSTOP_SECRET="new", BACKSTOP_PREVIOUS_SECRET="wrong")
        assert run_migration(BACKSTOP_SECRET="new", BACKSTOP_PREVIOUS_SECRET=old) == ""
        assert "another BACKSTOP_SECRET" in run_migration(BACKSTOP_SECRET=old)

        # A process that may write the key rotates it as it starts.
        process.environment = {**SECRETS, "BACKSTOP_SECRET": "newer", "BACKSTOP_PREVIOUS_SECRET": "new"}
        process.start()
        assert run_migration(BACKSTOP_SECRET="newer") == ""
        assert org.search_memories("codename") == ["The codename is heron"]
        assert (
            assert_success(org.request_as("agent", f"POST /v1/plans/{ids['approved']}/steps/0/claim", {}))["arguments"][
                "to"
            ]
            == "heron"
        )
        assert org.propose_plan("send_email", {})["decision"] == "hold"
