"""Validates the chart against a real kube-apiserver. There is no node, so no pod starts."""

import json
import subprocess
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from harness import SERVICES, Json, run_cli
from heavy.fleet.chart import CHART, TRIAL, Release, run_helm
from heavy.fleet.cluster import write_certificates
from servers import Process, find_free_port

PEERS = [{"ipBlock": {"cidr": "192.0.2.0/24"}}]
EXTERNAL_SERVERS: Json = {
    "nats": {"servers": ["a.nats.example:4222", "b.nats.example:4223"], "peers": PEERS},
    "postgres": {"host": "postgres.example", "peers": PEERS},
    "redis": {"host": "redis.example", "user": "backstop", "peers": PEERS},
}
OPTIONS: Json = {
    "upstream": "https://api.example.com/v1",
    "config": "[limits]\nrequests_per_minute = 60",
    "image": {"repository": "registry.example/backstop", "tag": "1", "pullSecrets": [{"name": "registry"}]},
    "tls": {"caSecret": "ca", "edgeSecret": "edge"},
    "ingress": {"enabled": True, "className": "nginx", "host": "backstop.example.com", "tlsSecret": "public"},
    "tracing": {"endpoint": "http://jaeger.example:4318", "sampleRatio": 0.1, "peers": PEERS},
    "monitoring": {"serviceMonitor": True, "rules": True, "dashboard": True, "labels": {"release": "prometheus"}},
    "networkPolicy": {"clients": PEERS},
    "storage": {"className": "fast"},
    "defaults": {
        "autoscaling": {"enabled": True},
        "env": [{"name": "OTHER_KEY", "valueFrom": {"secretKeyRef": {"name": "other", "key": "key"}}}],
        "volumes": [{"name": "weights", "configMap": {"name": "weights"}}],
        "volumeMounts": [{"name": "weights", "mountPath": "/weights"}],
        "nodeSelector": {"pool": "guards"},
        "tolerations": [{"key": "guards", "operator": "Exists"}],
    },
    "services": {"scanner": {"replicas": 5, "autoscaling": {"enabled": False}}},
}
VARIANTS: dict[str, Json] = {
    "trial": TRIAL,
    "own-servers": EXTERNAL_SERVERS,
    "every-option": EXTERNAL_SERVERS | OPTIONS,
    "mixed": {"nats": {"trial": True}, "postgres": EXTERNAL_SERVERS["postgres"], "networkPolicy": {"enabled": False}},
    "single": {"mode": "single"},
    "single-with-every-option": {"mode": "single"} | OPTIONS,
}


class Etcd(Process):
    def __init__(self) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        peer = f"http://127.0.0.1:{find_free_port()}"
        self.command = [
            *["etcd", f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}"],
            *[f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"],
            f"--initial-cluster=default={peer}",
        ]


class ApiServer(Process):
    def __init__(self, etcd: Etcd) -> None:
        super().__init__()
        write_certificates(self.directory)
        (self.directory / "tokens").write_text("token,admin,1,system:masters\n")
        self.command = f"""
            kube-apiserver --etcd-servers={etcd.url} --bind-address=127.0.0.1 --secure-port={self.port}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=198.51.100.0/24
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens
            --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key
            --service-account-issuer=https://issuer.example
        """.split()
        self.kubeconfig = self.directory / "kubeconfig"
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "ca.crt"}
        settings = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(settings))

    def run_kubectl(self, arguments: str, *objects: Json) -> subprocess.CompletedProcess[str]:
        command = [
            "kubectl",
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.directory}/cache",
            *arguments.split(),
        ]
        return subprocess.run(command, input=yaml.safe_dump_all(objects), capture_output=True, text=True, check=False)

    def is_ready(self) -> bool:
        return super().is_ready() and self.run_kubectl("get --raw /readyz").returncode == 0


def build_resource_definition(kind: str) -> Json:
    """Returns a stub of a Prometheus Operator resource definition, which does not validate `spec`."""
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


@pytest.fixture(scope="module")
def kubernetes() -> Iterator[ApiServer]:
    with Etcd() as etcd, ApiServer(etcd) as server:
        server.run_kubectl(
            "create -f -", build_resource_definition("ServiceMonitor"), build_resource_definition("PrometheusRule")
        ).check_returncode()
        server.run_kubectl("wait --for=condition=established crd --all").check_returncode()
        server.run_kubectl("label namespace default pod-security.kubernetes.io/warn=restricted").check_returncode()
        yield server


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_chart_lints(variant: str) -> None:
    linted = run_helm("lint", "--strict", CHART, values=VARIANTS[variant])
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize("variant", VARIANTS)
def test_kubernetes_accepts_it_under_the_restricted_pod_standard(kubernetes: ApiServer, variant: str) -> None:
    objects = Release(VARIANTS[variant]).objects
    created = kubernetes.run_kubectl("create --dry-run=server --validate=strict --warnings-as-errors -f -", *objects)
    assert created.returncode == 0, created.stderr


@pytest.mark.parametrize("variant", ["trial", "every-option", "single"])
def test_a_release_can_be_installed_and_upgraded(kubernetes: ApiServer, variant: str) -> None:
    # With no node, the migration hook would never finish.
    target_flags = [
        f"--kubeconfig={kubernetes.kubeconfig}",
        f"--namespace={variant}",
        "--create-namespace",
        "--no-hooks",
    ]
    for tag in ["1", "2"]:
        done = run_helm(
            "upgrade",
            "--install",
            "guards",
            CHART,
            f"--set-string=image.tag={tag}",
            *target_flags,
            values=VARIANTS[variant],
        )
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({}, "trial=true"),
        (TRIAL | {"mode": "fleat"}, "mode"),
        (TRIAL | {"services": {"scaner": {}}}, "scaner"),
        (TRIAL | {"ingress": {"enabled": True}}, "ingress.host"),
        (TRIAL | {"upstream": "api.example.com"}, "upstream"),
        (EXTERNAL_SERVERS | {"nats": {"servers": ["nats://nats.example:4222"]}}, "servers"),
    ],
)
def test_an_error_in_the_values_is_named(values: Json, expected_error: str) -> None:
    rendered = run_helm("template", CHART, values=values)
    assert rendered.returncode != 0 and expected_error in rendered.stderr


def test_a_pod_gets_only_its_own_secrets() -> None:
    release = Release(EXTERNAL_SERVERS)

    def get_secret_keys(component: str) -> set[str]:
        variables = release.get_pod_spec(component)["containers"][0]["env"]
        return {variable["valueFrom"]["secretKeyRef"]["key"] for variable in variables if "valueFrom" in variable}

    assert get_secret_keys("scanner") == {"NATS_SCANNER_PASSWORD"}
    assert get_secret_keys("sanitizer") == {"NATS_SANITIZER_PASSWORD", "BACKSTOP_SECRET"}
    assert [service for service in SERVICES if "BACKSTOP_ADMIN_KEY" in get_secret_keys(service)] == ["edge"]
    assert [pod for pod in [*SERVICES, "migrate"] if "POSTGRES_OWNER_PASSWORD" in get_secret_keys(pod)] == ["migrate"]
    assert not [key for key in get_secret_keys("edge") if key.startswith("POSTGRES")]


def test_a_scanner_may_connect_only_to_dns_and_nats() -> None:
    rules = Release(EXTERNAL_SERVERS).find_object("backstop-scanner", "NetworkPolicy")["spec"]["egress"]
    assert [({port["port"] for port in rule["ports"]}, rule.get("to")) for rule in rules] == [
        ({53}, None),
        ({4222, 4223}, PEERS),
    ]


@pytest.mark.parametrize(
    ("values", "scaled"),
    [(EXTERNAL_SERVERS, {"classifier", "scanner"}), (EXTERNAL_SERVERS | OPTIONS, set(SERVICES) - {"scanner"})],
)
def test_a_service_has_an_autoscaler_or_a_number_of_replicas(values: Json, scaled: set[str]) -> None:
    release = Release(values)
    scalers = [matches["spec"] for matches in release.objects if matches["kind"] == "HorizontalPodAutoscaler"]
    assert {scaler["scaleTargetRef"]["name"] for scaler in scalers} == {f"backstop-{name}" for name in scaled}
    for service in SERVICES:
        assert ("replicas" in release.find_object(f"backstop-{service}", "Deployment")["spec"]) != (service in scaled)


@pytest.mark.parametrize(
    ("config", "url"),
    [
        ("", "https://backstop.example.com"),
        ("read_only = true\n[limits]\ncalls_per_turn = 5", "https://backstop.example.com"),
        ("[server] # Ours.\n# public_url = 'x'\naudit_days = 7\n[limits]", "https://backstop.example.com"),
        ("[server]\npublic_url = 'https://own.example.com'", "https://own.example.com"),
    ],
)
def test_the_configuration_gains_a_public_url_unless_it_has_one(config: str, url: str, tmp_path: Path) -> None:
    text = Release(TRIAL | OPTIONS | {"config": config}).find_object("backstop", "ConfigMap")["data"]["backstop.toml"]
    parsed_config = tomllib.loads(config)
    assert tomllib.loads(text) == parsed_config | {"server": parsed_config.get("server", {}) | {"public_url": url}}
    (tmp_path / "backstop.toml").write_text(text)
    loaded = run_cli("sanitize", "--config", tmp_path / "backstop.toml")
    assert loaded.returncode == 0, loaded.stderr
