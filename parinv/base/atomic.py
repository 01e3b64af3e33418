"""Files that appear whole or not at all, and other names for those whose place is taken."""

import glob
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from parinv.base.errors import ParinvError

_ABANDONED_AFTER = 3600
"""Seconds without a write, after which a temporary file is taken for that of a run that was killed."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`. If the block ends well, that file takes the place of `path`.

    The name is this writer's alone: on some file systems, such as GPFS, a lock does not keep out other nodes.
    """
    temporary = path.with_name(f".partial-{secrets.token_hex(8)}-{path.name}")
    try:
        with writing(path):
            _remove_abandoned(path)
            yield temporary
            with temporary.open("rb") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a want of permission into a message."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise ParinvError(f"{path}: it could not be written, and any earlier version is whole: {cause}") from None


def numbered(path: Path) -> Iterator[Path]:
    """a.csv, a-2.csv, a-3.csv and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def _remove_abandoned(path: Path) -> None:
    for other in path.parent.glob(f".partial-*-{glob.escape(path.name)}"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _ABANDONED_AFTER:
                other.unlink()
