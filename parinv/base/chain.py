"""The roles in the chain that every problem is made of.

    parameters -> model -> ensemble (scenarios x outputs) -> sensor noise -> features -> score  (+ prior)

Every link works on blocks of scenarios, and gives its value and its pullback. A *cotangent* is the derivative of the
score with respect to a link's output, and has that output's shape.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Function = Callable[[Array], tuple[float, Array]]
"""It gives its value and its gradient."""
Pullback = Callable[[Array], Array]


@runtime_checkable
class Simulation(Protocol):
    """A model at fixed parameters. It keeps what the pullback needs, or recomputes it if that takes too much room."""

    def forward(self, scenarios: range) -> Array:
        """The outputs of these scenarios, scenario first. Raises `SolveError` if one of them has no solution."""

    def pull_back(self, scenarios: range, cotangent: Array) -> None:
        """Add to the gradient the part that passes through a block given to `forward` before."""

    def gradient(self) -> Array:
        """This group's share of the gradient. Every group calls it once, after its last block."""


class Moments(NamedTuple):
    """An ensemble's mean and unbiased covariance, or the cotangents of these."""

    mean: Array
    covariance: Array


@runtime_checkable
class MomentSimulation(Protocol):
    """A simulation that knows its ensemble's moments without forming the ensemble."""

    def moments(self, count: int) -> Moments:
        """The moments of the first `count` scenarios. Every group calls it."""

    def pull_back_moments(self, count: int, cotangent: Moments) -> None: ...

    def gradient(self) -> Array: ...


@runtime_checkable
class MomentScore(Protocol):
    """A score that needs only the ensemble's moments."""

    def of_moments(self, moments: Moments) -> tuple[float, Moments]: ...

    def each_of_moments(self, observed: Array, moments: Moments) -> Array: ...


@runtime_checkable
class Model(Protocol):
    """Maps parameters to an ensemble. Scenario k is the same draw on every layout."""

    @property
    def block_size(self) -> int:
        """How many scenarios it likes to be given at a time."""

    def at(self, parameters: Array) -> Simulation:
        """Do the work that all scenarios share. Every group calls it, with the same parameters.

        The simulation keeps to these parameters, whatever the model is asked afterwards.
        """


class MomentModel(Protocol):
    """One that may have no members at all, and so suits only a `MomentScore`."""

    def at(self, parameters: Array) -> MomentSimulation: ...


class Feature(Protocol):
    """A differentiable map applied alike to the ensemble and to the data. It may turn one row into several."""

    def __call__(self, block: Array) -> tuple[Array, Pullback]: ...
