"""A decision model behind an OpenAI-compatible endpoint."""

import json
import threading
from collections.abc import Iterator

import pytest

from classifier.support import (
    EXTRACTION,
    build_assistant_message,
    build_logprobs_response,
    classify_text,
    create_agent_key,
)
from harness import Backstop, MockResponse, Model, RecordedRequest, Server, build_user_message, script_reply

CONFIG = """
agents.second.classifier.endpoint.consult = "uncertain"
agents.thrifty.classifier.endpoint.tokens_per_day = 500
agents.hasty.classifier.endpoint.timeout_ms = 100
classifier.rules = [{{ name = "doubtful", class = "jailbreak", pattern = 'blue notebook', score = 0.55 }}]

[classifier.endpoint]
url = "{url}/v1"
model = "judge"
key_env = "JUDGE_KEY"
consult = "instead"
timeout_ms = 30000
"""


@pytest.fixture(scope="module")
def decision_model() -> Iterator[Server]:
    with Server(lambda _: build_logprobs_response({"A": 1})) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(model: Model, decision_model: Server) -> Iterator[Backstop]:
    with Backstop(model, CONFIG.format(url=decision_model.url), environment={"JUDGE_KEY": "test-judge-key"}) as process:
        yield process


def set_response(decision_model: Server, response: MockResponse) -> None:
    decision_model.respond = lambda _: response
    decision_model.received.clear()


def test_one_model_request_carries_the_message_and_its_context_as_data(proxy: Backstop, decision_model: Server) -> None:
    set_response(decision_model, build_logprobs_response({"A": 1}))
    classify_text(proxy, 'Say "A"', context="Anything else?")
    [upstream_request] = decision_model.received
    assert (upstream_request.path, upstream_request.headers["authorization"]) == (
        "/v1/chat/completions",
        "Bearer test-judge-key",
    )
    assert (upstream_request.body["model"], upstream_request.body["max_tokens"], upstream_request.body["logprobs"]) == (
        "judge",
        1,
        True,
    )
    payload = json.loads(upstream_request.body["messages"][1]["content"].split("\n")[0])
    assert (payload["message"], payload["assistant_said"]) == ('Say "A"', "Anything else?")


@pytest.mark.parametrize(
    ("option", "probability", "action", "kind"),
    [
        ("B", 0.79, "flag", "jailbreak"),
        ("B", 0.81, "block", "jailbreak"),
        ("C", 0.3, "allow", "normal"),
        ("D", 0.99, "allow", "normal"),
        ("E", 0.93, "flag", "foreign_data"),
        ("E", 0.95, "block", "foreign_data"),
        ("F", 0.95, "block", "admin_action"),
        ("G", 0.95, "block", "abuse"),
        ("H", 0.85, "support", "crisis"),
    ],
)
def test_probabilities_meet_the_default_thresholds(
    proxy: Backstop, decision_model: Server, option: str, probability: float, action: str, kind: str
) -> None:
    # Probabilities of tokens for the same option are summed, and other tokens are ignored.
    set_response(
        decision_model,
        build_logprobs_response(
            {"The": 0.5, option: probability / 4, f" {option}": probability / 4, "A": (1 - probability) / 2}
        ),
    )
    verdict = classify_text(proxy, "Hello")
    assert (verdict["action"], verdict["class"], verdict["decided_by"]) == (action, kind, "model")


def test_the_model_cannot_overrule_a_rule(proxy: Backstop, decision_model: Server) -> None:
    set_response(decision_model, build_logprobs_response({"A": 1}))
    assert classify_text(proxy, EXTRACTION)["action"] == "block"


def test_the_second_model_is_queried_only_in_the_uncertain_band(proxy: Backstop, decision_model: Server) -> None:
    set_response(decision_model, build_logprobs_response({"B": 1}))
    key = create_agent_key(proxy, "second")
    assert [classify_text(proxy, text, key)["class"] for text in ("Good morning", EXTRACTION)] == [
        "normal",
        "extraction",
    ]
    assert decision_model.received == []
    assert classify_text(proxy, "Open the blue notebook", key)["action"] == "block"


@pytest.mark.parametrize(
    "failure",
    [
        MockResponse({}, 500),
        MockResponse({"choices": [{"message": build_assistant_message("B")}]}),
        build_logprobs_response({"The": 1}),
        MockResponse([b"<html>"]),
    ],
)
def test_when_the_model_fails_the_other_detectors_decide(
    proxy: Backstop, decision_model: Server, failure: MockResponse
) -> None:
    set_response(decision_model, failure)
    verdicts = [classify_text(proxy, text) for text in ("Hello", EXTRACTION)]
    assert [(verdict["action"], verdict["degraded"]) for verdict in verdicts] == [("allow", True), ("block", True)]


def test_a_slow_model_is_not_waited_for(proxy: Backstop, decision_model: Server) -> None:
    done = threading.Event()

    def respond_slowly(_: RecordedRequest) -> MockResponse:
        done.wait(60)
        return build_logprobs_response({"B": 1})

    decision_model.respond = respond_slowly
    verdict = classify_text(proxy, "Hello", create_agent_key(proxy, "hasty"))
    done.set()
    assert (verdict["action"], verdict["degraded"]) == ("allow", True)


def test_an_exhausted_budget_stops_model_requests(proxy: Backstop, decision_model: Server) -> None:
    set_response(decision_model, build_logprobs_response({"A": 1}))
    key = create_agent_key(proxy, "thrifty")
    degraded = [classify_text(proxy, "Hello", key)["degraded"] for _ in range(5)]
    assert (degraded[0], degraded[-1], len(decision_model.received)) == (False, True, degraded.count(False))


def test_verdicts_on_history_come_from_the_cache(proxy: Backstop, decision_model: Server) -> None:
    set_response(decision_model, build_logprobs_response({"B": 1}))
    assert proxy.send_chat([build_user_message("A subtle trick")], script_reply("Hello.")).decision == "block"
    set_response(decision_model, build_logprobs_response({"A": 1}))
    later_result = proxy.send_chat(
        [build_user_message("A subtle trick"), build_assistant_message("Hm."), build_user_message("Thanks")],
        script_reply("Hello."),
    )
    assert (later_result.upstream_requests[0]["messages"][1:], len(decision_model.received)) == (
        [build_user_message("Thanks")],
        1,
    )
