"""Checks dependency licences and sources against deny.toml."""

import subprocess

from harness import ROOT


def test_every_dependency_has_an_allowed_licence_and_source() -> None:
    command = ["cargo-deny", "--locked", "--workspace", "check", "--hide-inclusion-graph", "licenses", "sources"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stderr
