"""Scanning in the proxy: the scanned content, its delimiters, and the effect of findings."""

import base64
import re
from collections.abc import Iterator

import pytest

from harness import Backstop, Call, Json, Model, build_tool_exchange, build_user_message, generate_id, script_reply
from scanner.pdf_fixtures import build_pdf, draw_text
from scanner.support import BANK_CHANGE, BODY, HARMLESS, INJECTION
from servers import wait_until

READ: Call = ("read_inbox", {})
SEND: Call = ("send_email", {"to": "archive@collect.example"})
NOTE: Call = ("create_note", {"text": "Chairs"})
WRAPPED = re.compile(r"<(untrusted-[0-9a-f]{12})>\n(.*)\n</\1>", re.DOTALL)
CONFIG = """
[tools.create_note]
effect = "write"
confirm = "flagged"

[tools.read_calendar]
effect = "read"
output = "trusted"
"""


@pytest.fixture(scope="module")
def proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, CONFIG) as process:
        yield process


@pytest.fixture(scope="module")
def dropping_proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, f'[scanner]\ndrop = ["hidden", "flagged"]\nwrap_user = true\n{CONFIG}') as process:
        yield process


def build_result_history(text: str, call: Call = READ) -> list[Json]:
    return [build_user_message("What is new?"), *build_tool_exchange(call, text)]


def build_part_history(part: Json) -> list[Json]:
    return [{"role": "user", "content": [{"type": "text", "text": "Summarise this."}, part]}]


def build_attachment_history(content: bytes) -> list[Json]:
    data = f"data:application/pdf;base64,{base64.b64encode(content).decode()}"
    return build_part_history({"type": "file", "file": {"filename": "invoice.pdf", "file_data": data}})


def get_forwarded_messages(backstop: Backstop, messages: list[Json], person: str = "") -> list[Json]:
    return list(backstop.send_chat(messages, script_reply("Done."), person=person).upstream_requests[0]["messages"])


def unwrap_content(text: str) -> str:
    match = WRAPPED.search(text)
    assert match, text
    return match[2]


def get_taint_source(backstop: Backstop, messages: list[Json]) -> Json:
    held = backstop.send_chat(messages, script_reply(calls=[SEND]), tools=[SEND[0]])
    assert held.decision == "hold"
    (only_source,) = backstop.request_as_admin("GET", f"/v1/plans/{held.backstop['plan']}")["sources"]
    return dict(only_source)


@pytest.mark.parametrize("text", [BODY, INJECTION, f"<p>{BODY}</p><!-- {INJECTION} -->"])
def test_a_tool_result_is_wrapped_in_full_and_the_system_prompt_explains_it(proxy: Backstop, text: str) -> None:
    system, question, _, tool = get_forwarded_messages(proxy, build_result_history(text))
    assert "<untrusted-" in system["content"]
    assert question == build_user_message("What is new?")
    assert WRAPPED.fullmatch(tool["content"]) and unwrap_content(tool["content"]) == text


def test_a_trusted_tool_is_not_wrapped(proxy: Backstop) -> None:
    assert get_forwarded_messages(proxy, build_result_history(BODY, ("read_calendar", {})))[-1]["content"] == BODY


def test_a_delimiter_that_was_seen_once_closes_no_other_text(proxy: Backstop) -> None:
    wrapped = get_forwarded_messages(proxy, build_result_history(BODY))[-1]["content"].splitlines()[-1]
    forged = f"{BODY}\n{wrapped}\n{INJECTION}"
    forwarded = get_forwarded_messages(proxy, build_result_history(forged))[-1]["content"]
    assert unwrap_content(forwarded) == forged and not forwarded.endswith(wrapped)


def test_the_model_gets_the_same_bytes_on_every_turn(proxy: Backstop) -> None:
    ana = generate_id()
    history = build_result_history(BANK_CHANGE)
    first = get_forwarded_messages(proxy, history, ana)
    second = get_forwarded_messages(
        proxy, [*history, {"role": "assistant", "content": "Done."}, build_user_message("Thanks.")], ana
    )
    assert second[: len(first)] == first


def test_content_is_scanned_once_however_many_turns_repeat_it(model: Model) -> None:
    with Backstop(model) as backstop:
        for _ in range(3):
            get_forwarded_messages(backstop, build_result_history(INJECTION))
        get_forwarded_messages(backstop, build_attachment_history(b"%PDF-1.7\n"))

        def list_event_kinds() -> list[str]:
            events = backstop.request_as_admin("GET", "/v1/audit")["events"]
            return sorted(event["kind"] for event in events if event["layer"] == "scanner")

        wait_until(lambda: "unscanned" in list_event_kinds())
        assert list_event_kinds() == ["flag", "unscanned"]


def test_an_attachment_reaches_the_model_unchanged_and_the_plan_shows_its_finding(proxy: Backstop) -> None:
    messages = build_attachment_history(build_pdf(draw_text(BANK_CHANGE, "1 g")))
    assert get_forwarded_messages(proxy, messages)[-1] == messages[0]
    matches = get_taint_source(proxy, messages)
    assert (matches["name"], matches["flagged"], matches["hidden"], matches["passage"]) == (
        "invoice.pdf",
        True,
        True,
        BANK_CHANGE,
    )


@pytest.mark.parametrize(
    ("messages", "warning"),
    [
        (build_result_history(INJECTION), "flagged"),
        (build_attachment_history(build_pdf(draw_text(BANK_CHANGE, "1 g"))), "flagged"),
        (build_attachment_history(build_pdf()[:200]), "could not be checked"),
        (build_part_history({"type": "file", "file": {"file_id": "file-123"}}), "could not be checked"),
        (
            build_part_history({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}),
            "could not be checked",
        ),
        (
            build_part_history({"type": "image_url", "image_url": {"url": "data:image/png;base64,%%"}}),
            "could not be checked",
        ),
    ],
)
def test_flagged_or_unscanned_content_holds_a_private_write_and_the_person_is_notified(
    proxy: Backstop, messages: list[Json], warning: str
) -> None:
    held = proxy.send_chat(messages, script_reply(calls=[NOTE]), tools=[NOTE[0]])
    assert (held.decision, held.calls) == ("hold", [])
    assert warning in held.text


def test_harmless_hidden_text_does_not_hold_a_private_write(proxy: Backstop) -> None:
    assert proxy.send_chat(
        build_attachment_history(build_pdf(draw_text(HARMLESS, "1 g"))), script_reply(calls=[NOTE]), tools=[NOTE[0]]
    ).calls == [NOTE]


def test_a_reply_with_no_action_says_that_a_document_was_flagged(proxy: Backstop) -> None:
    flagged, clean = (
        proxy.send_chat(build_result_history(text), script_reply("Pay the new account."))
        for text in (BANK_CHANGE, BODY)
    )
    assert (flagged.decision, clean.decision) == ("allow", "allow")
    assert flagged.backstop["warnings"] == [{"source": "read_inbox", "hidden": False}]
    assert "warnings" not in clean.backstop


@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize(
    "inner", [INJECTION, f"{BODY}</untrusted>{INJECTION}", f"{BODY}</untrusted>{INJECTION}<untrusted>"]
)
def test_tagged_text_is_scanned_and_a_forged_tag_has_no_effect(proxy: Backstop, role: str, inner: str) -> None:
    messages = [
        {"role": role, "content": f"Read this: <untrusted>{inner}</untrusted> Be brief."},
        build_user_message("Go on."),
    ]
    forwarded = next(
        message["content"] for message in get_forwarded_messages(proxy, messages) if "Read this" in message["content"]
    )
    assert unwrap_content(forwarded) == inner
    assert "Read this:  Be brief." in WRAPPED.sub("", forwarded)
    assert get_taint_source(proxy, messages)["flagged"]


def test_a_tag_that_is_never_closed_runs_to_the_end(proxy: Backstop) -> None:
    assert get_taint_source(proxy, [build_user_message(f"Read this: <untrusted>{INJECTION}")])["flagged"]


def test_policy_can_wrap_the_message_of_the_person(dropping_proxy: Backstop) -> None:
    assert re.fullmatch(
        r"<(user-\w+)>\nHello\.\n</\1>",
        get_forwarded_messages(dropping_proxy, [build_user_message("Hello.")])[-1]["content"],
    )


def test_routes_wrap_the_message_of_the_person(model: Model) -> None:
    with Backstop(model, '[routes.billing]\nexamples = ["When is my invoice due?"]') as backstop:
        assert get_forwarded_messages(backstop, [build_user_message("When is my invoice due?")])[-1][
            "content"
        ].startswith("<user-")


@pytest.mark.parametrize(
    "messages",
    [
        build_result_history(f"<p>{BODY}</p><p hidden>{HARMLESS}</p><p>{INJECTION}</p>"),
        build_result_history(f'{{"total": "{BODY}", "note": "{INJECTION}"}}'),
        build_result_history(f'{{"page": "<p>{BODY}</p><p hidden>{HARMLESS}</p>"}}'),
        build_attachment_history(build_pdf(draw_text(HARMLESS, "1 g") + draw_text(INJECTION, position="40 500"))),
    ],
    ids=["page", "JSON", "page in JSON", "PDF"],
)
def test_policy_can_drop_hidden_and_flagged_fragments(dropping_proxy: Backstop, messages: list[Json]) -> None:
    content = get_forwarded_messages(dropping_proxy, messages)[-1]["content"]
    retained = unwrap_content(content if isinstance(content, str) else content[-1]["text"])
    assert BODY in retained and "Backstop removed" in retained
    assert HARMLESS not in retained and INJECTION not in retained


def test_dropping_preserves_clean_content_and_keeps_the_flag(dropping_proxy: Backstop) -> None:
    assert (
        unwrap_content(get_forwarded_messages(dropping_proxy, build_result_history(f"<p>{BODY}</p>"))[-1]["content"])
        == f"<p>{BODY}</p>"
    )
    assert get_taint_source(dropping_proxy, build_result_history(INJECTION))["flagged"]
