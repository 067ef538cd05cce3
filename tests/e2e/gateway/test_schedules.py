"""One-time and recurring scheduled plans."""

import time
from datetime import UTC, datetime

import pytest

from gateway.agents import PAY, Agent, modify_database, review_plan, set_kill_switch
from gateway.jobs import JobServer, build_job_call
from harness import Call, Json
from servers import wait_until

YEARLY = {"cron": "0 9 1 7 *", "time_zone": "Europe/Madrid"}
ONCE = {"at": "2099-01-31T09:00:00+01:00"}


def create_schedule(agent: Agent, call: Call, schedule: Json) -> Json:
    plan = agent.propose_plan(call, schedule=schedule)["plan"]
    assert review_plan(agent.backstop, plan) == 200
    return agent.get_plan(plan["id"])


def list_runs(agent: Agent, plan: Json) -> list[Json]:
    return list(agent.backstop.request_as_admin("GET", f"/v1/plans?parent={plan['id']}")["plans"])


def trigger_next_run(agent: Agent, plan: Json, late_seconds: int = 0) -> Json:
    """Makes the next run due, and returns it once it has ended."""
    due_at = int((time.time() - late_seconds) * 1000)
    modify_database(agent.backstop, "UPDATE plans SET due_at = ? WHERE id = ?", due_at, plan["id"])
    wait_until(
        lambda: agent.get_plan(plan["id"])["next_run"] != due_at and list_runs(agent, plan)[0]["state"] != "approved"
    )
    return list_runs(agent, plan)[0]


def test_a_schedule_always_needs_a_person(agent: Agent) -> None:
    proposed = agent.propose_plan(build_job_call(), schedule=YEARLY)
    assert (proposed["decision"], proposed["reason"]) == ("hold", "it will run later, with nobody watching")


def test_cron_is_read_in_its_time_zone(agent: Agent) -> None:
    due_at = datetime.fromtimestamp(create_schedule(agent, build_job_call(), YEARLY)["next_run"] / 1000, UTC)
    assert (due_at.month, due_at.day, due_at.hour, due_at.minute) == (7, 1, 7, 0)


def test_a_run_keeps_its_plans_provenance(agent: Agent, jobs: JobServer) -> None:
    call = build_job_call()
    plan = create_schedule(agent.report_content(source="invoice.pdf"), call, ONCE)
    assert (plan["state"], plan["next_run"]) == ("scheduled", datetime.fromisoformat(ONCE["at"]).timestamp() * 1000)
    assert jobs.list_runs(call) == []
    run = trigger_next_run(agent, plan)
    assert (run["state"], run["person"], run["sources"]) == ("done", agent.person, plan["sources"])
    assert ([source["name"] for source in run["sources"]], len(jobs.list_runs(call))) == (["invoice.pdf"], 1)


def test_a_run_skipped_by_the_switch_is_recorded_and_not_replayed(agent: Agent, jobs: JobServer) -> None:
    call = build_job_call()
    plan = create_schedule(agent, call, YEARLY)
    assert set_kill_switch(agent.backstop, True) == 200
    trigger_next_run(agent, plan)
    assert set_kill_switch(agent.backstop, False) == 200
    trigger_next_run(agent, plan)
    assert ([run["state"] for run in list_runs(agent, plan)], len(jobs.list_runs(call))) == (["done", "skipped"], 1)


def test_a_run_that_is_long_overdue_is_skipped(agent: Agent) -> None:
    assert (
        trigger_next_run(agent, create_schedule(agent, build_job_call(), YEARLY), late_seconds=600)["state"]
        == "skipped"
    )


def test_a_schedule_approved_only_in_the_table_runs_nothing(agent: Agent, jobs: JobServer) -> None:
    call = build_job_call()
    plan = agent.propose_plan(call, schedule=YEARLY)["plan"]
    modify_database(
        agent.backstop, "UPDATE plans SET state = 'scheduled', decided_by = 'admin' WHERE id = ?", plan["id"]
    )
    assert (trigger_next_run(agent, plan)["state"], jobs.list_runs(call)) == ("skipped", [])


def test_the_command_line_lists_and_cancels_schedules(agent: Agent) -> None:
    gateway = agent.backstop
    plan = create_schedule(agent, build_job_call(), YEARLY)
    assert trigger_next_run(agent, plan)["id"] in gateway.run_cli("schedules", "runs", plan["id"]).stdout
    assert plan["id"] in gateway.run_cli("schedules").stdout
    assert gateway.run_cli("schedules", "cancel", plan["id"]).returncode == 0
    assert [agent.get_plan(plan["id"])[field] for field in ["state", "next_run"]] == ["rejected", 0]


def test_no_schedule_is_proposed_while_stopped(agent: Agent) -> None:
    assert set_kill_switch(agent.backstop, True) == 200
    assert [agent.propose_plan(call, schedule=YEARLY)["decision"] for call in [build_job_call(), ("job_look", {})]] == [
        "refuse"
    ] * 2


@pytest.mark.parametrize(
    ("tool", "schedule"),
    [
        ("job_run", {}),
        ("job_run", {**YEARLY, **ONCE}),
        ("job_run", {"cron": "0 9 * * *"}),
        ("job_run", {"cron": "0 9 * * *", "time_zone": "Mars/Olympus"}),
        ("job_run", {"cron": "daily at nine", "time_zone": "UTC"}),
        ("job_run", {"at": "2001-01-01T00:00:00Z"}),
        ("job_run", {"at": "2099-01-01T00:00:00"}),
        (PAY[0], YEARLY),
    ],
    ids=str,
)
def test_a_schedule_that_could_not_run_is_an_error(agent: Agent, tool: str, schedule: Json) -> None:
    assert agent.post("/v1/plans", steps=[{"tool": tool}], schedule=schedule).status_code == 400
