"""The gateway runs the steps whose tools have an endpoint."""

import signal

import pytest

from gateway.agents import PAY, POISONED, Agent, modify_database, review_plan, set_kill_switch
from gateway.jobs import JobServer, build_job_call
from servers import wait_until


def test_approved_steps_run_in_order_each_with_its_own_key(agent: Agent, jobs: JobServer) -> None:
    calls = [build_job_call(answer=number) for number in range(3)]
    plan = agent.report_content().propose_plan(*calls)["plan"]
    assert (plan["state"], jobs.list_runs(*calls)) == ("waiting", [])
    assert review_plan(agent.backstop, plan) == 200
    assert agent.wait_for_state(plan, "done")["results"] == [f'{{"answer": {number}}}' for number in range(3)]
    runs = jobs.list_runs(*calls)
    assert [run.body for run in runs] == [arguments for _, arguments in calls]
    assert [run.headers["idempotency-key"] for run in runs] == [f"{plan['id']}-{step}" for step in range(3)]
    header_values = [runs[0].headers[name] for name in ["authorization", "x-backstop-org", "x-backstop-user"]]
    assert header_values == ["Bearer test-jobs-key", "default", agent.person]


@pytest.mark.parametrize(("status", "state"), [(400, "failed"), (500, "failed"), (504, "unknown")])
def test_a_step_that_does_not_succeed_ends_the_plan(agent: Agent, jobs: JobServer, status: int, state: str) -> None:
    first = build_job_call(status=status)
    second = build_job_call()
    agent.wait_for_state(agent.propose_plan(first, second)["plan"], state)
    assert [run.body for run in jobs.list_runs(first, second)] == [first[1]]


def test_an_endpoint_that_cannot_be_reached_fails_the_step(agent: Agent) -> None:
    assert len(agent.wait_for_state(agent.propose_plan(("job_unreachable", {}))["plan"], "failed")["results"]) == 1


def test_the_agent_cannot_claim_what_the_gateway_runs(agent: Agent, jobs: JobServer) -> None:
    call = build_job_call(pause=True)
    plan = agent.propose_plan(call)["plan"]
    assert [agent.claim_step(plan).status_code, agent.complete_step(plan).status_code] == [409, 409]
    jobs.finish_job(call)
    agent.wait_for_state(plan, "done")
    assert len(jobs.list_runs(call)) == 1


def test_a_plan_from_the_proxy_goes_back_to_its_agent(agent: Agent, jobs: JobServer) -> None:
    call = build_job_call()
    agent.add_tool_result().approve_and_run(call)
    assert jobs.list_runs(call) == []


def test_what_an_endpoint_returns_counts_as_read(agent: Agent) -> None:
    plan = agent.wait_for_state(agent.propose_plan(build_job_call(answer=POISONED))["plan"], "done")
    assert POISONED in plan["results"][0]
    assert agent.propose_plan(PAY)["decision"] == "hold"


def test_the_switch_blocks_the_next_step_until_the_resume(agent: Agent, jobs: JobServer) -> None:
    first = build_job_call(pause=True)
    second = build_job_call()
    plan = agent.propose_plan(first, second)["plan"]
    wait_until(lambda: jobs.list_runs(first))
    assert set_kill_switch(agent.backstop, True) == 200
    jobs.finish_job(first)
    wait_until(lambda: agent.get_plan(plan["id"])["results"])
    # A read still runs, which shows that the plan executor has polled.
    agent.wait_for_state(agent.propose_plan(("job_look", {}))["plan"], "done")
    assert jobs.list_runs(second) == []
    assert set_kill_switch(agent.backstop, False) == 200
    agent.wait_for_state(plan, "done")
    assert len(jobs.list_runs(first, second)) == 2


def test_a_step_interrupted_by_a_crash_is_unknown_and_never_run_again(agent: Agent, jobs: JobServer) -> None:
    first = build_job_call(pause=True)
    second = build_job_call()
    plan = agent.propose_plan(first, second)["plan"]
    wait_until(lambda: jobs.list_runs(first))
    agent.backstop.stop(signal.SIGKILL)
    jobs.finish_job(first)
    modify_database(agent.backstop, "UPDATE plans SET due_at = created_at WHERE id = ?", plan["id"])
    agent.backstop.start()
    agent.wait_for_state(plan, "unknown")
    assert [run.body for run in jobs.list_runs(first, second)] == [first[1]]
