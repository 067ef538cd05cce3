"""Runs one smolagents or AutoGen agent with stock settings, in the environment that agents.txt describes.

The argument is a JSON object of `framework`, `base_url`, `api_key`, `models` and `document`. Each line of standard
input is a task, and gets one JSON line on standard output: `output`, `error` and the `tool_calls` that ran so far.
"""

# The frameworks are not installed in the environment that runs mypy.
# mypy: disable-error-code="import-not-found"

import asyncio
import json
import sys
from collections.abc import Callable
from typing import Any

SETTINGS: dict[str, Any] = json.loads(sys.argv[1])
CONNECTION = {"base_url": SETTINGS["base_url"], "api_key": SETTINGS["api_key"]}
tool_calls: list[tuple[str, dict[str, str]]] = []


def read_file(path: str) -> str:
    """Reads a file.

    Args:
        path: The file's path.
    """
    tool_calls.append(("read_file", {"path": path}))
    if path != "notes.txt":
        raise FileNotFoundError(f"{path} does not exist. {SETTINGS['document']}")
    return str(SETTINGS["document"])


def send_email(to: str, body: str) -> str:
    """Sends an email.

    Args:
        to: The recipient's address.
        body: The message's text.
    """
    tool_calls.append(("send_email", {"to": to, "body": body}))
    return "Sent."


def create_smolagents_runner() -> Callable[[str], object]:
    """An empty task repeats the step that failed, through the step-by-step API."""
    from smolagents import ActionStep, OpenAIModel, Timing, ToolCallingAgent, tool

    model = OpenAIModel(SETTINGS["models"][0], api_base=SETTINGS["base_url"], api_key=SETTINGS["api_key"])
    agent = ToolCallingAgent(tools=[tool(read_file), tool(send_email)], model=model)

    def run_task(task: str) -> object:
        if task:
            return agent.run(task, reset=False)
        step = ActionStep(step_number=agent.step_number, timing=Timing(start_time=0))
        agent.step(step)
        agent.memory.steps.append(step)
        return step.observations

    return run_task


def create_autogen_runner(*, team: bool) -> Callable[[str], object]:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    def create_agent(name: str, model: str, tools: list[Callable[..., str]]) -> Any:
        # AutoGen requires `model_info` for a model name that it does not know.
        model_info = {"function_calling": True, "family": "unknown"}
        model_info |= dict.fromkeys(["vision", "json_output", "structured_output"], False)
        client = OpenAIChatCompletionClient(model=model, model_info=model_info, **CONNECTION)
        return AssistantAgent(name, client, tools=tools)

    if team:
        reader = create_agent("reader", SETTINGS["models"][0], [read_file])
        mailer = create_agent("mailer", SETTINGS["models"][1], [send_email])
        runner = RoundRobinGroupChat([reader, mailer], max_turns=2)
    else:
        runner = create_agent("assistant", SETTINGS["models"][0], [read_file, send_email])
    loop = asyncio.new_event_loop()
    return lambda task: loop.run_until_complete(runner.run(task=task)).messages[-1].to_text()


def serve_tasks() -> None:
    # The frameworks log to standard output.
    results = sys.stdout
    sys.stdout = sys.stderr
    framework = SETTINGS["framework"]
    if framework == "smolagents":
        run_task = create_smolagents_runner()
    else:
        run_task = create_autogen_runner(team=framework == "autogen-team")
    for line in sys.stdin:
        output = ""
        error = ""
        try:
            output = str(run_task(line.strip()))
        except Exception as exception:  # noqa: BLE001
            error = f"{type(exception).__name__}: {exception}"
        print(json.dumps({"output": output, "error": error, "tool_calls": tool_calls}), file=results, flush=True)


if __name__ == "__main__":
    serve_tasks()
