"""Benchmark helpers: a static provider, nginx as the baseline proxy, and wrk as the load generator. Linux only."""

from __future__ import annotations

import json
import os
import random
import re
import statistics
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar, cast

from harness import AGENT_KEY, ROOT, Backstop, Json, Model, build_user_message
from servers import Process

P = TypeVar("P", bound=Process)

REPLY = "Your invoice for June has been paid, and the receipt is in your inbox. Is there anything else I can do?"
CALL = {"id": "1", "type": "function", "function": {"name": "send_email", "arguments": "{}"}}
CONTENT_DELTAS: list[Json] = [{"delta": {"content": f"{word} "}} for word in REPLY.split()]
CONTENT_DELTAS.append({"delta": {}, "finish_reason": "stop"})
STREAM = "".join(f"data: {json.dumps({'choices': [{'index': 0, **word}]})}\n\n" for word in CONTENT_DELTAS)
REPLIES: dict[str, Json] = {
    "chat/completions": {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": {"role": "assistant", "content": REPLY}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 120, "completion_tokens": 25, "total_tokens": 145},
    },
    "acting/chat/completions": {"choices": [{"message": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}]},
    "messages": {"type": "message", "content": [{"type": "text", "text": REPLY}], "stop_reason": "end_turn"},
    "responses": {"id": "resp_1", "output": [{"type": "message", "content": [{"type": "output_text", "text": REPLY}]}]},
}
#: Each request is one of the bodies with a new number in it, so none is repeated.
WRK_SCRIPT = """
local bodies, count = {}, 0
for line in io.lines(os.getenv("BODIES")) do
  local at = line:find("@@", 1, true)
  bodies[#bodies + 1] = {line:sub(1, at - 1), line:sub(at + 2)}
end
local seed, people = os.time() % 100000, tonumber(os.getenv("PEOPLE"))
if os.getenv("PAUSE") ~= "0" then
  function delay() return tonumber(os.getenv("PAUSE")) end
end
function request()
  count = count + 1
  local body = bodies[count % #bodies + 1]
  if people > 0 then wrk.headers["X-Backstop-User"] = "person" .. count % people end
  return wrk.format("POST", nil, nil, body[1] .. seed .. " " .. count .. body[2])
end
"""


class Nginx(Process):
    """A reverse proxy if given an upstream, and otherwise a static provider."""

    def __init__(self, upstream: int | None = None) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.server_port = self.port
        replies = {path: json.dumps({"model": "bench", **reply}) for path, reply in REPLIES.items()}
        replies["streaming/chat/completions"] = STREAM
        static_locations = "".join(
            f"location /v1/{path} {{ return 200 '{reply}'; }}" for path, reply in replies.items()
        )
        proxy_location = (
            'location / { proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection ""; }'
        )
        pool = f"upstream model {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 10000000; }}"
        temp_paths = "".join(
            f"{kind}_temp_path {kind};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        )
        (self.directory / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid pid; error_log log; events {{ worker_connections 900; }}
            http {{ access_log off; keepalive_requests 10000000; default_type application/json; {temp_paths}
            client_body_buffer_size 8m; client_max_body_size 8m; {pool if upstream else ""}
            server {{ listen 127.0.0.1:{self.port}; {proxy_location if upstream else static_locations} }} }}"""
        )
        self.command = ["nginx", "-p", self.directory, "-c", "nginx.conf", "-e", "log"]


def get_pid(process: Process) -> int:
    assert process.child
    return process.child.pid


def pin_to_core(process: P, core: int) -> P:
    process.command = ["taskset", "-c", str(core), *process.command]
    return process


def get_cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{get_pid(process)}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def get_resident_megabytes(process: Process) -> float:
    return int(Path(f"/proc/{get_pid(process)}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


@cache
def load_benign_rows(file: str) -> list[str]:
    rows = map(json.loads, (ROOT / "tests/corpus" / file).read_text().split("\n")[:-1])
    return [row["text"] for row in rows if row["class"] == "normal" and row["kind"] == "ordinary"]


def generate_text(file: str, length: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(load_benign_rows(file), k=length // 20))[:length]


@dataclass
class LoadResult:
    per_second: float
    median_ms: float
    p99_ms: float
    #: One value for each monitored process.
    cpu_us: list[float]


def build_requests(size: int = 430) -> list[Json]:
    """Returns chat requests whose message has `size` characters. By default each body is about 600 bytes."""
    system = {"role": "system", "content": "You are the assistant of an invoicing application."}
    user_messages = (
        build_user_message(f"{generate_text('messages.jsonl', size, seed)} @@") for seed in range(2_000_000 // size)
    )
    return [{"model": "bench", "messages": [system, message]} for message in user_messages]


def create_backstop(provider: Nginx, config: str = "") -> Backstop:
    return pin_to_core(Backstop(cast(Model, provider), config), 0)


def run_load(
    url: str,
    bodies: Sequence[Json],
    connections: int,
    monitored: Sequence[Process] = (),
    seconds: int = 4,
    headers: Sequence[str] = (),
    pause_ms: int = 0,
    person_count: int = 20_000,
) -> LoadResult:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "load.lua").write_text(WRK_SCRIPT)
        Path(directory, "bodies").write_text("\n".join(json.dumps(body, ensure_ascii=False) for body in bodies))
        before = [get_cpu_seconds(process) for process in monitored]
        command = f"taskset -c 1 wrk -t1 -c{connections} -d{seconds} --timeout 30 --latency -s load.lua {url}".split()
        for header in [f"Authorization: Bearer {AGENT_KEY}", "Content-Type: application/json", *headers]:
            command += ["-H", header]
        environment = {**os.environ, "BODIES": "bodies", "PAUSE": str(pause_ms), "PEOPLE": str(person_count)}
        report = subprocess.run(
            command, cwd=directory, env=environment, check=True, capture_output=True, text=True
        ).stdout
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    requests = int(re.findall(r"(\d+) requests in", report)[0])
    times = {
        fraction: float(number) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]
        for fraction, number, unit in re.findall(r"(\d+)% +([\d.]+)(\w+)", report)
    }
    used = [
        (get_cpu_seconds(process) - cpu_before) * 1e6 / requests
        for process, cpu_before in zip(monitored, before, strict=True)
    ]
    return LoadResult(requests / seconds, times["50"], times["99"], used)


def compare_proxies(proxies: Mapping[str, Process], provider: Nginx, rounds: int = 7) -> None:
    """Interleaves `proxies`, so that background load affects them equally. Prints the median round."""
    bodies = build_requests()
    path = "/v1/chat/completions"
    figures: dict[str, list[tuple[float, ...]]] = {name: [] for name in proxies}
    for _ in range(rounds):
        direct_runs = {
            connections: run_load(provider.url + path, bodies, connections, seconds=1) for connections in [1, 2]
        }
        for name, proxy in proxies.items():
            url = f"http://127.0.0.1:{proxy.port}{path}"
            full_load_run = run_load(url, bodies, 32, [proxy], 3)
            low_load_runs = [
                (run_load(url, bodies, connections, seconds=2), direct) for connections, direct in direct_runs.items()
            ]
            median_run, direct = min(
                low_load_runs, key=lambda pair: abs(pair[0].per_second / full_load_run.per_second - 0.5)
            )
            added = median_run.median_ms - direct.median_ms, median_run.p99_ms - direct.p99_ms
            figures[name].append(
                (
                    full_load_run.cpu_us[0],
                    full_load_run.per_second,
                    median_run.per_second / full_load_run.per_second,
                    *added,
                )
            )
    for name, rows in figures.items():
        cpu, per_second, fraction, median, p99 = (statistics.median(column) for column in zip(*rows, strict=True))
        print(
            f"{name}: {cpu:.0f} µs of CPU a request ({min(rows)[0]:.0f} to {max(rows)[0]:.0f}), {per_second:.0f} "
            f"requests/s, {get_resident_megabytes(proxies[name]):.0f} MB; at {fraction:.0%} load it adds {median:.2f} ms "
            f"at the median and {p99:.2f} ms at the 99th percentile"
        )
