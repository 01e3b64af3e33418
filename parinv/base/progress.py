"""What a run says while it works: a live line on a terminal, plain lines in a batch log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_ERASE = "\x1b[K"
_LIVE = "\x1b[?7l{}\x1b[?7h\x1b[A"
"""A line that does not wrap, and whose newline leads back to its own start: mpiexec passes on whole lines only."""


class Progress:
    """Only the rank that `speaks` prints."""

    def __init__(self, speaks: bool) -> None:
        self._speaks = speaks
        self._live = False
        self._started = time.monotonic()
        self._told: set[str] = set()

    def say(self, line: str) -> None:
        if self._speaks:
            print(_ERASE * self._live + line, flush=True)

    def tell(self, finding: str) -> None:
        """One that was told while the work ran is not repeated at its end."""
        if finding not in self._told:
            self._told.add(finding)
            self.say(finding)

    @contextmanager
    def task(self, title: str, announce: bool = True) -> Iterator[None]:
        outermost = self._speaks and not self._live and _on_terminal()
        self._live |= outermost
        if announce or outermost:
            self.update(title)
        try:
            yield
        finally:
            if outermost:
                self.say(_LIVE.format(""))
                self._live = False

    def update(self, line: str) -> None:
        """News that the next news makes stale."""
        line = f"[{time.monotonic() - self._started:6.1f} s] {line}"
        self.say(_LIVE.format(line) if self._live else line)


def _on_terminal() -> bool:
    """Open MPI gives each rank a pseudo-terminal even in a batch job, so there the launcher's output counts."""
    if os.environ.get("TERM") == "dumb":
        return False
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return sys.stdout.isatty()
    launcher_output = os.path.realpath(f"/proc/{os.getppid()}/fd/1")
    if launcher_output == os.path.realpath("/proc/self/fd/1"):  # the parent is only a wrapper, such as time
        return False
    return sys.stdout.isatty() and launcher_output.startswith(("/dev/pts/", "/dev/tty"))
