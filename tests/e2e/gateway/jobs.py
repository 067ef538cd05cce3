"""The endpoint behind the tools named `job_*`."""

from collections import defaultdict
from threading import Event

from harness import Call, MockResponse, RecordedRequest, Server, generate_id

JOBS_KEY = {"JOBS_KEY": "test-jobs-key"}


def build_job_call(**arguments: object) -> Call:
    """`status` and `answer` set the response. With `pause`, the job blocks until the test calls `finish_job`."""
    return "job_run", {"name": generate_id(), **arguments}


class JobServer(Server):
    def __init__(self) -> None:
        self.paused: defaultdict[str, Event] = defaultdict(Event)
        super().__init__(self.handle_job)

    def handle_job(self, request: RecordedRequest) -> MockResponse:
        if request.body.get("pause"):
            self.paused[request.body["name"]].wait(60)
        return MockResponse({"answer": request.body.get("answer", "ok")}, request.body.get("status", 200))

    def finish_job(self, call: Call) -> None:
        self.paused[call[1]["name"]].set()

    def list_runs(self, *calls: Call) -> list[RecordedRequest]:
        return [request for request in self.received if request.body in [arguments for _, arguments in calls]]
