"""Many cases of one job in one allocation, each going to the first team of ranks that is free."""

import gc
import hashlib
import itertools
import json
import math
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from mpi4py import MPI
from petsc4py import PETSc

from parinv.atomic import replacing
from parinv.errors import InputError
from parinv.job.execute import Request, conclude, execute
from parinv.job.failure import Failure, attempt
from parinv.job.fingerprint import fingerprint, leaves
from parinv.job.folder import Busy, Folder, default_folder, require_room
from parinv.job.load import as_setting, load_job, load_sweep
from parinv.job.progress import Progress
from parinv.job.results import Result, store
from parinv.job.schema import SweepJob, SweepPlot
from parinv.memory import bytes_per_rank
from parinv.parallel import Layout, on_root
from parinv.stored import RESULT, SUMMARY, Stored

MAX_CASES = 100_000
FAILURE = "failure.txt"


@dataclass(frozen=True)
class Case:
    values: dict[str, Any]
    request: Request
    invalid: str = ""
    """Why its job was refused."""
    max_iterations: int = 0

    @property
    def folder(self) -> Path:
        assert self.request.out
        return self.request.out

    @property
    def title(self) -> str:
        return str(self.values.get("label") or ", ".join(f"{key} = {value}" for key, value in self.values.items()))

    def outcome(self) -> dict[str, Any]:
        if self.invalid or (self.folder / FAILURE).exists():
            message = self.invalid or (self.folder / FAILURE).read_text(encoding="utf-8").splitlines()[-1]
            return {"status": "failed", "error": message.removeprefix("parinv: ")}
        if not (self.folder / SUMMARY).exists():
            return {"status": "missing"}
        return json.loads((self.folder / SUMMARY).read_text(encoding="utf-8"))

    def is_unfinished(self) -> bool:
        status = self.outcome()["status"]
        if status == "iteration limit":
            return self.max_iterations > Stored(self.folder).job["optimiser"]["max_iterations"]
        return status in ("missing", "stopped", "failed")


def sweep_folder(request: Request) -> Path:
    return request.out or default_folder(request.job_file, "sweep", reuse=True)


def plan(request: Request, out: Path) -> tuple[SweepJob, list[Case]]:
    """A case's folder is named after everything that its answer depends on, so a stale one is never taken as done."""
    job = load_sweep(request.job_file, request.settings)
    if not ((out / RESULT).exists() and Stored(out).command == "sweep"):
        require_room(out, overwrite=None, resume=None)
    axes = dict(leaves(job.sweep.product))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{request.job_file}: sweep.product.{key} must be a list of values")
    if seeds := job.sweep.seeds:
        axes["seed"] = range(1, seeds + 1) if isinstance(seeds, int) else seeds
    listed = [dict(leaves(case)) for case in job.sweep.cases or [{}]]
    if math.prod(map(len, [listed, *axes.values()])) > MAX_CASES:
        raise InputError(f"{request.job_file}: the sweep has more than the limit of {MAX_CASES:,} cases")
    cases = [
        _case(request, out / "cases", job.sweep.job, values | dict(zip(axes, chosen, strict=True)))
        for values, *chosen in itertools.product(listed, *axes.values())
    ]
    if all(case.invalid for case in cases):
        raise InputError(cases[0].invalid)
    return job, cases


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
    for number, case in enumerate(cases, 1):
        if only not in (None, number) or max(team.allgather(request.stop.requested())):
            continue
        if on_root(team, partial(_claim, case, claims)):
            settings = [memory, *case.request.settings]
            own = replace(case.request, settings=settings, stop=request.stop, physics=request.physics)
            _run(replace(case, request=own), team)
            if team.rank == 0:
                print(f"case {number} of {len(cases)} ({case.title}): {case.outcome()['status']}", flush=True)
    stopped_by = max(world.allgather(request.stop.reason))

    def gather() -> int:
        shutil.rmtree(claims)
        with Folder(out, wait=True):
            result = _gathered(cases, stopped_by)
            result.findings += _unknown_columns(job.sweep.plot, result.tables["sweep"])
            store(result, "sweep", job.model_dump(mode="json"), request.job_file, out, Layout.serial())
            conclude(result, out, MPI.COMM_SELF, progress, report=result.summary["status"] != "stopped")
        return result.exit_status if only is None else Result(cases[only - 1].outcome()).exit_status

    return on_root(world, gather)


def _case(request: Request, folder: Path, job_file: Path | None, values: dict[str, Any]) -> Case:
    own = [setting for setting in request.settings if not setting.startswith("sweep.")]
    settings = [*own, *(as_setting(key, value) for key, value in values.items() if key != "label")]
    # A case is sent to every rank, and a script's function may not survive pickling.
    physics, request = request.physics, replace(request, command="invert", settings=settings, resume=True, physics=None)
    request = replace(request, job_file=job_file or request.job_file)
    # In sweep.csv, the column parameters.NAME is for the estimate.
    shown: dict[str, Any] = {}
    for key, value in values.items():
        shown |= dict(leaves({key: value})) if key.startswith("parameters") else {key: value}
    try:
        _, job = load_job(request.job_file, settings)
        digests = fingerprint(job, physics)
    except InputError as error:
        return Case(shown, replace(request, out=Path()), str(error))
    # A fingerprint leaves out how a job is solved, which may be just what the cases compare.
    digests |= {key: as_setting(key, value) for key, value in values.items() if key not in {*digests, "label"}}
    name = hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:12]
    return Case(shown, replace(request, out=folder / name), max_iterations=job.optimiser.max_iterations)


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
    def work() -> int:
        with suppress(Busy):  # another allocation has this case
            execute(case.request, team, Progress(speaks=False), report=False)
        return 0

    outcome = attempt(work, team)
    if team.rank == 0:
        (case.folder / FAILURE).unlink(missing_ok=True)
        if isinstance(outcome, Failure):
            case.folder.mkdir(parents=True, exist_ok=True)
            with replacing(case.folder / FAILURE) as path:
                path.write_text(outcome.message + "\n", encoding="utf-8")
    gc.collect()
    PETSc.garbage_cleanup(team)


def _row(number: int, case: Case) -> dict[str, Any]:
    row = {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in case.values.items()}
    for key, value in leaves(case.outcome()):
        if not isinstance(value, list | dict) and not key.startswith(("timings.", "features.")):
            row.setdefault(key, value)
    return {"case": number, **row, "folder": "" if case.invalid else f"cases/{case.folder.name}"}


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
    findings = [f"Of {len(cases)} cases: {', '.join(f'{count} {name}' for name, count in counts.items())}."]
    findings += [f"Case {row['case']} failed: {row['error']}" for row in rows if row["status"] == "failed"][:5]
    return Result(summary, tables={"sweep": table}, findings=findings)


def _unknown_columns(plot: SweepPlot | None, table: pd.DataFrame) -> list[str]:
    """The columns are known only once cases have run, which is too late to refuse the job."""
    named = [plot.x, *plot.y, *plot.lines, plot.rows] if plot else []
    return [
        f"sweep.plot names '{name}', which is no column of sweep.csv." for name in named if name and name not in table
    ]
