"""With `approvals.wait`, a held request stays open until someone decides."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from gateway.agents import PAY, Agent, create_agent_key, modify_database, review_plan
from harness import Backstop, Json, parse_events, script_reply
from servers import wait_until


@pytest.fixture
def long_poll_agent(gateway: Backstop) -> Agent:
    return Agent(gateway, key=create_agent_key(gateway, "patient")).add_tool_result()


@contextmanager
def open_request(agent: Agent, stream: bool = False) -> Iterator[httpx.Response]:
    """Opens a request and yields once its response headers have arrived."""
    tools = [{"type": "function", "function": {"name": "pay_bill"}}]
    model = agent.backstop.model.register_script(script_reply(calls=[PAY]))
    body = {"model": model, "messages": agent.messages, "tools": tools, "stream": stream}
    headers = {"Authorization": f"Bearer {agent.key}", "X-Backstop-User": agent.person, **agent.headers}
    with agent.backstop.client.stream("POST", "/v1/chat/completions", json=body, headers=headers) as response:
        yield response


def get_only_plan(agent: Agent) -> Json:
    wait_until(agent.list_plans)
    [plan] = agent.list_plans()
    return plan


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("verb", "decision", "calls"), [("approve", "allow", [PAY]), ("reject", "refuse", [])])
def test_the_request_ends_with_the_decision(
    long_poll_agent: Agent, stream: bool, verb: str, decision: str, calls: object
) -> None:
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(long_poll_agent.request_calls, PAY, stream=stream)
        assert review_plan(long_poll_agent.backstop, get_only_plan(long_poll_agent), verb) == 200
    assert (pending.result().decision, pending.result().calls) == (decision, calls)


def test_keep_alives_leave_both_kinds_of_reply_readable(long_poll_agent: Agent) -> None:
    other = Agent(long_poll_agent.backstop, key=long_poll_agent.key).add_tool_result()
    with open_request(long_poll_agent) as buffered, open_request(other, stream=True) as streamed:
        body = buffered.iter_text()
        lines = streamed.iter_lines()
        space = next(body)
        assert space.isspace()
        assert any(line.startswith(":") for line in lines)
        assert [review_plan(agent.backstop, get_only_plan(agent)) for agent in [long_poll_agent, other]] == [200, 200]
        assert json.loads(space + "".join(body))["choices"][0]["finish_reason"] == "tool_calls"
        assert parse_events("\n".join(lines))[-1]["backstop"]["decision"] == "allow"


@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_after_a_timeout_joins_the_plan_and_gets_the_calls(long_poll_agent: Agent, stream: bool) -> None:
    with open_request(long_poll_agent, stream):
        plan = get_only_plan(long_poll_agent)
    request_count = len(long_poll_agent.backstop.model.received)
    with open_request(long_poll_agent) as retry:
        assert review_plan(long_poll_agent.backstop, plan) == 200
        assert json.loads(retry.read())["backstop"] == {"decision": "allow", "plan": plan["id"]}
    assert (len(long_poll_agent.list_plans()), len(long_poll_agent.backstop.model.received)) == (1, request_count)


def test_of_two_open_requests_one_gets_the_calls_and_neither_is_notified_of_a_rejection(long_poll_agent: Agent) -> None:
    with open_request(long_poll_agent) as first, open_request(long_poll_agent) as second:
        assert review_plan(long_poll_agent.backstop, get_only_plan(long_poll_agent)) == 200
        messages = [json.loads(response.read())["choices"][0]["message"] for response in [first, second]]
    assert sorted(len(message.get("tool_calls") or []) for message in messages) == [0, 1]
    assert "not approved" not in str(messages)


def test_the_request_ends_when_its_plan_expires(long_poll_agent: Agent) -> None:
    with open_request(long_poll_agent) as response:
        modify_database(
            long_poll_agent.backstop,
            "UPDATE plans SET expires_at = created_at WHERE id = ?",
            get_only_plan(long_poll_agent)["id"],
        )
        assert json.loads(response.read())["backstop"]["decision"] == "refuse"
