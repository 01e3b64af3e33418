"""A posterior near one point: the linearised terms, and what else narrows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar, cast

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.base.randomness import Stream
from parinv.inference.unknowns import Space
from parinv.scores.dawid_sebastiani import PooledBatches
from parinv.scores.marginals import cholesky, solved
from parinv.uncertainty.laplace import Laplace
from parinv.uncertainty.linearised import GAIN_ERROR, Adjustment, Linearisation, LinearTerm, Remainder

T = TypeVar("T", bound=LinearTerm)
PAIRS, _PROBES = 8, 8
"""Of opposite draws, for the remainder; and for the trace in the tilt."""
_FARTHEST = 1.5
"""Standard deviations. A correction of second order that is larger than this has broken down."""


@dataclass(frozen=True)
class Approximation(Generic[T]):
    """All rows are in the variables of its `space`. Every rank calls each method."""

    space: Space
    point: Array
    terms: Sequence[T]
    """Each in the space that it was made in."""
    adjustments: Sequence[Adjustment]
    others: Array
    """Rows for the curvature that the terms' Jacobians do not give."""
    read: Array
    """The values that they are as if read to have, with a noise of 1, as a step from the point."""
    held: Array
    """The gradients of the gains, if these are held."""
    tilt: Array
    """The gradient of what the linearisations leave out of the posterior's volume."""

    @classmethod
    def at(cls, space: Space, point: Array, terms: Sequence[T], adjustments: Sequence[Adjustment]) -> Self:
        return cls(
            space,
            point,
            terms,
            adjustments,
            np.empty((0, len(point))),
            np.empty(0),
            np.empty((0, len(point))),
            0 * point,
        )

    @property
    def jacobians(self) -> list[Array]:
        return [term.space.carried_gradients(term.jacobian, self.space) for term in self.terms]

    @property
    def gains(self) -> Array:
        return np.vstack([self.held[:0], *(e.space.carried_gradients(e.gains, self.space) for e in self.terms)])

    def rows(self) -> Array:
        """Their outer products add up to the data's curvature."""
        return np.vstack([self._rows_of_means(), self.others, self.held / GAIN_ERROR])

    def condensed(self) -> "Approximation[LinearTerm]":
        """The same posterior, from terms with as few outputs as tell it."""
        parts = zip(self.terms, self.adjustments, strict=True)
        found = [(each, *term.condensed(each.remainder, each.statistics)) for term, each in parts]
        adjustments = [each._replace(remainder=remainder) for each, _, remainder in found]
        return replace(cast(Approximation, self), terms=[term for _, term, _ in found], adjustments=adjustments)

    def carried(self, space: Space) -> Self:
        """Under other priors."""
        others, [tilt] = (self.space.carried_gradients(rows, space) for rows in (self.others, self.tilt[None]))
        point = self.space.carried(self.point, space)
        return replace(self, space=space, point=point, others=others, held=others[:0], tilt=tilt)

    def moved(
        self: "Approximation[Linearisation]", point: Array, terms: Sequence[Linearisation], share: float = 1.0
    ) -> "Approximation[Linearisation]":
        """To a fitted point, and the terms there, at which this `share` of the adjustments' gains has come about."""
        adjustments = []
        for term, each in zip(self.terms, self.adjustments, strict=True):
            growth = term.forcing_size(each.statistics, [share * gain for gain in each.gains]) ** 2
            remainder = each.remainder._replace(own=growth * each.remainder.own)
            adjustments.append(each._replace(remainder=remainder, gains=()))
        for term, each in zip(terms, adjustments, strict=True):
            term.fitted(each)
        return replace(self, point=point, terms=terms, adjustments=adjustments)

    def holding_gains(self) -> Self:
        """With the adjustments told how uncertain each term's mean then is, given its own readings."""
        adjustments = []
        for jacobian, (seen, _, noise, _), each in zip(self.jacobians, self._pooled(), self.adjustments, strict=True):
            prior = self._gram(jacobian) + each.remainder.shared
            left = prior - prior[:, seen] @ solved(prior[np.ix_(seen, seen)] + noise, prior[seen])
            variances, axes = np.linalg.eigh(left)
            kept = variances > 1e-9 * max(variances[-1], 0.0)
            adjustments.append(each._replace(errors=(axes[:, kept] * np.sqrt(variances[kept])).T))
        return replace(self, adjustments=adjustments, held=self.gains)

    def draws(self, stream: Stream) -> Array:
        """Steps that keep the gains. They ignore the remainders, which are to be found from them."""
        exact = [each._replace(remainder=Remainder.none(len(each.remainder.bias))) for each in self.adjustments]
        laplace = Laplace.of_rows(replace(self, adjustments=exact, held=self.gains).rows(), self.space.comm)
        return laplace.root(np.array([self.space.white_noise(stream.child("remainder"), n) for n in range(PAIRS)]))

    def tilts(self: "Approximation[Linearisation]", stream: Stream) -> tuple[Array, list[Array]]:
        """The tilt anew, and that in each term's boundary values, by random probes of a trace."""
        pooled, jacobians, narrowed = self._pooled(), self.jacobians, Laplace.of_rows(self.others, self.space.comm).root
        rows = narrowed(np.vstack([jacobian[each.seen] for jacobian, each in zip(jacobians, pooled, strict=True)]))
        variances, axes = np.linalg.eigh(self._gram(rows) + block_diag(*self._noises()))
        signs = np.sign(stream.child("tilt").normal(range(_PROBES), len(rows)))
        probes = signs @ (axes / np.sqrt(variances)) @ axes.T
        found, steps = [], narrowed(probes @ rows)
        parts = np.split(probes, np.cumsum([len(each.seen) for each in pooled]), axis=1)
        for term, adjustment, each, own in zip(self.terms, self.adjustments, pooled, parts, strict=False):
            weights = np.zeros((_PROBES, len(term.moments.mean)))
            weights[:, each.seen] = own
            found.append(term.bending(adjustment.remainder, weights, steps))
        return np.sum([tilt for tilt, _ in found], axis=0), [boundaries for _, boundaries in found]

    def shifts(self) -> Array:
        """How far the tilt moves the gains, before the size of the forcing's effect has its say."""
        root, comm = Laplace.of_rows(self._rows_of_means(), self.space.comm).root, self.space.comm
        rooted = root(self.gains)
        reach = _FARTHEST * np.sqrt(self._gram(rooted).diagonal())
        return -summed(comm, rooted @ root(self.tilt)).clip(-reach, reach)

    def departure(self: "Approximation[Linearisation]", point: Array) -> float:
        """The square of how far off the linearisations are at a point, in deviations of the readings."""
        total, values = 0.0, self.space.values(point)
        for term, each, noise in zip(self.terms, self._pooled(), self._noises(), strict=True):
            misfit = term.departure(values, self.space.carried(point, term.space) - term.point)[each.seen]
            total += float(misfit @ solved(noise, misfit))
        return total

    def with_others(self, others: Array) -> Self:
        """The point is a fit, so their pull there balances the rest."""
        if not len(others):
            return replace(self, others=others, read=np.empty(0))
        parts = zip(self.jacobians, self._pooled(), self._noises(), strict=True)
        pull = sum(solved(noise, each.misfit) @ rows[each.seen] for rows, each, noise in parts)
        rows, rest = np.vstack([others, self.gains]), self.point * self.space.has_prior + self.tilt - pull
        read = _pseudo_inverse(self._gram(rows)) @ summed(self.space.comm, rows @ rest)
        return replace(self, others=others, read=read[: len(others)])

    def least_steps(self, changes: Array) -> Array:
        """The shortest that make each row of changes: in the `others`, the terms' means, and their gains."""
        rows = self._functions()
        return changes @ _pseudo_inverse(self._gram(rows)) @ rows

    def changes(self, steps: Array) -> Array:
        """The reverse of that."""
        return summed(self.space.comm, steps @ self._functions().T)

    def _functions(self) -> Array:
        return np.vstack([self.others, *self.jacobians, self.held if len(self.held) else self.gains])

    def _gram(self, rows: Array) -> Array:
        return summed(self.space.comm, rows @ rows.T)

    def _pooled(self) -> list[PooledBatches]:
        parts = zip(self.terms, self.adjustments, strict=True)
        return [term.pooled(each.remainder, each.statistics, each.gains) for term, each in parts]

    def _noises(self) -> list[Array]:
        """The covariance of each term's pooled readings about its linearised mean."""
        parts = zip(self._pooled(), self.adjustments, strict=True)
        return [noise + each.remainder.shared[np.ix_(seen, seen)] for (seen, _, noise, _), each in parts]

    def _rows_of_means(self) -> Array:
        few = self.condensed()
        parts = zip(few.jacobians, few._pooled(), few._noises(), strict=True)
        whitened = (solve_triangular(cholesky(noise), rows[each.seen], lower=True) for rows, each, noise in parts)
        return np.vstack([self.held[:0], *whitened])


def _pseudo_inverse(gram: Array) -> Array:
    scales = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    return scales * np.linalg.pinv(scales * gram * scales[:, None], rtol=1e-6, hermitian=True) * scales[:, None]
