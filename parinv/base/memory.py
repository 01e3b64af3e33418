"""This process's memory: how much it has used and may use, and how it is allocated."""

import ctypes
import gc
import os
import resource
from contextlib import suppress
from pathlib import Path

from mpi4py import MPI
from petsc4py import PETSc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def machine_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def collect_garbage(comm: MPI.Comm) -> None:
    """PETSc frees what ranks share only when all of them ask."""
    gc.collect()
    PETSc.garbage_cleanup(comm)


def reuse_freed_blocks() -> None:
    """Ask glibc to keep freed blocks: each evaluation needs the same ones again, and fresh pages are slow to touch.

    It holds for the whole process, so only a program may ask for it, and never the library.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)


def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """Of this process's control group and all above it: Slurm limits the job's or the step's, not the task's own."""
    membership, limits = root / "proc/self/cgroup", []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1 names its controllers
        own = Path(group.lstrip("/"))
        for each in (own, *own.parents):
            with suppress(OSError, ValueError):  # a container sees only the top; "max" is no limit
                limits.append(int((root / "sys/fs/cgroup" / controllers / each / name).read_text()))
    return limits


def bytes_per_rank(world: MPI.Intracomm, stated: float | None = None) -> float:
    """The least that a rank can count on: what is `stated`, or its share of its node, Slurm's grant or container."""
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    ranks = node.Get_size()
    node.Free()
    limits = [machine_bytes() / ranks]
    cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
    for variable, share in (("SLURM_MEM_PER_NODE", 1 / ranks), ("SLURM_MEM_PER_CPU", cores)):
        limits.append(int(os.environ.get(variable, 0)) * 2**20 * share or limits[0])
    limits += [limit / ranks for limit in cgroup_limits()]
    return world.allreduce(min(*limits, stated or limits[0]), op=MPI.MIN)
