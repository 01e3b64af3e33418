"""From spectra at a few frequencies to the covariances of filtered series, at each lag.

Angles are frequencies times the time step, from 0 to π. The trapezoidal rule answers at an angle as the equations do at
s = 2i tan(angle / 2) / step. Only the spectra are interpolated, on panels; the filters are integrated exactly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from numpy.typing import NDArray

from parinv.base.chain import Array

_ORDER = 4
_NODES, _WEIGHTS = leggauss(_ORDER)
_TO_LEGENDRE = np.linalg.inv(legvander(_NODES, _ORDER - 1))
_FINE_NODES, _FINE_WEIGHTS = leggauss(12)
_FINE_PHASE = 8.0
"""In radians: what a fine rule spans of the fastest oscillation."""
_ERROR, _MOST_SPLITS, _MOST_PANELS = 0.02, 10, 100
"""A panel's error for each entry, in standard errors of the records' own spectrum there."""
_REACH = 0.2
"""A peak may move by this share of its frequency and still be resolved."""


@dataclass(frozen=True)
class Filters:
    """Samples every `stride` steps; means of `period` samples; and for each series, so many `differences` of those."""

    step: float
    stride: int
    period: int
    differences: NDArray[np.intp]

    @property
    def hop(self) -> int:
        return self.stride * self.period

    @property
    def block(self) -> float:
        return self.hop * self.step

    def s(self, angles: Array) -> Any:
        return 2j / self.step * np.tan(angles / 2)

    def exact(self, angles: Array, differences: Any) -> Any:
        mean = np.exp(-1j * np.outer(angles, self.stride * np.arange(self.period))).mean(axis=1)
        return mean[:, None] * ((1 - np.exp(-1j * angles * self.hop)) / self.block)[:, None] ** differences

    def smooth(self, angles: Array, differences: Any) -> Any:
        """Like that at low frequencies, where it cancels the pole of a drifting angle."""
        s = self.s(angles)
        return (s / (1 + s * self.block / 2))[:, None] ** differences

    def of_noise(self, length: int) -> Array:
        """The covariance of each series at each lag, if every sample has an independent noise of 1."""
        angles = 2 * np.pi / self.stride * np.fft.fftfreq(self.period * (length + 2 * max(self.differences) + 2))
        power = np.abs(self.exact(angles, self.differences)) ** 2
        return np.fft.ifft(power, axis=0).real[:: self.period][:length]


def fading(angles: Array, steps: float) -> Array:
    """The spectrum of an Ornstein–Uhlenbeck process of variance 1, whose length is so many steps."""
    return math.sinh(1 / steps) / (2 * math.sinh(0.5 / steps) ** 2 + 2 * np.sin(angles / 2) ** 2)


def fading_slope(angles: Array, steps: float) -> Array:
    """That of its logarithm, in the logarithm of the length."""
    return (fading(angles, steps) - 1 / math.tanh(1 / steps)) / steps


def nodes_of(panels: Array) -> Array:
    return (panels.mean(axis=1)[:, None] + np.diff(panels) / 2 * _NODES).ravel()


class Lags:
    """The spectra at its `angles` have the smooth filters in them, and lack the `fading` of so many `steps`."""

    def __init__(self, filters: Filters, length: int, panels: Array, steps: float) -> None:
        self.filters, self.panels, self.angles, self.steps = filters, panels, nodes_of(panels), steps
        orders = np.unique(filters.differences)
        weights = np.concatenate([self._weights(low, high, length, orders) for low, high in panels], axis=3)
        members = [np.flatnonzero(filters.differences == order) for order in orders]
        self._length, pairs = length, product(range(len(orders)), repeat=2)
        self._blocks = [((slice(None), members[a][:, None], members[b]), weights[a, b]) for a, b in pairs]

    def __call__(self, spectra: Any, own: slice) -> Array:
        """What some of the angles add to E[y(t + lag) y(t)ᵀ]."""
        lags = np.empty((self._length, *spectra.shape[1:]))
        for block, weights in self._blocks:
            lags[block] = np.tensordot(weights[:, own], spectra[block], 1).real
        return lags

    def pull_back(self, of_lags: Array, own: slice) -> Any:
        cotangents = np.empty((len(self.angles[own]), *of_lags.shape[1:]), complex)
        for block, weights in self._blocks:
            cotangents[block] = np.tensordot(weights[:, own].T, of_lags[block], 1)
        return cotangents

    def densities(self, powers: Array, hertz: Array) -> Array:
        """One-sided, of each series: from the spectra's diagonals, with all that the blocks fold onto those hertz."""
        filters = self.filters
        angles = 2 * np.pi * (hertz[:, None] * filters.step + np.arange(filters.hop) / filters.hop).ravel()
        angles = np.minimum(angles, 2 * np.pi - angles)
        panel = np.searchsorted(self.panels[:, 1], angles).clip(max=len(self.panels) - 1)
        basis = _basis((angles - self.panels[panel].mean(axis=1)) / np.diff(self.panels)[panel, 0] * 2)
        found = np.einsum("an,anm->am", basis, powers.reshape(len(self.panels), _ORDER, -1)[panel])
        found *= np.abs(self._rest(angles, filters.differences)) ** 2
        return 2 * filters.step * found.reshape(len(hertz), filters.hop, -1).sum(axis=1)

    def _rest(self, angles: Array, orders: Any) -> Any:
        ratios = self.filters.exact(angles, orders) / self.filters.smooth(angles, orders)
        return ratios * np.sqrt(fading(angles, self.steps))[:, None]

    def _weights(self, low: float, high: float, length: int, orders: Any) -> Any:
        """As (order, order, lag, node)."""
        fastest = max(self.filters.hop * (length + max(orders) + 1), 4 / (low + 1 / self.steps))
        count = math.ceil((high - low) * fastest / _FINE_PHASE)
        places = ((2 * np.arange(count)[:, None] + 1 + _FINE_NODES) / count - 1).ravel()
        angles = (low + high + (high - low) * places) / 2
        basis = _basis(places) * np.tile(_FINE_WEIGHTS, count)[:, None] * (high - low) / (2 * np.pi * count)
        rest, waves = self._rest(angles, orders).T, np.exp(1j * self.filters.hop * np.outer(range(length), angles))
        return waves @ ((rest[:, None] * rest.conj())[..., None] * basis)


def _basis(places: Array) -> Array:
    return legvander(places, _ORDER - 1) @ _TO_LEGENDRE


def adapted_panels(
    edges: Array, spectra: Callable[[Array], Any], noise: Callable[[Array], Array], span: int, steps: float
) -> Array:
    """Panels that resolve the `spectra` beside the diagonal `noise`, for lags of a `span` in records of `steps`."""
    waiting, kept = np.array(list(pairwise(edges))), []
    coarse = spectra(nodes_of(waiting))
    places = np.append(_NODES - 1, _NODES + 1) / 2
    moments = legvander(places, _ORDER - 1).T * np.tile(_WEIGHTS, 2) / 4 * np.sqrt(2 * np.arange(_ORDER) + 1)[:, None]
    for _ in range(_MOST_SPLITS):
        halves, shape = _halved(waiting), (len(waiting), -1, *coarse.shape[1:])
        fine = spectra(angles := nodes_of(halves)).reshape(shape)
        misses = np.einsum("kf,pfij->pkij", moments, fine)
        whole = misses[:, 0] + (moments[0] @ noise(angles).reshape(*fine.shape[:3]))[..., None] * np.eye(shape[2])
        misses -= np.einsum("kn,pnij->pkij", moments @ _basis(places), coarse.reshape(shape))
        relative, widths = np.linalg.solve(whole[:, None], misses), np.diff(waiting)
        # The lags see only as much detail within a panel as their fastest oscillation has.
        seen = np.cumprod(np.hstack([np.ones_like(widths), widths * span / 2 / (2 * np.arange(1, _ORDER) + 1)]), 1)
        squares = np.einsum("pkij,pkji,pk->p", relative, relative, seen.clip(max=1) ** 2).real
        is_rough = squares * widths[:, 0] * steps / (2 * np.pi) > (_ERROR * shape[2]) ** 2
        kept += [*waiting[~is_rough]]
        waiting, coarse = _halved(waiting[is_rough]), fine[is_rough].reshape(-1, *coarse.shape[1:])
        if not len(waiting) or len(kept) + len(waiting) > _MOST_PANELS:
            break
    return _graded(np.sort([*kept, *waiting], axis=0))


def _halved(panels: Array) -> Array:
    return np.column_stack([panels[:, 0], panels.mean(axis=1), panels.mean(axis=1), panels[:, 1]]).reshape(-1, 2)


def _graded(panels: Array) -> Array:
    """With none that is much wider than another within reach."""
    narrow = panels
    while len(panels) < _MOST_PANELS:
        is_near = (narrow[:, 0] * (1 - _REACH) < panels[:, 1:]) & (narrow[:, 1] * (1 + _REACH) > panels[:, :1])
        if not (is_wide := (is_near & (np.diff(panels) > 4 * np.diff(narrow).T)).any(axis=1)).any():
            break
        panels = np.sort(np.vstack([panels[~is_wide], _halved(panels[is_wide])]), axis=0)
    return panels
