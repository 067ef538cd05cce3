"""A real Prometheus, and the chart's alert rules."""

import httpx
import yaml

from harness import Json
from heavy.fleet.chart import CHART
from servers import Process

RULES = {
    rule["alert"]: rule for rule in yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
}


class Prometheus(Process):
    def __init__(self, config: Json) -> None:
        super().__init__()
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (self.directory / "prometheus.yml").write_text(yaml.safe_dump(config | {"global": intervals}))
        self.command = ["prometheus", f"--web.listen-address=127.0.0.1:{self.port}"]
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False, timeout=60)

    def is_ready(self) -> bool:
        return super().is_ready() and self.client.get("/-/ready").is_success

    def get(self, path: str, **query: str) -> Json:
        return dict(self.client.get(f"/api/v1/{path}", params=query).raise_for_status().json()["data"])

    def query(self, expression: str) -> list[Json]:
        return list(self.get("query", query=expression.replace("$__rate_interval", "5m"))["result"])

    def get_active_alerts(self) -> set[str]:
        """Returns the names of the pending and firing alerts."""
        return {alert["labels"]["alertname"] for alert in self.get("alerts")["alerts"]}
