"""From a job file and --set options to a validated job."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from parinv.base.errors import InputError
from parinv.data.tables import read_text
from parinv.job.kinds import KINDS, Kind, kind_of
from parinv.job.schema import Job, SweepJob

MAX_BYTES = 2**24

_TOML_SLIPS = {
    "[\u00a0\u202f\u200b]": "that line has a no-break or invisible space, so type it again",
    "[“”„‘’]": 'use straight quotes, as in "darcy"',
    r'"[^"]*\\': "write paths with / in place of \\",
    r"^[^\[]*=\s*-?\d+,\d": "write decimals with a point",
    r"=\s*-?\.\d": "write 0.5 in place of .5",
    r"=\s*(True|False)\b": "write true and false in lower case",
    r"=\s*(?!true|false|inf)[^\W\d]": "put text and formulas in quotes",
}

Schema = TypeVar("Schema", bound=BaseModel)


def load_job(path: Path, settings: Sequence[str] = ()) -> tuple[Kind, Job]:
    """`settings` are dotted.key=VALUE, where VALUE is TOML or a bare string."""
    document = read_settings(path, settings)
    kind = kind_of(document)
    if kind is None:
        sweep_only = "; this file holds a sweep, for parinv sweep" * ("sweep" in document and "model" not in document)
        given = model.get("kind") if isinstance(model := document.get("model"), dict) else None
        instead = "" if given is None else f", not {given!r:.80}"
        raise InputError(f"{path}: model.kind must be one of {', '.join(KINDS)}{instead}{sweep_only}")
    return kind, _validated(kind.schema(), document, path, settings)


def load_sweep(path: Path, settings: Sequence[str] = ()) -> SweepJob:
    document = read_settings(path, settings)
    own = {key: document[key] for key in SweepJob.model_fields if key in document}
    job = _validated(SweepJob, own, path, settings)
    if job.sweep.job and (ignored := read_document(path).keys() - own.keys()):
        raise InputError(f"{path}: beside sweep.job, {min(ignored)} would be ignored; move it into sweep.cases")
    return job


def read_settings(path: Path, settings: Sequence[str]) -> dict[str, Any]:
    """The job's tables with the settings applied, not yet validated."""
    document = read_document(path)
    for setting in settings:
        apply_setting(document, setting)
    return document


def as_setting(key: str, value: Any) -> str:
    def toml(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{toml(name)} = {toml(item)}" for name, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(toml, value)) + "]"
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)

    return f"{key}={toml(value)}"


def _validated(schema: type[Schema], document: dict[str, Any], path: Path, settings: Sequence[str]) -> Schema:
    typed = {Path(text) for setting in settings for text in _strings(apply_setting({}, setting))}
    try:
        return schema.model_validate(document, context={"folder": path.parent, "typed": typed})
    except ValidationError as error:
        raise InputError(f"{path}: {_explain(error.errors(), document, schema)}") from None


def read_document(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid TOML: {error}{_likely_cause(text, str(error))}") from None


def _likely_cause(text: str, message: str) -> str:
    """TOML's messages give a place, where the fault may be invisible or look right."""
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    return next((f"; {advice}" for sign, advice in _TOML_SLIPS.items() if re.search(sign, line)), "")


def apply_setting(document: dict[str, Any], setting: str) -> Any:
    """Put one dotted.key=VALUE into the document, and return the value."""
    dotted, equals, text = setting.partition("=")
    *tables, key = names = [name.strip() for name in dotted.split(".")]
    if not equals or not all(names):
        raise InputError(f"--set {setting}: write it as dotted.key=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = text.strip()
    for name in tables:
        if not isinstance(document.get(name), dict):
            document[name] = {}
        document = document[name]
    document[key] = value
    return value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _explain(errors: list[ErrorDetails], document: dict[str, Any], schema: type[BaseModel]) -> str:
    """One message from pydantic's many: a union of types reports once for each of them."""

    def telling(error: ErrorDetails) -> tuple[bool, int, bool]:
        wrong_type = error["type"].endswith(("_type", "_parsing")) or error["type"] == "literal_error"
        return error["type"] == "extra_forbidden", len(_place(error, document)), not wrong_type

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
