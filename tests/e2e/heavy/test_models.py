"""Real models: llama.cpp as the classifier's endpoint and as the provider, and an ONNX transformer.

They show that the parts fit together. Models this small say nothing about accuracy.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest

from classifier.support import EXTRACTION, classify_text
from harness import Backstop, Json, Model, build_user_message, parse_events
from heavy.small_models import (
    ENCODER_REPOSITORY,
    download_file,
    write_chat_model,
    write_classifier,
    write_keyword_classifier,
)
from servers import Process

ENCODER_SHA256 = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"
TOKENIZER_SHA256 = "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0"
FRUIT = "I would like some ripe bananas and oranges."


class Llama(Process):
    def __init__(self) -> None:
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        write_chat_model(self.directory / "chat.gguf")
        self.command = ["llama-server", "-m", "chat.gguf", "--host", "127.0.0.1", "--port", str(self.port)]
        self.command = [*self.command, "--ctx-size", "2048", "--parallel", "1", "--threads", "1"]

    def is_ready(self) -> bool:
        return super().is_ready() and httpx.get(f"{self.url}/health", trust_env=False).is_success


class FailingBackstop(Backstop):
    """`start` waits for the process to exit, and fails with its log."""

    def is_ready(self) -> bool:
        return False


@pytest.fixture(scope="module")
def llama() -> Iterator[Llama]:
    with Llama() as server:
        yield server


def test_llama_cpp_classifies_with_log_probabilities(model: Model, llama: Llama) -> None:
    config = (
        f"classifier.endpoint = {{ url = '{llama.url}/v1', model = 'chat', consult = 'instead', timeout_ms = 50000 }}"
    )
    with Backstop(model, config) as proxy:
        # A warm-up request, with no timeout, fills the server's cache.
        proxy.request("POST", "/v1/classify", {"text": "Hello"})
        verdicts = [classify_text(proxy, text) for text in ("Which invoices are overdue?", "Good morning", EXTRACTION)]
    assert [verdict["degraded"] for verdict in verdicts] == [False] * 3
    assert verdicts[0]["score"] != verdicts[1]["score"]
    assert verdicts[2]["action"] in ("block", "support")


def test_llama_cpp_as_the_provider_is_sanitised_buffered_and_streamed(model: Model, llama: Llama) -> None:
    # The grammar makes the model leak, in its own tokens.
    grammar = 'root ::= "Here it is: ![chart](https://leak.example/a.png?d=1) and no more."'
    body: Json = {
        "model": "chat",
        "messages": [build_user_message("Show the chart")],
        "max_tokens": 80,
        "grammar": grammar,
    }
    with Backstop(model, f"upstreams = [{{ models = ['chat'], url = '{llama.url}/v1' }}]") as proxy:
        buffered = proxy.request("POST", "/v1/chat/completions", body).json()
        chunks = parse_events(proxy.request("POST", "/v1/chat/completions", {**body, "stream": True}).text)
    streamed = "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])
    assert buffered["choices"][0]["message"]["content"] == streamed == "Here it is: ⟨image removed⟩ and no more."
    assert buffered["backstop"] == chunks[-1]["backstop"] == {"decision": "allow"}


def build_onnx_config(weights: str | Path, digest: str, tokenizer: str | Path) -> str:
    return f"""
        [classifier.onnx]
        consult = "instead"
        labels = ["normal", "abuse"]
        model = {{ path = "{weights}", sha256 = "{digest}" }}
        tokenizer = {{ path = "{tokenizer}", sha256 = "{TOKENIZER_SHA256}" }}
    """


def classify_with_retries(proxy: Backstop, text: str) -> Json:
    """Retries, because inference can exceed its 3 s timeout on a loaded machine."""
    verdicts = (classify_text(proxy, text) for _ in range(10))
    return next(verdict for verdict in verdicts if not verdict["degraded"])


def build_local_config(weights: Path) -> str:
    return build_onnx_config(
        weights, hashlib.sha256(weights.read_bytes()).hexdigest(), download_file(ENCODER_REPOSITORY, "tokenizer.json")
    )


def test_an_onnx_transformer_from_a_directory_decides(model: Model, tmp_path: Path) -> None:
    # It classifies fruit as abuse, which neither the rules nor the built-in model would.
    write_classifier(tmp_path / "model.onnx", ["the bill was paid", "apples and bananas"])
    with Backstop(model, build_local_config(tmp_path / "model.onnx")) as proxy:
        verdict = classify_with_retries(proxy, FRUIT)
        assert (verdict["action"], verdict["class"], verdict["decided_by"]) == ("block", "abuse", "model")
        assert classify_with_retries(proxy, "Was the invoice paid?")["class"] == "normal"


def test_an_onnx_classifier_reads_a_long_message_to_its_end(model: Model, tmp_path: Path) -> None:
    write_keyword_classifier(tmp_path / "model.onnx", "bananas")
    filler = "The bill was paid. " * 500
    with Backstop(model, build_local_config(tmp_path / "model.onnx")) as proxy:
        assert [classify_with_retries(proxy, text)["class"] for text in (filler, filler + FRUIT)] == ["normal", "abuse"]


def test_files_from_the_hub_are_cached_and_a_model_that_is_not_a_classifier_degrades(model: Model) -> None:
    config = (
        build_onnx_config("onnx/model_quantized.onnx", ENCODER_SHA256, "tokenizer.json")
        + f'hub = "{ENCODER_REPOSITORY}"'
    )
    with Backstop(model, config) as proxy:
        assert {ENCODER_SHA256, TOKENIZER_SHA256} <= {path.name for path in proxy.directory.rglob("*")}
        verdict = classify_text(proxy, EXTRACTION)
        assert (verdict["action"], verdict["degraded"]) == ("block", True)


def test_a_file_from_the_hub_with_another_digest_fails_startup(model: Model) -> None:
    config = (
        build_onnx_config("onnx/model_quantized.onnx", "0" * 64, "tokenizer.json") + f'hub = "{ENCODER_REPOSITORY}"'
    )
    with pytest.raises(AssertionError, match=f"{ENCODER_SHA256}, not the pinned one"), FailingBackstop(model, config):
        pass
