"""Cross-validation with no refits: one Newton step tells where the estimate would be without a fold of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.inference.box import Box
from parinv.inference.run import Run
from parinv.series.objective import BatchScores

FOLDS = 5
_STEP = 1e-5
"""As a share of a parameter's size."""


@dataclass(frozen=True)
class Folds:
    """Of the first experiment's scored values, laid end to end: whole batches if there are many, or else stretches."""

    masks: Sequence[Mask]
    """(batch, row, output)"""
    steps: Array
    """From the estimate to that without each fold."""

    @classmethod
    def of(cls, scores: BatchScores, estimate: Array, box: Box, influence: Array, run: Run) -> Self:
        """Every rank calls it. `influence` is the inverse curvature of the whole objective."""
        observed, inward = scores.experiments[0].observed, _STEP * box.inward(estimate)
        present = ~np.isnan(observed)
        numbers = (np.cumsum(present).reshape(present.shape) - 1) * FOLDS // present.sum()
        if len(observed) >= FOLDS:
            numbers = np.arange(len(observed))[:, None, None] * FOLDS // len(observed)
        masks = [mask for number in range(FOLDS) if (mask := present & (numbers == number)).any()]
        versions = np.array([observed, *(np.where(mask, np.nan, observed) for mask in masks)])

        def shares(parameters: Array) -> Array:
            run.pause()
            whole, *rest = scores.of_experiment(0, parameters, versions).sum(axis=1)
            return whole - np.array(rest)

        first = shares(estimate)
        gradients = np.transpose([(shares(estimate + step) - first) / step.sum() for step in np.diag(inward)])
        # The rest of the data have less curvature than the whole.
        values = sum(np.isfinite(each.observed).sum() for each in scores.experiments)
        rests = np.array([max(values - mask.sum(), 1) / values for mask in masks])
        return cls(masks, gradients @ influence / rests[:, None])

    def as_if_unseen(self, observed: Array, moments_after: Callable[[Array], tuple[Array, Array]]) -> Array:
        """Values that lie in the fitted distribution as the `observed` do in that of the fit without their fold.

        `moments_after` takes a step from the estimate to the mean and the deviation of each (row, output).
        """
        moved, (mean, deviation) = observed.copy(), moments_after(0 * self.steps[0])
        for mask, step in zip(self.masks, self.steps, strict=True):
            other_mean, other_deviation = moments_after(step)
            ratio = np.divide(deviation, other_deviation, out=np.ones_like(deviation), where=other_deviation > 0)
            moved[mask] = (mean + (observed - other_mean) * ratio)[mask]
        return moved
