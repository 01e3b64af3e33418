"""The default score where the ensemble varies along far fewer axes than there are outputs."""

from collections.abc import Sequence

import numpy as np

from parinv.base.chain import Array, Moments
from parinv.scores.base import Pattern
from parinv.scores.dawid_sebastiani import DawidSebastiani, PooledBatches
from parinv.scores.marginals import inverse

_RIDGE = 1e-9
"""An axis that only absent outputs see is as if read with this share of the others' precision."""


def pooled_along(
    axes: Array, patterns: Sequence[Pattern], moments: Moments, noise: Array, weight: float
) -> PooledBatches:
    """Like `DawidSebastiani.pooled`, as a reading of the coefficients of the rows of `axes`.

    The mean is that of the outputs, and the covariance that of the coefficients. `noise` has each output's variance.
    """
    parts = [_of_pattern(axes, each, moments, noise, weight) for each in patterns]
    if len(parts) == 1:
        return parts[0]
    information, pull, rest = np.zeros_like(moments.covariance), np.zeros(len(axes)), 0.0
    for _, misfit, covariance, own in parts:
        precision, log_determinant = inverse(covariance)
        information += precision
        pull += precision @ misfit
        rest += own + (log_determinant + float(misfit @ precision @ misfit)) / 2
    covariance, log_information = inverse(information)
    misfit = covariance @ pull
    return PooledBatches(parts[0].seen, misfit, covariance, rest + (log_information - float(pull @ misfit)) / 2)


def _of_pattern(axes: Array, pattern: Pattern, moments: Moments, noise: Array, weight: float) -> PooledBatches:
    """Least squares splits each batch into coefficients, and an independent residue that only the noise explains."""
    deviations = np.sqrt(noise[pattern.columns])
    design = axes.take(pattern.columns, axis=1) / deviations
    residuals = (pattern.batches - moments.mean[pattern.columns]) / deviations
    information = design @ design.T
    information.flat[:: len(axes) + 1] += _RIDGE * information.trace() / len(axes)
    errors, log_information = inverse(information)
    coefficients = residuals @ design.T @ errors
    log_volume = np.log(deviations).sum() + log_information / 2
    residue = np.sum((residuals - coefficients @ design) ** 2) / 2 + len(residuals) * log_volume
    found = DawidSebastiani(coefficients, errors).pooled(Moments(np.zeros(len(axes)), moments.covariance), weight)
    return found._replace(rest=found.rest + weight * residue)
