"""Mail to a named host requires TLS with a verified certificate."""

import ssl
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from aiosmtpd.smtp import AuthResult

from harness import SECRETS, Backstop, Model, run_cli
from keeper.deployments import Org, create_sqlite_executor
from keeper.receivers import Mailbox
from servers import wait_until

MailSetup = tuple[Backstop, dict[str, Mailbox]]


def create_tls_context(certificate: Path) -> ssl.SSLContext:
    key = certificate.with_suffix(".key")
    options = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost"
    options += " -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def authenticate(*arguments: Any) -> AuthResult:
    return AuthResult(success=tuple(arguments[-1]) == (b"backstop", b"test-password"))


@pytest.fixture(scope="module")
def mail_setup(model: Model, tmp_path_factory: pytest.TempPathFactory) -> Iterator[MailSetup]:
    """Each organisation has a mail server of its own."""
    directory = tmp_path_factory.mktemp("certificates")
    trusted = create_tls_context(directory / "trusted.pem")
    unknown = create_tls_context(directory / "unknown.pem")
    servers = {
        "starttls": Mailbox(tls_context=trusted, authenticator=authenticate),
        # aiosmtpd counts only STARTTLS as TLS.
        "smtps": Mailbox(ssl_context=trusted, authenticator=authenticate, auth_require_tls=False),
        "unknown": Mailbox(tls_context=unknown, authenticator=authenticate),
        "plain": Mailbox(authenticator=authenticate, auth_require_tls=False),
    }
    config = "".join(
        f"""
        [orgs.{name}.alerts.mail]
        server = "{"smtps" if name == "smtps" else "smtp"}://localhost:{server.port}"
        from = "Backstop <backstop@example.com>"
        user = "backstop"
        password_env = "SMTP_PASSWORD"
        """
        for name, server in servers.items()
    )
    environment = {"SSL_CERT_FILE": str(directory / "trusted.pem"), "SMTP_PASSWORD": "test-password"}
    with ExitStack() as stack:
        for server in servers.values():
            stack.enter_context(server)
        process = stack.enter_context(Backstop(model, config, environment=environment))
        for name in servers:
            Org(process, name).set_kill_switch(stopped=True)
        yield process, servers


@pytest.mark.parametrize("name", ["starttls", "smtps"])
def test_mail_arrives_encrypted_and_authenticated(mail_setup: MailSetup, name: str) -> None:
    mailbox = mail_setup[1][name]
    wait_until(lambda: mailbox.get_mails_to(f"olga@{name}.example"))
    assert all(mail.encrypted and mail.authenticated for mail in mailbox.mails)


@pytest.mark.parametrize("name", ["unknown", "plain"])
def test_no_mail_goes_to_a_server_without_a_trusted_certificate(mail_setup: MailSetup, name: str) -> None:
    process, servers = mail_setup
    wait_until(lambda: create_sqlite_executor(process)(f"SELECT 1 FROM alerts WHERE org = '{name}' AND attempts > 1"))
    assert servers[name].mails == []
    assert 'outcome="failed"' in process.client.get("/metrics").text
    assert "test-password" not in process.read_log()


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        ('alerts.slack_url_env = "TEST_UNSET"', "TEST_UNSET"),
        ('alerts.mail = { server = "smtp://127.0.0.1:1", from = "nobody" }', "nobody"),
    ],
)
def test_a_channel_that_cannot_work_fails_startup(tmp_path: Path, config: str, expected_error: str) -> None:
    (tmp_path / "backstop.toml").write_text(config)
    flags: list[str | Path] = ["--listen", "127.0.0.1:0", "--config", tmp_path / "backstop.toml"]
    started = run_cli("up", *flags, "--data-dir", tmp_path, environment=SECRETS)
    assert started.returncode != 0 and expected_error in started.stderr
