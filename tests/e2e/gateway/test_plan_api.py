"""Report, propose, claim and finish, for applications with their own loop."""

import base64
from dataclasses import replace

import pytest

from gateway.agents import (
    IBAN,
    PAY,
    POISONED,
    Agent,
    build_email_call,
    create_agent_key,
    modify_database,
    review_plan,
    run_concurrently,
)
from harness import Backstop, Json, generate_id


def test_a_plan_runs_step_by_step_after_its_approval(agent: Agent) -> None:
    calls = [PAY, build_email_call("bob@example.com")]
    proposed = agent.report_content(f"Account: {IBAN}", "invoice.pdf").propose_plan(*calls)
    plan = proposed["plan"]
    assert (proposed["decision"], proposed["reason"]) == ("hold", "the agent read untrusted content")
    assert plan["steps"][0]["traces"][0]["explanation"] == "this IBAN appears only in invoice.pdf"
    assert agent.claim_step(plan).status_code == 409
    assert review_plan(agent.backstop, plan) == 200
    for step, (tool, arguments) in enumerate(calls):
        assert agent.claim_step(plan, step).json() == {"tool": tool, "arguments": arguments}
        plan = agent.complete_step(plan, step, result=f"step {step}").json()
    assert (plan["state"], plan["results"]) == ("done", ["step 0", "step 1"])


def test_with_nothing_untrusted_the_policy_approves(agent: Agent) -> None:
    proposed = agent.report_content("bob@example.com", "search_contacts").propose_plan(PAY)
    assert (proposed["decision"], proposed["plan"]["decided_by"]) == ("allow", "policy")
    assert agent.claim_step(proposed["plan"]).status_code == 200


def test_user_text_is_a_trusted_origin_and_conditions_refuse(gateway: Backstop) -> None:
    agent = Agent(gateway, "Write to bob@example.com").report_content()
    assert agent.propose_plan(build_email_call("bob@example.com"))["decision"] == "allow"
    assert agent.propose_plan(build_email_call("eve@leak.example"))["decision"] == "hold"
    refusal = {"decision": "refuse", "reason": "it fails the condition `args.price >= 10`", "plan": None}
    assert agent.propose_plan(("set_price", {"price": 1})) == refusal


def test_a_reported_file_is_scanned(agent: Agent) -> None:
    file = base64.b64encode(f"<html><body><p>{POISONED}</p></body></html>".encode()).decode()
    untrusted_content = agent.post("/v1/readings", source="page.html", base64=file)
    assert untrusted_content.json() == {"trusted": False, "flagged": True, "complete": True}
    assert agent.propose_plan(("create_note", {"text": "Tuesday"}))["decision"] == "hold"


@pytest.mark.parametrize("is_named", [True, False])
def test_the_proxy_and_the_api_share_provenance(gateway: Backstop, is_named: bool) -> None:
    reporter, chat_agent = (Agent(gateway, conversation=generate_id() if is_named else "") for _ in range(2))
    assert not reporter.report_content().is_allowed(PAY)
    chat_agent.add_tool_result().request_calls()
    assert chat_agent.propose_plan(PAY)["decision"] == "hold"


def test_a_steps_result_counts_as_read(agent: Agent) -> None:
    plan = agent.propose_plan(("read_file", {"path": "notes.txt"}))["plan"]
    agent.claim_step(plan).raise_for_status()
    agent.complete_step(plan, result="The meeting is on Tuesday.").raise_for_status()
    assert agent.propose_plan(PAY)["decision"] == "hold"


def test_steps_run_in_order(agent: Agent) -> None:
    plan = agent.propose_plan(PAY, PAY)["plan"]
    assert [agent.claim_step(plan, 1).status_code, agent.complete_step(plan).status_code] == [409, 409]
    assert [agent.claim_step(plan, step).status_code for step in [0, 1, 2]] == [200, 409, 404]


def test_a_failed_step_ends_the_plan(agent: Agent) -> None:
    plan = agent.propose_plan(PAY, PAY)["plan"]
    agent.claim_step(plan).raise_for_status()
    assert agent.complete_step(plan, failed=True, result="No funds.").json()["state"] == "failed"
    assert agent.claim_step(plan, 1).status_code == 409


def test_racing_claims_get_a_step_once(agent: Agent) -> None:
    plan = agent.propose_plan(PAY)["plan"]
    assert sorted(run_concurrently(10, lambda _: agent.claim_step(plan).status_code)) == [200] + [409] * 9


def test_a_retried_proposal_is_the_same_plan(agent: Agent) -> None:
    assert len(set(run_concurrently(6, lambda _: agent.propose_plan(PAY, idempotency_key="one")["plan"]["id"]))) == 1
    other = agent.post("/v1/plans", steps=[{"tool": "close_account"}], idempotency_key="one")
    assert (other.status_code, len(agent.list_plans())) == (409, 1)
    assert Agent(agent.backstop).propose_plan(PAY, idempotency_key="one")["plan"]["id"] != agent.list_plans()[0]["id"]


def test_a_retried_claim_gets_its_step_until_the_result_is_reported(agent: Agent) -> None:
    plan = agent.propose_plan(PAY)["plan"]
    assert [agent.claim_step(plan, idempotency_key=key).status_code for key in ["a", "a", "b", ""]] == [
        200,
        200,
        409,
        409,
    ]
    assert [agent.complete_step(plan, result=result).json()["results"] for result in ["first", "second"]] == [
        ["first"]
    ] * 2
    assert agent.claim_step(plan, idempotency_key="a").status_code == 409


def test_a_claimed_step_with_no_result_ends_as_unknown(agent: Agent) -> None:
    plan = agent.propose_plan(PAY)["plan"]
    agent.claim_step(plan, idempotency_key="a").raise_for_status()
    modify_database(agent.backstop, "UPDATE plans SET expires_at = created_at WHERE id = ?", plan["id"])
    assert agent.get_plan(plan["id"])["state"] == "unknown"
    assert agent.claim_step(plan, idempotency_key="a").status_code == 409


def test_only_the_key_and_person_that_proposed_may_claim(agent: Agent) -> None:
    plan = agent.propose_plan(PAY)["plan"]
    other_key = create_agent_key(agent.backstop, generate_id())
    assert replace(agent, person=generate_id()).claim_step(plan).status_code == 404
    assert replace(agent, key=other_key).claim_step(plan).status_code == 404
    assert agent.backstop.request("GET", f"/v1/plans/{plan['id']}", key=other_key).status_code == 404
    assert agent.backstop.request("GET", "/v1/plans", key=other_key).json()["plans"] == []


def test_an_approval_is_consumed_once_between_the_proxy_and_the_api(gateway: Backstop) -> None:
    claimed = Agent(gateway).add_tool_result()
    released = Agent(gateway).add_tool_result()
    claimed.claim_step(claimed.hold_and_approve(PAY)).raise_for_status()
    assert not claimed.is_allowed(PAY)
    plan = released.hold_and_approve(PAY)
    assert released.is_allowed(PAY)
    assert released.claim_step(plan).status_code == 409


def test_plans_are_listed_in_pages_newest_first(agent: Agent) -> None:
    plan_ids = [agent.propose_plan(PAY)["plan"]["id"] for _ in range(101)]
    first = agent.backstop.request_as_admin("GET", f"/v1/plans?person={agent.person}")
    second = agent.backstop.request_as_admin("GET", f"/v1/plans?person={agent.person}&after={first['next']}")
    assert [plan["id"] for plan in first["plans"] + second["plans"]] == plan_ids[::-1]
    assert second["next"] == ""


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/plans", {"steps": []}),
        ("/v1/plans", {"steps": [{"tool": "pay_bill"}], "sources": []}),
        ("/v1/readings", {"source": "notes"}),
        ("/v1/readings", {"source": "notes", "base64": "?"}),
        ("/v1/plans/none/steps/first/claim", {}),
    ],
)
def test_a_malformed_request_is_an_error(agent: Agent, path: str, body: Json) -> None:
    assert agent.post(path, **body).status_code == 400
