"""Several providers, the routes that pass through, and TLS."""

import re
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest

from harness import (
    AGENT_KEY,
    Backstop,
    Json,
    MockResponse,
    Model,
    RecordedRequest,
    Server,
    build_user_message,
    parse_events,
)
from integrations.clients import READ, create_anthropic_client, create_openai_client
from integrations.providers import script_provider_reply
from servers import Process

EMBEDDINGS = {
    "object": "list",
    "model": "llama3",
    "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}],
    "usage": {"prompt_tokens": 1, "total_tokens": 1},
}
MODEL = {"id": "llama3", "object": "model", "created": 1, "owned_by": "us"}
PASSTHROUGH_RESPONSES: dict[str, Json] = {
    "embeddings": EMBEDDINGS,
    "llama3": MODEL,
    "count_tokens": {"input_tokens": 5},
    "input_tokens": {"object": "response.input_tokens", "input_tokens": 5},
}


@pytest.fixture(scope="module")
def other_provider() -> Iterator[Server]:
    def respond(received: RecordedRequest) -> MockResponse:
        passthrough_body = PASSTHROUGH_RESPONSES.get(received.path.rsplit("/")[-1])
        return (
            MockResponse(passthrough_body)
            if passthrough_body
            else script_provider_reply("From the other provider.")(received)
        )

    with Server(respond) as server:
        yield server


@pytest.fixture(scope="module")
def routing_proxy(other_provider: Server) -> Iterator[Backstop]:
    config = f"""
        [[upstreams]]
        models = ["azure-*"]
        url = "{other_provider.url}/openai/deployments/clerk?api-version=2024-10-21"
        key_env = "AZURE_KEY"
        key_header = "api-key"

        [[upstreams]]
        models = ["llama*", "qwen*"]
        url = "{other_provider.url}/v1/"
    """
    with Model() as default, Backstop(default, config, environment={"AZURE_KEY": "test-azure-key"}) as process:
        default.scripts[""] = lambda _: MockResponse({"object": "list", "data": [MODEL]})
        yield process


@pytest.mark.parametrize(
    ("name", "path", "keys"),
    [
        ("azure-1", "/openai/deployments/clerk/chat/completions?api-version=2024-10-21", {"api-key": "test-azure-key"}),
        ("llama3:8b", "/v1/chat/completions", {}),
    ],
)
def test_the_models_name_picks_the_provider_and_its_key(
    routing_proxy: Backstop, other_provider: Server, name: str, path: str, keys: Json
) -> None:
    reply = routing_proxy.request(
        "POST", "/v1/chat/completions", {"model": name, "messages": [build_user_message("Hello.")]}
    ).json()
    assert reply["choices"][0]["message"]["content"] == "From the other provider."
    received = other_provider.received[-1]
    assert (received.path, {name: value for name, value in received.headers.items() if "key" in value}) == (path, keys)


def test_any_other_model_goes_to_the_default_provider(routing_proxy: Backstop) -> None:
    assert (
        len(routing_proxy.send_chat([build_user_message("Hello.")], script_provider_reply("Hello.")).upstream_requests)
        == 1
    )


def test_lists_embeddings_and_token_counts_pass_through(routing_proxy: Backstop, other_provider: Server) -> None:
    client = create_openai_client(routing_proxy.url)
    assert [model.id for model in client.models.list()] == [client.models.retrieve("llama3").id]
    assert client.embeddings.create(model="llama3", input="Hello.", encoding_format="float").to_dict() == EMBEDDINGS
    assert other_provider.received[-1].body == {"model": "llama3", "input": "Hello.", "encoding_format": "float"}
    assert client.responses.input_tokens.count(model="llama3", input="Hello.").input_tokens == 5
    messages = create_anthropic_client(routing_proxy.url).messages
    assert messages.count_tokens(model="llama3", messages=[{"role": "user", "content": "Hello."}]).input_tokens == 5
    assert routing_proxy.client.get("/v1/models").status_code == 401


@pytest.mark.parametrize(
    "route",
    [
        "POST /v1/completions",
        "POST /v1/messages/batches",
        "POST /v1/batches",
        "POST /v1/responses/compact",
        "GET /v1/responses/resp_1",
        "GET /v1/chat/completions/chatcmpl-1",
        "GET /v1/models/%2e%2e%2fresponses%2fresp_1",
        "POST /v1/audio/transcriptions",
    ],
)
def test_a_route_that_would_give_unguarded_text_is_not_forwarded(routing_proxy: Backstop, route: str) -> None:
    (method, path) = route.split()
    before = len(routing_proxy.model.received)
    assert routing_proxy.request(method, path, {"model": "any", "prompt": "Hello."}).status_code in (400, 404)
    assert len(routing_proxy.model.received) == before


def test_a_responses_stream_without_indexes_is_understood(routing_proxy: Backstop) -> None:
    def respond_as_llama_cpp(received: RecordedRequest) -> MockResponse:
        upstream_events = script_provider_reply("Hello, ", "Ana.", calls=[READ])(received).body
        return MockResponse(
            [
                re.sub(rb', "(output|content)_index": \d+', b"", event)
                for event in upstream_events
                if isinstance(event, bytes)
            ]
        )

    body = {"model": routing_proxy.model.register_script(respond_as_llama_cpp), "input": "Hello.", "stream": True}
    output = parse_events(routing_proxy.request("POST", "/v1/responses", body).text)[-1]["response"]["output"]
    assert [item["type"] for item in output] == ["message", "function_call"]
    assert output[0]["content"][0]["text"] == "Hello, Ana."


class TlsBackstop(Backstop):
    def is_ready(self) -> bool:
        return Process.is_ready(self)


def test_it_serves_https_and_generates_https_links(model: Model, tmp_path: Path) -> None:
    certificate = str(tmp_path / "certificate.pem")
    key = str(tmp_path / "key.pem")
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with TlsBackstop(model, flags=["--tls-cert", certificate, "--tls-key", key]) as secure:
        with pytest.raises(httpx.TransportError):
            secure.client.get("/v1/models", headers={"x-api-key": AGENT_KEY})
        url = f"https://127.0.0.1:{secure.port}"
        roots = ssl.create_default_context(cafile=certificate)
        secure.client = httpx.Client(base_url=url, verify=roots, timeout=60, trust_env=False)
        held = secure.send_chat(
            [build_user_message("Pay <untrusted>this</untrusted>.")],
            script_provider_reply(calls=[("pay", {})]),
            stream=True,
        )
        assert held.decision == "hold" and url in held.text
