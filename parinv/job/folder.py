"""The output folder: one run at a time, atomic files, and nothing replaced unasked."""

import fcntl
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from parinv.errors import InputError
from parinv.stored import CHECKPOINT, RESULT, SUMMARY

_LOCK = ".parinv.lock"


class Folder:
    """An output folder, locked until `close` or until the process ends. Only one rank holds it."""

    def __init__(self, path: Path, may_replace: bool) -> None:
        self.path, self._may_replace = path, may_replace
        self._written: set[Path] = set()
        self._created = not path.exists()
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = (path / _LOCK).open("a")
        except OSError as error:
            raise InputError(f"--out {path}: results cannot be written there: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(f"{path}: another run is writing to this folder") from None
        if holds_results(path) and not may_replace:
            self._lock.close()
            raise InputError(f"{path} holds earlier results; choose another --out, or give --overwrite to replace them")

    def destination(self, name: str) -> Path:
        """Where the file `name` goes: under a numbered name if a file of the user's is in the way."""
        path = self.path / name
        if not self._may_replace:
            path = next(other for other in numbered(path) if other in self._written or not other.exists())
        self._written.add(path)
        return path

    def close(self) -> None:
        """Unlock it. A folder made for a run that wrote nothing is removed."""
        if self._created and [entry.name for entry in self.path.iterdir()] == [_LOCK]:
            (self.path / _LOCK).unlink()
            self.path.rmdir()
        self._lock.close()


def default_folder(job_file: Path, command: str, reuse: bool) -> Path:
    """results/JOB, then results/JOB-2 and so on; with `reuse`, the last of these that exists."""
    name = job_file.stem if command == "invert" else f"{job_file.stem}-{command}"
    last = first = Path("results") / name
    for number in count(2):
        if not last.exists():
            break
        following = first.with_name(f"{name}-{number}")
        if reuse and not following.exists():
            break
        last = following
    return last


def holds_results(path: Path) -> bool:
    return any((path / name).exists() for name in (RESULT, SUMMARY, CHECKPOINT))


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))
