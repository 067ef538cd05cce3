"""An HTTP client and HTML parser for the console."""

from collections.abc import Callable
from html.parser import HTMLParser

import httpx

from harness import NO_KEEPALIVE, Backstop


class Page(HTMLParser):
    def __init__(self, response: httpx.Response) -> None:
        super().__init__()
        self.status = response.status_code
        self.text = ""
        self.elements: list[tuple[str, dict[str, str | None]]] = []
        self.feed(response.text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data: str) -> None:
        self.text += data

    def get_attribute_values(self, attribute: str, tag: str = "") -> list[str]:
        values = (attributes.get(attribute) for name, attributes in self.elements if tag in ("", name))
        return [value for value in values if value]

    @property
    def choices(self) -> list[str]:
        return [
            str(attributes["value"])
            for _, attributes in self.elements
            if attributes.get("name") in ("decision", "change")
        ]


class ConsoleClient(httpx.Client):
    def __init__(self, edge: Backstop, key: str = "") -> None:
        super().__init__(
            base_url=edge.url, trust_env=False, limits=NO_KEEPALIVE, timeout=60, headers={"Origin": edge.url}
        )
        if key:
            assert self.sign_in(key).status_code == 303

    def sign_in(self, key: str, next_path: str = "") -> httpx.Response:
        return self.post("/console/sign-in", data={"key": key, "next": next_path})

    def is_signed_in(self) -> bool:
        return self.get("/console").status_code == 200

    def get_page(self, path: str) -> Page:
        page = Page(self.get(path))
        assert page.status == 200, page.text
        return page

    def submit_form(self, path: str, **fields: str) -> Page:
        return Page(self.post(path, data=fields, follow_redirects=True))


OpenConsole = Callable[[str], ConsoleClient]
