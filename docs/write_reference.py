"""Writes docs/reference/jobs.md from the job schemas: ./run python docs/write_reference.py"""

import json
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from parinv.job.kinds import CORRECTION, KINDS
from parinv.job.schema import Job

PAGE = Path(__file__).parent / "reference" / "jobs.md"
HEAD = """# Job keys

<!-- Written by docs/write_reference.py from the schemas. Change those, not this page. -->

A job is a TOML file. Paths in it are relative to it. A key that is unknown, or would have no effect, is an error.
`--set dotted.key=VALUE` changes any key; in a list of tables, by name or number, as in `pumping.P1.rate=500`.
Defaults are in bold, and a type such as *BoxMesh* is a table.
"""
TITLES = {"darcy": "Aquifer", "pde": "Your own PDE", "equations": "Equations", "grid": "Grid", "plant": "Plant"}
FIRST = ("model", "parameters", "forcing", "inputs", "events", "correction")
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
    if origin in (dict, Mapping):
        return f"{{name = {describe(members[1], met)}}}"
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        met.append(annotation)
        return f"*{annotation.__name__}*"
    return WORDS[annotation]


def section_of(annotation):
    members = [member for member in get_args(annotation) or [annotation] if member is not type(None)]
    plain = get_origin(annotation) not in (list, dict, Mapping) and len(members) == 1
    return members[0] if plain and isinstance(members[0], type) and issubclass(members[0], BaseModel) else None


def value_of(field, met):
    """The type, with the default."""
    kind = describe(field.annotation, met)
    if field.is_required():
        return f"{kind}; required"
    default = field.default.model_dump(exclude_none=True) if isinstance(field.default, BaseModel) else field.default
    if default in (None, [], {}):
        return kind
    shown = f"`{json.dumps(default)}`"
    if kind in WORDS.values():
        return f"**{shown}**"
    return kind.replace(shown, f"**{shown}**") if shown in kind else f"{kind}; **{shown}**"


def rows(schema, prefix, met):
    for name, field in sorted(schema.model_fields.items(), key=lambda item: item[0] not in FIRST):
        key, section = prefix + (field.alias or name), section_of(field.annotation)
        if section and section not in met:
            yield from rows(section, f"{key}.", met)
        elif key != "model.kind":
            meaning = " ".join((field.description or "").split()).replace("|", "\\|")
            yield f"| `{key}` | {value_of(field, met)} | {meaning} |"


def sections():
    """Each one's title, the way to ask for it, and its schema."""
    yield "Every job", "Whatever its kind.", Job
    for name, kind in KINDS.items():
        statistics = " Only from Python can a size or a length be a name." if name == "darcy" else ""
        yield TITLES[name], f'`model.kind = "{name}"`.{statistics}', kind.schema()
    yield "Correction", '`model.kind = "equations"`, with a table `[correction]`.', CORRECTION.schema()


def page():
    parts, listed, named = [HEAD], {}, set()
    for title, opening, schema in sections():
        met = []
        everything = list(rows(schema, "", met))
        earlier = dict.fromkeys(listed[row] for row in everything if listed.get(row, "Every job") != "Every job")
        own = [row for row in everything if row not in listed]
        listed |= dict.fromkeys(own, title)
        if earlier:
            opening += f" It also has the keys under {' and '.join(earlier)} that apply."
        parts += [f"## {title}\n", f"{opening}\n"]
        if own:
            parts.append(table(own))
        for inner in met:
            if inner not in named:
                named.add(inner)
                parts += [f"*{inner.__name__}*\n", table(rows(inner, "", met))]
    return "\n".join(parts)


def table(lines):
    return "\n".join(["| Key | Value | Meaning |", "|---|---|---|", *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
