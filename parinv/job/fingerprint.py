"""What a job's answer depends on: its settings, the contents of its files, and parinv's own code."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import parinv
from parinv.errors import InputError
from parinv.job.schema import Job

_INDIFFERENT: dict[str, Any] = {"resources": True, "sweep": True, "solver": True, "optimiser": {"max_iterations"}}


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


def fingerprint(job: Job, physics: Callable[..., Any] | None = None) -> Fingerprint:
    values = dict(leaves(job.model_dump(by_alias=True, exclude=_INDIFFERENT)))
    stated = dict(leaves(job.model_dump(by_alias=True, exclude=_INDIFFERENT, exclude_unset=True)))
    if physics:
        values["the script"] = stated["the script"] = Path(inspect.getfile(physics))
    return Fingerprint({key: digest(value) for key, value in values.items()}, list(stated), code_digest())


@cache
def code_digest() -> str:
    """Of the source itself, so that nobody need remember to raise a version when a stage changes its meaning."""
    return digest(
        sorted(path for path in Path(parinv.__file__).parent.rglob("*") if path.suffix in (".py", ".c", ".h"))
    )


def leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested tables, by dotted key."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_contents).encode()).hexdigest()[:16]


def _contents(value: Any) -> str:
    if not isinstance(value, Path):
        return str(value)
    try:
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{value}: {error.strerror}") from None
