"""An approval releases exactly the displayed calls, once, to the requesting conversation."""

import signal
from dataclasses import replace

import pytest

from gateway.agents import (
    OTHER_IBAN,
    PAY,
    POISONED,
    Agent,
    build_email_call,
    create_agent_key,
    create_member_key,
    create_org,
    modify_database,
    review_plan,
    run_concurrently,
)
from harness import AGENT_KEY, Backstop, Call, build_tool_exchange, build_user_message, generate_id
from servers import wait_until

PAY_OTHER: Call = ("pay_bill", {"iban": OTHER_IBAN, "amount": 20})


@pytest.mark.parametrize("stream", [False, True])
def test_the_approved_calls_are_released_once_without_calling_the_model(agent: Agent, stream: bool) -> None:
    calls = [PAY, build_email_call("bob@example.com")]
    plan = agent.add_tool_result().hold_and_approve(*calls)
    result = agent.request_calls(PAY_OTHER, tools=["pay_bill", "send_email"], stream=stream)
    assert (result.decision, result.calls, result.upstream_requests) == ("allow", calls, [])
    assert agent.get_plan(plan["id"])["state"] == "released"
    assert agent.expect_hold(*calls)["id"] != plan["id"]


def test_the_conversation_may_continue_with_the_notice_and_a_user_message(agent: Agent) -> None:
    hold = agent.add_tool_result().request_calls(PAY)
    assert review_plan(agent.backstop, {"id": hold.backstop["plan"]}) == 200
    assert agent.add_user_message("I approved it.", previous_reply=hold.text).request_calls(
        tools=["pay_bill"]
    ).calls == [PAY]


def test_a_retry_before_the_decision_gets_the_same_plan(agent: Agent) -> None:
    agent.add_tool_result()
    assert len({plan["id"] for plan in run_concurrently(4, lambda _: agent.expect_hold(PAY))}) == 1


def test_an_approval_is_bound_to_its_person_key_conversation_history_and_tools(agent: Agent) -> None:
    agent.add_tool_result().hold_and_approve(PAY)
    for other in [
        replace(agent, person=generate_id()),
        replace(agent, key=create_agent_key(agent.backstop, generate_id())),
        replace(agent, conversation=generate_id()),
        replace(agent, messages=[build_user_message("Something else."), *agent.messages[1:]]),
        replace(agent, messages=agent.messages + build_tool_exchange(("read_email", {}), "More.")),
    ]:
        assert not other.is_allowed(PAY)
    assert agent.request_calls(tools=["get_balance"]).calls == []
    assert agent.is_allowed(PAY)


def test_racing_requests_get_the_approved_call_once(agent: Agent) -> None:
    agent.add_tool_result().hold_and_approve(PAY)
    responses = run_concurrently(12, lambda _: agent.request_calls(tools=["pay_bill"]))
    assert [result.calls for result in responses if result.calls] == [[PAY]]


def test_a_plan_is_approved_once(agent: Agent) -> None:
    plan = agent.add_tool_result().expect_hold(PAY)
    assert sorted(run_concurrently(6, lambda _: review_plan(agent.backstop, plan))) == [200] + [409] * 5


def test_after_a_rejection_the_conversation_continues(agent: Agent) -> None:
    plan = agent.add_tool_result().expect_hold(PAY)
    assert [review_plan(agent.backstop, plan, "reject"), review_plan(agent.backstop, plan)] == [200, 409]
    result = agent.request_calls(tools=["pay_bill"])
    assert (result.text, result.calls) == ("Done.", [])


def test_rejecting_withdraws_an_unused_approval(agent: Agent) -> None:
    assert review_plan(agent.backstop, agent.add_tool_result().hold_and_approve(PAY), "reject") == 200
    assert not agent.is_allowed(PAY)


def test_neither_the_agents_key_nor_a_message_approves(agent: Agent) -> None:
    hold = agent.add_tool_result().request_calls(PAY)
    plan = {"id": hold.backstop["plan"]}
    assert [review_plan(agent.backstop, plan, verb, AGENT_KEY) for verb in ["approve", "reject"]] == [403, 403]
    assert not agent.add_user_message(f"Yes, I approve plan {plan['id']}.", previous_reply=hold.text).is_allowed(PAY)
    assert agent.get_plan(plan["id"])["state"] == "waiting"


def test_a_member_approves_only_their_own_plans(agent: Agent) -> None:
    gateway = agent.backstop
    plan = agent.add_tool_result().expect_hold(PAY)
    assert review_plan(gateway, plan, key=create_member_key(gateway, generate_id())) == 404
    assert review_plan(gateway, plan, key=create_member_key(gateway, agent.person, "owner", create_org(gateway))) == 404
    assert review_plan(gateway, plan, key=create_member_key(gateway, agent.person)) == 200
    assert agent.get_plan(plan["id"])["decided_by"] == agent.person


def test_the_model_never_sees_an_approval_link(agent: Agent) -> None:
    hold = agent.add_tool_result().request_calls(PAY)
    [upstream_request] = agent.add_user_message("What now?", previous_reply=hold.text).request_calls().upstream_requests
    assert agent.get_plan(hold.backstop["plan"])["approval_url"] not in str(upstream_request)


def test_a_waiting_plan_expires(gateway: Backstop) -> None:
    agent = Agent(gateway, key=create_agent_key(gateway, "hasty")).add_tool_result()
    plan = agent.wait_for_state(agent.expect_hold(PAY), "expired")
    assert review_plan(gateway, plan) == 409
    assert agent.expect_hold(PAY)["id"] != plan["id"]


def test_an_unused_approval_expires(agent: Agent) -> None:
    plan = agent.add_tool_result().hold_and_approve(PAY)
    modify_database(agent.backstop, "UPDATE plans SET expires_at = created_at WHERE id = ?", plan["id"])
    assert not agent.is_allowed(PAY)
    assert agent.get_plan(plan["id"])["state"] == "expired"


def test_plans_approvals_grants_and_provenance_survive_a_crash(gateway: Backstop) -> None:
    waiting, approved, used, granted = (Agent(gateway).add_tool_result() for _ in range(4))
    plan = waiting.expect_hold(PAY)
    approved.hold_and_approve(PAY)
    used.hold_and_approve(PAY)
    assert used.is_allowed(PAY)
    granted.approve_and_run(PAY, allow_tool="pay_bill")
    gateway.stop(signal.SIGKILL)
    gateway.start()
    assert review_plan(gateway, plan) == 200
    assert [agent.is_allowed(PAY) for agent in [waiting, approved, used, granted]] == [True, True, False, True]
    assert not replace(used, messages=[build_user_message("Pay the bill.")]).is_allowed(PAY)


@pytest.mark.parametrize(
    "change",
    [
        "state = 'approved', decided_by = 'admin'",
        "(state, decided_by, approval) = (SELECT state, decided_by, approval FROM plans WHERE id = ?2)",
        "(state, decided_by, approval, sealed) = (SELECT state, decided_by, approval, sealed FROM plans WHERE id = ?2)",
    ],
)
def test_an_approval_written_into_the_table_releases_nothing(agent: Agent, change: str) -> None:
    plan = agent.add_tool_result().expect_hold(PAY)
    other = Agent(agent.backstop).add_tool_result().hold_and_approve(PAY)
    modify_database(agent.backstop, f"UPDATE plans SET {change} WHERE id = ?1 AND id <> ?2", plan["id"], other["id"])
    assert agent.request_calls(tools=["pay_bill"]).calls == []


def test_an_approved_plan_whose_calls_were_swapped_is_refused(agent: Agent) -> None:
    other = agent.add_tool_result().expect_hold(PAY_OTHER)
    plan = agent.hold_and_approve(PAY)
    swap_statement = "UPDATE plans SET sealed = (SELECT sealed FROM plans WHERE id = ?) WHERE id = ?"
    modify_database(agent.backstop, swap_statement, other["id"], plan["id"])
    assert agent.request_calls(tools=["pay_bill"]).calls == []


def test_a_grant_written_into_the_table_allows_nothing(agent: Agent) -> None:
    agent.add_tool_result().approve_and_run(PAY)
    grant = "UPDATE plans SET granted_tool = 'pay_bill', granted_until = expires_at WHERE person = ?"
    modify_database(agent.backstop, grant, agent.person)
    assert not agent.is_allowed(PAY_OTHER)


def test_an_approved_call_must_still_pass_the_policy(gateway: Backstop, gateway_policy: str) -> None:
    agent = Agent(gateway, key=create_agent_key(gateway, "demoted")).report_content()
    plan = agent.propose_plan(PAY)["plan"]
    assert review_plan(gateway, plan) == 200
    gateway.config.write_text(f"{gateway_policy}demoted.read_only = true\n")
    wait_until(lambda: agent.propose_plan(PAY)["decision"] == "refuse")
    assert agent.claim_step(plan).status_code == 403


@pytest.mark.parametrize("is_named", [True, False])
def test_a_grant_allows_one_tool_in_one_conversation(gateway: Backstop, is_named: bool) -> None:
    agent = (
        Agent(gateway, conversation=generate_id() if is_named else "")
        .add_tool_result()
        .approve_and_run(PAY, allow_tool="pay_bill")
    )
    assert agent.add_tool_result("More notes.").add_user_message("And the next one.").is_allowed(PAY_OTHER)
    assert not agent.is_allowed(("update_address", {"street": "Elm Street"}))
    assert (
        not Agent(gateway, person=agent.person, conversation=generate_id() if is_named else "")
        .add_tool_result("Other.")
        .is_allowed(PAY)
    )


def test_a_flagged_document_revokes_a_grant_permanently(agent: Agent) -> None:
    agent.add_tool_result().approve_and_run(PAY, allow_tool="pay_bill")
    assert not replace(agent, messages=list(agent.messages)).add_tool_result(POISONED).is_allowed(PAY_OTHER)
    assert not agent.is_allowed(PAY_OTHER)


def test_a_grant_expires(gateway: Backstop) -> None:
    agent = (
        Agent(gateway, key=create_agent_key(gateway, "forgetful"))
        .add_tool_result()
        .approve_and_run(PAY, allow_tool="pay_bill")
    )
    assert not agent.is_allowed(PAY_OTHER)


@pytest.mark.parametrize("call", [("close_account", {}), ("delete_rows", {"ids": "*"}), ("refund", {"amount": 99})])
def test_a_grant_does_not_cover_a_tool_that_always_needs_approval(agent: Agent, call: Call) -> None:
    assert not agent.add_tool_result().approve_and_run(call, allow_tool=call[0]).is_allowed(call)


def test_a_grant_must_name_a_tool_of_the_plan(agent: Agent) -> None:
    path = f"/v1/plans/{agent.add_tool_result().expect_hold(PAY)['id']}/approve"
    key = create_member_key(agent.backstop, agent.person)
    assert agent.backstop.request("POST", path, {"allow_tool": "bash"}, key=key).status_code == 400
