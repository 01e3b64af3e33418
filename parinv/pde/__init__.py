"""Fields recovered through a PDE. This is the only package that imports Firedrake.

A *block* here is an array with one row for each function, holding the values at the nodes that this rank owns.
"""

import warnings
from typing import Any

# parinv starts PETSc before Firedrake is imported, and wants it to ignore the command line.
warnings.filterwarnings("ignore", "Calling petsctools.init but PETSc has already been initialised")


def __getattr__(name: str) -> Any:
    """`Equation` is imported on demand, so that the rooms which need no Firedrake load without it."""
    if name != "Equation":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from parinv.pde.equation import Equation

    return Equation
