"""Runs the code examples in docs/ unmodified."""

import io
import os
import re
from contextlib import redirect_stdout
from unittest.mock import patch

from harness import ROOT, SECRETS, Backstop


def run_example(backstop: Backstop, page: str, heading: str) -> str:
    """Runs the first Python block under `heading` in `page` and returns its standard output."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1]
    code = re.findall(r"```python\n(.*?)```", section, re.DOTALL)[0].replace("http://127.0.0.1:7700", backstop.url)
    with patch.dict(os.environ, SECRETS), redirect_stdout(io.StringIO()) as printed:
        exec(code, {})  # noqa: S102
    return printed.getvalue()
