"""From a job's [score] to a score."""

from numpy.typing import ArrayLike

from parinv import scores
from parinv.chain import Array
from parinv.job.schema import ScoreSection


def build_score(
    section: ScoreSection, observed: Array, noise: ArrayLike, positions: ArrayLike, members: int | None = None
) -> scores.Score:
    """`noise` goes to the scores that take it exactly. `positions`, in space or time, give weights by distance.

    `members` is the size of an ensemble that holds its noise as draws.
    """
    if section.kind == "dawid-sebastiani":
        return scores.DawidSebastiani(observed, noise, members)
    if section.kind == "least-squares":
        return scores.LeastSquares(observed, noise)
    if section.kind == "energy":
        return scores.Energy(observed, section.fair)
    weights: ArrayLike | None = None
    if section.weights != "unit":
        weights = scores.distance_weights(positions) if section.weights == "distance" else section.weights
    if section.kind == "variogram":
        return scores.Variogram(observed, section.p, weights, section.fair)
    return scores.Hybrid(observed, section.alpha, section.beta, section.p, weights, section.fair)
