"""What a user may say of how a problem is fitted."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from parinv.base.settings import Count, Positive, Section


class Optimiser(Section):
    """When a fit ends."""

    tolerance: Positive = 1e-3
    """The norm of the scaled gradient at which a fit has converged."""
    max_iterations: Annotated[Count, Field(le=10_000_000)] = 1000
    """The fit stops, unconverged, after this many iterations."""
    petsc: Mapping[str, bool | int | float | str] = {}
    """PETSc options, such as `{ tao_monitor = true }`."""


class Statistics(Section):
    guesses: bool = True
    """Whether a plain number for a statistic is a guess, good to a factor of two, which the data refine."""


class Uncertainty(Statistics):
    """What is taken as known, and how the posterior of a field is worked out."""

    enabled: bool = True
    """Whether to work out the field's uncertainty."""
    average_level: bool = True
    """With the default score, report the posterior mean rather than the best fit."""
    max_rank: Annotated[Count, Field(ge=4, le=5000)] = 300
    """The most directions that Lanczos's method may find, beside the wells' own. Each costs an evaluation."""
    samples: Annotated[int, Field(ge=0, le=1000)] = 6
    """Posterior samples to store."""
