"""Inverse problems for models driven by randomness.

State a `Problem` as named unknowns and `Term`s, each a model beside its data. `fit` returns an `Estimate`:

    model = Equations({"x": "P - k*x"}, initial={"x": 0}, forcing={"P": Forcing(std=0.1, length=1)})
    estimate = fit(Problem({"k": Scalar(1, bounds=(0.1, 5))}, [Term(model, read_records("x.csv"), noise=0.01)]))
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parinv.interface import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that MPI starts only for those who need it."""
    if name[:1] != "_" and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    if name[:1] != "_" or name == "__all__":
        return getattr(importlib.import_module(f"{__name__}.interface"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __getattr__("__all__")
