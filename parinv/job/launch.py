"""What the launcher has put in the environment. It imports nothing, since it acts before MPI starts."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

_OF_A_LAUNCH = re.compile(r"SLURMD?_|PMI_|PMIX_(?!MCA_)|PRTE_LAUNCHED|OMPI_(COMM_)?WORLD_|OMPI_MCA_num_procs")
_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_JOB_NUMBERS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_NO_NETWORK = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}


def launched_as() -> tuple[int, int]:
    """How many tasks the launcher says that it started, and which one this is."""
    for size, rank in (("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"), ("PMI_SIZE", "PMI_RANK")):
        if size in os.environ:
            return int(os.environ[size]), int(os.environ.get(rank, 0))
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)), int(os.environ.get("SLURM_PROCID", 0))


def leave_allocation() -> None:
    """Forget the allocation and its step: MPI then starts alone, and a job submitted from here inherits neither."""
    if "SLURM_JOB_ID" in os.environ:
        for name in [name for name in os.environ if _OF_A_LAUNCH.match(name) and name not in _OF_THE_SITE]:
            del os.environ[name]


def skip_network_on_one_machine() -> None:
    """Open MPI warns of TCP interfaces that ranks on one machine never use. Under a scheduler, the site decides."""
    size, local = os.environ.get("OMPI_COMM_WORLD_SIZE"), os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE")
    if size and size == local and not any(name in os.environ for name in _JOB_NUMBERS):
        os.environ.setdefault("OMPI_MCA_btl", "^tcp")


@contextmanager
def sparing_a_lone_process() -> Iterator[None]:
    """Open MPI starts by looking for a fast network, which takes a second. What is run later must not inherit this."""
    is_lone = launched_as()[0] == 1 and not any(name in os.environ for name in _JOB_NUMBERS)
    added = {name: value for name, value in _NO_NETWORK.items() if is_lone and name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
