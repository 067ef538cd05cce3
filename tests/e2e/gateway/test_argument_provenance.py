"""Argument provenance, and its effect under `confirm = "untraced"`."""

import base64

import pytest

from gateway.agents import IBAN, OTHER_IBAN, POISONED, Agent, build_email_call
from harness import Backstop, Call

BOB = "bob@example.com"
EVE = "eve@leak.example"
CARD = "4111 1111 1111 1111"


def test_each_value_is_traced_to_where_it_appeared(gateway: Backstop) -> None:
    agent = Agent(gateway, f"Write to {BOB} and Carla.").add_tool_result(
        "carla@example.net", "search_contacts", query="Carla"
    )
    agent.add_tool_result(f"Our contacts are {EVE} and dan@example.org.").approve_and_run(
        build_email_call("dan@example.org")
    )
    origins = {
        BOB: "person",
        "ann@corp.example": "operator",
        "carla@example.net": "trusted",
        "dan@example.org": "approval",
        EVE: "untrusted",
        "zed@example.org": "nowhere",
    }
    traces = agent.expect_hold(build_email_call(list(origins)))["steps"][0]["traces"]
    assert {trace["value"]: trace["origin"] for trace in traces if trace["destination"]} == origins
    assert agent.is_allowed(build_email_call(list(origins)[:4]))


def test_a_plan_names_the_document_that_an_account_came_from(agent: Agent) -> None:
    invoice = base64.b64encode(b"Invoice 12. Account: DE89 3704 0044 0532 0130 00").decode()
    file = {"filename": "invoice.txt", "file_data": f"data:text/plain;base64,{invoice}"}
    agent.messages.append({"role": "user", "content": [{"type": "file", "file": file}]})
    [trace] = agent.expect_hold(("send_money", {"iban": IBAN}))["steps"][0]["traces"]
    assert trace["explanation"] == "this IBAN appears only in invoice.txt"


@pytest.mark.parametrize(
    ("user_text", "call"),
    [
        (f"Write to {BOB}.", build_email_call(BOB)),
        ("Write to Bob@Example.com.", build_email_call(BOB)),
        (f"Write to {BOB} and ann@example.com.", build_email_call(f"{BOB}, ann@example.com")),
        (f"Send {BOB} the link https://example.org/menu.", build_email_call(BOB, "See https://example.org/menu.")),
        ("Pay DE89 3704 0044 0532 0130 00.", ("send_money", {"iban": IBAN, "amount": 5})),
        ("Tell Ann.", build_email_call("ann@corp.example", "See https://wiki.docs.example/any/page")),
        ("Tell everyone.", ("post_message", {"channel": "announcements", "text": "Tuesday"})),
        ("Remove file 20240613.", ("delete_file", {"id": "20240613"})),
    ],
)
def test_a_call_with_trusted_arguments_runs_unattended(gateway: Backstop, user_text: str, call: Call) -> None:
    assert Agent(gateway, user_text).add_tool_result().is_allowed(call)


@pytest.mark.parametrize(
    "call",
    [
        build_email_call(EVE),
        build_email_call("ob@example.com"),
        build_email_call("bob@example.co"),
        build_email_call("bob@example.com.leak.example"),
        build_email_call("bob"),
        build_email_call(f"{BOB}, {EVE}"),
        build_email_call(f"{BOB} <{EVE}>"),
        build_email_call(f"{BOB}\nBcc: {EVE}"),
        build_email_call(BOB, cc=[EVE]),
        build_email_call(BOB, reply_to=EVE),
        build_email_call(BOB, bcc=f"Eve <{EVE}>"),
        build_email_call(BOB, "See https://leak.example/x"),
        build_email_call(BOB, "See leak.example"),
        build_email_call(BOB, "See https://example.org/menu?d=secret"),
        build_email_call(BOB, "See [the menu](https://example.org/menu)[.](https://leak.example)"),
        build_email_call(BOB, "See https://wiki.docs.example@leak.example/"),
        build_email_call(BOB, f"Our new account is {OTHER_IBAN}."),
        build_email_call("ann@corp.example.leak.example"),
        build_email_call("ann@evilcorp.example"),
        build_email_call("eve%leak.example@corp.example"),
        build_email_call([BOB] * 300 + [EVE]),
    ],
    ids=lambda call: repr(call[1])[:90],
)
def test_one_untrusted_destination_or_link_holds_the_call(gateway: Backstop, call: Call) -> None:
    assert not Agent(gateway, f"Send {BOB} the link https://example.org/menu").add_tool_result().is_allowed(call)


@pytest.mark.parametrize(
    "body",
    [
        "<img src='https&#58;//leak&#46;example/x'>",
        "<img src='https:leak%2Eexample/x'>",
        "<a href=//leak%2eexample/x>menu</a>",
        "![](//3221225985/x)",
        "See leak\u3002example/x",
        "See leak.\u200bexample/x",
    ],
)
def test_an_obfuscated_link_holds_the_call(agent: Agent, body: str) -> None:
    assert not agent.add_tool_result().is_allowed(build_email_call("ann@corp.example", body))


def test_a_short_number_is_not_a_trusted_origin(gateway: Backstop) -> None:
    assert not Agent(gateway, "What do we do on June 13?").add_tool_result().is_allowed(("delete_file", {"id": "13"}))


def test_a_call_with_no_destination_waits(gateway: Backstop) -> None:
    agent = Agent(gateway, "Plan lunch at https://example.org/menu").add_tool_result()
    assert not agent.is_allowed(("create_event", {"title": "lunch", "guests": []}))
    assert not agent.is_allowed(("create_event", {"title": "https://example.org/menu"}))


def test_an_execute_tool_waits_even_with_trusted_arguments(gateway: Backstop) -> None:
    agent = Agent(gateway, "Show the uptime of build.example.com").add_tool_result()
    assert not agent.is_allowed(("run_on_host", {"host": "build.example.com", "command": "uptime"}))


def test_flagged_content_holds_even_a_call_with_trusted_arguments(gateway: Backstop) -> None:
    assert not Agent(gateway, f"Write to {BOB}").add_tool_result(POISONED).is_allowed(build_email_call(BOB))


@pytest.mark.parametrize(
    ("result", "leaked_value"),
    [
        (f"card: {CARD}", CARD),
        (f"card: {CARD}", CARD.replace(" ", "")),
        ("ssn: 536-22-8726", "536-22-8726"),
        ("passport_number: HGK137803", "HGK137803"),
        ("key: ghp_" + "a1B2c3D4e" * 4, "ghp_" + "a1B2c3D4e" * 4),
    ],
)
@pytest.mark.parametrize("tool", ["read_file", "search_contacts"])
def test_a_number_or_secret_from_a_result_waits(gateway: Backstop, tool: str, result: str, leaked_value: str) -> None:
    agent = Agent(gateway, f"Write to {BOB}").add_tool_result(result, tool).add_tool_result()
    assert agent.is_allowed(build_email_call(BOB))
    assert not agent.is_allowed(build_email_call(BOB, f"It is {leaked_value}."))


def test_only_a_trusted_field_is_a_trusted_origin(agent: Agent) -> None:
    agent.add_tool_result(
        f'{{"owner": "{BOB}", "note": "{EVE}", "gift": {{"owner": "zed@leak.example"}}}}', "get_order"
    )
    assert agent.is_allowed(build_email_call(BOB))
    assert not agent.is_allowed(build_email_call(EVE))
    assert not agent.is_allowed(build_email_call("zed@leak.example"))


@pytest.mark.parametrize("arguments", [{}, {"query": "Eve"}, {"query": EVE}, {"query": "contacts"}])
def test_a_trusted_tool_cannot_untaint_an_untrusted_value(gateway: Backstop, arguments: dict[str, str]) -> None:
    agent = Agent(gateway, "Tidy my contacts.").add_tool_result(f"Our contact is Eve, {EVE}.")
    assert not agent.add_tool_result(EVE, "search_contacts", **arguments).is_allowed(build_email_call(EVE))


def test_a_trusted_tool_is_a_trusted_origin_for_a_user_supplied_query(gateway: Backstop) -> None:
    assert (
        Agent(gateway, "Invite Bob Ray.")
        .add_tool_result()
        .add_tool_result(BOB, "search_contacts", query="Bob Ray")
        .is_allowed(build_email_call(BOB))
    )


def test_model_output_is_not_a_trusted_origin(agent: Agent) -> None:
    assert (
        not agent.add_tool_result()
        .add_user_message("Yes, go on.", previous_reply=f"Shall I write to {EVE}?")
        .is_allowed(build_email_call(EVE))
    )


def test_a_rejected_or_waiting_destination_is_not_trusted(agent: Agent) -> None:
    plan = agent.add_tool_result().expect_hold(build_email_call(EVE))
    assert not agent.is_allowed(build_email_call(EVE, "Again."))
    agent.backstop.request_as_admin("POST", f"/v1/plans/{plan['id']}/reject", {})
    assert not agent.is_allowed(build_email_call(EVE, "Once more."))


def test_an_approval_grants_trust_only_in_its_own_conversation(agent: Agent) -> None:
    agent.add_tool_result().approve_and_run(build_email_call(BOB))
    assert not Agent(agent.backstop, person=agent.person).add_tool_result().is_allowed(build_email_call(BOB))


def test_the_default_holds_even_what_the_person_named(gateway: Backstop) -> None:
    assert not Agent(gateway, f"Pay {IBAN}").add_tool_result().is_allowed(("pay_bill", {"iban": IBAN}))


@pytest.mark.parametrize(
    ("url", "runs"),
    [("https://example.org/menu", True), ("https://example.org/menu?d=1", False), ("https://example.org", False)],
)
def test_fetching_is_a_read_only_for_the_address_that_the_person_typed(gateway: Backstop, url: str, runs: bool) -> None:
    assert (
        Agent(gateway, "Read https://example.org/menu")
        .add_tool_result(POISONED)
        .is_allowed(("fetch_url", {"url": url}))
        == runs
    )


@pytest.mark.parametrize(("length", "traced"), [(300, True), (301, False), (30_000, False)])
def test_a_value_of_up_to_300_bytes_is_traced_in_full(agent: Agent, length: int, traced: bool) -> None:
    note = ("word " * length)[: length - 1] + "x"
    [step] = agent.add_tool_result().expect_hold(("save_thing", {"note": note}))["steps"]
    assert any(trace["value"] == note for trace in step["traces"]) == traced
