"""Writing a result to its folder."""

import json
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from parinv.base.atomic import replacing, writing
from parinv.base.errors import InputError
from parinv.base.parallel import Layout, on_root, together
from parinv.base.stack import versions
from parinv.report.files import Ledger, remove_report
from parinv.storage.folder import Folder, free_name
from parinv.storage.hdf5 import put, write_hdf5
from parinv.storage.ownership import Contents, sort_files, summary_text, write_contents
from parinv.storage.results import Result
from parinv.stored import FORMAT_VERSION, RESULT, SUMMARY


def save_result(result: Result, stated: dict[str, Any], out: Path, layout: Layout, overwrite: bool) -> Path:
    """Of a fit that no job asked for. It returns the report's page."""

    def claim() -> None:
        held.enter_context(Folder(out))
        if not overwrite and any((out / name).exists() for name in (RESULT, SUMMARY)):
            raise InputError(f"{out} holds earlier results; choose another folder, or say overwrite=True")

    with ExitStack() as held:
        on_root(layout.world, claim)
        store(replace(result, notes=[*result.notes]), "invert", stated, out, layout)
        return on_root(layout.world, lambda: report_of(out))


def report_of(out: Path) -> Path:
    from parinv.report.page import write_report  # Matplotlib is slow to import, and one rank needs it

    return write_report(out)


def store(
    result: Result, command: str, job: dict[str, Any], out: Path, layout: Layout, job_file: Path | None = None
) -> None:
    """Write the result's files, leaving the user's alone. None is replaced until all are written, summary.json last."""
    world = layout.world
    taken, earlier = on_root(world, lambda: sort_files(out))
    names = {
        name: free_name(name, taken)
        for name in [*(f"{name}.csv" for name in result.tables), *result.texts, *result.files]
    }
    contents: dict[str, Contents] = {names[f"{name}.csv"]: table for name, table in result.tables.items()}
    texts = {name: _renamed(text, names) for name, text in result.texts.items()}
    contents |= {names[name]: text for name, text in (texts | result.files).items()}
    for name, other in names.items():
        if other != name:
            result.note("run.left_alone", name=name, other=other)
    # Programs look for the summary by its name, so here it is the user's file that moves.
    aside = free_name(SUMMARY, taken)
    if aside != SUMMARY:
        result.note("run.moved_aside", name=SUMMARY, other=aside)
    summary = _plain(result.summary | {"findings": result.findings})
    # What this command wrote last time, and not now, would pass for part of this result. But the job may read it.
    inputs = json.dumps([job, job_file and str(job_file.resolve())])
    kept = {
        name: by for name, by in earlier.items() if by != command or json.dumps(str(out.resolve() / name)) in inputs
    }
    files = kept | dict.fromkeys(contents, command)

    def fill(file: h5py.File) -> None:
        file.attrs["files"] = json.dumps(files)
        file.attrs["command"] = command
        file["job"] = json.dumps(job)
        file["summary"] = json.dumps(summary)
        file["versions"] = json.dumps(versions())
        for name, values in result.arrays.items():
            put(file, name, values)
        for name, table in result.tables.items():
            put(file, f"tables/{name}/columns", list(table.columns))
            for position, (_, column) in enumerate(table.items()):
                put(file, f"tables/{name}/{position}", column)
        for name, text in texts.items():
            file[f"texts/{name}"] = text

    def draft(drafts: ExitStack) -> None:
        for name, each in {SUMMARY: summary_text(summary), **contents}.items():
            with writing(out / name):
                path = drafts.enter_context(replacing(out / name))
                write_contents(path, each)
                Ledger(out).add(name, path)

    def clear() -> None:
        with writing(out):
            remove_report(out)
            for name in earlier.keys() - files.keys():
                (out / name).unlink(missing_ok=True)
            if aside != SUMMARY:
                (out / SUMMARY).rename(out / aside)

    with together(world), ExitStack() as drafts:
        on_root(world, lambda: draft(drafts))
        write_hdf5(out / RESULT, layout, fill, result.divided, FORMAT_VERSION)
        on_root(world, clear)


def _renamed(text: str, names: dict[str, str]) -> str:
    """A job that a run writes must name that run's own table."""
    for name, other in names.items():
        text = text.replace(f'"{name}"', f'"{other}"')
    return text


def _plain(value: Any) -> Any:
    """As strict JSON can hold it: a number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
