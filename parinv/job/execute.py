"""One command on one job, from its file to its results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mpi4py import MPI

from parinv.errors import InputError, SolveError
from parinv.job.folder import Folder, default_folder
from parinv.job.kinds import Kind, Study
from parinv.job.load import load_job
from parinv.job.progress import Progress
from parinv.job.results import Result, store
from parinv.job.run import Run
from parinv.job.schema import Job
from parinv.parallel import Layout, divisors, on_root, together


@dataclass(frozen=True)
class Request:
    """What was asked for on the command line."""

    command: Literal["invert", "simulate", "check"]
    job_file: Path
    out: Path | None = None
    settings: Sequence[str] = ()
    groups: int | None = None
    overwrite: bool = False


def execute(request: Request, world: MPI.Intracomm, progress: Progress) -> Result:
    """Every rank of `world` calls it."""
    with opened(request, world, progress) as (study, run):
        result = {"invert": study.invert, "simulate": study.simulate, "check": study.check}[request.command]()
        store(result, run, request.command)
        for finding in result.findings:
            progress.say(finding)
        on_root(world, lambda: _draw(run.out))
        progress.say(f"The results are in {run.out}")
        return result


@contextmanager
def opened(request: Request, world: MPI.Intracomm, progress: Progress) -> Iterator[tuple[Study, Run]]:
    """The job's study, set up, with its output folder held."""
    with together(world):
        kind, job = load_job(request.job_file, request.settings)
    layout = _layout(request, kind, job, world)
    out = request.out or on_root(world, lambda: default_folder(request.job_file, request.command, request.overwrite))
    with together(world):
        folder = Folder(out, request.overwrite) if world.rank == 0 else None
    try:
        run = Run(job, request.job_file, layout, progress, out, folder)
        with progress.task(f"setting up {request.job_file} on {layout} ranks (groups × mesh ranks)"):
            study = kind.study()(job, run)
        yield study, run
    except (InputError, SolveError) as error:
        # A message that starts with a file names its place already; the others are about keys of the job.
        raise error if str(error).startswith("/") else type(error)(f"{request.job_file}: {error}") from None
    finally:
        if folder:
            folder.close()


def _layout(request: Request, kind: Kind, job: Job, world: MPI.Intracomm) -> Layout:
    if not kind.divides_mesh:
        if request.groups not in (None, world.size):
            raise InputError(f"--groups {request.groups}: this model has no mesh to share, so each rank is a group")
        return Layout.split(world)
    if request.groups and request.groups > job.scenarios:
        raise InputError(f"--groups {request.groups}: there are only {job.scenarios} scenarios to share among them")
    most = max(count for count in divisors(world.size) if count <= job.scenarios)
    return Layout.split(world, most if request.groups is None else request.groups)


def _draw(out: Path) -> None:
    from parinv.report.figures import save_figures  # Matplotlib is slow to import, and one rank needs it

    save_figures(out)
