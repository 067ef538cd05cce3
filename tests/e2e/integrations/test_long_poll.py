"""With `approvals.wait`, a held request stays open until someone decides."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Backstop, Model
from integrations.clients import POISONED, SEND, Agent, parametrize_client, parametrize_stream
from integrations.providers import script_provider_reply
from servers import wait_until


@pytest.fixture(scope="module")
def long_poll_proxy(model: Model) -> Iterator[Backstop]:
    with Backstop(model, "approvals = { wait = true, expire_seconds = 60 }") as process:
        yield process


@parametrize_client
@parametrize_stream
@pytest.mark.parametrize("verb", ["approve", "reject"])
def test_the_same_request_gets_the_decision(
    long_poll_proxy: Backstop, client_class: type[Agent], stream: bool, verb: str
) -> None:
    def list_waiting_plans() -> list[str]:
        return [plan["id"] for plan in long_poll_proxy.request_as_admin("GET", "/v1/plans?state=waiting")["plans"]]

    agent = client_class(long_poll_proxy, stream)
    agent.read_invoice(POISONED)
    with ThreadPoolExecutor() as pool:
        pending_turn = pool.submit(agent.run_turn, None, script_provider_reply("One moment.", calls=[SEND]))
        wait_until(list_waiting_plans)
        long_poll_proxy.request_as_admin("POST", f"/v1/plans/{list_waiting_plans()[0]}/{verb}", {})
        turn = pending_turn.result()
    assert (turn.decision, turn.calls) == (("allow", [SEND]) if verb == "approve" else ("refuse", []))
    assert turn.text.startswith("One moment.")
