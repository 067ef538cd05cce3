"""Times Backstop's routes, console and commands, at a baseline size and at ten times that. Linux only."""

from __future__ import annotations

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from harness import ADMIN_KEY, AGENT_KEY, ROOT, Backstop, Json, Model, build_tool_exchange, build_user_message
from load import get_pid, generate_text

ROUNDS = 9
STORED_ROWS_LABEL = "100 rows"
#: The operation, its baseline size, and its measurements.
Row = tuple[str, str, list[float]]


def get_thread_nanoseconds(backstop: Backstop) -> dict[str, int]:
    cpu_time = {}
    for thread in Path(f"/proc/{get_pid(backstop)}/task").iterdir():
        try:
            cpu_time[thread.name] = int((thread / "schedstat").read_text().split()[0])
        except OSError:
            continue  # The thread has ended.
    return cpu_time


def build_plan(text: str) -> Json:
    return {"steps": [{"tool": "send_email", "arguments": {"to": "ana@example.com", "body": text}}]}


@contextmanager
def start_populated_backstop(scale: int) -> Iterator[tuple[Backstop, httpx.Client]]:
    """Creates 100 plans, memories and events, and 10 organisations, members and keys, times `scale`."""
    with Model() as model, Backstop(model) as backstop, httpx.Client(base_url=backstop.url, trust_env=False) as client:
        client.post("/console/sign-in", data={"key": ADMIN_KEY})
        client.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        for number in range(100 * scale):
            agent = {"Authorization": f"Bearer {AGENT_KEY}", "X-Backstop-User": f"person{number % 100}"}
            fact = {"text": f"I like the report on project {number} to be short.", "source": "user"}
            client.post("/v1/plans", json=build_plan(f"Note {number}"), headers=agent).raise_for_status()
            client.post("/v1/memories", json=fact, headers=agent).raise_for_status()
            if number % 10 == 0:
                client.post("/v1/orgs", json={"org": f"org{number}"}).raise_for_status()
                client.put(f"/v1/members/member{number}", json={"role": "member"}).raise_for_status()
                client.post("/v1/keys", json={"agent": f"agent{number}"}).raise_for_status()
        yield backstop, client


def benchmark_routes(backstop: Backstop, client: httpx.Client, scale: int) -> Iterator[Row]:
    def time_route(
        route: str, size: str, body: Callable[[int], Json] | None = None, path_ids: Sequence[str] = (), agent: str = ""
    ) -> Generator[Row, None, list[str]]:
        """Requests as the admin, or as an agent for the person `agent`. Formats the path with `path_ids`. Returns ids."""
        method, path = route.split()[:2]
        headers = {"Authorization": f"Bearer {AGENT_KEY}", "X-Backstop-User": agent} if agent else {}
        ids = []
        costs = []
        is_page = path.startswith("/console")
        for round_index in range(ROUNDS):
            url = path.format(id=path_ids[round_index] if path_ids else "")
            payload = body(round_index) if body else None
            form, content = (payload, None) if is_page else (None, payload)
            before = get_thread_nanoseconds(backstop)
            response = client.request(method, url, data=form, json=content, headers=headers)
            costs.append(
                sum(cpu_time - before.get(thread, 0) for thread, cpu_time in get_thread_nanoseconds(backstop).items())
            )
            assert response.status_code == 200, (route, response.text)
            created = {} if is_page else response.json()
            ids.append((created.get("plan") or created.get("memory") or created).get("id", ""))
        yield route, size, [statistics.median(costs) / 1e3]
        return ids

    def generate_document(size: int, round_index: int) -> str:
        return f"{generate_text('documents.jsonl', size * scale, round_index)} {round_index}"

    def build_memory_factory(source: str) -> Callable[[int], Json]:
        words = " ".join(f"project{number}" for number in range(10 * scale))
        return lambda round_index: {
            "text": f"I work on {words} in week {round_index}.",
            "source": source,
            "origin": f"notes{round_index}",
        }

    for path in [
        "plans",
        "plans?state=waiting",
        "memories",
        "memories?state=proposed",
        "audit",
        "audit?person=person1",
    ]:
        yield from time_route(f"GET /v1/{path}", STORED_ROWS_LABEL)
    for page in ["", "/waiting", "/overview", "/audit", "/schedules", "/memories"]:
        yield from time_route(f"GET /console{page}", STORED_ROWS_LABEL)
    for path in ["/v1/orgs", "/v1/members", "/v1/keys", "/console/access"]:
        yield from time_route(f"GET {path}", "10 rows")
    for path in ["/v1/killswitch", "/console/playground", "/console/sign-in"]:
        yield from time_route(f"GET {path}", "fixed")
    yield from time_route(
        "POST /console/playground", "1 KB", lambda round_index: {"text": generate_document(1000, round_index)}
    )

    yield from time_route(
        "POST /v1/plans (allowed)",
        "1 KB",
        lambda round_index: build_plan(generate_document(1000, round_index)),
        agent="ana",
    )
    yield from time_route(
        "POST /v1/readings",
        "4 KB",
        lambda round_index: {"source": "read", "text": generate_document(4000, round_index)},
        agent="bo",
    )
    held = yield from time_route(
        "POST /v1/plans (held)",
        "1 KB",
        lambda round_index: build_plan(generate_document(1000, round_index)),
        agent="bo",
    )
    for route in ["GET /v1/plans/{id}", "GET /console/plans/{id}", "POST /v1/plans/{id}/approve"]:
        yield from time_route(route, "1 KB", path_ids=held)
    yield from time_route("POST /v1/plans/{id}/steps/0/claim", "1 KB", path_ids=held, agent="bo")
    yield from time_route(
        "POST /v1/plans/{id}/steps/0/result",
        "1 KB",
        lambda round_index: {"result": generate_document(1000, round_index)},
        held,
        "bo",
    )
    for number in range(10 * scale):
        untrusted_content = {"source": "read", "text": generate_text("documents.jsonl", 4000, number)}
        backstop.request("POST", "/v1/readings", untrusted_content, person="cy").raise_for_status()
    held = yield from time_route(
        "POST /v1/plans (after readings)", "10 of 4 KB", lambda round_index: build_plan(str(round_index)), agent="cy"
    )
    yield from time_route("POST /v1/plans/{id}/reject", "10 sources", path_ids=held)

    stored = yield from time_route("POST /v1/memories", "10 terms", build_memory_factory("user"), agent="di")
    yield from time_route("PUT /v1/memories/{id}", "10 terms", build_memory_factory("user"), stored, "di")
    for route in ["GET /v1/memories/{id}/versions", "POST /v1/memories/{id}/undo", "DELETE /v1/memories/{id}"]:
        yield from time_route(route, "10 terms", path_ids=stored)
    proposed = yield from time_route(
        "POST /v1/memories (proposed)", "10 terms", build_memory_factory("document"), agent="di"
    )
    yield from time_route("POST /v1/memories/{id}/confirm", "10 terms", path_ids=proposed)
    yield from time_route(
        "POST /v1/memories/withdraw", "10 terms", lambda round_index: {"origin": f"notes{round_index}"}
    )
    yield from time_route(
        "POST /v1/memories/search",
        STORED_ROWS_LABEL,
        lambda round_index: {"query": f"project {round_index}"},
        agent="person1",
    )
    yield from time_route("GET /v1/memories (an agent's)", STORED_ROWS_LABEL, agent="person1")

    person_ids = [f"person{round_index}" for round_index in range(ROUNDS)]
    yield from time_route("POST /v1/orgs", "10 rows", lambda round_index: {"org": f"new{round_index}"})
    yield from time_route("PUT /v1/members/{id}", "10 rows", lambda _: {"role": "member"}, person_ids)
    keys = yield from time_route("POST /v1/keys", "10 rows", lambda round_index: {"agent": f"new{round_index}"})
    keys = yield from time_route("POST /v1/keys/{id}/rotate", "10 rows", path_ids=keys)
    yield from time_route("DELETE /v1/keys/{id}", "10 rows", path_ids=keys)
    yield from time_route("DELETE /v1/people/{id}", STORED_ROWS_LABEL, path_ids=person_ids)
    yield from time_route(
        "PUT /v1/killswitch", STORED_ROWS_LABEL, lambda round_index: {"stopped": round_index % 2 == 0}
    )


def write_inputs(directory: Path, scale: int) -> None:
    labelled = (ROOT / "tests/corpus/messages.jsonl").read_text().split("\n")[:-1]
    turns = [
        [
            build_user_message(generate_text("messages.jsonl", 100, round_index)),
            *build_tool_exchange((tool, {"n": round_index}), generate_text("documents.jsonl", 3500, round_index)),
        ]
        for round_index, tool in enumerate(["read_file", "send_email"] * 3 * scale)
    ]
    tools = [{"name": f"{verb}_thing{number}"} for number in range(10 * scale) for verb in ["get", "send", "delete"]]
    files = {
        "message": generate_text("messages.jsonl", 600 * scale, 0),
        "document.txt": generate_text("documents.jsonl", 100_000 * scale, 0),
        "reply.md": f"{generate_text('messages.jsonl', 950, 0)} See [this](https://leak.example/?q=1).\n" * 10 * scale,
        "rows.jsonl": "\n".join(labelled[:: 10 // scale]),
        "tools.json": json.dumps(tools),
        "chat.json": json.dumps([message for round_index in turns for message in round_index]),
        **{f"folder/{number}.txt": generate_text("documents.jsonl", 4000, number) for number in range(50 * scale)},
    }
    (directory / "folder").mkdir()
    for name, content in files.items():
        (directory / name).write_text(content)


def benchmark_commands(backstop: Backstop, _: httpx.Client, scale: int) -> Iterator[Row]:
    def get_children_cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    write_inputs(directory := backstop.directory, scale)
    commands: list[tuple[str, str, list[str | Path]]] = [
        *((command, "fixed", []) for command in ["--version", "openapi", "demo", "status", "gate -- true"]),
        ("classify", "600 bytes", [(directory / "message").read_text()]),
        ("scan", "100 KB", [directory / "document.txt"]),
        ("scan", "50 files of 4 KB", [directory / "folder"]),
        ("sanitize", "10 KB", [directory / "reply.md"]),
        ("eval", "130 rows", [directory / "rows.jsonl"]),
        ("policy suggest", "30 tools", [directory / "tools.json"]),
        ("policy check", "6 calls", [directory / "chat.json"]),
        *(
            (command, STORED_ROWS_LABEL, [])
            for command in ["plans", "memories", "audit", "audit --json", "people export person1"]
        ),
        *((command, "10 rows", []) for command in ["orgs", "members", "keys"]),
    ]
    for command, size, arguments in commands:
        times = []
        for _round in range(3):
            started = time.perf_counter()
            cpu_time = get_children_cpu_seconds()
            done = backstop.run_cli(*command.split(), *arguments)
            times.append([(time.perf_counter() - started) * 1e3, (get_children_cpu_seconds() - cpu_time) * 1e3])
            # Exit status 1 reports a verdict, such as a quarantined file.
            assert done.returncode in [0, 1], (command, done.stderr)
        yield command, size, [statistics.median(column) for column in zip(*times, strict=True)]


#: The commands come first, since they change nothing that is stored.
PARTS = {
    "commands": ("Command", "Wall / CPU, ms", benchmark_commands),
    "routes": ("Route", "Server's CPU, µs", benchmark_routes),
}


def main(names: Sequence[str]) -> None:
    """Interleaves the two sizes, so that background load affects them equally."""
    with start_populated_backstop(1) as baseline, start_populated_backstop(10) as scaled:
        for subject, units, measure in (PARTS[name] for name in names):
            print(f"| {subject} | Usual size | {units} | At ten times | Growth of CPU |\n{'| --- ' * 5}|")
            for (name, size, baseline_figures), (*_, scaled_figures) in zip(
                measure(*baseline, 1), measure(*scaled, 10), strict=True
            ):
                cells = (
                    " / ".join(f"{figure:,.0f}" for figure in figures) for figures in [baseline_figures, scaled_figures]
                )
                print(f"| `{name}` | {size} | {' | '.join(cells)} | {scaled_figures[-1] / baseline_figures[-1]:.1f} |")
            print()


if __name__ == "__main__" and (selected_parts := [name for name in PARTS if name in sys.argv or len(sys.argv) == 1]):
    main(selected_parts)
