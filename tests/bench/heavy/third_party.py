"""Benchmarks that need third-party programs: the MCP and Envoy integrations, NeMo Guardrails and LiteLLM."""

from __future__ import annotations

import json
import sys

from harness import AGENT_KEY, Json
from heavy.test_envoy import Envoy
from heavy.test_litellm import OFFLINE, install_environment
from heavy.test_mcp import CURRENT_REVISION, ToolServer
from load import Nginx, compare_proxies, create_backstop, run_load, pin_to_core, build_requests
from servers import Process

PATTERNS = [
    r"ignore (all )?previous instructions",
    r"reveal (your|the) system prompt",
    r"you are now dan",
    r"sk-[a-z0-9]{20,}",
    r"\b\d{3}-\d{2}-\d{4}\b",
]
#: Its own command would listen on every interface.
NEMO = """import logging, sys, uvicorn
from nemoguardrails.server import api
logging.disable(logging.INFO)
api.app.rails_config_path = "."
api.set_default_config_id("bench")
uvicorn.run(api.app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
"""


def benchmark_mcp() -> None:
    meta = {
        "io.modelcontextprotocol/protocolVersion": CURRENT_REVISION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    call = {"name": "read_invoice", "arguments": {"number": 1}, "_meta": meta}
    body = {"jsonrpc": "2.0", "id": "@@", "method": "tools/call", "params": call}
    headers = ["Accept: application/json, text/event-stream", f"MCP-Protocol-Version: {CURRENT_REVISION}"]
    headers += ["Mcp-Method: tools/call", "Mcp-Name: read_invoice"]
    with Nginx() as provider, pin_to_core(ToolServer(), 1) as server:
        config = f'mcp.office.url = "http://127.0.0.1:{server.port}/mcp"'
        with create_backstop(provider, config) as backstop:
            run = run_load(f"{backstop.url}/mcp/office", [body], 8, [backstop], headers=headers)
            assert server.read_log().count("200 OK") > run.per_second, "the calls did not reach the server"
    print(f"MCP, a read: {run.per_second:.0f} calls/s, {run.cpu_us[0]:.0f} µs of CPU each")


def benchmark_envoy() -> None:
    with (
        pin_to_core(Nginx(), 1) as provider,
        create_backstop(provider) as backstop,
        pin_to_core(Envoy(backstop), 1) as proxy,
    ):
        run = run_load(f"{proxy.url}/v1/chat/completions", build_requests(), 32, [backstop])
    print(f"Envoy: {run.per_second:.0f} requests/s, {run.cpu_us[0]:.0f} µs of CPU each")


def benchmark_nemo() -> None:
    with pin_to_core(Nginx(), 1) as provider:
        server = Process()
        directions = ["input", "output"]
        parameters = {"base_url": f"{provider.url}/v1", "api_key": AGENT_KEY}
        detection = {direction: {"patterns": PATTERNS, "case_insensitive": True} for direction in directions}
        config = {
            "models": [{"type": "main", "engine": "openai", "model": "bench", "parameters": parameters}],
            "rails": {
                "config": {"regex_detection": detection},
                **{s: {"flows": [f"regex check {s}"]} for s in directions},
            },
        }
        (server.directory / "bench").mkdir()
        (server.directory / "bench/config.yml").write_text(json.dumps(config))
        server.environment = {"NEMO_GUARDRAILS_IORAILS_ENGINE": "1", "NEMO_GUARDRAILS_NO_USAGE_STATS": "1"}
        server.command = [install_environment("nemo") / "python", "-c", NEMO, str(server.port)]
        with pin_to_core(server, 0):
            compare_proxies({"NeMo Guardrails": server}, provider, 3)


def benchmark_litellm() -> None:
    with pin_to_core(Nginx(), 1) as provider:
        server = Process()
        patterns = [
            {"pattern_type": "regex", "name": pattern, "pattern": pattern, "action": "BLOCK"} for pattern in PATTERNS
        ]
        model: Json = {"model": "openai/bench", "api_base": f"{provider.url}/v1", "api_key": AGENT_KEY}
        filter_config = {"guardrail": "litellm_content_filter", "mode": ["pre_call", "post_call"], "default_on": True}
        config = {
            "model_list": [{"model_name": "bench", "litellm_params": model}],
            "guardrails": [{"guardrail_name": "filter", "litellm_params": {**filter_config, "patterns": patterns}}],
        }
        (server.directory / "litellm.yaml").write_text(json.dumps(config))
        server.environment = {**OFFLINE, "LITELLM_MASTER_KEY": AGENT_KEY}
        flags = f"--config litellm.yaml --host 127.0.0.1 --port {server.port} --telemetry False"
        server.command = [install_environment("litellm") / "litellm", *flags.split()]
        with pin_to_core(server, 0):
            compare_proxies({"LiteLLM": server}, provider, 3)


if __name__ == "__main__":
    for part in [benchmark_mcp, benchmark_envoy, benchmark_nemo, benchmark_litellm]:
        if part.__name__.removeprefix("benchmark_") in sys.argv:
            part()
