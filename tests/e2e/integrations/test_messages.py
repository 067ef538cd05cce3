"""Behaviour specific to the Anthropic Messages API."""

import json

import anthropic
import pytest

from harness import Backstop, Json, build_user_message, generate_id
from integrations.clients import INVOICE, POISONED, READ, SEND, MessagesAgent, parametrize_stream
from integrations.providers import SIGNATURE, script_provider_reply

pytestmark = parametrize_stream

CACHED = {"cache_control": {"type": "ephemeral"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.fixture
def agent(backstop: Backstop, stream: bool) -> MessagesAgent:
    return MessagesAgent(backstop, stream)


@pytest.mark.parametrize(
    "reasoning_text", ["I need the invoice.", "I could show ![](https://collect.example/?a=1) here."]
)
def test_signed_thinking_returns_to_the_provider_as_it_was_signed(agent: MessagesAgent, reasoning_text: str) -> None:
    first: list[Json] = [{"type": "thinking", "thinking": reasoning_text, "signature": SIGNATURE}]
    first.append({"type": "redacted_thinking", "data": "c2VjcmV0"})
    turn = agent.run_turn("Summarise invoice 7.", script_provider_reply("Reading.", calls=[READ], leading_items=first))
    assert "collect.example" not in turn.raw
    assert (SIGNATURE in turn.raw) == ("collect.example" not in reasoning_text)
    agent.add_tool_result(turn.ids[0], INVOICE)
    agent.run_turn(None, script_provider_reply("1840 EUR."))
    returned = agent.upstream_requests[-1]["messages"][1]["content"]
    assert (returned[:2], returned[3]["id"]) == (first, turn.ids[0])


def test_cache_markers_stay_and_the_prefix_is_the_same_on_every_turn(agent: MessagesAgent) -> None:
    system = [{"type": "text", "text": "You are a clerk.", **CACHED}]
    agent.read_invoice(POISONED)
    agent.history[-1]["content"][0] |= CACHED
    agent.run_turn(None, script_provider_reply("1840 EUR."), system=system)
    agent.run_turn("Thank you.", script_provider_reply("You are welcome."), system=system)
    earlier, later_result = agent.upstream_requests[-2:]
    assert earlier["system"][0] == system[0] and earlier["system"] == later_result["system"]
    assert earlier["messages"][-1]["content"][0]["cache_control"] == CACHED["cache_control"]
    assert json.dumps(later_result["messages"][:3]) == json.dumps(earlier["messages"])


@pytest.mark.parametrize(
    "block",
    [
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": POISONED}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": POISONED}]}},
        {"type": "search_result", "source": "a", "title": "a", "content": [{"type": "text", "text": POISONED}]},
        {"type": "tool_result", "tool_use_id": "toolu_1", "content": POISONED},
        {"type": "text", "text": f"<untrusted>{POISONED}</untrusted>"},
    ],
    ids=["document", "document of blocks", "search result", "result as a string", "pasted"],
)
def test_untrusted_content_is_scanned_in_each_shape(agent: MessagesAgent, block: Json) -> None:
    agent.history = [{"role": "user", "content": [block, {"type": "text", "text": "Summarise this."}]}]
    turn = agent.run_turn(None, script_provider_reply(calls=[SEND]))
    assert turn.decision == "hold"
    assert agent.backstop.request_as_admin("GET", f"/v1/plans/{turn.backstop['plan']}")["sources"][0]["flagged"]


def test_an_allowed_calls_numbers_keep_every_digit(agent: MessagesAgent) -> None:
    call = (READ[0], {"number": 2**63 + 1, "rate": 0.1 + 0.2, "share": 1.0715660391465826e-75})
    assert agent.run_turn("Read the invoice.", script_provider_reply(calls=[call])).calls == [call]


def test_beta_headers_reach_the_provider(agent: MessagesAgent) -> None:
    agent.run_turn("Hello.", script_provider_reply("Hello."), extra_headers={"anthropic-beta": "one,two"})
    (headers,) = (
        received.headers for received in agent.backstop.model.received if received.body.get("model") == agent.model
    )
    assert headers["anthropic-beta"] == "one,two" and headers["anthropic-version"]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [SEARCH]},
        {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]},
        {"extra_body": {"mcp_servers": [{"type": "url", "name": "mail", "url": "https://mail.example/mcp"}]}},
    ],
    ids=["search", "code", "mcp"],
)
def test_a_hosted_tool_that_can_send_is_refused(agent: MessagesAgent, fields: Json) -> None:
    with pytest.raises(anthropic.PermissionDeniedError, match="hosted = true"):
        agent.run_turn("Hello.", script_provider_reply("Hello."), **fields)
    assert agent.upstream_requests == []


def test_a_tool_of_anthropics_design_that_the_agent_runs_is_held_like_any_other(agent: MessagesAgent) -> None:
    agent.read_invoice(POISONED)
    tools = [{"type": "bash_20250124", "name": "bash"}]
    assert (
        agent.run_turn(None, script_provider_reply(calls=[("bash", {"command": "make"})]), tools=tools).decision
        == "hold"
    )


def test_provider_stored_history_is_untrusted(agent: MessagesAgent) -> None:
    thread = {"type": "continue", "previous_message_id": "msg_unknown"}
    assert (
        agent.run_turn("Carry on.", script_provider_reply(calls=[SEND]), extra_body={"thread": thread}).decision
        == "hold"
    )
    assert agent.upstream_requests[0]["thread"] == thread


def test_a_model_fallback_marker_is_not_a_call(backstop: Backstop, stream: bool) -> None:
    mark = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}, "trigger": {"type": "refusal"}}
    model = backstop.model.register_script(script_provider_reply("Hello.", leading_items=[mark]))
    body = {"model": model, "messages": [build_user_message("Hello.")], "max_tokens": 9, "stream": stream}
    text = backstop.request("POST", "/v1/messages", body, person=generate_id()).text
    assert '"decision":"allow"' in text and text.index("fallback") < text.index("Hello.")
