"""A sweep's checked cases. They lie in its folder while it is under way, so that nobody need check them all again."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import h5py

from parinv.base.atomic import writing
from parinv.base.errors import InputError
from parinv.base.parallel import Layout
from parinv.job.cases import Case
from parinv.job.plan import Plan
from parinv.storage.folder import require_room
from parinv.storage.hdf5 import write_hdf5
from parinv.stored import FORMAT_VERSION, RESULT, ROSTER, SUMMARY, Stored, open_versioned


@dataclass(frozen=True)
class Roster:
    out: Path
    job_file: Path
    job: dict[str, Any]
    stamp: str
    """That of its `Plan`."""
    cases: list[Case]

    @classmethod
    def of(cls, plan: Plan, cases: list[Case]) -> Self:
        """From all the plan's cases."""
        if all(case.invalid for case in cases):
            raise InputError(cases[0].invalid)
        job = plan.job.model_dump(mode="json")
        if earlier := _earlier_names(plan.out, job):
            cases = [_linked(case, *names) for case, names in zip(cases, earlier, strict=True)]
        return cls(plan.out, plan.job_file.resolve(), job, plan.stamp, cases)

    @classmethod
    def read(cls, out: Path) -> Self | None:
        if not (out / ROSTER).exists():
            return None
        with open_versioned(out / ROSTER) as file:
            job_file, job = json.loads(file["job"][()])
            return cls(out, Path(job_file), job, file.attrs["stamp"], _cases(out, file["cases"][()]))

    def write(self) -> None:
        def fill(file: h5py.File) -> None:
            file.attrs["stamp"] = self.stamp
            file["job"] = json.dumps([str(self.job_file), self.job])
            lines = [json.dumps({key: each for key, each in vars(case).items() if key != "out"}) for case in self.cases]
            file.create_dataset("cases", data=lines, dtype=h5py.string_dtype())

        write_hdf5(self.out / ROSTER, Layout.serial(), fill, {}, FORMAT_VERSION)

    def remove(self) -> None:
        with writing(self.out / ROSTER):
            (self.out / ROSTER).unlink(missing_ok=True)


def as_listed(plan: Plan, cases: list[Case]) -> list[Case] | None:
    """These neighbouring cases with their earlier folders, if the roster agrees with them. It reads no others."""
    try:
        with open_versioned(plan.out / ROSTER) as file:
            if file.attrs["stamp"] != plan.stamp:
                return None
            listed = _cases(plan.out, file["cases"][cases[0].number - 1 : cases[-1].number]) if cases else []
    except InputError:
        return None
    return listed if [case.name for case in listed] == [case.name for case in cases] else None


def holds_a_sweep(out: Path) -> bool:
    """Finished or not."""
    return Stored(out).command == "sweep" if (out / RESULT).exists() else (out / ROSTER).exists()


def require_room_for_a_sweep(out: Path) -> None:
    if not holds_a_sweep(out):
        require_room(out, overwrite=None, resume=None)


def _cases(out: Path, lines: list[bytes]) -> list[Case]:
    return [Case(out, **json.loads(line)) for line in lines]


def _earlier_names(out: Path, job: dict[str, Any]) -> list[tuple[str, str]]:
    """Each case's folder and earlier folder, if the same sweep has run here before."""
    if roster := Roster.read(out):
        earlier_job, names = roster.job, [(case.name, case.earlier) for case in roster.cases]
    elif holds_a_sweep(out):
        stored = Stored(out)
        rows = stored.table("sweep").filter(["folder", "earlier_folder"]).to_dict("records")
        earlier_job, names = stored.job, [(row["folder"], row.get("earlier_folder", "")) for row in rows]
    else:
        return []
    is_same = all(earlier_job["sweep"][key] == job["sweep"][key] for key in ("cases", "product", "seeds"))
    return names if is_same else []


def _linked(case: Case, last: str, before_last: str) -> Case:
    """Results from other code or data stay as they are, and are named in the table."""
    is_other = last not in ("", case.name) and (case.out / last / SUMMARY).exists()
    return replace(case, earlier=last if is_other else before_last)
