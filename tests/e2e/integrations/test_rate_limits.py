"""Rate limits and budgets are enforced before the upstream call. Each test's agent has its own policy."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import httpx
import pytest

from harness import AGENT_KEY, Backstop, MockResponse, Model, RecordedRequest, build_user_message, generate_id
from integrations.clients import JAILBREAK, Agent, capture_error_response, parametrize_format, parametrize_stream
from integrations.providers import Script, script_provider_reply
from servers import Redis, wait_until

CONFIG = """
    server.trusted_proxies = ["198.51.100.0/24"]
    limits.requests_per_day = 3
    agents.hurried.limits = { requests_per_minute = 1, requests_per_day = 100 }
    agents.serial.limits = { concurrent_requests = 1, requests_per_day = 100 }
    agents.metered.limits.key_requests_per_day = 2
    agents.capped.limits.output_tokens = 500
    orgs.thrifty.limits = { org_tokens_per_day = 1000, requests_per_day = 100 }
    orgs.modest.limits.org_tokens_per_day = 100_000
"""
HELLO = script_provider_reply("Hello.")


@pytest.fixture(scope="module")
def limited_proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, CONFIG) as process:
        yield process


def create_agent_key(backstop: Backstop, agent: str, org: str = "") -> str:
    return str(backstop.request_as_admin("POST", "/v1/keys", {"agent": agent, "org": org})["secret"])


def send_request(
    backstop: Backstop,
    script: Script = HELLO,
    *,
    user_text: str = "Hello.",
    key: str = AGENT_KEY,
    person: str = "",
    forwarded_for: str = "",
    **fields: Any,
) -> httpx.Response:
    body = {"model": backstop.model.register_script(script), "messages": [build_user_message(user_text)], **fields}
    headers = {"X-Forwarded-For": forwarded_for} if forwarded_for else {}
    response = backstop.request("POST", "/v1/chat/completions", body, key=key, person=person, headers=headers)
    if response.status_code == 429:
        assert int(response.headers["Retry-After"]) >= 1
        assert all(received.body.get("model") != body["model"] for received in backstop.model.received)
    return response


def collect_statuses(count: int, backstop: Backstop, script: Script = HELLO, **fields: Any) -> list[int]:
    return [send_request(backstop, script, **fields).status_code for _ in range(count)]


@parametrize_format
def test_a_person_named_in_the_providers_field_is_limited_by_the_minute(
    limited_proxy: Backstop, client_class: type[Agent]
) -> None:
    agent = client_class(limited_proxy, False, key=create_agent_key(limited_proxy, "hurried"))
    response = capture_error_response(lambda: [agent.run_turn("Hello.", HELLO) for _ in range(10)])
    assert agent.upstream_requests and response.status_code == 429 and 1 <= int(response.headers["Retry-After"]) <= 61
    assert client_class(limited_proxy, False, key=agent.key).run_turn("Hello.", HELLO).decision == "allow"


def test_anonymous_traffic_has_no_limit(limited_proxy: Backstop) -> None:
    assert collect_statuses(5, limited_proxy) == [200] * 5


@parametrize_stream
def test_an_open_request_holds_a_concurrency_permit_until_it_ends(limited_proxy: Backstop, stream: bool) -> None:
    started = threading.Event()
    finish = threading.Event()
    caller: dict[str, Any] = {"key": create_agent_key(limited_proxy, "serial"), "person": generate_id()}

    def respond_slowly(received: RecordedRequest) -> MockResponse:
        def generate_chunks(first: Any, *rest: Any) -> Iterator[Any]:
            yield first
            started.set()
            finish.wait(60)
            yield from rest

        body = HELLO(received).body
        return MockResponse(generate_chunks(*body) if stream else generate_chunks(b" ", json.dumps(body).encode()))

    with ThreadPoolExecutor() as pool:
        first = pool.submit(send_request, limited_proxy, respond_slowly, stream=stream, **caller)
        assert started.wait(30)
        concurrent_statuses = collect_statuses(2, limited_proxy, **caller)
        finish.set()
        assert (concurrent_statuses, first.result().status_code) == ([429, 429], 200)
    wait_until(lambda: send_request(limited_proxy, **caller).status_code == 200)


def test_a_request_that_gets_no_permit_costs_no_quota(model: Model) -> None:
    started = threading.Event()
    finish = threading.Event()

    def respond_slowly(received: RecordedRequest) -> MockResponse:
        started.set()
        finish.wait(60)
        return HELLO(received)

    config = "limits = { concurrent_requests = 1, requests_per_day = 3 }"
    with Backstop(model, config) as serial, ThreadPoolExecutor() as pool:
        first = pool.submit(send_request, serial, respond_slowly, person="ana")
        assert started.wait(30)
        concurrent_statuses = collect_statuses(5, serial, person="ana")
        finish.set()
        assert (concurrent_statuses, first.result().status_code) == ([429] * 5, 200)
        assert collect_statuses(3, serial, person="ana") == [200, 200, 429]


def test_the_quota_counts_blocked_requests(limited_proxy: Backstop) -> None:
    person = generate_id()
    assert send_request(limited_proxy, user_text=JAILBREAK, person=person).json()["backstop"]["decision"] == "block"
    assert collect_statuses(3, limited_proxy, person=person)[-1] == 429


@parametrize_stream
def test_the_quota_does_not_count_the_providers_errors(limited_proxy: Backstop, stream: bool) -> None:
    person = generate_id()
    assert (
        collect_statuses(4, limited_proxy, lambda _: MockResponse({"error": {}}, 500), person=person, stream=stream)
        == [500] * 4
    )
    assert 429 not in collect_statuses(
        4, limited_proxy, lambda _: MockResponse([b"data: nonsense\n\n"]), person=person, stream=stream
    )
    assert collect_statuses(4, limited_proxy, person=person, stream=stream) == [200, 200, 200, 429]


def test_an_address_is_limited_under_any_name_and_behind_any_forged_hop(limited_proxy: Backstop) -> None:
    hops = [f"192.0.2.{forged}, 203.0.113.7, 198.51.100.{forged}" for forged in range(4)]
    assert [
        send_request(limited_proxy, person=generate_id(), forwarded_for=forwarded_for).status_code
        for forwarded_for in hops
    ] == [200, 200, 200, 429]
    assert send_request(limited_proxy, forwarded_for="203.0.113.8").status_code == 200
    assert [send_request(limited_proxy, forwarded_for=f"2001:db8::{host}").status_code for host in range(4)] == [
        200,
        200,
        200,
        429,
    ]


def test_a_request_without_a_key_cannot_spend_an_addresss_quota(limited_proxy: Backstop) -> None:
    assert collect_statuses(4, limited_proxy, key="wrong", forwarded_for="203.0.113.9") == [401] * 4
    assert send_request(limited_proxy, forwarded_for="203.0.113.9").status_code == 200


def test_a_key_is_limited_for_any_person(limited_proxy: Backstop) -> None:
    key = create_agent_key(limited_proxy, "metered")
    assert [send_request(limited_proxy, key=key, person=generate_id()).status_code for _ in range(3)] == [200, 200, 429]


def test_a_budget_reserves_the_maximum_cost_and_charges_the_actual_cost(limited_proxy: Backstop) -> None:
    limited_proxy.request_as_admin("POST", "/v1/orgs", {"org": "thrifty"})
    key = create_agent_key(limited_proxy, "clerk", "thrifty")
    assert collect_statuses(5, limited_proxy, key=key, max_tokens=600) == [200] * 5
    # A provider that reports no usage is charged the whole reservation.
    assert collect_statuses(2, limited_proxy, key=key, max_tokens=600, stream=True) == [200, 429]
    assert collect_statuses(1, limited_proxy, key=key, max_tokens=100, n=5) == [429]
    assert collect_statuses(1, limited_proxy, key=key, max_tokens=100) == [200]


def test_a_budget_serves_requests_that_name_no_maximum(limited_proxy: Backstop) -> None:
    limited_proxy.request_as_admin("POST", "/v1/orgs", {"org": "modest"})
    assert collect_statuses(3, limited_proxy, key=create_agent_key(limited_proxy, "clerk", "modest")) == [200] * 3


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("chat/completions", "max_tokens"),
        ("chat/completions", "max_completion_tokens"),
        ("messages", "max_tokens"),
        ("responses", "max_output_tokens"),
    ],
)
@pytest.mark.parametrize(("requested", "forwarded"), [(None, 500), (20, 20), (9000, 500), (-1, 500), ("9000", 500)])
def test_every_call_carries_a_maximum(
    limited_proxy: Backstop, path: str, field: str, requested: object, forwarded: int
) -> None:
    history = {"input" if path == "responses" else "messages": [build_user_message("Hello.")]}
    body = {"model": limited_proxy.model.register_script(HELLO), **history, field: requested}
    assert (
        limited_proxy.request("POST", f"/v1/{path}", body, key=create_agent_key(limited_proxy, "capped")).status_code
        == 200
    )
    assert [value for name, value in limited_proxy.model.received[-1].body.items() if "tokens" in name and value] == [
        forwarded
    ]


def test_the_default_maximum_is_reduced_to_the_models_limit(limited_proxy: Backstop) -> None:
    attempted_limits = []

    def respond_with_token_limit(received: RecordedRequest) -> MockResponse:
        attempted_limits.append(received.body["max_completion_tokens"])
        return (
            HELLO(received)
            if attempted_limits[-1] <= 16384
            else MockResponse({"error": {"message": "max_tokens is too large"}}, 400)
        )

    assert collect_statuses(2, limited_proxy, model=limited_proxy.model.register_script(respond_with_token_limit)) == [
        200,
        200,
    ]
    assert attempted_limits == [128_000, 64_000, 32_768, 16_384, 16_384]


@pytest.mark.parametrize("status", [402, 429])
def test_a_maximum_lowered_for_insufficient_credit_is_not_cached(limited_proxy: Backstop, status: int) -> None:
    attempted_limits = []

    def respond_with_credit_limit(received: RecordedRequest) -> MockResponse:
        attempted_limits.append(received.body["max_completion_tokens"])
        return (
            HELLO(received)
            if attempted_limits[-1] <= 64_000
            else MockResponse({"error": {"message": "Ask for fewer max_tokens."}}, status)
        )

    assert collect_statuses(2, limited_proxy, model=limited_proxy.model.register_script(respond_with_credit_limit)) == [
        200,
        200,
    ]
    assert attempted_limits == [128_000, 64_000] * 2


def test_a_lowered_maximum_also_lowers_the_thinking_budget(limited_proxy: Backstop) -> None:
    thinking = {"type": "enabled", "budget_tokens": 8000}
    body = {
        "model": limited_proxy.model.register_script(HELLO),
        "messages": [build_user_message("Hi.")],
        "max_tokens": 9000,
        "thinking": thinking,
    }
    assert (
        limited_proxy.request("POST", "/v1/messages", body, key=create_agent_key(limited_proxy, "capped")).status_code
        == 200
    )
    assert "thinking" not in limited_proxy.model.received[-1].body


def test_replicas_share_their_counts(model: Model) -> None:
    with Redis() as redis, ExitStack() as stack:
        replicas = [stack.enter_context(Backstop(model, CONFIG, flags=["--redis", redis.url])) for _ in range(2)]
        assert [send_request(replica, person="ana").status_code for replica in replicas * 2] == [200, 200, 200, 429]
