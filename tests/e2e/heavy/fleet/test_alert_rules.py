"""Each synthetic trigger series satisfies exactly one alert rule, for the rule's full `for` duration."""

import time
from collections.abc import Iterator, Sequence

import pytest

from harness import SERVICES, MockResponse, Server
from heavy.fleet.prometheus import RULES, Prometheus
from servers import wait_until

MINUTES = 20
FLAT = [0] * MINUTES
ON = [1] * MINUTES
RISING = range(0, 100 * MINUTES, 100)
#: An alert, a series, and its value in each minute.
TRIGGERS: list[tuple[str, str, Sequence[int]]] = [
    ("BackstopServiceDown", 'up{component="scanner"}', FLAT),
    ("BackstopServiceDown", 'up{component="scanner"}', [1]),
    ("BackstopGuardDegraded", 'backstop_degraded_total{guard="scanner"}', RISING),
    ("BackstopSwitchStale", "backstop_switch_read_timestamp_seconds{}", FLAT),
    ("BackstopStopped", "backstop_switches_on{}", ON),
    ("BackstopBusDisconnected", "backstop_bus_connected{}", FLAT),
    ("BackstopAuditBacklog", "backstop_audit_backlog{}", RISING),
    ("BackstopAuditBacklog", "backstop_events_waiting{}", RISING),
    ("BackstopAuditEventsDropped", "backstop_events_dropped_total{}", [*FLAT[1:], 1]),
    ("BackstopPlansWaiting", "backstop_plan_oldest_wait_seconds{}", range(900, 900 + 60 * MINUTES, 60)),
    ("BackstopOverloaded", "backstop_shed_total{}", RISING),
    ("BackstopProviderFailing", 'backstop_provider_seconds_count{outcome="error"}', RISING),
    ("BackstopConfigurationRefused", "backstop_config_valid{}", FLAT),
    ("BackstopAlarmsFailing", 'backstop_alerts_total{outcome="failed"}', RISING),
]


@pytest.fixture(scope="module")
def end_time() -> int:
    return int(time.time())


@pytest.fixture(scope="module")
def prometheus(end_time: int) -> Iterator[Prometheus]:
    """Has one synthetic fleet for each entry of `TRIGGERS`, whose `job` label is the entry's index."""
    healthy: dict[str, Sequence[int]] = {f'up{{component="{service}"}}': ON for service in SERVICES}
    samples = [
        f"{name} {value} {(end_time - 60 * (MINUTES - 1 - minute)) * 1000}\n".replace("{", f'{{job="{case}",').encode()
        for case, (_, series, values) in enumerate(TRIGGERS)
        for name, history in (healthy | {series: values}).items()
        for minute, value in enumerate(history)
    ]
    with Server(
        lambda _: MockResponse([b"".join(samples)], headers={"Content-Type": "text/plain; version=0.0.4"})
    ) as target:
        targets = [{"targets": [f"127.0.0.1:{target.server_port}"]}]
        job = {"job_name": "history", "honor_labels": True, "static_configs": targets}
        with Prometheus({"scrape_configs": [job]}) as server:
            wait_until(lambda: server.query('up{job="history"} == 1'), 90)
            yield server


def test_every_rule_has_a_trigger_series() -> None:
    assert set(RULES) == {alert for alert, _, _ in TRIGGERS}


@pytest.mark.parametrize("case", range(len(TRIGGERS)), ids=[alert for alert, _, _ in TRIGGERS])
def test_a_trigger_series_fires_only_its_alert(prometheus: Prometheus, end_time: int, case: int) -> None:
    def is_firing(alert: str) -> bool:
        query = RULES[alert]["expr"].replace('job="backstop"', f'job="{case}"')
        minutes = int(RULES[alert].get("for", "0m").removesuffix("m"))
        matches = prometheus.get(
            "query_range", query=query, start=str(end_time - 60 * minutes), end=str(end_time), step="60"
        )
        return any(len(series["values"]) == minutes + 1 for series in matches["result"])

    assert list(filter(is_firing, RULES)) == [TRIGGERS[case][0]]
