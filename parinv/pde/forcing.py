"""The random field that drives the equation, on the vertices of the mesh."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from parinv.base import cache
from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import blocks_of, summed
from parinv.inference.guesses import stated
from parinv.pde.domain import Domain
from parinv.pde.expansions import Expansion, FourierWaves, Kernel, Nugget, aliased_variance, expand
from parinv.pde.geometry import show
from parinv.pde.profiles import named_unknown, profile
from parinv.pde.settings import FieldForcing

_PIECE_BYTES = 2**25
_MAX_EXCESS = 0.1
"""Of the variance of the forcing's effect, which is 5% of its deviation."""


class RandomField:
    """mean + Φᵀ(a z), with z standard normal. The modes Φ are fixed; fitted `statistics` set the amplitudes a."""

    def __init__(self, domain: Domain, given: FieldForcing, starts: Mapping[str, Any]) -> None:
        """`starts` are those of the problem's scalars. That of a length may have one for each axis."""
        self.given, self._domain, self._starts = given, domain, starts
        self._comm, self._positions = domain.comm, (domain.points - domain.lower) / domain.size
        self.size_name, self.length_name = (
            each if isinstance(each, str) else None for each in (given.std, given.length)
        )
        self.statistics = [name for name in (self.size_name, self.length_name) if name]
        """They are held in every fit, so no gradient is taken in them."""
        mean, std, length = map(stated, (given.mean, given.std, given.length))
        self.mean = named_unknown(mean) or (profile(mean, domain.axes, "forcing.mean") if mean else None)
        length = starts[length] if isinstance(length, str) else length
        self.lengths = domain.per_axis(length or domain.size.max() / 5, "forcing.length")
        self._terms: list[tuple[float, Expansion]] = []
        if std:
            lengths = self.lengths / domain.size
            # The exponential kernel's waves reach so far that they serve any kernel, over a wide range of lengths.
            modes = expand("exponential" if isinstance(given.length, str) else given.kernel, lengths, given.smoothness)
            self._terms.append((1.0 if isinstance(std, str) else std, modes))
        if given.nugget:
            self._terms.append((given.nugget**0.5, Nugget(domain.dimension)))
        self.modes = sum(expansion.modes for _, expansion in self._terms)
        self._kept = cache.Cache[Array](2 * cache.BUDGET)

    def changed(self, domain: Domain, given: FieldForcing) -> "RandomField":
        return self if domain is self._domain and given == self.given else RandomField(domain, given, self._starts)

    def split(self, parameters: Array) -> list[Array]:
        """A path's parameters, as those of its forms and the statistics."""
        return np.split(parameters, [len(parameters) - len(self.statistics)])

    def amplitudes(self, statistics: Array) -> Array:
        given, amplitudes = self.given, np.ones(self.modes)
        if self.statistics and given.std:
            _, waves = self._terms[0]
            if isinstance(given.length, str) and isinstance(waves, FourierWaves):
                stretch = statistics[-1] / self.lengths[0]
                amplitudes[: waves.modes] = waves.reweighted(given.kernel, stretch, given.smoothness)
            if isinstance(given.std, str):
                amplitudes[: waves.modes] *= statistics[0]
        return amplitudes

    def fields(self, coefficients: Array) -> Array:
        """A block of random parts, from a row of coefficients each."""
        block = np.empty((len(coefficients), len(self._positions)))
        for vertices, basis in self._basis():
            np.matmul(coefficients, basis, out=block[:, vertices])
        return block

    def project(self, block: Array) -> Array:
        """The transpose of `fields`."""
        coefficients = np.zeros((len(block), self.modes))
        for vertices, basis in self._basis():
            coefficients += block[:, vertices] @ basis.T
        return summed(self._comm, coefficients)

    def _basis(self) -> Iterator[tuple[slice, Array]]:
        """Φ for some vertices at a time. What is past the budget is computed anew each time."""
        vertex_bytes = 8 * max(self.modes, 1)
        for vertices in blocks_of(range(len(self._positions)), _PIECE_BYTES // vertex_bytes):
            piece = slice(vertices.start, vertices.stop)
            yield piece, self._kept.fetch(vertices, partial(self._modes_at, piece), len(vertices) * vertex_bytes)

    def _modes_at(self, vertices: slice) -> Array:
        positions = self._positions[vertices]
        return np.vstack([np.empty((0, len(positions))), *(scale * modes(positions) for scale, modes in self._terms)])


def excess_variance(domain: Domain, lengths: Array, kernel: Kernel, smoothness: float) -> float:
    """The share by which a mesh too coarse for these lengths exaggerates the variance of the forcing's effect."""
    corners = domain.corners
    volumes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
    excess = aliased_variance(kernel, lengths / np.ptp(corners, axis=1), smoothness)
    return domain.comm.allreduce(float(volumes @ excess)) / domain.comm.allreduce(float(volumes.sum()))


def require_resolved(domain: Domain, lengths: Array, kernel: Kernel, smoothness: float) -> None:
    stretch = 1.0
    while excess_variance(domain, stretch * lengths, kernel, smoothness) > _MAX_EXCESS:
        stretch *= 1.25
    if stretch > 1:
        raise InputError(
            f"forcing.length: {show(lengths)} is too short for the mesh, which would exaggerate the forcing's effect; "
            f"make the elements {stretch:.3g} times smaller. Or make the length {stretch:.3g} times longer and std "
            f"{stretch ** (len(lengths) / 2):.3g} times smaller, which keeps the effect over longer distances"
        )
