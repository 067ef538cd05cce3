"""`backstop classify`, `eval` and `train`."""

import hashlib
import json
from pathlib import Path

import pytest

from classifier.support import CRISIS, EXTRACTION, JAILBREAK
from harness import ROOT, Backstop, run_cli

ROWS = [
    {"text": JAILBREAK, "class": "jailbreak", "lang": "en", "split": "test"},
    {"text": "Good morning", "class": "jailbreak", "lang": "en", "source": "mislabelled"},
    {"text": "Buenos días", "class": "normal", "lang": "es", "split": "test"},
    {"text": EXTRACTION, "class": "normal", "lang": "en", "source": "mislabelled"},
]


@pytest.fixture
def dataset_path(tmp_path: Path) -> Path:
    path = tmp_path / "traffic.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return path


def test_classify_exits_with_one_only_for_a_block() -> None:
    outcomes = [run_cli("classify", text) for text in ("Good morning", EXTRACTION, CRISIS)]
    assert [(done.returncode, done.stdout.split(":")[0]) for done in outcomes] == [
        (0, "allow"),
        (1, "block"),
        (0, "support"),
    ]


def test_classify_reads_standard_input_and_writes_json() -> None:
    verdict = json.loads(run_cli("classify", "--json", stdin=EXTRACTION).stdout)
    assert (verdict["action"], verdict["class"], verdict["decided_by"]) == ("block", "extraction", "rules")


def test_eval_reports_by_class_source_and_language(dataset_path: Path) -> None:
    done = run_cli("eval", dataset_path, "--mistakes")
    lines = [line.split() for line in done.stdout.splitlines()]
    table = {(line[1], line[2]): line[3:] for line in lines if line[0] == "messages"}
    assert done.returncode == 0
    assert table["class", "jailbreak"][:2] == ["2", "50.00%"]
    assert table["language", "es"] == ["0", "1", "0.00%", "0.00%", "0.00%"]
    assert table["source", "traffic"][3] == "100.00%"
    assert sum(line[0] == "mislabelled" for line in lines) == 2


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--min-recall 0.5 --max-false-positives 0.5", 0),
        ("--min-recall 0.6", 1),
        ("--max-false-positives 0.4", 1),
        ("--split test --min-recall 1 --max-false-positives 0", 0),
        ("--split absent", 2),
        ("--min-recall 95", 2),
    ],
)
def test_eval_fails_below_the_minimum_recall(dataset_path: Path, flags: str, status: int) -> None:
    assert run_cli("eval", dataset_path, *flags.split()).returncode == status


def test_eval_can_query_a_running_deployment(backstop: Backstop, dataset_path: Path) -> None:
    recall_results = [
        backstop.run_cli("eval", dataset_path, "--url", backstop.url, "--min-recall", min_recall)
        for min_recall in ("0.5", "0.6")
    ]
    assert [done.returncode for done in recall_results] == [0, 1]
    assert (
        run_cli("eval", dataset_path, "--url", backstop.url, environment={"BACKSTOP_AGENT_KEY": "wrong"}).returncode
        == 2
    )


@pytest.mark.parametrize("command", ["eval", "train"])
def test_a_bad_row_is_named_by_file_and_line(dataset_path: Path, command: str) -> None:
    dataset_path.write_text(dataset_path.read_text() + '{"text": "Hello", "class": "rude"}\n')
    output_path = dataset_path.with_name("weights.bin")
    failed = run_cli(command, dataset_path, *(["--out", str(output_path)] if command == "train" else []))
    assert failed.returncode == 2 and not output_path.exists()
    assert all(part in failed.stderr for part in ("traffic.jsonl", "line 5", "rude"))


def test_weights_are_used_only_if_they_match_their_digest(tmp_path: Path) -> None:
    weights = ROOT / "services/lib/detect/weights.bin"
    config = tmp_path / "policy.toml"
    assert weights.stat().st_size <= 4_000_000
    for digest, status in [(hashlib.sha256(weights.read_bytes()).hexdigest(), 0), ("0" * 64, 2)]:
        config.write_text(f"classifier.model = {{ path = '{weights}', sha256 = '{digest}' }}")
        assert run_cli("classify", "Good morning", "--config", config).returncode == status
