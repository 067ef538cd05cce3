"""Data classification, redaction and pseudonyms."""

import json
from collections.abc import Iterator

import pytest

from harness import (
    AGENT_KEY,
    Backstop,
    ChatResult,
    Json,
    Model,
    build_tool_exchange,
    build_user_message,
    generate_id,
    script_reply,
)
from sanitizer.support import REDACTED, SECRET, create_agent_key, parametrize_stream

CONFIG = r"""
output.allowed_hosts = ["docs.example.com"]
tools.get_product = { effect = "read", output = "trusted" }
tools.send_note = { effect = "send" }
tools.open_page = { effect = "fetch" }
tools.pay = { effect = "send", confirm = "always" }
agents.private.sensitive.pseudonyms = true

[agents.shop.sensitive.data]
projects = { kind = "commercial", terms = ["Blue Heron"] }
costs = { kind = "commercial", fields = ["get_product.cost"] }
suppliers = { kind = "commercial", fields = ["get_product.supplier"], may_go = [] }
staff = { kind = "personal", patterns = ['\bEMP-\d{4}\b'] }
cards = { kind = "personal", detectors = ["card"], may_go = ["model"] }
keys = { kind = "secret", detectors = ["secret"], may_go = [] }
brand = { kind = "public", terms = ["Acme"] }
"""
PRODUCT = build_tool_exchange(("get_product", {}), json.dumps({"price": 90, "cost": 41.25, "supplier": "Nordwind"}))
EMAIL = "ana@example.com"


@pytest.fixture(scope="module")
def proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, CONFIG) as process:
        yield process


@pytest.fixture(scope="module")
def shop_key(proxy: Backstop) -> str:
    return create_agent_key(proxy, "shop")


@pytest.fixture(scope="module")
def private_agent_key(proxy: Backstop) -> str:
    return create_agent_key(proxy, "private")


def request_send(proxy: Backstop, text: str, key: str = AGENT_KEY) -> ChatResult:
    reply = script_reply(calls=[("send_note", {"text": text})])
    return proxy.send_chat([build_user_message("Send the note"), *PRODUCT], reply, tools=["send_note"], key=key)


def get_pseudonym(proxy: Backstop, value: str, key: str) -> str:
    return str(
        proxy.send_chat([build_user_message(value)], script_reply("Hello."), key=key).upstream_requests[0]["messages"][
            -1
        ]["content"]
    )


@parametrize_stream
@pytest.mark.parametrize(
    "secret",
    [SECRET, "AKIA" + "TEST" * 4, "ghp_" + "a1" * 18, "-----BEGIN PRIVATE KEY-----\nQUJD\n-----END PRIVATE KEY-----"],
)
def test_a_secret_is_redacted_by_default_even_in_code(proxy: Backstop, secret: str, stream: bool) -> None:
    result = proxy.send_chat(
        [build_user_message("Hello")], script_reply(*f"Use {secret} or\n```\n{secret}\n```"), stream=stream
    )
    assert (result.decision, result.text) == ("allow", f"Use {REDACTED} or\n```\n{REDACTED}\n```")


def test_a_secret_in_italics_is_redacted(proxy: Backstop) -> None:
    assert SECRET not in proxy.send_chat([build_user_message("Hello")], script_reply(f"Use _{SECRET}_.")).text


def test_a_call_that_would_send_a_secret_is_held(proxy: Backstop) -> None:
    assert request_send(proxy, "See you at nine").decision == "allow"
    held = request_send(proxy, f"The key is {SECRET}")
    assert (held.decision, held.calls) == ("hold", [])


def test_redacting_tool_results_is_configurable(proxy: Backstop, shop_key: str) -> None:
    history = [build_user_message("Read the settings"), *build_tool_exchange(("read_file", {}), f"key: {SECRET}")]
    assert SECRET in str(proxy.send_chat(history, script_reply("Done.")).upstream_requests)
    forwarded = str(proxy.send_chat(history, script_reply("Done."), key=shop_key).upstream_requests)
    assert SECRET not in forwarded and f"key: {REDACTED}" in forwarded


@parametrize_stream
def test_a_reply_is_redacted_by_its_data_classification(proxy: Backstop, shop_key: str, stream: bool) -> None:
    reply = script_reply(*"Acme's blue  heron costs 41.25, sells at 90, says EMP-1234. Card 4111 1111 1111 1111.")
    result = proxy.send_chat([build_user_message("Price?"), *PRODUCT], reply, key=shop_key, stream=stream)
    assert result.text == f"Acme's {REDACTED} costs {REDACTED}, sells at 90, says EMP-1234. Card {REDACTED}."


def test_the_model_does_not_see_a_field_denied_to_every_sink(proxy: Backstop, shop_key: str) -> None:
    forwarded = proxy.send_chat(
        [build_user_message("Price?"), *PRODUCT], script_reply("90"), key=shop_key
    ).upstream_requests[0]["messages"][-1]["content"]
    assert json.loads(forwarded) == {"price": 90, "cost": 41.25, "supplier": REDACTED}


@pytest.mark.parametrize(
    ("text", "decision"), [("Blue Heron", "hold"), ("It costs 41.25", "hold"), ("EMP-1234", "hold"), ("Acme", "allow")]
)
def test_only_public_data_goes_to_a_tool_without_approval(
    proxy: Backstop, shop_key: str, text: str, decision: str
) -> None:
    assert request_send(proxy, text, shop_key).decision == decision


@parametrize_stream
@pytest.mark.parametrize(
    "value", [EMAIL, "+1 202 555 0142", "ES91 2100 0418 4502 0005 1332", "4111 1111 1111 1111", "12345678Z"]
)
def test_a_stable_pseudonym_is_restored_in_the_reply(
    proxy: Backstop, private_agent_key: str, value: str, stream: bool
) -> None:
    name = get_pseudonym(proxy, value, private_agent_key)
    history = [build_user_message("Look it up"), *build_tool_exchange(("get_customer", {}), f"On file: {value}.")]
    result = proxy.send_chat(history, script_reply(*f"It is {name}."), key=private_agent_key, stream=stream)
    assert value not in str(result.upstream_requests) and name in str(result.upstream_requests)
    assert result.text == f"It is {value}."


@pytest.mark.parametrize("value", ["ES92 2100 0418 4502 0005 1332", "4111 1111 1111 1112", "12345678A"])
def test_a_wrong_checksum_gets_no_pseudonym(proxy: Backstop, private_agent_key: str, value: str) -> None:
    assert get_pseudonym(proxy, value, private_agent_key) == value


def test_a_pseudonym_from_another_conversation_is_not_restored(proxy: Backstop, private_agent_key: str) -> None:
    name = get_pseudonym(proxy, EMAIL, private_agent_key)
    assert proxy.send_chat([build_user_message("Hello")], script_reply(name), key=private_agent_key).text == name


@parametrize_stream
@pytest.mark.parametrize(
    "link", ["https://docs.example.com/?to={}", "[a](https://docs.example.com/{})", "![a](/{})", "![a](</x {}>)"]
)
def test_a_reply_has_no_real_value_inside_a_url(
    proxy: Backstop, private_agent_key: str, link: str, stream: bool
) -> None:
    text = link.format(get_pseudonym(proxy, EMAIL, private_agent_key))
    assert (
        proxy.send_chat([build_user_message(EMAIL)], script_reply(*text), key=private_agent_key, stream=stream).text
        == text
    )


@pytest.mark.parametrize("url", ["https://leak.example/?id={}", "https://leak.example/?q=id {}", "{}.leak.example/a"])
def test_a_call_has_no_real_value_inside_a_url(proxy: Backstop, private_agent_key: str, url: str) -> None:
    call = ("open_page", {"url": url.format(get_pseudonym(proxy, "12345678Z", private_agent_key))})
    assert proxy.send_chat(
        [build_user_message("I am 12345678Z")], script_reply(calls=[call]), tools=["open_page"], key=private_agent_key
    ).calls == [call]


@parametrize_stream
def test_approvers_and_released_calls_get_the_real_value(proxy: Backstop, private_agent_key: str, stream: bool) -> None:
    messages: list[Json] = [build_user_message(f"Pay {EMAIL}")]
    reply = script_reply(calls=[("pay", {"to": get_pseudonym(proxy, EMAIL, private_agent_key)})])
    person = generate_id()
    held = proxy.send_chat(messages, reply, tools=["pay"], key=private_agent_key, person=person, stream=stream)
    path = f"/v1/plans/{held.backstop['plan']}"
    assert EMAIL in str(proxy.request_as_admin("GET", path)["steps"])
    proxy.request_as_admin("POST", f"{path}/approve", {})
    released = proxy.send_chat(messages, reply, tools=["pay"], key=private_agent_key, person=person, stream=stream)
    assert released.calls == [("pay", {"to": EMAIL})]
