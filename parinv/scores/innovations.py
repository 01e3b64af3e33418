"""The Dawid–Sebastiani score of each value of stationary series, given those just before it.

Unlike the score of whole windows that overlap, it counts each value once, so its sum is a log-likelihood.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import blas

from parinv.base.chain import Array, Moments
from parinv.scores.dawid_sebastiani import DawidSebastiani
from parinv.scores.marginals import cholesky

_ROWS_AT_ONCE = 2048


class Innovations:
    """Of (batch, time, series) with a mean of 0 and NaN in gaps, in windows of `length` times."""

    def __init__(self, values: Array, length: int) -> None:
        self.length, self.series = length, values.shape[2]
        size, gappy = length * self.series, []
        self.scatter, self.complete, self.counts = np.zeros((size, size)), 0, np.zeros(self.series)
        for batch in values:
            windows = sliding_window_view(batch.ravel(), size)[:: self.series]
            for first in range(0, len(windows), _ROWS_AT_ONCE):
                is_read = np.isfinite(rows := windows[first : first + _ROWS_AT_ONCE])
                is_used = is_read[:, -self.series :].any(axis=1) & is_read[:, : -self.series].any(axis=1)
                whole = rows[is_read.all(axis=1)]
                self.scatter += whole.T @ whole
                self.complete += len(whole)
                self.counts += is_read[is_used, -self.series :].sum(axis=0)
                gappy.append(rows[is_used & ~is_read.all(axis=1)])
        rows = np.vstack(gappy)
        self.rows, self.entries = self.complete + len(rows), self.series * size - self.series * (self.series - 1) // 2
        self.gappy = [DawidSebastiani(rows), DawidSebastiani(rows[:, : -self.series])] if len(rows) else []

    def at(self, lags: Array) -> "InnovationsAt":
        """`lags` holds E[y(t + lag) y(t)ᵀ]."""
        return InnovationsAt(self, lags)


class InnovationsAt:
    """Its `value` and the `slope` in the lags.

    With the covariance L Lᵀ of a window, the last rows of L⁻¹ give the innovations, and the others the whitened past.
    The products of the two are all that the score sees; they are uncorrelated, and here are called its *entries*.
    """

    def __init__(self, score: Innovations, lags: Array) -> None:
        covariance, series, size = _windowed(lags), score.series, len(score.scatter)
        self._length, self._factor = score.length, cholesky(covariance)
        self._last = self._whitened(own := np.eye(series, size, size - series))
        self._shares = np.tri(series, size, size - series) - own / 2
        self._counts = np.minimum(score.counts[:, None], np.tile(score.counts, score.length))
        products = self._whitened(self._last @ score.scatter, transposed=True)
        self.value = score.complete * np.log(self._factor.diagonal()[-series:]).sum() + np.vdot(products, own) / 2
        self._slope = self._from_entries(self._shares * (score.complete * own - products))
        for sign, part in zip((1, -1), score.gappy, strict=False):
            taken = np.s_[: part.outputs, : part.outputs]
            value, slope = part.of_moments(Moments(np.zeros(part.outputs), covariance[taken]))
            self.value += sign * part.batches * value
            self._slope[taken] += sign * part.batches * slope.covariance
        self.slope = _unwindowed(self._slope, score.length)

    def misfits(self) -> Array:
        """Each entry's departure from 0, which is standard normal if the lags are right."""
        found = -self._factor[:, -len(self._last) :].T @ (self._slope + self._slope.T) @ self._factor
        return (found * np.sqrt(self._shares / self._counts))[self._shares > 0]

    def informed(self, change: Array) -> Array:
        """For a change of the lags, a vector whose square is the Fisher information."""
        entries = self._whitened(self._last @ _windowed(change), transposed=True)
        return (entries * np.sqrt(self._shares * self._counts))[self._shares > 0]

    def chance_slope(self, generator: np.random.Generator) -> Array:
        """A draw of the `slope`, for other data from these lags."""
        entries = generator.standard_normal(self._shares.shape) * np.sqrt(self._shares * self._counts)
        return _unwindowed(self._from_entries(entries), self._length)

    def _from_entries(self, cotangent: Array) -> Array:
        return self._last.T @ self._whitened(cotangent)

    def _whitened(self, rows: Array, transposed: bool = False) -> Array:
        """Times L⁻¹, or its transpose."""
        return blas.dtrsm(1.0, self._factor, rows, side=True, lower=True, trans_a=transposed)


def _windowed(lags: Array) -> Array:
    length, series, _ = lags.shape
    wide = np.concatenate([lags[::-1], lags[1:].mT]).transpose(1, 0, 2).reshape(series, -1)
    return (
        sliding_window_view(wide, length * series, axis=1)[:, ::-series].transpose(1, 0, 2).reshape(-1, length * series)
    )


def _unwindowed(cotangent: Array, length: int) -> Array:
    blocks = (cotangent + cotangent.T).reshape(length, -1, length, len(cotangent) // length)
    return np.array([np.trace(blocks, -lag, 0, 2) / (1 + (lag == 0)) for lag in range(length)])
