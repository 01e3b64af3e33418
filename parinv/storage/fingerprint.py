"""What an answer depends on: its settings, the contents of its files, and parinv's own code."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import parinv
from parinv.base.errors import InputError

_CHECKSUMS: dict[tuple[Path, int, int, int, int], str] = {}


@dataclass(frozen=True)
class Fingerprint:
    digests: dict[str, str]
    """By dotted key, defaults included. A file counts by its bytes, so that a project may move."""
    stated: list[str]
    """The keys that the job sets."""
    code: str

    def changes_since(self, earlier: "Fingerprint") -> list[str]:
        """What the user has changed. Other code has other keys and defaults, which are not the user's doing."""
        keys = {*self.digests, *earlier.digests} if self.code == earlier.code else {*self.stated, *earlier.stated}
        return sorted(key for key in keys if self.digests.get(key) != earlier.digests.get(key))


@cache
def code_digest() -> str:
    """Of the source itself, so that nobody need remember to raise a version when a stage changes its meaning."""
    return digest(
        sorted(path for path in Path(parinv.__file__).parent.rglob("*") if path.suffix in (".py", ".c", ".h"))
    )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_contents).encode()).hexdigest()[:16]


def _contents(value: Any) -> str:
    if not isinstance(value, Path):
        return str(value)
    # A shapefile's attributes and coordinate system lie beside it.
    beside = [value.with_suffix(each) for each in (".dbf", ".prj")] if value.suffix.lower() == ".shp" else []
    try:
        return _checksum(value) + "".join(map(_contents, filter(Path.exists, beside)))
    except OSError as error:
        raise InputError(f"{value}: {error.strerror}") from None


def _checksum(path: Path) -> str:
    """A file is read once, unless it changes. It is opened each time, as only then does NFS tell of a change."""
    with path.open("rb") as file:
        now = os.fstat(file.fileno())
        version = path, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns
        if version not in _CHECKSUMS:
            _CHECKSUMS[version] = hashlib.file_digest(file, "sha256").hexdigest()
    return _CHECKSUMS[version]
