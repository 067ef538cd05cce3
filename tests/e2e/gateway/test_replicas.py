"""Two processes on one NATS, one Redis and one database."""

import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

import pytest

from gateway.agents import PAY, Agent, create_agent_key, create_org, review_plan, run_concurrently, set_kill_switch
from gateway.jobs import JOBS_KEY, JobServer, build_job_call
from harness import Backstop, Call, Model, build_tool_exchange, build_user_message, generate_id
from servers import Nats, Postgres, Redis, wait_until

READ: Call = ("get_balance", {})


@dataclass
class ReplicaPair:
    nats: Nats
    redis: Redis
    replicas: list[Backstop]

    def create_agents(self, agent: Agent) -> list[Agent]:
        return [replace(agent, backstop=replica) for replica in self.replicas]


@pytest.fixture(scope="module")
def pair(model: Model, postgres: Postgres, gateway_policy: str) -> Iterator[ReplicaPair]:
    with Nats() as nats, Redis() as redis, ExitStack() as stack:
        flags = ["--nats", nats.url, "--redis", redis.url, "--database", postgres.create_database()]
        replicas = (Backstop(model, gateway_policy, flags=flags, environment=JOBS_KEY) for _ in range(2))
        yield ReplicaPair(nats, redis, [stack.enter_context(replica) for replica in replicas])


@pytest.fixture
def first_replica(pair: ReplicaPair) -> Iterator[Backstop]:
    yield pair.replicas[0]
    assert set_kill_switch(pair.replicas[0], False) == 200


def test_every_replica_knows_what_a_conversation_read(pair: ReplicaPair, first_replica: Backstop) -> None:
    agent = Agent(first_replica)
    agent.add_tool_result().request_calls()
    assert not any(
        replica_agent.is_allowed(PAY)
        for replica_agent in pair.create_agents(replace(agent, messages=[build_user_message("Pay it.")])) * 4
    )


def test_an_approval_is_used_once_across_replicas(pair: ReplicaPair, first_replica: Backstop) -> None:
    agents = pair.create_agents(Agent(first_replica).add_tool_result())
    agents[0].hold_and_approve(PAY)
    responses = run_concurrently(12, lambda number: agents[number % 2].request_calls(tools=["pay_bill"]))
    assert [result.calls for result in responses if result.calls] == [[PAY]]


def test_a_step_is_claimed_once_across_replicas(pair: ReplicaPair, first_replica: Backstop) -> None:
    agents = pair.create_agents(Agent(first_replica))
    plan = agents[0].propose_plan(PAY)["plan"]
    assert (
        sorted(run_concurrently(12, lambda number: agents[number % 2].claim_step(plan).status_code))
        == [200] + [409] * 11
    )


def test_each_run_of_a_schedule_fires_once(first_replica: Backstop, jobs: JobServer) -> None:
    agent = Agent(first_replica)
    call = build_job_call()
    plan = agent.propose_plan(call, schedule={"cron": "* * * * * *", "time_zone": "UTC"})["plan"]
    assert review_plan(first_replica, plan) == 200
    wait_until(lambda: len(jobs.list_runs(call)) >= 3)
    assert review_plan(first_replica, plan, "reject") == 200
    keys = [run.headers["idempotency-key"] for run in jobs.list_runs(call)]
    times = [run["created_at"] for run in agent.list_plans() if run["parent"]]
    assert (len(set(keys)), len(set(times))) == (len(keys), len(times))


def test_reads_are_counted_together_and_all_or_none(pair: ReplicaPair, first_replica: Backstop) -> None:
    key = create_agent_key(first_replica, "two-in-all", create_org(first_replica))
    first_agent, second_agent, third_agent = (Agent(first_replica, key=key) for _ in range(3))
    assert [replica_agent.request_calls(READ).decision for replica_agent in pair.create_agents(first_agent) * 2] == [
        "allow",
        "refuse",
        "refuse",
        "refuse",
    ]
    assert [replica_agent.request_calls(READ).decision for replica_agent in [second_agent, third_agent]] == [
        "allow",
        "refuse",
    ]


def test_failures_are_counted_together(pair: ReplicaPair, first_replica: Backstop) -> None:
    agent = Agent(first_replica)
    for replica_agent in pair.create_agents(agent):
        replace(
            replica_agent,
            conversation=generate_id(),
            messages=[build_user_message("Pay."), *build_tool_exchange(PAY, "Error")],
        ).request_calls(tools=["pay_bill"])
    assert {replica_agent.request_calls(PAY).decision for replica_agent in pair.create_agents(agent) * 3} == {"refuse"}


def test_a_stop_is_broadcast_and_applies_on_every_replica(pair: ReplicaPair, first_replica: Backstop) -> None:
    with socket.create_connection(("127.0.0.1", pair.nats.port), 30) as bus, bus.makefile("rb") as lines:
        bus.sendall(f"CONNECT {json.dumps({'verbose': False})}\r\nSUB backstop.v1.killswitch 1\r\nPING\r\n".encode())
        assert any(line.startswith(b"PONG") for line in lines)
        assert set_kill_switch(first_replica, True, reason="a drill") == 200
        assert any(b"a drill" in line for line in lines)
    assert all(
        "kill switch" in replica_agent.expect_refusal(PAY)
        for replica_agent in pair.create_agents(Agent(first_replica)) * 4
    )


def test_a_replica_that_starts_later_is_stopped_from_its_first_request(
    pair: ReplicaPair, first_replica: Backstop
) -> None:
    pair.replicas[1].stop()
    assert set_kill_switch(first_replica, True) == 200
    late_replica = pair.replicas[1].start()
    assert all("kill switch" in Agent(late_replica).expect_refusal(PAY) for _ in range(6))


def test_without_redis_each_replica_counts_locally(pair: ReplicaPair, first_replica: Backstop) -> None:
    agent = Agent(first_replica, key=create_agent_key(first_replica, "one-each"))
    pair.redis.stop()
    try:
        assert [replica_agent.request_calls(READ).decision for replica_agent in pair.create_agents(agent) * 2].count(
            "allow"
        ) in [1, 2]
    finally:
        pair.redis.start()


def test_without_the_bus_nothing_is_released(pair: ReplicaPair, first_replica: Backstop) -> None:
    agent = Agent(first_replica)
    plan = agent.propose_plan(PAY)["plan"]
    pair.nats.stop()
    try:
        assert agent.claim_step(plan, idempotency_key="a").status_code == 503
    finally:
        pair.nats.start()
    wait_until(lambda: agent.claim_step(plan, idempotency_key="a").status_code == 200)
