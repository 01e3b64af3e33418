"""A job's fingerprint: the keys that its answer depends on."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from parinv.job.schema import Job
from parinv.storage.fingerprint import Fingerprint, code_digest, digest

_INDIFFERENT: dict[str, Any] = {
    "resources": True,
    "sweep": True,
    "solver": True,
    "forecasts": True,
    "optimiser": {"max_iterations"},
}


def fingerprint(job: Job, physics: Callable[..., Any] | None = None) -> Fingerprint:
    values = dict(leaves(job.model_dump(by_alias=True, exclude=_INDIFFERENT)))
    stated = dict(leaves(job.model_dump(by_alias=True, exclude=_INDIFFERENT, exclude_unset=True)))
    further = job.further_inputs()
    values, stated = values | further, stated | further
    if physics:
        values["the script"] = stated["the script"] = Path(inspect.getfile(physics))
    return Fingerprint({key: digest(value) for key, value in values.items()}, list(stated), code_digest())


def leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested tables, by dotted key."""
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
