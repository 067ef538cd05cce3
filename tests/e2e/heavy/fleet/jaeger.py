"""A real Jaeger. The conda-forge version lacks OTLP, so a relay forwards spans to its Zipkin port."""

from __future__ import annotations

import io
from collections import defaultdict

import httpx

from harness import Handler, Json, MockResponse, Server
from servers import Process, find_free_port


def decode_fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """Returns a protobuf message's fields by number. An integer is eight little-endian bytes."""
    stream = io.BytesIO(message)
    matches = defaultdict[int, list[bytes]](list)

    def read_varint() -> int:
        byte = stream.read(1)[0]
        return byte if byte < 128 else byte - 128 + (read_varint() << 7)

    while stream.tell() < len(message):
        number, kind = divmod(read_varint(), 8)
        value = stream.read({1: 8, 5: 4}.get(kind) or read_varint()) if kind else read_varint().to_bytes(8, "little")
        matches[number].append(value)
    return matches


def decode_attributes(pairs: list[bytes]) -> dict[str, str]:
    """Returns the string and integer attributes."""
    values = {pair[1][0].decode(): decode_fields(pair[2][0]) for pair in map(decode_fields, pairs)}
    integers = {name: str(int.from_bytes(value[3][0], "little")) for name, value in values.items() if value[3]}
    return integers | {name: value[1][0].decode() for name, value in values.items() if value[1]}


def convert_to_zipkin(service: str, encoded: bytes) -> Json:
    span = decode_fields(encoded)
    start, end = (int.from_bytes(span[number][0], "little") // 1000 for number in (7, 8))
    # Zipkin has no links, so they become a tag.
    links = " ".join(decode_fields(link)[1][0].hex() for link in span[13])
    return {
        "traceId": span[1][0].hex(),
        "id": span[2][0].hex(),
        **({"parentId": span[4][0].hex()} if span[4] else {}),
        "name": span[5][0].decode(),
        "timestamp": start,
        "duration": max(end - start, 1),
        "localEndpoint": {"serviceName": service},
        "tags": decode_attributes(span[9]) | ({"links": links} if links else {}),
    }


class Jaeger(Process):
    def __init__(self) -> None:
        super().__init__()
        self.zipkin = find_free_port()
        ports = {"query.http-server.": self.port, "collector.zipkin.": self.zipkin}
        ports |= {name: find_free_port() for name in ["admin.http.", "http-server.", "query.grpc-server."]}
        ports |= {f"collector.{kind}-server.": find_free_port() for kind in ["grpc", "http"]}
        ports |= {
            f"processor.{kind}.server-": find_free_port()
            for kind in ["jaeger-binary", "jaeger-compact", "zipkin-compact"]
        }
        self.command = ["jaeger-all-in-one", *(f"--{name}host-port=127.0.0.1:{port}" for name, port in ports.items())]
        # Jaeger exports its own traces to its default port unless that is disabled.
        self.environment = {"JAEGER_DISABLED": "true"}

    def get_spans(self, trace: str) -> list[Json]:
        """Returns the spans of `trace`, each with its `service` and with `tags` as a dictionary."""
        matches = httpx.get(f"http://127.0.0.1:{self.port}/api/traces/{trace}", trust_env=False).json()["data"] or []
        return [
            span
            | {"service": trace_data["processes"][span["processID"]]["serviceName"]}
            | {"tags": {tag["key"]: tag["value"] for tag in span["tags"]}}
            for trace_data in matches
            for span in trace_data["spans"]
        ]

    def start_relay(self) -> Server:
        target = f"http://127.0.0.1:{self.zipkin}/api/v2/spans"

        class Relay(Handler):
            def do_POST(self) -> None:
                for batch in map(decode_fields, decode_fields(self.rfile.read(int(self.headers["Content-Length"])))[1]):
                    service = decode_attributes(decode_fields(batch[1][0])[1])["service.name"]
                    spans = [convert_to_zipkin(service, span) for scope in batch[2] for span in decode_fields(scope)[2]]
                    httpx.post(target, json=spans, trust_env=False).raise_for_status()
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

        server = Server(lambda _: MockResponse({}))
        server.RequestHandlerClass = Relay
        return server
