"""What was wrong with some settings, in one line."""

import difflib
import re
from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails


def explain(errors: list[ErrorDetails], document: dict[str, Any], schema: type[BaseModel]) -> str:
    """One message from pydantic's many: a union of types reports once for each of them."""

    def telling(error: ErrorDetails) -> tuple[bool, int, bool]:
        wrong_type = error["type"].endswith(("_type", "_parsing")) or error["type"] == "literal_error"
        return error["type"] == "extra_forbidden", len(_place(error, document)), not wrong_type

    errors = _of_likely_tables(errors, document, schema) or errors
    error = max(errors, key=telling)
    keys = _place(error, document)
    place = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    if error["type"] == "extra_forbidden":
        known = _known_keys(schema, keys[:-1])
        close = difflib.get_close_matches(str(keys[-1]).lower(), known, n=1)
        return f"unknown key {place}; " + (f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}")
    if error["type"] == "missing":
        return f"{place} is missing"
    alike = [other for other in errors if _place(other, document) == keys and telling(other) == telling(error)]
    causes = dict.fromkeys(re.sub(r"^Value error, |^Input ", "", other["msg"]) for other in alike)
    shown = "" if isinstance(error["input"], dict) else f" = {error['input']!r:.80}"
    return f"{place}{shown}{': ' if place else ''}{', or '.join(causes)}"


def _of_likely_tables(errors: list[ErrorDetails], document: Any, schema: type[BaseModel]) -> list[ErrorDetails]:
    """Where a key takes several kinds of table, without the errors of a kind that lacks a key which another has."""
    extra = [error for error in errors if error["type"] == "extra_forbidden"]
    others = {e["loc"][:-1] for e in extra if e["loc"][-1] in _known_keys(schema, _place(e, document)[:-1])}
    return [error for error in errors if not any(error["loc"][: len(other)] == other for other in others)]


def _place(error: ErrorDetails, document: Any) -> list[str | int]:
    """The keys of an error's location, without the names of union members that pydantic puts among them."""
    keys: list[str | int] = []
    for key in error["loc"]:
        if (isinstance(document, dict) and key in document) or (isinstance(document, list) and isinstance(key, int)):
            keys.append(key)
            document = document[key] if isinstance(document, dict) or key < len(document) else None  # type: ignore[operator, index]
    return [*keys, error["loc"][-1]] if error["type"] == "missing" and isinstance(error["loc"][-1], str) else keys


def _known_keys(annotation: Any, keys: Sequence[str | int]) -> list[str]:
    """The keys that the schema allows in the table at `keys`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        return _known_keys(fields.get(str(keys[0])), keys[1:]) if keys else list(fields)
    inner = keys[1:] if getattr(annotation, "__origin__", None) in (dict, list) else keys
    return list(dict.fromkeys(key for member in get_args(annotation) for key in _known_keys(member, inner)))
