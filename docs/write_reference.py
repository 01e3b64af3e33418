"""Writes docs/jobs.md from the job schemas: ./run python docs/write_reference.py"""

import json
import types
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from parinv.job.kinds import CORRECTION, KINDS
from parinv.job.schema import Job

HEAD = """# Job reference

<!-- Written by docs/write_reference.py from the schemas. Change those, not this page. -->

A job is a TOML file. Paths in it are relative to it, and unknown keys are errors. `--set dotted.key=VALUE` changes any
key. A table whose type is named, such as *Box*, is described once, where it first appears.
"""
WORDS = {int: "integer", float: "number", str: "text", bool: "true or false", Path: "file", Any: "value"}


def describe(annotation, met):
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return describe(members[0], met)
    if origin is Literal:
        return ", ".join(f"`{json.dumps(member)}`" for member in members)
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(describe(member, met) for member in members if member is not type(None)))
    if origin in (list, tuple):
        return f"[{describe(members[0], met)}, …]"
    if origin is dict:
        return f"{{name = {describe(members[1], met)}}}"
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        met.append(annotation)
        return f"*{annotation.__name__}*"
    return WORDS[annotation]


def section_of(annotation):
    members = [member for member in get_args(annotation) or [annotation] if member is not type(None)]
    plain = get_origin(annotation) not in (list, dict) and len(members) == 1
    return members[0] if plain and isinstance(members[0], type) and issubclass(members[0], BaseModel) else None


def rows(schema, prefix, met):
    for name, field in schema.model_fields.items():
        key = prefix + (field.alias or name)
        if section := section_of(field.annotation):
            yield from rows(section, f"{key}.", met)
            continue
        plain = field.default.model_dump(exclude_none=True) if isinstance(field.default, BaseModel) else field.default
        default = "required" if field.is_required() else f"`{json.dumps(plain)}`" * (plain not in (None, [], {}))
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        yield f"| `{key}` | {describe(field.annotation, met)} | {default} | {meaning} |"


def page():
    kinds = {f'kind = "{name}"': kind for name, kind in KINDS.items()} | {
        'kind = "equations" with [correction]': CORRECTION
    }
    parts, listed, named = [HEAD], {}, set()
    for title, schema in {"Every job": Job, **{f"`{title}`": kind.schema() for title, kind in kinds.items()}}.items():
        met = []
        everything = list(rows(schema, "", met))
        earlier = dict.fromkeys(listed[row] for row in everything if row in listed and listed[row] != "Every job")
        own = [row for row in everything if row not in listed]
        listed |= dict.fromkeys(own, title)
        parts += [
            f"## {title}\n",
            *[f"Also the keys of {' and '.join(earlier)} that apply.\n"] * bool(earlier),
            table(own),
        ]
        for inner in met:
            if inner not in named:
                named.add(inner)
                parts += [f"*{inner.__name__}*\n", table(rows(inner, "", met))]
    return "\n".join(parts)


def table(lines):
    return "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *lines, ""])


if __name__ == "__main__":
    Path(__file__).with_name("jobs.md").write_text(page(), encoding="utf-8")
