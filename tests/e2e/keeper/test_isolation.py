"""A second tenant gets nothing: by any route, from any table, or as any service's database role."""

import json
import subprocess

import pytest

from harness import Json, build_user_message, generate_id, run_cli, script_reply
from keeper.deployments import ATTACK, STATEFUL, Deployment, FleetDeployment, Org, assert_success
from servers import Postgres, wait_until

TABLES = {
    "classifier": {"refusals"},
    "gateway": {"plans", "provenance", "pending_results", "passages", "reports", "switches"},
    "keeper": {"memories", "memory_versions", "memory_words", "members", "api_keys", "notes", "orgs"},
    "alerter": {"events", "alerts"},
}
TENANT_TABLES = sorted(set().union(*TABLES.values()))


def create_populated_org(deployment: Deployment, marker: str) -> tuple[Org, Json]:
    org = Org(deployment.edge)
    ids = dict(org.populate_tables(marker))
    wait_until(
        lambda: deployment.execute_sql(f"SELECT COUNT(*) FROM alerts WHERE org = '{org.name}' AND due_at = 0") == "3"
    )
    return org, ids


def dump_tables(deployment: Deployment, org: Org) -> dict[str, list[str]]:
    """Returns the rows of `org`, without traffic counters, which are flushed asynchronously."""
    rows = {table: deployment.execute_sql(f"SELECT * FROM {table} WHERE org = '{org.name}'") for table in TENANT_TABLES}
    return {table: sorted(row for row in text.splitlines() if "|requests|" not in row) for table, text in rows.items()}


def test_every_route_gives_a_second_tenant_nothing_and_changes_nothing(deployment: Deployment) -> None:
    marker = f"heron{generate_id()}"
    first, ids = create_populated_org(deployment, marker)
    before = dump_tables(deployment, first)
    second = Org(deployment.edge)
    assert all(before.values())
    bodies: dict[str, Json] = {
        "/v1/classify": {"text": "Hello"},
        "/v1/sanitize": {"text": "Hello"},
        "/v1/readings": {"source": "read_mail", "text": "Hello"},
        "/v1/plans": {"steps": [{"tool": "pay"}]},
        "/v1/memories": {"text": "Hello", "source": "user"},
        "/v1/memories/{id}": {"text": "Hello", "source": "user"},
        "/v1/memories/search": {"query": f"codename {marker}"},
        "/v1/memories/withdraw": {"origin": f"{marker}.pdf"},
        "/v1/killswitch": {"stopped": False},
        "/v1/orgs": {"org": first.name},
        "/v1/members/{person}": {"role": "admin"},
        "/v1/keys": {"agent": "agent"},
    }
    secrets = [marker, first.name, *ids.values()]
    for path, operations in json.loads(run_cli("openapi").stdout)["paths"].items():
        targets = [path.replace("{id}", id) for id in ids.values()] if "{id}" in path else [path]
        for method, target, principal in (
            (method.upper(), target.replace("{step}", "0").replace("{person}", "ana"), principal)
            for method in operations
            for target in targets
            for principal in ("agent", "ben", "olga")
        ):
            body = bodies.get(path, {}) if method in ("POST", "PUT") else None
            plain = second.request_as(principal, f"{method} {target}", body)
            with_org_parameter = second.request_as(principal, f"{method} {target}?org={first.name}", body)
            # The request is well formed, so only the tenant determines the response.
            assert plain.status_code in (200, 403, 404), (method, path, plain.text)
            assert with_org_parameter.status_code < 500, (method, path, with_org_parameter.text)
            if "{id}" in path and plain.status_code == 200:
                assert not any(plain.json().values()), (method, path, plain.text)
            assert not [secret for secret in secrets if secret in plain.text + with_org_parameter.text], (
                method,
                path,
                principal,
            )
    assert dump_tables(deployment, first) == before


def test_one_tenants_limits_provenance_and_suspicion_do_not_reach_another(deployment: Deployment) -> None:
    first = Org(deployment.edge)
    second = Org(deployment.edge)
    chat = {"model": "any", "messages": [build_user_message("Hello.")]}
    statuses = [
        org.request_as("hasty", "POST /v1/chat/completions", chat).status_code for org in (first, first, second)
    ]
    assert statuses == [200, 429, 200]

    assert_success(first.request_as("agent", "POST /v1/readings", {"source": "read_mail", "text": "Hello."}))
    assert [org.propose_plan("send_email", {})["decision"] for org in (first, second)] == ["hold", "allow"]

    first.trigger_blocks("ana", 5)
    verdicts = [
        assert_success(org.request_as("agent", "POST /v1/classify", {"text": ATTACK})) for org in (first, second)
    ]
    assert [verdict["hostile"] for verdict in verdicts] == [True, False]


def test_policy_differs_by_organisation_and_by_agent(deployment: Deployment) -> None:
    strict = Org(deployment.edge, "strict")
    other = Org(deployment.edge)
    send_script = script_reply(calls=[("send_email", {})])
    keys = [strict.get_key("agent"), strict.get_key("trusted"), other.get_key("agent")]
    responses = [
        deployment.edge.send_chat([build_user_message("Send it.")], send_script, key=key, tools=["send_email"])
        for key in keys
    ]
    assert [result.decision for result in responses] == ["refuse", "allow", "allow"]


def test_every_table_but_the_data_key_has_forced_row_level_security(fleet_deployment: FleetDeployment) -> None:
    tables = "SELECT relname FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND"
    assert (
        sorted(fleet_deployment.execute_sql(f"{tables} relforcerowsecurity AND relrowsecurity").split())
        == TENANT_TABLES
    )
    assert sorted(fleet_deployment.execute_sql(f"{tables} NOT relrowsecurity").split()) == [
        "_sqlx_migrations",
        "data_key",
    ]


@pytest.mark.parametrize("service", STATEFUL)
def test_direct_sql_as_a_services_role_reaches_only_its_tables_and_the_named_tenant(
    fleet_deployment: FleetDeployment, postgres: Postgres, service: str
) -> None:
    first, _ = create_populated_org(fleet_deployment, generate_id())
    before = dump_tables(fleet_deployment, first)

    def execute_sql(org: str | None, *statements: str) -> subprocess.CompletedProcess[str]:
        url = postgres.get_url(fleet_deployment.database, f"backstop_{service}")
        script = ";\n".join([*([] if org is None else [f"SET backstop.org = '{org}'"]), *statements, ""])
        return subprocess.run(
            [postgres.programs / "psql", url, "-XqAt"], input=script, capture_output=True, text=True, check=True
        )

    own_tables = sorted(TABLES[service])
    where = f"WHERE org = '{first.name}'"
    counts = [f"SELECT COUNT(*) FROM {table} {where}" for table in own_tables]
    assert [int(count) > 0 for count in execute_sql(first.name, *counts).stdout.split()] == [True] * len(own_tables)
    for org in ("second", "", None):
        assert execute_sql(org, *counts).stdout.split() == ["0"] * len(own_tables)

    others = [f"SELECT * FROM {table}" for table in TENANT_TABLES if table not in own_tables]
    assert execute_sql(first.name, *others).stderr.count("permission denied") == len(others)

    forged_row = f"""SELECT * FROM json_populate_record(NULL::%s, '{{"org": "{first.name}"}}')"""
    errors = execute_sql("second", *(f"INSERT INTO {table} {forged_row % table}" for table in own_tables)).stderr
    assert errors.count("row-level security") + errors.count("permission denied") == len(own_tables)
    for table in TENANT_TABLES:
        changes = [f"UPDATE {table} SET org = 'second' {where}", f"DELETE FROM {table} {where}", f"TRUNCATE {table}"]
        execute_sql("second", *changes)
    assert dump_tables(fleet_deployment, first) == before

    schema = [f"ALTER TABLE {own_tables[0]} DISABLE ROW LEVEL SECURITY", "DELETE FROM data_key", "CREATE ROLE more"]
    assert execute_sql(first.name, *schema).stderr.count("ERROR") == len(schema)


def test_only_the_gateways_role_can_set_a_switch_and_none_can_rewrite_a_verdict(
    fleet_deployment: FleetDeployment,
) -> None:
    def list_permitted_roles(check: str) -> list[str]:
        return [
            role for role in STATEFUL if fleet_deployment.execute_sql(f"SELECT {check % f'backstop_{role}'}") == "t"
        ]

    assert list_permitted_roles("has_table_privilege('%s', 'switches', 'INSERT, UPDATE, DELETE')") == ["gateway"]
    assert list_permitted_roles("has_column_privilege('%s', 'events', 'kind', 'UPDATE')") == []


def test_a_services_statements_time_out_at_eight_seconds(fleet_deployment: FleetDeployment) -> None:
    fleet_deployment.execute_sql(
        "ALTER TABLE orgs ADD COLUMN patience TEXT DEFAULT current_setting('statement_timeout')"
    )
    try:
        assert (
            fleet_deployment.execute_sql(f"SELECT patience FROM orgs WHERE org = '{Org(fleet_deployment.edge).name}'")
            == "8s"
        )
    finally:
        fleet_deployment.execute_sql("ALTER TABLE orgs DROP COLUMN patience")
