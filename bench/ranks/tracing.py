"""A rank's side of the tracer: it marks the phases, and tells of messages to ranks that are only imagined."""

import ctypes
import os
import zlib
from contextlib import contextmanager

from ranks.replay import IMAGINED, MARK

from parinv.base.progress import Progress
from parinv.base.timing import Timings

is_on = "PARINV_TRACE" in os.environ
# Firedrake runs the compiler for each kernel, and that would take seconds to start if it loaded MPI too.
_tracer = ctypes.CDLL(os.environ.pop("LD_PRELOAD")) if is_on else None
phases = {0: "other"}
"""By a key that is the same on all ranks."""
_open = [0]


def call(name, *arguments):
    if _tracer:
        getattr(_tracer, name)(*arguments)


def _note(kind, key=0, size=0, ranks=1):
    call("note", kind, ctypes.c_uint64(key), ctypes.c_int64(size), ranks)


@contextmanager
def imagined(ranks, size):
    """A collective, whose stand-in takes no time."""
    _note(IMAGINED, size=size, ranks=ranks)
    call("suspend")
    yield
    call("resume")


def mark(by_task):
    """From now on the trace has the run's tasks, or else the phases of its evaluations."""
    owner, name = (Progress, "task") if by_task else (Timings, "phase")
    plain = getattr(owner, name)

    @contextmanager
    def marked(self, title, *rest, **options):
        phase = title.rpartition(": ")[2].rpartition(", ")[2].rstrip("0123456789 ")
        _open.append(zlib.crc32(phase.encode()))
        phases[_open[-1]] = phase
        _note(MARK, _open[-1])
        try:
            with plain(self, title, *rest, **options):
                yield
        finally:
            _open.pop()
            _note(MARK, _open[-1])

    setattr(owner, name, marked)
