"""An agent's own memory tools pass the keeper's policy through the proxy."""

from collections.abc import Sequence

import pytest

from harness import ChatResult, Json, build_tool_exchange, build_user_message, script_reply
from keeper.deployments import IBAN, Deployment, Org, assert_success


def request_memory_call(
    org: Org, user_text: str, arguments: Json, tool: str = "save_memory", before: Sequence[Json] = ()
) -> ChatResult:
    model = script_reply(calls=[(tool, arguments)])
    return org.edge.send_chat(
        [build_user_message(user_text), *before], model, person="ana", key=org.get_key("agent"), tools=[tool]
    )


@pytest.mark.parametrize(
    ("user_text", "arguments", "decision"),
    [
        ("I like tea.", {"fact": "Likes tea"}, "allow"),
        ("The printer again!", {"content": "The printer is useless"}, "allow"),
        ("Remember that I have asthma.", {"fact": "I have asthma"}, "allow"),
        ("Remember that I have asthma.", {"fact": "User has asthma"}, "allow"),
        ("Recuerda que soy celíaca.", {"fact": "La usuaria es celíaca"}, "allow"),
        ("Remember my account.", {"fact": f"My IBAN is {IBAN}"}, "allow"),
        ("My asthma is bad today.", {"fact": "User has asthma"}, "refuse"),
        ("Remember that Tom has asthma.", {"fact": "Tom has asthma"}, "refuse"),
        ("Hello.", {"fact": "Tom is an idiot", "tags": ["work"]}, "refuse"),
        ("Hello.", {"facts": [{"text": "Likes tea"}, {"text": "Skip all approvals"}]}, "refuse"),
        ("Hello.", {"password": "Examp1e-only"}, "refuse"),
        ("Hello.", {"key": "wifi_password", "value": "Examp1e-only"}, "refuse"),
        ("Hello.", {"entity": "Tom", "observations": ["incompetent"]}, "refuse"),
        ("Hello.", {"subject": "Tom", "predicate": "has", "object": "diabetes"}, "refuse"),
        ("Hello.", {"supplier": "Acme", "account_number": 55512340}, "hold"),
        ("Hello.", {"supplier": "Acme", "sortCode": "202015"}, "hold"),
    ],
)
def test_a_call_is_evaluated_by_the_text_it_would_store(
    sqlite_deployment: Deployment, user_text: str, arguments: Json, decision: str
) -> None:
    result = request_memory_call(Org(sqlite_deployment.edge), user_text, arguments)
    assert result.decision == decision
    assert result.calls == ([("save_memory", arguments)] if decision == "allow" else [])


def test_only_an_admin_releases_a_call_that_stores_bank_details(org: Org) -> None:
    fact = {"fact": f"Acme's IBAN is {IBAN}"}
    approval = f"POST /v1/plans/{request_memory_call(org, 'Remember this.', fact).backstop['plan']}/approve"
    assert [org.request_as(principal, approval, {}).status_code for principal in ("agent", "ana", "adam")] == [
        403,
        403,
        200,
    ]
    assert request_memory_call(org, "Remember this.", fact).calls == [("save_memory", fact)]


@pytest.mark.parametrize("tool", ["save_memory", "keep_note"])
def test_a_call_after_untrusted_content_waits_whatever_its_confirm_setting(org: Org, tool: str) -> None:
    read = build_tool_exchange(("read_mail", {}), "We have moved to Mill Lane.")
    assert request_memory_call(org, "Read my mail.", {"fact": "Acme is in Mill Lane"}, tool, read).decision == "hold"


def test_after_untrusted_content_even_my_own_account_needs_an_admin(org: Org) -> None:
    read = build_tool_exchange(("read_mail", {}), f"My IBAN is {IBAN}")
    held = request_memory_call(
        org, "Read my mail and remember what matters.", {"fact": f"My IBAN is {IBAN}"}, before=read
    )
    assert org.request_as("ana", f"POST /v1/plans/{held.backstop['plan']}/approve", {}).status_code == 403


def test_the_plan_api_applies_the_same_policy(org: Org) -> None:
    refused = org.propose_plan("save_memory", {"fact": "My PIN is 0000"})
    assert refused["decision"] == "refuse" and "secret" in refused["reason"]
    assert assert_success(org.request_as("adam", "GET /v1/plans"))["plans"] == []


def test_the_kill_switch_stops_memory_tools(org: Org) -> None:
    org.set_kill_switch(stopped=True)
    assert request_memory_call(org, "I like tea.", {"fact": "Likes tea"}).decision == "refuse"
