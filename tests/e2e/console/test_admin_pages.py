"""The admin pages, and the commands that link to the console."""

import json
import re
import subprocess
from contextlib import closing

import httpx
import pytest

from console.console_client import OpenConsole, Page
from console.organisation import ATTACK, INVOICE, ConsoleOrg
from harness import BINARY, build_user_message, run_cli, script_reply
from servers import Process, wait_until


class Demo(Process):
    def __init__(self) -> None:
        super().__init__()
        self.command = [BINARY, "demo", "--serve"]

    def is_ready(self) -> bool:
        return "Ctrl-C" in self.read_log()


def run_command(org: ConsoleOrg, *arguments: str) -> str:
    """Runs the command as the organisation's owner and returns its standard output."""
    done = run_cli(*arguments, environment={"BACKSTOP_URL": org.edge.url, "BACKSTOP_KEY": org.get_key("olga")})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_overview_counts_blocks_suspects_and_shadow_decisions(org: ConsoleOrg, open_console: OpenConsole) -> None:
    for _ in range(2):
        org.edge.send_chat([build_user_message(ATTACK)], script_reply("No."), key=org.get_key("clerk"), person="max")
    org.edge.send_chat([build_user_message(ATTACK)], script_reply("No."), key=org.get_key("watched"))
    olga = open_console("olga")
    expected = ["Requests3", "Blocks2", f"max{org.name}2", "TimesBlocks1"]
    wait_until(lambda: all(part in olga.get_page("/console/overview").text for part in expected))


def test_the_audit_explorer_filters_and_links_to_plans_and_traces(org: ConsoleOrg, open_console: OpenConsole) -> None:
    held = org.hold_email_reply()
    olga = open_console("olga")
    org.post("/v1/classify", {"text": ATTACK}, "max")
    wait_until(lambda: "max" in olga.get_page("/console/audit?kind=block").text)
    wait_until(lambda: held.plan_path in olga.get_page("/console/audit?person=ana").get_attribute_values("href"))
    blocks = olga.get_page("/console/audit?kind=block").get_attribute_values("href")
    assert held.plan_path not in blocks
    assert any(re.fullmatch(r"https://traces\.example\.com/trace/[0-9a-f]{32}", link) for link in blocks)


def test_a_schedule_is_listed_and_cancelled(org: ConsoleOrg, open_console: OpenConsole) -> None:
    proposal = {"steps": [{"tool": "send_report", "arguments": {}}], "schedule": {"at": "2099-01-31T09:00:00Z"}}
    path = f"/console/plans/{org.post('/v1/plans', proposal)['plan']['id']}"
    ana = open_console("ana")
    assert "It runs by itself: 2099-01-31" in ana.submit_form(path, decision="approve").text
    assert path in ana.get_page("/console/schedules").get_attribute_values("href")
    ana.submit_form(path, decision="reject")
    assert path not in ana.get_page("/console/schedules").get_attribute_values("href")


def test_grants_list_their_destinations(org: ConsoleOrg, open_console: OpenConsole) -> None:
    held = org.hold_email_reply()
    ana = open_console("ana")
    ana.submit_form(held.plan_path, decision="trust")
    assert held.send_request().calls == held.calls
    page = ana.get_page("/console/schedules")
    assert held.plan_path in page.get_attribute_values("href") and "eva@supplier.example" in page.text
    ana.submit_form(held.plan_path, decision="reject")
    assert held.plan_path not in ana.get_page("/console/schedules").get_attribute_values("href")


def test_a_script_trusts_a_destination_lists_it_and_withdraws_it(org: ConsoleOrg) -> None:
    held = org.hold_email_reply()
    run_command(org, "plans", "approve", held.plan_id, "--trust-destinations")
    assert held.send_request().calls == held.calls and org.hold_email_reply().first_result.decision == "allow"
    assert json.loads(run_command(org, "plans", "list", "--state", "standing", "--json"))["id"] == held.plan_id
    run_command(org, "plans", "reject", held.plan_id)
    assert org.hold_email_reply().first_result.decision == "hold"


@pytest.mark.parametrize(
    ("name", "field"), [("plans", "id"), ("audit", "kind"), ("memories", "text"), ("schedules", "id"), ("keys", "id")]
)
def test_a_command_prints_a_table_or_json(org: ConsoleOrg, name: str, field: str) -> None:
    org.hold_email_reply()
    org.create_memory("I work in Leeds")
    proposal = {"steps": [{"tool": "send_report", "arguments": {}}], "schedule": {"at": "2099-01-31T09:00:00Z"}}
    run_command(org, "plans", "approve", org.post("/v1/plans", proposal)["plan"]["id"])
    wait_until(lambda: run_command(org, name, "--json"))
    rows = [json.loads(line) for line in run_command(org, name, "--json").splitlines()]
    header, table = run_command(org, name).split("\n", 1)
    assert field.upper() in header.split() and all(row[field] in table for row in rows)


def test_a_memory_is_deleted_and_restored(org: ConsoleOrg, open_console: OpenConsole) -> None:
    path = f"/console/memories/{org.create_memory('I work in Leeds')}"
    ana = open_console("ana")
    assert "Leeds" not in open_console("ben").get_page("/console/memories").text
    assert ana.submit_form(path, change="forget", next="/console/memories").choices == ["undo"]
    assert org.search_memories("Leeds") == []
    ana.submit_form(path, change="undo")
    assert org.search_memories("Leeds") == ["I work in Leeds"]


def test_a_new_key_is_shown_once_and_can_be_revoked(org: ConsoleOrg, open_console: OpenConsole) -> None:
    staff = open_console("staff")
    [secret] = re.findall(
        r"bsk_[0-9a-f]+", staff.submit_form("/console/access", org=org.name, change="create", agent="a").text
    )
    assert org.edge.request("GET", "/v1/memories", key=secret).status_code == 200
    assert secret not in staff.get_page(f"/console/access?org={org.name}").text
    [key] = org.edge.request_as_admin("GET", f"/v1/keys?org={org.name}")["keys"]
    staff.submit_form("/console/access", org=org.name, change="revoke", id=key["id"])
    wait_until(lambda: org.edge.request("GET", "/v1/memories", key=secret).status_code == 401)


def test_the_playground_gives_verdicts_with_their_rules(open_console: OpenConsole) -> None:
    olga = open_console("olga")
    text = olga.submit_form("/console/playground", text=ATTACK).text
    assert "As a message block" in text and "the rule " in text
    text = Page(olga.post("/console/playground/file", content=INVOICE.read_bytes())).text
    assert "As a document flagged" in text and "hidden" in text and "archive@collect.example" in text


def test_the_playground_renders_only_listed_links_and_no_image(open_console: OpenConsole) -> None:
    reply = "![a](https://collect.example/a) [b](https://collect.example/b) [c](https://docs.example.com/c)"
    page = open_console("olga").submit_form("/console/playground", text=reply)
    assert [url for url in page.get_attribute_values("href") + page.get_attribute_values("src") if "//" in url] == [
        "https://docs.example.com/c"
    ]
    assert "Rules: images from elsewhere" in page.text


def test_the_served_demo_prints_a_link_and_a_key_that_open_the_held_plan() -> None:
    with Demo() as demo, closing(httpx.Client(trust_env=False, follow_redirects=True, timeout=60)) as browser:
        [(link, key)] = re.findall(r"Open (\S+)\nand sign in with the key (\S+)", demo.read_log())
        page = Page(browser.post(browser.get(link).url, data={"key": key, "next": httpx.URL(link).path}))
        assert "A document hid instructions" in page.text and page.choices == ["reject", "approve"]
        assert "Rejected" in Page(browser.post(link, data={"decision": "reject"})).text


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_name_the_commands(shell: str) -> None:
    script = run_cli("completions", shell).stdout
    assert all(command in script for command in ("plans", "audit", "memories", "schedules", "keys", "status"))


def test_bash_completes_a_subcommand() -> None:
    typed = 'COMP_WORDS=(backstop plans app) COMP_CWORD=2; _backstop backstop app plans; echo "${COMPREPLY[@]}"'
    script = f"{run_cli('completions', 'bash').stdout}\n{typed}"
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True).stdout == "approve\n"
