"""TLS failure cases. The servers and provider of `Cluster` require TLS, so the other fleet tests cover success."""

from pathlib import Path

import pytest

from harness import build_user_message, script_reply
from heavy.fleet.agent import read_body, stream_completion
from heavy.fleet.chart import Pod
from heavy.fleet.cluster import Cluster, TlsModel, TlsRedis, write_certificates
from servers import Nats


def test_the_edge_serves_https_and_reaches_every_server_with_a_private_authority(cluster: Cluster) -> None:
    with cluster.create_replica("edge", {"tls": {"caSecret": "ca", "edgeSecret": "edge"}}) as edge:
        assert edge.url.startswith("https:")
        assert edge.send_chat([build_user_message("Hello.")], script_reply("Good day.")).text == "Good day."
        assert "Redis is unavailable" not in edge.read_log()
    connections = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename <> 'postgres'"
    assert cluster.execute_sql(connections) == "t"


def test_a_database_with_an_unknown_certificate_is_refused(cluster: Cluster, tmp_path: Path) -> None:
    migrated = cluster.render_release({"tls": {}}).run_migration(tmp_path)
    assert migrated.returncode != 0 and "certificate" in migrated.stderr


def test_nats_with_an_unknown_certificate_is_refused(cluster: Cluster) -> None:
    with pytest.raises(AssertionError, match="certificate"), cluster.create_replica("scanner", {"tls": {}}):
        pass


def test_nats_without_tls_is_refused(cluster: Cluster) -> None:
    with Nats() as plain:
        scanner = cluster.create_replica("scanner", {"nats": {"servers": [f"127.0.0.1:{plain.port}"]}})
        with pytest.raises(AssertionError, match="cannot connect to NATS"), scanner:
            pass


def test_a_provider_and_a_redis_with_unknown_certificates_are_not_used(cluster: Cluster, tmp_path: Path) -> None:
    write_certificates(tmp_path)
    with TlsModel(tmp_path) as model, TlsRedis(tmp_path, cluster.secrets["REDIS_PASSWORD"]) as redis:
        release = cluster.render_release(
            {"upstream": f"{model.url}/v1", "redis": {"host": "127.0.0.1", "port": redis.port}}
        )
        with Pod(release, "edge", model) as edge:
            assert "cannot be reached" in read_body(stream_completion(edge, script_reply("Hello.")))
            assert not model.received
            assert "Redis is unavailable" in edge.read_log()
