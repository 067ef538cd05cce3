"""The end-to-end harness: runs the Backstop binary with a scripted upstream model."""

from __future__ import annotations

import json
import os
import subprocess
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import httpx

from servers import Nats, Postgres, Process, Redis

Json = dict[str, Any]
Call = tuple[str, Json]

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TEST_BINARY", ROOT / "target/debug/backstop"))
SERVICES = ["classifier", "scanner", "gateway", "keeper", "sanitizer", "alerter", "edge"]
AGENT_KEY = "test-agent-key"
ADMIN_KEY = "test-admin-key"
SECRETS = {
    "BACKSTOP_AGENT_KEY": AGENT_KEY,
    "BACKSTOP_ADMIN_KEY": ADMIN_KEY,
    "BACKSTOP_SECRET": "test-secret",
    "BACKSTOP_UPSTREAM_KEY": "test-upstream-key",
}


#: A server may close a connection whose request it refused unread, and httpx does not retry on another.
NO_KEEPALIVE = httpx.Limits(max_keepalive_connections=0)


def generate_id() -> str:
    return uuid.uuid4().hex


@dataclass
class RecordedRequest:
    path: str
    headers: dict[str, str]
    body: Json


@dataclass
class MockResponse:
    """A JSON body, or a stream of events. `bytes` items in a stream are written unmodified."""

    body: Json | Iterable[Json | bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        received = RecordedRequest(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.received.append(received)
        outgoing = self.server.respond(received)
        self.send_response(outgoing.status)
        is_json = isinstance(outgoing.body, dict)
        content_type = "application/json" if is_json else "text/event-stream"
        for name, value in {"Content-Type": content_type, "Transfer-Encoding": "chunked", **outgoing.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for event in [json.dumps(outgoing.body).encode()] if is_json else outgoing.body:
            data = event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST


class Server(ThreadingHTTPServer):
    """A JSON server on loopback that records its requests: a model, a tool or a webhook."""

    request_queue_size = 256

    def __init__(self, respond: Callable[[RecordedRequest], MockResponse]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.respond = respond
        self.received: list[RecordedRequest] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignores errors: Backstop closes the upstream connection when it cancels a request."""

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


def build_tool_call(call: Call) -> Json:
    return {
        "id": f"call_{generate_id()}",
        "type": "function",
        "function": {"name": call[0], "arguments": json.dumps(call[1])},
    }


def build_user_message(text: str) -> Json:
    return {"role": "user", "content": text}


def build_tool_exchange(call: Call, result: str) -> list[Json]:
    """Returns the assistant message and the tool message for `call` and its `result`."""
    tool_calls = build_tool_call(call)
    return [
        {"role": "assistant", "tool_calls": [tool_calls]},
        {"role": "tool", "tool_call_id": tool_calls["id"], "content": result},
    ]


def script_reply(*fragments: str, calls: Sequence[Call] = ()) -> Callable[[RecordedRequest], MockResponse]:
    """Returns a chat completions script that replies with `fragments` and `calls`, streamed if requested."""

    def respond(request: RecordedRequest) -> MockResponse:
        common_fields = {"id": f"chatcmpl-{generate_id()}", "created": 1, "model": request.body["model"]}
        tool_calls = [build_tool_call(call) for call in calls]
        finish_reason = "tool_calls" if calls else "stop"
        if not request.body.get("stream"):
            message = {
                "role": "assistant",
                "content": "".join(fragments) or None,
                **({"tool_calls": tool_calls} if tool_calls else {}),
            }
            choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
            usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
            return MockResponse({**common_fields, "object": "chat.completion", "choices": choices, "usage": usage})
        deltas: list[Json] = [{"role": "assistant"}, *({"content": fragment} for fragment in fragments)]
        for index, call in enumerate(tool_calls):
            arguments = call["function"]["arguments"]
            call["function"]["arguments"] = ""
            deltas.append({"tool_calls": [{"index": index, **call}]})
            parts = arguments[:5], arguments[5:]
            deltas += ({"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in parts)
        choices = [
            {"index": 0, "delta": delta, "finish_reason": None if delta else finish_reason} for delta in [*deltas, {}]
        ]
        chunks = [{**common_fields, "object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
        return MockResponse([*chunks, b"data: [DONE]\n\n"])

    return respond


class Model(Server):
    """A mock model. The request's `model` field selects the script, so tests can share one server."""

    def __init__(self) -> None:
        self.scripts: dict[str, Callable[[RecordedRequest], MockResponse]] = {}
        super().__init__(
            lambda request: self.scripts.get(request.body.get("model", ""), script_reply("Hello."))(request)
        )

    def register_script(self, respond: Callable[[RecordedRequest], MockResponse]) -> str:
        name = generate_id()
        self.scripts[name] = respond
        return name


@dataclass
class ChatResult:
    text: str
    calls: list[Call]
    backstop: Json
    #: The requests that reached the model.
    upstream_requests: list[Json]

    @property
    def decision(self) -> str:
        return str(self.backstop["decision"])


class Backstop(Process):
    """One process: `up`, or with `service`, one service of a fleet."""

    def __init__(
        self,
        model: Model,
        config: str = "",
        *,
        flags: Sequence[str] = (),
        service: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.url = f"http://127.0.0.1:{self.port}"
        self.config = self.directory / "backstop.toml"
        self.config.write_text(config)
        self.environment = {**SECRETS, **(environment or {})}
        self.command = [BINARY, *(["serve", service] if service else ["up"]), "--listen", f"127.0.0.1:{self.port}"]
        self.command = [*self.command, "--upstream", f"{model.url}/v1", "--config", self.config, "--data-dir", "data"]
        self.command = [*self.command, *flags]
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, limits=NO_KEEPALIVE)

    def is_ready(self) -> bool:
        return super().is_ready() and self.client.get("/readyz").status_code == 200

    def request(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        key: str = AGENT_KEY,
        person: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        outgoing = {"Authorization": f"Bearer {key}", "X-Backstop-User": person, **(headers or {})}
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        return self.client.request(method, path, content=content, headers=outgoing)

    def request_as_admin(self, method: str, path: str, body: Json | None = None) -> Json:
        response = self.request(method, path, body, key=ADMIN_KEY)
        assert response.status_code == 200, response.text
        return dict(response.json())

    def send_chat(
        self,
        messages: Sequence[Json],
        respond: Callable[[RecordedRequest], MockResponse],
        *,
        person: str = "",
        tools: Sequence[str] = (),
        stream: bool = False,
        key: str = AGENT_KEY,
        headers: Mapping[str, str] | None = None,
    ) -> ChatResult:
        """Sends a chat completions request. If `person` is empty, a unique one is generated."""
        name = self.model.register_script(respond)
        body: Json = {"model": name, "messages": messages, "stream": stream}
        if tools:
            body["tools"] = [{"type": "function", "function": {"name": tool}} for tool in tools]
        response = self.request(
            "POST", "/v1/chat/completions", body, key=key, person=person or generate_id(), headers=headers
        )
        assert response.status_code == 200, response.text
        chunks = parse_events(response.text) if stream else [response.json()]
        assert "error" not in chunks[-1], chunks[-1]
        parts = [choice["delta" if stream else "message"] for chunk in chunks for choice in chunk["choices"]]
        tool_calls = [call["function"] for part in parts for call in part.get("tool_calls") or []]
        return ChatResult(
            "".join(part.get("content") or "" for part in parts),
            [(call["name"], json.loads(call["arguments"])) for call in tool_calls],
            next(chunk["backstop"] for chunk in chunks if "backstop" in chunk),
            [request.body for request in self.model.received if request.body.get("model") == name],
        )

    def run_cli(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return run_cli(*arguments, environment={**self.environment, "BACKSTOP_URL": self.url})


def parse_events(stream: str) -> list[Json]:
    return [json.loads(line[6:]) for line in stream.split("\n") if line.startswith("data: {")]


def run_cli(
    *arguments: str | Path, stdin: str = "", environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BACKSTOP_")}
    command = [BINARY, *arguments]
    environment = {**inherited, **(environment or {})}
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, check=False)


class Fleet:
    """Each service in its own process, on its own NATS and Redis and a new database."""

    def __init__(self, stack: ExitStack, model: Model, postgres: Postgres, config: str) -> None:
        self.stack = stack
        self.model = model
        self.config = config
        self.nats = stack.enter_context(Nats())
        self.redis = stack.enter_context(Redis())
        self.database = postgres.create_database()
        self.services = {service: self.add_replica(service) for service in SERVICES}
        self.edge = self.services["edge"]

    def add_replica(self, service: str, environment: Mapping[str, str] | None = None) -> Backstop:
        flags = ["--nats", self.nats.url, "--redis", self.redis.url, "--database", self.database]
        replica = Backstop(self.model, self.config, flags=flags, service=service, environment=environment)
        return self.stack.enter_context(replica)

    @classmethod
    @contextmanager
    def launch(cls, model: Model, postgres: Postgres, config: str = "") -> Iterator[Self]:
        with ExitStack() as stack:
            yield cls(stack, model, postgres, config)
