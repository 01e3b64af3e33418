"""What a command produces, and how it is stored."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from parinv.atomic import replacing
from parinv.job.folder import free_name, others_files, written_files
from parinv.job.hdf5 import put, write_hdf5
from parinv.optimiser import Fit
from parinv.parallel import Layout, on_root
from parinv.report.files import remove_report
from parinv.stack import versions
from parinv.stored import RESULT, SUMMARY
from parinv.tables import write_table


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
    """Write the result's files, each atomically and summary.json last, leaving the user's files alone."""
    taken, earlier = on_root(layout.world, lambda: (others_files(out), written_files(out)))
    summary = _plain(result.summary | {"findings": result.findings})
    tables = {free_name(f"{name}.csv", taken): table for name, table in result.tables.items()}
    texts = {free_name(name, taken): text for name, text in result.texts.items()}
    # What this command wrote last time, and not now, would pass for part of this result. But the job may read it.
    inputs = json.dumps([job, str(job_file.resolve())])
    kept = {
        name: by for name, by in earlier.items() if by != command or json.dumps(str(out.resolve() / name)) in inputs
    }
    files = kept | dict.fromkeys([*tables, *texts], command)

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
                put(file, f"tables/{name}/{position}", column.to_numpy())
        for name, text in result.texts.items():
            file[f"texts/{name}"] = text

    def write_files() -> None:
        remove_report(out)
        for path in list(out.iterdir()):
            if path.name in earlier and path.name not in files:
                path.unlink()
        for name, table in tables.items():
            with replacing(out / name) as path:
                write_table(path, table)
        for name, text in (texts | {SUMMARY: json.dumps(summary, indent=2) + "\n"}).items():
            with replacing(out / name) as path:
                path.write_text(text, encoding="utf-8", newline="")

    write_hdf5(out / RESULT, layout, fill, result.divided)
    on_root(layout.world, write_files)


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
