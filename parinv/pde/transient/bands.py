"""Bands of frequencies, in which a record's cross-periodograms are pooled, and exactly what those should be.

A band's mean has the leakage of the taper and the loss to the nuisances in it, so the score has no bias from either.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.signal.windows import tukey
from scipy.sparse import csr_array

from parinv.base.chain import Array

_RATIO, _TAPERED = 1.6, 0.15
"""Of a band's highest frequency to its lowest; and the share of a record that is tapered."""
_ANGLES_PER_DECADE, _FINER = 50, 4
"""A spectrum is linear between so many angles, and is summed at so many times the record's own frequencies."""


def cleaner(nuisances: Array) -> Callable[[Array], Array]:
    """It takes the best fit of these columns away from series."""
    basis = orth(nuisances)
    return lambda series: series - np.tensordot(basis, np.tensordot(basis.T, series, 1), 1)


class Bands:
    """Of records of so many even times. With a level, the first band holds only their means."""

    def __init__(self, count: int, nuisances: Array, has_level: bool, longest: int) -> None:
        """Its `angles` serve records up to the `longest` too."""
        self._count, self._nuisances, self.has_level = count, orth(nuisances), has_level
        self.cleaned = cleaner(nuisances)
        taper = tukey(count + 2, _TAPERED)[1:-1]
        self._taper = taper / np.sqrt(np.sum(taper**2))
        last = (count + 1) // 2
        edges = np.unique(np.geomspace(1, last, math.ceil(math.log(last, _RATIO)) + 1).round().astype(int))
        self.members = [slice(0, 1)] * has_level + [slice(*pair) for pair in pairwise(edges.tolist())]
        self.angles = np.geomspace(1 / longest, np.pi, math.ceil(_ANGLES_PER_DECADE * math.log10(np.pi * longest)))
        windows = np.array([self._window(each) for each in self.members]) @ self._interpolation()
        self._totals = windows.sum(axis=1)
        self.windows = (windows / self._totals[:, None]).reshape(len(windows), 2, -1)
        """(bands, signs, angles): each band's mean is the spectrum at ± the angles, with these weights."""
        self.counts = self._totals / (count * np.sum(self._taper**4))
        """How many independent complex vectors each is worth."""
        self.counts[: int(has_level)] = 0.5

    def __len__(self) -> int:
        """The times of a record."""
        return self._count

    @property
    def middles(self) -> Array:
        """In cycles for each interval."""
        return np.array([(each.start + each.stop - 1) / 2 for each in self.members]) / self._count

    def coefficients(self, series: Array) -> list[Any]:
        """For each band, rows whose outer products add up to its pooled cross-periodogram."""
        found = np.fft.rfft(self._taper[:, None] * self.cleaned(series), axis=0)
        found[0] = series.sum(axis=0) / math.sqrt(self._count)
        return [found[each] / math.sqrt(total) for each, total in zip(self.members, self._totals, strict=True)]

    def pooled(self, series: Array) -> Any:
        return np.array([each.T @ each.conj() for each in self.coefficients(series)])

    def pulled_back(self, cotangents: list[Any]) -> Array:
        """The transpose of `coefficients`."""
        found = np.zeros((self._count // 2 + 1, cotangents[0].shape[1]), complex)
        for each, total, own in zip(self.members, self._totals, cotangents, strict=True):
            found[each] = own / math.sqrt(total)
        level, found[0] = found[0].real / math.sqrt(self._count), 0.0
        return level + self.cleaned(self._taper[:, None] * np.fft.irfft(found, self._count, axis=0) * self._count / 2)

    def _window(self, members: slice) -> Array:
        """The power that a band's coefficients take from each fine frequency."""
        count, fine = self._count, _FINER * self._count

        def waves(series: Any) -> Any:
            return np.fft.ifft(series, fine, axis=0) * fine

        if members.start == 0:
            return np.abs(waves(np.ones(count))) ** 2 / count / fine
        chosen = np.zeros(count)
        chosen[members] = 1.0
        comb = np.kron(chosen, np.eye(_FINER)[0])
        power = np.fft.irfft(np.fft.rfft(np.abs(waves(self._taper)) ** 2) * np.fft.rfft(comb), fine)
        parts = chosen[:, None] * np.fft.fft(self._taper[:, None] * self._nuisances, axis=0)
        own, mixed = waves(self._nuisances), waves(self._taper[:, None] * np.fft.fft(parts.conj(), axis=0))
        power += np.sum((own @ (parts.T @ parts.conj()) - 2 * mixed) * own.conj(), axis=1).real
        return power.clip(0) / fine

    def _interpolation(self) -> csr_array:
        """From the fine frequencies to ± the angles."""
        fine, count = 2 * np.pi * np.fft.fftfreq(_FINER * self._count), len(self.angles)
        places = np.interp(np.log(np.abs(fine).clip(self.angles[0])), np.log(self.angles), np.arange(count))
        below = places.astype(int).clip(max=count - 2)
        columns, signs = np.append(below, below + 1), np.tile((1 + np.sign(fine) * (fine > -np.pi)) / 2, 2)
        weights, rows = np.append(1 + below - places, places - below), np.tile(np.arange(len(fine)), 4)
        entries = np.append(weights * signs, weights * (1 - signs))
        return csr_array((entries, (rows, np.append(columns, columns + count))), (len(fine), 2 * count))
