"""Writing a report's files, which replace their own earlier versions but none of the user's."""

from itertools import chain, count
from pathlib import Path

from parinv.atomic import replacing

MARK = "parinv-report"
"""Near the start of every such file."""


def write_marked(path: Path, contents: bytes) -> Path:
    """To `path`, or to a numbered name if an unmarked file is in the way."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    path = next(other for other in chain([path], numbered) if not other.exists() or _is_marked(other))
    with replacing(path) as temporary:
        path.parent.mkdir(exist_ok=True)
        temporary.write_bytes(contents)
    return path


def _is_marked(path: Path) -> bool:
    return path.is_file() and MARK.encode() in path.read_bytes()[:300]
