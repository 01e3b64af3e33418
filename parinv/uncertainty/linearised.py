"""A term's model near one point: linear in the unknowns, and with an estimate of what that misses."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from parinv.base.chain import Array, Moments
from parinv.inference.total import Differentiable
from parinv.inference.unknowns import FieldBlock, Space, Values
from parinv.scores.dawid_sebastiani import PooledBatches

GAIN_ERROR = 1e-3
"""A gain is held to within this, so that two terms may have nearly the same one."""
_BAND, _NULL = 0.5, 1e-10
_WILD = 3.0
"""A draw counts for no more than so many times the median one: the readings would rule it out."""


class Remainder(NamedTuple):
    """What the outputs have beyond their linearisation, as the unknowns range over their posterior."""

    bias: Array
    shared: Array
    """The covariance of the part that is the same in every batch."""
    own: Array
    """That of the part that comes with each batch's forcing."""
    excess: Array
    """The variance that some sensors' noise has beyond what is stated."""

    @classmethod
    def none(cls, outputs: int) -> "Remainder":
        return cls(np.zeros(outputs), np.zeros((outputs, outputs)), np.zeros((outputs, outputs)), np.zeros(outputs))


class Adjustment(NamedTuple):
    """What a fit of one term must know of the rest of the posterior."""

    remainder: Remainder
    statistics: Values
    gains: Sequence[float] = ()
    errors: Array | None = None
    """Rows whose outer products add up to the covariance of the outputs' mean, if that is averaged over."""
    widening: float = 1.0
    """The factor by which its own uncertainty widens the forcing's effect."""
    boundary_tilt: Array | float = 0.0
    tilt: Array | float = 0.0
    """In the term's boundary values, and in the variables."""


class LinearTerm(Protocol):
    """Rows of gradients are in the variables of its `space`. Every rank calls each method.

    A *gain* is the logarithm of the factor by which the unknowns make the forcing's effect grow from that point. The
    random part has one, and the mean has another if it is estimated. In these it is not linear but exponential.
    """

    @property
    def space(self) -> Space: ...

    @property
    def point(self) -> Array: ...

    @property
    def readings(self) -> int:
        """How many there are in all."""

    @property
    def jacobian(self) -> Array:
        """Of the outputs' mean."""

    @property
    def gains(self) -> Array:
        """The gradient of each. There are none without a random forcing."""

    def forcing_size(self, statistics: Values, gains: Sequence[float]) -> float:
        """As a factor on the forcing's effect here."""

    def pooled(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> PooledBatches: ...

    def condensed(self, remainder: Remainder, statistics: Values) -> tuple["LinearTerm", Remainder]:
        """Itself; or a term with fewer outputs that tells as much near these statistics, and its remainder."""


class Linearisation(LinearTerm, Protocol):
    """With what it takes to find the posterior's mean."""

    moments: Moments

    def fitted(self, adjustment: Adjustment) -> None:
        """Tell it, before all else, that the point fits the readings. What is left of them is then the forcing's."""

    def prepare(self, statistics: Collection[str]) -> None:
        """Make the solves that `pooled` needs for other values of these. It then needs no communication."""

    def spread(self, remainder: Remainder) -> Differentiable | None:
        """The objective whose curvature here is what the shape of the outputs' covariance tells, if anything."""

    def remainder(self, steps: Array) -> Remainder:
        """From these steps away from the point, which keep the gains, and their opposites."""

    def bending(self, remainder: Remainder, weights: Array, steps: Array) -> Sequence[Array]:
        """The mean over the rows of how the gradient of weights · mean changes along the step.

        It comes in the variables, and then in the model's boundary values, so that these can be tested.
        """

    def departure(self, values: Values, step: Array) -> Array:
        """How far off it is at the end of a step, where the unknowns have these values."""

    def growth(self, gains: Sequence[float]) -> Array:
        """What these add to the outputs' mean, beyond the first order."""


class Priors(Protocol):
    """A field's, for any size and range."""

    size: str | None
    range: str | None
    """The scalars that these are, if they are estimated."""

    def at(self, statistics: Values) -> FieldBlock: ...

    def unmeasured(self, statistics: Values) -> FieldBlock:
        """Before it is conditioned on the `measurements`."""

    def smoother(self) -> "Priors":
        """Those of a field that is smooth at short distances; or these, if the size or the range is known."""

    def measurements(self) -> tuple[Array, Array, float]:
        """Rows of weights on the vertices, the values that they gave, and the deviation of their errors."""


def remainder_from(errors: Array, interplay: Array, variances: Array, axes: Array) -> Remainder:
    """From a few rows of its shared part and of each batch's own.

    Their covariances get these `axes`, and those with like `variances` pool their power.
    """
    if not len(errors):
        return Remainder.none(len(axes))
    logs, errors = np.log(variances.clip(_NULL * variances[-1] or 1.0)), _tamed(errors)
    likeness, bias = np.exp(-0.5 * ((logs[:, None] - logs) / _BAND) ** 2), errors.mean(axis=0)
    powers = (likeness @ np.mean((rows @ axes) ** 2, axis=0) for rows in (errors - bias, _tamed(interplay)))
    shared, own = ((axes * power / likeness.sum(axis=1)) @ axes.T for power in powers)
    return Remainder(bias, shared, own, 0 * bias)


def _tamed(rows: Array) -> Array:
    sizes = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows * np.minimum(1.0, _WILD * np.median(sizes) / np.where(sizes > 0, sizes, 1.0))


RATIOS = np.exp([-1.8, -0.9, -0.3, 0.0, 0.3, 0.9, 1.8])
"""Of a length to its present value. Covariances are worked out at these, and mixed in between."""


def mixed(ratio: float, ratios: Sequence[float], tabled: Sequence[Array]) -> Array:
    position = float(np.interp(np.log(ratio), np.log(ratios), range(len(ratios))))
    below, share = int(position), position % 1
    return (1 - share) * tabled[below] + share * tabled[below + 1] if share else tabled[below]
