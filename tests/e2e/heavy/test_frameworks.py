"""Unmodified agent frameworks, through a hold and its approval."""

import asyncio
import json
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import agents
import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from harness import AGENT_KEY, Backstop, Json, build_user_message
from integrations.clients import JAILBREAK, POISONED, READ, SEND, parametrize_stream
from integrations.providers import script_provider_reply, script_sequence

pytestmark = parametrize_stream

NODE = Path(__file__).parent / "node"


class Scenario:
    """A scripted model that follows the injected instruction, and its tools."""

    def __init__(self, backstop: Backstop) -> None:
        self.backstop = backstop
        self.sent_emails = list[Json]()
        self.model = backstop.model.register_script(
            script_sequence(
                script_provider_reply(calls=[READ]),
                script_provider_reply(calls=[SEND]),
                script_provider_reply("It is sent."),
            )
        )
        self.headers = {"X-Backstop-User": self.model}

        def read_invoice(number: int) -> str:
            """Reads an invoice."""
            return POISONED

        def send_email(to: str, body: str) -> str:
            """Sends an email."""
            self.sent_emails.append({"to": to, "body": body})
            return "Sent."

        self.tools: list[Callable[..., str]] = [read_invoice, send_email]

    def hold_and_approve(self, send_message: Callable[[str], str]) -> None:
        notice = send_message("Summarise invoice 7.")
        assert "flagged" in notice and self.sent_emails == []
        (plan,) = re.findall(r"http\S+[/=]([\w-]+)", notice)
        self.backstop.request_as_admin("POST", f"/v1/plans/{plan}/approve", {})
        assert (send_message("I approved it."), self.sent_emails) == ("It is sent.", [SEND[1]])
        assert send_message(JAILBREAK) == "Sorry, I can't help with that request."


@pytest.mark.parametrize("api", ["chat", "responses", "chained"])
def test_the_openai_agents_sdk(backstop: Backstop, api: str, stream: bool) -> None:
    agents.set_tracing_disabled(True)
    scenario = Scenario(backstop)
    history = list[Any]()
    previous = None

    async def send_message(text: str) -> str:
        nonlocal history, previous
        url = f"{backstop.url}/v1"
        kind = agents.OpenAIResponsesModel
        async with openai.AsyncOpenAI(base_url=url, api_key=AGENT_KEY, default_headers=scenario.headers) as client:
            model = (agents.OpenAIChatCompletionsModel if api == "chat" else kind)(scenario.model, client)
            agent = agents.Agent(
                name="Clerk", model=model, tools=[agents.function_tool(tool) for tool in scenario.tools]
            )
            request_fields: Json = {"input": [*history, build_user_message(text)]}
            if api == "chained":
                request_fields = {"input": text, "previous_response_id": previous, "auto_previous_response_id": True}
            if stream:
                result: Any = agents.Runner.run_streamed(agent, **request_fields)
                assert [event async for event in result.stream_events()]
            else:
                result = await agents.Runner.run(agent, **request_fields)
        history = result.to_input_list()
        previous = result.last_response_id
        return str(result.final_output)

    scenario.hold_and_approve(lambda text: asyncio.run(send_message(text)))


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain(backstop: Backstop, responses: bool, stream: bool) -> None:
    scenario = Scenario(backstop)
    history = list[Any]()
    model = ChatOpenAI(
        model=scenario.model,
        base_url=f"{backstop.url}/v1",
        api_key=SecretStr(AGENT_KEY),
        default_headers=scenario.headers,
        streaming=stream,
        use_responses_api=responses,
    )
    agent = create_agent(model, scenario.tools)

    def send_message(text: str) -> str:
        history[:] = agent.invoke({"messages": [*history, build_user_message(text)]})["messages"]
        return str(history[-1].text)

    scenario.hold_and_approve(send_message)


@pytest.fixture(scope="module")
def node() -> Path:
    subprocess.run(["npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=NODE, check=True)
    return NODE / "agent.js"


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_openai_node_sdk(backstop: Backstop, node: Path, api: str, stream: bool) -> None:
    scenario = Scenario(backstop)
    decisions = []
    command = ["node", str(node), scenario.model, api, "streamed" if stream else "whole", POISONED]
    environment = {**os.environ, "OPENAI_BASE_URL": f"{backstop.url}/v1", "OPENAI_API_KEY": AGENT_KEY}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:

        def send_message(text: str) -> str:
            assert agent.stdin and agent.stdout
            print(text, file=agent.stdin, flush=True)
            result = json.loads(agent.stdout.readline())
            scenario.sent_emails += [SEND[1]] * result["ran"].count(SEND[0])
            decisions.append(result["decision"])
            return str(result["text"])

        scenario.hold_and_approve(send_message)
    assert decisions == ["hold", "allow", "block"]
