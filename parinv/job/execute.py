"""One command on one job, from its file to its results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mpi4py import MPI

from parinv.base.errors import InputError, SolveError, Stopped
from parinv.base.notes import Note
from parinv.base.parallel import Layout, on_root, together
from parinv.base.progress import Progress
from parinv.base.stopping import Stop
from parinv.inference.run import Run
from parinv.job.fingerprint import fingerprint
from parinv.job.kinds import Kind
from parinv.job.later import STATED, as_stated
from parinv.job.load import load_job
from parinv.job.schema import Job, ResourcesSection
from parinv.job.study import Study
from parinv.problem.definition import Problem
from parinv.problem.estimate import add_fit
from parinv.problem.formulation import layout_for
from parinv.problem.outlay import Allocation
from parinv.storage.checkpoint import FORMER, CheckpointFile
from parinv.storage.fingerprint import Fingerprint
from parinv.storage.folder import Folder, default_folder, require_room
from parinv.storage.results import Result
from parinv.storage.saving import report_of, store
from parinv.stored import CHECKPOINT, Stored


@dataclass(frozen=True)
class Request:
    """What was asked for on the command line."""

    command: Literal["invert", "simulate", "check", "sweep"]
    job_file: Path
    out: Path | None = None
    settings: Sequence[str] = ()
    groups: int | None = None
    overwrite: bool = False
    resume: bool = False
    stop: Stop = field(default_factory=Stop)
    physics: Callable[..., Any] | None = None
    """The equation of a job of kind "pde"."""
    earlier_out: Path | None = None
    """A folder whose checkpoint may start the fit, if `out` has none."""
    loaded: tuple[Kind, Job] | None = None
    """The job, if it is not to be read from its file."""


def execute(request: Request, world: MPI.Intracomm, progress: Progress, report: bool = True) -> Result:
    """Every rank of `world` calls it."""
    with _opened(request, world, progress) as (study, job, checkpoint):
        out, run = checkpoint.folder, study.run
        earlier = on_root(world, lambda: earlier_status(out))
        try:
            run.pause()
            if request.command == "check":
                result = study.check(_allocation(job))
            else:
                result = study.invert() if request.command == "invert" else study.simulate()
        except Stopped:
            result = Result()
            if run.last_fit:
                add_fit(result, run.last_fit)
                result.notes.clear()
        if request.command == "invert":
            checkpoint.save()
        if checkpoint.get(FORMER):
            result.note("run.former_checkpoint")
        if run.stopped_by:
            has_new_point = checkpoint.has_advanced and bool(result.summary)
            result.summary |= {"status": "stopped", "stopped_by": run.stopped_by}
            stopped = Note("run.stopped", {"by": run.stopped_by, "resumable": request.command == "invert"}, leads=True)
            result.notes.insert(0, stopped)
            if earlier and not (earlier == "stopped" and has_new_point):
                progress.say(f"{result.findings[0]}\nThe earlier results in {out} are as they were")
                return result
        result.summary |= run.summary()
        if hasattr(job, "forecasts"):
            result.arrays[STATED] = as_stated(job, request.job_file, out)
        store(result, request.command, job.model_dump(mode="json", by_alias=True), out, run.layout, request.job_file)
        if request.command == "invert":
            checkpoint.promote()
        conclude(result, out, world, progress, report and not run.stopped_by)
        return result


def earlier_status(out: Path) -> str | None:
    """Of the work that the folder holds. A run that was killed counts as stopped."""
    try:
        return Stored(out).summary["status"]
    except InputError:
        return "stopped" if (out / CHECKPOINT).exists() else None


def conclude(result: Result, out: Path, world: MPI.Intracomm, progress: Progress, report: bool) -> None:
    for finding in result.findings:
        progress.tell(finding)
    start = f"; start with {on_root(world, lambda: report_of(out)).name}" if report else ""
    progress.say(f"The results are in {out}{start}")


@contextmanager
def _opened(request: Request, world: MPI.Intracomm, progress: Progress) -> Iterator[tuple[Study, Job, CheckpointFile]]:
    """The job's study, set up, with its output folder held."""
    with together(world):
        kind, job = request.loaded or load_job(request.job_file, request.settings)
    request.stop.limit(job.resources.seconds)
    reuse = request.overwrite or request.resume
    out = request.out or on_root(world, lambda: default_folder(request.job_file, request.command, reuse))
    with naming(request.job_file):
        problem = kind.problem(job, world, request.physics)
        resources = _here(request, kind, job, world)
    layout = _layout(kind, resources, problem, world, request.groups)
    with ExitStack() as held:
        checkpoint = _claim(request, job, out, layout, held)
        run = Run(job.seed, layout, progress, checkpoint, request.stop, resources.bytes_per_rank)
        with naming(request.job_file):
            with progress.task(f"setting up {request.job_file} on {layout} ranks (groups × mesh ranks)"):
                study = Study(problem, run)
            yield study, job, checkpoint


def _allocation(job: Job) -> Allocation | None:
    own = job.resources
    return Allocation(own.ranks, own.groups, own.bytes_per_rank) if "ranks" in own.model_fields_set else None


def _here(request: Request, kind: Kind, job: Job, world: MPI.Intracomm) -> ResourcesSection:
    """The resources that hold for this run. A check may be told those of other ranks, on which it only reports."""
    if request.command == "check" and (other := _allocation(job)) and other.ranks != world.size:
        require_groups(kind, other.ranks, other.groups)
        return ResourcesSection()
    return job.resources


@contextmanager
def naming(job_file: Path) -> Iterator[None]:
    """A message that starts with a file names its place already; the others are about keys of the job."""
    try:
        yield
    except (InputError, SolveError) as error:
        raise error if str(error).startswith("/") else type(error)(f"{job_file}: {error}") from None


def _claim(request: Request, job: Job, out: Path, layout: Layout, held: ExitStack) -> CheckpointFile:
    def look() -> Fingerprint:
        held.enter_context(Folder(out, request.job_file))
        require_room(out, request.overwrite, request.resume if request.command == "invert" else None)
        return fingerprint(job, request.physics)

    if request.resume and request.overwrite:
        raise InputError("give either --resume or --overwrite")
    checkpoint = CheckpointFile(out, layout, on_root(layout.world, look))
    if request.resume and not checkpoint.load(out) and request.earlier_out:
        with suppress(InputError):  # it would only have saved time
            checkpoint.load(request.earlier_out)
    return checkpoint


def study_of(
    job_file: Path,
    *settings: str,
    world: MPI.Intracomm = MPI.COMM_SELF,
    groups: int | None = None,
    physics: Callable[..., Any] | None = None,
) -> Study:
    """A job's study, for use from Python: its commands return their results, and print and write nothing."""
    kind, job = load_job(job_file, settings)
    problem = kind.problem(job, world, physics)
    layout = _layout(kind, job.resources, problem, world, groups)
    return Study(problem, Run(job.seed, layout, memory=job.resources.bytes_per_rank))


def require_groups(kind: Kind, ranks: int, groups: int | None) -> None:
    """For ranks that are yet to start."""
    _require_a_mesh_to_share(kind, ranks, groups)
    if groups and ranks % groups:
        raise InputError(f"resources.ranks = {ranks} cannot form {groups} groups")


def _layout(
    kind: Kind, resources: ResourcesSection, problem: Problem, world: MPI.Intracomm, groups: int | None
) -> Layout:
    groups = resources.groups if groups is None else groups
    _require_a_mesh_to_share(kind, world.size, groups)
    return layout_for(problem, world, groups, resources.bytes_per_rank)


def _require_a_mesh_to_share(kind: Kind, ranks: int, groups: int | None) -> None:
    if not kind.has_mesh and groups not in (None, ranks):
        raise InputError(f"--groups {groups}: this model has no mesh to share, so each rank is a group")
