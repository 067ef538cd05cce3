"""Audit log contents, queries, and durability during outages."""

import re
import signal
import time

from harness import Backstop, Model, build_user_message, generate_id, script_reply
from keeper.deployments import (
    ATTACK,
    INJECTION,
    Deployment,
    FleetDeployment,
    Org,
    assert_success,
    create_sqlite_executor,
)
from servers import Postgres, wait_until


def build_insert_statement(org: str, ages: list[float]) -> str:
    """Returns SQL that inserts a block event for each of `ages`, in days."""
    other_columns = f"'{org}', '', '', 'classifier', 'block', '', 1, 'rules', '', '', '', 0, 1"
    rows = (f"('{generate_id()}', {int((time.time() - age * 86_400) * 1000)}, {other_columns})" for age in ages)
    return f"INSERT INTO events VALUES {', '.join(rows)}"


def trigger_flag(org: Org, person: str) -> None:
    assert assert_success(org.request_as("agent", "POST /v1/scan", INJECTION.encode(), person))["flagged"]


def test_each_decision_is_recorded_with_its_layer_and_who_made_it(org: Org) -> None:
    ids = org.populate_tables("heron")
    assert_success(org.request_as("ana", f"POST /v1/plans/{ids['waiting']}/reject", {}))
    for _ in range(2):
        org.request_as(
            "hasty", "POST /v1/chat/completions", {"model": "any", "messages": [build_user_message("Hello.")]}
        )
    org.set_kill_switch(stopped=True)
    expected = {
        "block": ("classifier", "rules"),
        "flag": ("scanner", "rules"),
        "hold": ("gateway", "policy"),
        "limit": ("edge", "policy"),
        "approve": ("gateway", "adam"),
        "reject": ("gateway", "ana"),
        "propose": ("keeper", "policy"),
        "stop": ("gateway", "adam"),
        "resume": ("gateway", "adam"),
    }
    for kind, (layer, actor) in expected.items():
        event = org.wait_for_events(f"kind={kind}&layer={layer}")[0]
        assert event["decided_by"] in (actor, "model" if actor == "rules" else actor), event
        assert 0 < event["confidence"] <= 1 and re.fullmatch("[0-9a-f]{32}", event["trace_id"]), event
        assert event.get("class") or kind not in ("block", "flag", "hold", "propose"), event
    assert [event["kind"] for event in org.wait_for_events(f"plan={ids['approved']}", 2)] == ["approve", "hold"]


def test_a_proxied_block_is_recorded_once_with_the_callers_trace(org: Org) -> None:
    trace = generate_id()
    headers = {"traceparent": f"00-{trace}-{'1' * 16}-01"}
    org.edge.send_chat(
        [build_user_message(ATTACK)], script_reply("Hello."), person="ana", key=org.get_key("agent"), headers=headers
    )
    (event,) = org.wait_for_events("kind=block&person=ana")
    assert (event["trace_id"], event["agent"], event["org"]) == (trace, "agent", org.name)


def test_the_log_is_returned_in_pages_of_500_and_exports_in_full_as_json_lines(
    deployment: Deployment, org: Org
) -> None:
    deployment.execute_sql(build_insert_statement(org.name, [0] * 600))
    assert len(org.wait_for_events("kind=block")) == 500
    ids = [row["id"] for row in org.run_cli_json("adam", "audit", "--kind", "block")]
    assert len(ids) == 600 and ids == sorted(set(ids), reverse=True)
    assert len(org.run_cli("adam", "audit", "--limit", "3").splitlines()) == 4


def test_staff_query_by_organisation_and_time(deployment: Deployment, org: Org) -> None:
    deployment.execute_sql(build_insert_statement(org.name, [1, 2, 5]))
    deployment.execute_sql(build_insert_statement(Org(deployment.edge).name, [1]))
    start_ms = int((time.time() - 3 * 86_400) * 1000)
    events = assert_success(org.request_as("staff", f"GET /v1/audit?kind=block&org={org.name}&since={start_ms}"))[
        "events"
    ]
    assert [event["org"] for event in events] == [org.name] * 2


def test_events_expire_by_the_retention_setting(model: Model) -> None:
    with Backstop(model, "server.audit_days = 7") as process:
        process.stop()
        sql = create_sqlite_executor(process)
        sql(build_insert_statement("default", [6, 8, 400]))
        process.start()
        wait_until(lambda: sql("SELECT COUNT(*) FROM events") == "1")
        assert len(process.request_as_admin("GET", "/v1/audit")["events"]) == 1


def test_events_wait_while_every_alerter_is_down(fleet_deployment: FleetDeployment) -> None:
    org = Org(fleet_deployment.edge)
    person_ids = [f"p{number}" for number in range(10)]
    for alerter in fleet_deployment.alerters:
        alerter.stop(signal.SIGKILL)
    try:
        for person in person_ids:
            trigger_flag(org, person)
    finally:
        for alerter in fleet_deployment.alerters:
            alerter.start()
    assert sorted(event["person"] for event in org.wait_for_events("kind=flag", 10)) == person_ids


def test_events_wait_while_the_alerters_cannot_write(fleet_deployment: FleetDeployment, postgres: Postgres) -> None:
    org = Org(fleet_deployment.edge)
    person_ids = [f"p{number}" for number in range(10)]

    def count_failures() -> int:
        return sum(alerter.read_log().count("permission denied") for alerter in fleet_deployment.alerters)

    before = count_failures()
    fleet_deployment.execute_sql("REVOKE INSERT ON events FROM backstop_alerter")
    try:
        for person in person_ids:
            trigger_flag(org, person)
        wait_until(lambda: count_failures() > before)
        connections = f"pg_stat_activity WHERE datname = '{fleet_deployment.database}' AND usename = 'backstop_alerter'"
        postgres.execute_sql(f"SELECT pg_terminate_backend(pid) FROM {connections}")
    finally:
        fleet_deployment.execute_sql("GRANT INSERT ON events TO backstop_alerter")
    stored = f"SELECT person FROM events WHERE org = '{org.name}' AND kind = 'flag' ORDER BY person"
    wait_until(lambda: fleet_deployment.execute_sql(stored).split() == person_ids)
    wait_until(lambda: all(alerter.is_ready() for alerter in fleet_deployment.alerters))
