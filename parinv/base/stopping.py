"""Requests to stop: signals, and the wall-time limit. It imports little, so that it can listen from the very start."""

import atexit
import math
import signal
import time
from types import FrameType

_WALL_TIME = "the wall-time limit"


class Stop:
    """Remembers a request until the ranks next agree on whether to go on."""

    def __init__(self) -> None:
        self.reason = ""
        self._started = time.monotonic()
        self._last_asked = math.inf  # set-up says nothing of the waits to come
        self._longest_wait = 0.0
        self._limit: float | None = None

    def listen(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, self._on_signal)
            # Python drops its handlers on the way out, and a signal then would replace a finished run's exit status.
            atexit.register(signal.signal, number, signal.SIG_IGN)

    def limit(self, seconds: float | None) -> None:
        """The first call decides, so a sweep's time is not cut to what its job asks for a single fit."""
        self._limit = self._limit or seconds or math.inf

    def requested(self) -> str:
        """Why to stop, or nothing. The limit counts as reached once the next chance to stop might come too late."""
        now = time.monotonic()
        self._longest_wait, self._last_asked = max(self._longest_wait, now - self._last_asked), now
        if not self.reason and now - self._started + 1.5 * self._longest_wait > 0.98 * (self._limit or math.inf):
            self.reason = _WALL_TIME
        return self.reason

    @property
    def is_out_of_time(self) -> bool:
        """As opposed to being told to end. Slurm warns of its limit by SIGUSR1."""
        return self.reason in (_WALL_TIME, "SIGUSR1")

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.reason = signal.Signals(number).name
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait
