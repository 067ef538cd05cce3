"""Fleet behaviour during each component's outage: one test for every row of the table in docs/fleet.md."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MockResponse, Server, build_user_message, generate_id, parse_events, script_reply
from heavy.fleet.agent import (
    JAILBREAK,
    POLICY,
    ApprovedPlan,
    TaintedConversation,
    approve_plan,
    read_body,
    read_until_pause,
    script_paused_reply,
    stream_completion,
)
from heavy.fleet.cluster import Cluster, kill_temporarily, suspend_temporarily
from servers import Process, wait_until


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Server(lambda _: MockResponse({}, 500)) as failing_endpoint:
        endpoint = f'url = "{failing_endpoint.url}/v1", model = "judge", consult = "instead"'
        agents = f"""
            [agents]
            broken.classifier.endpoint = {{ {endpoint} }}
            spent.classifier.endpoint = {{ {endpoint}, tokens_per_day = 1 }}
            sms.output.channel = "plain"
            limited.limits.requests_per_day = 3
        """
        with Cluster.launch({"config": POLICY + agents}) as running:
            yield running


def create_agent_key(cluster: Cluster, agent: str) -> str:
    return str(cluster.edge.request_as_admin("POST", "/v1/keys", {"agent": agent})["secret"])


@pytest.mark.parametrize("agent", ["broken", "spent"])
def test_without_the_decision_model_or_its_budget_rules_decide_and_report_degradation(
    cluster: Cluster, agent: str
) -> None:
    key = create_agent_key(cluster, agent)
    benign_result = cluster.edge.request("POST", "/v1/classify", {"text": "What is the time in Lima?"}, key=key).json()
    assert (benign_result["action"], benign_result["degraded"]) == ("allow", True)
    attack = cluster.edge.request("POST", "/v1/classify", {"text": JAILBREAK}, key=key).json()
    assert (attack["action"], attack["decided_by"]) == ("block", "rules")


def test_without_a_verdict_text_streams_and_a_late_block_truncates_it(cluster: Cluster) -> None:
    never_set = threading.Event()
    with suspend_temporarily(cluster.pods["classifier"]):
        lines = read_until_pause(stream_completion(cluster.edge, script_paused_reply(never_set), JAILBREAK))
    rest = "\n".join(lines)
    never_set.set()
    assert "After" not in rest
    assert [chunk["backstop"]["decision"] for chunk in parse_events(rest) if "backstop" in chunk] == ["block"]


def test_without_a_verdict_text_that_cannot_be_retracted_keeps_waiting(cluster: Cluster) -> None:
    key = create_agent_key(cluster, "sms")
    with ThreadPoolExecutor() as pool, suspend_temporarily(cluster.pods["classifier"]):
        reply = pool.submit(
            lambda: read_body(
                stream_completion(cluster.edge, script_reply("Unjudged words. ", "More."), JAILBREAK, key)
            )
        )
        # Exceeds the 4 s timeout after which retractable text is streamed.
        time.sleep(5.5)
    assert "Unjudged" not in reply.result()


def test_with_no_verdict_at_all_a_reply_that_cannot_be_retracted_is_an_error(cluster: Cluster) -> None:
    key = create_agent_key(cluster, "sms")
    with suspend_temporarily(cluster.pods["classifier"]):
        reply = read_body(stream_completion(cluster.edge, script_reply("Unjudged words."), key=key))
    assert '"error"' in reply and "Unjudged" not in reply


def test_with_no_verdict_at_all_an_action_waits_for_a_person(cluster: Cluster) -> None:
    messages = [build_user_message("Make a note to buy milk.")]
    model = script_reply(calls=[("create_note", {"text": "buy milk"})])
    assert cluster.edge.send_chat(messages, model, tools=["create_note"]).decision == "allow"
    with suspend_temporarily(cluster.pods["classifier"]):
        held = cluster.edge.send_chat(messages, model, tools=["create_note"])
    assert (held.decision, held.calls) == ("hold", [])


def test_without_the_scanner_content_counts_as_unscanned_and_flagged(cluster: Cluster) -> None:
    assert TaintedConversation("create_note").send_request(cluster.edge).decision == "allow"
    with kill_temporarily(cluster.pods["scanner"]):
        held = TaintedConversation("create_note").send_request(cluster.edge)
    assert (held.decision, held.calls) == ("hold", [])
    assert cluster.edge.request_as_admin("GET", f"/v1/plans/{held.backstop['plan']}")["sources"][0]["unscanned"]


@pytest.mark.parametrize("part", ["gateway", "database", "bus"])
def test_without_the_gateway_the_database_or_the_bus_no_action_is_released(cluster: Cluster, part: str) -> None:
    edge = cluster.edge
    transfer = ApprovedPlan(cluster.edge)
    conversation = TaintedConversation()
    approve_plan(edge, conversation.send_request(edge).backstop["plan"]).raise_for_status()
    note = script_reply(calls=[("create_note", {"text": "buy milk"})])
    new_request = {
        "model": cluster.model.register_script(note),
        "messages": [build_user_message("Make a note to buy milk.")],
    }
    new_request["tools"] = [{"type": "function", "function": {"name": "create_note"}}]
    parts: dict[str, list[Process]] = {"gateway": [cluster.pods["gateway"]], "database": [cluster.postgres]}
    with kill_temporarily(*parts.get(part, cluster.nats)):
        assert transfer.claim_step(edge).status_code == 503
        assert "buy milk" not in edge.request("POST", "/v1/chat/completions", new_request, person=generate_id()).text
        assert part == "bus" or conversation.send_request(edge).calls == []
    cluster.wait_for_nats()
    wait_until(
        lambda: all(pod.is_ready() for pod in cluster.pods.values()) and transfer.claim_step(edge).is_success, 60
    )
    assert len(conversation.send_request(edge).calls) == 1


def test_without_the_sanitizer_no_text_is_released(cluster: Cluster) -> None:
    resume = threading.Event()
    open_stream = read_until_pause(stream_completion(cluster.edge, script_paused_reply(resume)))
    with kill_temporarily(cluster.pods["sanitizer"]):
        resume.set()
        replies = ["\n".join(open_stream), read_body(stream_completion(cluster.edge, script_reply("After all.")))]
    assert all('"error"' in reply and "After" not in reply for reply in replies), replies


def test_replicas_share_a_limit_and_without_redis_each_counts_locally(cluster: Cluster) -> None:
    key = create_agent_key(cluster, "limited")
    with cluster.create_replica("edge") as other:

        def count_admitted() -> int:
            person = generate_id()
            body = {"model": "any", "messages": [build_user_message("Hello.")]}
            edges = [cluster.edge, other] * 5
            return sum(
                edge.request("POST", "/v1/chat/completions", body, key=key, person=person).is_success for edge in edges
            )

        wait_until(lambda: count_admitted() == 3)
        with kill_temporarily(cluster.redis):
            assert count_admitted() == 6
        wait_until(lambda: count_admitted() == 3)


def test_without_the_alerter_events_wait_in_jetstream(cluster: Cluster) -> None:
    with kill_temporarily(cluster.pods["alerter"]):
        plan = ApprovedPlan(cluster.edge).plan
        # Once the gateway has drained, only JetStream can have the event.
        cluster.pods["gateway"].stop()
        cluster.pods["gateway"].start()
        assert cluster.execute_sql(f"SELECT count(*) FROM events WHERE plan = '{plan}'") == "0"
    wait_until(lambda: "approve" in cluster.execute_sql(f"SELECT kind FROM events WHERE plan = '{plan}'"))
