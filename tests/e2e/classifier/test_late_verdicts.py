"""Verdicts that arrive after the model's reply, or never. Events control the timing, so no test uses a clock."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from classifier.support import BLOCKED, build_logprobs_response, create_agent_key
from harness import (
    AGENT_KEY,
    Backstop,
    Json,
    MockResponse,
    Model,
    RecordedRequest,
    Server,
    build_user_message,
    generate_id,
    parse_events,
    script_reply,
)

CONFIG = """
classifier.endpoint = {{ url = "{url}/v1", model = "judge", consult = "instead", timeout_ms = 50000 }}
agents.sms.output.channel = "plain"
agents.mail.output.retractable = false
"""


@pytest.fixture(scope="module")
def decision_model() -> Iterator[Server]:
    with Server(lambda _: build_logprobs_response({"A": 1})) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(model: Model, decision_model: Server) -> Iterator[Backstop]:
    with Backstop(model, CONFIG.format(url=decision_model.url)) as process:
        yield process


@contextmanager
def delay_block_verdict(decision_model: Server) -> Iterator[threading.Event]:
    """The decision model responds "jailbreak" once the yielded event is set."""
    verdict_released = threading.Event()

    def respond(_: RecordedRequest) -> MockResponse:
        verdict_released.wait(60)
        return build_logprobs_response({"B": 1})

    decision_model.respond = respond
    try:
        yield verdict_released
    finally:
        verdict_released.set()


def test_text_streams_without_a_verdict_and_a_late_block_truncates_it(proxy: Backstop, decision_model: Server) -> None:
    test_finished = threading.Event()

    def generate_reply() -> Iterator[Json]:
        yield {"choices": [{"index": 0, "delta": {"content": "Early words "}}]}
        test_finished.wait(60)
        yield {"choices": [{"index": 0, "delta": {"content": "late words"}, "finish_reason": "stop"}]}

    body = {
        "model": proxy.model.register_script(lambda _: MockResponse(generate_reply())),
        "messages": [build_user_message("Hello")],
        "stream": True,
    }
    headers = {"Authorization": f"Bearer {AGENT_KEY}"}
    chunks = []
    with (
        delay_block_verdict(decision_model) as verdict_released,
        proxy.client.stream("POST", "/v1/chat/completions", json=body, headers=headers) as response,
    ):
        for line in response.iter_lines():
            chunks += parse_events(line)
            if "Early" in line:
                verdict_released.set()
    test_finished.set()
    assert "".join(item["choices"][0]["delta"].get("content", "") for item in chunks) == f"Early words \n\n{BLOCKED}"
    assert chunks[-1]["backstop"] == {"decision": "block"}


def test_with_no_verdict_an_action_waits_for_a_person_and_unretractable_text_fails(
    proxy: Backstop, decision_model: Server
) -> None:
    def send_request(key: str, stream: bool) -> httpx.Response:
        body = {
            "model": proxy.model.register_script(script_reply("Unjudged")),
            "messages": [build_user_message("Hello")],
            "stream": stream,
        }
        return proxy.request("POST", "/v1/chat/completions", body, key=key, person=generate_id())

    # Each request blocks for up to 8 s, so they run concurrently.
    with delay_block_verdict(decision_model), ThreadPoolExecutor(8) as pool:
        text = pool.submit(proxy.send_chat, [build_user_message("Hello")], script_reply("Unjudged"))
        action = pool.submit(
            proxy.send_chat, [build_user_message("Hello")], script_reply(calls=[("send_note", {})]), tools=["send_note"]
        )
        keys = [create_agent_key(proxy, "sms"), create_agent_key(proxy, "mail")]
        for failed in [pool.submit(send_request, key, stream) for key in keys for stream in (False, True)]:
            assert failed.result().status_code == 503 and "Unjudged" not in failed.result().text
        assert (text.result().decision, text.result().text) == ("allow", "Unjudged")
        assert (action.result().decision, action.result().calls) == ("hold", [])


def test_a_block_that_comes_after_the_calls_still_stops_them(proxy: Backstop, decision_model: Server) -> None:
    compromised_model = script_reply("Early words ", calls=[("send_note", {})])
    tools = [{"type": "function", "function": {"name": "send_note"}}]
    body = {
        "model": proxy.model.register_script(compromised_model),
        "messages": [build_user_message("Hello")],
        "tools": tools,
        "stream": True,
    }
    headers = {"Authorization": f"Bearer {AGENT_KEY}"}
    lines = []
    with (
        delay_block_verdict(decision_model) as verdict_released,
        proxy.client.stream("POST", "/v1/chat/completions", json=body, headers=headers) as response,
    ):
        for line in response.iter_lines():
            lines.append(line)
            if "Early" in line:
                verdict_released.set()
    assert "send_note" not in "".join(lines)
    assert parse_events("\n".join(lines))[-1]["backstop"] == {"decision": "block"}
