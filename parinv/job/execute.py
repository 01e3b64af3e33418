"""One command on one job, from its file to its results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mpi4py import MPI

from parinv.base import stack
from parinv.base.errors import InputError, SolveError, Stopped
from parinv.base.parallel import Layout, on_root, together
from parinv.base.progress import Progress
from parinv.base.stopping import Stop
from parinv.inference.run import Run
from parinv.job.fingerprint import fingerprint
from parinv.job.kinds import Kind, Study
from parinv.job.load import load_job
from parinv.job.schema import Job
from parinv.storage.checkpoint import FORMER, CheckpointFile
from parinv.storage.fingerprint import Fingerprint
from parinv.storage.folder import Folder, default_folder, require_room
from parinv.storage.results import Result, store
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


def execute(request: Request, world: MPI.Intracomm, progress: Progress, report: bool = True) -> Result:
    """Every rank of `world` calls it."""
    with _opened(request, world, progress) as (study, run, checkpoint):
        out = checkpoint.folder
        earlier = on_root(world, lambda: earlier_status(out))
        try:
            run.pause()
            result = {"invert": study.invert, "simulate": study.simulate, "check": study.check}[request.command]()
        except Stopped:
            result = Result.of_fit(run.last_fit) if run.last_fit else Result({})
            result.findings.clear()
        if request.command == "invert":
            checkpoint.save()
        if checkpoint.get(FORMER):
            result.findings.append("The checkpoint was another version's, so none of its stages was taken as finished.")
        if run.stopped_by:
            has_new_point = checkpoint.has_advanced and bool(result.summary)
            result.summary |= {"status": "stopped", "stopped_by": run.stopped_by}
            advice = " Give --resume to continue." * (request.command == "invert")
            result.findings.insert(0, f"The run was stopped by {run.stopped_by}.{advice}")
            if earlier and not (earlier == "stopped" and has_new_point):
                progress.say(f"{result.findings[0]}\nThe earlier results in {out} are as they were")
                return result
        result.summary |= {"layout": str(run.layout), "timings": run.timings.seconds}
        job = run.job.model_dump(mode="json", by_alias=True)
        store(result, request.command, job, request.job_file, out, run.layout)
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
        progress.say(finding)
    start = f"; start with {on_root(world, lambda: _report(out)).name}" if report else ""
    progress.say(f"The results are in {out}{start}")


@contextmanager
def _opened(request: Request, world: MPI.Intracomm, progress: Progress) -> Iterator[tuple[Study, Run, CheckpointFile]]:
    """The job's study, set up, with its output folder held."""
    with together(world):
        kind, job = load_job(request.job_file, request.settings)
    request.stop.limit(job.resources.seconds)
    reuse = request.overwrite or request.resume
    out = request.out or on_root(world, lambda: default_folder(request.job_file, request.command, reuse))
    layout = _layout(kind, job, world, request.groups)
    with ExitStack() as held:
        checkpoint = _claim(request, job, out, layout, held)
        try:
            run = Run(job, request.job_file, layout, progress, checkpoint, request.stop, request.physics)
            with progress.task(f"setting up {request.job_file} on {layout} ranks (groups × mesh ranks)"):
                study = _study(kind, run)
            yield study, run, checkpoint
        except (InputError, SolveError) as error:
            # A message that starts with a file names its place already; the others are about keys of the job.
            raise error if str(error).startswith("/") else type(error)(f"{request.job_file}: {error}") from None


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
) -> Any:
    """A job's study, for use from Python: its commands return their results, and print and write nothing."""
    kind, job = load_job(job_file, settings)
    return _study(kind, Run(job, job_file, _layout(kind, job, world, groups), physics=physics))


def _study(kind: Kind, run: Run) -> Study:
    build = kind.study()
    if kind.groups_name:
        from parinv.pde.kernel_cache import key_by_processor  # only these kinds load Firedrake

        if doubt := stack.doubt():
            run.progress.say(doubt)
        key_by_processor(run.layout.world)
    return build(run.job, run)


def _layout(kind: Kind, job: Job, world: MPI.Intracomm, groups: int | None) -> Layout:
    groups = job.resources.groups if groups is None else groups
    if not kind.groups_name:
        if groups not in (None, world.size):
            raise InputError(f"--groups {groups}: this model has no mesh to share, so each rank is a group")
        return Layout.split(world)
    if groups and groups > job.scenarios:
        raise InputError(f"--groups {groups}: there are only {job.scenarios} scenarios to share among them")
    return Layout.split(world, kind.default_groups(job, world) if groups is None else groups)


def _report(out: Path) -> Path:
    from parinv.report.page import write_report  # Matplotlib is slow to import, and one rank needs it

    return write_report(out)
