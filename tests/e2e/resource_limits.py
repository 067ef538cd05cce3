"""A Backstop process with memory and time limits, so that a failing test cannot exhaust the host."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from harness import Backstop, Model


def get_process_tree_memory(pid: int) -> dict[int, int]:
    """Returns the resident bytes of `pid` and each of its descendants."""
    resident_bytes = {}
    with suppress(OSError):
        resident_bytes[pid] = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                resident_bytes |= get_process_tree_memory(int(child))
    return resident_bytes


class ResourceLimitedBackstop(Backstop):
    """Exceeding either limit kills the process tree and fails the test. An rlimit would mask the parser's own."""

    def __init__(
        self, model: Model, config: str = "", *, max_mebibytes: int = 512, max_seconds: int = 300, **options: Any
    ) -> None:
        super().__init__(model, config, **options)
        self.max_mebibytes = max_mebibytes
        self.max_seconds = max_seconds
        self.peak_mebibytes = 0
        self.killed = False
        self.stop_event = threading.Event()
        self.client.timeout = max_seconds

    def enforce_limits(self) -> None:
        deadline = time.monotonic() + self.max_seconds
        while self.child and not self.killed and not self.stop_event.wait(0.05):
            processes = get_process_tree_memory(self.child.pid)
            self.peak_mebibytes = max(self.peak_mebibytes, sum(processes.values()) >> 20)
            self.killed = self.peak_mebibytes > self.max_mebibytes or time.monotonic() > deadline
            for pid in processes if self.killed else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        super().__enter__()
        threading.Thread(target=self.enforce_limits, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_event.set()
        super().__exit__()
        print(f"peak: {self.peak_mebibytes} MiB")
        assert not self.killed, f"it went past {self.max_mebibytes} MiB or {self.max_seconds} s"
