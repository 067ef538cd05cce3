"""While the kill switch is on, only reads are allowed."""

import signal

from gateway.agents import PAY, Agent, create_agent_key, create_member_key, create_org, review_plan, set_kill_switch
from harness import AGENT_KEY, Backstop, generate_id


def test_nothing_is_proposed_and_the_reply_gives_the_reason(agent: Agent) -> None:
    assert set_kill_switch(agent.backstop, True) == 200
    assert "kill switch" in agent.expect_refusal(PAY)
    assert "kill switch" in agent.add_tool_result().expect_refusal(PAY)
    assert agent.propose_plan(PAY)["decision"] == "refuse"
    assert agent.list_plans() == []


def test_reading_and_answering_continue(agent: Agent) -> None:
    assert set_kill_switch(agent.backstop, True) == 200
    assert agent.add_tool_result().is_allowed(("get_balance", {}))
    assert agent.request_calls().text == "Done."


def test_a_waiting_plan_can_be_rejected_but_not_approved(agent: Agent) -> None:
    plan = agent.add_tool_result().expect_hold(PAY)
    assert set_kill_switch(agent.backstop, True) == 200
    assert review_plan(agent.backstop, plan) == 409
    assert review_plan(agent.backstop, plan, "reject") == 200


def test_an_approved_plan_is_released_only_after_the_resume(agent: Agent) -> None:
    agent.add_tool_result().hold_and_approve(PAY)
    assert set_kill_switch(agent.backstop, True) == 200
    assert "kill switch" in agent.expect_refusal(PAY)
    assert set_kill_switch(agent.backstop, False) == 200
    assert agent.is_allowed(PAY)


def test_a_grant_does_not_override_the_switch(agent: Agent) -> None:
    agent.add_tool_result().approve_and_run(PAY, allow_tool="pay_bill")
    assert set_kill_switch(agent.backstop, True) == 200
    assert "kill switch" in agent.expect_refusal(PAY)


def test_a_running_plan_reports_its_step_and_gets_no_next_one(agent: Agent) -> None:
    plan = agent.propose_plan(PAY, PAY)["plan"]
    agent.claim_step(plan, idempotency_key="a").raise_for_status()
    assert set_kill_switch(agent.backstop, True) == 200
    assert agent.claim_step(plan, idempotency_key="a").json()["error"]["code"] == "stopped"
    assert agent.complete_step(plan).status_code == 200
    assert agent.claim_step(plan, 1).json()["error"]["code"] == "stopped"
    assert set_kill_switch(agent.backstop, False) == 200
    assert agent.claim_step(plan, 1).status_code == 200


def test_the_switch_survives_a_crash(agent: Agent) -> None:
    assert set_kill_switch(agent.backstop, True) == 200
    agent.backstop.stop(signal.SIGKILL)
    agent.backstop.start()
    assert "kill switch" in agent.expect_refusal(PAY)


def test_owners_and_admins_stop_only_their_own_organisation(gateway: Backstop) -> None:
    org = create_org(gateway)
    org_agent = Agent(gateway, key=create_agent_key(gateway, "clerk", org))
    for role in ["admin", "owner"]:
        key = create_member_key(gateway, generate_id(), role, org)
        assert [set_kill_switch(gateway, True, key), set_kill_switch(gateway, True, key, org="default")] == [200, 403]
        assert "kill switch" in org_agent.expect_refusal(PAY)
        assert Agent(gateway).is_allowed(PAY)
        assert set_kill_switch(gateway, False, key) == 200
        assert org_agent.is_allowed(PAY)


def test_agents_and_members_cannot_set_the_switch(gateway: Backstop) -> None:
    keys = [AGENT_KEY, create_member_key(gateway, generate_id())]
    assert {set_kill_switch(gateway, stopped, key) for key in keys for stopped in [True, False]} == {403}


def test_each_switch_is_undone_only_by_its_own_resume(gateway: Backstop) -> None:
    org = create_org(gateway)
    org_agent = Agent(gateway, key=create_agent_key(gateway, "clerk", org))
    owner = create_member_key(gateway, generate_id(), "owner", org)
    assert [set_kill_switch(gateway, True), set_kill_switch(gateway, False, owner)] == [200, 200]
    assert "kill switch" in org_agent.expect_refusal(PAY)
    assert [set_kill_switch(gateway, True, owner), set_kill_switch(gateway, False)] == [200, 200]
    assert "kill switch" in org_agent.expect_refusal(PAY)


def test_stopping_a_misspelt_organisation_is_an_error(gateway: Backstop) -> None:
    done = gateway.run_cli("stop", "--org", "no-such-org")
    assert done.returncode == 2 and "no organisation `no-such-org`" in done.stderr
