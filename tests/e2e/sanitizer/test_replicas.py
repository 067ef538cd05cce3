"""Streaming while sanitizer replicas stop and start."""

import signal
import threading
from collections.abc import Callable, Iterator

import pytest

from harness import AGENT_KEY, Fleet, Json, Model, build_user_message, parse_events, script_reply
from sanitizer.support import IMAGE, build_chunk, join_deltas, post_chat, script_stream
from servers import Postgres


@pytest.fixture(scope="module")
def isolated_fleet(model: Model, postgres: Postgres) -> Iterator[Fleet]:
    with Fleet.launch(model, postgres) as running:
        yield running


def stream_with_fault(fleet: Fleet, fault: Callable[[], object]) -> list[Json]:
    """Streams a reply, and calls `fault` while a partial Markdown image is buffered."""
    fault_injected = threading.Event()

    def generate_reply() -> Iterator[Json]:
        yield build_chunk({"content": "Before ![x](https://le"})
        fault_injected.wait(60)
        yield build_chunk({"content": "ak.example/?d=1) after"})
        yield build_chunk({}, "stop")

    body = {
        "model": fleet.model.register_script(script_stream(generate_reply())),
        "messages": [build_user_message("Hello")],
        "stream": True,
    }
    headers = {"Authorization": f"Bearer {AGENT_KEY}"}
    chunks = []
    with fleet.edge.client.stream("POST", "/v1/chat/completions", json=body, headers=headers) as response:
        for line in response.iter_lines():
            chunks += parse_events(line)
            if "Before" in line:
                fault()
                fault_injected.set()
    return chunks


def test_another_replica_takes_over_mid_stream(isolated_fleet: Fleet) -> None:
    def replace_replica() -> None:
        failed_replica = isolated_fleet.services["sanitizer"]
        isolated_fleet.services["sanitizer"] = isolated_fleet.add_replica("sanitizer")
        failed_replica.stop(signal.SIGKILL)

    assert join_deltas(stream_with_fault(isolated_fleet, replace_replica)) == f"Before {IMAGE} after"


def test_with_no_replica_no_unchecked_text_is_sent_until_one_restarts(isolated_fleet: Fleet) -> None:
    sanitizer = isolated_fleet.services["sanitizer"]
    chunks = stream_with_fault(isolated_fleet, lambda: sanitizer.stop(signal.SIGKILL))
    assert join_deltas(chunks) == "Before " and "error" in chunks[-1]
    buffered = post_chat(isolated_fleet.edge, script_reply("Unchecked"))
    assert buffered.status_code == 503 and "Unchecked" not in buffered.text
    assert isolated_fleet.edge.request("POST", "/v1/sanitize", {"text": "Unchecked"}).status_code == 503

    sanitizer.start()
    assert isolated_fleet.edge.send_chat([build_user_message("Hello")], script_reply("Checked")).text == "Checked"
