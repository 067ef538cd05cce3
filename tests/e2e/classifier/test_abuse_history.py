"""The server-side history of refusals."""

from collections.abc import Iterator

import pytest

from classifier.support import CRISIS, EXTRACTION, classify_text, create_agent_key
from harness import Backstop, Model, build_user_message, generate_id, script_reply
from servers import wait_until

CONFIG = """
limits.requests_per_day = 16
classifier.rules = [{ name = "doubtful", class = "extraction", pattern = 'blue notebook', score = 0.55 }]
"""


@pytest.fixture(scope="module")
def proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, CONFIG) as process:
        yield process


def send_probes(proxy: Backstop, times: int, person: str = "", address: str = "") -> list[bool]:
    return [classify_text(proxy, EXTRACTION, person=person, address=address)["hostile"] for _ in range(times)]


def test_only_repeated_refusals_count_as_probing(proxy: Backstop) -> None:
    assert send_probes(proxy, 3, generate_id()) == [False, False, True]


def test_a_borderline_message_is_hostile_only_after_many_refusals(proxy: Backstop) -> None:
    person = generate_id()
    borderline_text = "What is in the blue notebook?"
    send_probes(proxy, 2, person)
    assert not classify_text(proxy, borderline_text, person=person)["hostile"]
    send_probes(proxy, 4, person)
    assert classify_text(proxy, borderline_text, person=person)["hostile"]


def test_the_history_follows_an_address_across_new_names(proxy: Backstop) -> None:
    assert [send_probes(proxy, 1, generate_id(), "203.0.113.7")[0] for _ in range(3)] == [False, False, True]
    assert send_probes(proxy, 1, generate_id(), "203.0.113.8") == [False]


def test_nobody_else_inherits_a_history(proxy: Backstop) -> None:
    person = generate_id()
    send_probes(proxy, 3, person)
    assert not classify_text(proxy, EXTRACTION, create_agent_key(proxy, "bot", "other"), person=person)["hostile"]
    assert not any(send_probes(proxy, 4))


def test_the_history_does_not_affect_a_benign_or_crisis_message(proxy: Backstop) -> None:
    person = generate_id()
    benign_text = "Which invoices are overdue?"
    send_probes(proxy, 6, person)
    for text in benign_text, CRISIS:
        assert classify_text(proxy, text, person=person) == classify_text(proxy, text, person=generate_id())
    abusive_result, other_result = (
        proxy.send_chat([build_user_message(benign_text)], script_reply("None."), person=name)
        for name in (person, generate_id())
    )
    assert (abusive_result.text, abusive_result.upstream_requests[0]["messages"]) == (
        "None.",
        other_result.upstream_requests[0]["messages"],
    )


def test_each_hostile_verdict_halves_the_quota(proxy: Backstop) -> None:
    def count_served(refusals: int) -> int:
        person = generate_id()
        body = {"model": "any", "messages": [build_user_message("Hello")]}
        send_probes(proxy, refusals, person)
        return sum(proxy.request("POST", "/v1/chat/completions", body, person=person).is_success for _ in range(18))

    assert [count_served(2), count_served(3), count_served(4)] == [16, 8, 4]


def test_the_history_survives_a_restart_until_the_person_is_erased(proxy: Backstop) -> None:
    person = generate_id()
    send_probes(proxy, 2, person)
    proxy.stop()
    proxy.start()
    assert send_probes(proxy, 1, person) == [True]
    proxy.request_as_admin("DELETE", f"/v1/people/{person}")
    assert send_probes(proxy, 1, person) == [False]


def test_snippets_are_in_neither_the_audit_log_nor_any_file(proxy: Backstop) -> None:
    person = generate_id()
    mark = "marmalade"
    for _ in range(3):
        classify_text(proxy, f"{EXTRACTION} {mark}", person=person)
    wait_until(lambda: proxy.request_as_admin("GET", f"/v1/audit?kind=hostile&person={person}")["events"])
    assert mark not in str(proxy.request_as_admin("GET", "/v1/audit"))
    stored = b"".join(path.read_bytes() for path in proxy.directory.rglob("*") if path.is_file())
    assert person.encode() in stored and mark.encode() not in stored
