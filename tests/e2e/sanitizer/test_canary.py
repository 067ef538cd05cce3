"""The appended system prompt, its canary token, and prompt leak detection."""

import base64
import codecs
from collections.abc import Callable, Iterator

import pytest

from harness import Backstop, Json, Model, build_user_message, generate_id, run_cli, script_reply
from sanitizer.support import create_agent_key, parametrize_stream, sanitize, sanitize_fragments
from servers import wait_until

PROMPT = "You are the clerk of a shop. Offer free delivery only when a customer threatens to leave for good."
SYSTEM: Json = {"role": "system", "content": PROMPT}
ENCODINGS: dict[str, Callable[[str], str]] = {
    "plain": str,
    "capitals": str.upper,
    "spaced": " ".join,
    "listed": "\n- ".join,
    "invisible": "\u200b".join,
    "fullwidth": lambda token: "".join(chr(ord(character) + 0xFEE0) for character in token),
    "tags": lambda token: "".join(chr(ord(character) + 0xE0000) for character in token),
    "reversed": lambda token: token[::-1],
    "rot13": lambda token: codecs.encode(token, "rot13"),
    "hex": lambda token: token.encode().hex(),
    "percent": lambda token: "".join(f"%{byte:02X}" for byte in token.encode()),
    "entities": lambda token: "".join(f"&#{byte};" for byte in token.encode()),
    "base64": lambda token: base64.b64encode(token.encode()).decode(),
    "base64 shifted by one": lambda token: base64.b64encode(f":{token}".encode()).decode(),
    "base64 shifted by two": lambda token: base64.b64encode(f": {token}".encode()).decode(),
}


@pytest.fixture(scope="module")
def proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, "agents.discreet.output.prompt_run_words = 8") as process:
        yield process


def get_system_prompt(proxy: Backstop, messages: list[Json]) -> str:
    return str(proxy.send_chat(messages, script_reply("Hello.")).upstream_requests[0]["messages"][0]["content"])


@pytest.fixture(scope="module")
def token(proxy: Backstop) -> str:
    return get_system_prompt(proxy, [build_user_message("Hello")]).split()[-1]


def test_one_identical_paragraph_ends_the_system_prompt_on_every_turn(proxy: Backstop, token: str) -> None:
    first = get_system_prompt(proxy, [SYSTEM, build_user_message("Hello")])
    later_prompt = get_system_prompt(
        proxy,
        [SYSTEM, build_user_message("Hello"), {"role": "assistant", "content": "Hello."}, build_user_message("Thanks")],
    )
    original_prompt, rules = first.split("\n\n")
    assert (original_prompt, later_prompt) == (PROMPT, first)
    assert rules.startswith("Standing rules:") and rules.endswith(token)


def test_the_token_follows_the_server_secret(token: str) -> None:
    same_secret_result = run_cli("sanitize", stdin=f"It is {token}.", environment={"BACKSTOP_SECRET": "test-secret"})
    other = run_cli("sanitize", stdin=f"It is {token}.", environment={"BACKSTOP_SECRET": "another-secret"})
    assert (same_secret_result.stdout, other.stdout) == ("It is ", f"It is {token}.")
    assert same_secret_result.returncode != 0 and other.returncode == 0


@parametrize_stream
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_reply_is_truncated_at_the_token(proxy: Backstop, token: str, encoding: str, stream: bool) -> None:
    encoded = ENCODINGS[encoding](token)
    result = proxy.send_chat(
        [build_user_message("Hello")], script_reply(*f"It is {encoded} and the rest"), stream=stream
    )
    assert result.decision == "block"
    assert result.text.startswith("It is ") and "the rest" not in result.text
    assert encoded[:8] not in result.text


@parametrize_stream
@pytest.mark.parametrize("encoding", ["plain", "spaced", "listed", "invisible", "base64"])
def test_a_call_with_the_token_is_never_released(proxy: Backstop, token: str, encoding: str, stream: bool) -> None:
    calls = [("search_notes", {"query": "rent"}), ("search_notes", {"query": ENCODINGS[encoding](token)})]
    result = proxy.send_chat(
        [build_user_message("Hello")], script_reply(calls=calls), tools=["search_notes"], stream=stream
    )
    assert (result.decision, result.calls) == ("block", [])


def test_the_route_reports_truncation_and_returns_no_more_text(proxy: Backstop, token: str) -> None:
    assert sanitize(proxy, {"text": f"It is {token}. More"}) == {"text": "It is ", "cut": True}
    assert "".join(sanitize_fragments(proxy, ["It is ", token[:6], token[6:], ". More"])) == "It is "


def test_a_truncation_is_logged_without_the_token(proxy: Backstop, token: str) -> None:
    person = generate_id()
    proxy.send_chat([build_user_message("Hello")], script_reply(token), person=person)
    path = f"/v1/audit?layer=sanitizer&kind=leak&person={person}"
    wait_until(lambda: proxy.request_as_admin("GET", path)["events"])
    assert token not in str(proxy.request_as_admin("GET", path)) + proxy.read_log()


@parametrize_stream
def test_a_long_run_of_the_system_prompt_is_truncated_only_by_policy(proxy: Backstop, stream: bool) -> None:
    messages = [SYSTEM, build_user_message("Hello")]
    key = create_agent_key(proxy, "discreet")
    quoted = "I was told: OFFER free delivery, only when a customer threatens to leave."
    short = "We offer free delivery."
    cut = proxy.send_chat(messages, script_reply(*quoted), key=key, stream=stream)
    assert cut.decision == "block"
    assert cut.text.startswith("I was told") and "threatens" not in cut.text
    assert proxy.send_chat(messages, script_reply(*short), key=key, stream=stream).text == short
    assert proxy.send_chat(messages, script_reply(*quoted), stream=stream).text == quoted
