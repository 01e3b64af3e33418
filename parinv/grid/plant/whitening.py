"""Misfits that last from one sample to the next, turned into independent ones.

The noise in the voltage drives the model too, and what a model lacks lasts for whole swings. Plain least squares would
count each sample as new evidence, and give error bars that are far too small.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular, toeplitz
from scipy.signal import lfilter

from parinv.base.chain import Array

_MOST_LAGS, _SAMPLES_PER_LAG = 30, 20
_LEAST_NOISE = 1e-4
"""In per unit. Records that a program made have none, and their smallest ripples would outweigh the event."""


@dataclass(frozen=True)
class Whitening:
    """Of one series, by the autoregression that suits its misfit."""

    rows: Array
    """Each gives a sample's news from those before it. The last serves for all later samples."""

    @classmethod
    def of(cls, misfit: Array, has_memory: bool = True) -> Self:
        """Gaps are NaN."""
        known = misfit[np.isfinite(misfit)]
        lags = min(_MOST_LAGS, len(known) // _SAMPLES_PER_LAG) if has_memory else 0
        covariances = np.array([known[lag:] @ known[: len(known) - lag] for lag in range(lags + 1)]) / len(known)
        root = cholesky(toeplitz(covariances) + _LEAST_NOISE**2 * np.eye(lags + 1), lower=True)
        return cls(solve_triangular(root, np.eye(lags + 1), lower=True))

    def __call__(self, misfits: Array) -> Array:
        """Of each row, without the gaps, which all rows share."""
        known = misfits[:, np.isfinite(misfits[0])]
        white = lfilter(self.rows[-1, ::-1], 1.0, known, axis=1)
        white[:, : len(self.rows)] = known[:, : len(self.rows)] @ self.rows.T
        return white
