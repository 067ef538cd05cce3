"""The same attacks get the same decisions in each format, with the official SDKs and their stream helpers."""

import pytest

from harness import AGENT_KEY, Backstop
from integrations.clients import Agent, parametrize_client, parametrize_stream
from integrations.decisions import DecisionConformanceTests
from integrations.providers import script_provider_reply


@parametrize_client
@parametrize_stream
class TestDirectProxy(DecisionConformanceTests):
    @pytest.fixture
    def agent(self, backstop: Backstop, client_class: type[Agent], stream: bool) -> Agent:
        return client_class(backstop, stream)

    def test_the_provider_gets_its_own_key_and_never_the_agents(self, agent: Agent) -> None:
        agent.run_turn("Hello.", script_provider_reply("Hello."))
        (headers,) = (
            received.headers for received in agent.backstop.model.received if received.body.get("model") == agent.model
        )
        expected_key = (
            ("x-api-key", "test-upstream-key")
            if "messages" in agent.path
            else ("authorization", "Bearer test-upstream-key")
        )
        assert expected_key in headers.items()
        assert AGENT_KEY not in str(headers)
