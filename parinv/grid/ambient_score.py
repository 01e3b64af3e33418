"""The objective of ambient records: their innovations, their levels, and what inertias have in common."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from mpi4py import MPI
from scipy import sparse
from scipy.linalg import orth

from parinv.base.chain import Array
from parinv.base.parallel import stacked, summed, teams_of, together, transposed
from parinv.base.randomness import Stream
from parinv.dynamics.lags import Lags
from parinv.grid.fluctuations import Fluctuations, FluctuationsAt
from parinv.grid.levels import REFERENCE, Levels
from parinv.scores.innovations import Innovations

MOST_DIRECTIONS, _PROBES, _DRAWS = 300, 8, 16


@dataclass(frozen=True)
class Unknowns:
    """The parameters are scalars; then standard normal variables for the case; and last one for the reference angle."""

    fixed: Array
    """The inputs with each scalar at 0, and the case as it stands."""
    placing: sparse.csr_array
    """What the scalars add to them."""
    case: pd.DataFrame
    basis: sparse.csr_array
    """Orthonormal columns, in the logarithms of the case's values over their tolerances."""
    others: Array
    """Columns whose outer products add up to the covariance, by draws, of what that leaves out."""

    @property
    def scalars(self) -> int:
        return int(self.placing.shape[1])

    def shifts(self, parameters: Array) -> Array:
        """Of the case's values, in their tolerances."""
        return self.basis @ parameters[self.scalars : -1]

    def inputs(self, parameters: Array) -> tuple[Array, sparse.csr_array]:
        """And their slopes in the shifts."""
        inputs, places = self.fixed + self.placing @ parameters[: self.scalars], self.case["place"].to_numpy()
        tolerances = self.case["tolerance"].to_numpy()
        inputs[places] *= np.exp((tolerances * self.shifts(parameters)).clip(-10, 10))
        slopes = sparse.csr_array(
            (tolerances * inputs[places], (places, range(len(places)))), (len(inputs), len(places))
        )
        return inputs, slopes


class AmbientScore:
    """Every rank makes one, and calls each method."""

    def __init__(
        self,
        model: Fluctuations,
        unknowns: Unknowns,
        innovations: Innovations,
        levels: Levels,
        ties: Array,
        start: Array,
        weight: float,
    ) -> None:
        """Each row of `ties` is standard normal, times the logarithms of the scalars over their `start`."""
        self.model, self.unknowns, self.innovations, self.levels = model, unknowns, innovations, levels
        self.tied = np.flatnonzero(ties.any(axis=0))
        self.ties, self.centres, self.weight = ties[:, self.tied], start[self.tied], weight
        self.rule = self._rule_at(start)

    def resolved(self, parameters: Array) -> Self:
        """With frequencies that suit these parameters."""
        other = copy(self)
        other.rule = self._rule_at(parameters)
        return other

    def blurred(self, innovations: Innovations, lags: Array) -> Self:
        """Of series to which an independent noise was added."""
        other = copy(self)
        other.innovations, other.model = innovations, replace(self.model, floor=self.model.floor + lags)
        return other

    def at(self, parameters: Array) -> "AmbientAt":
        return AmbientAt(self, parameters)

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        at = self.at(parameters)
        return at.value, at.gradient()

    def value(self, parameters: Array) -> float:
        return self.at(parameters).value

    def narrowed(self, start: Array, stream: Stream) -> Self:
        """With `MOST_DIRECTIONS` for the case: the values that the records see best, and what they see of all the rest
        together. Gradients for other records that the case might give tell which those are."""
        at, own = self.at(start), slice(self.unknowns.scalars, -1)
        probes = np.array([at.from_lags(at.scored.chance_slope(stream.generator(n))) for n in range(_PROBES)])
        seen = np.vstack([probes / _PROBES**0.5, at.of_levels()[: MOST_DIRECTIONS // 2]])[:, own]
        best = np.argsort(-np.sum(seen**2, axis=0), kind="stable")[: MOST_DIRECTIONS - len(seen)]
        seen[:, best] = 0.0
        joint = orth(seen.T) * seen.any(axis=0)[:, None]
        basis = np.hstack([np.zeros((len(joint), len(best))), joint])
        basis[best, range(len(best))] = 1.0
        basis, other = sparse.csr_array(self.model.layout.world.bcast(basis)), copy(self)
        draws = stream.child("others").normal(range(_DRAWS), basis.shape[0]).T / _DRAWS**0.5
        other.unknowns = replace(self.unknowns, basis=basis, others=draws - basis @ (basis.T @ draws))
        return other

    def _rule_at(self, parameters: Array) -> Lags:
        inputs = self.model.split(self.unknowns.inputs(parameters)[0])
        return self.model.resolved(inputs, self.innovations.rows * self.model.filters.block)


class AmbientAt:
    def __init__(self, score: AmbientScore, parameters: Array) -> None:
        inputs, self._slopes = score.unknowns.inputs(parameters)
        self._jacobian = sparse.hstack([score.unknowns.placing, self._slopes @ score.unknowns.basis], format="csc")
        self._score, model = score, score.model
        self.fluctuations = FluctuationsAt(model, score.rule, model.split(inputs))
        with together(model.layout.world):
            self.scored = score.innovations.at(self.fluctuations.lags)
        self._levels = score.levels.at(self.fluctuations.grid, REFERENCE * parameters[-1])
        tied, self._ties = parameters[score.tied], np.zeros((len(score.ties), len(parameters)))
        self._ties[:, score.tied], self._pulls = score.ties / tied, score.ties @ np.log(tied / score.centres)
        self.value = score.weight * self.scored.value + self._levels.value + self._pulls @ self._pulls / 2

    def gradient(self) -> Array:
        [of_levels] = self.of_levels(self._levels.weights[None])
        return self._score.weight * self.from_lags(self.scored.slope) + of_levels + self._pulls @ self._ties

    def of_levels(self, mixing: Array | None = None) -> Array:
        """Their rows, or combinations of them, in the parameters."""
        mixing = np.eye(len(self._levels.weights)) if mixing is None else mixing
        rows = self.from_numbers(mixing @ self._levels.in_numbers)
        rows[:, -1] = REFERENCE * mixing @ self._levels.in_reference
        return rows

    def from_lags(self, cotangent: Array) -> Array:
        return np.append(self.fluctuations.pull_back(cotangent) @ self._jacobian, 0.0)

    def from_numbers(self, gradients: Array) -> Array:
        """From rows of gradients in the linear grid's numbers."""
        rows = self.fluctuations.grid.pull_back(gradients) @ self._jacobian[: gradients.shape[1]]
        return np.pad(rows, ((0, 0), (0, 1)))

    def left_out(self, gradients: Array) -> Array:
        """The covariance that the case has outside the basis, for rows of gradients in the linear grid's numbers."""
        rows = self.fluctuations.grid.pull_back(gradients) @ self._slopes[: gradients.shape[1]]
        within = rows @ self._score.unknowns.basis
        return rows @ rows.T - within @ within.T

    def information(self, pause: Callable[[], None]) -> tuple[Array, Array, float]:
        """Fisher's; what each of the `others` does to the gradient; and the mean square misfit that they leave."""
        score, layout, count = self._score, self._score.model.layout, self._jacobian.shape[1] + 1
        reference = np.zeros((self._jacobian.shape[0], 1))
        steps = sparse.hstack(
            [self._jacobian, reference, sparse.csc_array(self._slopes @ score.unknowns.others)], format="csc"
        )
        with teams_of(layout.across) as team:
            columns, found = self._informed(steps, team, pause)
        found = transposed(layout.across, found)
        order, rows = np.argsort(stacked(layout.across, columns)), np.vstack([self.of_levels(), self._ties])
        products = score.weight * summed(layout.across, found @ found.T)[np.ix_(order, order)]
        information, strays = products[:count, :count] + rows.T @ rows, products[count:, :count]
        absorbed = np.vdot(strays.T, np.linalg.solve(information + np.eye(count), strays.T))
        left = float(np.trace(products[count:, count:]) - absorbed)
        return information, strays, left / score.weight / score.innovations.entries

    def _informed(self, steps: sparse.csc_array, team: MPI.Intracomm, pause: Callable[[], None]) -> tuple[Array, Array]:
        """This rank's columns, and a row for each. The teams share the columns, and a team's ranks the frequencies."""
        across, fluctuations, count = self._score.model.layout.across, self.fluctuations.among(team), steps.shape[1]
        teams, number = across.size // team.size, across.rank // team.size
        columns = np.arange(number, count, teams)[team.rank :: team.size]
        found = np.empty((len(columns), self._score.innovations.entries))
        for turn, first in enumerate(range(0, count, across.size)):
            pause()
            taken = range(first + number, min(first + across.size, count), teams)
            changes = [fluctuations.push_forward(steps[:, [column]].toarray()[:, 0]) for column in taken]
            if team.rank < len(changes):
                found[turn] = self.scored.informed(changes[team.rank])
        return columns, found
