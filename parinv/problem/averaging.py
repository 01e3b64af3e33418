"""The posterior mean and covariance under the default score, with the statistics averaged over.

After a first fit it goes in rounds. Each linearises the models, estimates what that misses from a few draws, averages
over the statistics and the gains by `Evidence`, and fits the rest anew with those held. Two corrections take that fit
from the mode to the mean: the outputs' mean is that over the draws, and a *tilt* favours where the posterior is wider.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, pinvh

from parinv.base.chain import Array
from parinv.base.errors import SolveError, Stopped
from parinv.base.parallel import summed
from parinv.inference.optimiser import Fit, Variables, value_or_infinity
from parinv.inference.total import Summand
from parinv.inference.unknowns import Space
from parinv.problem.roles import Comparison, Likelihood, Solution
from parinv.problem.stages import Stages
from parinv.storage.results import Result
from parinv.uncertainty.evidence import GAIN_ERROR, Average, Evidence
from parinv.uncertainty.laplace import Laplace
from parinv.uncertainty.linearised import PAIRS, Correction, Linearised, Remainder, scaled_jacobian
from parinv.uncertainty.posterior import Posterior

_ROUNDS, _PROBES = 10, 8
_LOOSENESS = 100
"""The factor on the tolerance of a round's fit, whose variables are in standard errors."""


@dataclass(frozen=True)
class _State:
    space: Space
    point: Array
    terms: Sequence[Linearised]
    corrections: Sequence[Correction]
    others: Array
    """Rows for the curvature that the terms' Jacobians do not give."""
    gains: Array
    """The rows that are held."""
    average: Average | None = None

    def scaled_rows(self) -> Array:
        parts = zip(self.terms, self.corrections, strict=True)
        rows = [
            scaled_jacobian(term.jacobian, term.pooled(each.remainder, each.statistics, each.gain), each.remainder)
            for term, each in parts
        ]
        return np.vstack([*rows, self.others, self.gains / GAIN_ERROR])


class Averaging:
    """Comparisons that are no `Likelihood` take part by their objectives. Every rank makes one."""

    def __init__(self, stages: Stages, comparisons: Sequence[Comparison]) -> None:
        self._stages, self._run, self._formulation = stages, stages.run, stages.formulation
        self._comparisons, self._remarks, self._comm = comparisons, Result(), stages.formulation.space.comm
        self._own = [each for each in comparisons if isinstance(each, Likelihood) and each.likelihood() is each]
        self._priors = {name: priors for each in self._own for name, priors in each.priors.items()}
        self._names, self._is_mean = self._formulation.statistics, stages.settings.average_level

    def solution(self, start: Array) -> Solution:
        """What is done before a stop or a failed solve is kept."""
        (fit, state), posterior = self._first_fit(start), None
        best = state.space.values(fit.point)
        try:
            self._run.pause()
            if fit.status in ("converged", "stalled"):
                for state in self._rounds(state, fit):
                    pass
                posterior = self._posterior(state) if self._stages.settings.enabled else None
        except Stopped:
            pass
        except SolveError as error:
            self._remarks.note("fit.no_errors", cause=f"beside the estimate {error}")
        comparisons = [each.given(state.space, state.point, best) for each in self._corrected(state)]
        return Solution(fit, state.space.values(state.point), posterior, comparisons, self._remarks)

    def statistics(self, start: Array) -> tuple[Space, Array, Array]:
        """The space of their priors, a start that has their mean, and rows for the covariance that they cause."""
        fit, state = self._first_fit(start)
        self._run.pause()
        *_, state = self._rounds(state, fit)
        statistics = state.point - self._stages.free(state.point)
        return state.space, self._stages.free(start) + statistics, self._deviations(state)[: len(self._names)]

    def _first_fit(self, start: Array) -> tuple[Fit, _State]:
        """The best fit under the stated priors, with a first estimate of the noise and the forcing."""
        space, none = self._formulation.space, np.empty((0, len(start)))
        with self._run.progress.task("linearising at the start"):
            terms, remainders = zip(*(each.first(space) for each in self._own), strict=True)
            remainders = tuple(each._replace(bias=0 * each.bias) for each in remainders)
            if self._names:
                average = self._evidence(space, space.box.start, terms, remainders, 0.0).average()
                start = self._with_statistics(start, average)
        statistics = space.values(start)
        state = _State(space, start, terms, [Correction(each, statistics) for each in remainders], none, none)
        fit = self._stages.fit(space, self._corrected(state), start)
        return fit, replace(state, point=fit.point)

    def _rounds(self, state: _State, fit: Fit) -> Iterator[_State]:
        iterations = self._remarks.summary["level_iterations"] = []
        with self._run.progress.task("averaging over the posterior"):
            yield (state := self._linearised(state))
            for number in range(1, _ROUNDS + 1):
                moved, refit = self._round(state, f"round {number}")
                later = self._linearised(moved)
                iterations += [refit.iterations] if refit else []
                is_settled = self._run.layout.world.bcast(self._is_settled(state, later))
                yield (state := later)
                if is_settled:
                    return
        self._remarks.note("fit.unsettled", rounds=_ROUNDS)

    def _linearised(self, state: _State) -> _State:
        """Anew, at its point."""
        terms = [each.linearised(state.space, state.point) for each in self._own]
        corrections = []
        for term, before, each in zip(terms, state.terms, state.corrections, strict=True):
            growth = before.forcing_size(each.statistics, each.gain) ** 2
            corrections.append(
                each._replace(remainder=each.remainder._replace(own=growth * each.remainder.own), gain=0.0)
            )
        return replace(state, terms=terms, corrections=corrections)

    def _round(self, state: _State, name: str) -> tuple[_State, Fit | None]:
        space, point, terms, stages = state.space, state.point, state.terms, self._stages
        others = self._other_rows(state, name)
        laplace = Laplace.of_rows(replace(state, others=others, gains=others[:0]).scaled_rows(), self._comm)
        stream = self._run.stream.child("remainder")
        steps = stages.free(laplace.root(np.array([space.white_noise(stream, number) for number in range(PAIRS)])))
        remainders = [self._remainder(term, steps, f"{name}, draws {n + 1}") for n, term in enumerate(terms)]
        tilt = 0 * point
        if self._is_mean:
            tilt = stages.remembered(f"{name}, tilt", lambda: self._tilt(state, remainders))
        self._run.progress.update(f"{stages.named(name)}: averaging over the statistics")
        average = self._evidence(space, point, terms, remainders, self._shifts(state, remainders, tilt)).average()

        moved = self._with_statistics(point, average)
        sizes = space.values(moved) | {
            name: np.array([size]) for name, size in zip(self._names, average.sizes, strict=True) if name in self._sizes
        }
        later = space.with_priors({name: priors.at(sizes) for name, priors in self._priors.items()})
        all_gains = iter(average.gains * self._is_mean)
        gains = [next(all_gains) if len(term.gains) else 0.0 for term in terms]
        corrections = [
            Correction(each, sizes, gain, None, widening)
            for each, gain, widening in zip(remainders, gains, average.widenings, strict=True)
        ]
        held = np.vstack([term.gains for term in terms]) if self._is_mean else others[:0]
        state = _State(space, point, terms, corrections, others, held, average)
        if not (self._is_mean or self._names):
            return state, None
        rows, others, held, [tilt] = (
            space.carried_gradients(each, later) for each in (state.scaled_rows(), others, held, tilt[None])
        )
        if self._is_mean:
            corrections = [
                each._replace(errors=self._errors(term, each, space, later))
                for term, each in zip(terms, corrections, strict=True)
            ]
        state = _State(later, space.carried(moved, later), terms, corrections, others, held, average)
        refit = self._refit(state, rows, tilt, name)
        self._run.pause()
        return replace(state, point=refit.point), refit

    @property
    def _sizes(self) -> set[str]:
        """The statistics that error bars grow with, and so are taken at their root mean square."""
        return {name for each in self._own for name in each.sizes}

    def _other_rows(self, state: _State, name: str) -> Array:
        values = state.space.values(state.point)
        summands = [Summand(each.names, each.expected(values)) for each in self._comparisons if each not in self._own]
        for comparison, term, each in zip(self._own, state.terms, state.corrections, strict=True):
            if spread := term.spread(each.remainder):
                summands.append(Summand(comparison.names, spread))
        if not summands:
            return state.others
        return self._stages.curvature(f"{name}, directions", state.space, state.point, summands, self._remarks).rows

    def _remainder(self, term: Linearised, steps: Array, name: str) -> Remainder:
        remainder = Remainder(**self._run.remember(self._stages.named(name), lambda: term.remainder(steps)._asdict()))
        return remainder._replace(bias=self._is_mean * remainder.bias)

    def _tilt(self, state: _State, remainders: Sequence[Remainder]) -> Array:
        """The gradient of ½ log det (the readings' covariance) through the Jacobians, by random probes of the trace."""
        pooled = [
            term.pooled(each, c.statistics)
            for term, each, c in zip(state.terms, remainders, state.corrections, strict=True)
        ]
        rows = np.vstack([term.jacobian[each.seen] for term, each in zip(state.terms, pooled, strict=True)])
        noises = [
            each.covariance + rest.shared[np.ix_(each.seen, each.seen)]
            for each, rest in zip(pooled, remainders, strict=True)
        ]
        narrowed = Laplace.of_rows(state.others, self._comm).root(rows)
        variances, axes = np.linalg.eigh(summed(self._comm, narrowed @ narrowed.T) + block_diag(*noises))
        signs = np.sign(self._run.stream.child("tilt").normal(range(_PROBES), len(rows)))
        probes = self._run.layout.world.bcast(signs @ (axes / np.sqrt(variances)) @ axes.T)
        steps = Laplace.of_rows(state.others, self._comm).root(probes @ narrowed)
        tilt, ends = 0 * state.point, np.cumsum([len(each.seen) for each in pooled])
        for term, remainder, each, own in zip(state.terms, remainders, pooled, np.split(probes, ends, axis=1), strict=False):
            weights = np.zeros((_PROBES, len(term.jacobian)))
            weights[:, each.seen] = own
            tilt += term.bending(remainder, weights, steps)
        return self._stages.free(tilt)

    def _shifts(self, state: _State, remainders: Sequence[Remainder], tilt: Array) -> Array:
        """How far the tilt moves the gains, before the size of the forcing's effect has its say."""
        corrections = [each._replace(remainder=rest) for each, rest in zip(state.corrections, remainders, strict=True)]
        rows = replace(state, corrections=corrections, others=state.others[:0], gains=state.gains[:0]).scaled_rows()
        root = Laplace.of_rows(rows, self._comm).root
        return -summed(self._comm, np.vstack([term.gains for term in state.terms]) @ root(root(tilt)))

    def _evidence(
        self, space: Space, point: Array, terms: Sequence[Linearised], remainders: Sequence[Remainder], shifts: Array | float
    ) -> Evidence:
        return Evidence(
            space, point, self._names, self._priors, [*zip(terms, remainders, strict=True)], shifts, self._run
        )

    def _with_statistics(self, point: Array, average: Average) -> Array:
        return self._stages.free(point) + average.variables @ self._stages.held

    def _errors(self, term: Linearised, correction: Correction, space: Space, later: Space) -> Array:
        rows = space.carried_gradients(term.jacobian, later)
        prior = summed(self._comm, rows @ rows.T) + correction.remainder.shared
        seen, _, noise, _ = term.pooled(correction.remainder, correction.statistics, correction.gain)
        covariance = prior - prior[:, seen] @ np.linalg.solve(prior[np.ix_(seen, seen)] + noise, prior[seen])
        variances, axes = np.linalg.eigh(covariance)
        kept = variances > 1e-9 * variances[-1].clip(0)
        return self._run.layout.world.bcast((axes[:, kept] * np.sqrt(variances[kept])).T)

    def _refit(self, state: _State, rows: Array, tilt: Array, name: str) -> Fit:
        """In the posterior's own metric it takes a few iterations. Scalars with bounds keep theirs."""
        space, origin, comm, box = state.space, state.point, self._comm, state.space.box
        total = self._stages.total(space, self._corrected(state))
        is_bounded = np.isfinite(box.low) | np.isfinite(box.high)
        root = Laplace.of_rows(rows * ~is_bounded, comm).holding(self._stages.held).root
        targets = state.average.gains[: len(state.gains)] if state.average else np.empty(0)

        def function(scaled: Array) -> tuple[float, Array]:
            step = root(scaled)
            value, gradient = total(origin + step)
            misses = (summed(comm, state.gains @ step) - targets) / GAIN_ERROR
            value += comm.allreduce(float(tilt @ step)) + 0.5 * misses @ misses
            return value, root(gradient + tilt + misses @ state.gains / GAIN_ERROR)

        # Gauss and Newton's step, unless it leads to somewhere worse than only holding the gains does
        holding = np.linalg.pinv(summed(comm, root(state.gains) @ root(state.gains).T)) @ targets @ root(state.gains)
        starts = [holding, 0 * origin]
        start = next(each for each in starts if np.isfinite(value_or_infinity(lambda at: function(at)[0], each)))
        variables = Variables.within(
            replace(box, low=box.low - origin, high=box.high - origin), start, comm, space.keys is not None
        )
        fit = self._stages.minimise(function, variables, name, _LOOSENESS)
        return replace(fit, point=(origin + root(fit.point)).clip(box.low, box.high))

    def _is_settled(self, before: _State, after: _State) -> bool:
        """Whether the round's linearisations held over its step, and its statistics moved by under their errors."""
        assert after.average
        step = after.space.carried(after.point, before.space) - before.point
        moves = summed(self._comm, self._stages.held @ step)
        parts = zip(before.terms, after.terms, after.corrections, strict=True)
        departure = sum(term.departure(later, step, each.remainder) for term, later, each in parts)
        errors = np.linalg.norm(after.average.root, axis=0)[: len(moves)]
        import os

        if os.environ.get("DBG"):
            print(
                "  departure %.2f" % departure,
                "moves",
                moves.round(2),
                "err",
                errors.round(2),
                "gain",
                after.average.gains.round(2),
                "others",
                np.sum(after.others**2, axis=1).round(2)[::-1][:12],
            )
        return bool(departure < 1 and (np.abs(moves) < errors).all())

    def _corrected(self, state: _State) -> list[Comparison]:
        parts = zip(self._own, state.terms, state.corrections, strict=True)
        corrected = {id(comparison): comparison.corrected(term, each) for comparison, term, each in parts}
        return [corrected.get(id(each), each) for each in self._comparisons]

    def _deviations(self, state: _State) -> Array:
        """Each of the average's rows, with the least change of the other unknowns that gives its responses."""
        assert state.average
        average, gains = state.average, [term.gains for term in state.terms] if not len(state.gains) else [state.gains]
        rows = np.vstack([*(term.jacobian for term in state.terms), *gains])
        gram = summed(self._comm, rows @ rows.T)
        scales = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        mixing = average.responses * scales @ pinvh(scales * gram * scales[:, None], rtol=1e-6) * scales
        return self._run.layout.world.bcast(mixing) @ rows + average.root[:, : len(self._names)] @ self._stages.held

    def _posterior(self, state: _State) -> Posterior:
        assert state.average
        rest = Laplace.of_rows(state.scaled_rows(), self._comm)
        self._remarks.arrays["field_curvatures"] = rest.curvatures[::-1][len(state.gains) :]
        if len(self._own) == len(self._comparisons):
            self._remarks.summary["log_evidence"] = state.average.log_evidence
        deviations = self._deviations(state)[: len(self._names) + len(state.gains)]
        run, rest = self._run, rest.holding(self._stages.held)
        return Posterior(state.space, run.layout, run.stream, state.point, deviations, rest)
