"""Firedrake compiles for the processor at hand, but its cache, which unlike nodes may share, knows only the flags."""

import hashlib
import platform

import firedrake as fd
from mpi4py import MPI

from parinv.base.native import target_macros

_PORTABLE = "-march=x86-64" if platform.machine() == "x86_64" else "-march=armv8-a"


def key_by_processor(comm: MPI.Comm) -> None:
    """Name the processor in a flag. One rank compiles for all, so unlike processors get code that any can run."""
    processors = set(comm.allgather(hashlib.sha256(target_macros().encode()).hexdigest()[:16]))
    flag = f"-DPARINV_PROCESSOR_{min(processors)}" if len(processors) == 1 else _PORTABLE
    options = fd.parameters["pyop2_options"]
    if flag not in options["cflags"]:
        options["cflags"] += f" {flag}"
