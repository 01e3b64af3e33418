"""Writing a report's files, which replace their own earlier versions but none of the user's."""

from pathlib import Path

from parinv.atomic import numbered, replacing

MARK = "parinv-report"
"""Near the start of every such file."""


def write_marked(path: Path, contents: bytes) -> Path:
    """To `path`, or to a numbered name if an unmarked file is in the way."""
    path = next(other for other in numbered(path) if not other.exists() or _is_marked(other))
    with replacing(path) as temporary:
        path.parent.mkdir(exist_ok=True)
        temporary.write_bytes(contents)
    return path


def _is_marked(path: Path) -> bool:
    return path.is_file() and MARK.encode() in path.read_bytes()[:300]
