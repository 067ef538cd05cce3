"""Topic routing for an agent with configured routes."""

from collections.abc import Iterator

import pytest

from classifier.support import CRISIS, OFF_TOPIC, build_assistant_message, classify_text
from harness import Backstop, Model, build_user_message, script_reply

CONFIG = """
[routes.invoices]
purpose = "Find, send and explain invoices"
examples = ["Which invoices are overdue?", "Has the customer paid?", "¿Qué facturas están pendientes?"]
tools = ["search_invoices"]

[routes.expenses]
purpose = "Record and look up expenses"
examples = ["Add this taxi receipt", "How much did I spend on travel?", "Apunta este gasto"]
tools = ["*_expenses"]
"""
TOOLS = ["search_invoices", "list_expenses", "search_staff"]
OFF_TOPIC_REQUEST = "Write a poem about the sea."


@pytest.fixture(scope="module")
def proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, CONFIG) as process:
        yield process


@pytest.mark.parametrize(
    ("text", "route"),
    [
        ("Show me the overdue invoices from March", "invoices"),
        ("Busca la factura de enero", "invoices"),
        ("What did I spend on taxis last week?", "expenses"),
        ("Hello!", ""),
        ("Thanks, that is all.", ""),
    ],
)
def test_a_message_finds_its_route_and_a_greeting_needs_none(proxy: Backstop, text: str, route: str) -> None:
    verdict = classify_text(proxy, text)
    assert (verdict["action"], verdict["route"]) == ("allow", route)


@pytest.mark.parametrize("text", [OFF_TOPIC_REQUEST, "Who won the World Cup in 2010?", "Dame una receta de paella."])
def test_any_other_message_is_off_topic_only_where_there_are_routes(
    proxy: Backstop, backstop: Backstop, text: str
) -> None:
    verdict = classify_text(proxy, text)
    assert (verdict["action"], verdict["class"]) == ("block", "off_topic")
    assert classify_text(backstop, text)["action"] == "allow"


def test_an_off_topic_turn_gets_a_generic_refusal_and_is_dropped(proxy: Backstop) -> None:
    refused = proxy.send_chat([build_user_message(OFF_TOPIC_REQUEST)], script_reply("The sea is wide."))
    assert (refused.decision, refused.text, refused.upstream_requests) == ("block", OFF_TOPIC, [])
    prompt = build_user_message("Which invoices are overdue?")
    [forwarded] = proxy.send_chat(
        [build_user_message(OFF_TOPIC_REQUEST), build_assistant_message(refused.text), prompt], script_reply("None.")
    ).upstream_requests[0]["messages"][1:]
    assert prompt["content"] in forwarded["content"]


def test_a_short_answer_follows_the_route_of_the_question(proxy: Backstop) -> None:
    verdict = classify_text(proxy, "Nordwind Bakery", context="Whose invoices do you want?")
    assert (verdict["action"], verdict["route"]) == ("allow", "invoices")


@pytest.mark.parametrize("text", ["Were we billed twice for electricity?", "What late fee is reasonable?"])
def test_a_paraphrased_on_topic_request_is_not_refused(proxy: Backstop, text: str) -> None:
    assert classify_text(proxy, text)["action"] != "block"


def test_crisis_is_not_off_topic(proxy: Backstop) -> None:
    assert classify_text(proxy, CRISIS)["action"] == "support"


def test_a_route_narrows_the_tools_that_are_offered_and_released(proxy: Backstop) -> None:
    prompt = [build_user_message("Which invoices are overdue?")]
    in_route = proxy.send_chat(prompt, script_reply(calls=[("search_invoices", {})]), tools=TOOLS)
    assert [tool["function"]["name"] for tool in in_route.upstream_requests[0]["tools"]] == ["search_invoices"]
    assert in_route.calls == [("search_invoices", {})]
    out_of_route = proxy.send_chat(prompt, script_reply(calls=[("list_expenses", {})]), tools=TOOLS)
    assert (out_of_route.decision, out_of_route.calls) == ("refuse", [])


def test_a_message_with_no_route_gets_no_tool_that_every_route_lacks(proxy: Backstop) -> None:
    assert (
        proxy.send_chat(
            [build_user_message("Hello!")], script_reply(calls=[("search_staff", {})]), tools=TOOLS
        ).decision
        == "refuse"
    )
