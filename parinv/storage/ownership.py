"""Which files in an output folder are still as a run wrote them, and which are the user's."""

import json
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from parinv.base.errors import InputError
from parinv.data.tables import write_table
from parinv.report.files import Ledger
from parinv.stored import RESULT, SUMMARY, Stored, open_versioned

Contents: TypeAlias = pd.DataFrame | str | bytes


def sort_files(folder: Path) -> tuple[set[str], dict[str, str]]:
    """The names that are the user's, and never replaced; and the tables and texts of runs, each with its command."""
    present = {entry.name for entry in folder.iterdir()}
    try:
        with open_versioned(folder / RESULT) as file:
            listed = json.loads(file.attrs.get("files", "{}"))
    except InputError:
        listed = {}
    ledger = Ledger(folder)
    own = {name for name in present & {*listed, SUMMARY} if _is_unedited(folder, name, ledger)}
    return present - own, {name: command for name, command in listed.items() if name in own}


def write_contents(path: Path, contents: Contents) -> None:
    if isinstance(contents, str):
        path.write_text(contents, encoding="utf-8", newline="")
    elif isinstance(contents, bytes):
        path.write_bytes(contents)
    else:
        write_table(path, contents)


def summary_text(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=2) + "\n"


def _is_unedited(folder: Path, name: str, ledger: Ledger) -> bool:
    if not (folder / name).is_file():
        return False
    if name in ledger:
        return not ledger.shows_edit(name)
    # An older folder has no ledger, but its result holds what its files were made from.
    try:
        contents = _as_stored(Stored(folder), name)
    except (InputError, KeyError):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        write_contents(Path(scratch, name), contents)
        return Path(scratch, name).read_bytes() == (folder / name).read_bytes()


def _as_stored(stored: Stored, name: str) -> Contents:
    if name == SUMMARY:
        return summary_text(stored.summary)
    if f"texts/{name}" in stored:
        return stored[f"texts/{name}"].item()
    return stored.table(name.removesuffix(".csv"))
