"""Sign-in with a key, and session security."""

from contextlib import closing

import pytest

from console.console_client import ConsoleClient, OpenConsole, Page
from console.organisation import ConsoleOrg
from harness import ADMIN_KEY, Backstop, Fleet, Model
from servers import wait_until

SECTIONS = ["", "/waiting", "/overview", "/audit", "/schedules", "/memories", "/access", "/playground"]


def test_a_notices_link_redirects_through_sign_in_to_the_plan(org: ConsoleOrg, open_console: OpenConsole) -> None:
    held = org.hold_invoice_calls()
    console = open_console("")
    assert org.edge.url + held.plan_path in held.first_result.text
    form = Page(console.get(held.plan_path, follow_redirects=True))
    assert held.plan_path in form.get_attribute_values("value", "input") and "update_supplier" not in form.text
    assert console.sign_in(ADMIN_KEY, held.plan_path).headers["Location"] == held.plan_path
    assert "update_supplier" in console.get_page(held.plan_path).text


def test_nothing_is_shown_or_done_without_a_session(org: ConsoleOrg, open_console: OpenConsole) -> None:
    held = org.hold_email_reply()
    console = open_console("")
    responses = [console.get(f"/console{section}") for section in SECTIONS]
    responses.append(console.post(held.plan_path, data={"decision": "approve"}))
    responses.append(console.get("/console", headers={"Cookie": "backstop_session=made-up"}))
    assert {result.headers["Location"].split("?")[0] for result in responses} == {"/console/sign-in"}
    assert held.get_state() == "waiting"


def test_only_a_persons_key_with_full_scope_signs_in(org: ConsoleOrg, open_console: OpenConsole) -> None:
    scoped = org.edge.request_as_admin("POST", "/v1/keys", {"org": org.name, "person": "olga", "scopes": ["audit"]})
    console = open_console("")
    for key in ("", "bsk_unknown", org.get_key("clerk"), scoped["secret"]):
        assert console.sign_in(key).status_code == 401
    assert not console.is_signed_in()


@pytest.mark.parametrize("external_url", ["https://other.example/console", "//other.example", "/console\r\nA: b"])
def test_signing_in_never_redirects_off_site(open_console: OpenConsole, external_url: str) -> None:
    assert open_console("").sign_in(ADMIN_KEY, external_url).headers["Location"] == "/console"


def test_the_cookie_is_http_only_and_does_not_authorize_the_api(open_console: OpenConsole) -> None:
    console = open_console("")
    cookie = console.sign_in(ADMIN_KEY).headers["Set-Cookie"]
    assert {"HttpOnly", "SameSite=Lax", "Path=/console"} <= set(cookie.split("; ")) and ADMIN_KEY not in cookie
    assert console.get("/v1/plans", headers={"Cookie": cookie.split(";")[0]}).status_code == 401


def test_a_session_serves_on_another_replica_and_is_secure_behind_https(
    model: Model, open_console: OpenConsole
) -> None:
    config = 'server.public_url = "https://backstop.example.com"'
    with Backstop(model, config) as other, closing(ConsoleClient(other)) as console:
        assert "Secure" in console.sign_in(ADMIN_KEY).headers["Set-Cookie"].split("; ")
        console.cookies = open_console("staff").cookies
        assert console.is_signed_in()


def test_a_fleet_serves_every_page(fleet: Fleet) -> None:
    with closing(ConsoleClient(fleet.edge, ADMIN_KEY)) as console:
        assert {console.get(f"/console{section}").status_code for section in SECTIONS} == {200}


def test_signing_out_or_losing_the_key_ends_a_session(org: ConsoleOrg, open_console: OpenConsole) -> None:
    ana = open_console("ana")
    ben = open_console("ben")
    ana.post("/console/sign-out")
    assert (ana.is_signed_in(), ben.is_signed_in()) == (False, True)
    open_console("olga").submit_form("/console/access", org=org.name, change="member", person="ben")
    wait_until(lambda: not ben.is_signed_in())


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Origin": "https://other.example"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://127.0.0.1:1"},
    ],
)
def test_a_form_from_another_origin_is_refused(
    org: ConsoleOrg, open_console: OpenConsole, headers: dict[str, str]
) -> None:
    held = org.hold_email_reply()
    olga = open_console("olga")
    refused = olga.post(held.plan_path, data={"decision": "approve"}, headers=headers)
    assert (refused.status_code, refused.headers["Connection"]) == (403, "close")
    assert olga.post("/console/sign-in", data={"key": ADMIN_KEY}, headers=headers).status_code == 403
    assert held.get_state() == "waiting"


def test_no_page_can_be_framed_or_cached_or_loads_external_resources(open_console: OpenConsole) -> None:
    olga = open_console("olga")
    for section in [*SECTIONS, "/sign-in", "/plans/unknown"]:
        response = olga.get(f"/console{section}")
        policy = dict(rule.split(" ", 1) for rule in response.headers["Content-Security-Policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert (response.headers["X-Frame-Options"], response.headers["Cache-Control"]) == ("DENY", "no-store")
        for asset in Page(response).get_attribute_values("src") + Page(response).get_attribute_values("href", "link"):
            assert asset.startswith("/console/") and olga.get(asset).status_code == 200


def test_the_language_follows_the_browser_until_one_is_chosen(open_console: OpenConsole) -> None:
    ana = open_console("ana")
    ana.headers["Accept-Language"] = "de, es-ES;q=0.8, en;q=0.5"
    assert ana.get_page("/console").get_attribute_values("lang", "html") == ["es"]
    assert "No plan is waiting." in ana.submit_form("/console/language", language="en", next="/console").text
