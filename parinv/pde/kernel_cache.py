"""Firedrake's compiled kernels, shared among groups and among unlike nodes."""

import hashlib
import platform
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import firedrake as fd
from mpi4py import MPI
from pyop2 import compilation
from pyop2.configuration import configuration

from parinv.base.native import first_to_make, target_macros

_PORTABLE = "-march=x86-64" if platform.machine() == "x86_64" else "-march=armv8-a"


_make_library = compilation.make_so


def share_kernels(world: MPI.Comm) -> None:
    _key_by_processor(world)
    compilation.make_so = _made_once


def _made_once(compiler: Any, code: str, extension: str, comm: MPI.Comm) -> Any:
    """Groups come to a kernel at the same moment, and each would compile it. Here they wait for the first."""
    key = hashlib.sha256(repr((compiler.cflags, code)).encode()).hexdigest()[:32]
    sign = Path(configuration["cache_dir"], "parinv", key)
    with first_to_make(sign) if comm.rank == 0 else nullcontext(False) as is_first:
        comm.Barrier()
        library = _make_library(compiler, code, extension, comm)
        if is_first:
            sign.touch()
    return library


def _key_by_processor(comm: MPI.Comm) -> None:
    """The cache knows only the flags, so name the processor in one. Unlike processors get code that any can run."""
    processors = set(comm.allgather(hashlib.sha256(target_macros().encode()).hexdigest()[:16]))
    flag = f"-DPARINV_PROCESSOR_{min(processors)}" if len(processors) == 1 else _PORTABLE
    options = fd.parameters["pyop2_options"]
    if flag not in options["cflags"]:
        options["cflags"] += f" {flag}"
