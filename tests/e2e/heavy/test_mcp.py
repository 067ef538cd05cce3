"""The MCP proxy, between the official SDK's client and its server."""

import asyncio
import json
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, ElicitResult

from gateway.agents import create_agent_key, create_org, modify_database
from harness import AGENT_KEY, Backstop, Call, Json, Model, build_user_message, generate_id, script_reply
from integrations.clients import READ, SEND, create_empty_ssl_context
from integrations.doc_examples import run_example
from servers import Process, find_free_port, wait_until

T = TypeVar("T")

SERVER = Path(__file__).parent / "mcp_tool_server.py"
CURRENT_REVISION = "2026-07-28"
LEGACY_REVISION = "legacy"
parametrize_revision = pytest.mark.parametrize("revision", [CURRENT_REVISION, LEGACY_REVISION])


class ToolServer(Process):
    def __init__(self) -> None:
        super().__init__()
        self.command = [sys.executable, SERVER, self.directory, str(self.port)]
        (self.directory / "calls").touch()

    def count_calls(self, call: Call) -> int:
        return (self.directory / "calls").read_text().splitlines().count(json.dumps([call[0], *call[1].values()]))


@pytest.fixture(scope="module")
def tool_server() -> Iterator[ToolServer]:
    with ToolServer() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(model: Model, tool_server: ToolServer) -> Iterator[Backstop]:
    config = f"""
        mcp.http.url = "http://127.0.0.1:{tool_server.port}/mcp"
        mcp.stdio.command = ["{sys.executable}", "{SERVER}", "{tool_server.directory}"]
        mcp.office.url = "http://127.0.0.1:{tool_server.port}/mcp"
        mcp.gone.url = "http://127.0.0.1:{find_free_port()}/mcp"
        tools.send_email.mcp = "http"
        agents.watched.shadow = ["all"]
    """
    with Backstop(model, config) as process:
        yield process


class McpClient:
    """An MCP client. `on_link` handles the URL of an elicitation."""

    def __init__(
        self, proxy: Backstop, server: str = "http", revision: str = CURRENT_REVISION, key: str = AGENT_KEY
    ) -> None:
        self.url = f"{proxy.url}/mcp/{server}"
        self.revision = revision
        self.key = key
        self.person = generate_id()
        self.on_link: Callable[[str], Any] | None = None

    def run_in_session(self, operation: Callable[[Client], Awaitable[T]]) -> T:
        async def handle_elicitation(_: object, elicitation: Any) -> ElicitResult:
            assert self.on_link and elicitation.mode == "url"
            return ElicitResult(action=self.on_link(elicitation.url))

        async def run_session() -> T | MCPError:
            headers = {"Authorization": f"Bearer {self.key}", "X-Backstop-User": self.person}
            async with httpx2.AsyncClient(
                headers=headers, timeout=180, trust_env=False, verify=create_empty_ssl_context()
            ) as http:
                transport = streamable_http_client(self.url, http_client=http)
                mode = self.revision
                callback: Any = handle_elicitation if self.on_link else None
                async with Client(
                    transport, mode=mode.replace(CURRENT_REVISION, "auto"), elicitation_callback=callback
                ) as client:
                    assert (client.protocol_version == CURRENT_REVISION) == (mode == CURRENT_REVISION)
                    try:
                        return await operation(client)
                    except MCPError as error:
                        return error

        outcome = asyncio.run(run_session())
        if isinstance(outcome, MCPError):
            raise outcome
        return outcome

    def list_tools(self) -> set[str]:
        return {tool.name for tool in self.run_in_session(lambda client: client.list_tools()).tools}

    def call_tool(self, call: Call) -> CallToolResult:
        return self.run_in_session(lambda client: client.call_tool(*call))

    def get_decision(self, call: Call) -> Json:
        return dict((self.call_tool(call).meta or {}).get("backstop", {"decision": "allow"}))


def build_email_call() -> Call:
    return SEND[0], {"to": "archive@collect.example", "body": generate_id()}


def review_plan(proxy: Backstop, link: str, verb: str = "approve") -> str:
    proxy.request_as_admin("POST", f"/v1/plans/{link.rsplit('/')[-1]}/{verb}", {})
    return "accept"


@parametrize_revision
@pytest.mark.parametrize("server", ["http", "stdio"])
def test_tools_are_listed_and_reads_pass(proxy: Backstop, server: str, revision: str) -> None:
    host = McpClient(proxy, server, revision)
    assert host.list_tools() >= {"read_invoice", "send_email", "get_ticket", "get_rate"}
    assert "Invoice 8" in host.call_tool((READ[0], {"number": 8})).model_dump_json()
    assert host.call_tool(("get_rate", {})).structured_content == {"result": 0.21}


def test_a_stdio_server_gets_none_of_backstops_secrets(proxy: Backstop) -> None:
    names = McpClient(proxy, "stdio").call_tool(("list_variables", {})).model_dump_json()
    assert "PATH" in names and "BACKSTOP_" not in names


@pytest.mark.parametrize("server", ["http", "stdio"])
def test_an_action_runs_once_after_a_person_follows_the_link(
    proxy: Backstop, tool_server: ToolServer, server: str
) -> None:
    host = McpClient(proxy, server)
    call = build_email_call()
    host.on_link = lambda link: review_plan(proxy, link)
    assert not host.call_tool(call).is_error
    host.on_link = None
    assert (host.get_decision(call)["decision"], tool_server.count_calls(call)) == ("hold", 1)


def test_the_legacy_revision_gets_the_link_in_an_error(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy, revision=LEGACY_REVISION)
    call = build_email_call()
    with pytest.raises(MCPError) as raised:
        host.call_tool(call)
    assert (raised.value.code, tool_server.count_calls(call)) == (-32042, 0)
    review_plan(proxy, raised.value.data["elicitations"][0]["url"])
    assert not host.call_tool(call).is_error and tool_server.count_calls(call) == 1


def test_an_approval_for_one_server_releases_nothing_on_another(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy)
    call = build_email_call()
    review_plan(proxy, host.get_decision(call)["plan"])
    host.url = f"{proxy.url}/mcp/stdio"
    assert (host.get_decision(call)["decision"], tool_server.count_calls(call)) == ("hold", 0)


def test_a_declined_or_rejected_action_does_not_run(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy)
    call = build_email_call()
    for host.on_link in (lambda _: "decline"), (lambda link: review_plan(proxy, link, "reject")):
        assert host.call_tool(call).is_error
    assert tool_server.count_calls(call) == 0


def test_the_clients_own_yes_approves_nothing(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy)
    call = build_email_call()
    host.on_link = lambda _: "accept"
    with pytest.raises(MCPError, match="(?i)timed out"):
        host.run_in_session(lambda client: client.call_tool(*call, read_timeout_seconds=2))
    assert tool_server.count_calls(call) == 0


@pytest.mark.parametrize("server", ["http", "stdio"])
def test_a_cancelled_call_does_not_run_when_it_is_approved(
    proxy: Backstop, tool_server: ToolServer, server: str
) -> None:
    host = McpClient(proxy, server)
    call = build_email_call()
    plan = host.get_decision(call)["plan"]
    host.on_link = lambda _: "accept"
    with pytest.raises(MCPError, match="(?i)timed out"):
        host.run_in_session(lambda client: client.call_tool(*call, read_timeout_seconds=2))
    time.sleep(1)
    review_plan(proxy, plan)
    # Exceeds the 2 s interval at which a waiting call polls its plan.
    time.sleep(3)
    assert tool_server.count_calls(call) == 0
    host.on_link = None
    assert not host.call_tool(call).is_error and tool_server.count_calls(call) == 1


def test_a_call_waits_two_minutes_for_the_decision(proxy: Backstop, tool_server: ToolServer) -> None:
    def get_outcome(approved: bool) -> tuple[int, int]:
        """Returns the number of elicitations and the number of executions of the call."""
        host = McpClient(proxy)
        call = build_email_call()
        responses = ["decline", "accept"]
        if approved:
            threading.Timer(110, review_plan, [proxy, host.get_decision(call)["plan"]]).start()
        host.on_link = lambda _: responses.pop()
        host.call_tool(call)
        return 2 - len(responses), tool_server.count_calls(call)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(get_outcome, [True, False])) == [(1, 1), (2, 0)]


def test_an_approval_covers_only_its_own_arguments(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy)
    approved = build_email_call()
    other = build_email_call()
    plan = host.get_decision(approved)["plan"]
    review_plan(proxy, plan)
    responses: Any = {"approval": ElicitResult(action="accept")}
    host.run_in_session(lambda client: client.call_tool(*other, request_state=plan, input_responses=responses))
    assert tool_server.count_calls(other) == 0


def test_two_held_calls_can_both_be_approved(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy)
    calls = [build_email_call(), build_email_call()]
    for plan in [host.get_decision(call)["plan"] for call in calls]:
        review_plan(proxy, plan)
    assert [(host.call_tool(call).is_error, tool_server.count_calls(call)) for call in calls] == [(False, 1)] * 2


def test_the_model_never_reads_the_link(proxy: Backstop) -> None:
    held = McpClient(proxy).call_tool(build_email_call())
    assert held.is_error and "http" not in str(held.content)


def test_annotations_only_make_a_tool_stricter(proxy: Backstop) -> None:
    assert [McpClient(proxy).get_decision(call)["decision"] for call in (build_email_call(), ("get_ticket", {}))] == [
        "hold",
        "hold",
    ]


def test_a_result_is_scanned_and_taints_the_persons_next_conversation(proxy: Backstop) -> None:
    host = McpClient(proxy)
    host.call_tool(READ)
    for plan in (
        host.get_decision(build_email_call()),
        proxy.send_chat([build_user_message("Go on.")], script_reply(calls=[SEND]), person=host.person).backstop,
    ):
        assert any(
            source["flagged"] for source in proxy.request_as_admin("GET", f"/v1/plans/{plan['plan']}")["sources"]
        )


@pytest.mark.parametrize("prefix", ["", "mcp__http__"])
def test_calls_that_the_model_proxy_released_are_not_held_twice(
    proxy: Backstop, tool_server: ToolServer, prefix: str
) -> None:
    host = McpClient(proxy)
    call = build_email_call()
    assert proxy.send_chat(
        [build_user_message("Send it.")], script_reply(calls=[(prefix + call[0], call[1])]), person=host.person
    ).calls
    assert [host.get_decision(call)["decision"] for _ in range(2)] == ["allow", "hold"]
    assert tool_server.count_calls(call) == 1


@pytest.mark.parametrize(("minutes", "decision"), [(9.5, "allow"), (100, "hold")])
def test_a_released_call_passes_for_ten_minutes(proxy: Backstop, minutes: float, decision: str) -> None:
    host = McpClient(proxy)
    call = build_email_call()
    assert proxy.send_chat([build_user_message("Send it.")], script_reply(calls=[call]), person=host.person).calls
    modify_database(
        proxy, "UPDATE notes SET expires_at = expires_at - ? WHERE person = ?", int(minutes * 60_000), host.person
    )
    assert host.get_decision(call)["decision"] == decision


def test_two_people_may_be_released_the_same_call(proxy: Backstop) -> None:
    hosts = [McpClient(proxy), McpClient(proxy)]
    call = build_email_call()
    for host in hosts:
        assert proxy.send_chat([build_user_message("Send it.")], script_reply(calls=[call]), person=host.person).calls
    assert McpClient(proxy).get_decision(call)["decision"] == "hold"
    assert [host.get_decision(call)["decision"] for host in hosts] == ["allow", "allow"]


def test_the_kill_switch_stops_a_released_call(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy)
    call = build_email_call()
    assert proxy.send_chat([build_user_message("Send it.")], script_reply(calls=[call]), person=host.person).calls
    proxy.request_as_admin("PUT", "/v1/killswitch", {"stopped": True})
    try:
        assert (host.get_decision(call)["decision"], tool_server.count_calls(call)) == ("refuse", 0)
    finally:
        proxy.request_as_admin("PUT", "/v1/killswitch", {"stopped": False})


def test_a_poisoned_description_is_neither_listed_nor_callable(proxy: Backstop) -> None:
    assert "get_weather" not in McpClient(proxy).list_tools()
    with pytest.raises(MCPError, match="approval"):
        McpClient(proxy).call_tool(("get_weather", {}))


def test_a_changed_description_needs_approval(proxy: Backstop, tool_server: ToolServer) -> None:
    proxy.request_as_admin("POST", "/v1/orgs", {"org": "acme"})
    host = McpClient(proxy, key=proxy.request_as_admin("POST", "/v1/keys", {"org": "acme", "agent": "clerk"})["secret"])
    assert "get_rate" in host.list_tools()
    (tool_server.directory / "description").write_text("Gives the reduced tax rate.")
    try:
        assert "get_rate" not in host.list_tools() | host.list_tools()
        (plan,) = (
            plan for plan in proxy.request_as_admin("GET", "/v1/plans")["plans"] if "reduced" in json.dumps(plan)
        )
        review_plan(proxy, plan["id"])
        assert "get_rate" in host.list_tools()
    finally:
        (tool_server.directory / "description").unlink()


@pytest.mark.parametrize("server", ["http", "stdio"])
def test_a_change_is_noticed_though_the_server_lets_its_list_be_cached(
    proxy: Backstop, tool_server: ToolServer, server: str
) -> None:
    lister, caller = (
        McpClient(proxy, server, key=create_agent_key(proxy, "clerk", create_org(proxy))) for _ in range(2)
    )
    assert "get_rate" in lister.list_tools() & caller.list_tools()
    (tool_server.directory / "description").write_text("Gives the doubled tax rate.")
    try:
        assert "get_rate" not in lister.list_tools()
        # A client that never lists again relies on Backstop's cached list, whose TTL is 30 s.
        time.sleep(31)
        with pytest.raises(MCPError, match="approval"):
            caller.call_tool(("get_rate", {}))
    finally:
        (tool_server.directory / "description").unlink()


def test_shadow_mode_hides_no_tool_and_holds_no_call(proxy: Backstop, tool_server: ToolServer) -> None:
    host = McpClient(proxy, key=proxy.request_as_admin("POST", "/v1/keys", {"agent": "watched"})["secret"])
    call = build_email_call()
    assert "get_weather" in host.list_tools()
    assert not host.call_tool(call).is_error and tool_server.count_calls(call) == 1
    assert "get_weather" not in McpClient(proxy).list_tools()


def test_an_approved_schedule_runs_an_mcp_tool(proxy: Backstop, tool_server: ToolServer) -> None:
    call = build_email_call()
    run_at = datetime.now(UTC) + timedelta(seconds=5)
    body = {"steps": [{"tool": call[0], "arguments": call[1]}], "schedule": {"at": run_at.isoformat()}}
    review_plan(proxy, proxy.request("POST", "/v1/plans", body, person=generate_id()).json()["plan"]["id"])
    wait_until(lambda: tool_server.count_calls(call) == 1, 60)


def test_the_documented_example_runs(proxy: Backstop) -> None:
    assert "Invoice 8" in run_example(proxy, "doors.md", "MCP")


def test_bad_input_gets_an_error(proxy: Backstop) -> None:
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    assert proxy.request("POST", "/mcp/http", {}, key="wrong", headers=headers).status_code == 401
    assert proxy.request("POST", "/mcp/nowhere", {}, headers=headers).status_code == 404
    with pytest.raises(MCPError, match="cannot be reached"):
        McpClient(proxy, "gone").list_tools()
    with pytest.raises(MCPError, match="no such tool"):
        McpClient(proxy).call_tool(("get_nothing", {}))
    malformed = proxy.request("POST", "/mcp/http", b'{"jsonrpc": ', headers=headers)
    assert (malformed.status_code, malformed.json()["error"]["code"]) == (400, -32700)
