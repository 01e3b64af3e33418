"""The command line. It imports little, so that --help is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from parinv import starters
from parinv.base import stack
from parinv.base.errors import InputError, ParinvError
from parinv.base.stopping import Stop
from parinv.job import launch

if TYPE_CHECKING:
    from mpi4py import MPI

    from parinv.base.progress import Progress
    from parinv.job.execute import Request

app = typer.Typer(
    help="Fit models driven by randomness to data. Start it with mpiexec or srun to use several ranks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file (TOML).", show_default=False)]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The output folder; by default one in results/.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key of the job; repeatable.")
]
Groups = Annotated[
    int | None, typer.Option(metavar="N", help="Groups that divide the work; the ranks of a group share a mesh.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in the output folder.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue from the output folder's checkpoint, if it has one.")]
OutOfTime = Annotated[
    int, typer.Option(metavar="STATUS", min=1, max=255, help="The exit status after SIGUSR1 or at the wall-time limit.")
]


@app.command()
def invert(
    context: typer.Context,
    job: JobFile,
    out: Out = None,
    settings: Settings = None,
    groups: Groups = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    out_of_time: OutOfTime = 3,
) -> None:
    """Fit the job's parameters to its observations, or to data made from its [truth]."""
    _on_all_ranks(_execute, context, job, out, settings or (), groups, overwrite, resume, out_of_time=out_of_time)


@app.command()
def simulate(
    context: typer.Context,
    job: JobFile,
    out: Out = None,
    settings: Settings = None,
    groups: Groups = None,
    overwrite: Overwrite = False,
) -> None:
    """Make observations.csv from the job's [truth]."""
    _on_all_ranks(_execute, context, job, out, settings or (), groups, overwrite)


@app.command()
def check(
    context: typer.Context,
    job: JobFile,
    out: Out = None,
    settings: Settings = None,
    groups: Groups = None,
    overwrite: Overwrite = False,
    ranks: Annotated[int | None, typer.Option(metavar="N", min=1, help="Say what to expect on so many ranks.")] = None,
) -> None:
    """Validate the job, test its gradient, and estimate time and memory."""
    asked = [f"resources.{key}={n}" for key, n in (("ranks", ranks), ("groups", groups)) if ranks and n is not None]
    _on_all_ranks(_execute, context, job, out, [*(settings or ()), *asked], None if ranks else groups, overwrite)


@app.command()
def forecast(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of an aquifer's fit.")],
    source: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A TOML file with [forecasts]; by default the job's.")
    ] = None,
    settings: Settings = None,
    groups: Groups = None,
) -> None:
    """Add forecasts to a stored result and its report, without fitting again."""

    def work(request: "Request", world: "MPI.Intracomm", progress: "Progress") -> int:
        from parinv.base.parallel import together
        from parinv.job.later import job_file_of, with_forecasts

        with together(world):
            job_file, job = job_file_of(folder), with_forecasts(folder, source, request.settings)
        resumed = replace(request, command="invert", job_file=job_file, resume=True, loaded=job)
        return _execute(resumed, world, progress)

    _on_all_ranks(work, context, folder, folder, settings or (), groups)


@app.command()
def sweep(
    context: typer.Context,
    job: JobFile,
    out: Out = None,
    settings: Settings = None,
    groups: Groups = None,
    resume: Annotated[bool, typer.Option("--resume", help="A sweep always continues where it left off.")] = False,
    case: Annotated[int | None, typer.Option(metavar="N", help="Run only this case.")] = None,
    bundle: Annotated[
        str | None, typer.Option(metavar="K/N", help="Run only the K-th of N equal parts, and gather nothing.")
    ] = None,
    gather: Annotated[bool, typer.Option("--gather", help="Run no case, and gather what the bundles did.")] = False,
    out_of_time: OutOfTime = 3,
) -> None:
    """Fit each case of the job's [sweep] that has no result yet, and gather all in sweep.csv."""

    def work(request: "Request", world: "MPI.Intracomm", progress: "Progress") -> int:
        from parinv.job.sweep import close_sweep, sweep, sweep_bundle, sweep_case

        if (case is not None) + (bundle is not None) + gather > 1:
            raise InputError("give only one of --case, --bundle and --gather")
        if case is not None:
            return sweep_case(request, world, progress, case)
        if bundle is not None:
            return sweep_bundle(request, world, progress, bundle)
        return (close_sweep if gather else sweep)(request, world, progress)

    _on_all_ranks(work, context, job, out, settings or (), groups, out_of_time=out_of_time)


@app.command()
def submit(
    context: typer.Context,
    job: JobFile,
    out: Out = None,
    settings: Settings = None,
    groups: Groups = None,
    resume: Resume = False,
    array: Annotated[bool, typer.Option("--array", help="Run a sweep as a Slurm array of bundles of cases.")] = False,
    only_print: Annotated[bool, typer.Option("--print", "--dry-run", help="Only print the script.")] = False,
) -> None:
    """Write a Slurm script from the job's [resources], and submit it."""
    _, task = launch.launched_as()
    launch.leave_allocation()
    with stack.explained():
        from parinv.job import slurm
        from parinv.job.execute import Request

    if task == 0:
        request = Request("invert", job, out, settings or (), groups, resume=resume, physics=context.obj)
        batch = slurm.batch_of(request, array)
        print(batch.script.rstrip() if only_print else slurm.submit(batch, job))


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of a run.")]) -> None:
    """Write report.html and the figures again, from the folder's result.h5. An unfinished sweep is gathered first."""
    from parinv.report.page import write_report
    from parinv.stored import ROSTER

    if (folder / ROSTER).exists():
        launch.leave_allocation()
        with stack.explained(), launch.sparing_a_lone_process():
            from parinv.job.gathering import catch_up
        catch_up(folder)
    print(write_report(folder))


@app.command()
def init(
    kind: Annotated[str, typer.Argument(help=f"One of {', '.join(starters.KINDS)}.")],
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
) -> None:
    """Write a commented starter job, which runs as it is."""
    print(starters.write(kind, folder))


def _print_versions(asked: bool) -> None:
    if asked:
        print("\n".join(f"{name} {version}" for name, version in stack.versions().items()))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_versions, help="Show the versions of parinv and its stack.")
    ] = False,
) -> None:
    pass


def _execute(request: "Request", world: "MPI.Intracomm", progress: "Progress") -> int:
    from parinv.job.execute import execute

    return execute(request, world, progress).exit_status


def _on_all_ranks(
    work: Callable[["Request", "MPI.Intracomm", "Progress"], int], context: Any, *options: Any, out_of_time: int = 3
) -> None:
    stop = Stop()
    stop.listen()

    with stack.explained(), launch.sparing_a_lone_process():
        from mpi4py import MPI

        from parinv.base.memory import reuse_freed_blocks
        from parinv.base.progress import Progress
        from parinv.job.execute import Request
        from parinv.job.failure import guarded

    reuse_freed_blocks()
    stop.listen()  # again: PETSc has started, and with some MPIs it takes SIGTERM for itself
    request, world = Request(context.info_name, *options, stop=stop, physics=context.obj), MPI.COMM_WORLD  # type: ignore[misc]

    def status() -> int:
        found = work(request, world, Progress(speaks=world.rank == 0))
        return out_of_time if any(world.allgather(stop.is_out_of_time)) and found == 3 else found

    raise typer.Exit(guarded(status, world))


def main(physics: Callable[..., Any] | None = None) -> None:
    """Run the command line. A script passes the function that gives its own `parinv.pde.Equation` on a domain."""
    # The ranks fill the cores already; BLAS reads this when NumPy is first imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    launch.skip_network_on_one_machine()
    # The stack is a million lasting objects, which the collector would sweep again and again, and once more at the end.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # PETSc would take parinv's options for its own.
    arguments, sys.argv[1:] = sys.argv[1:], []
    if petsc := sys.modules.get("petsc4py.PETSc"):  # a script has imported Firedrake, and PETSc has read them already
        for option in filter(lambda word: word.startswith("--"), arguments):
            petsc.Options().delValue(option)
    try:
        app(arguments, prog_name=Path(sys.argv[0]).name if physics else "parinv", obj=physics)
    except PermissionError as error:
        print(f"parinv: {error.filename}: {error.strerror}", file=sys.stderr)
        sys.exit(InputError.exit_status)
    except ParinvError as error:
        print(f"parinv: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
