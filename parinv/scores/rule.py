"""A scoring rule as a user states it, and the score that it stands for."""

from typing import Annotated, Literal, Self

from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from parinv import scores
from parinv.base.chain import Array
from parinv.base.settings import LowerCase, NonNegative, Positive, Section


class Rule(Section):
    """How an ensemble is scored against the data, as in `Rule(kind="energy", fair=True)`."""

    kind: Annotated[Literal["dawid-sebastiani", "energy", "variogram", "hybrid", "least-squares"], LowerCase] = (
        "dawid-sebastiani"
    )
    """The scoring rule."""
    weight: Positive | None = None
    """The factor on each batch's score, against a prior. By default 1 for a log-density, and else automatic."""
    noise: bool = True
    """Whether sensor noise enters the predicted distribution."""
    fair: bool = False
    """Use the unbiased estimator of the energy or variogram score."""
    p: Annotated[Positive, Field(le=8)] = 2.0
    """The variogram's order."""
    weights: Literal["unit", "distance"] | list[list[NonNegative]] = "unit"
    """The variogram's weights: all 1, falling with the distance between outputs, or a matrix."""
    alpha: NonNegative = 0.1
    """The hybrid's factor on the energy score."""
    beta: NonNegative = 0.9
    """The hybrid's factor on the variogram score."""

    @property
    def is_log_density(self) -> bool:
        """Whether the score is on the scale of a log-likelihood, and so needs no weight against a prior."""
        return self.kind in ("dawid-sebastiani", "least-squares")

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if isinstance(self.weights, list) and any(len(row) != len(self.weights) for row in self.weights):
            raise ValueError("weights must be a square matrix")
        if self.kind == "hybrid" and self.alpha == self.beta == 0:
            raise ValueError("alpha and beta are both zero")
        return self


def build_score(
    rule: Rule, observed: Array, noise: ArrayLike, positions: ArrayLike, members: int | None = None
) -> scores.Score:
    """`noise` goes to the scores that take it exactly. `positions`, in space or time, give weights by distance.

    `members` is the size of an ensemble that holds its noise as draws.
    """
    if rule.kind == "dawid-sebastiani":
        return scores.DawidSebastiani(observed, noise, members)
    if rule.kind == "least-squares":
        return scores.LeastSquares(observed, noise)
    if rule.kind == "energy":
        return scores.Energy(observed, rule.fair)
    weights: ArrayLike | None = None
    if rule.weights != "unit":
        weights = scores.distance_weights(positions) if rule.weights == "distance" else rule.weights
    if rule.kind == "variogram":
        return scores.Variogram(observed, rule.p, weights, rule.fair)
    return scores.Hybrid(observed, rule.alpha, rule.beta, rule.p, weights, rule.fair)
