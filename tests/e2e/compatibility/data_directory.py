"""A Backstop process that takes its secret and keys from its data directory, as a default installation does."""

from pathlib import Path

from harness import Backstop, Json, Model

FIXTURE_DIRECTORY = Path(__file__).with_name("format-1")
SECRET_FILES = ["secret", "agent-key", "admin-key"]
DATABASE_FILE = "backstop.db"
#: Replaced in the fixture's backstop.toml by the URL of the test's tool server.
ENDPOINT_PLACEHOLDER = "https://tools.example.com"


class Installation(Backstop):
    def __init__(self, model: Model, config: str) -> None:
        super().__init__(model, config)
        self.environment = {"BACKSTOP_UPSTREAM_KEY": "test-upstream-key"}
        self.data_directory = self.directory / "data"

    def read_key(self, file_name: str) -> str:
        return (self.data_directory / file_name).read_text().strip()

    def request_json(self, key: str, method: str, path: str, body: Json | None = None, person: str = "") -> Json:
        response = self.request(method, path, body, key=key, person=person)
        assert response.status_code == 200, f"{method} {path} returned {response.status_code}: {response.text}"
        return dict(response.json())

    def request_as_admin(self, method: str, path: str, body: Json | None = None) -> Json:
        return self.request_json(self.read_key("admin-key"), method, path, body)
