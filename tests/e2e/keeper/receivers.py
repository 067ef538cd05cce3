"""Receivers for alerts and spans: a real SMTP server, and an HTTP server that records request bodies."""

import email
import email.policy
import threading
from dataclasses import dataclass
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

from servers import find_free_port


@dataclass
class Mail:
    to: list[str]
    message: EmailMessage
    encrypted: bool
    authenticated: bool

    @property
    def text(self) -> str:
        return str(self.message.get_content())


class Mailbox:
    """Rejects addresses that start with "gone", always defers "full", and defers "busy" once."""

    def __init__(self, **options: Any) -> None:
        self.port = find_free_port()
        self.mails: list[Mail] = []
        self.deferred: set[str] = set()
        self.controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="mail.example", ready_timeout=60, **options
        )

    async def handle_RCPT(self, _: SMTP, __: Session, envelope: Envelope, address: str, options: list[str]) -> str:
        if address.startswith("gone"):
            return "550 no such mailbox"
        if address.startswith("full"):
            return "452 the mailbox is full"
        if address.startswith("busy") and address not in self.deferred:
            self.deferred.add(address)
            return "451 try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        message = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
        encrypted = server.transport is not None and server.transport.get_extra_info("ssl_object") is not None
        self.mails.append(Mail(envelope.rcpt_tos, message, encrypted, bool(session.authenticated)))
        return "250 OK"

    def get_mails_to(self, address: str) -> list[Mail]:
        return [mail for mail in self.mails if address in mail.to]

    def __enter__(self) -> Self:
        self.controller.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.controller.stop()


@dataclass
class RecordedPost:
    path: str
    headers: dict[str, str]
    body: bytes
    status: int


class RecordingHandler(BaseHTTPRequestHandler):
    server: "WebhookReceiver"

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_first = not any((post.path, post.body) == (self.path, body) for post in self.server.posts)
        status = 503 if b"flaky" in body and is_first and self.path != "/v1/traces" else 200
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.posts.append(RecordedPost(self.path, headers, body, status))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


class WebhookReceiver(ThreadingHTTPServer):
    """Mocks Slack, a webhook and an OTLP collector. An alert that contains "flaky" fails the first time."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), RecordingHandler)
        self.posts: list[RecordedPost] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def get_posts(self, path: str, containing: str = "") -> list[RecordedPost]:
        return [post for post in self.posts if post.path == path and containing.encode() in post.body]

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
