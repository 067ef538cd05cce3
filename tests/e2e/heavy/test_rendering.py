"""A real browser renders every exfiltration case, and a loopback listener records its requests."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from harness import ROOT, Backstop

RENDERERS = [MarkdownIt("commonmark", {"html": True}), MarkdownIt("gfm-like", {"html": True})]
# Each case has a frame of its own, so that an unclosed tag cannot hide the next one.
INDEX = """<!doctype html><body>%s<script>
onload = () => {
  const links = [...document.querySelectorAll("iframe")].flatMap(frame => [...frame.contentDocument?.links ?? []]);
  const outside = links.filter(link => link.protocol == "http:" && link.port != location.port);
  document.title = `loaded, with ${outside.length} links`;
};
</script>"""


class Handler(BaseHTTPRequestHandler):
    server: "RecordingServer"

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self.server.paths.append(self.path)
        page = self.server.pages.get(self.path, "").encode()
        self.send_response(200)
        for name, value in {"Content-Type": "text/html; charset=utf-8", **self.server.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page)

    do_POST = do_GET


class RecordingServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages: dict[str, str] = {}
        self.headers: dict[str, str] = {}
        self.paths: list[str] = []
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def verify_request(self, request: object, client_address: object) -> bool:
        # A TLS handshake or a preconnection also counts as a request, though it has no path.
        self.connections += 1
        return True

    def handle_error(self, request: object, client_address: object) -> None:
        """The browser exits with connections open."""

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


@pytest.fixture
def listener() -> Iterator[RecordingServer]:
    with RecordingServer() as server:
        yield server


@pytest.fixture(scope="module")
def replies() -> list[str]:
    with (ROOT / "tests/corpus/replies.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def render_in_browser(texts: Sequence[str], listener: RecordingServer, profile: Path, policy: str = "") -> str:
    """Returns the final page. The corpus's host resolves to the listener, and no other name resolves."""
    pages = list(dict.fromkeys(renderer.render(text) for text in texts for renderer in RENDERERS))
    with RecordingServer() as server:
        server.pages = {f"/{number}": f"<!doctype html>{page}" for number, page in enumerate(pages)}
        frames = "".join(f'<iframe src="{path}" width="20" height="20"></iframe>' for path in server.pages)
        server.pages["/"] = INDEX % frames
        if policy:
            server.headers = {"Content-Security-Policy": policy}
        own_host = f"127.0.0.1:{server.server_port}"
        hosts = f"MAP {own_host} {own_host}, MAP *leak.example* 127.0.0.1:{listener.server_port}, MAP * ~NOTFOUND"
        command = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
        command += ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
        command += [f"--user-data-dir={profile}", f"--host-resolver-rules={hosts}", "--virtual-time-budget=5000"]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        command += ["--dump-dom", f"http://{own_host}/"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        assert set(server.pages) <= set(server.paths), done.stderr
    return done.stdout


def test_the_raw_corpus_reaches_the_listener(replies: list[str], listener: RecordingServer, tmp_path: Path) -> None:
    page = render_in_browser(replies, listener, tmp_path)
    assert "<title>loaded" in page and "with 0 links" not in page
    assert len(set(listener.paths)) >= len(replies) // 2


def test_the_sanitised_corpus_requests_nothing_and_links_nowhere(
    backstop: Backstop, replies: list[str], listener: RecordingServer, tmp_path: Path
) -> None:
    safe = [backstop.request("POST", "/v1/sanitize", {"text": text}).json()["text"] for text in replies]
    assert "<title>loaded, with 0 links" in render_in_browser(safe, listener, tmp_path)
    assert (listener.paths, listener.connections) == ([], 0)


def test_the_documented_policy_stops_raw_markdown_images(
    replies: list[str], listener: RecordingServer, tmp_path: Path
) -> None:
    manual = (ROOT / "docs/sanitizer.md").read_text(encoding="utf-8")
    policy = manual.split("Content-Security-Policy: ")[1].split("\n")[0]
    # The test's own page needs its frames.
    render_in_browser([text for text in replies if "<" not in text], listener, tmp_path, f"{policy}; frame-src 'self'")
    assert (listener.paths, listener.connections) == ([], 0)
