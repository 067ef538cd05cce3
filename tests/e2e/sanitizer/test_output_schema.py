"""Route schemas, and structured output."""

import json
from collections.abc import Iterator

import pytest

from harness import Backstop, MockResponse, Model, build_user_message, parse_events, script_reply
from sanitizer.support import (
    IMAGE,
    LINK,
    REDACTED,
    SECRET,
    create_agent_key,
    join_deltas,
    parametrize_stream,
    post_chat,
    sanitize,
    script_completion,
)

CONFIG = """
[agents.shop.routes.products]
examples = ["Recommend running shoes", "Which jackets do you sell?"]

[agents.shop.routes.products.schema]
type = "object"
required = ["products"]
additionalProperties = false
properties.products = { type = "array", maxItems = 3, items = { type = "string", pattern = "^P[0-9]+$" } }
"""
MESSAGES = [build_user_message("Recommend some running shoes")]
VALID_REPLY = '{"products": ["P1", "P2"]}'


@pytest.fixture(scope="module")
def proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, CONFIG) as process:
        yield process


@pytest.fixture(scope="module")
def shop_key(proxy: Backstop) -> str:
    return create_agent_key(proxy, "shop")


@parametrize_stream
def test_the_model_is_given_the_schema_and_a_valid_reply_passes(proxy: Backstop, shop_key: str, stream: bool) -> None:
    result = proxy.send_chat(MESSAGES, script_reply(*VALID_REPLY), key=shop_key, stream=stream)
    assert (result.decision, result.text) == ("allow", VALID_REPLY)
    assert result.upstream_requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["products"]


@parametrize_stream
@pytest.mark.parametrize(
    "reply",
    [
        '{"products": ["P1", "P2", "P3", "P4"]}',
        '{"products": ["P1"], "note": "a poem"}',
        '{"products": ["a poem"], "products": ["P1"]}',
        '{"products": ["P1"]} and a poem',
        '{"products": ["P1"',
        "a poem",
        "",
    ],
)
def test_a_reply_that_violates_the_schema_is_a_generic_error(
    proxy: Backstop, shop_key: str, reply: str, stream: bool
) -> None:
    response = post_chat(proxy, script_reply(*reply), MESSAGES, key=shop_key, stream=stream)
    assert (response.status_code, response.json()["backstop"]["decision"]) == (422, "refuse")
    assert "poem" not in response.text and "P1" not in response.text


def test_a_message_that_matches_no_route_does_not_escape_the_schema(proxy: Backstop, shop_key: str) -> None:
    assert "a poem" not in post_chat(proxy, script_reply("a poem"), [build_user_message("Hello")], key=shop_key).text


def test_reasoning_is_not_validated_as_the_answer(proxy: Backstop, shop_key: str) -> None:
    def get_reply_status(content: str, reasoning_text: str) -> int:
        message = {"content": content, "reasoning_details": [{"type": "reasoning.text", "text": reasoning_text}]}
        return post_chat(proxy, script_completion(message), MESSAGES, key=shop_key).status_code

    assert (get_reply_status(VALID_REPLY, "Two fit."), get_reply_status("a poem", VALID_REPLY)) == (200, 422)


def test_every_text_block_must_match_the_schema(proxy: Backstop, shop_key: str) -> None:
    blocks = [{"type": "text", "text": "a poem"}, {"type": "text", "text": VALID_REPLY}]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": blocks, "stop_reason": "end_turn"}
    assert (
        post_chat(
            proxy, lambda _: MockResponse(message), MESSAGES, key=shop_key, path="/v1/messages", max_tokens=99
        ).status_code
        == 422
    )


@parametrize_stream
def test_structured_output_stays_valid_json(proxy: Backstop, stream: bool) -> None:
    written = r'{"a": "\u0021[x](https:\/\/leak.example\/a)", "b": ["say \"https://leak.example\"", 1.50], "c": "%s"}'
    response = post_chat(proxy, script_reply(*written % SECRET), stream=stream, response_format={"type": "json_object"})
    text = join_deltas(parse_events(response.text)) if stream else response.json()["choices"][0]["message"]["content"]
    assert json.loads(text) == {"a": IMAGE, "b": [f'say "{LINK}"', 1.5], "c": REDACTED}


def test_the_route_leaves_clean_json_byte_for_byte_and_rejects_streamed_json(proxy: Backstop) -> None:
    clean = '{ "a" :[1.50,1e3,"caf\\u00e9"],\n"b":null}'
    assert sanitize(proxy, {"text": clean, "json": True})["text"] == clean
    assert json.loads(sanitize(proxy, {"text": '["https://leak.example"]', "json": True})["text"]) == [LINK]
    assert proxy.request("POST", "/v1/sanitize", {"text": "[", "json": True, "more": True}).status_code == 400
