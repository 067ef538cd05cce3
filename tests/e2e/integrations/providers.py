"""A scripted model that responds in the API format of the request."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence

from harness import Call, Json, MockResponse, RecordedRequest, generate_id, script_reply

Script = Callable[[RecordedRequest], MockResponse]

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="


def encode_sse_event(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def generate_anthropic_events(message: Json, fragments: Sequence[str]) -> Iterator[Json]:
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        start = block
        deltas = []
        if block["type"] == "text":
            start = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": fragment} for fragment in fragments]
        elif block["type"] == "thinking":
            start = {**block, "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": block["thinking"]}]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif "input" in block:
            start = {**block, "input": {}}
            arguments = json.dumps(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in (arguments[:5], arguments[5:])]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop_fields = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop_fields, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


def build_anthropic_reply(
    request: Json, fragments: Sequence[str], calls: Sequence[Call], leading_items: Sequence[Json]
) -> MockResponse:
    content = [*leading_items, *([{"type": "text", "text": "".join(fragments)}] if fragments else [])]
    content += (
        {"type": "tool_use", "id": f"toolu_{generate_id()}", "name": name, "input": arguments}
        for name, arguments in calls
    )
    message = {
        "id": f"msg_{generate_id()}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 10},
    }
    return MockResponse(
        [encode_sse_event(event) for event in generate_anthropic_events(message, fragments)]
        if request.get("stream")
        else message
    )


def generate_response_events(response: Json, fragments: Sequence[str]) -> Iterator[Json]:
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        start = item
        steps = list[tuple[str, Json]]()
        if item["type"] == "message":
            start = {**item, "content": []}
            part = item["content"][0]
            steps = [
                ("content_part.added", {"part": {**part, "text": ""}}),
                *(("output_text.delta", {"delta": fragment, "logprobs": []}) for fragment in fragments),
                ("output_text.done", {"text": part["text"], "logprobs": []}),
                ("content_part.done", {"part": part}),
            ]
            steps = [(kind, {**fields, "content_index": 0}) for kind, fields in steps]
        elif item["type"] == "function_call":
            start = {**item, "arguments": ""}
            arguments = item["arguments"]
            steps = [("function_call_arguments.delta", {"delta": part}) for part in (arguments[:5], arguments[5:])]
            steps.append(("function_call_arguments.done", {"arguments": arguments, "name": item["name"]}))
        for kind, fields in [("output_item.added", {"item": start}), *steps, ("output_item.done", {"item": item})]:
            yield {"type": f"response.{kind}", "output_index": index, "item_id": item["id"], **fields}
    yield {"type": "response.completed", "response": response}


def build_responses_reply(
    request: Json, fragments: Sequence[str], calls: Sequence[Call], leading_items: Sequence[Json]
) -> MockResponse:
    part = {"type": "output_text", "text": "".join(fragments), "annotations": []}
    message_item = {
        "type": "message",
        "id": f"msg_{generate_id()}",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    output = [*leading_items, *([message_item] if fragments else [])]
    for name, arguments in calls:
        ids = {"id": f"fc_{generate_id()}", "call_id": f"call_{generate_id()}"}
        output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)})
    response = {
        "id": f"resp_{generate_id()}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": request["model"],
        "instructions": request.get("instructions"),
        "previous_response_id": request.get("previous_response_id"),
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 10,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 20,
        },
    }
    numbered = enumerate(generate_response_events(response, fragments))
    return MockResponse(
        [encode_sse_event({**event, "sequence_number": n}) for n, event in numbered]
        if request.get("stream")
        else response
    )


def script_provider_reply(*fragments: str, calls: Sequence[Call] = (), leading_items: Sequence[Json] = ()) -> Script:
    """`leading_items` are the blocks or items that precede the text, such as thinking."""

    def respond(request: RecordedRequest) -> MockResponse:
        if "/chat/completions" in request.path:
            return script_reply(*fragments, calls=calls)(request)
        reply = build_anthropic_reply if "/messages" in request.path else build_responses_reply
        return reply(request.body, fragments, calls, leading_items)

    return respond


def script_sequence(*scripts: Script) -> Script:
    """One script for each request. The last one repeats."""
    remaining = list(scripts)
    return lambda request: (remaining.pop(0) if len(remaining) > 1 else remaining[0])(request)


def build_chunk(delta: Json, finish: str | None = None, index: int = 0) -> Json:
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


class EndlessModel:
    """A model that streams until its connection is closed."""

    def __init__(self) -> None:
        self.started = threading.Event()
        self.disconnected = threading.Event()

    def __call__(self, request: RecordedRequest) -> MockResponse:
        return MockResponse(
            self.generate_stream(build_chunk({"content": "More words. "}) if request.body["stream"] else b" ")
        )

    def generate_stream(self, fragment: Json | bytes) -> Iterator[Json | bytes]:
        self.started.set()
        try:
            for _ in range(6000):
                yield fragment
                self.disconnected.wait(0.02)
        except GeneratorExit:
            self.disconnected.set()
