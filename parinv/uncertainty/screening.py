"""Readings that the others contradict, found by leaving each out in turn.

The readings are Gaussian, with a covariance whose overall size may be too small, since it rests on the user's guesses.
So each reading's surprise is measured against that of the rest, and has Student's distribution.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import inv
from scipy.special import ndtri, stdtrit

from parinv.base.chain import Array, Moments

_FALSE_ALARMS = 0.01
"""The share of clean files that may lose a reading."""
_FREEDOM = 10
"""The most degrees of freedom. However many the readings, a linearised model leaves their errors heavy tails."""
_MOST = 0.2
"""Of a batch. If more than this share disagree, the fault is likely to be the model's."""


class Outlier(NamedTuple):
    batch: int
    output: int
    expected: float
    """From the readings that remain."""


def outliers(readings: Array, moments: Moments) -> list[Outlier]:
    """Among (batches, outputs) with NaN in the gaps. The `moments` are a batch's, with its noise."""
    present, found = ~np.isnan(readings), []
    deviations = np.sqrt(np.diag(moments.covariance))
    patterns, kinds = np.unique(present, axis=0, return_inverse=True)
    for kind, outputs in enumerate(map(np.flatnonzero, patterns)):
        if len(outputs) < 3:  # of two that disagree, either may be wrong
            continue
        precision, mean = inv(moments.covariance[np.ix_(outputs, outputs)]), moments.mean[outputs]
        others = len(outputs) - 1 - np.arange(math.ceil(_MOST * len(outputs)))
        limits = limit_among(int(present.sum()), others)
        for batch in np.flatnonzero(kinds == kind):
            residuals = readings[batch, outputs] - mean
            gross = _gross(residuals / deviations[outputs], limits[0])
            if suspects := _suspects(residuals, precision, limits, gross):
                expected = _confirmed(residuals, precision, suspects, limits[len(suspects) - 1])
                found += [Outlier(int(batch), int(outputs[i]), float(mean[i] + each)) for i, each in expected.items()]
    return sorted(found)


def limit_among(readings: int, others: ArrayLike) -> Array:
    """The deviations that a clean file of so many `readings` rarely reaches, if so many `others` tell their size."""
    return -stdtrit(1 / (1 / np.asarray(others) + 1 / _FREEDOM), _FALSE_ALARMS / readings / 2)


def _gross(standardised: Array, limit: float) -> list[int]:
    """Those that are wrong by themselves. Several side by side would make the good ones between them look worse."""
    sizes = np.abs(standardised)
    return np.flatnonzero(sizes > limit * max(np.median(sizes) / ndtri(0.75), 1.0)).tolist()


def _suspects(residuals: Array, precision: Array, limits: Array, first: list[int]) -> list[int]:
    """Rosner's test: outliers hide each other, so the worst go one by one, and the last to fail ends the list."""
    residuals, suspects, confirmed = residuals.copy(), list[int](), 0
    # The precision of the readings that remain is `precision` less the products of these rows.
    rows, diagonal = np.empty((0, len(residuals))), np.diag(precision).copy()
    pulls = precision @ residuals
    for limit in limits:
        surprises = np.abs(pulls) / np.sqrt(diagonal)
        if len(suspects) < len(first):
            worst = first[len(suspects)]
        elif surprises[worst := int(surprises.argmax())] < limit:
            break
        suspects.append(worst)
        rows = np.vstack([rows, (precision[worst] - rows[:, worst] @ rows) / math.sqrt(diagonal[worst])])
        diagonal -= rows[-1] ** 2
        # Afresh and without the suspect, which may be a code such as 1e30.
        residuals[worst], diagonal[worst] = 0.0, np.inf
        pulls = precision @ residuals - (rows @ residuals) @ rows
        if surprises[worst] ** 2 > limit**2 * (residuals @ pulls) / (len(residuals) - len(suspects)):
            confirmed = len(suspects)
    return suspects[:confirmed]


def _confirmed(residuals: Array, precision: Array, suspects: list[int], limit: float) -> dict[int, float]:
    """With their expected residuals. A good reading between two bad ones is suspected too, but agrees with the rest."""
    rest = residuals.copy()
    rest[suspects] = 0.0
    pulls, covariance = precision @ rest, inv(precision[np.ix_(suspects, suspects)])
    expected = -covariance @ pulls[suspects]
    misfit = (rest @ pulls + expected @ pulls[suspects]) / (len(rest) - len(suspects))
    is_far = np.abs(residuals[suspects] - expected) > limit * np.sqrt(max(misfit, 1.0) * np.diag(covariance))
    return {index: value for index, value, far in zip(suspects, expected, is_far, strict=True) if far}
