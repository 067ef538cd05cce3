"""A minimal OpenID provider for token validation. heavy/test_console.py uses a full implementation."""

import base64
import json
import subprocess
import time
from pathlib import Path
from typing import Any

from harness import MockResponse, RecordedRequest, Server


def encode_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def run_openssl(*arguments: str | Path, stdin: bytes = b"") -> bytes:
    return subprocess.run(["openssl", *arguments], input=stdin, capture_output=True, check=True).stdout


class Issuer(Server):
    def __init__(self, directory: Path) -> None:
        super().__init__(self.serve_metadata)
        self.key = directory / "key.pem"
        self.key.write_bytes(run_openssl("genrsa", "2048"))
        self.modulus = bytes.fromhex(run_openssl("rsa", "-in", self.key, "-noout", "-modulus").decode().split("=")[1])

    def serve_metadata(self, request: RecordedRequest) -> MockResponse:
        if request.path == "/keys":
            return MockResponse(
                {"keys": [{"kty": "RSA", "kid": "1", "n": encode_base64url(self.modulus), "e": "AQAB"}]}
            )
        return MockResponse(
            {
                "issuer": self.url,
                "authorization_endpoint": f"{self.url}/authorize",
                "jwks_uri": f"{self.url}/keys",
                "response_types_supported": ["code"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["RS256", "none"],
            }
        )

    def issue_token(self, person: str, *groups: str, algorithm: str = "RS256", **changed: Any) -> str:
        now = int(time.time())
        claims = {"iss": self.url, "aud": "backstop", "sub": "1", "iat": now, "exp": now + 3600}
        parts = {"alg": algorithm, "kid": "1"}, {**claims, "email": person, "groups": groups, **changed}
        signed = ".".join(encode_base64url(json.dumps(part).encode()) for part in parts)
        signature = (
            b"" if algorithm == "none" else run_openssl("dgst", "-sha256", "-sign", self.key, stdin=signed.encode())
        )
        return f"{signed}.{encode_base64url(signature)}"
