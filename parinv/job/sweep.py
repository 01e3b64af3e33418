"""Many cases of one job in one allocation, each going to the first team of ranks that is free."""

import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from mpi4py import MPI

from parinv.base.atomic import replacing, writing
from parinv.base.errors import Failure, InputError
from parinv.base.memory import bytes_per_rank, collect_garbage
from parinv.base.parallel import Layout, on_root
from parinv.base.progress import Progress
from parinv.job.cases import FAILURE, STARTS, Case, plan, sweep_folder
from parinv.job.execute import Request, conclude, earlier_status, execute
from parinv.job.failure import attempt
from parinv.job.fingerprint import leaves
from parinv.job.schema import SweepPlot
from parinv.storage.folder import Busy, Folder
from parinv.storage.results import Result
from parinv.storage.saving import store

_DIED = "its process was killed while it ran, perhaps for want of memory or processor time"
_ELSEWHERE = -1


def sweep(request: Request, world: MPI.Intracomm, progress: Progress, only: int | None = None) -> int:
    """Run the cases that have no result yet, or `only` the one of that number, and gather all that there are."""
    out = on_root(world, lambda: sweep_folder(request))
    job, cases = on_root(world, lambda: plan(request, out))
    team_size = job.sweep.ranks_per_case
    if world.size % team_size:
        raise InputError(f"{request.job_file}: sweep.ranks_per_case = {team_size} does not divide {world.size} rank(s)")
    if only is not None and not 1 <= only <= len(cases):
        raise InputError(f"--case {only}: the sweep has {len(cases)} cases")
    request.stop.limit(job.resources.seconds)
    team = Layout.split(world, world.size // team_size).within
    # A team cannot see the others that share its nodes.
    memory = f'resources.memory_per_rank="{bytes_per_rank(world, job.resources.bytes_per_rank) / 1024:.0f}K"'
    claims = on_root(world, lambda: _claims_folder(out, request.job_file))

    def run_case(number: int) -> None:
        case = cases[number - 1]
        if not max(team.allgather(request.stop.requested())) and on_root(team, partial(_claim, case, claims)):
            settings = [memory, *case.request.settings]
            own = replace(case.request, settings=settings, stop=request.stop, physics=request.physics)
            _run(replace(case, request=own), team)
            if team.rank == 0:
                print(f"case {number} of {len(cases)} ({case.title}): {case.outcome()['status']}", flush=True)

    def gather(stopped_by: str) -> int:
        with Folder(out, wait=True):
            result = _gathered(cases, stopped_by)
            if set(result.summary["cases"]) <= {"missing", "stopped"} and earlier_status(out) not in (None, "stopped"):
                progress.say(f"{result.findings[0]}\nThe earlier results in {out} are as they were")
            else:
                result.note("run.unknown_columns", names=_unknown_columns(job.sweep.plot, result.tables["sweep"]))
                store(result, "sweep", job.model_dump(mode="json"), out, Layout.serial(), request.job_file)
                conclude(result, out, MPI.COMM_SELF, progress, report=result.summary["status"] != "stopped")
        return result.exit_status if only is None else Result(cases[only - 1].outcome()).exit_status

    chosen = {number: case for number, case in enumerate(cases, 1) if only in (None, number)}
    for round_number, numbers in enumerate(on_root(world, lambda: _rounds(chosen))):
        if round_number:
            progress.say(f"Trying again what was killed before: case {', '.join(map(str, numbers[:20]))}")
        for number in numbers:
            run_case(number)
        status = on_root(world, partial(gather, max(world.allgather(request.stop.reason))))
    on_root(world, lambda: shutil.rmtree(claims))
    return status


def _rounds(cases: dict[int, Case]) -> list[list[int]]:
    """The cases' numbers, in rounds that each end with the table written. Those that may kill the sweep come last.

    A death takes every running case with it. So a case that has died twice runs alone, where it can harm no other.
    """
    deaths = {number: _record_deaths(case) for number, case in cases.items()}
    untried, once = ([number for number in cases if deaths[number] == count] for count in (0, 1))
    alone = [[number] for number in sorted(cases, key=deaths.__getitem__) if deaths[number] > 1]
    return [untried, *filter(None, [once, *alone])]


def _record_deaths(case: Case) -> int:
    if not case.open_starts:
        return 0
    with suppress(Busy), Folder(case.folder):
        if deaths := case.open_starts:  # it may have ended meanwhile
            _record_failure(case, _DIED)
        return deaths
    return 0


def _record_failure(case: Case, message: str) -> None:
    with replacing(case.folder / FAILURE) as path:
        path.write_text(message + "\n", encoding="utf-8")


def _claims_folder(out: Path, job_file: Path) -> Path:
    with Folder(out, job_file, wait=True):
        return Path(tempfile.mkdtemp(prefix=".claims-", dir=out))


def _claim(case: Case, claims: Path) -> bool:
    """Making a folder is atomic on every shared file system, and needs no rank to hand out work."""
    if case.invalid or not case.is_unfinished():
        return False
    try:
        (claims / case.folder.name).mkdir()
    except FileExistsError:
        return False
    return True


def _run(case: Case, team: MPI.Intracomm) -> None:
    def begin() -> None:
        with writing(case.folder):
            case.folder.mkdir(parents=True, exist_ok=True)
            with Folder(case.folder), (case.folder / STARTS).open("ab") as starts:
                starts.write(b"\n")

    def work() -> int:
        try:
            on_root(team, begin)
            execute(case.request, team, Progress(speaks=False), report=False)
        except Busy:  # another allocation has this case
            return _ELSEWHERE
        return 0

    def end(outcome: int | Failure) -> None:
        with writing(case.folder):
            (case.folder / FAILURE).unlink(missing_ok=True)
            (case.folder / STARTS).unlink(missing_ok=True)
        if isinstance(outcome, Failure):
            _record_failure(case, outcome.message)

    if (outcome := attempt(work, team)) != _ELSEWHERE:
        on_root(team, partial(end, outcome))
    collect_garbage(team)


def _row(number: int, case: Case) -> dict[str, Any]:
    row = {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in case.values.items()}
    for key, value in leaves(case.outcome()):
        if not isinstance(value, list | dict) and not key.startswith(("timings.", "features.")):
            row.setdefault(key, value)
    row["folder"] = "" if case.invalid else f"cases/{case.folder.name}"
    if earlier := case.request.earlier_out:
        row["earlier_folder"] = f"cases/{earlier.name}"
    return {"case": number, **row}


def _gathered(cases: list[Case], stopped_by: str) -> Result:
    rows = [_row(number, case) for number, case in enumerate(cases, 1)]
    settings_keys = list(dict.fromkeys(key for case in cases for key in case.values))
    table = pd.DataFrame(rows)
    table = table[list(dict.fromkeys(["case", *settings_keys, "status", *table.columns]))]
    counts = table["status"].value_counts().to_dict()
    status = "converged" if set(counts) == {"converged"} else "not converged"
    if "failed" in counts:
        status = "failed"
    if {"missing", "stopped"} & set(counts):
        status = "stopped"
    summary = {"status": status, "cases": counts, "settings": settings_keys, "stopped_by": stopped_by}
    result = Result(summary, tables={"sweep": table})
    result.note("run.cases", counts=counts)
    for row in [row for row in rows if row["status"] == "failed"][:5]:
        result.note("run.case_failed", number=row["case"], error=row["error"])
    unended = [n for n, case in enumerate(cases, 1) if rows[n - 1]["status"] != "failed" and case.open_starts]
    result.note("run.cases_unended", numbers=unended)
    if "earlier_folder" in table:
        result.note("run.earlier_cases")
    return result


def _unknown_columns(plot: SweepPlot | None, table: pd.DataFrame) -> list[str]:
    """The columns are known only once cases have run, which is too late to refuse the job."""
    named = [plot.x, *plot.y, *plot.lines, plot.rows] if plot else []
    return [name for name in named if name and name not in table]
