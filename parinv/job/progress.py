"""What a run says while it works: a live line on a terminal, plain lines in a batch log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text


class Progress:
    """Only the rank that `speaks` prints."""

    def __init__(self, speaks: bool) -> None:
        self._speaks = speaks
        self._status: Status | None = None
        self._started = time.monotonic()

    def say(self, line: str) -> None:
        if self._speaks:
            print(line, flush=True)

    @contextmanager
    def task(self, title: str, announce: bool = True) -> Iterator[None]:
        if not (self._speaks and _on_terminal()) or self._status:
            if announce:
                self.update(title)
            yield
            return
        with Console().status(Text(title)) as self._status:
            try:
                yield
            finally:
                self._status = None

    def update(self, line: str) -> None:
        """News that the next news makes stale."""
        line = f"[{time.monotonic() - self._started:6.1f} s] {line}"
        if self._status:
            self._status.update(Text(line))
        else:
            self.say(line)


def _on_terminal() -> bool:
    """Open MPI gives each rank a pseudo-terminal even in a batch job, so there the launcher's output counts."""
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return sys.stdout.isatty()
    launcher_output = os.path.realpath(f"/proc/{os.getppid()}/fd/1")
    return sys.stdout.isatty() and launcher_output.startswith(("/dev/pts/", "/dev/tty"))
