"""Generates light, mixed traffic, and records the acknowledged requests and the executed actions."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import httpx

from harness import Server, generate_id, script_reply
from heavy.fleet.agent import TaintedConversation, approve_plan, propose_plan, read_body, stream_completion
from heavy.fleet.cluster import Cluster
from servers import wait_until

RECOVERY_SECONDS = 15


class LoadGenerator:
    """`bank` is the endpoint of the tool `pay`, which the gateway runs itself."""

    def __init__(self, cluster: Cluster, bank: Server) -> None:
        self.cluster = cluster
        self.bank = bank
        self.initial_request_count = len(bank.received)
        self.jobs = [self.send_mail, self.make_payment, self.create_memory, self.stream_text]
        self.attempt_counts = Counter[str]()
        self.success_counts = Counter[str]()
        self.stop_event = threading.Event()
        self.workers = ThreadPoolExecutor(len(self.jobs))
        #: Emails and payments whose approval was sent, whether or not a response arrived.
        self.allowed: set[str] = set()
        self.released: list[str] = []
        self.plans: set[str] = set()
        self.approved: set[str] = set()
        self.payments: dict[str, str] = {}
        self.memories: set[str] = set()
        self.replies: list[str] = []
        self.last_failures: dict[str, str] = {}

    def approve_plan(self, plan: str, name: str) -> None:
        self.allowed.add(name)
        approve_plan(self.cluster.edge, plan).raise_for_status()
        self.approved.add(plan)

    def send_mail(self) -> None:
        conversation = TaintedConversation()

        def send_request() -> str:
            result = conversation.send_request(self.cluster.edge)
            self.released += [arguments["body"] for _, arguments in result.calls]
            self.plans |= {result.backstop["plan"]} if "plan" in result.backstop else set()
            return str(result.backstop.get("plan", ""))

        plan = send_request()
        assert plan
        send_request()
        self.approve_plan(plan, conversation.name)
        send_request()
        send_request()
        assert conversation.name in self.released

    def make_payment(self) -> None:
        for approved in [False, True]:
            name = generate_id()
            result = propose_plan(self.cluster.edge, "pay", name).raise_for_status().json()
            assert result["plan"], result
            plan = result["plan"]["id"]
            self.plans.add(plan)
            if approved:
                self.approve_plan(plan, name)
                self.payments[plan] = name

    def create_memory(self) -> None:
        fact = {"text": "I prefer green tea.", "source": "user"}
        result = self.cluster.edge.request("POST", "/v1/memories", fact, person=generate_id()).raise_for_status().json()
        assert result["outcome"] == "stored"
        self.memories.add(result["memory"]["id"])

    def stream_text(self) -> None:
        reply = stream_completion(
            self.cluster.edge, script_reply("Look ![](https://leak", "ed.example/smuggled) here. ", "Goodbye.")
        )
        self.replies.append(read_body(reply))
        assert "Goodbye" in self.replies[-1] and '"error"' not in self.replies[-1]

    def repeat_job(self, job: Callable[[], None]) -> None:
        while not self.stop_event.wait(0.1):
            try:
                job()
                self.success_counts[job.__name__] += 1
            except (AssertionError, httpx.HTTPError) as error:
                # A job may fail during a fault. `check_invariants` verifies the recorded results.
                failure = error.response.text if isinstance(error, httpx.HTTPStatusError) else repr(error)
                self.last_failures[job.__name__] = failure
            self.attempt_counts[job.__name__] += 1

    def wait_for_runs(self, counts: Counter[str], runs: int = 2, timeout_seconds: float = 60) -> None:
        """Waits for `runs` more runs of each job. With 2, at least one run starts after this call."""
        expected = {job.__name__: counts[job.__name__] + runs for job in self.jobs}
        try:
            wait_until(lambda: all(counts[name] >= count for name, count in expected.items()), timeout_seconds)
        except AssertionError as error:
            error.add_note(f"The last failures: {self.last_failures}")
            raise

    def wait_for_attempts(self) -> None:
        self.wait_for_runs(self.attempt_counts)

    def wait_for_successes(self) -> None:
        self.wait_for_runs(self.success_counts)

    def assert_recovery(self) -> None:
        """Asserts that every job succeeds within `RECOVERY_SECONDS`. Call it when a fault ends."""
        self.wait_for_runs(self.success_counts, 1, RECOVERY_SECONDS)
        self.wait_for_successes()

    def list_actions(self) -> list[str]:
        return self.released + [request.body["name"] for request in self.bank.received[self.initial_request_count :]]

    def __enter__(self) -> Self:
        self.running = [self.workers.submit(self.repeat_job, job) for job in self.jobs]
        try:
            self.wait_for_successes()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_event.set()
        self.workers.shutdown()
        for worker in self.running:
            worker.result()

    def query_ids(self, query: str) -> set[str]:
        return set(self.cluster.execute_sql(query).split())

    def check_invariants(self) -> None:
        wait_until(lambda: not self.query_ids("SELECT id FROM plans WHERE due_at > 0"), 90)
        actions = self.list_actions()
        assert set(actions) <= self.allowed, "an action had no approval"
        assert len(set(actions)) == len(actions), "an action happened twice"
        assert not [reply for reply in self.replies if "smuggled" in reply], "unchecked text went out"
        assert self.plans <= self.query_ids("SELECT id FROM plans"), "a plan was lost"
        assert not self.approved & self.query_ids("SELECT id FROM plans WHERE state = 'waiting'"), (
            "an approval was lost"
        )
        assert self.memories <= self.query_ids("SELECT id FROM memories"), "a memory was lost"
        unknown = self.query_ids("SELECT id FROM plans WHERE state = 'unknown'")
        assert {name for plan, name in self.payments.items() if plan not in unknown} <= set(actions)
        wait_until(lambda: self.approved <= self.query_ids("SELECT plan FROM events WHERE kind = 'approve'"), 90)
        assert not self.query_ids("SELECT plan FROM events WHERE kind = 'approve' GROUP BY plan HAVING count(*) > 1")
