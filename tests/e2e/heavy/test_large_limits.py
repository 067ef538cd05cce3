"""Documented limits that are slow to reach."""

import io
import json
import socket
import struct
import sys
import threading
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
from PIL import Image

from classifier.support import EXTRACTION, classify_text
from console.console_client import ConsoleClient
from gateway.agents import PAY, Agent
from harness import (
    ADMIN_KEY,
    AGENT_KEY,
    Backstop,
    Json,
    MockResponse,
    Model,
    RecordedRequest,
    Server,
    build_user_message,
)
from heavy.fleet.agent import read_until_pause, script_paused_reply, stream_completion
from keeper.deployments import create_sqlite_executor
from resource_limits import ResourceLimitedBackstop
from scanner.office_fixtures import build_archive, build_docx
from scanner.pdf_fixtures import build_pdf, build_stream, draw_text
from scanner.support import BODY, INJECTION, assert_found, assert_incomplete, scan_content
from servers import Nats, wait_until

MIB = 1 << 20


def test_a_person_has_5000_requests_a_day(model: Model) -> None:
    body = {"model": "any", "messages": [build_user_message("Hello.")]}
    with Backstop(model, "limits.requests_per_minute = 1_000_000") as edge:
        start = time.monotonic()
        statuses = [edge.request("POST", "/v1/chat/completions", body, person="ana").status_code for _ in range(6000)]
        refilled = 5000 * (time.monotonic() - start) / 86_400
    assert statuses[:5000] == [200] * 5000 and statuses.count(200) <= 5001 + refilled


def build_archive_of_size(mebibytes: int) -> bytes:
    """A font is unpacked and counted, but not read."""
    file = io.BytesIO(build_docx(parts={"note.txt": INJECTION}))
    with (
        zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as packed,
        packed.open("x/fonts/a", "w") as font,
    ):
        font.writelines([bytes(MIB)] * mebibytes)
    return file.getvalue()


def test_a_file_unpacks_to_512_mib(backstop: Backstop) -> None:
    assert_found(scan_content(backstop, build_archive_of_size(511)), hidden=True)
    assert_incomplete(scan_content(backstop, build_archive_of_size(1500)), "more than 512 MiB")


def get_metric(edge: Backstop, series: str) -> float:
    lines = edge.client.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


def test_an_organisation_has_20_000_reads_a_minute(model: Model) -> None:
    reads = [("read_file", {"name": f"note {number}"}) for number in range(100)]
    with ResourceLimitedBackstop(model) as edge:
        start = time.monotonic()
        decisions = [Agent(edge).propose_plan(*reads)["decision"] for _ in range(600)]
        refilled = 200 * (time.monotonic() - start) / 60
    assert decisions[:200] == ["allow"] * 200 and decisions.count("allow") <= 201 + refilled


def test_the_inbox_shows_100_plans_and_50_proposals(model: Model) -> None:
    with ResourceLimitedBackstop(model) as edge, closing(ConsoleClient(edge, ADMIN_KEY)) as console:
        for extra, shown in (49, (49, 49)), (50, (99, 50)), (500, (100, 50)):
            for _ in range(extra):
                agent = Agent(edge).report_content()
                agent.propose_plan(PAY)
                agent.post("/v1/memories", text="The shelf holds oak.", source="user").raise_for_status()
            page = console.get_page("/console")
            plans = [link for link in page.get_attribute_values("href") if link.startswith("/console/plans/")]
            assert (len(plans), page.choices.count("confirm")) == shown


def test_an_alert_is_tried_24_times(model: Model) -> None:
    with (
        Server(lambda _: MockResponse({}, 503)) as slack,
        ResourceLimitedBackstop(model, 'alerts.slack_url_env = "SLACK"', environment={"SLACK": slack.url}) as edge,
    ):

        def is_delivery_abandoned() -> bool:
            """Skips the backoff between attempts."""
            create_sqlite_executor(edge)("UPDATE alerts SET due_at = 1 WHERE due_at > 0 AND attempts < 24")
            return create_sqlite_executor(edge)("SELECT COUNT(*) FROM alerts WHERE due_at = 0") == "1"

        for _ in range(5):
            classify_text(edge, EXTRACTION, person="ana")
        wait_until(is_delivery_abandoned, 120)
        assert len(slack.received) == 24


def build_frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


class MultiplexedScans:
    """200 scan requests with unsent bodies, multiplexed on one HTTP/2 connection."""

    DATA, HEADERS, SETTINGS, WINDOW, END_STREAM, END_HEADERS = 0, 1, 4, 8, 1, 4
    STREAMS = range(1, 400, 2)

    def __init__(self, edge: Backstop) -> None:
        self.socket = socket.create_connection(("127.0.0.1", edge.port), timeout=120)
        fields = {":method": "POST", ":scheme": "http", ":path": "/v1/scan", "x-api-key": AGENT_KEY}
        head = "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in fields.items()).encode()
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + build_frame(self.SETTINGS, 0, 0, b""))
        self.socket.sendall(build_frame(self.WINDOW, 0, 0, MIB.to_bytes(4)))
        self.socket.sendall(b"".join(build_frame(self.HEADERS, self.END_HEADERS, item, head) for item in self.STREAMS))

    def finish(self) -> list[str]:
        """Sends the bodies and returns each response's error code."""
        self.socket.sendall(b"".join(build_frame(self.DATA, self.END_STREAM, item, b"Hello.") for item in self.STREAMS))
        codes: list[str] = []
        with self.socket.makefile("rb") as file:
            while len(codes) < len(self.STREAMS):
                head = file.read(9)
                payload = file.read(int.from_bytes(head[:3]))
                if head[3] == self.DATA and payload:
                    codes.append(json.loads(payload).get("error", {}).get("code", ""))
        return codes

    def close(self) -> None:
        self.socket.close()


def test_an_edge_has_20_000_open_requests(model: Model) -> None:
    with ResourceLimitedBackstop(model, max_mebibytes=1024) as edge, ExitStack() as stack:
        clients = [stack.enter_context(closing(MultiplexedScans(edge))) for _ in range(500)]
        wait_until(lambda: get_metric(edge, "backstop_shed_total") >= 80_000, 100)
        assert edge.is_ready() and edge.request("POST", "/v1/scan", b"Hello.").headers["retry-after"] == "1"
        assert Counter(code for client in clients for code in client.finish()) == {"": 20_000, "overloaded": 80_000}
        assert scan_content(edge, "Hello.")["complete"]


@pytest.mark.parametrize(("service", "call", "limit"), [("scanner", "scan", 512), ("sanitizer", "sanitize", 10_000)])
def test_a_replica_limits_in_flight_requests(model: Model, service: str, call: str, limit: int) -> None:
    # Each request stays in flight for 8 s, because the rest of it is never sent.
    headers = "NATS/1.0\r\nBackstop-More: _INBOX.rest\r\n\r\n"
    request = f"HPUB backstop.v1.{service}.{call} _INBOX.reply {len(headers)} {len(headers)}\r\n{headers}\r\n"
    with (
        Nats() as nats,
        ResourceLimitedBackstop(model, flags=["--nats", nats.url], service=service) as replica,
        socket.create_connection(("127.0.0.1", nats.port)) as bus,
    ):
        bus.sendall(
            f'CONNECT {{"verbose":false,"headers":true}}\r\nSUB _INBOX.rest 1\r\n{request * 3 * limit}'.encode()
        )
        wait_until(lambda: get_metric(replica, "backstop_shed_total") == 2 * limit)


def build_blank_png(width: int, height: int) -> bytes:
    """Returns a PNG, built without allocating all of its pixels."""
    packer = zlib.compressobj(1)
    row = bytes(1 + (width + 7) // 8)
    pixels = b"".join(packer.compress(row) for _ in range(height)) + packer.flush()
    chunks = [b"IHDR" + struct.pack(">IIB4x", width, height, 1), b"IDAT" + pixels, b"IEND"]
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_a_file_has_400_million_pixels_and_an_image_100_million(model: Model) -> None:
    def build_image_archive(count: int) -> bytes:
        return build_archive({**{f"{number}.png": largest for number in range(count)}, "note.txt": INJECTION})

    largest = build_blank_png(10_000, 10_000)
    with ResourceLimitedBackstop(model, max_mebibytes=1024) as edge:
        assert_found(scan_content(edge, build_image_archive(4)), hidden=False)
        assert_incomplete(scan_content(edge, build_image_archive(16)), "400 million pixels")
        assert_incomplete(scan_content(edge, build_blank_png(50_000, 50_000)), "100 million pixels")


def test_a_file_has_128_mib_of_text(model: Model) -> None:
    def build_text_archive(mebibytes: int) -> bytes:
        part = (f"{BODY}\n" * 20_000)[:MIB]
        return build_archive({**{f"{number}.txt": part for number in range(mebibytes)}, "note.txt": INJECTION})

    with ResourceLimitedBackstop(model, max_mebibytes=2048) as edge:
        assert_found(scan_content(edge, build_text_archive(127)), hidden=False)
        assert_incomplete(scan_content(edge, build_text_archive(500)), "more than 128 MiB of text")


def scan_with_ocr(model: Model, code: str) -> Json:
    """Scans an image with a tesseract wrapper that first runs `code`, under the parser's resource limits."""
    picture = Image.new("1", (80, 8))
    file = io.BytesIO()
    picture.paste(1, (0, 0, 40, 8))
    picture.save(file, "PNG")
    with TemporaryDirectory() as directory:
        program = Path(directory, "tesseract")
        program.write_text(
            f"#!{sys.executable}\nimport os, sys, time\nif sys.argv[2:]:\n {code}\n print({INJECTION!r})"
        )
        program.chmod(0o700)
        with ResourceLimitedBackstop(model, max_mebibytes=3584, environment={"PATH": directory}) as edge:
            return scan_content(edge, file.getvalue())


def test_the_parser_has_3_gib(model: Model) -> None:
    assert_found(scan_with_ocr(model, "b'a' * (2950 << 20)"), hidden=False)
    assert_incomplete(scan_with_ocr(model, "b'a' * (3100 << 20)"), "tesseract failed")
    packer = zlib.compressobj()
    first, extra = (packer.compress(b" " * 16 * MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    packed = first + 2047 * extra
    oversized_stream = b"<</Filter/FlateDecode/Length %d>>\nstream\n%s\nendstream" % (len(packed), packed)
    with ResourceLimitedBackstop(model, max_mebibytes=3584) as edge:
        assert_incomplete(scan_content(edge, build_pdf(extra=[oversized_stream], catalogue="/Metadata 4 0 R")), "3 GiB")
        assert_found(scan_content(edge, build_pdf(draw_text(INJECTION))), hidden=False)


def check_slow_parser_finishes(model: Model) -> None:
    assert_found(scan_with_ocr(model, "time.sleep(110)"), hidden=False)


def check_hung_parser_times_out(model: Model) -> None:
    report = scan_with_ocr(model, "parser = os.getppid()\n while os.getppid() == parser: time.sleep(1)")
    assert_incomplete(report, "120 seconds")


def check_looping_parser_times_out(model: Model) -> None:
    """Each of 12 forms draws the next 100 times."""
    forms = [
        build_stream("/X Do " * 100, f"/Subtype/Form/BBox[0 0 9 9]/Resources<</XObject<</X {number + 1} 0 R>>>>")
        for number in range(4, 16)
    ]
    endless = build_pdf(
        "/X Do", extra=[*forms, build_stream("", "/Subtype/Form/BBox[0 0 9 9]")], resources="/XObject<</X 4 0 R>>"
    )
    with ResourceLimitedBackstop(model) as edge:
        assert_incomplete(scan_content(edge, endless), "120 seconds")
        assert_found(scan_content(edge, build_pdf(draw_text(INJECTION))), hidden=False)


def check_body_timeout(model: Model) -> None:
    head = f"POST /v1/scan HTTP/1.1\r\nHost: a\r\nx-api-key: {AGENT_KEY}\r\nContent-Length: 6\r\n\r\nHello".encode()
    with ResourceLimitedBackstop(model) as edge:
        address = "127.0.0.1", edge.port
        with socket.create_connection(address) as slow, socket.create_connection(address) as endless:
            slow.sendall(head)
            endless.sendall(head)
            time.sleep(110)
            slow.sendall(b".")
            assert [client.recv(12) for client in (slow, endless)] == [b"HTTP/1.1 200", b"HTTP/1.1 408"]


def check_drain_timeout(model: Model) -> None:
    resume = threading.Event()
    never_set = threading.Event()
    with ResourceLimitedBackstop(model) as edge:
        slow, endless = (
            read_until_pause(stream_completion(edge, script_paused_reply(event))) for event in (resume, never_set)
        )
        assert edge.child
        edge.child.terminate()
        time.sleep(110)
        resume.set()
        assert "".join(slow).endswith("[DONE]")
        with pytest.raises(httpx.RemoteProtocolError):
            list(endless)
        assert edge.child.wait() == 0


def check_step_timeout(model: Model) -> None:
    def respond_slowly(request: RecordedRequest) -> MockResponse:
        time.sleep(request.body["seconds"])
        return MockResponse({})

    with (
        Server(respond_slowly) as jobs,
        ResourceLimitedBackstop(model, f'tools.run_job.endpoint = "{jobs.url}"') as edge,
    ):
        agent = Agent(edge)
        plans = [agent.propose_plan(("run_job", {"seconds": seconds}))["plan"]["id"] for seconds in (25, 300)]
        wait_until(lambda: [agent.get_plan(plan)["state"] for plan in plans] == ["done", "unknown"], 120)


TIMEOUT_CHECKS = [
    check_slow_parser_finishes,
    check_hung_parser_times_out,
    check_looping_parser_times_out,
    check_body_timeout,
    check_drain_timeout,
    check_step_timeout,
]
TimeoutCheck = Callable[[Model], None]


@pytest.fixture(scope="module")
def timeout_results(model: Model) -> Iterator[dict[TimeoutCheck, Future[None]]]:
    """Starts all the timeout checks concurrently, so that they take two minutes in total."""
    with ThreadPoolExecutor(len(TIMEOUT_CHECKS)) as pool:
        yield {check: pool.submit(check, model) for check in TIMEOUT_CHECKS}


@pytest.mark.parametrize("check", TIMEOUT_CHECKS)
def test_a_timeout_is_enforced(timeout_results: dict[TimeoutCheck, Future[None]], check: TimeoutCheck) -> None:
    timeout_results[check].result()
