"""The command line. It imports little, so that --help is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Fit models driven by randomness to data. Start it with mpiexec or srun to use several ranks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file (TOML).", show_default=False)]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The output folder; by default a new one in results/.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted key of the job; repeatable.")
]
Groups = Annotated[int | None, typer.Option(metavar="N", help="Scenario groups; the ranks of a group share a mesh.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in the output folder.")]


@app.command()
def invert(
    job: JobFile, out: Out = None, settings: Settings = None, groups: Groups = None, overwrite: Overwrite = False
) -> None:
    """Fit the job's parameters to its observations, or to data made from its [truth]."""
    _execute("invert", job, out, settings or (), groups, overwrite)


@app.command()
def simulate(
    job: JobFile, out: Out = None, settings: Settings = None, groups: Groups = None, overwrite: Overwrite = False
) -> None:
    """Make observations.csv from the job's [truth]."""
    _execute("simulate", job, out, settings or (), groups, overwrite)


@app.command()
def check(
    job: JobFile, out: Out = None, settings: Settings = None, groups: Groups = None, overwrite: Overwrite = False
) -> None:
    """Validate the job, test its gradient, and estimate time and memory."""
    _execute("check", job, out, settings or (), groups, overwrite)


def _execute(*arguments: Any) -> None:
    from mpi4py import MPI

    from parinv.job.execute import Request, execute
    from parinv.job.failure import guarded
    from parinv.job.progress import Progress

    world = MPI.COMM_WORLD
    progress = Progress(speaks=world.rank == 0)
    raise typer.Exit(guarded(lambda: execute(Request(*arguments), world, progress).exit_status, world))


def main() -> None:
    # The ranks fill the cores already; BLAS reads this when NumPy is first imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # PETSc would take parinv's options for its own.
    arguments, sys.argv[1:] = sys.argv[1:], []
    app(arguments, prog_name="parinv")
