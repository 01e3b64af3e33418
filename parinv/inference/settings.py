"""What a user may say of how a problem is fitted."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from parinv.base.settings import Count, NonNegative, Positive, Section
from parinv.inference.guesses import Guess, StatedLength, StatedSize


class Optimiser(Section):
    """When a fit ends."""

    tolerance: Positive = 1e-3
    """The norm of the scaled gradient at which a fit has converged."""
    max_iterations: Annotated[Count, Field(le=10_000_000)] = 1000
    """The fit stops, unconverged, after this many iterations."""
    petsc: Mapping[str, bool | int | float | str] = {}
    """PETSc options, such as `{ tao_monitor = true }`."""


class RecordErrors(Section):
    """What a well's record in time may hold beside the model's heads and the noise."""

    drift: NonNegative | StatedSize | None = None
    """The standard deviation of an error that changes slowly, in each well by itself. By default it is estimated."""
    persistence: Positive | StatedLength = Guess(0.3, factor=3)
    """The share of a record over which that error is correlated; in a pumping test, in the logarithm of time."""
    offset: Positive | StatedSize | None = None
    """The standard deviation of the error in a record's level. By default levels of heads are not fitted at all."""
    seasonal: bool = True
    """Leave out of the fit whatever repeats every year or half year, in heads that span two years or more."""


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
