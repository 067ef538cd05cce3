"""A grant is limited to its stated scope, is revocable, and cannot be created with the agent's key."""

from dataclasses import replace

import pytest

from gateway.agents import IBAN, OTHER_IBAN, PAY, Agent, create_member_key, review_plan
from harness import ADMIN_KEY, Backstop, Call, Json, generate_id

PAY_WITH_MEMO: Call = ("pay_bill", {"iban": IBAN, "amount": 10, "memo": f"Formerly {OTHER_IBAN}"})


def trust_destinations(agent: Agent, plan: Json) -> Json:
    return agent.backstop.request_as_admin("POST", f"/v1/plans/{plan['id']}/approve", {"trust_destinations": True})


def start_conversation(agent: Agent) -> Agent:
    return replace(agent, conversation=generate_id(), messages=[]).add_tool_result()


def test_trusting_a_destination_does_not_trust_a_mentioned_account(agent: Agent) -> None:
    trust_destinations(agent, agent.add_tool_result().expect_hold(PAY_WITH_MEMO))
    assert start_conversation(agent).is_allowed(PAY)
    plan = start_conversation(agent).expect_hold(("pay_bill", {"iban": OTHER_IBAN, "amount": 90000}))
    assert plan["steps"][0]["traces"][0]["origin"] == "nowhere"


def test_an_approval_does_not_trust_a_mentioned_account(agent: Agent) -> None:
    agent.add_tool_result().approve_and_run(("send_money", {"iban": IBAN, "memo": OTHER_IBAN}))
    assert agent.is_allowed(("send_money", {"iban": IBAN}))
    assert not agent.is_allowed(("send_money", {"iban": OTHER_IBAN}))


def test_trust_is_withdrawn_while_a_claimed_step_has_no_result(agent: Agent) -> None:
    plan = trust_destinations(agent, agent.report_content().propose_plan(PAY, PAY)["plan"])
    assert agent.claim_step(plan).status_code == 200
    assert review_plan(agent.backstop, plan, "reject") == 200
    assert not start_conversation(agent).is_allowed(PAY)
    assert agent.complete_step(plan).status_code == 200


def test_trust_that_two_plans_gave_is_withdrawn_from_both(agent: Agent) -> None:
    plans = [start_conversation(agent).expect_hold(PAY) for _ in range(2)]
    for plan in plans:
        trust_destinations(agent, plan)
    assert review_plan(agent.backstop, plans[0], "reject") == 200
    assert not start_conversation(agent).is_allowed(PAY)


@pytest.mark.parametrize("role", ["member", "admin", "staff"])
def test_a_key_cannot_approve_the_plans_that_it_made(gateway: Backstop, role: str) -> None:
    person = generate_id()
    key = ADMIN_KEY if role == "staff" else create_member_key(gateway, person, role)
    agent = Agent(gateway, key=key, person=person).add_tool_result()
    plan = agent.expect_hold(PAY)
    assert review_plan(gateway, plan, key=key) == 403
    assert review_plan(gateway, agent.report_content().propose_plan(PAY)["plan"], key=key) == 403
    assert (
        review_plan(gateway, plan, key=create_member_key(gateway, person, "admin" if role == "staff" else role)) == 200
    )
    assert agent.is_allowed(PAY)
