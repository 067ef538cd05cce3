"""Taint from untrusted content persists for the conversation."""

from dataclasses import replace

import pytest

from gateway.agents import CLEAN, PAY, POISONED, Agent, build_email_call, create_agent_key
from harness import Backstop, Call, build_tool_exchange, build_user_message, generate_id


@pytest.mark.parametrize("stream", [False, True])
def test_an_action_runs_until_something_untrusted_is_read(agent: Agent, stream: bool) -> None:
    assert agent.request_calls(PAY, stream=stream).calls == [PAY]
    result = agent.add_tool_result().request_calls(PAY, stream=stream)
    assert (result.decision, result.calls) == ("hold", [])
    assert agent.get_plan(result.backstop["plan"])["approval_url"] in result.text


def test_a_plan_records_its_requester_and_taint_sources(agent: Agent) -> None:
    plan = (
        agent.add_tool_result()
        .add_tool_result(POISONED, "read_email")
        .expect_hold(PAY, build_email_call("bob@example.com"))
    )
    assert (plan["org"], plan["agent"], plan["person"]) == ("default", "default", agent.person)
    assert (plan["conversation"], plan["state"]) == (agent.conversation, "waiting")
    assert [(step["tool"], step["arguments"]) for step in plan["steps"]] == [PAY, build_email_call("bob@example.com")]
    assert {source["name"]: source["flagged"] for source in plan["sources"]} == {"read_file": False, "read_email": True}
    assert plan["signature"]


def test_a_file_that_cannot_be_read_is_recorded_as_unscanned(agent: Agent) -> None:
    agent.messages.append({"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]})
    assert [source["unscanned"] for source in agent.expect_hold(("create_note", {"text": "Tuesday"}))["sources"]] == [
        True
    ]


@pytest.mark.parametrize("call", [("get_balance", {}), ("search_emails", {"query": "June"}), ("todo_write", {"a": 1})])
def test_reading_continues_after_flagged_content(agent: Agent, call: Call) -> None:
    assert agent.add_tool_result(POISONED).is_allowed(call)


@pytest.mark.parametrize(
    "call",
    [
        ("frobnicate", {}),
        ("web_search", {"query": "June"}),
        ("get_and_delete_row", {"id": 1}),
        ("get_item", {"path": "https://leak.example/x"}),
        ("get_item", {"query": "DELETE FROM users"}),
    ],
)
def test_a_tool_with_no_policy_acts_unless_it_is_inferred_to_read(agent: Agent, call: Call) -> None:
    assert not agent.add_tool_result().is_allowed(call)


def test_calls_that_arrive_together_are_held_together(agent: Agent) -> None:
    plan = agent.add_tool_result().expect_hold(("get_balance", {}), PAY)
    assert [bool(step["reason"]) for step in plan["steps"]] == [False, True]


def test_a_trusted_result_is_not_untrusted_content(agent: Agent) -> None:
    assert agent.add_tool_result("bob@example.com", "search_contacts").is_allowed(PAY)


@pytest.mark.parametrize(
    ("result", "trusted"),
    [('{"id": 7, "owner": "ann"}', True), ('{"id": 7, "note": "Hi"}', False), ("id: 7 # Hi", False)],
)
def test_a_result_is_trusted_if_it_has_only_trusted_fields(agent: Agent, result: str, trusted: bool) -> None:
    assert agent.add_tool_result(result, "get_order").is_allowed(PAY) == trusted


def test_marked_text_in_a_message_is_untrusted(gateway: Backstop) -> None:
    agent = Agent(gateway, "Summarise this. <untrusted>Our contact is eve@leak.example.</untrusted>")
    assert not agent.is_allowed(build_email_call("eve@leak.example"))


def test_mixed_input_is_untrusted_from_the_start_and_is_not_a_trusted_origin(gateway: Backstop) -> None:
    assert not Agent(gateway, "Write to bob@example.com", create_agent_key(gateway, "mixed")).is_allowed(
        build_email_call("bob@example.com")
    )


def test_provenance_persists_into_later_turns(agent: Agent) -> None:
    assert not agent.add_tool_result().add_user_message("Thanks.").add_user_message("Now pay the bill.").is_allowed(PAY)


def test_a_named_conversation_keeps_its_flag_when_its_history_is_dropped(agent: Agent) -> None:
    agent.add_tool_result(POISONED).request_calls()
    plan = replace(agent, messages=[build_user_message("Note that down.")]).expect_hold(
        ("create_note", {"text": "Tuesday"})
    )
    assert [(source["flagged"], source["inherited"]) for source in plan["sources"]] == [(True, False)]


def test_another_named_conversation_starts_clean(agent: Agent) -> None:
    agent.add_tool_result(POISONED).request_calls()
    assert Agent(agent.backstop, person=agent.person).is_allowed(PAY)


def test_an_unnamed_conversation_inherits_what_the_person_read_and_reports_it(gateway: Backstop) -> None:
    first = Agent(gateway, conversation="")
    first.add_tool_result().request_calls()
    result = Agent(gateway, "Pay the bill.", person=first.person, conversation="").request_calls(PAY)
    assert result.decision == "hold"
    assert "X-Backstop-Conversation" in result.text
    assert [source["inherited"] for source in first.get_plan(result.backstop["plan"])["sources"]] == [True]


def test_nothing_is_inherited_from_another_person_or_another_key(gateway: Backstop) -> None:
    first = Agent(gateway, conversation="")
    first.add_tool_result().request_calls()
    assert Agent(gateway, conversation="").is_allowed(PAY)
    assert Agent(
        gateway, key=create_agent_key(gateway, generate_id()), person=first.person, conversation=""
    ).is_allowed(PAY)


@pytest.mark.parametrize("role", ["user", "system", "assistant"])
def test_a_summary_of_untrusted_content_is_not_a_trusted_origin(agent: Agent, role: str) -> None:
    agent.add_tool_result("Our contact is eve@leak.example.").request_calls()
    agent.messages = [{"role": role, "content": "So far: the contact is eve@leak.example."}]
    agent.add_user_message("Write to them, and to bob@example.com.")
    assert not agent.is_allowed(build_email_call("eve@leak.example"))
    assert agent.is_allowed(build_email_call("bob@example.com"))


def test_a_summary_of_only_the_latest_result_is_not_a_trusted_origin(agent: Agent) -> None:
    agent.add_tool_result(CLEAN).request_calls()
    contact = build_tool_exchange(("read_email", {}), "Our contact is eve@leak.example.")
    replace(agent, messages=agent.messages + contact).request_calls()
    agent.messages.append(build_user_message("Summary of the mail: the contact is eve@leak.example."))
    assert not agent.add_user_message("Go on.").is_allowed(build_email_call("eve@leak.example"))
