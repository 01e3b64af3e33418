"""What a command produces, and how it is stored."""

import json
import math
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from parinv.base.atomic import replacing, writing
from parinv.base.parallel import Layout, on_root, together
from parinv.base.stack import versions
from parinv.inference.optimiser import Fit
from parinv.report.files import Ledger, remove_report
from parinv.storage.folder import free_name
from parinv.storage.hdf5 import put, write_hdf5
from parinv.storage.ownership import Contents, sort_files, summary_text, write_contents
from parinv.stored import FORMAT_VERSION, RESULT, SUMMARY


@dataclass
class Result:
    """Everything goes into result.h5. The first rank's values count, except in `divided`."""

    summary: dict[str, Any]
    """Also summary.json. Its `status` decides the exit status."""
    arrays: dict[str, ArrayLike] = field(default_factory=dict)
    divided: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays whose rows are spread over the ranks that share a mesh."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Each also NAME.csv."""
    texts: dict[str, str] = field(default_factory=dict)
    """Each also a file of that name."""
    findings: list[str] = field(default_factory=list)
    """What to tell the user, in plain sentences, the answer first."""

    @classmethod
    def of_fit(cls, fit: Fit) -> "Result":
        history: dict[str, ArrayLike] = {
            "history/objective": fit.objectives,
            "history/gradient_norm": fit.gradient_norms,
        }
        outcome = {
            "converged": "The fit converged",
            "stopped": "The fit was stopped",
            "iteration limit": "The fit did not converge: it reached optimiser.max_iterations",
            "stalled": "The fit did not converge: the line search found no better point",
        }[fit.status]
        change = f"the objective went from {fit.objectives[0]:.6g} to {fit.objectives[-1]:.6g}"
        return cls(fit.summary(), history, findings=[f"{outcome} after {fit.iterations} iterations; {change}."])

    @property
    def exit_status(self) -> int:
        return {"converged": 0, "done": 0, "failed": 1}.get(self.summary["status"], 3)


def store(result: Result, command: str, job: dict[str, Any], job_file: Path, out: Path, layout: Layout) -> None:
    """Write the result's files, leaving the user's alone. None is replaced until all are written, summary.json last."""
    world = layout.world
    taken, earlier = on_root(world, lambda: sort_files(out))
    names = {name: free_name(name, taken) for name in [*(f"{name}.csv" for name in result.tables), *result.texts]}
    contents: dict[str, Contents] = {names[f"{name}.csv"]: table for name, table in result.tables.items()}
    texts = {name: _renamed(text, names) for name, text in result.texts.items()}
    contents |= {names[name]: text for name, text in texts.items()}
    result.findings += [
        f"{name} is yours or has been edited, and is left alone: this run's is {other}."
        for name, other in names.items()
        if other != name
    ]
    # Programs look for the summary by its name, so here it is the user's file that moves.
    aside = free_name(SUMMARY, taken)
    if aside != SUMMARY:
        result.findings.append(f"{SUMMARY} was yours or had been edited, and is now {aside}.")
    summary = _plain(result.summary | {"findings": result.findings})
    # What this command wrote last time, and not now, would pass for part of this result. But the job may read it.
    inputs = json.dumps([job, str(job_file.resolve())])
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
