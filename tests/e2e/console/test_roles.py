"""Role-based access to the console, with a session or with an OpenID token."""

from pathlib import Path

import pytest

from console.console_client import OpenConsole
from console.issuer import Issuer
from console.organisation import IBAN, OLD_IBAN, ConsoleOrg, assert_success
from harness import Backstop, Json, build_user_message, generate_id


@pytest.fixture(scope="module")
def acme(edge: Backstop) -> ConsoleOrg:
    return ConsoleOrg(edge, "acme", members={})


def test_a_plan_is_for_its_person_and_their_admins(org: ConsoleOrg, open_console: OpenConsole) -> None:
    held = org.hold_email_reply()
    anonymous = open_console("")
    anonymous.sign_in(ConsoleOrg(org.edge).get_key("olga"))
    for unauthorized_client in (open_console("ben"), anonymous):
        assert held.plan_path not in unauthorized_client.get_page("/console").get_attribute_values("href")
        assert (
            unauthorized_client.get(held.plan_path).status_code
            == unauthorized_client.submit_form(held.plan_path, decision="approve").status
            == 404
        )
    assert held.get_state() == "waiting"
    for person in ("ana", "adam", "staff"):
        assert held.plan_path in open_console(person).get_page("/console").get_attribute_values("href")


def test_a_member_has_no_operators_pages(org: ConsoleOrg, open_console: OpenConsole) -> None:
    ana = open_console("ana")
    adam = open_console("adam")
    for path in ("/console/overview", "/console/audit", "/console/access", "/console/playground"):
        assert (ana.get(path).status_code, adam.get(path).status_code) == (403, 200), path
        assert path not in ana.get_page("/console").get_attribute_values("href")
    assert ana.submit_form("/console/access", org=org.name, change="member", person="ana", role="owner").status == 403
    assert adam.submit_form("/console/access", org=org.name, change="member", person="adam", role="owner").status == 403
    assert adam.get("/console/access?org=default").status_code == 403


def test_new_bank_details_are_shown_with_the_old_for_an_owner_to_confirm(
    org: ConsoleOrg, open_console: OpenConsole
) -> None:
    path = f"/console/memories/{org.propose_bank_details()}"
    ana = open_console("ana")
    olga = open_console("olga")
    assert ana.get_page("/console").choices == [] and ana.submit_form(path, change="confirm").status == 403
    assert not any(IBAN in fact for fact in org.search_memories("Example Paper"))
    assert f"{OLD_IBAN}ProposedExample Paper is paid to {IBAN}" in olga.get_page("/console").text
    assert "No proposal is waiting." in olga.submit_form(path, change="confirm").text
    assert any(IBAN in fact for fact in org.search_memories("Example Paper"))


def test_an_admin_stops_only_their_organisation_and_everyone_in_it_sees_why(
    org: ConsoleOrg, open_console: OpenConsole
) -> None:
    held = org.hold_email_reply()
    ana = open_console("ana")
    adam = open_console("adam")
    stop = {"stopped": "true", "reason": "Odd payments", "next": "/console"}
    assert ana.submit_form("/console/switch", org=org.name, **stop).status == 403
    assert adam.submit_form("/console/switch", org="default", **stop).status == 403
    adam.submit_form("/console/switch", org=org.name, **stop)
    for path in ("/console", "/console/memories", held.plan_path):
        text = ana.get_page(path).text
        assert "Actions are stopped. adam" in text and "Odd payments" in text
    assert ana.submit_form(held.plan_path, decision="approve").status == 409
    anonymous = open_console("")
    anonymous.sign_in(ConsoleOrg(org.edge).get_key("olga"))
    assert "Actions are allowed" in anonymous.get_page("/console").text


def test_an_application_decides_with_the_persons_own_token(acme: ConsoleOrg, issuer: Issuer) -> None:
    ana = f"{generate_id()}@example.com"
    held = acme.hold_email_reply(ana)
    path = f"/v1/plans/{held.plan_id}/approve"
    for token in (issuer.issue_token("ben@example.com", "clerks"), issuer.issue_token(ana, "neighbours")):
        assert acme.edge.request("POST", path, {}, key=token, person=ana).status_code == 404
    token = issuer.issue_token(ana, "clerks", aud="shop")
    assert [plan["id"] for plan in assert_success(acme.edge.request("GET", "/v1/plans", key=token))["plans"]] == [
        held.plan_id
    ]
    assert assert_success(acme.edge.request("POST", path, {}, key=token))["decided_by"] == ana
    assert held.send_request().calls == held.calls


def test_the_highest_role_among_the_groups_counts(acme: ConsoleOrg, issuer: Issuer) -> None:
    tokens = [issuer.issue_token("ana@example.com", *groups) for groups in ([], ["clerks"], ["clerks", "finance"])]
    assert [acme.edge.request("GET", "/v1/audit", key=token).status_code for token in tokens] == [403, 403, 200]


@pytest.mark.parametrize(
    "invalid_claims",
    [
        {"exp": 1},
        {"nbf": 2**33},
        {"aud": "another-application"},
        {"iss": "https://id.example.com"},
        {"email_verified": False},
        {"email": ""},
        {"algorithm": "none"},
    ],
    ids=lambda invalid_claims: next(iter(invalid_claims)),
)
def test_an_invalid_token_is_refused(edge: Backstop, issuer: Issuer, invalid_claims: Json) -> None:
    assert (
        edge.request(
            "GET", "/v1/plans", key=issuer.issue_token("ana@example.com", "finance", **invalid_claims)
        ).status_code
        == 401
    )


def test_a_token_with_another_signer_is_refused(edge: Backstop, issuer: Issuer, tmp_path: Path) -> None:
    with Issuer(tmp_path) as other:
        token = other.issue_token("ana@example.com", "finance", iss=issuer.url)
    assert edge.request("GET", "/v1/plans", key=token).status_code == 401


def test_a_persons_token_does_not_call_the_model(edge: Backstop, issuer: Issuer) -> None:
    body = {"model": "any", "messages": [build_user_message("Hello")]}
    token = issuer.issue_token("ana@example.com", "finance")
    assert edge.request("POST", "/v1/chat/completions", body, key=token).status_code == 401
