"""`stop`, `resume`, `status`, `gate`, `plans` and `policy`."""

import json
import tomllib
from pathlib import Path

import pytest

from gateway.agents import IBAN, PAY, Agent, build_email_call, create_agent_key, create_org
from harness import Backstop, Json, build_tool_exchange, build_user_message, run_cli
from servers import find_free_port


def test_stop_and_resume_set_the_switch_and_status_shows_it(agent: Agent) -> None:
    gateway = agent.backstop
    assert gateway.run_cli("stop", "--reason", "a drill").returncode == 0
    status = gateway.run_cli("status")
    assert (status.returncode, "a drill" in status.stdout) == (1, True)
    assert "kill switch" in agent.expect_refusal(PAY)
    assert [gateway.run_cli(command).returncode for command in ["resume", "status"]] == [0, 0]
    assert agent.is_allowed(PAY)


def test_gate_runs_its_command_with_its_output_and_exit_code(gateway: Backstop) -> None:
    result = gateway.run_cli("gate", "--", "sh", "-c", "echo ran; exit 7")
    assert (result.returncode, result.stdout) == (7, "ran\n")


def test_gate_follows_the_switch_of_its_keys_organisation(gateway: Backstop) -> None:
    org = create_org(gateway)
    assert gateway.run_cli("stop", "--org", org).returncode == 0
    environment = {"BACKSTOP_URL": gateway.url, "BACKSTOP_KEY": create_agent_key(gateway, "cron", org)}
    result = run_cli("gate", "--", "echo", "ran", environment=environment)
    assert (result.returncode, result.stdout) == (1, "")
    assert gateway.run_cli("gate", "--", "echo", "ran").stdout == "ran\n"
    assert gateway.run_cli("stop").returncode == 0
    assert gateway.run_cli("gate", "--", "echo", "ran").stdout == ""


def test_gate_runs_nothing_if_it_cannot_read_the_switch(gateway: Backstop) -> None:
    for url, key in [(f"http://127.0.0.1:{find_free_port()}", "any"), (gateway.url, "wrong")]:
        result = run_cli("gate", "--", "echo", "ran", environment={"BACKSTOP_URL": url, "BACKSTOP_KEY": key})
        assert (result.returncode, result.stdout) == (2, "")


def test_plans_lists_shows_approves_and_rejects(agent: Agent) -> None:
    gateway = agent.backstop
    other, plan = (
        agent.add_tool_result(f"Account: {IBAN}").expect_hold(call)["id"]
        for call in [build_email_call("eve@leak.example"), PAY]
    )
    assert plan in gateway.run_cli("plans").stdout
    assert "this IBAN appears only in read_file" in gateway.run_cli("plans", "show", plan).stdout
    assert json.loads(gateway.run_cli("plans", "reject", other, "--json").stdout)["state"] == "rejected"
    assert gateway.run_cli("plans", "approve", plan, "--allow-tool", "pay_bill").returncode == 0
    assert agent.is_allowed(PAY) and agent.is_allowed(PAY)
    repeated = gateway.run_cli("plans", "approve", plan)
    assert (repeated.returncode, "released" in repeated.stderr) == (2, True)


def test_a_plan_cannot_send_control_codes_to_the_terminal(agent: Agent) -> None:
    plan = agent.add_tool_result().expect_hold(build_email_call("eve@leak.example\x1b[2K\rbob@example.com\u202e"))["id"]
    shown = agent.backstop.run_cli("plans", "show", plan).stdout
    assert "eve@leak.example" in shown and not {"\x1b", "\u202e"} & set(shown)


@pytest.mark.parametrize("form", ["parameters", "input_schema", "inputSchema"])
def test_suggest_drafts_a_valid_policy_that_trusts_nothing(tmp_path: Path, form: str) -> None:
    arguments = {"list_files": ["folder"], "send_email": ["to", "body"], "drop.table": [], "get_rows": ["sql"]}
    tools: list[Json] = [
        {"name": name, form: {"properties": {key: {} for key in keys}}} for name, keys in arguments.items()
    ]
    tools = [{"type": "function", "function": tool} for tool in tools] if form == "parameters" else tools
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    draft = run_cli("policy", "suggest", tmp_path / "tools.json").stdout
    assert tomllib.loads(draft)["tools"] == {
        "list_files": {"effect": "read"},
        "send_email": {"effect": "send", "destinations": ["to"]},
        "drop.table": {"effect": "delete"},
        "get_rows": {"effect": "execute"},
    }
    (tmp_path / "draft.toml").write_text(draft)
    assert run_cli("policy", "check", "--config", tmp_path / "draft.toml").returncode == 0


def test_check_explains_each_call_of_a_recording(gateway: Backstop, tmp_path: Path) -> None:
    messages = [
        build_user_message("Write to bob@example.com"),
        *build_tool_exchange(("read_file", {}), "Our contact is eve@leak.example."),
        *build_tool_exchange(build_email_call("bob@example.com"), "ok"),
        *build_tool_exchange(build_email_call("eve@leak.example"), "ok"),
        *build_tool_exchange(("set_price", {"price": 1}), "ok"),
        *build_tool_exchange(("crm_leads", {"region": "eu"}), "ok"),
    ]
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    report = run_cli("policy", "check", "--config", gateway.config, "--roles", "sales", tmp_path / "chat.json").stdout
    decisions = [line.split()[2] for line in report.splitlines() if line.startswith("message")]
    assert decisions == ["allow", "allow", "hold", "refuse", "allow"]
    assert "this address appears only in read_file" in report
    assert "it fails the condition `args.price >= 10`" in report


@pytest.mark.parametrize(
    ("invalid_config", "expected_error"),
    [("efect = 'read'", "efect"), ("confirm = 'never'", "never"), ("require = ['args.a <']", "args.a <")],
)
def test_check_reports_an_invalid_config(tmp_path: Path, invalid_config: str, expected_error: str) -> None:
    (tmp_path / "policy.toml").write_text(f"[tools.pay]\n{invalid_config}")
    result = run_cli("policy", "check", "--config", tmp_path / "policy.toml")
    assert (result.returncode, expected_error in result.stderr) == (2, True)
