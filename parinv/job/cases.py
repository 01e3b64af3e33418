"""The cases of a sweep, and what has become of each."""

import itertools
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parinv.base.errors import InputError
from parinv.job.execute import Request
from parinv.job.fingerprint import fingerprint, leaves
from parinv.job.load import as_setting, load_job, load_sweep
from parinv.job.schema import SweepJob
from parinv.storage.fingerprint import digest
from parinv.storage.folder import default_folder, require_room
from parinv.stored import RESULT, SUMMARY, Stored

MAX_CASES = 100_000
FAILURE = "failure.txt"
STARTS = ".starts"
"""In a case's folder: a line for each start that has not ended. One that outlives its process tells of a death."""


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

    @property
    def open_starts(self) -> int:
        try:
            return 0 if self.invalid else len((self.folder / STARTS).read_bytes())
        except FileNotFoundError:
            return 0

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
    is_continued = (out / RESULT).exists() and Stored(out).command == "sweep"
    if not is_continued:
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
    return job, _with_earlier_folders(cases, job, out) if is_continued else cases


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
        own_print = fingerprint(job, physics)
    except InputError as error:
        return Case(shown, replace(request, out=Path()), str(error))
    # A fingerprint leaves out how a job is solved, which may be just what the cases compare.
    digests = own_print.digests
    solving = {key: as_setting(key, value) for key, value in values.items() if key not in {*digests, "label"}}
    name = digest([sorted((digests | solving).items()), own_print.code])[:12]
    return Case(shown, replace(request, out=folder / name), max_iterations=job.optimiser.max_iterations)


def _with_earlier_folders(cases: list[Case], job: SweepJob, out: Path) -> list[Case]:
    """Where the same sweep has results from other code or data. They stay as they are, and are named in the table."""
    earlier, present = Stored(out), job.model_dump(mode="json")
    if any(earlier.job["sweep"][key] != present["sweep"][key] for key in ("cases", "product", "seeds")):
        return cases
    linked = []
    for case, row in zip(cases, earlier.table("sweep").to_dict("records"), strict=True):
        is_other = row["folder"] != f"cases/{case.folder.name}" and (out / row["folder"] / SUMMARY).exists()
        name = row["folder"] if is_other else row.get("earlier_folder")
        linked.append(replace(case, request=replace(case.request, earlier_out=out / name)) if name else case)
    return linked
