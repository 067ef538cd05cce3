"""Measures Backstop from outside, with every default guard on. `tests/bench/run` starts it."""

from __future__ import annotations

import asyncio
import json
import resource
import statistics
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import cast

from harness import AGENT_KEY, Backstop, Fleet, Json, Model, build_tool_exchange, build_user_message
from load import (
    REPLY,
    Nginx,
    compare_proxies,
    create_backstop,
    run_load,
    get_resident_megabytes,
    pin_to_core,
    generate_text,
    build_requests,
)
from servers import Postgres, find_free_port


def benchmark_proxy() -> None:
    with (
        pin_to_core(Nginx(), 1) as provider,
        pin_to_core(Nginx(provider.port), 0) as nginx,
        create_backstop(provider) as backstop,
    ):
        compare_proxies({"nginx": nginx, "Backstop": backstop}, provider)


def build_upstream_config(provider: Nginx) -> str:
    """Returns configuration that adds the models `streaming` and `acting`."""
    return "".join(
        f'[[upstreams]]\nmodels = ["{name}"]\nurl = "{provider.url}/v1/{name}"\n' for name in ["streaming", "acting"]
    )


def build_chat_workloads(size: int = 430) -> dict[str, list[Json]]:
    tools = [{"type": "function", "function": {"name": name}} for name in ["read_file", "send_email"]]
    plain = build_requests(size=size)
    read = [
        {
            **body,
            "tools": tools,
            "messages": [build_user_message("Go on."), *build_tool_exchange(("read_file", {}), page)],
        }
        for body, page in (
            (body, f"{generate_text('documents.jsonl', size, seed)} @@") for seed, body in enumerate(plain)
        )
    ]
    return {
        "chat": plain,
        "chat, streamed": [{**body, "model": "streaming", "stream": True} for body in plain],
        # Runs before any untrusted content is sent, since later conversations of a person inherit its taint.
        "chat with an allowed call": [{**body, "model": "acting", "tools": tools} for body in plain],
        "chat with a tool's result": read,
        "chat with a held call": [{**body, "model": "acting"} for body in read],
    }


def benchmark_formats() -> None:
    for size in [430, 5800]:
        with (
            pin_to_core(Nginx(), 1) as provider,
            create_backstop(provider, build_upstream_config(provider)) as backstop,
        ):
            user_messages = [body["messages"][1] for body in build_requests(size=size)]
            litellm = [{"input_type": "request", "structured_messages": [message]} for message in user_messages]
            texts = [{"text": message["content"]} for message in user_messages]
            for name, path, bodies in [
                *((name, "/v1/chat/completions", bodies) for name, bodies in build_chat_workloads(size).items()),
                ("messages", "/v1/messages", [{"model": "bench", "messages": [message]} for message in user_messages]),
                ("responses", "/v1/responses", [{"store": False, "input": [message]} for message in user_messages]),
                ("responses, stored", "/v1/responses", [{"input": [message]} for message in user_messages]),
                ("LiteLLM's request leg", "/beta/litellm_basic_guardrail_api", litellm),
                *((name, f"/v1/{name}", texts) for name in ["classify", "scan", "sanitize"]),
            ]:
                run = run_load(backstop.url + path, bodies, 32, [backstop], 3)
                print(f"{name}, {size} bytes: {run.per_second:.0f} requests/s, {run.cpu_us[0]:.0f} µs of CPU each")


def benchmark_soak() -> None:
    bodies = [body for batch in zip(*build_chat_workloads().values(), strict=True) for body in batch]
    with Nginx() as provider, create_backstop(provider, build_upstream_config(provider)) as backstop:
        # The caches are filled first, so that any growth afterwards is a leak.
        for number in range(2500):
            read = [
                message
                for page in range(100)
                for message in build_tool_exchange(("read_file", {}), f"Page {number} {page}")
            ]
            backstop.request(
                "POST", "/v1/chat/completions", {"messages": [build_user_message("Go on."), *read]}
            ).raise_for_status()
        run_load(f"{backstop.url}/v1/chat/completions", build_requests(), 32, seconds=15)
        for minute in range(3, 31, 3):
            run = run_load(f"{backstop.url}/v1/chat/completions", bodies, 4, seconds=180, pause_ms=16)
            print(
                f"minute {minute}: {run.per_second:.0f} requests/s, {get_resident_megabytes(backstop):.0f} MB",
                flush=True,
            )


def benchmark_fleet() -> None:
    bodies = build_requests()
    path = "/v1/chat/completions"
    with Nginx() as provider, Postgres() as postgres, Fleet.launch(cast(Model, provider), postgres) as running:
        monitored = {**running.services, "nats": running.nats, "redis": running.redis}
        full_load_run = run_load(running.edge.url + path, bodies, 32, list(monitored.values()), 8)
        added = (
            run_load(running.edge.url + path, bodies, 1).median_ms - run_load(provider.url + path, bodies, 1).median_ms
        )
        costs = ", ".join(f"{name} {cpu:.0f}" for name, cpu in zip(monitored, full_load_run.cpu_us, strict=True))
        print(
            f"fleet: {full_load_run.per_second:.0f} requests/s, adds {added:.2f} ms at the median; µs of CPU each: {costs}"
        )


def benchmark_history() -> None:
    with pin_to_core(Nginx(), 1) as provider, create_backstop(provider) as backstop:
        for turns in [50, 500]:
            messages: list[Json] = []
            for turn in range(turns):
                messages += [
                    build_user_message(generate_text("messages.jsonl", 100, turn)),
                    *build_tool_exchange(("read_file", {"n": turn}), generate_text("documents.jsonl", 3500, turn)),
                ]
            tools = [{"type": "function", "function": {"name": "read_file"}}]
            body = {"model": "bench", "tools": tools, "messages": [*messages, build_user_message("Go on with @@")]}

            def measure_median_ms(server: Nginx | Backstop, body: Json = body) -> float:
                url = f"{server.url}/v1/chat/completions"
                return run_load(url, [body], 1, seconds=1, person_count=0).median_ms

            added = statistics.median(measure_median_ms(backstop) - measure_median_ms(provider) for _ in range(5))
            print(f"a conversation of {len(json.dumps(body)) // 1000} KB with a new last turn: {added:.2f} ms added")


async def open_streams(count: int) -> None:
    chunk = {"id": "1", "choices": [{"index": 0, "delta": {"content": f"{REPLY} "}}]}
    head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: {json.dumps(chunk)}\n\n".encode()
    held: list[asyncio.StreamWriter] = []

    async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"true")
        writer.write(head)
        held.append(writer)

    async def measure_first_token(port: int, body: Json) -> float:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        content = json.dumps({**body, "stream": True})
        started = time.perf_counter()
        writer.write(
            f"POST /v1/chat/completions HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {AGENT_KEY}\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        await reader.readuntil(b"Your invoice")
        held.append(writer)
        return time.perf_counter() - started

    port = find_free_port()
    bodies = build_requests()
    await asyncio.start_server(respond, "127.0.0.1", port)
    with Backstop(cast(Model, type("Provider", (), {"url": f"http://127.0.0.1:{port}"}))) as backstop:
        direct = statistics.median([await measure_first_token(port, body) for body in bodies[:200]])
        guarded = statistics.median([await measure_first_token(backstop.port, body) for body in bodies[:count]])
        print(f"first token: {(guarded - direct) * 1e3:.2f} ms added, with a new connection to the provider")
        print(f"{count} open streams: {get_resident_megabytes(backstop):.0f} MB")
        for writer in held:
            writer.close()


def benchmark_streams() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(open_streams(5000))


def benchmark_startup() -> None:
    with Model() as model, Backstop(model) as backstop:
        backstop.stop()
        started = time.perf_counter()
        backstop.start()
        print(f"ready within {(time.perf_counter() - started) * 1e3:.0f} ms", end=", ")
        time.sleep(3)
        print(f"idle in {get_resident_megabytes(backstop):.0f} MB")


def benchmark_kill_switch() -> None:
    """Measures the time from the stop request to the last response in which any gateway allowed an action."""
    with Model() as model, Postgres() as postgres, Fleet.launch(model, postgres) as running:
        for _ in range(7):
            running.add_replica("gateway")
        allowed = [0.0]
        done = threading.Event()
        latencies = []

        def propose_actions() -> None:
            while not done.is_set():
                if (
                    running.edge.request("POST", "/v1/plans", {"steps": [{"tool": "pay"}]}).json().get("decision")
                    == "allow"
                ):
                    allowed.append(time.perf_counter())

        with ThreadPoolExecutor() as pool:
            for _ in range(4):
                pool.submit(propose_actions)
            for _ in range(100):
                time.sleep(0.05)
                requested_at = time.perf_counter()
                running.edge.request_as_admin("PUT", "/v1/killswitch", {"stopped": True})
                time.sleep(0.15)
                latencies.append(max(allowed[-1] - requested_at, 0))
                running.edge.request_as_admin("PUT", "/v1/killswitch", {"stopped": False})
            done.set()
        print(
            f"8 gateways stop within {sorted(latencies)[98] * 1e3:.1f} ms at the 99th percentile of 100 stops, among {len(allowed)} actions"
        )


def build_pdf(pages: int) -> bytes:
    def generate_page_objects(number: int) -> Iterator[bytes]:
        text = generate_text("documents.jsonl", 3600, number).encode("ascii", "ignore").translate(None, b"()\\\n")
        lines = b"".join(b"(%s) '\n" % text[offset : offset + 80] for offset in range(0, len(text), 80))
        stream = zlib.compress(b"BT /F 10 Tf 14 TL 50 780 Td %s ET" % lines)
        yield b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R>>" % (
            5 + 2 * number
        )
        yield b"<</Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(stream), stream)

    page_references = b" ".join(b"%d 0 R" % (4 + 2 * number) for number in range(pages))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (pages, page_references),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    objects += (part for number in range(pages) for part in generate_page_objects(number))
    return b"%%PDF-1.4\n%strailer<</Root 1 0 R>>\n%%%%EOF" % b"".join(
        b"%d 0 obj%s\nendobj\n" % pair for pair in enumerate(objects, 1)
    )


def benchmark_scanners() -> None:
    with Model() as model, Postgres() as postgres, Fleet.launch(model, postgres) as running, ExitStack() as stack:
        running.services["scanner"].stop()

        def measure_scan_seconds(file: bytes, count: int, concurrency: int) -> float:
            started = time.perf_counter()
            with ThreadPoolExecutor(concurrency) as pool:
                assert all(
                    pool.map(
                        lambda _: b'"complete":true' in running.edge.request("POST", "/v1/scan", file).content,
                        range(count),
                    )
                )
            return (time.perf_counter() - started) / count

        for core in [0, 1]:
            stack.enter_context(
                pin_to_core(Backstop(model, flags=["--nats", running.nats.url], service="scanner"), core)
            )
            for pages in [100, 1000] if core == 0 else []:
                print(
                    f"a PDF of {pages} pages: {measure_scan_seconds(build_pdf(pages), 3, 1) * 1e3 / pages:.2f} ms a page"
                )
            print(
                f"{core + 1} scanners, each on its own core: {1 / measure_scan_seconds(build_pdf(100), 96, 16):.1f} PDFs of 100 pages a second"
            )


#: The default benchmarks, by their command-line names.
PARTS: dict[str, Callable[[], None]] = {
    "proxy": benchmark_proxy,
    "doors": benchmark_formats,
    "fleet": benchmark_fleet,
    "history": benchmark_history,
    "streams": benchmark_streams,
    "start": benchmark_startup,
    "switch": benchmark_kill_switch,
    "scanners": benchmark_scanners,
}

if __name__ == "__main__":
    for name, benchmark in {**PARTS, "soak": benchmark_soak}.items():
        if name in sys.argv or (len(sys.argv) == 1 and name in PARTS):
            benchmark()
