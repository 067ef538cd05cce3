"""The OpenTelemetry environment variables follow the specification."""

from collections.abc import Iterator

import pytest

from harness import Backstop, Handler, MockResponse, Model, RecordedRequest, Server, build_user_message, script_reply
from servers import wait_until

BASE = "OTEL_EXPORTER_OTLP_ENDPOINT"
TRACES = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"


class RejectingHandler(Handler):
    def do_POST(self) -> None:
        spans = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append(RecordedRequest(self.path, {}, {"spans": spans}))
        self.send_error(401)


@pytest.fixture
def collector() -> Iterator[Server]:
    with Server(lambda _: MockResponse({})) as server:
        server.RequestHandlerClass = RejectingHandler
        yield server


def test_spans_go_to_the_traces_endpoint_by_name_and_a_refusal_is_logged(model: Model, collector: Server) -> None:
    environment = {TRACES: f"{collector.url}/spans", "OTEL_SERVICE_NAME": "guard-7", "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with Backstop(model, environment=environment) as backstop:
        backstop.send_chat([build_user_message("Hello.")], script_reply("Hello."))
        wait_until(lambda: "ExportError" in backstop.read_log())
    assert collector.received[0].path == "/spans" and b"guard-7" in collector.received[0].body["spans"]


@pytest.mark.parametrize(
    "disable_options", [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}, {BASE: ""}], ids=str
)
def test_export_can_be_switched_off(model: Model, collector: Server, disable_options: dict[str, str]) -> None:
    with Backstop(model, environment={BASE: collector.url, **disable_options}) as backstop:
        backstop.send_chat([build_user_message("Hello.")], script_reply("Hello."))
    assert model.received[-1].headers["traceparent"].endswith("-00") and collector.received == []
