"""The outcomes of a sweep's cases, in one table."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
from mpi4py import MPI

from parinv.base.parallel import Layout
from parinv.base.progress import Progress
from parinv.job.cases import Case
from parinv.job.execute import conclude, earlier_status
from parinv.job.fingerprint import leaves
from parinv.job.roster import Roster, holds_a_sweep
from parinv.storage.folder import Folder
from parinv.storage.results import Result
from parinv.storage.saving import store

_UNFINISHED = {"missing", "stopped"}


def gather(roster: Roster, progress: Progress, stopped_by: str = "", report: bool = True) -> int:
    """Store the table, on one rank. Returns the sweep's exit status."""
    out = roster.out
    with Folder(out, wait=True):
        result = _gathered(roster.cases, stopped_by)
        if set(result.summary["cases"]) <= _UNFINISHED and earlier_status(out) not in (None, "stopped"):
            progress.say(f"{result.findings[0]}\nThe earlier results in {out} are as they were")
        else:
            plot = roster.job["sweep"]["plot"]
            result.note("run.unknown_columns", names=_unknown_columns(plot, result.tables["sweep"]))
            store(result, "sweep", roster.job, out, Layout.serial(), roster.job_file)
            conclude(result, out, MPI.COMM_SELF, progress, report and result.summary["status"] != "stopped")
    return result.exit_status


def catch_up(out: Path) -> None:
    """Gather what a sweep that is under way, or was killed, has done so far."""
    if holds_a_sweep(out) and (roster := Roster.read(out)):
        gather(roster, Progress(speaks=True), report=False)


def exit_status(cases: list[Case]) -> int:
    return Result({"status": _overall({case.outcome()["status"] for case in cases})}).exit_status


def _overall(statuses: Collection[str]) -> str:
    if _UNFINISHED.intersection(statuses):
        return "stopped"
    if "failed" in statuses:
        return "failed"
    return "converged" if set(statuses) <= {"converged"} else "not converged"


def _row(case: Case) -> dict[str, Any]:
    row = dict(case.values)
    for key, value in leaves(case.outcome()):
        if not isinstance(value, list | dict) and not key.startswith(("timings.", "features.")):
            row.setdefault(key, value)
    row["folder"] = case.name
    if case.earlier:
        row["earlier_folder"] = case.earlier
    return {"case": case.number, **row}


def _gathered(cases: list[Case], stopped_by: str) -> Result:
    rows = list(map(_row, cases))
    settings_keys = list(dict.fromkeys(key for case in cases for key in case.values))
    table = pd.DataFrame(rows)
    table = table[list(dict.fromkeys(["case", *settings_keys, "status", *table.columns]))]
    counts = table["status"].value_counts().to_dict()
    summary = {"status": _overall(counts), "cases": counts, "settings": settings_keys, "stopped_by": stopped_by}
    result = Result(summary, tables={"sweep": table})
    result.note("run.cases", counts=counts)
    for row in [row for row in rows if row["status"] == "failed"][:5]:
        result.note("run.case_failed", number=row["case"], error=row["error"])
    unfailed = (case for case, row in zip(cases, rows, strict=True) if row["status"] != "failed")
    result.note("run.cases_unended", numbers=[case.number for case in unfailed if case.open_starts])
    if "earlier_folder" in table:
        result.note("run.earlier_cases")
    return result


def _unknown_columns(plot: dict[str, Any] | None, table: pd.DataFrame) -> list[str]:
    """The columns are known only once cases have run, which is too late to refuse the job."""
    named = [plot["x"], *plot["y"], *plot["lines"], plot["rows"]] if plot else []
    return [name for name in named if name and name not in table]
