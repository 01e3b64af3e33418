"""The libraries under parinv: their versions, and what to do when one will not load."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

import parinv
from parinv.base.errors import ParinvError

TESTED_FIREDRAKE = "2026.10"
_PACKAGES = ("firedrake", "petsc4py", "slepc4py", "mpi4py", "h5py", "numpy", "scipy", "sympy")


def versions() -> dict[str, str]:
    """From the packages' records, so that it works when they do not load."""
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    own = {"parinv": parinv.__version__, "python": platform.python_version()}
    return own | {name: package.version if package else "not installed" for name, package in installed.items()}


def doubt() -> str:
    """What to say of a Firedrake that parinv has not been tested with; otherwise nothing."""
    found = versions()["firedrake"]
    if found == "not installed" or found.startswith(f"{TESTED_FIREDRAKE}."):
        return ""
    return (
        f"This is Firedrake {found}, and parinv is tested with {TESTED_FIREDRAKE} only. Run parinv check on a job "
        "before you trust it, or use ./run in a checkout of parinv, which builds the tested one."
    )


@contextmanager
def explained() -> Iterator[None]:
    """Turn a failure to import the stack into advice."""
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        raise ParinvError(
            f"the libraries that parinv needs do not load ({str(error).strip() or type(error).__name__}). Activate an "
            "environment that has Firedrake, petsc4py and slepc4py, and test it with firedrake-check; or use ./run "
            "in a checkout of parinv, which builds one. Firedrake may be installed without slepc4py: build that "
            f"against the same PETSc. parinv --version shows what is installed. {doubt()}".strip()
        ) from None
