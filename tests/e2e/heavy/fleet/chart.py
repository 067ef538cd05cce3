"""Renders the Helm chart and runs its pods as local processes, in place of a kubelet."""

from __future__ import annotations

import json
import re
import ssl
import subprocess
from collections.abc import Mapping
from pathlib import Path

import httpx
import yaml

from harness import BINARY, ROOT, SECRETS, Backstop, Json, Model

CHART = ROOT / "k8s/backstop"
TRIAL: Json = {server: {"trial": True} for server in ["nats", "postgres", "redis"]}


def run_helm(*arguments: str | Path, values: Json) -> subprocess.CompletedProcess[str]:
    command: list[str | Path] = ["helm", *arguments, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)


def generate_secrets() -> dict[str, str]:
    """Returns the output of deploy/secrets.sh, overridden with the harness's keys."""
    printed = subprocess.run([ROOT / "deploy/secrets.sh"], capture_output=True, text=True, check=True).stdout
    return dict(line.split("=", 1) for line in printed.splitlines()) | SECRETS


class Release:
    """The rendered objects, the Secrets that they reference, and the local address of each Service."""

    def __init__(self, values: Json, secrets: Mapping[str, Mapping[str, str]] | None = None) -> None:
        rendered = run_helm("template", "backstop", CHART, values=values)
        assert rendered.returncode == 0, rendered.stderr
        self.objects: list[Json] = [match for match in yaml.safe_load_all(rendered.stdout) if match]
        self.secrets = secrets or {"backstop": generate_secrets()}
        self.addresses: dict[str, str] = {}

    def find_object(self, name: str, *kinds: str) -> Json:
        return next(match for match in self.objects if match["kind"] in kinds and match["metadata"]["name"] == name)

    def get_pod_spec(self, component: str) -> Json:
        return dict(
            self.find_object(f"backstop-{component}", "Deployment", "StatefulSet", "Job")["spec"]["template"]["spec"]
        )

    def get_volume_files(self, volume: Json) -> Mapping[str, str]:
        if "configMap" in volume:
            return dict(self.find_object(volume["configMap"]["name"], "ConfigMap")["data"])
        if "secret" in volume:
            secret = self.secrets[volume["secret"]["secretName"]]
            return {item["path"]: secret[item["key"]] for item in volume["secret"].get("items", [])} or secret
        return {}

    def prepare_container(self, component: str, directory: Path) -> tuple[list[str], dict[str, str]]:
        """Writes a pod's volumes under `directory`, and returns its container's command and environment."""
        pod = self.get_pod_spec(component)
        replacements = dict(self.addresses)
        (container,) = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            mount_path = directory / "volumes" / mount["name"]
            mount_path.mkdir(parents=True, exist_ok=True)
            replacements[mount["mountPath"]] = str(mount_path)
            for name, text in self.get_volume_files(volumes.get(mount["name"], {})).items():
                (mount_path / name).write_text(text)
        environment: dict[str, str] = {}

        def expand_variables(text: str) -> str:
            if replacements:
                text = re.sub("|".join(map(re.escape, replacements)), lambda match: replacements[match[0]], text)
            return re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], text)

        for variable in container["env"]:
            if "value" in variable:
                environment[variable["name"]] = expand_variables(variable["value"])
                continue
            source = variable["valueFrom"]["secretKeyRef"]
            if source["key"] in self.secrets[source["name"]] or not source.get("optional"):
                environment[variable["name"]] = self.secrets[source["name"]][source["key"]]
        return [expand_variables(word) for word in container.get("command", []) + container["args"]], environment

    def run_migration(self, directory: Path, job: str = "migrate") -> subprocess.CompletedProcess[str]:
        arguments, environment = self.prepare_container(job, directory)
        return subprocess.run([BINARY, *arguments], env=environment, capture_output=True, text=True, check=False)


class Pod(Backstop):
    """One of Backstop's pods. Only its listening address and its paths differ from the chart's."""

    def __init__(self, release: Release, component: str, model: Model) -> None:
        super().__init__(model)
        arguments, self.environment = release.prepare_container(component, self.directory)
        arguments[arguments.index("--listen=0.0.0.0:7700")] = f"--listen=127.0.0.1:{self.port}"
        self.command = [BINARY, *arguments]
        self.config = self.directory / "volumes/config/backstop.toml"
        if release.get_pod_spec(component)["containers"][0]["readinessProbe"]["httpGet"]["scheme"] == "HTTPS":
            self.url = f"https://127.0.0.1:{self.port}"
            roots = ssl.create_default_context(cadata=release.secrets["ca"]["ca.crt"])
            self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=roots)

    def is_ready(self) -> bool:
        try:
            return super().is_ready()
        except httpx.TransportError:
            # The process binds its port before startup can still fail.
            return False

    def get_metric(self, series: str) -> float:
        lines = self.client.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))
