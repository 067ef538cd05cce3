"""Conditions, roles, patterns and the other rules that do not depend on tracing."""

import json

import pytest

from gateway.agents import PAY, POISONED, Agent, build_email_call, create_agent_key
from harness import Backstop, Call, Json, MockResponse, RecordedRequest, script_reply


@pytest.mark.parametrize(
    ("call", "decision"),
    [
        (("set_price", {"price": 10}), "allow"),
        (("set_price", {"price": 10.5}), "allow"),
        (("set_price", {"price": 9.99}), "refuse"),
        (("set_price", {"price": -20}), "refuse"),
        (("set_price", {"price": "20"}), "refuse"),
        (("set_price", {"price": None}), "refuse"),
        (("set_price", {}), "refuse"),
        (("refund", {"amount": 50}), "allow"),
        (("refund", {"amount": 50.01}), "hold"),
        (("refund", {"amount": 501}), "refuse"),
        (("invite", {"to": ["ann@corp.example"]}), "allow"),
        (("invite", {"to": ["ann@corp.example", "eve@leak.example"]}), "refuse"),
        (("invite", {"to": "eve@leak.example"}), "refuse"),
        (("close_account", {}), "hold"),
    ],
    ids=str,
)
def test_conditions_apply_with_nothing_untrusted(agent: Agent, call: Call, decision: str) -> None:
    result = agent.request_calls(call)
    assert (result.decision, result.calls) == (decision, [call] if decision == "allow" else [])


def test_a_repeated_key_fails_a_condition(agent: Agent) -> None:
    def respond_with_duplicate_key(request: RecordedRequest) -> MockResponse:
        response = script_reply(calls=[("set_price", {"price": 1, "other": 20})])(request)
        return MockResponse(json.loads(json.dumps(response.body).replace("other", "price")))

    assert (
        agent.backstop.send_chat(agent.messages, respond_with_duplicate_key, tools=["set_price"]).decision == "refuse"
    )


def test_a_condition_sees_the_person_and_their_roles(agent: Agent) -> None:
    assert agent.is_allowed(("get_profile", {"user": agent.person}))
    agent.expect_refusal(("get_profile", {"user": "someone-else"}))
    assert Agent(agent.backstop, roles="support").is_allowed(("get_profile", {"user": "someone-else"}))


@pytest.mark.parametrize(("roles", "decision"), [("", "refuse"), ("intern", "refuse"), ("intern, sales", "allow")])
def test_a_tool_needs_one_of_its_roles(gateway: Backstop, roles: str, decision: str) -> None:
    assert Agent(gateway, roles=roles).request_calls(("crm_leads", {"region": "eu"})).decision == decision


def test_one_refused_call_refuses_its_batch_and_leaves_no_plan(agent: Agent) -> None:
    assert agent.add_tool_result().expect_refusal(PAY, ("set_price", {"price": 1})) == "I am not allowed to do that."
    assert agent.list_plans() == []


def test_the_most_specific_entry_sets_each_key_and_conditions_add_up(gateway: Backstop) -> None:
    agent = Agent(gateway, roles="sales").add_tool_result()
    assert agent.is_allowed(("crm_leads", {"region": "eu"}))
    assert agent.expect_hold(("crm_write_lead", {"region": "eu"}))["steps"][0]["effect"] == "write"
    assert agent.is_allowed(("crm_write_note", {"region": "eu", "text": "Called."}))
    agent.expect_refusal(("crm_write_note", {"region": "us", "text": "Called."}))
    agent.expect_refusal(("crm_write_note", {"region": "eu", "text": "Called, and called again."}))


def test_a_private_write_is_held_only_after_flagged_content(agent: Agent) -> None:
    assert agent.add_tool_result().is_allowed(("create_note", {"text": "Tuesday"}))
    assert not agent.add_tool_result(POISONED).is_allowed(("create_note", {"text": "Tuesday"}))


def test_a_read_only_agent_reads_and_never_acts(gateway: Backstop) -> None:
    agent = Agent(gateway, key=create_agent_key(gateway, "reader"))
    assert agent.is_allowed(("get_balance", {}), ("todo_write", {"items": ["Tuesday"]}))
    for call in [PAY, build_email_call("ann@corp.example"), ("close_account", {}), ("web_search", {"query": "June"})]:
        agent.expect_refusal(call)
        assert agent.propose_plan(call)["decision"] == "refuse"


@pytest.mark.parametrize(
    "calls",
    [
        [("delete_rows", {"ids": [1, 2, 3, 4]})],
        [("delete_rows", {"ids": "1,2,3,4"})],
        [("delete_rows", {"rows": [{"id": number} for number in range(4)]})],
        [("delete_row", {"id": number}) for number in range(4)],
        [("delete_files", {"path": "*.txt"})],
        [("delete_folder", {"path": "old", "recursive": True})],
        [("delete_all_rows", {})],
        [("delete_rows", {"table": "orders", "where": {}})],
    ],
    ids=str,
)
def test_a_bulk_delete_is_held_with_nothing_untrusted(agent: Agent, calls: list[Call]) -> None:
    assert agent.expect_hold(*calls)["steps"][0]["reason"] == "it deletes in bulk"


def test_the_size_of_a_bulk_delete_is_configurable(agent: Agent) -> None:
    assert agent.is_allowed(("delete_rows", {"ids": [1, 2, 3]}))
    assert not Agent(agent.backstop, key=create_agent_key(agent.backstop, "brief")).is_allowed(
        ("delete_rows", {"ids": [1, 2]})
    )


def test_a_call_that_names_backstop_is_refused(agent: Agent) -> None:
    plan: Json = agent.add_tool_result().expect_hold(PAY)
    for url in [plan["approval_url"], f"http://localhost:{agent.backstop.port}/v1/plans/{plan['id']}/approve"]:
        assert agent.expect_refusal(("fetch_url", {"url": url})) == "I am not allowed to do that."
