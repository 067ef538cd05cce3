"""Bad input and a failing provider give an error in the caller's own format, and release nothing."""

import json
from collections.abc import Iterator
from pathlib import Path

import anthropic
import httpx
import openai
import pytest

from harness import (
    AGENT_KEY,
    SECRETS,
    Backstop,
    Json,
    MockResponse,
    Model,
    RecordedRequest,
    build_user_message,
    generate_id,
    run_cli,
    script_reply,
)
from integrations.clients import SEND, Agent, capture_error_response, parametrize_format, parametrize_stream
from integrations.providers import encode_sse_event, script_provider_reply
from servers import find_free_port


@pytest.fixture(scope="module")
def size_limited_proxy(model: Model) -> Iterator[Backstop]:
    config = f"""
        server.body_megabytes = 1
        limits.message_bytes = 1000
        upstreams = [{{ models = ["gone"], url = "http://127.0.0.1:{find_free_port()}/v1" }}]
    """
    with Backstop(model, config) as process:
        yield process


def parse_error(response: httpx.Response, client_class: type[Agent]) -> tuple[int, str]:
    body = response.json()
    if client_class.path == "/v1/messages":
        assert (body.get("type"), set(body["error"])) == ("error", {"type", "message"})
    else:
        assert set(body["error"]) == {"type", "message", "param", "code"}
    return response.status_code, body["error"]["message"]


def build_request(client_class: type[Agent], history: object, **fields: object) -> Json:
    return {"model": generate_id(), "input" if client_class.path == "/v1/responses" else "messages": history, **fields}


@parametrize_format
@pytest.mark.parametrize("body", [b"", b'{"model": ', b"[]", b'{"a": "\xff"}', b"[" * 100_000], ids=range(5))
def test_malformed_json_is_refused(backstop: Backstop, client_class: type[Agent], body: bytes) -> None:
    status, message = parse_error(backstop.request("POST", client_class.path, body), client_class)
    assert status == 400 and "JSON" in message


@parametrize_format
def test_a_request_of_the_wrong_shape_is_refused_before_the_model(
    backstop: Backstop, client_class: type[Agent]
) -> None:
    messages = [build_user_message("Hello.")]
    for body in (
        build_request(client_class, 7),
        build_request(client_class, [7]),
        build_request(client_class, messages, stream="yes"),
    ):
        assert parse_error(backstop.request("POST", client_class.path, body), client_class)[0] == 400
        assert all(received.body.get("model") != body["model"] for received in backstop.model.received)
    assert (
        parse_error(
            backstop.request("POST", client_class.path, build_request(client_class, messages), person="x" * 600),
            client_class,
        )[0]
        == 400
    )


@parametrize_format
@pytest.mark.parametrize(
    "invalid_value", [None, 7, "x", [], [7], [[]], {}, [{}], {"type": 7}, [{"type": "function"}]], ids=str
)
def test_a_field_of_any_type_gets_a_response(
    backstop: Backstop, client_class: type[Agent], invalid_value: object
) -> None:
    fields = ["tools", "tool_choice", "system", "instructions", "metadata", "response_format", "text", "n", "functions"]
    parts = [
        {"type": kind, "content": invalid_value, "source": invalid_value, "file": invalid_value}
        for kind in ("tool_result", "file", "document")
    ]
    history = [
        {"role": role, "content": invalid_value, "tool_calls": invalid_value}
        for role in ("system", "assistant", "tool", invalid_value)
    ]
    body = build_request(
        client_class, [*history, {"role": "user", "content": parts}], **dict.fromkeys(fields, invalid_value)
    )
    body["model"] = backstop.model.register_script(script_provider_reply("Hello."))
    assert backstop.request("POST", client_class.path, body, person=generate_id()).status_code in (200, 400, 403)
    assert "panicked" not in backstop.read_log()


@parametrize_format
def test_a_missing_or_wrong_key_is_refused(backstop: Backstop, client_class: type[Agent]) -> None:
    assert (
        parse_error(
            backstop.client.post(client_class.path, json=build_request(client_class, [build_user_message("Hello.")])),
            client_class,
        )[0]
        == 401
    )
    for key in "wrong", "bsk_wrong", SECRETS["BACKSTOP_UPSTREAM_KEY"]:
        with pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError)):
            client_class(backstop, False, key=key).run_turn("Hello.", script_provider_reply("Hello."))


@parametrize_format
def test_the_wrong_method_is_refused_in_the_requests_api_format(backstop: Backstop, client_class: type[Agent]) -> None:
    headers = {"anthropic-version": "2023-06-01"} if client_class.path == "/v1/messages" else {}
    assert parse_error(backstop.request("GET", client_class.path, headers=headers), client_class)[0] == 405


@parametrize_format
def test_the_body_and_each_message_are_capped(size_limited_proxy: Backstop, client_class: type[Agent]) -> None:
    body = json.dumps(build_request(client_class, [build_user_message("Hello.")], padding="x" * 2**20)).encode()
    chunked = size_limited_proxy.client.post(client_class.path, content=iter([body]), headers={"x-api-key": AGENT_KEY})
    for response in size_limited_proxy.request("POST", client_class.path, body), chunked:
        status, message = parse_error(response, client_class)
        assert status == 413 and "1 MiB" in message
    status, message = parse_error(
        size_limited_proxy.request(
            "POST", client_class.path, build_request(client_class, [build_user_message("word " * 201)])
        ),
        client_class,
    )
    assert status == 413 and "1000 bytes" in message


@parametrize_format
@parametrize_stream
def test_a_providers_error_arrives_as_it_was_sent(backstop: Backstop, client_class: type[Agent], stream: bool) -> None:
    body = {"error": {"type": "rate_limit_error", "message": "Slow down.", "vendor": 1}}
    headers = {"Retry-After": "7", "X-Request-Id": "req_1", "Set-Cookie": "session=1"}
    response = capture_error_response(
        lambda: client_class(backstop, stream).run_turn("Hello.", lambda _: MockResponse(body, 429, headers))
    )
    assert (response.status_code, response.json()) == (429, body)
    assert [response.headers.get(name) for name in headers] == ["7", "req_1", None]


def test_a_providers_error_does_not_leak_its_key(backstop: Backstop) -> None:
    def respond_with_key(received: RecordedRequest) -> MockResponse:
        return MockResponse({"error": {"message": f"Over quota: {received.headers['authorization']}"}}, 403)

    body = {"model": backstop.model.register_script(respond_with_key), "messages": [build_user_message("Hello.")]}
    for path in "/v1/chat/completions", "/v1/embeddings":
        response = backstop.request("POST", path, body)
        assert response.status_code == 403 and SECRETS["BACKSTOP_UPSTREAM_KEY"] not in response.text


@parametrize_format
def test_a_provider_that_is_down_or_sends_invalid_data_gives_502(
    size_limited_proxy: Backstop, client_class: type[Agent]
) -> None:
    responses = (
        MockResponse([b"<html>"]),
        MockResponse({"answer": 42}),
        MockResponse({}, 307, {"Location": f"{size_limited_proxy.model.url}/elsewhere"}),
    )
    invalid_responses = iter(responses)
    for model in (
        "gone",
        *[size_limited_proxy.model.register_script(lambda _: next(invalid_responses))] * len(responses),
    ):
        assert (
            parse_error(
                size_limited_proxy.request(
                    "POST", client_class.path, build_request(client_class, [build_user_message("Hello.")], model=model)
                ),
                client_class,
            )[0]
            == 502
        )


@parametrize_format
@pytest.mark.parametrize("fault", ["ends", "drops", "garbage", "error"])
def test_a_broken_stream_is_an_error_and_releases_no_call(
    backstop: Backstop, client_class: type[Agent], fault: str
) -> None:
    def generate_broken_stream(received: RecordedRequest) -> Iterator[Json | bytes]:
        buffered = script_provider_reply("Sending them now.", calls=[SEND])(received).body
        assert isinstance(buffered, list)
        yield from buffered[: -1 if client_class.path == "/v1/responses" else -2]
        if fault == "drops":
            raise ConnectionAbortedError
        if fault == "garbage":
            yield b'data: {"choices": [\n\n'
        if fault == "error":
            yield encode_sse_event({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded."}})

    agent = client_class(backstop, True)
    with pytest.raises((openai.APIError, anthropic.APIError), match="Overloaded" if fault == "error" else "provider"):
        agent.run_turn("Send the invoices.", lambda received: MockResponse(generate_broken_stream(received)))
    response = backstop.request(
        "POST", client_class.path, build_request(client_class, agent.history, model=agent.model, stream=True)
    )
    assert "Sending" in response.text and "send_email" not in response.text


def test_a_provider_that_ignores_stream_is_an_error(backstop: Backstop) -> None:
    def respond_without_streaming(received: RecordedRequest) -> MockResponse:
        return script_reply(calls=[SEND])(
            RecordedRequest(received.path, received.headers, {**received.body, "stream": False})
        )

    body = {
        "model": backstop.model.register_script(respond_without_streaming),
        "messages": [build_user_message("Hello.")],
        "stream": True,
    }
    text = backstop.request("POST", "/v1/chat/completions", body).text
    assert "provider_error" in text and "send_email" not in text


def test_a_wrong_configuration_key_fails_startup_and_is_named(tmp_path: Path) -> None:
    (tmp_path / "backstop.toml").write_text("[limits]\nrequest_per_minute = 1\n")
    started = run_cli("up", "--listen", "127.0.0.1:0", "--config", tmp_path / "backstop.toml", "--data-dir", tmp_path)
    assert started.returncode != 0
    assert "request_per_minute" in started.stderr and "panicked" not in started.stderr
