"""Files that appear whole or not at all, and other names for those whose place is taken."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from parinv.errors import ParinvError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`. If the block ends well, that file takes the place of `path`."""
    temporary = path.with_name(f".partial-{path.name}")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise ParinvError(f"{path}: it could not be written, and any earlier version is whole: {cause}") from None
    finally:
        temporary.unlink(missing_ok=True)


def numbered(path: Path) -> Iterator[Path]:
    """a.csv, a-2.csv, a-3.csv and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))
