"""Writing a report's files, which replace their own earlier versions but none of the user's."""

import re
from pathlib import Path

from parinv.atomic import numbered, replacing


def mark(name: str) -> str:
    """Near the start of every such file. A copy under another name is the user's."""
    return f"parinv ({name})"


def write_marked(path: Path, contents: bytes) -> Path:
    """To `path`, or to a numbered name if an unmarked file is in the way."""
    path = next(other for other in numbered(path) if not other.exists() or _is_marked(other))
    with replacing(path) as temporary:
        path.parent.mkdir(exist_ok=True)
        temporary.write_bytes(contents)
    return path


def remove_report(folder: Path) -> None:
    """The page and the figures of a result that has been replaced."""
    for path in filter(_is_marked, [*folder.glob("report*.html"), *folder.glob("figures/*.png")]):
        path.unlink()


def _is_marked(path: Path) -> bool:
    names = (path.stem, re.sub(r"-\d+$", "", path.stem))
    return path.is_file() and any(mark(name).encode() in path.read_bytes()[:300] for name in names)
