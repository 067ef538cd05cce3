"""The documented example for each API format."""

import pytest

from harness import Backstop
from integrations.doc_examples import run_example
from integrations.providers import script_provider_reply


@pytest.mark.parametrize("heading", ["Chat completions", "Anthropic messages", "Responses"])
def test_the_example_runs(backstop: Backstop, heading: str) -> None:
    backstop.model.scripts["your-model"] = script_provider_reply("Hello, ", "Ana.")
    assert run_example(backstop, "doors.md", heading) == "Hello, Ana. {'decision': 'allow'}\n"


def test_the_example_of_a_hold_runs(backstop: Backstop) -> None:
    backstop.model.scripts["your-model"] = script_provider_reply(calls=[("pay_invoice", {"number": 7})])
    assert run_example(backstop, "proxy.md", "Holds and resuming") == "hold None\nallow pay_invoice\n"
