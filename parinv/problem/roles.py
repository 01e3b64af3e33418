"""What a kind of model gives the engine.

    Physics ─ on ranks ─▶ Simulator ─ with readings ─▶ Comparison ─ fitted by a Method ─▶ Solution

Every rank makes each of these, and calls each of their methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.randomness import Stream
from parinv.inference.optimiser import Fit
from parinv.inference.run import Run
from parinv.inference.total import Differentiable
from parinv.inference.unknowns import Block, Scalar, Space, Values
from parinv.problem.definition import Problem, Term
from parinv.storage.results import Result
from parinv.uncertainty.linearised import Adjustment, Linearisation, LinearTerm, Priors, Remainder
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import Trial

if TYPE_CHECKING:
    from parinv.problem.formulation import Formulation

Against = Literal["held out", "truth", "fitted"]


class Physics(Protocol):
    """A model as its user states it. It holds no communicator, and has solved nothing."""

    def groups(self, term: Term, world: MPI.Intracomm, memory: float | None) -> int:
        """How many scenario groups suit it best."""

    def simulator(self, term: Term, problem: Problem, run: Run, stream: Stream) -> "Simulator":
        """All of the term's draws come from `stream`."""


@runtime_checkable
class OnMesh(Protocol):
    """A simulator that can tell what it would take on other ranks."""

    def groups_on(self, ranks: int, available: float) -> int: ...

    def seconds_on(self, groups: int, mesh_ranks: int) -> float:
        """Of an evaluation, up to a factor."""

    def bytes_on(self, groups: int, mesh_ranks: int) -> float: ...


class Simulator(Protocol):
    """A term's model, made ready on the ranks and checked against the term's data."""

    @property
    def names(self) -> Sequence[str]:
        """The unknowns that the term depends on."""

    @property
    def guesses(self) -> Mapping[str, Scalar]:
        """Those of them that stand for the user's guesses, and so are not among the problem's."""

    def accepted(self, data: Any) -> Any:
        """The user's data, or none, as this kind keeps them. Bad data are refused here, before any fit."""

    def has_readings(self, data: Any) -> bool: ...

    def made(self, fresh: bool = False) -> Any:
        """Readings of the truth, where and when the term's data are. `fresh` ones are other draws, to verify on."""

    def simulate(self, result: Result) -> None:
        """Add made readings to the result, as a file would hold them."""

    def examine(self, result: Result) -> None:
        """Add what `check` tells of the model."""

    def compared(self, data: Any) -> "Comparison": ...


class Comparison(ABC):
    """A simulator beside readings: one summand of the objective. What only some kinds can do has a default."""

    names: Sequence[str]
    """The unknowns whose values, end to end, are the objective's parameters."""
    objective: Differentiable
    """On the scale of a negative log-likelihood, where the score allows."""
    blocks: Mapping[str, Block] = {}
    """The priors of the unknowns whose shape the model decides."""
    points: Mapping[str, Array] = {}
    """Where the entries of each field are."""
    statistics: Collection[str] = ()
    """The scalars that are sizes or lengths of something random."""
    method: "Method | None" = None
    """One that suits it better than the general one. It is used if all terms have it."""
    needs_weight = False
    further_bytes = 0.0
    """What a fit holds on each rank beyond what an evaluation does."""

    @abstractmethod
    def describe(self, result: Result) -> None:
        """Add the sizes of what is scored, and the choices that were made for the user."""

    @abstractmethod
    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        """Add the estimate, as this kind shows it. It must be quick, since a run that is stopped does it too."""

    @abstractmethod
    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Any) -> None:
        """Add the fitted model's predictions, beside the readings."""

    @abstractmethod
    def trial(self, values: Values, posterior: Posterior | None, data: Any, against: Against) -> Trial | None:
        """Fresh members beside the readings in `data`, if they can be judged. Only the first rank's counts."""

    @abstractmethod
    def forecaster(self, data: Any, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        """A row for each place or time of `data`, and the outputs there for some parameters and a scenario's number."""

    def weighed(self, space: Space, point: Array, stage: str) -> Self:
        """If it `needs_weight`: with the one that puts its score on the scale of a log-likelihood near `point`."""
        return self

    def expected(self, values: Values) -> Differentiable:
        """The objective averaged over the data that these values might give: its Hessian is the Fisher information."""
        return self.objective

    def likelihood(self) -> "Linearisable | None":
        """The same readings under the default score, if its model can be linearised. Statistics are found by that."""
        return None

    def given(self, space: Space, point: Array, best_fit: Values | None = None) -> Self:
        """With this point as the estimate, and so with its statistics. If it is a mean, the `best_fit` is another."""
        return self


class Linearisable(Comparison):
    """One whose score is a Gaussian density, so that its posterior mean can be worked out."""

    priors: Mapping[str, Priors]
    noise: str | None
    """The statistic that is the size of its noise."""

    @abstractmethod
    def first(self, space: Space) -> tuple[Linearisation, Remainder]:
        """Where the fit starts."""

    @abstractmethod
    def linearised(self, space: Space, point: Array) -> Linearisation: ...

    @abstractmethod
    def adjusted(self, near: Linearisation, adjustment: Adjustment) -> Self:
        """With an objective, and predictions, that allow for it."""


class Informative(Comparison):
    """One whose curvature takes no differences of gradients, so that each fit can be made in the posterior's metric."""

    priors: Mapping[str, Priors]
    efficiency = 1.0
    """The share of the `curvature` that its own score has."""
    is_final = True
    """Otherwise it is an easier one, on the way to that which `renewed` gives in the end."""
    looseness = 100.0
    """The factor on the optimiser's tolerance, in a fit whose variables are in standard errors. It is more than 1."""

    def renewed(self, values: Values, stage: str) -> Self:
        """Under the default score, and with whatever it holds fixed in a fit found at these values."""
        return self

    def by_rule(self, values: Values) -> Self:
        """Under the score that was asked for, near a fit by the default one."""
        return self

    def linear(self, space: Space, point: Array) -> LinearTerm | None:
        """If its statistics are those of a noise about its mean."""
        return None

    def curvature(self, space: Space, point: Array) -> Array:
        """Or else, rows whose outer products add up to its Fisher information."""
        return np.empty((0, len(point)))

    def rivals(self, space: Space, point: Array) -> Sequence[Array]:
        """Points from which a fit might reach a better minimum than this one."""
        return ()

    def strays(self, space: Space, point: Array) -> Array:
        """After that: rows whose outer products add up to the covariance that unfitted unknowns give its gradient."""
        return np.empty((0, len(point)))


@dataclass(frozen=True)
class Solution:
    """What a method finds."""

    fit: Fit
    values: Values
    posterior: Posterior | None
    comparisons: Sequence[Comparison]
    """As they were in the end, with their weights found and their steps refined."""
    remarks: Result = field(default_factory=Result)
    """What the method adds to the result."""


Method = Callable[["Formulation"], Solution]
