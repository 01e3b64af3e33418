"""What a job's answer depends on: its settings, and the contents of its files."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from parinv.errors import InputError
from parinv.job.schema import Job

_INDIFFERENT: dict[str, Any] = {"resources": True, "sweep": True, "solver": True, "optimiser": {"max_iterations"}}


def fingerprint(job: Job, physics: Callable[..., Any] | None = None) -> dict[str, str]:
    """By dotted key. A file counts by its bytes, so that a project may move."""
    values = dict(leaves(job.model_dump(by_alias=True, exclude=_INDIFFERENT)))
    if physics:
        values["the script"] = Path(inspect.getfile(physics))
    return {key: _digest(value) for key, value in values.items()}


def leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested tables, by dotted key."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_contents).encode()).hexdigest()[:16]


def _contents(value: Any) -> str:
    if not isinstance(value, Path):
        return str(value)
    try:
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{value}: {error.strerror}") from None
