"""The binary under test opens a data directory that the released binary wrote, and everything in it still works."""

import json
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta

import pytest

from compatibility.data_directory import (
    DATABASE_FILE,
    ENDPOINT_PLACEHOLDER,
    FIXTURE_DIRECTORY,
    SECRET_FILES,
    Installation,
)
from compatibility.differences import find_differences
from gateway.agents import IBAN, PAY, Agent, build_email_call, modify_database, review_plan
from harness import Call, Json, MockResponse, Model, Server, build_user_message, generate_id
from servers import wait_until

MANIFEST: Json = json.loads((FIXTURE_DIRECTORY / "manifest.json").read_text())
KEYS: dict[str, str] = {name: key["secret"] for name, key in MANIFEST["keys"].items()}
#: Times that no signature covers, and that no setting can extend.
SHIFTED_COLUMNS = [
    ("provenance", "expires_at"),
    ("reports", "expires_at"),
    ("refusals", "expires_at"),
    ("plans", "due_at"),
]
#: `next_run` is shifted, and `explanation` is prose that is generated for each response.
IGNORED_FIELDS = {"next_run", "explanation"}
UNKNOWN_IBAN = "GB33BUKB20201555555555"
EMAIL = build_email_call("carol@example.org")


def restore_fixture(model: Model, endpoint_url: str, age: timedelta = timedelta()) -> Installation:
    """Returns an unstarted process on a copy of the fixture, shifted as if it had been written `age` ago."""
    config = (FIXTURE_DIRECTORY / "backstop.toml").read_text().replace(ENDPOINT_PLACEHOLDER, endpoint_url)
    process = Installation(model, config)
    process.data_directory.mkdir(mode=0o700)
    for file_name in [DATABASE_FILE, *SECRET_FILES]:
        shutil.copyfile(FIXTURE_DIRECTORY / file_name, process.data_directory / file_name).chmod(0o600)
    offset_ms = int((time.time() - age.total_seconds()) * 1000) - MANIFEST["written_at"]
    with closing(sqlite3.connect(process.data_directory / DATABASE_FILE)) as database, database:
        for table, column in SHIFTED_COLUMNS:
            database.execute(f"UPDATE {table} SET {column} = {column} + ? WHERE {column} > 0", [offset_ms])
    return process


@pytest.fixture(scope="module")
def tool_server() -> Iterator[Server]:
    with Server(lambda _: MockResponse({"status": "sent"})) as server:
        yield server


@pytest.fixture(scope="module")
def upgraded(model: Model, tool_server: Server) -> Iterator[Installation]:
    """Shared by the tests that write. Each of them changes different records."""
    with restore_fixture(model, tool_server.url) as process:
        yield process


@pytest.fixture(scope="module")
def unmodified(model: Model, tool_server: Server) -> Iterator[Installation]:
    """Shared by the tests that only read."""
    with restore_fixture(model, tool_server.url) as process:
        yield process


def resume_agent(backstop: Installation, name: str, messages: list[Json] | None = None) -> Agent:
    """Continues a conversation of the manifest, with its stored history unless `messages` replaces it."""
    stored = MANIFEST["conversations"][name]
    history = list(stored["messages"]) if messages is None else messages
    return Agent(
        backstop, key=KEYS["clerk"], person=stored["person"], conversation=stored["conversation"], messages=history
    )


def get_call(name: str) -> Call:
    tool, arguments = MANIFEST["conversations"][name]["call"]
    return tool, arguments


def get_plan(backstop: Installation, name: str) -> Json:
    return backstop.request_as_admin("GET", f"/v1/plans/{MANIFEST['conversations'][name]['plan']}")


def list_sources(plan: Json, field: str) -> list[tuple[str, bool]]:
    return [(source["name"], source[field]) for source in plan["sources"]]


def search_memories(backstop: Installation, query: str, person: str = "ana") -> list[str]:
    response = backstop.request_json(KEYS["clerk"], "POST", "/v1/memories/search", {"query": query}, person)
    return [memory["text"] for memory in response["memories"]]


def remove_ignored_fields(value: object) -> object:
    if isinstance(value, dict):
        return {key: remove_ignored_fields(item) for key, item in value.items() if key not in IGNORED_FIELDS}
    return [remove_ignored_fields(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("path", MANIFEST["admin_responses"])
def test_an_organisations_records_are_listed_unchanged(unmodified: Installation, path: str) -> None:
    expected = remove_ignored_fields(MANIFEST["admin_responses"][path])
    assert list(find_differences(expected, unmodified.request_json(KEYS["adam"], "GET", path))) == []


@pytest.mark.parametrize("path", ["/v1/orgs", "/v1/killswitch"])
def test_the_platforms_records_are_listed_unchanged(unmodified: Installation, path: str) -> None:
    assert list(find_differences(MANIFEST["staff_responses"][path], unmodified.request_as_admin("GET", path))) == []


def test_audit_events_are_listed_unchanged(unmodified: Installation) -> None:
    expected = {event["id"]: event for event in MANIFEST["staff_responses"]["/v1/audit"]["events"]}
    actual = {event["id"]: event for event in unmodified.request_as_admin("GET", "/v1/audit")["events"]}
    assert {"hold", "approve", "release", "reject", "stop", "block"} <= {event["kind"] for event in expected.values()}
    assert list(find_differences(expected, actual)) == []


def test_the_secret_files_are_not_replaced(unmodified: Installation) -> None:
    for file_name in SECRET_FILES:
        assert unmodified.read_key(file_name) == (FIXTURE_DIRECTORY / file_name).read_text().strip()


@pytest.mark.parametrize(
    ("key_name", "path", "expected_status"),
    [
        ("clerk", "/v1/plans", 200),
        ("clerk", "/v1/audit", 403),
        ("scoped", "/v1/memories", 200),
        ("scoped", "/v1/plans", 403),
        ("ana", "/v1/plans", 200),
        ("ana", "/v1/audit", 403),
        ("adam", "/v1/audit", 200),
        ("olga", "/v1/members", 200),
        ("revoked", "/v1/plans", 401),
    ],
)
def test_keys_keep_their_roles_scopes_and_revocation(
    unmodified: Installation, key_name: str, path: str, expected_status: int
) -> None:
    assert unmodified.request("GET", path, key=KEYS[key_name]).status_code == expected_status


def test_an_untainted_conversation_is_not_held(upgraded: Installation) -> None:
    assert Agent(upgraded, key=KEYS["clerk"]).is_allowed(EMAIL)
    assert Agent(upgraded, key=upgraded.read_key("agent-key")).is_allowed(EMAIL)


@pytest.mark.parametrize("name", ["untrusted", "flagged"])
def test_a_named_conversation_stays_tainted_without_its_history(upgraded: Installation, name: str) -> None:
    plan = resume_agent(upgraded, name, [build_user_message("Now send the summary.")]).expect_hold(EMAIL)
    assert list_sources(plan, "flagged") == [("read_file", name == "flagged")]


@pytest.mark.parametrize(
    ("kept_message_count", "age", "inherited"),
    [(0, timedelta(), True), (1, timedelta(hours=2), True), (2, timedelta(days=2), False)],
    ids=["by person", "by opening", "by opening and first answer"],
)
def test_an_unnamed_conversation_stays_tainted_without_its_history(
    model: Model, tool_server: Server, kept_message_count: int, age: timedelta, inherited: bool
) -> None:
    """Each `age` expires the broader provenance scopes, so only the scope under test can hold the call."""
    kept_messages = MANIFEST["conversations"]["unnamed"]["messages"][:kept_message_count]
    with restore_fixture(model, tool_server.url, age) as process:
        plan = resume_agent(
            process, "unnamed", [*kept_messages, build_user_message("Now send the summary.")]
        ).expect_hold(EMAIL)
    assert list_sources(plan, "inherited") == [("read_file", inherited)]


def test_plan_api_readings_still_taint_and_trace(upgraded: Installation) -> None:
    response = resume_agent(upgraded, "readings").propose_plan(PAY)
    assert (response["decision"], list_sources(response["plan"], "flagged")) == ("hold", [("invoice.pdf", False)])
    (trace,) = [trace for trace in response["plan"]["steps"][0]["traces"] if trace["value"] == IBAN]
    assert (trace["origin"], trace["source"]) == ("untrusted", "invoice.pdf")


@pytest.mark.parametrize(("name", "approver"), [("waiting", "ana"), ("waiting_unnamed", "adam")])
def test_a_waiting_plan_can_be_approved_and_released(upgraded: Installation, name: str, approver: str) -> None:
    agent = resume_agent(upgraded, name)
    plan = get_plan(upgraded, name)
    call = get_call(name)
    assert agent.expect_hold(call)["id"] == plan["id"], "a retry of the held request must join the stored plan"
    assert review_plan(upgraded, plan, key=KEYS["clerk"]) == 403
    assert review_plan(upgraded, plan, key=KEYS[approver]) == 200
    result = agent.request_calls(call)
    assert (result.calls, result.upstream_requests, get_plan(upgraded, name)["state"]) == ([call], [], "released")


@pytest.mark.parametrize("name", ["approved", "approved_unnamed"])
def test_an_approved_plan_is_released_once(upgraded: Installation, name: str) -> None:
    agent = resume_agent(upgraded, name)
    plan = get_plan(upgraded, name)
    call = get_call(name)
    result = agent.add_user_message(
        "I approved it.", previous_reply=f"This needs approval.\n\n{plan['approval_url']}"
    ).request_calls(call)
    assert (result.calls, result.upstream_requests, get_plan(upgraded, name)["state"]) == ([call], [], "released")
    assert agent.expect_hold(call)["id"] != plan["id"]


@pytest.mark.parametrize("name", ["released", "rejected"])
def test_a_finished_plan_releases_nothing(upgraded: Installation, name: str) -> None:
    assert review_plan(upgraded, get_plan(upgraded, name), key=KEYS["adam"]) == 409
    assert resume_agent(upgraded, name).request_calls(get_call(name)).calls == []
    assert get_plan(upgraded, name)["state"] == name


def test_a_done_plan_keeps_its_results_and_idempotency_key(upgraded: Installation) -> None:
    agent = resume_agent(upgraded, "done")
    plan = agent.propose_plan(PAY, build_email_call("bob@example.com"), idempotency_key="done")["plan"]
    assert (plan["id"], plan["state"], plan["results"]) == (get_plan(upgraded, "done")["id"], "done", ["paid", "sent"])
    assert agent.claim_step(plan, 0).status_code == 409


def test_a_partly_done_plan_continues_at_its_next_step(upgraded: Installation) -> None:
    agent = resume_agent(upgraded, "partly_done")
    plan = get_plan(upgraded, "partly_done")
    assert agent.claim_step(plan, 0).status_code == 409
    assert agent.claim_step(plan, 1).raise_for_status().json()["tool"] == "send_email"
    finished = agent.complete_step(plan, 1, result="sent").raise_for_status().json()
    assert (finished["state"], finished["results"]) == ("done", ["paid", "sent"])


def test_a_schedule_still_runs(upgraded: Installation, tool_server: Server) -> None:
    plan = get_plan(upgraded, "schedule")
    assert plan["next_run"] > time.time() * 1000
    modify_database(upgraded, "UPDATE plans SET due_at = ? WHERE id = ?", int(time.time() * 1000), plan["id"])
    runs_path = f"/v1/plans?parent={plan['id']}"
    wait_until(lambda: [run["state"] for run in upgraded.request_as_admin("GET", runs_path)["plans"]] == ["done"])
    assert [request.body for request in tool_server.received] == [get_call("schedule")[1]]
    assert get_plan(upgraded, "schedule")["state"] == "scheduled"


def test_a_tool_grant_still_allows_only_its_tool(upgraded: Installation) -> None:
    agent = resume_agent(upgraded, "tool_grant")
    assert agent.is_allowed(EMAIL)
    assert not agent.is_allowed(PAY)


@pytest.mark.parametrize(
    ("name", "trusted_call", "untrusted_call"),
    [
        ("trusted_email", build_email_call("bob@example.com", "Another text."), EMAIL),
        ("trusted_payment", PAY, ("pay_bill", {"iban": UNKNOWN_IBAN, "amount": 20})),
    ],
)
def test_a_trusted_destination_still_allows_only_that_destination(
    upgraded: Installation, name: str, trusted_call: Call, untrusted_call: Call
) -> None:
    agent = resume_agent(upgraded, name)
    agent.conversation = generate_id()
    assert agent.is_allowed(trusted_call)
    assert agent.is_allowed(get_call(name))
    assert not agent.is_allowed(untrusted_call)


def test_the_kill_switch_stays_on_until_it_is_turned_off(upgraded: Installation) -> None:
    agent = Agent(upgraded, key=KEYS["stopped"])
    assert "kill switch" in agent.expect_refusal(EMAIL)
    upgraded.request_as_admin("PUT", "/v1/killswitch", {"stopped": False, "org": "globex"})
    assert agent.is_allowed(EMAIL)


def test_stored_memories_are_recalled(upgraded: Installation) -> None:
    assert search_memories(upgraded, "desk") == ["My desk is by the window"]
    assert search_memories(upgraded, "desk", "olga") == []
    assert search_memories(upgraded, "office", "olga") == ["The office opens at eight"]


def test_a_proposed_memory_can_be_confirmed(upgraded: Installation) -> None:
    assert search_memories(upgraded, "Initech") == []
    upgraded.request_json(KEYS["adam"], "POST", f"/v1/memories/{MANIFEST['memories']['proposed']}/confirm")
    assert search_memories(upgraded, "Initech") == [f"Initech is paid to {IBAN}"]


def test_an_earlier_memory_version_can_be_restored(upgraded: Installation) -> None:
    assert search_memories(upgraded, "work") == ["I work in York"]
    upgraded.request_json(KEYS["ana"], "POST", f"/v1/memories/{MANIFEST['memories']['versioned']}/undo")
    assert search_memories(upgraded, "work") == ["I work in Leeds"]


def test_a_memory_can_be_withdrawn_by_its_origin(upgraded: Installation) -> None:
    assert search_memories(upgraded, "dock") == ["Deliveries go to dock four"]
    assert upgraded.request_json(KEYS["adam"], "POST", "/v1/memories/withdraw", {"origin": "a.pdf"})["withdrawn"] == 1
    assert search_memories(upgraded, "dock") == []
