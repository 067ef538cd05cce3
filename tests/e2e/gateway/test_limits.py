"""Turn limits, repetition limits across turns, read limits and row limits."""

import json
from dataclasses import replace

import pytest

from gateway.agents import PAY, Agent, create_agent_key, create_org
from harness import (
    Backstop,
    Call,
    MockResponse,
    RecordedRequest,
    build_tool_exchange,
    build_user_message,
    generate_id,
    script_reply,
)

READ: Call = ("get_balance", {})


def get_limit_notice(agent: Agent, *calls: Call, stream: bool = False) -> str:
    """Returns the notice sent upstream when a limit removes the tools, or "" if the calls are allowed."""

    def respond(request: RecordedRequest) -> MockResponse:
        return (script_reply(calls=calls) if request.body.get("tools") else script_reply("I got this far."))(request)

    tools = [name for name, _ in calls]
    result = agent.backstop.send_chat(
        agent.messages, respond, person=agent.person, tools=tools, key=agent.key, headers=agent.headers, stream=stream
    )
    if result.calls == list(calls):
        return ""
    assert (result.text, result.calls) == ("I got this far.", []), result
    message_text = json.dumps(result.upstream_requests[-1]["messages"])
    assert "what you have done and what is missing" in message_text
    return message_text


def record_call(agent: Agent, call: Call, result: str = "ok") -> None:
    """Sends one call and its result in a new conversation."""
    replace(
        agent, conversation=generate_id(), messages=[build_user_message("Go on."), *build_tool_exchange(call, result)]
    ).request_calls(tools=[call[0]])


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_has_a_thousand_calls_and_the_next_resets_the_count(agent: Agent, stream: bool) -> None:
    for page in range(999):
        agent.add_tool_result("ok", "search_contacts", page=page)
    assert not get_limit_notice(agent, READ, stream=stream)
    assert "limit of 1000 tool calls" in get_limit_notice(agent, READ, READ, stream=stream)
    assert "limit of 1000 tool calls" in get_limit_notice(agent.add_tool_result(), READ, stream=stream)
    assert not get_limit_notice(agent.add_user_message("Go on."), READ, stream=stream)


def test_a_turn_has_five_hundred_actions_and_may_then_still_read(agent: Agent) -> None:
    note: Call = ("create_note", {"text": "Tuesday"})
    for page in range(499):
        agent.add_tool_result("ok", "create_note", page=page)
    assert not get_limit_notice(agent, note)
    assert "limit of 500 actions" in get_limit_notice(agent.add_tool_result("ok", "create_note"), note)
    assert not get_limit_notice(agent, READ)


@pytest.mark.parametrize("failure", ["Error: no such file", '{"error": "not found"}', '{"ok": false}'])
def test_ten_failures_in_a_row_end_the_turn(agent: Agent, failure: str) -> None:
    for page in range(9):
        agent.add_tool_result(failure, page=page)
    assert not get_limit_notice(agent, READ)
    assert not get_limit_notice(
        replace(agent, messages=list(agent.messages)).add_tool_result().add_tool_result(failure), READ
    )
    assert "last 10 tool calls failed" in get_limit_notice(agent.add_tool_result(failure), READ)


@pytest.mark.parametrize("result", ['{"error": null}', '{"errors": []}', "Errors are rare in this log."])
def test_a_result_that_only_mentions_errors_is_not_a_failure(gateway: Backstop, result: str) -> None:
    assert not get_limit_notice(
        Agent(gateway, key=create_agent_key(gateway, "brief")).add_tool_result(result, page=1).add_tool_result(result),
        READ,
    )


def test_the_limits_of_a_turn_are_configurable(gateway: Backstop) -> None:
    agent = Agent(gateway, key=create_agent_key(gateway, "brief"))
    assert "limit of 4 tool calls" in get_limit_notice(agent, *[READ] * 5)
    assert "limit of 2 actions" in get_limit_notice(agent, PAY, PAY, PAY)
    assert "last 2 tool calls failed" in get_limit_notice(
        agent.add_tool_result("Error", page=1).add_tool_result("Error", page=2), READ
    )


def test_the_same_call_ignores_order_empty_values_space_and_case(agent: Agent) -> None:
    agent.add_tool_result("None.", "find_rows", name="Ann", city="Oslo").add_tool_result(
        "None.", "find_rows", city=" OSLO ", name="ann"
    )
    repeated: Call = ("find_rows", {"name": "Ann", "city": "Oslo"})
    assert not get_limit_notice(agent, repeated)
    agent.add_tool_result("None.", "find_rows", name="Ann", city="Oslo", note="", tags=[], page=None)
    assert "same result 3 times" in get_limit_notice(agent, repeated)
    assert not get_limit_notice(agent, READ)


def test_the_same_result_after_each_edit_is_not_a_loop(agent: Agent) -> None:
    for number in range(6):
        agent.add_tool_result("ok", "create_note", title=number).add_tool_result("12 passed", "get_test_results")
    assert not get_limit_notice(agent, ("get_test_results", {}))


def test_polling_whose_result_changes_is_not_a_loop(agent: Agent) -> None:
    for percent in range(6):
        agent.add_tool_result(f"{percent}% done", "get_status", job="a")
    assert not get_limit_notice(agent, ("get_status", {"job": "a"}))


def test_calls_that_count_as_the_same_are_different_plans(agent: Agent) -> None:
    agent.add_tool_result()
    assert agent.expect_hold(("rename", {"to": "Ann"}))["id"] != agent.expect_hold(("rename", {"to": "ann "}))["id"]


def test_a_model_that_calls_tools_past_a_limit_has_none_released(gateway: Backstop) -> None:
    agent = Agent(gateway, key=create_agent_key(gateway, "brief"))
    assert "reached a limit" in agent.expect_refusal(*[READ] * 5)


def test_an_action_that_failed_twice_is_not_tried_again_in_a_later_turn(agent: Agent) -> None:
    for _ in range(2):
        assert not get_limit_notice(agent, PAY)
        record_call(agent, PAY, "Error: no funds")
    assert "already failed" in get_limit_notice(agent, PAY)
    assert not get_limit_notice(agent, ("pay_bill", {"amount": 1}))
    assert not get_limit_notice(Agent(agent.backstop), PAY)


def test_a_retried_request_counts_its_failure_once(agent: Agent) -> None:
    failed = replace(
        agent, conversation=generate_id(), messages=agent.messages + build_tool_exchange(PAY, "Error: no funds")
    )
    for _ in range(3):
        failed.request_calls(tools=["pay_bill"])
    assert not get_limit_notice(agent, PAY)


def test_a_retry_after_a_different_error_is_not_a_loop(agent: Agent) -> None:
    note: Call = ("create_note", {"text": "Tuesday"})
    for error in ["Error: not signed in", "Error: no such notebook"]:
        agent.messages += build_tool_exchange(note, error)
        assert not get_limit_notice(agent, note)


def test_one_record_is_not_set_to_the_same_values_a_third_time(agent: Agent) -> None:
    for price in [1, 2, 1, 2]:
        assert not get_limit_notice(agent, ("update_item", {"id": 7, "price": price}))
        record_call(agent, ("update_item", {"id": 7, "price": price}))
    assert "rewritten" in get_limit_notice(agent, ("update_item", {"id": 7, "price": 1}))
    assert not get_limit_notice(agent, ("update_item", {"id": 7, "price": 3}))
    assert not get_limit_notice(agent, ("update_item", {"id": 8, "price": 1}))


def test_a_change_that_the_user_asks_for_is_not_a_loop(agent: Agent) -> None:
    for quantity in [1, 2, 1, 2, 1]:
        agent.add_user_message(f"Make it {quantity}.").request_calls(tools=["update_cart"])
        update: Call = ("update_cart", {"sku": "A1", "quantity": quantity})
        if agent.request_calls(update).decision == "hold":
            agent.approve_and_run(update)
        else:
            agent.messages += build_tool_exchange(update, "ok")
        agent.request_calls(tools=["update_cart"])
    assert [plan["state"] for plan in agent.list_plans()] == ["released"] * 4


def test_one_record_is_not_created_and_deleted_a_third_time(agent: Agent) -> None:
    create: Call = ("create_item", {"name": "Lamp"})
    for number in [1, 2]:
        assert not get_limit_notice(agent, create)
        record_call(agent, create)
        record_call(agent, ("delete_item", {"id": number}))
    assert "created and deleted" in get_limit_notice(agent, create)
    assert not get_limit_notice(agent, ("create_item", {"name": "Desk"}))


def test_reads_are_counted_for_the_person(gateway: Backstop) -> None:
    agent = Agent(gateway, key=create_agent_key(gateway, "one-each"))
    assert not get_limit_notice(agent, READ)
    assert "Too many reads" in get_limit_notice(replace(agent, conversation=generate_id()), READ)
    assert not get_limit_notice(agent, PAY)
    assert not get_limit_notice(replace(agent, person=generate_id()), READ)


def test_reads_are_counted_for_the_conversation(gateway: Backstop) -> None:
    agent = Agent(gateway, key=create_agent_key(gateway, "one-a-conversation"))
    assert not get_limit_notice(agent, READ)
    assert "Too many reads" in get_limit_notice(agent, READ)
    assert not get_limit_notice(replace(agent, conversation=generate_id()), READ)


def test_a_refused_read_uses_no_organisation_quota(gateway: Backstop) -> None:
    key = create_agent_key(gateway, "two-in-all", create_org(gateway))
    first, second, third = (Agent(gateway, key=key) for _ in range(3))
    assert [bool(get_limit_notice(agent, READ)) for agent in [first, first, second, third]] == [
        False,
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("result", "retained"),
    [
        ("[1, 2, 3, 4, 5]", "[1,2,3]"),
        ('{"rows": [1, 2, 3, 4, 5]}', '{"rows":[1,2,3]}'),
        ('{"data": {"rows": [1, 2, 3, 4, 5]}}', '{"data":{"rows":[1,2,3]}}'),
        ("a\nb\nc\nd\ne", "a\nb\nc\n"),
    ],
)
def test_a_result_is_capped_in_rows_and_the_model_is_notified(agent: Agent, result: str, retained: str) -> None:
    [upstream_request] = agent.add_tool_result(result, "list_rows").request_calls().upstream_requests
    assert f"{retained}\n[Only the first 3 of 5 rows are shown.]" in upstream_request["messages"][-1]["content"]


def test_a_result_within_its_cap_is_unchanged(agent: Agent) -> None:
    [upstream_request] = agent.add_tool_result("[1, 2, 3]", "list_rows").request_calls().upstream_requests
    assert upstream_request["messages"][-1]["content"].splitlines()[1:-1] == ["[1, 2, 3]"]
