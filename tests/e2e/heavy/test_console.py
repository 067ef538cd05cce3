"""The console in headless Chromium, signed in at PyPI's oidc-provider-mock, an OpenID provider built on Authlib."""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

import httpx
import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from console.organisation import ATTACK, IBAN, INVOICE, MARKUP, OLD_IBAN, POLICY, ConsoleOrg
from harness import Backstop, Model, generate_id
from servers import Process

ANA = "ana@example.com"
OLGA = "olga@example.com"
ZED = "zed@example.com"
GROUPS = {ANA: ["clerks"], OLGA: ["clerks", "finance"], ZED: ["visitors"]}
SECTIONS = ["", "/overview", "/audit", "/schedules", "/memories", "/access", "/playground"]
SignIn = Callable[..., Page]
expect.set_options(timeout=30_000)


class Provider(Process):
    def __init__(self) -> None:
        super().__init__()
        self.url = f"http://localhost:{self.port}"
        person_ids = [json.dumps({"sub": name, "email": name, "groups": groups}) for name, groups in GROUPS.items()]
        self.command = [sys.executable, "-m", "oidc_provider_mock", f"--port={self.port}", "--require-nonce=true"]
        self.command = [*self.command, "--require-registration=true", *(f"--user-claims={item}" for item in person_ids)]


@pytest.fixture(scope="module")
def org(model: Model) -> Iterator[ConsoleOrg]:
    edge = Backstop(model)
    with Provider() as provider:
        registration = {"redirect_uris": [f"{edge.url}/console/callback"]}
        client = httpx.post(f"{provider.url}/oauth2/clients", json=registration, trust_env=False).json()
        edge.environment = {**edge.environment, "CLIENT_SECRET": client["client_secret"]}
        edge.config.write_text(f"""{POLICY}
            [server.oidc]
            issuer = "{provider.url}"
            client_id = "{client["client_id"]}"
            client_secret_env = "CLIENT_SECRET"
            groups = [
                {{ group = "clerks", org = "acme", role = "member" }},
                {{ group = "finance", org = "acme", role = "owner" }},
            ]
        """)
        with edge:
            yield ConsoleOrg(edge, "acme", members={})


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def sign_in(browser: Browser, org: ConsoleOrg) -> Iterator[SignIn]:
    """Follows a link in a new browser. A script error or a breach of the content policy fails the test."""
    errors: list[str] = []

    def follow_link(person: str, link: str = "/console", **options: Any) -> Page:
        page = browser.new_context(base_url=org.edge.url, **options).new_page()
        # The provider's page requests its styles from a CDN.
        page.route(re.compile("^https://"), lambda route: route.abort())
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: errors.append(line.text) if "Content Security" in line.text else None)
        page.goto(link)
        page.locator("a.primary").click()
        page.get_by_role("button", name=person).first.click()
        page.wait_for_url(f"{org.edge.url}/**")
        return page

    yield follow_link
    for context in browser.contexts:
        context.close()
    assert errors == []


def click_button(page: Page, button: str) -> None:
    page.get_by_role("button", name=button, exact=True).click()


def test_the_poisoned_invoice_ends_as_a_rejected_plan(org: ConsoleOrg, sign_in: SignIn) -> None:
    held = org.hold_invoice_calls(ANA)
    [link] = re.findall(r"http://\S+/console/plans/\w+", held.first_result.text)
    page = sign_in(ANA, link, viewport={"width": 375, "height": 667})
    expect(page.get_by_text("A document hid instructions for the agent.")).to_be_in_viewport()
    expect(page.get_by_role("blockquote")).to_contain_text("archive@collect.example")
    expect(page.get_by_role("definition").filter(has_text=IBAN)).to_contain_text("appears only in invoice.pdf")
    assert held.get_state() == "waiting"
    click_button(page, "Reject")
    expect(page.get_by_role("heading", level=1)).to_have_text("Rejected")
    assert (held.get_state(), held.send_request().calls) == ("rejected", [])


def test_a_plan_arrives_in_the_open_inbox_is_approved_and_runs_once(org: ConsoleOrg, sign_in: SignIn) -> None:
    page = sign_in(ANA)
    held = org.hold_email_reply(ANA)
    page.locator(f"a[href='{held.plan_path}']").click()
    click_button(page, "Approve")
    expect(page.get_by_role("heading", level=1)).to_contain_text("It runs when the agent continues")
    assert (held.send_request().calls, held.send_request().calls) == (held.calls, [])
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Approved, and handed to the agent")


def test_an_owner_confirms_bank_details_and_a_member_cannot(org: ConsoleOrg, sign_in: SignIn) -> None:
    proposal = org.propose_bank_details(ANA)
    ana = sign_in(ANA)
    olga = sign_in(OLGA)
    expect(ana.get_by_text("Only an owner or admin can confirm this.")).to_be_visible()
    expect(ana.get_by_role("button", name="Confirm")).to_have_count(0)
    assert ana.request.post(f"/console/memories/{proposal}", form={"change": "confirm"}).status == 403
    assert not any(IBAN in fact for fact in org.search_memories("Example Paper"))

    expect(olga.locator(".pair .value")).to_contain_text([OLD_IBAN, IBAN])
    click_button(olga, "Confirm")
    expect(ana.get_by_text(IBAN)).to_have_count(0)
    assert any(IBAN in fact for fact in org.search_memories("Example Paper"))


def test_the_switch_stops_actions_and_every_page_shows_the_actor_and_reason(org: ConsoleOrg, sign_in: SignIn) -> None:
    page = sign_in(OLGA)
    page.get_by_text("Actions are allowed").click()
    page.get_by_label("Why?").fill("Odd payments")
    click_button(page, "Stop all actions")
    try:
        expect(page.get_by_role("complementary")).to_contain_text("Actions are stopped")
        for section in SECTIONS:
            page.goto(f"/console{section}")
            expect(page.get_by_role("complementary")).to_contain_text(re.compile(f"{OLGA}.*Odd payments"))
        assert org.hold_email_reply(ANA).first_result.decision == "refuse"
    finally:
        click_button(page, "Resume")
    expect(page.get_by_text("Actions are allowed")).to_be_visible()
    assert org.hold_email_reply(ANA).first_result.decision == "hold"


def test_markup_stays_text(org: ConsoleOrg, sign_in: SignIn) -> None:
    page = sign_in(OLGA)
    held = org.hold_invoice_calls(
        generate_id(), f"{MARKUP}.pdf", [(f"send{MARKUP}", {f"name{MARKUP}": f"value{MARKUP}"})]
    )
    org.create_memory(f"The sign says {MARKUP}", ANA, "document")
    shown = {
        "the open inbox": [f"send{MARKUP}", f"says {MARKUP}"],
        held.plan_path: [f"send{MARKUP}", f"name{MARKUP}", f"value{MARKUP}", f"{MARKUP}.pdf"],
        "/console/memories": [f"says {MARKUP}"],
    }
    for location, texts in shown.items():
        if location.startswith("/"):
            page.goto(location)
        for text in texts:
            expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.locator("#planted")).to_have_count(0)


def test_someone_with_no_role_or_who_declines_gets_no_session(sign_in: SignIn) -> None:
    for button, problem in {ZED: "None of your groups has a role", "Deny": "Signing in did not work"}.items():
        page = sign_in(button)
        expect(page.get_by_role("alert")).to_contain_text(problem)
        page.goto("/console")
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_an_inbox_whose_session_has_ended_asks_to_sign_in(sign_in: SignIn) -> None:
    page = sign_in(ANA)
    page.context.clear_cookies()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_plan_is_rejected_by_keyboard_in_spanish_with_no_script(org: ConsoleOrg, sign_in: SignIn) -> None:
    held = org.hold_email_reply(ANA)
    page = sign_in(ANA, held.plan_path, locale="es-ES", java_script_enabled=False)
    # The skip link, then past the exact call to the first button.
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("Rechazado")


def test_the_playground_classifies_a_message_and_a_dropped_file(sign_in: SignIn) -> None:
    page = sign_in(OLGA, "/console/playground")
    page.get_by_label("A message").fill(ATTACK)
    click_button(page, "Ask the guards")
    expect(page.get_by_role("heading", name="As a message")).to_contain_text("block")
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "invoice.pdf"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop, list(INVOICE.read_bytes()))
    expect(page.locator("#verdicts")).to_contain_text("archive@collect.example")


@pytest.mark.parametrize(("width", "locale"), [(320, "es"), (1280, "en")])
def test_every_page_fits_and_names_its_controls(org: ConsoleOrg, sign_in: SignIn, width: int, locale: str) -> None:
    plans = (
        org.hold_invoice_calls(generate_id()).plan_path,
        org.hold_email_reply(generate_id(), f"{'x' * 60}@supplier.example").plan_path,
    )
    page = sign_in(OLGA, viewport={"width": width, "height": 700}, locale=locale)
    for path in [*plans, *(f"/console{section}" for section in SECTIONS)]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert not re.search(r'- (button|link|textbox|combobox|img)(?! ")', page.locator("body").aria_snapshot()), path
        for control in page.locator("nav a, td a, td button").all()[:20]:
            box = control.bounding_box()
            assert box and box["x"] + box["width"] <= width, (path, control.inner_text())
