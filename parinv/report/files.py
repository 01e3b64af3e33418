"""Writing files that replace their own earlier versions, but none that the user has made or edited."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path

from parinv.base.atomic import numbered, replacing, writing

_LEDGER = ".parinv.sha256"


class Ledger:
    """The checksum of every version of a file that parinv has written in a folder.

    It only grows, and gets each line before the file appears, so neither a kill nor a second writer makes it wrong.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / _LEDGER
        self._checksums: dict[str, set[str]] = defaultdict(set)
        for line in self._path.read_text("utf-8", "replace").splitlines() if self._path.exists() else ():
            checksum, _, name = line.partition("  ")
            self._checksums[name].add(checksum)

    def __contains__(self, name: str) -> bool:
        return name in self._checksums

    def add(self, name: str, draft: Path) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{_checksum(draft)}  {name}\n")

    def shows_edit(self, name: str) -> bool:
        return name in self and _checksum(self._folder / name) not in self._checksums[name]


def mark(name: str) -> str:
    """Near the start of a report's every file. A copy under another name is the user's."""
    return f"parinv ({name})"


def write_marked(folder: Path, name: str, contents: bytes) -> Path:
    """Under `name`, or a numbered form of it if a file of the user's is in the way."""
    with writing(folder / name):
        free = next(other for other in numbered(Path(name)) if _is_replaceable(folder, str(other)))
    with replacing(folder / free) as temporary:
        temporary.parent.mkdir(exist_ok=True)
        temporary.write_bytes(contents)
        Ledger(folder).add(str(free), temporary)
    return folder / free


def remove_report(folder: Path) -> None:
    """The page and the figures of a result that has been replaced."""
    for path in [*folder.glob("report*.html"), *folder.glob("figures/*.png")]:
        if _is_replaceable(folder, str(path.relative_to(folder))):
            path.unlink(missing_ok=True)


def _is_replaceable(folder: Path, name: str) -> bool:
    path = folder / name
    stems = (path.stem, re.sub(r"-\d+$", "", path.stem))
    try:
        is_marked = any(mark(stem).encode() in path.read_bytes()[:300] for stem in stems)
        return is_marked and not Ledger(folder).shows_edit(name)
    except FileNotFoundError:
        return True
    except IsADirectoryError:
        return False


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
