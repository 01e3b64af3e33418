"""The job of a stored result, taken up again with other forecasts."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from parinv.base.errors import InputError
from parinv.job.kinds import KINDS, Kind, kind_of
from parinv.job.load import apply_setting, read_document, validated
from parinv.job.schema import Job
from parinv.stored import CHECKPOINT, Stored

STATED = "stated_job"


def as_stated(job: Job, job_file: Path, out: Path) -> str:
    """Its paths start from the output folder, so that a project may move."""
    stated = {"file": job_file.resolve(), "job": job.model_dump(by_alias=True, exclude_unset=True, exclude={"sweep"})}
    return json.dumps(stated, default=lambda path: os.path.relpath(path, out.resolve()))


def job_file_of(out: Path) -> Path:
    """It refuses a folder that no forecast can be made from."""
    stored = Stored(out)
    if stored.command != "invert" or kind_of(stored.job) is not KINDS["darcy"]:
        raise InputError(f"{out}: forecasts need the result of `parinv invert` on an aquifer's job")
    if STATED not in stored or not (out / CHECKPOINT).exists():
        cause = f"its {CHECKPOINT} is missing" if STATED in stored else "an earlier parinv wrote it"
        raise InputError(f"{out}: {cause}; put the [forecasts] in its job, and run `parinv invert` again")
    return (out / json.loads(stored[STATED].item())["file"]).resolve()


def with_forecasts(out: Path, source: Path | None, settings: Sequence[str]) -> tuple[Kind, Job]:
    """Its own are joined by those in `source`, or else in its job file, and then by the settings."""
    from parinv.groundwater.settings import Stresses

    path, document = source or job_file_of(out), json.loads(Stored(out)[STATED].item())["job"]
    further = {"forecasts": read_document(path).get("forecasts", {})} if source or path.exists() else {}
    further = validated(Stresses, further, path, ()).model_dump(exclude_unset=True)
    document["forecasts"] = document.get("forecasts", {}) | further.get("forecasts", {})
    for setting in settings:
        if not setting.strip().startswith("forecasts"):
            raise InputError(
                f"--set {setting}: only forecasts can change after a fit; use `parinv invert` for the rest"
            )
        apply_setting(document, setting)
    if not document["forecasts"]:
        raise InputError(
            f"{path}: there are no [forecasts]; add one, such as drought.scale = {{ forcing.mean = 0.75 }}"
        )
    return KINDS["darcy"], validated(KINDS["darcy"].schema(), document, path, settings, out)
