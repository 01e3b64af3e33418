import os
import sys

from hypothesis import settings

os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
os.environ.setdefault("OMPI_MCA_btl", "self,sm")
os.environ.setdefault("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")

# Child processes get the environment as it is now: once MPI has started here, it makes them think they are ranks.
import support  # noqa: F401

sys.argv[1:] = []  # pytest has read them, and PETSc would warn of each

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")
