"""The objective of a whole problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import Layout
from parinv.base.timing import Timings
from parinv.inference.unknowns import Space, Values


class Differentiable(Protocol):
    def __call__(self, parameters: Array) -> tuple[float, Array]:
        """The value and the gradient, alike in all groups."""

    def value(self, parameters: Array) -> float: ...


class Summand(NamedTuple):
    names: Sequence[str]
    """The unknowns whose values, end to end, are the objective's parameters."""
    objective: Differentiable


def parameters_of(names: Sequence[str], values: Values) -> Array:
    return np.concatenate([np.empty(0), *(values[name] for name in names)])


def by_name(names: Sequence[str], values: Values, rows: Array) -> dict[str, Array]:
    """The reverse of that, for rows of gradients. Those of a name that occurs twice add up."""
    ends = np.cumsum([len(values[name]) for name in names], dtype=int)
    parts: dict[str, Array] = {}
    for name, part in zip(names, np.split(rows, ends, axis=-1), strict=False):
        parts[name] = parts.get(name, 0.0) + part
    return parts


@dataclass(frozen=True)
class Total:
    """The terms' scores plus the priors' cost, as a function of a point of the `space`. Every rank calls it."""

    space: Space
    summands: Sequence[Summand]
    layout: Layout
    timings: Timings

    def __call__(self, point: Array) -> tuple[float, Array]:
        (value, gradient), (cost, slope) = self.score_alone(point), self.space.cost(point)
        return self.layout.across.bcast(value + cost), gradient + slope

    def score_alone(self, point: Array) -> tuple[float, Array]:
        """Without the priors' cost, whose curvature would hide a wrong gradient from a Taylor test."""
        with self.timings.phase("prior"):
            values = self.space.values(point)
        total, gradients = 0.0, {name: np.zeros((1, len(value))) for name, value in values.items()}
        for names, objective in self.summands:
            value, gradient = objective(parameters_of(names, values))
            total += value
            for name, part in by_name(names, values, gradient).items():
                gradients[name] += part
        with self.timings.phase("prior"):
            [gradient] = self.space.pull_back(point, gradients)
        self.layout.across.Bcast(gradient)  # other processors round otherwise
        return total, gradient

    def value(self, point: Array) -> float:
        values = self.space.values(point)
        scores = sum(objective.value(parameters_of(names, values)) for names, objective in self.summands)
        return self.layout.across.bcast(scores + self.space.cost(point)[0])
