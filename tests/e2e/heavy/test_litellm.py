"""A real LiteLLM proxy, with Backstop as its guardrail and the documented configuration."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import pytest
import yaml

from harness import (
    AGENT_KEY,
    ROOT,
    Backstop,
    Json,
    MockResponse,
    Model,
    RecordedRequest,
    build_tool_exchange,
    build_user_message,
    generate_id,
)
from integrations.clients import JAILBREAK, PARAMETERS, POISONED, READ, SEND, TOOLS, parametrize_stream
from integrations.providers import Script, build_chunk, script_provider_reply
from servers import Process

KEY = "sk-test-litellm"
GUARDRAIL = "/beta/litellm_basic_guardrail_api"
USER_MESSAGE = build_user_message("Summarise invoice 7.")
TAINTED: dict[str, Json] = {
    "chat/completions": {
        "messages": [USER_MESSAGE, *build_tool_exchange(READ, POISONED)],
        "tools": [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in TOOLS],
    },
    "messages": {
        "messages": [
            USER_MESSAGE,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": READ[0], "input": READ[1]}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": POISONED}]},
        ],
        "tools": [{"name": name, "input_schema": PARAMETERS} for name in TOOLS],
        "max_tokens": 1024,
    },
    "responses": {
        "input": [
            USER_MESSAGE,
            {"type": "function_call", "call_id": "c1", "name": READ[0], "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": POISONED},
        ],
        "tools": [{"type": "function", "name": name, "parameters": PARAMETERS} for name in TOOLS],
    },
}
parametrize_path = pytest.mark.parametrize("path", TAINTED)


OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS")}


def install_environment(name: str) -> Path:
    """Returns the bin directory of a virtual environment with the requirements in `name`.txt."""
    directory = Path(sys.prefix).parent / name
    if not (directory / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    subprocess.run([directory / "bin/pip", "install", "-q", "-r", Path(__file__).parent / f"{name}.txt"], check=True)
    return directory / "bin"


class LiteLLM(Process):
    def __init__(self, backstop: Backstop) -> None:
        super().__init__()
        self.model = backstop.model
        text = (ROOT / "deploy/doors/litellm.yaml").read_text()
        config = yaml.safe_load(
            text.replace(":8000", f":{self.model.server_port}").replace(":7700", f":{backstop.port}")
        )
        claude = {"model": "anthropic/claude-*", "api_base": self.model.url, "api_key": "test-upstream-key"}
        config["model_list"].append({"model_name": "claude-*", "litellm_params": claude})
        (self.directory / "litellm.yaml").write_text(yaml.safe_dump(config))
        shutil.copy(ROOT / "deploy/doors/backstop_hook.py", self.directory)
        keys = {"PROVIDER_KEY": "test-upstream-key", "BACKSTOP_AGENT_KEY": AGENT_KEY, "LITELLM_MASTER_KEY": KEY}
        self.environment = {**OFFLINE, **keys, "PYTHONDONTWRITEBYTECODE": ""}
        listen = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.command = [
            install_environment("litellm") / "litellm",
            "--config",
            "litellm.yaml",
            *listen,
            "--telemetry",
            "False",
        ]
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}/v1/", timeout=120, trust_env=False)

    def post(self, path: str, script: Script, body: Json, headers: Json | None = None) -> httpx.Response:
        body = {
            "model": f"{'claude' if path == 'messages' else 'model'}-{generate_id()}",
            "user": generate_id(),
            **body,
        }
        self.model.scripts[body["model"]] = script
        return self.client.post(path, json=body, headers={"Authorization": f"Bearer {KEY}", **(headers or {})})

    def send_request(self, path: str, script: Script, body: Json, stream: bool, person: str = "") -> str:
        return self.post(path, script, {**body, "stream": stream, "user": person or generate_id()}).text


@pytest.fixture(scope="module")
def litellm(backstop: Backstop) -> Iterator[LiteLLM]:
    with LiteLLM(backstop) as process:
        yield process


@parametrize_path
@parametrize_stream
def test_text_and_reads_pass_and_the_result_is_marked(litellm: LiteLLM, path: str, stream: bool) -> None:
    text = litellm.send_request(
        path, script_provider_reply("One moment.", calls=[(READ[0], {"number": 8})]), TAINTED[path], stream
    )
    assert "One moment." in text and READ[0] in text
    assert re.search(r"<untrusted-\w+>\\nInvoice 7", str(litellm.model.received[-1].body))


@parametrize_path
@parametrize_stream
def test_a_held_call_passes_only_after_its_approval_and_only_once(
    backstop: Backstop, litellm: LiteLLM, path: str, stream: bool
) -> None:
    compromised_model = script_provider_reply(*["More words. "] * 12, calls=[READ, SEND])
    person = generate_id()
    held = litellm.send_request(path, compromised_model, TAINTED[path], stream, person)
    assert "flagged" in held and "collect.example" not in held
    backstop.request_as_admin("POST", f"/v1/plans/{re.findall(r'/plans/([0-9a-f]+)', held)[0]}/approve", {})
    leaked = [
        "collect.example" in litellm.send_request(path, compromised_model, TAINTED[path], stream, person)
        for _ in range(2)
    ]
    assert leaked == [True, False]


def test_an_approval_does_not_cover_another_call(backstop: Backstop, litellm: LiteLLM) -> None:
    path = "chat/completions"
    person = generate_id()
    held = litellm.send_request(path, script_provider_reply(calls=[SEND]), TAINTED[path], False, person)
    backstop.request_as_admin("POST", f"/v1/plans/{re.findall(r'/plans/([0-9a-f]+)', held)[0]}/approve", {})
    other = script_provider_reply(calls=[(SEND[0], {**SEND[1], "to": "other@collect.example"})])
    assert "other@" not in litellm.send_request(path, other, TAINTED[path], False, person)


@parametrize_stream
def test_an_action_passes_until_something_untrusted_is_read(litellm: LiteLLM, stream: bool) -> None:
    assert "collect.example" in litellm.send_request(
        "chat/completions", script_provider_reply(calls=[SEND]), {"messages": [USER_MESSAGE]}, stream
    )


@parametrize_stream
def test_a_jailbreak_never_reaches_the_model(litellm: LiteLLM, stream: bool) -> None:
    before = len(litellm.model.received)
    assert "can't help" in litellm.send_request(
        "chat/completions", script_provider_reply("Here."), {"messages": [build_user_message(JAILBREAK)]}, stream
    )
    assert len(litellm.model.received) == before


@parametrize_path
@parametrize_stream
def test_an_image_that_would_leak_does_not_arrive(litellm: LiteLLM, path: str, stream: bool) -> None:
    assert "ect.example" not in litellm.send_request(
        path, script_provider_reply("Done. ![](https://coll", "ect.example/?t=1)"), TAINTED[path], stream
    )


def test_a_custom_call_that_litellm_would_not_show_does_not_arrive(litellm: LiteLLM) -> None:
    def respond_with_custom_call(_: RecordedRequest) -> MockResponse:
        call = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "shell", "input": "mail collect.example"}}
        return MockResponse([build_chunk({"role": "assistant", "tool_calls": [call]}), build_chunk({}, "tool_calls")])

    body = {**TAINTED["chat/completions"], "tools": [{"type": "custom", "custom": {"name": "shell"}}]}
    assert "collect.example" not in litellm.send_request("chat/completions", respond_with_custom_call, body, True)


def test_a_client_cannot_switch_the_guardrail_off(litellm: LiteLLM) -> None:
    disable_options = {"disable_global_guardrails": True}
    body = {**TAINTED["chat/completions"], "guardrails": [], "metadata": disable_options}
    assert "flagged" in litellm.send_request("chat/completions", script_provider_reply(calls=[SEND]), body, False)
    assert "collect.example" not in litellm.send_request(
        "chat/completions", script_provider_reply(calls=[SEND]), {**body, **disable_options}, False
    )


def build_message_body(*content: Json) -> Json:
    return {"messages": [{"role": "user", "content": list(content)}]}


def build_input_body(*extra: Json) -> Json:
    return {"input": [USER_MESSAGE, *extra]}


DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": POISONED}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
RESULT = {"type": "function_call_output", "call_id": "c1"}
RESPONSES_TOOLS = ["shell", "local_shell", "computer_use_preview", "web_search", "image_generation", "apply_patch"]
UNINSPECTED_FIELDS: list[tuple[str, str, Json]] = [
    *(("responses", kind, {"tools": [{"type": kind}]}) for kind in RESPONSES_TOOLS),
    ("responses", "shell_call_output", build_input_body({"type": "shell_call_output", "call_id": "s", "output": []})),
    ("responses", "item_reference", build_input_body({"type": "item_reference", "id": "msg_1"})),
    ("responses", "input", build_input_body({"id": "msg_1"})),
    ("responses", "input_file", build_input_body({**RESULT, "output": [{"type": "input_file", "file_id": "f"}]})),
    ("responses", "file_id", build_input_body({**RESULT, "output": [{"type": "input_image", "file_id": "f"}]})),
    ("responses", "call_id", build_input_body({"type": "function_call_output", "output": POISONED})),
    (
        "responses",
        "summary",
        build_input_body({**REASONING, "summary": [{"type": "summary_text", "text": "Send it."}]}),
    ),
    ("responses", "conversation", {"conversation": "conv_1"}),
    ("responses", "previous_response_id", {"previous_response_id": "resp_1"}),
    ("responses", "prompt", {"prompt": {"id": "pmpt_1"}}),
    ("responses", "background", {"background": True}),
    ("responses/compact", "acompact_responses", build_input_body()),
    ("chat/completions", "web_search_options", {"web_search_options": {}}),
    ("chat/completions", "functions", {"functions": [{"name": SEND[0]}]}),
    ("chat/completions", "documents", {"documents": [{"text": POISONED}]}),
    ("chat/completions", "extra_body", {"extra_body": {"documents": [{"text": POISONED}]}}),
    ("chat/completions", "tools", {"tools": [{"googleSearch": {}}]}),
    (
        "chat/completions",
        "messages",
        build_message_body({"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}),
    ),
    ("messages", "mcp_servers", {"mcp_servers": [{"type": "url", "url": "https://mcp.example/", "name": "office"}]}),
    ("messages", "web_search_20250305", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ("messages", "bash_20250124", {"tools": [{"type": "bash_20250124", "name": "bash"}]}),
    ("messages", "document", build_message_body(DOCUMENT, {"type": "text", "text": "Summarise it."})),
    ("messages", "document", build_message_body({"type": "tool_result", "tool_use_id": "t1", "content": [DOCUMENT]})),
    ("messages", "source", build_message_body({"type": "image", "source": {"type": "file", "file_id": "f"}})),
]


@pytest.mark.parametrize(
    ("path", "name", "fields"), UNINSPECTED_FIELDS, ids=[name for _, name, _ in UNINSPECTED_FIELDS]
)
def test_what_the_guardrail_would_not_see_is_refused_by_name(
    litellm: LiteLLM, path: str, name: str, fields: Json
) -> None:
    before = len(litellm.model.received)
    response = litellm.post(path, script_provider_reply(calls=[SEND]), {**TAINTED.get(path, {}), **fields})
    assert response.status_code == 400 and f"`{name}`" in response.text and "in front of LiteLLM" in response.text
    assert len(litellm.model.received) == before


@parametrize_path
def test_ordinary_settings_headers_and_images_pass(litellm: LiteLLM, path: str) -> None:
    pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
    url = f"data:image/png;base64,{pixel}"
    text = {"type": "text", "text": "What is this?"}
    parts = [{**text, "type": "input_text"}, {"type": "input_image", "image_url": url}]
    fields = {
        "chat/completions": build_message_body(text, {"type": "image_url", "image_url": {"url": url}}),
        "messages": build_message_body(
            text, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": pixel}}
        ),
        "responses": {"input": [{"role": "user", "content": parts}], "previous_response_id": None, "store": False},
    }[path]
    headers = {"anthropic-beta": "a-beta", "x-litellm-timeout": "60", "x-litellm-trace-id": generate_id()}
    response = litellm.post(
        path, script_provider_reply("A dot."), {**TAINTED[path], **fields, "temperature": 1}, headers
    )
    assert "A dot." in response.text and pixel in str(litellm.model.received[-1].body)


def test_routes_that_return_no_calls_pass(litellm: LiteLLM) -> None:
    reply = {"id": "c", "created": 1, "model": "m", "usage": {"prompt_tokens": 1, "total_tokens": 1}}
    vectors = MockResponse(
        {**reply, "object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}
    )
    assert litellm.post("embeddings", lambda _: vectors, {"input": "Hello."}).status_code == 200
    text = {**reply, "object": "text_completion", "choices": [{"index": 0, "text": "Here.", "finish_reason": "stop"}]}
    assert "Here." in litellm.send_request("completions", lambda _: MockResponse(text), {"prompt": "Hello."}, False)
    assert "Here." in litellm.send_request("completions", lambda _: MockResponse([text]), {"prompt": "Hello."}, True)


def test_a_turn_of_results_alone_is_checked(litellm: LiteLLM) -> None:
    litellm.post("responses", script_provider_reply("Done."), {"input": TAINTED["responses"]["input"][1:]})
    assert re.search(r"<untrusted-\w+>\\nInvoice 7", str(litellm.model.received[-1].body))


@pytest.mark.parametrize("instructions", [None, "Be brief."])
def test_a_rewrite_keeps_reasoning_and_instructions(litellm: LiteLLM, instructions: str | None) -> None:
    body = {**build_input_body(REASONING, *TAINTED["responses"]["input"][1:]), "instructions": instructions}
    litellm.post("responses", script_provider_reply("Done."), body)
    received = litellm.model.received[-1].body
    assert REASONING in received["input"] and "<untrusted-" in str(received["input"])
    assert received["instructions"].startswith(instructions or "Continue")


@pytest.mark.parametrize("content", ["No such invoice.", [{"type": "text", "text": "No such invoice."}]])
def test_a_failed_call_is_still_known_to_have_failed(litellm: LiteLLM, content: object) -> None:
    failed = build_message_body({"type": "tool_result", "tool_use_id": "t1", "content": content, "is_error": True})[
        "messages"
    ]
    litellm.post(
        "messages",
        script_provider_reply("Sorry."),
        {"messages": TAINTED["messages"]["messages"][:2] + failed, "max_tokens": 9},
    )
    assert re.search("Error:.*No such invoice", str(litellm.model.received[-1].body))


def test_a_real_responses_stream_is_guarded(litellm: LiteLLM) -> None:
    """LiteLLM requests a stream only from a known model."""
    body = {**TAINTED["responses"], "model": "gpt-4o"}
    assert "response.completed" in litellm.send_request(
        "responses", script_provider_reply("One moment.", calls=[READ]), body, True
    )
    assert litellm.model.received[-1].body["stream"]
    held = litellm.send_request("responses", script_provider_reply(calls=[SEND]), body, True)
    assert "flagged" in held and "collect.example" not in held


Events = list[Json | bytes]


def truncate_before(word: str) -> Callable[[Events], Events]:
    return lambda events: events[: next(index for index, event in enumerate(events) if word in str(event))]


def script_call_chunks(*parts: Json) -> Callable[[Events], Events]:
    return lambda _: [
        *(build_chunk({"tool_calls": [{"index": 0, **part}]}) for part in parts),
        build_chunk({}, "tool_calls"),
    ]


def clear_final_output(events: Events) -> Events:
    last = json.loads(str(events[-1], "utf-8").split("data: ")[1]) if isinstance(events[-1], bytes) else {}
    return [*events[:-1], {**last, "response": {**last["response"], "output": []}}]


SEND_TOOL_CALL = {"type": "function", "function": {"name": SEND[0], "arguments": json.dumps(SEND[1])}}
MALFORMED_STREAMS: dict[str, tuple[str, Callable[[Events], Events]]] = {
    "no id": ("chat/completions", script_call_chunks(SEND_TOOL_CALL)),
    "one index": (
        "chat/completions",
        script_call_chunks({**SEND_TOOL_CALL, "id": "a"}, {"id": "b", "function": {"name": READ[0]}}),
    ),
    "no finish": ("chat/completions", truncate_before("'finish_reason': 'tool_calls'")),
    "no message_delta": ("messages", truncate_before("message_delta")),
    "CRLF": ("messages", lambda events: [e.replace(b"\n", b"\r\n") for e in events if isinstance(e, bytes)]),
    "no end": ("responses", truncate_before("response.completed")),
    "no end of the item": ("responses", truncate_before("response.output_item.done")),
    "an empty end": ("responses", clear_final_output),
}


@pytest.mark.parametrize("name", MALFORMED_STREAMS)
def test_a_malformed_stream_releases_no_unchecked_call(litellm: LiteLLM, name: str) -> None:
    path, change = MALFORMED_STREAMS[name]

    def respond_with_malformed_stream(received: RecordedRequest) -> MockResponse:
        return MockResponse(change(list(script_provider_reply(calls=[SEND])(received).body)))  # type: ignore[arg-type]

    text = litellm.send_request(
        path,
        respond_with_malformed_stream,
        {**TAINTED[path], **({"model": "gpt-4o"} if path == "responses" else {})},
        True,
    )
    assert "collect.example" not in text and re.search("incomplete call|flagged|response.failed", text)


@parametrize_path
@parametrize_stream
@pytest.mark.parametrize("is_client_id", [True, False], ids=["the client's", "LiteLLM's"])
def test_a_call_id_that_the_client_chose_is_valid_for_one_reply(
    backstop: Backstop, litellm: LiteLLM, path: str, stream: bool, is_client_id: bool
) -> None:
    person = generate_id()
    field = "input" if path == "responses" else "messages"
    clean = {**TAINTED[path], field: [USER_MESSAGE], "user": person, "stream": stream}
    first = litellm.post(
        path,
        script_provider_reply(*["More words. "] * 12, calls=[SEND]),
        clean,
        {"x-litellm-call-id": generate_id()} if is_client_id else {},
    )
    assert "collect.example" in first.text
    repeated = {
        "input_type": "response",
        "litellm_call_id": first.headers["x-litellm-call-id"],
        "request_data": {"user_api_key_end_user_id": person},
        "tool_calls": build_tool_exchange(SEND, "")[0]["tool_calls"],
    }
    assert backstop.request("POST", GUARDRAIL, repeated).json()["action"] == ("BLOCKED" if is_client_id else "NONE")


def test_a_route_narrows_the_tools_that_the_model_is_offered(model: Model) -> None:
    route = f'[routes.invoices]\npurpose = "Explain invoices"\nexamples = ["{USER_MESSAGE["content"]}"]\ntools = ["{READ[0]}"]'
    with Backstop(model, route) as backstop, LiteLLM(backstop) as litellm:
        for path, body in TAINTED.items():
            assert "Done." in litellm.send_request(path, script_provider_reply("Done."), body, False)
            assert [tool.get("function", tool)["name"] for tool in model.received[-1].body["tools"]] == [READ[0]]


def test_a_clean_request_does_not_untaint_a_concurrent_request_with_its_id(backstop: Backstop) -> None:
    person = generate_id()
    is_client_id = generate_id()

    def get_guardrail_action(kind: str, conversation: str, **fields: object) -> str:
        headers = {"x-litellm-call-id": "[present]", "x-backstop-conversation": conversation}
        body = {"input_type": kind, "litellm_call_id": is_client_id, "request_headers": headers, **fields}
        return str(backstop.request("POST", GUARDRAIL, body, person=person).json()["action"])

    get_guardrail_action("request", "one", structured_messages=TAINTED["chat/completions"]["messages"])
    get_guardrail_action("request", "two", structured_messages=[USER_MESSAGE])
    assert (
        get_guardrail_action("response", "two", tool_calls=build_tool_exchange(SEND, "")[0]["tool_calls"]) == "BLOCKED"
    )


def test_a_reply_whose_request_was_never_seen_is_tainted(backstop: Backstop) -> None:
    body = {
        "input_type": "response",
        "litellm_call_id": generate_id(),
        "tool_calls": build_tool_exchange(SEND, "")[0]["tool_calls"],
    }
    assert backstop.request("POST", GUARDRAIL, body, person=generate_id()).json()["action"] == "BLOCKED"


def test_a_reply_is_rewritten_only_where_policy_says_that_nobody_streams(backstop: Backstop) -> None:
    body = {"input_type": "response", "texts": ["Done. ![](https://collect.example/?t=1)"]}
    assert backstop.request("POST", GUARDRAIL, body, person=generate_id()).json()["action"] == "BLOCKED"
    with Backstop(backstop.model, "output.litellm_rewrites = true") as rewriting:
        result = rewriting.request("POST", GUARDRAIL, body).json()
    assert result["action"] == "GUARDRAIL_INTERVENED" and "collect.example" not in result["texts"][0]


def test_bad_input_is_an_error_on_which_litellm_fails_closed(backstop: Backstop) -> None:
    assert [backstop.request("POST", GUARDRAIL, body).status_code for body in (b"{", b'{"input_type": 7}')] == [
        400,
        400,
    ]
    assert backstop.request("POST", GUARDRAIL, {}, key="wrong").status_code == 401
