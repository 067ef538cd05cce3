"""A real Prometheus scrapes the fleet, and evaluates the dashboard and the alert rules."""

import json
import re
from collections.abc import Iterator

import pytest
import yaml

from harness import ROOT, Json, MockResponse, Server, build_user_message, generate_id, script_reply
from heavy.fleet.agent import JAILBREAK, POLICY, TaintedConversation, read_body, set_kill_switch, stream_completion
from heavy.fleet.chart import CHART
from heavy.fleet.cluster import Cluster, kill_temporarily
from heavy.fleet.prometheus import RULES, Prometheus
from servers import wait_until

PANELS = json.loads((CHART / "files/dashboard.json").read_text())["panels"]


def build_scrape_config(cluster: Cluster) -> Json:
    """The Compose file's configuration, with static targets."""
    config: Json = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yaml").read_text())
    (job,) = config["scrape_configs"]
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{cluster.pods[name].port}"], "labels": {"__meta_dns_name": name}}
        for name in job.pop("dns_sd_configs")[0]["names"]
    ]
    return config | {"rule_files": [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]}


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Server(lambda _: MockResponse({})) as hook:
        alerts = f'[alerts]\nwaiting_plans = true\nwebhook = {{ url = "{hook.url}", secret_env = "HOOK" }}'
        services = {"alerter": {"env": [{"name": "HOOK", "value": "secret"}]}}
        with Cluster.launch({"config": POLICY + alerts, "services": services}) as running:
            assert running.edge.send_chat([build_user_message(JAILBREAK)], script_reply("No.")).decision == "block"
            assert TaintedConversation().send_request(running.edge).decision == "hold"
            assert running.edge.send_chat([build_user_message("Hello.")], script_reply("Hello.")).decision == "allow"
            wait_until(lambda: running.pods["alerter"].get_metric("backstop_alerts_total"))
            yield running


@pytest.fixture(scope="module")
def prometheus(cluster: Cluster) -> Iterator[Prometheus]:
    with Prometheus(build_scrape_config(cluster)) as server:
        wait_until(lambda: len(server.query("sum_over_time(up[5m]) >= 4")) == 7, 90)
        yield server


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_query_of_the_dashboard_has_data(prometheus: Prometheus, panel: Json) -> None:
    assert not [target["expr"] for target in panel["targets"] if not prometheus.query(target["expr"])]


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_reads_metrics_that_exist_and_has_a_runbook_entry(prometheus: Prometheus, alert: str) -> None:
    assert not [name for name in re.findall(r"(\w+)\{job", RULES[alert]["expr"]) if not prometheus.query(name)]
    assert f"`{alert}`" in (ROOT / "docs/observability.md").read_text()


def test_every_rule_evaluates_and_a_healthy_fleet_raises_none(prometheus: Prometheus) -> None:
    def get_rule_health() -> dict[str, str]:
        return {rule["name"]: rule["health"] for rule in prometheus.get("rules")["groups"][0]["rules"]}

    wait_until(lambda: get_rule_health() == dict.fromkeys(RULES, "ok") and not prometheus.get_active_alerts())


def test_no_label_comes_from_a_request(cluster: Cluster) -> None:
    mark = generate_id()
    cluster.edge.request("GET", f"/v1/plans/{mark}", person=mark)
    cluster.edge.request(mark.upper(), f"/{mark}")
    cluster.edge.request(
        "POST", "/v1/chat/completions", {"model": mark, "messages": [build_user_message(mark)]}, person=mark
    )
    assert not [name for name, pod in cluster.pods.items() if mark in pod.client.get("/metrics").text.lower()]


def test_a_stopped_scanner_raises_its_alerts(cluster: Cluster, prometheus: Prometheus) -> None:
    with kill_temporarily(cluster.pods["scanner"]):
        TaintedConversation().send_request(cluster.edge)
        wait_until(lambda: {"BackstopServiceDown", "BackstopGuardDegraded"} <= prometheus.get_active_alerts())


def test_a_failing_provider_and_a_stop_raise_their_alerts(cluster: Cluster, prometheus: Prometheus) -> None:
    def are_alerts_active() -> bool:
        read_body(stream_completion(cluster.edge, lambda _: MockResponse({}, 500)))
        return {"BackstopProviderFailing", "BackstopStopped"} <= prometheus.get_active_alerts()

    assert set_kill_switch(cluster.edge, True)
    wait_until(are_alerts_active)
    assert set_kill_switch(cluster.edge, False)


def test_without_the_database_the_switch_goes_stale_and_a_backlog_grows(
    cluster: Cluster, prometheus: Prometheus
) -> None:
    assert prometheus.query("backstop_plans_waiting > 0 and backstop_plan_oldest_wait_seconds > 0")
    with kill_temporarily(cluster.postgres):
        read_body(stream_completion(cluster.edge, script_reply("No."), JAILBREAK))
        wait_until(lambda: prometheus.query("backstop_audit_backlog > 0"), 60)
        wait_until(lambda: "BackstopSwitchStale" in prometheus.get_active_alerts(), 120)
    wait_until(lambda: prometheus.query("backstop_audit_backlog == 0"), 60)
    wait_until(lambda: "BackstopSwitchStale" not in prometheus.get_active_alerts())
