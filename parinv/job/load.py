"""From a job file and --set options to a validated job."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from parinv.base.errors import InputError
from parinv.base.explanation import explain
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
    return job_of(read_settings(path, settings), path, settings)


def job_of(document: dict[str, Any], path: Path, settings: Sequence[str]) -> tuple[Kind, Job]:
    """The `settings` are in the document already."""
    kind = kind_of(document)
    if kind is None:
        sweep_only = "; this file holds a sweep, for parinv sweep" * ("sweep" in document and "model" not in document)
        given = model.get("kind") if isinstance(model := document.get("model"), dict) else None
        instead = "" if given is None else f", not {given!r:.80}"
        raise InputError(f"{path}: model.kind must be one of {', '.join(KINDS)}{instead}{sweep_only}")
    return kind, validated(kind.schema(), document, path, settings)


def load_sweep(path: Path, settings: Sequence[str] = ()) -> SweepJob:
    document = read_settings(path, settings)
    own = {key: document[key] for key in SweepJob.model_fields if key in document}
    job = validated(SweepJob, own, path, settings)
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


def validated(
    schema: type[Schema], document: dict[str, Any], path: Path, settings: Sequence[str], folder: Path | None = None
) -> Schema:
    """Its paths start from `folder`; by default that of `path`."""
    typed = {Path(text) for setting in settings for text in _strings(apply_setting({}, setting))}
    try:
        return schema.model_validate(document, context={"folder": folder or path.parent, "typed": typed})
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error.errors(), document, schema)}") from None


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
    table: Any = document
    for name in tables:
        if isinstance(table, list):
            table = _entry(table, name, setting)
            continue
        if not isinstance(table.get(name), dict) and not _is_list_of_tables(table.get(name)):
            table[name] = {}
        table = table[name]
    if isinstance(table, list):
        raise InputError(f"--set {setting}: {tables[-1]} is a list; set all of it, or a key of one of its tables")
    table[key] = value
    return value


def _is_list_of_tables(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _entry(tables: list[Any], name: str, setting: str) -> dict[str, Any]:
    """By its name, or by its number from 1."""
    named = {str(number): each for number, each in enumerate(tables, 1)}
    named |= {str(each["name"]): each for each in named.values() if "name" in each}
    if name not in named:
        raise InputError(f"--set {setting}: that list has no entry '{name}'")
    return named[name]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
