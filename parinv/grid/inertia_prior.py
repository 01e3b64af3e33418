"""What is expected of inertias before any record: that a file errs alike for a whole system, or for an area.

It hardly touches an inertia that the PMUs see. Where they are too few, it leaves the sums free and holds the rest.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, compress

import numpy as np

from parinv.base.chain import Array
from parinv.grid.machines import Machine

_OWN, _AREA, _SYSTEM = math.log(1.5), math.log(1.25), math.log(5)
_STRAYED = 3.0
"""In standard deviations, given all other inertias."""
_MOST_EXCHANGES = 3


def ties(areas: Sequence[int]) -> Array:
    """It whitens the logarithms of the inertias over their starts, for machines in these areas."""
    covariance = _OWN**2 * np.eye(len(areas)) + _AREA**2 * np.equal.outer(areas, areas) + _SYSTEM**2
    return np.linalg.inv(np.linalg.cholesky(covariance))


def tamed(inertias: Mapping[str, float], starts: Array, ties: Array) -> Iterator[dict[str, float]]:
    """What the others expect of those that have strayed, if any have. A fit should be tried from there.

    An early step may carry a machine's swing past those of its neighbours, from where no small step leads back.
    """
    values, precision = np.array(list(inertias.values())), ties.T @ ties
    excess = precision @ np.log(values / starts) / precision.diagonal()
    if (has_strayed := excess**2 * precision.diagonal() > _STRAYED**2).any():
        yield dict(compress(zip(inertias, values * np.exp(-excess), strict=True), has_strayed))


def exchanged(inertias: Mapping[str, float], machines: Sequence[Machine]) -> Iterator[dict[str, float]]:
    """Likewise for machines at one bus, which can stand in for each other: each pair exchanged, with its sum kept."""
    fitted = [each for each in machines if f"H_{each.label}" in inertias]
    pairs = [pair for pair in combinations(fitted, 2) if pair[0].generator.bus == pair[1].generator.bus]
    for pair in pairs if len(pairs) <= _MOST_EXCHANGES else ():
        names, ratings = [f"H_{each.label}" for each in pair], np.array([each.generator.mva for each in pair])
        before = np.array([inertias[name] for name in names])
        yield dict(zip(names, before[::-1] * (ratings @ before) / (ratings @ before[::-1]), strict=True))
