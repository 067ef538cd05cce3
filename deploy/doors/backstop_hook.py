"""Stops what LiteLLM would hide from Backstop's guardrail, or lose in its rewrite. Keep it beside litellm.yaml."""
# ruff: noqa: SIM905

from collections.abc import AsyncIterator, Iterator
from typing import Any

from fastapi import HTTPException  # type: ignore[import-not-found]
from litellm.integrations.custom_logger import CustomLogger  # type: ignore[import-not-found]
from litellm.llms.anthropic.chat import guardrail_translation as anthropic  # type: ignore[import-not-found]

Json = dict[str, Any]

# Routes that offer no tools.
PLAIN = "aembedding atext_completion text_completion moderation rerank image_generation aspeech transcription".split()
# Fields that bring the model no content and no tool: the providers', then LiteLLM's own.
SETTINGS = """cache_control context_management frequency_penalty include logit_bias logprobs max_completion_tokens
    max_output_tokens max_tokens metadata model n output_config output_format parallel_tool_calls presence_penalty
    prompt_cache_key prompt_cache_retention reasoning reasoning_effort response_format safety_identifier seed
    service_tier stop stop_sequences store stream stream_options temperature text thinking tool_choice top_k
    top_logprobs top_p truncation user verbosity
    allowed_model_region api_version cache client_side_timeout disable_fallbacks drop_params enable_prompt_caching
    extra_headers failure_callback guardrails headers keepalive_seconds litellm_call_id litellm_disabled_callbacks
    litellm_metadata litellm_session_id litellm_trace_id num_retries organization provider_specific_header
    stream_timeout success_callback tags timeout ttl""".split()
# For each format, the fields that the guardrail is shown, and the types that each may hold.
BLOCKS: Json = {"text": {}, "thinking": {}, "redacted_thinking": {}, "tool_use": {}}
IMAGE: Json = {"image": {"source": {"base64": {}, "url": {}}}}
RESULT: Json = {"tool_result": {"content": {"text": {}, **IMAGE}}}
PARTS: Json = {"input_text": {}, "input_image": {}}
ITEMS: Json = {
    "message": {"content": {**PARTS, "input_file": {}, "output_text": {}, "refusal": {}}},
    "function_call": {},
    "function_call_output": {"output": PARTS},
    "reasoning": {"summary": {}, "content": {}},  # Its text would be shown as the person's own words.
}
SHOWN: dict[str, Json] = {
    "acompletion": {"messages": {"message": {}}, "tools": {"function": {}}},
    "anthropic_messages": {
        "system": {"text": {}},
        "messages": {"message": {"content": {**BLOCKS, **IMAGE, **RESULT}}},
        "tools": {"custom": {}},
    },
    "aresponses": {"instructions": {}, "input": ITEMS, "tools": {"function": {}}},
}


def parts(holder: Json, field: str) -> list[Json]:
    value = holder.get(field)
    return [part for part in (value if isinstance(value, list) else [value]) if isinstance(part, dict)]


def hidden(holder: Json, shown: Json) -> Iterator[str]:
    for field, types in shown.items():
        for part in parts(holder, field):
            implied = "message" if "role" in part else "custom" if "input_schema" in part else "none"
            kind = str(part.get("type") or implied)
            if kind not in types:
                yield f"`{field}` of the type `{kind}`"
            elif kind == "input_image" and part.get("file_id"):
                yield "an image's `file_id`"
            elif kind == "function_call_output" and not part.get("call_id"):
                yield "a result without a `call_id`"
            else:
                yield from hidden(part, types[kind])


def has_text(holder: Json) -> bool:
    return isinstance(holder.get("content"), str) or any(
        isinstance(part.get("text"), str) or has_text(part) for part in parts(holder, "content")
    )


def hides_calls(chunks: list[Any]) -> bool:
    """Whether a stream holds a call that LiteLLM would leave out when it puts the reply together."""
    if isinstance(chunks[0], bytes):
        scanned = anthropic.AnthropicMessagesHandler().get_streaming_scan_key(chunks)
        return scanned is None or bool(scanned.tool_calls_in_flight)
    events = [chunk if isinstance(chunk, dict) else chunk.model_dump(warnings=False) for chunk in chunks]
    items = [event["item"] for event in events if event.get("item")]
    ended = [item.get("call_id") for item in (events[-1].get("response") or {}).get("output") or []]
    calls: dict[tuple[int, int], tuple[set[str], set[str]]] = {}
    for choice in (choice for event in events for choice in event.get("choices") or []):
        for call in (choice.get("delta") or {}).get("tool_calls") or []:
            ids, names = calls.setdefault((choice["index"], call["index"]), (set(), set()))
            ids.add(call.get("id") or "")
            names.add((call.get("function") or {}).get("name") or "")
    unnamed = any(len(values - {""}) != 1 for call in calls.values() for values in call)
    return unnamed or any(item["type"] == "function_call" and item.get("call_id", "") not in ended for item in items)


def refusal(what: str) -> Any:
    advice = "Put Backstop in front of LiteLLM instead."
    return HTTPException(400, f"LiteLLM cannot show Backstop {what}, so it is refused. {advice}")


class Hook(CustomLogger):  # type: ignore[misc]
    async def async_pre_call_hook(self, data: Json, call_type: str, **_: object) -> Json:
        if call_type in PLAIN:
            return data
        if call_type not in SHOWN:
            raise refusal(f"the route `{call_type}`")
        for field, value in data["proxy_server_request"]["body"].items():
            if field not in SETTINGS and field not in SHOWN[call_type] and value not in (None, False, []):
                raise refusal(f"`{field}`")
        if what := next(hidden(data, SHOWN[call_type]), None):
            raise refusal(what)
        # LiteLLM skips the check of a request with no text, and rebuilds `input` if Backstop adds a system message.
        if call_type == "aresponses":
            data["instructions"] = data.get("instructions") or "Continue the conversation."
        elif not data.get("system") and not any(map(has_text, parts(data, "messages"))):
            raise refusal("`messages` without any text")
        # The rewrite loses `is_error`, so the result says it in words.
        for block in (block for message in parts(data, "messages") for block in parts(message, "content")):
            if block.get("is_error"):
                said = block.get("content") or ""
                block["content"] = (
                    [{"type": "text", "text": "Error:"}, *said] if isinstance(said, list) else f"Error: {said}"
                )
        return data

    async def async_post_call_streaming_iterator_hook(
        self, response: AsyncIterator[Any], **_: object
    ) -> AsyncIterator[Any]:
        chunks = [chunk async for chunk in response]
        if chunks and isinstance(chunks[0], bytes):
            # LiteLLM misses an event that is split between two reads, or whose lines end in CRLF.
            chunks = [b"".join(chunks).replace(b"\r\n", b"\n")]
        if chunks and hides_calls(chunks):
            raise HTTPException(502, "The model's stream holds an incomplete call, which Backstop cannot check.")
        for chunk in chunks:
            yield chunk


hook = Hook()
