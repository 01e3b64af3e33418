"""The log-evidence: how probable the scored values are under a model, with its scalars integrated out."""

import math

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.inference.box import Box
from parinv.series.first_row import WithFittedStart
from parinv.series.objective import BatchScores
from parinv.series.scoring import Scored
from parinv.series.setup import Setup


def is_likelihood(setup: Setup, scored: Scored) -> bool:
    """Whether the score is the negative log-density of what it scores, but for a constant."""
    rule = setup.term.score
    if not rule.is_log_density or rule.weight not in (None, 1):
        return False
    if setup.model.processes:
        return rule.kind == "dawid-sebastiani" and not (scored.section and scored.section.pool)
    return bool(rule.noise and setup.noise.all() and not scored.features)


def missing_constant(setup: Setup, scores: BatchScores, parameters: Array) -> float:
    """What such a score lacks of the negative log-density, with any fitted starts integrated out."""
    total = 0.0
    for each in scores.experiments:
        present = ~np.isnan(each.observed)
        total += present.sum() * math.log(2 * math.pi) / 2
        if not (setup.model.processes or setup.sensors):
            total += present.reshape(-1, len(setup.noise)).sum(axis=0) @ np.log(setup.noise)
        if isinstance(each.ensemble, WithFittedStart):
            total += each.ensemble.spread(parameters).log_narrowing
    return float(total)


def ensemble_variance(scores: BatchScores) -> float:
    """Of such a score, over other draws of a Gaussian ensemble: its mean and its covariance are both estimates."""
    variance = 0.0
    for each in scores.experiments:
        counts = np.isfinite(each.observed).sum(axis=2).ravel()
        variance += counts @ (counts + 3) / (2 * scores.scenarios) * (1 + len(counts) / (2 * scores.scenarios))
    return float(variance)


def log_narrowing(curvature: Array, box: Box, point: Array, has_prior: Mask) -> float:
    """The logarithm of the priors' volume over the posterior's, by Laplace's method.

    A variable that `has_prior` is whitened. The others are uniform between their bounds, or their logarithms are where
    the bounds are decades apart. The posterior is never taken to be wider than that.
    """
    lengths = box.high - box.low
    wide = box.is_wide & ~has_prior
    lengths[wide] = point[wide] * np.log(box.high[wide] / box.low[wide])
    widths = np.where(has_prior, 1.0, lengths / math.sqrt(2 * math.pi))
    of_data = ((curvature + curvature.T) / 2 - np.diag(has_prior)) * np.outer(widths, widths)
    # Scaled, since these curvatures differ by more than rounding allows.
    sizes = np.sqrt(1 + np.abs(np.diag(of_data)))
    values, vectors = np.linalg.eigh(of_data / np.outer(sizes, sizes))
    whole = (vectors * values.clip(0)) @ vectors.T + np.diag(sizes**-2)
    return float(np.linalg.slogdet(whole)[1] / 2 + np.log(sizes).sum())
