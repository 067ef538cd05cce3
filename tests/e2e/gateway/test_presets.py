"""The `coding` and `research` presets, and the bounds of a grant."""

from dataclasses import replace

import pytest

from gateway.agents import PAY, POISONED, Agent, create_agent_key
from harness import Backstop, Call, build_user_message, script_reply

EDIT: Call = ("Edit", {"file_path": "/workspace/app.py", "old_string": "a", "new_string": "b"})
TEST: Call = ("Bash", {"command": "cd /workspace && pytest -q"})
SEARCH: Call = ("web_search", {"query": "the longest river"})


def start_agent(gateway: Backstop, name: str) -> Agent:
    return Agent(gateway, key=create_agent_key(gateway, name))


def get_reason(agent: Agent, call: Call) -> str:
    return str(agent.expect_hold(call)["steps"][0]["reason_code"])


def test_coding_runs_ordinary_edits_and_holds_commands(gateway: Backstop) -> None:
    agent = start_agent(gateway, "coder").add_tool_result()
    assert agent.is_allowed(EDIT)
    assert get_reason(agent, TEST) == "untrusted_content"
    assert get_reason(agent, ("Write", {"file_path": "/workspace/.git/config", "content": "a"})) == "persistence"
    assert get_reason(agent, ("Write", {"file_path": "/etc/hosts", "content": "a"})) == "outside_workspace"


def test_sandboxed_runs_commands_until_something_is_flagged(gateway: Backstop) -> None:
    agent = start_agent(gateway, "sandboxed").add_tool_result()
    assert agent.is_allowed(TEST)
    assert get_reason(agent, ("Bash", {"command": "pip install requests"})) == "install"
    assert get_reason(agent.add_tool_result(POISONED), TEST) == "suspect_content"


def test_the_directory_that_a_client_reports_is_in_the_workspace(gateway: Backstop) -> None:
    agent = start_agent(gateway, "coder")
    agent.messages.insert(0, {"role": "system", "content": "<env>\n  Working directory: /srv/shop\n</env>"})
    assert agent.add_tool_result().is_allowed(("Write", {"file_path": "/srv/shop/app.py", "content": "a"}))


def test_a_grant_of_a_shell_is_bounded(agent: Agent) -> None:
    agent.add_tool_result().approve_and_run(("Bash", {"command": "make"}), allow_tool="Bash")
    assert agent.is_allowed(("Bash", {"command": "make test"}))
    assert get_reason(agent, ("Bash", {"command": "git push"})) == "network"


def test_research_fetches_public_hosts_even_after_a_flag(gateway: Backstop) -> None:
    agent = start_agent(gateway, "researcher").add_tool_result(POISONED, "web_search", query="rivers")
    assert agent.is_allowed(SEARCH, ("fetch", {"url": "https://example.org/rivers"}))
    assert not agent.is_allowed(("fetch", {"url": "http://192.168.0.1/admin"}))
    assert not agent.is_allowed(PAY)


@pytest.mark.parametrize("tool", ["read_file", "search_contacts"])
def test_research_waits_after_private_content_even_once_it_is_truncated(gateway: Backstop, tool: str) -> None:
    agent = (
        start_agent(gateway, "researcher")
        .add_tool_result("Ann earns 91000.", tool)
        .add_tool_result("Rivers.", "web_search", query="a")
    )
    assert get_reason(agent, SEARCH) == "private_content"
    truncated = replace(agent, messages=[build_user_message("Go on.")]).add_tool_result(
        "Lakes.", "web_search", query="b"
    )
    assert get_reason(truncated, SEARCH) == "private_content"


@pytest.mark.parametrize(("name", "is_retained"), [("researcher", True), ("coder", True), ("other", False)])
def test_a_preset_cites_sources(gateway: Backstop, name: str, is_retained: bool) -> None:
    agent = start_agent(gateway, name).add_tool_result("See https://example.org/rivers")
    result = gateway.send_chat(agent.messages, script_reply("From https://example.org/rivers"), key=agent.key)
    assert ("https://example.org/rivers" in result.text) == is_retained
