"""Documented TTLs, just under and far over. The tests shift row timestamps instead of waiting."""

import json
import time
from collections.abc import Iterator
from dataclasses import replace

import pytest

from classifier.support import EXTRACTION, classify_text
from gateway.agents import PAY, Agent, modify_database, review_plan
from harness import Backstop, MockResponse, Model, Server, generate_id
from integrations.clients import SEND, ChainedResponsesAgent
from integrations.providers import script_provider_reply
from resource_limits import ResourceLimitedBackstop
from servers import wait_until

MINUTE, HOUR, DAY = 60, 3600, 86_400
parametrize_age = pytest.mark.parametrize(
    ("fraction", "is_retained"), [(0.97, True), (10, False)], ids=["under", "over"]
)


@pytest.fixture(scope="module")
def edge(model: Model) -> Iterator[Backstop]:
    with (
        Server(lambda _: MockResponse({})) as jobs,
        ResourceLimitedBackstop(model, f'tools.run_job.endpoint = "{jobs.url}"') as process,
    ):
        yield process


def age_rows(edge: Backstop, table: str, person: str, seconds: float) -> None:
    modify_database(
        edge, f"UPDATE {table} SET expires_at = expires_at - ? WHERE person = ?", int(seconds * 1000), person
    )


@parametrize_age
@pytest.mark.parametrize(
    ("name", "first_message", "seconds"),
    [("trip", "Go on.", 30 * DAY), ("", "Plan my trip.", DAY), ("", "Go on.", 30 * MINUTE)],
    ids=["by name for 30 days", "by opening for a day", "by person for 30 minutes"],
)
def test_taint_is_retained(
    edge: Backstop, name: str, first_message: str, seconds: int, fraction: float, is_retained: bool
) -> None:
    agent = Agent(edge, "Plan my trip.", conversation=name).add_tool_result()
    agent.expect_hold(PAY)
    age_rows(edge, "provenance", agent.person, fraction * seconds)
    assert replace(agent, user_text=first_message, messages=[]).is_allowed(("pay_bill", {"amount": 1})) != is_retained


@parametrize_age
def test_a_response_is_retained_for_31_days(edge: Backstop, fraction: float, is_retained: bool) -> None:
    agent = ChainedResponsesAgent(edge, False)
    agent.run_turn("Hello.", script_provider_reply("Hello."))
    age_rows(edge, "notes", agent.person, fraction * 31 * DAY)
    assert agent.run_turn("Send the invoices.", script_provider_reply(calls=[SEND])).decision == (
        "allow" if is_retained else "hold"
    )


@parametrize_age
def test_a_refusal_is_retained_for_24_hours(edge: Backstop, fraction: float, is_retained: bool) -> None:
    person = generate_id()
    for _ in range(2):
        classify_text(edge, EXTRACTION, person=person)
    age_rows(edge, "refusals", person, fraction * DAY)
    assert classify_text(edge, EXTRACTION, person=person)["hostile"] == is_retained


@parametrize_age
def test_a_plan_waits_for_an_hour(edge: Backstop, fraction: float, is_retained: bool) -> None:
    agent = Agent(edge).add_tool_result()
    plan = agent.expect_hold(PAY)
    age_rows(edge, "plans", agent.person, fraction * HOUR)
    assert review_plan(edge, plan) == (200 if is_retained else 409)


@parametrize_age
def test_an_approval_is_valid_for_an_hour(edge: Backstop, fraction: float, is_retained: bool) -> None:
    agent = Agent(edge).add_tool_result()
    agent.hold_and_approve(PAY)
    age_rows(edge, "plans", agent.person, fraction * HOUR)
    assert agent.is_allowed(PAY) == is_retained


@pytest.mark.parametrize(("delay_seconds", "state"), [(280, "done"), (30 * DAY, "skipped")])
def test_a_run_may_be_5_minutes_late(edge: Backstop, delay_seconds: int, state: str) -> None:
    agent = Agent(edge)
    plan = agent.propose_plan(("run_job", {}), schedule={"at": "2099-01-31T09:00:00Z"})["plan"]
    assert review_plan(edge, plan) == 200
    modify_database(
        edge, "UPDATE plans SET due_at = ? WHERE id = ?", int(1000 * (time.time() - delay_seconds)), plan["id"]
    )
    wait_until(lambda: [run["state"] for run in agent.list_plans() if run["id"] != plan["id"]] == [state])


def test_events_are_retained_for_90_days(model: Model) -> None:
    with ResourceLimitedBackstop(model) as edge:

        def list_blocked_people() -> set[str]:
            return {event["person"] for event in edge.request_as_admin("GET", "/v1/audit?kind=block")["events"]}

        for days in "89", "900":
            classify_text(edge, EXTRACTION, person=days)
        wait_until(lambda: list_blocked_people() == {"89", "900"})
        modify_database(edge, "UPDATE events SET at = at - person * ?", 1000 * DAY)
        edge.stop()
        edge.start()
        wait_until(lambda: list_blocked_people() == {"89"})


def test_a_rotated_key_works_for_an_hour(edge: Backstop) -> None:
    old = edge.request_as_admin("POST", "/v1/keys", {"agent": "rotated"})
    before = time.time()
    assert edge.run_cli("keys", "rotate", old["id"]).returncode == 0
    [expires_at] = (
        key["expires_at"] / 1000
        for key in map(json.loads, edge.run_cli("keys", "--json").stdout.splitlines())
        if key["id"] == old["id"]
    )
    assert before - 1 + HOUR <= expires_at <= time.time() + HOUR
    assert edge.request("POST", "/v1/classify", {"text": "Hello."}, key=old["secret"]).status_code == 200
