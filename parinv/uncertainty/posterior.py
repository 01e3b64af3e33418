"""What is known of the unknowns after a fit, whichever method found it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.base.parallel import Layout, blocks_of, summed
from parinv.base.randomness import NINETY_PERCENT, Stream
from parinv.inference.unknowns import Space, box_of
from parinv.uncertainty.laplace import Laplace

_EXACT_VARIABLES = 10_000
_PROBES = 1024
"""With more variables, a variance is the mean square of this many draws: the deviation is then good to 2%."""


def is_undetermined(std: ArrayLike, size: ArrayLike) -> Mask:
    """Whether the 90% interval of a quantity reaches further than half its size. This is all that the word means."""
    return NINETY_PERCENT * np.asarray(std) > 0.5 * np.asarray(size)


@dataclass(frozen=True, repr=False)
class Posterior:
    """The uncertainty of an estimate: `std(name)` for error bars, and `sample(k)` to carry it into other work.

    It is a Gaussian in the variables of a `Space`, with the covariance of `deviations` plus that of `rest`.
    """

    space: Space
    layout: Layout
    stream: Stream
    point: Array
    """The estimate."""
    deviations: Array
    """Rows whose outer products add up to a covariance."""
    rest: Laplace | None = None
    unseen: Callable[[Array], bool] = lambda gradient: False
    """Whether a prediction with this gradient depends on a direction that the data do not see at all."""
    held: frozenset[str] = frozenset()
    """The scalars that are pressed against a bound, and which the others' errors take as known."""
    _deviations_of: dict[str, Array] = field(default_factory=dict)
    _wholes: dict[str, Array | float] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"The posterior of {', '.join([*self.space.scalars, *self.space.blocks])}; see std(name) and sample(k)"

    def std(self, name: str) -> Array | float:
        """The standard error of an unknown; for a field, at each vertex.

        It is infinite if the data say nothing of it, and NaN if it is pressed against a bound.
        """
        if name not in self._wholes:
            self._wholes[name] = self.space.gathered(name, self.local_std(name))
        return self._wholes[name]

    def sample(self, number: int) -> dict[str, Array | float]:
        """Values of all unknowns that the data allow. Each `number` is another draw. Every rank calls it."""
        return {name: self.space.gathered(name, value) for name, value in self.local_sample(number).items()}

    def covariance(self, gradients: Array) -> Array:
        """Of linearised predictions, from a row for each: its gradient, as `space.pull_back` gives it."""
        moved = summed(self.space.comm, gradients @ self.deviations.T)
        covariance = moved @ moved.T
        if self.rest:
            rooted = self.rest.root(gradients)
            covariance += summed(self.space.comm, rooted @ rooted.T)
        return covariance

    def std_of_sum(self, weights: dict[str, float]) -> float:
        """Of Σ weight × scalar. The data may determine a sum whose terms they do not."""
        gradient = self.space.pull_back(self.point, {name: np.array([[weight]]) for name, weight in weights.items()})
        return math.inf if self.unseen(gradient[0]) else math.sqrt(self.covariance(gradient)[0, 0])

    def correlations(self) -> Array:
        """Of the scalars in their order, with NaN for those with no standard error. The summary has them by name."""
        covariance = self.covariance(self.space.axes(list(self.space.scalars)))
        known = np.isfinite([self.local_std(name)[0] for name in self.space.scalars])
        errors = np.where(known, np.sqrt(np.diag(covariance)), np.nan)
        return (covariance / np.outer(errors, errors)).clip(-1, 1)

    def undetermined(self) -> list[str]:
        """The scalars that are. A scalar's size is that of its value, or of its start if that is greater."""
        names, box, values = list(self.space.scalars), box_of(self.space.scalars), self.space.values(self.point)
        sizes = np.maximum(box.sizes(np.array([values[name][0] for name in names])), np.abs(box.start))
        return [name for name, size in zip(names, sizes, strict=True) if is_undetermined(self.std(name), size)]

    def local_std(self, name: str) -> Array:
        """For a field, at this rank's vertices."""
        if name not in self._deviations_of:
            if name in self.space.scalars:
                self._deviations_of[name] = np.array([math.nan if name in self.held else self.std_of_sum({name: 1.0})])
            elif name in self.space.blocks:
                self._deviations_of[name] = np.sqrt(self._variance(name))
            else:
                known = ", ".join([*self.space.scalars, *self.space.blocks])
                raise InputError(f"there is no unknown '{name}'; there are {known}")
        return self._deviations_of[name]

    def local_sample(self, number: int) -> dict[str, Array]:
        space, stream = self.space, self.stream.child("posterior")
        generator = stream.child("level").generator(number)
        point = self.point + generator.standard_normal(len(self.deviations)) @ self.deviations
        if self.rest:
            point = point + self.rest.root(space.white_noise(stream, number))
        return space.values(point.clip(space.box.low, space.box.high))

    def _variance(self, name: str) -> Array:
        space, layout, size = self.space, self.layout, len(self.point)

        def of(steps: Array) -> Array:
            return np.sum(space.push_forward(self.point, steps, name) ** 2, axis=0)

        variance = np.zeros(len(space.blocks[name].mean))
        if self.rest:
            total, first = space.comm.allreduce(size), space.comm.exscan(size) or 0
            exact, stream = total <= _EXACT_VARIABLES, self.stream.child("probes")
            for rows in blocks_of(layout.share(total if exact else _PROBES), 64):
                if exact:
                    probes = np.eye(len(rows), size, rows.start - first)
                else:
                    probes = np.array([space.white_noise(stream, row) for row in rows]) / math.sqrt(_PROBES)
                variance += of(self.rest.root(probes))
            variance = summed(layout.across, variance)
        return variance + of(self.deviations) if len(self.deviations) else variance
