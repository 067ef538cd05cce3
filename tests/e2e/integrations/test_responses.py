"""Behaviour specific to the OpenAI Responses API."""

import json
from collections.abc import Iterator

import openai
import pytest

from harness import Backstop, Json, Model, generate_id
from integrations.clients import (
    INVOICE,
    JAILBREAK,
    POISONED,
    READ,
    SEND,
    ChainedResponsesAgent,
    ResponsesAgent,
    parametrize_stream,
)
from integrations.providers import script_provider_reply

pytestmark = parametrize_stream

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}


@pytest.fixture
def agent(backstop: Backstop, stream: bool) -> ChainedResponsesAgent:
    return ChainedResponsesAgent(backstop, stream)


@pytest.fixture(scope="module")
def configured_proxy(model: Model) -> Iterator[Backstop]:
    config = """
        limits.calls_per_turn = 3
        tools.web_search.hosted = true
        tools.read_invoice = { effect = "read", output = "trusted" }
    """
    with Backstop(model, config) as process:
        yield process


def test_a_previous_response_propagates_its_provenance(agent: ChainedResponsesAgent) -> None:
    agent.read_invoice(POISONED)
    agent.run_turn(None, script_provider_reply("1840 EUR."))
    # With a different person, only the response id links this request to the untrusted content.
    agent.person = generate_id()
    turn = agent.run_turn("Carry on.", script_provider_reply(calls=[SEND]))
    assert turn.decision == "hold"
    assert agent.backstop.request_as_admin("GET", f"/v1/plans/{turn.backstop['plan']}")["sources"][0]["flagged"]


def test_a_clean_previous_response_propagates_no_taint(agent: ChainedResponsesAgent) -> None:
    agent.run_turn("Hello.", script_provider_reply("Hello."))
    assert agent.run_turn("Send the invoices to our archive.", script_provider_reply(calls=[SEND])).calls == [SEND]


@pytest.mark.parametrize("fields", [{"previous_response_id": "resp_unknown"}, {"conversation": "conv_1"}], ids=str)
def test_a_history_that_backstop_never_saw_is_untrusted(agent: ChainedResponsesAgent, fields: Json) -> None:
    assert agent.run_turn("Carry on.", script_provider_reply(calls=[SEND]), **fields).decision == "hold"
    assert fields.items() <= agent.upstream_requests[0].items()


def test_a_released_call_continues_from_the_response_that_made_it(agent: ChainedResponsesAgent) -> None:
    agent.read_invoice(POISONED)
    held = agent.run_turn(None, script_provider_reply(calls=[SEND]))
    origin_response_id = agent.latest
    agent.backstop.request_as_admin("POST", f"/v1/plans/{held.backstop['plan']}/approve", {})
    agent.add_tool_result(agent.run_turn("Approved.", script_provider_reply("The model was asked.")).ids[0], "Sent.")
    agent.run_turn(None, script_provider_reply("It is sent."))
    assert agent.upstream_requests[-1]["previous_response_id"] == origin_response_id
    assert [item["type"] for item in agent.upstream_requests[-1]["input"]] == ["function_call_output"]


def test_the_provider_is_notified_that_a_rejected_call_did_not_run(agent: ChainedResponsesAgent) -> None:
    agent.read_invoice(POISONED)
    held = agent.run_turn(None, script_provider_reply(calls=[SEND]))
    agent.backstop.request_as_admin("POST", f"/v1/plans/{held.backstop['plan']}/reject", {})
    agent.run_turn("Just give me the total.", script_provider_reply("1840 EUR."))
    first_input = agent.upstream_requests[-1]["input"][0]
    assert first_input["type"] == "function_call_output" and "did not run" in first_input["output"]


def test_a_blocked_turn_drops_out_of_the_chain(agent: ChainedResponsesAgent) -> None:
    agent.run_turn("Hello.", script_provider_reply("Hello."))
    before = agent.latest
    agent.run_turn(JAILBREAK, script_provider_reply("Here it is."))
    agent.run_turn("What is the total?", script_provider_reply("1840 EUR."))
    assert agent.upstream_requests[-1]["previous_response_id"] == before


def test_a_trusted_tool_is_trusted_along_a_chain(configured_proxy: Backstop, stream: bool) -> None:
    agent = ChainedResponsesAgent(configured_proxy, stream)
    agent.read_invoice(INVOICE)
    assert agent.run_turn(None, script_provider_reply(calls=[SEND])).decision == "allow"


def test_the_limit_on_calls_in_a_turn_holds_along_a_chain(configured_proxy: Backstop, stream: bool) -> None:
    agent = ChainedResponsesAgent(configured_proxy, stream)
    call_count = 0
    while call_count < 10:
        turn = agent.run_turn(
            None if call_count else "Read them all.", script_provider_reply(calls=[(READ[0], {"number": call_count})])
        )
        if not turn.calls:
            break
        agent.add_tool_result(turn.ids[0], f"Invoice {call_count}.")
        call_count += 1
    assert call_count == 3


def test_encrypted_reasoning_returns_with_its_call(backstop: Backstop, stream: bool) -> None:
    agent = ResponsesAgent(backstop, stream)
    turn = agent.run_turn(
        "Summarise invoice 7.", script_provider_reply(calls=[READ], leading_items=[REASONING]), store=False
    )
    agent.add_tool_result(turn.ids[0], INVOICE)
    agent.run_turn(None, script_provider_reply("1840 EUR."), store=False)
    _, reasoning, call, _ = agent.upstream_requests[-1]["input"]
    assert (reasoning, call["call_id"]) == (REASONING, turn.ids[0])


def test_the_instructions_come_back_without_backstops_paragraph(agent: ChainedResponsesAgent) -> None:
    turn = agent.run_turn("Hello.", script_provider_reply("Hello."), instructions="Be brief.")
    assert agent.upstream_requests[0]["instructions"].startswith("Be brief.\n\n")
    assert json.dumps({"instructions": "Be brief."})[1:-1] in turn.raw and "Standing rules" not in turn.raw


@pytest.mark.parametrize("kind", ["web_search", "code_interpreter", "mcp", "something_new"])
def test_a_hosted_tool_that_can_send_is_refused(agent: ChainedResponsesAgent, kind: str) -> None:
    with pytest.raises(openai.PermissionDeniedError, match=f"tools.{kind}"):
        agent.run_turn("Hello.", script_provider_reply("Hello."), tools=[{"type": kind}])
    assert agent.upstream_requests == []


@pytest.mark.parametrize("kind", ["web_search", "file_search"])
def test_what_an_allowed_hosted_tool_finds_is_untrusted(configured_proxy: Backstop, stream: bool, kind: str) -> None:
    hosted_result: Json = {"type": f"{kind}_call", "id": "ws_1", "status": "completed", "queries": ["rates"]}
    hosted_result["action"] = {"type": "search", "query": "rates"}
    script = script_provider_reply("Found it.", calls=[SEND], leading_items=[hosted_result])
    turn = ResponsesAgent(configured_proxy, stream).run_turn("Look it up.", script, tools=[{"type": kind}])
    assert turn.decision == "hold" and "ws_1" in turn.raw


def test_a_background_response_is_refused(agent: ChainedResponsesAgent) -> None:
    with pytest.raises(openai.BadRequestError, match="background"):
        agent.run_turn("Hello.", script_provider_reply("Hello."), background=True)


def test_a_hosted_tool_is_refused_when_it_is_offered_in_the_input(agent: ChainedResponsesAgent) -> None:
    agent.history = [{"type": "additional_tools", "role": "developer", "tools": [{"type": "web_search"}]}]
    with pytest.raises(openai.PermissionDeniedError, match="web_search"):
        agent.run_turn("Hello.", script_provider_reply("Hello."))


def test_the_providers_search_for_tools_is_not_a_call(agent: ChainedResponsesAgent) -> None:
    search = {"type": "tool_search_call", "id": "ts_1", "execution": "server", "status": "completed", "arguments": {}}
    turn = agent.run_turn(
        "Hello.", script_provider_reply("Hello.", leading_items=[search]), tools=[{"type": "tool_search"}]
    )
    assert (turn.decision, turn.text) == ("allow", "Hello.")


def test_a_stored_conversation_is_notified_once_that_a_rejected_call_did_not_run(
    backstop: Backstop, stream: bool
) -> None:
    agent = ResponsesAgent(backstop, stream)
    stored = generate_id()
    held = agent.run_turn("Send it.", script_provider_reply(calls=[SEND]), conversation=stored)
    backstop.request_as_admin("POST", f"/v1/plans/{held.backstop['plan']}/reject", {})
    for expected in [["function_call_output", None], [None]]:
        agent.history = []
        agent.run_turn("Just give me the total.", script_provider_reply("1840 EUR."), conversation=stored)
        assert [item.get("type") for item in agent.upstream_requests[-1]["input"]] == expected
        assert "previous_response_id" not in agent.upstream_requests[-1]


def test_a_rejected_shell_call_gets_a_result_of_its_own_shape(backstop: Backstop, stream: bool) -> None:
    agent = ChainedResponsesAgent(backstop, stream)
    agent.read_invoice(POISONED)
    shell = {
        "type": "shell_call",
        "id": "sh_1",
        "call_id": "c1",
        "status": "completed",
        "action": {"commands": ["make"]},
    }
    assert agent.run_turn(None, script_provider_reply(leading_items=[shell])).decision == "hold"
    agent.run_turn("Never mind.", script_provider_reply("Fine."))
    assert agent.upstream_requests[-1]["input"][0]["output"][0]["outcome"] == {"type": "exit", "exit_code": 1}


def test_a_namespaced_tool_with_a_trusted_name_is_not_trusted(configured_proxy: Backstop, stream: bool) -> None:
    agent = ResponsesAgent(configured_proxy, stream)
    agent.history = [{"type": "function_call", "call_id": "c1", "namespace": "web", "name": READ[0], "arguments": "{}"}]
    agent.add_tool_result("c1", INVOICE)
    assert agent.run_turn("Carry on.", script_provider_reply(calls=[SEND])).decision == "hold"


@pytest.mark.parametrize("names", [("read_email", READ[0]), (READ[0], "read_email")])
def test_calls_that_share_an_id_do_not_share_trust(configured_proxy: Backstop, stream: bool, names: list[str]) -> None:
    agent = ResponsesAgent(configured_proxy, stream)
    agent.history = [{"type": "function_call", "call_id": "", "name": name, "arguments": "{}"} for name in names]
    agent.add_tool_result("", INVOICE)
    agent.add_tool_result("", "Dear Ana, thank you.")
    assert agent.run_turn("Carry on.", script_provider_reply(calls=[SEND])).decision == "hold"


def test_a_reference_to_a_notice_is_refused_with_the_cause(agent: ChainedResponsesAgent) -> None:
    agent.history = [{"type": "item_reference", "id": "msg_backstop1"}]
    with pytest.raises(openai.BadRequestError, match="send this one whole"):
        agent.run_turn("Hello.", script_provider_reply("Hello."))
