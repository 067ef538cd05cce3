"""Helpers shared by the sanitizer tests."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import httpx
import pytest

from harness import AGENT_KEY, Backstop, Json, MockResponse, RecordedRequest, build_user_message, generate_id

LINK = "⟨link removed⟩"
IMAGE = "⟨image removed⟩"
REDACTED = "⟨redacted⟩"
SECRET = "sk-test0123456789abcdefghij"

parametrize_stream = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def create_agent_key(backstop: Backstop, agent: str) -> str:
    return str(backstop.request_as_admin("POST", "/v1/keys", {"agent": agent})["secret"])


def sanitize(backstop: Backstop, body: Json, key: str = AGENT_KEY) -> Json:
    response = backstop.request("POST", "/v1/sanitize", body, key=key)
    assert response.status_code == 200, response.text
    return dict(response.json())


def sanitize_fragments(backstop: Backstop, fragments: Iterable[str], key: str = AGENT_KEY) -> list[str]:
    """Returns the output of `/v1/sanitize` for each of `fragments`, and then for the final flush."""
    carry = ""
    outputs = []
    for fragment in fragments:
        result = sanitize(backstop, {"text": fragment, "more": True, "carry": carry}, key)
        carry = result["carry"]
        outputs.append(result["text"])
    return [*outputs, sanitize(backstop, {"text": "", "carry": carry}, key)["text"]]


def build_chunk(delta: Json, finish: str | None = None, **extra: object) -> Json:
    choice = {"index": 0, "delta": delta, "finish_reason": finish, **extra}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def script_stream(chunks: Iterable[Json]) -> Callable[[RecordedRequest], MockResponse]:
    def generate_events() -> Iterator[Json | bytes]:
        yield from chunks
        yield b"data: [DONE]\n\n"

    return lambda _: MockResponse(generate_events())


def script_completion(*messages: Json, **extra: object) -> Callable[[RecordedRequest], MockResponse]:
    choices = [
        {"index": index, "message": {"role": "assistant", **message}, "finish_reason": "stop", **extra}
        for index, message in enumerate(messages)
    ]
    return lambda _: MockResponse({"id": "chatcmpl-1", "object": "chat.completion", "model": "m", "choices": choices})


def post_chat(
    backstop: Backstop,
    script: Callable[[RecordedRequest], MockResponse],
    messages: Sequence[Json] = (build_user_message("Hello"),),
    *,
    key: str = AGENT_KEY,
    path: str = "/v1/chat/completions",
    **fields: object,
) -> httpx.Response:
    body = {"model": backstop.model.register_script(script), "messages": messages, **fields}
    return backstop.request("POST", path, body, key=key, person=generate_id())


def join_deltas(chunks: Iterable[Json], field: str = "content", index: int = 0) -> str:
    deltas = [choice["delta"] for item in chunks for choice in item.get("choices", []) if choice["index"] == index]
    return "".join(delta.get(field) or "" for delta in deltas)
