"""Starting ranks: more of them than there are cores, with the tracer, or plainly on a cluster."""

import os
import subprocess
from functools import cache
from pathlib import Path

CROWDED = [
    "mpiexec",
    "--oversubscribe",
    "--bind-to",
    "none",
    "--mca",
    "mpi_yield_when_idle",
    "1",
    "--mca",
    "pml",
    "ob1",
    "--mca",
    "btl",
    "self,sm",
]
"""A rank that waits gives up its core."""


@cache
def _tracer(folder):
    library, source = folder / "tracer.so", Path(__file__).with_name("tracer.c")
    subprocess.run(["mpicc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return library


def traced(folder):
    """The launcher for ranks that leave their traces there."""
    return [*CROWDED, "-x", f"LD_PRELOAD={_tracer(folder.resolve())}", "-x", f"PARINV_TRACE={folder.resolve()}"]


def launch(launcher, ranks, *words, **environment):
    """The output of Python, with these arguments."""
    environment = os.environ | environment
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent.parent), environment.get("PYTHONPATH", "")])
    command = [*launcher, "-n", str(ranks), "python", *map(str, words)]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
