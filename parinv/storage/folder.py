"""The output folder: one run at a time, and nothing replaced unasked."""

import fcntl
import os
import tempfile
from collections.abc import Container
from itertools import count
from pathlib import Path
from typing import Self

from parinv.base.atomic import numbered
from parinv.base.errors import InputError
from parinv.stored import CHECKPOINT, NEXT_CHECKPOINT, RESULT, SUMMARY

_LOCK = ".parinv.lock"


class Busy(InputError):
    """Another run holds the folder."""


class Folder:
    """An output folder, locked until it is closed or the process ends. Only one rank holds it.

    If it is made for a `job_file`, the lock names that file.
    """

    def __init__(self, path: Path, job_file: Path | None = None, wait: bool = False) -> None:
        self.path = path
        try:
            self._created = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()  # the lock of an earlier run may be writable still
            self._lock = (path / _LOCK).open("ab", buffering=0)
            if self._created and job_file:
                self._lock.write(_seen_from(path, job_file))
        except OSError as error:
            raise InputError(f"--out {path}: results cannot be written there: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            self._lock.close()
            if isinstance(error, BlockingIOError):
                raise Busy(f"{path}: another run is writing to this folder") from None
            raise InputError(f"--out {path}: its file system has no locks ({error.strerror}); use another") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """A folder made for a run that wrote nothing is removed."""
        if self._created and [entry.name for entry in self.path.iterdir()] == [_LOCK]:
            (self.path / _LOCK).unlink()
            self.path.rmdir()
        self._lock.close()


def require_room(path: Path, overwrite: bool | None, resume: bool | None) -> None:
    """An option is None if the command does not have it."""
    resumable = any((path / name).exists() for name in (CHECKPOINT, NEXT_CHECKPOINT))
    if overwrite or (resume and resumable) or not any((path / name).exists() for name in (RESULT, SUMMARY, CHECKPOINT)):
        return
    choices = ["choose another --out"]
    choices += ["give --resume to continue them"] * (resumable and resume is not None)
    choices += ["give --overwrite to replace them"] * (overwrite is not None)
    raise InputError(f"{path} holds earlier results; {', or '.join(choices)}")


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, or a numbered form of it if a file of the user's is in the way."""
    return next(other.name for other in numbered(Path(name)) if other.name not in taken)


def default_folder(job_file: Path, command: str, reuse: bool) -> Path:
    """results/JOB, then results/JOB-2 and so on; with `reuse`, the last of these that is not another job file's."""
    name = job_file.stem if command == "invert" else f"{job_file.stem}-{command}"
    own = None
    for number in count(1):
        folder = Path("results") / (name if number == 1 else f"{name}-{number}")
        if not folder.exists():
            break
        made_for = (folder / _LOCK).read_bytes() if (folder / _LOCK).exists() else b""
        if reuse and made_for in (b"", _seen_from(folder, job_file)):
            own = folder
    return own or folder


def _seen_from(folder: Path, job_file: Path) -> bytes:
    """A relative path, so that a project may move."""
    return os.fsencode(os.path.relpath(job_file.resolve(), folder.resolve()))
