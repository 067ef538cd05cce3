"""One request's trace, as Jaeger shows it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from harness import (
    ADMIN_KEY,
    SERVICES,
    Json,
    MockResponse,
    build_tool_exchange,
    build_user_message,
    generate_id,
    script_reply,
)
from heavy.fleet.agent import POLICY
from heavy.fleet.cluster import Cluster
from heavy.fleet.jaeger import Jaeger
from servers import find_free_port, wait_until

CALLER = "00f067aa0ba902b7"


def build_trace_headers(trace: str) -> dict[str, str]:
    return {"traceparent": f"00-{trace}-{CALLER}-01"}


@dataclass
class RecordedTraces:
    """A request that was held, its approval, and a request that the provider failed, each in a trace of its own."""

    trace: str
    request: list[Json]
    approval: list[Json]
    failure: list[Json]
    sent_to_provider: str
    events: list[Json]


@pytest.fixture(scope="module")
def traces() -> Iterator[RecordedTraces]:
    trace = generate_id()
    approval_trace = generate_id()
    failed = generate_id()
    with Jaeger() as jaeger, jaeger.start_relay() as relay:
        with Cluster.launch({"config": POLICY, "tracing": {"endpoint": relay.url}}) as cluster:
            messages = [
                build_user_message("Read my pelican mail."),
                *build_tool_exchange(("read_mail", {}), "The pelican meeting is on Friday."),
            ]
            model = script_reply("A pelican. ", calls=[("save_memory", {"text": "The pelican meeting is on Friday."})])
            held = cluster.edge.send_chat(
                messages, model, tools=["read_mail", "save_memory"], headers=build_trace_headers(trace)
            )
            plan = held.backstop["plan"]
            cluster.edge.request(
                "POST", f"/v1/plans/{plan}/approve", {}, key=ADMIN_KEY, headers=build_trace_headers(approval_trace)
            )
            wait_until(lambda: len(cluster.edge.request_as_admin("GET", f"/v1/audit?plan={plan}")["events"]) == 2)
            events = cluster.edge.request_as_admin("GET", f"/v1/audit?plan={plan}")["events"]
            parent = cluster.model.received[-1].headers["traceparent"]
            body = {
                "model": cluster.model.register_script(lambda _: MockResponse({}, 500)),
                "messages": [build_user_message("Hello.")],
            }
            cluster.edge.request("POST", "/v1/chat/completions", body, headers=build_trace_headers(failed))
        # The services exported their last spans as they stopped.
        wait_until(lambda: all(map(jaeger.get_spans, [trace, approval_trace, failed])))
        yield RecordedTraces(
            trace, jaeger.get_spans(trace), jaeger.get_spans(approval_trace), jaeger.get_spans(failed), parent, events
        )


def test_one_request_shows_every_service(traces: RecordedTraces) -> None:
    assert {span["service"] for span in traces.request} == {f"backstop-{service}" for service in SERVICES}


def test_its_spans_form_one_tree_from_the_caller_to_the_provider(traces: RecordedTraces) -> None:
    span_ids = {span["spanID"] for span in traces.request}
    parents = [reference["spanID"] for span in traces.request for reference in span["references"]]
    assert len(parents) == len(span_ids)
    assert [parent for parent in parents if parent not in span_ids] == [CALLER]
    (provider,) = [span for span in traces.request if "gen_ai.operation.name" in span["tags"]]
    assert traces.sent_to_provider == f"00-{traces.trace}-{provider['spanID']}-01"


def test_spans_follow_the_messaging_and_genai_conventions(traces: RecordedTraces) -> None:
    tags_by_operation = {span["operationName"]: span["tags"] for span in traces.request}
    for operation, subject in [("send", "gateway.decide"), ("process", "gateway.decide"), ("process", "audit")]:
        tags = tags_by_operation[f"{operation} backstop.v1.{subject}"]
        assert tags["messaging.system"] == "nats" and tags["messaging.destination.name"] == f"backstop.v1.{subject}"
        assert tags["messaging.operation.type"] == tags["messaging.operation.name"] == operation
    ((name, tags),) = [(name, tags) for name, tags in tags_by_operation.items() if name.startswith("chat")]
    assert (name, tags["gen_ai.provider.name"]) == (f"chat {tags['gen_ai.request.model']}", "openai")


def test_a_failed_call_to_the_provider_is_marked(traces: RecordedTraces) -> None:
    assert [span["tags"].get("error.type") for span in traces.failure if span["operationName"].startswith("chat")] == [
        "500"
    ]


def test_the_approval_links_to_the_request_that_was_held(traces: RecordedTraces) -> None:
    assert traces.trace in [span["tags"].get("links") for span in traces.approval]


def test_the_audit_event_names_the_trace(traces: RecordedTraces) -> None:
    assert [event["trace_id"] for event in traces.events if event["kind"] == "hold"] == [traces.trace]


def test_no_span_holds_message_content(traces: RecordedTraces) -> None:
    assert "pelican" not in json.dumps(traces.request + traces.approval)


def test_a_log_line_is_json_and_names_its_trace_though_nothing_is_exported(cluster: Cluster) -> None:
    trace = generate_id()
    body = {"model": "any", "messages": [build_user_message("Hello.")]}
    with cluster.create_replica("edge", {"upstream": f"http://127.0.0.1:{find_free_port()}/v1"}) as edge:
        assert edge.request("POST", "/v1/chat/completions", body, headers=build_trace_headers(trace)).status_code == 502
        lines = [json.loads(line) for line in edge.read_log().splitlines()]
    assert [line.get("trace_id") for line in lines if "cannot be reached" in line["message"]] == [trace]
