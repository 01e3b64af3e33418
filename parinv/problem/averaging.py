"""The posterior mean and covariance under the default score, with the statistics averaged over.

After a first fit it goes in rounds. Each linearises the models, estimates what that misses from a few draws, averages
over the statistics and the gains by `Evidence`, and fits the rest anew with those held. Two corrections take that fit
from the mode to the mean: the outputs' mean is that over the draws, and a *tilt* favours where the posterior is wider.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError, Stopped
from parinv.base.parallel import summed
from parinv.inference.optimiser import Fit, Variables
from parinv.inference.total import Summand
from parinv.inference.unknowns import Space
from parinv.problem.roles import Comparison, Linearisable, Solution
from parinv.problem.stages import Workings
from parinv.storage.results import Result
from parinv.uncertainty.approximation import Approximation
from parinv.uncertainty.evidence import Average, Evidence
from parinv.uncertainty.laplace import Laplace
from parinv.uncertainty.linearised import GAIN_ERROR, Adjustment, Linearisation, Priors, Remainder
from parinv.uncertainty.posterior import Posterior

_ROUNDS, _FULL_ROUNDS = 8, 2
"""Later rounds go only part of the way, so that they cannot swing to and fro."""
_SHARES = 0.5 ** np.arange(6)
_ODDS = 3.0
"""In the logarithm of the evidence. The usual prior is twenty times as likely as a smooth one."""
_LOOSENESS = 50
"""The factor on the tolerance of a round's fit, whose variables are in standard errors."""


class Averaging:
    """Comparisons that are no `Linearisable` take part by their objectives. Every rank makes one."""

    def __init__(self, stages: Workings, comparisons: Sequence[Comparison], start: Array) -> None:
        """It makes the first fit: the best under the stated priors, with a first estimate of the noise."""
        self._stages, self._run, self._comparisons, self._start = stages, stages.run, comparisons, start
        self._own = [each for each in comparisons if isinstance(each, Linearisable) and each.likelihood() is each]
        self._priors = {name: priors for each in self._own for name, priors in each.priors.items()}
        self._names, self._is_mean = stages.formulation.statistics, stages.settings.average_level
        self._remarks, space = Result(), stages.formulation.space
        with self._run.progress.task("linearising at the start"):
            terms, remainders = zip(*(each.first(space) for each in self._own), strict=True)
            adjustments = [Adjustment(each._replace(bias=0 * each.bias), space.values(start)) for each in remainders]
            self._now = Approximation.at(space, space.box.start, terms, adjustments)
            if names := [name for name in self._names if any(name == each.noise for each in self._own)]:
                average = self._averaged(self._now, names, self._priors, 0.0, "start")
                start = stages.free(start) + average.variables @ space.axes(names)
                adjustments = [each._replace(statistics=space.values(start)) for each in adjustments]
        self._now = replace(self._now, adjustments=adjustments)
        self._fit = stages.fit(space, self._adjusted(self._now), start)
        self._now = replace(self._now, point=self._fit.point)

    def solution(self) -> Solution:
        """What is done before a stop or a failed solve is kept."""
        best, posterior = self._now.space.values(self._fit.point), None
        try:
            self._run.pause()
            if self._fit.status in ("converged", "stalled"):
                average = self._settle()
                posterior = self._posterior(average) if self._stages.settings.enabled else None
        except Stopped:
            pass
        except SolveError as error:
            self._remarks.note("fit.no_errors", cause=f"beside the estimate {error}")
        space, point = self._now.space, self._now.point
        comparisons = [each.given(space, point, best) for each in self._adjusted(self._now)]
        return Solution(self._fit, space.values(point), posterior, comparisons, self._remarks)

    def statistics(self) -> tuple[Space, Array, Array]:
        """The space of their priors, the start with their mean, and rows for the covariance that they cause."""
        self._run.pause()
        average, free = self._settle(), self._stages.free
        start = free(self._start) + self._now.point - free(self._now.point)
        return self._now.space, start, self._deviations(average)[: len(self._names)]

    def _settle(self) -> Average:
        """If no round settles, the one whose linearisations held best stands."""
        rounds: list[tuple[float, Approximation, Average]] = []
        self._remarks.summary["level_iterations"] = []
        with self._run.progress.task("averaging over the posterior"):
            self._now = self._now.moved(self._fit.point, self._linearised(self._now.space, self._fit.point))
            for number in range(1, _ROUNDS + 1):
                average, unrest = self._round(f"round {number}", min(_FULL_ROUNDS / number, 1.0))
                if (unrest := self._run.layout.world.bcast(unrest)) < 1:
                    return average
                rounds = [min([*rounds, (unrest, self._now, average)], key=lambda each: each[0])]
        self._remarks.note("fit.unsettled", rounds=_ROUNDS)
        [(_, self._now, average)] = rounds
        return average

    def _round(self, name: str, share: float) -> tuple[Average, float]:
        """Also the square of how far its linearisations are off over its step, or its statistics move, in errors."""
        stages, before = self._stages, self._now.with_others(self._other_rows(name))
        steps = stages.free(before.draws(self._run.stream))
        parts = enumerate(zip(before.terms, before.adjustments, strict=True), 1)
        adjustments = [
            each._replace(remainder=self._remainder(term, steps, f"{name}, draws {n}")) for n, (term, each) in parts
        ]
        before = self._tilted(replace(before, adjustments=adjustments), name)
        average, priors = self._most_evident(before, name)
        if not (self._is_mean or self._names):
            self._now = before
            return average, 0.0

        moves = share * (average.variables - summed(before.space.comm, stages.held @ before.point))
        aimed = self._aimed(before, before.point + moves @ stages.held, average, priors, share)
        self._now, departure = self._trusted(aimed, self._refit(aimed, name))
        return average, np.max((moves / average.errors[: len(moves)]) ** 2, initial=departure)

    def _aimed(
        self, before: Approximation, point: Array, average: Average, priors: Mapping[str, Priors], share: float
    ) -> Approximation:
        """With the priors, the noises and the gains that the average has found. Sizes are root mean squares."""
        sizes = {each.noise for each in self._own} | {each.size for each in self._priors.values()}
        ratios = zip(self._names, average.sizes_over_typical, strict=True)
        statistics = before.space.values(point)
        statistics |= {name: ratio * statistics[name] for name, ratio in ratios if name in sizes}
        space = before.space.with_priors({name: each.at(statistics) for name, each in priors.items()})
        gains = np.split(share * self._is_mean * average.gains, np.cumsum([len(each.gains) for each in before.terms]))
        parts = zip(before.adjustments, gains, average.widenings, strict=False)
        adjustments = [
            each._replace(statistics=statistics, gains=own.tolist(), widening=wider) for each, own, wider in parts
        ]
        aimed = replace(before, point=point, adjustments=adjustments).carried(space)
        return aimed.holding_gains() if self._is_mean else aimed

    def _refit(self, aimed: Approximation, name: str) -> Array:
        """The step to it. In the posterior's own metric it takes a few iterations; scalars with bounds keep theirs."""
        space, origin, held = aimed.space, aimed.point, aimed.held
        total, comm, box = self._stages.total(space, self._adjusted(aimed)), space.comm, space.box
        rows, is_bounded = aimed.rows(), np.isfinite(box.low) | np.isfinite(box.high)
        root = Laplace.of_rows(rows * ~is_bounded, comm).holding(self._stages.held).root
        targets = np.concatenate([each.gains for each in aimed.adjustments])[: len(held)]

        def function(scaled: Array) -> tuple[float, Array]:
            step = root(scaled)
            value, gradient = total(origin + step)
            misses = (summed(comm, held @ step) - targets) / GAIN_ERROR
            return value + 0.5 * misses @ misses, root(gradient + misses @ held / GAIN_ERROR)

        def fit(start: Array) -> Fit:
            steps = replace(box, low=box.low - origin, high=box.high - origin)
            variables = Variables.within(steps, start.clip(steps.low, steps.high), comm, space.keys is not None)
            return self._stages.minimise(function, variables, name, _LOOSENESS)

        reach = root(held)
        try:
            found = fit(np.linalg.lstsq(summed(comm, reach @ reach.T), targets)[0] @ reach)
        except SolveError:  # there is no solution at those gains, so it approaches them
            found = fit(0 * origin)
        self._remarks.summary["level_iterations"].append(found.iterations)
        self._run.pause()
        # Within the fit, a tilt could draw the field to where the readings no longer hold it.
        whole = Laplace.of_rows(rows, comm).root
        return root(found.point) - whole(whole(aimed.tilt))

    def _trusted(self, aimed: Approximation, step: Array) -> tuple[Approximation, float]:
        """As much of the step as the linearisations get right to a deviation a reading; and how far off they are."""
        space, first = aimed.space, math.inf
        allowed = sum(len(each.moments.mean) for each in aimed.terms)
        for share in _SHARES:
            point = (aimed.point + share * step).clip(space.box.low, space.box.high)
            with suppress(SolveError):
                departure = self._run.layout.world.bcast(aimed.departure(point))
                first = departure if share == 1 else first
                if departure <= allowed or share == _SHARES[-1]:
                    return aimed.moved(point, self._linearised(space, point), share), first
        raise SolveError("the equation has no solution")

    def _linearised(self, space: Space, point: Array) -> list[Linearisation]:
        return [each.linearised(space, point) for each in self._own]

    def _other_rows(self, name: str) -> Array:
        now = self._now
        values = now.space.values(now.point)
        summands = [Summand(each.names, each.expected(values)) for each in self._comparisons if each not in self._own]
        for comparison, term, each in zip(self._own, now.terms, now.adjustments, strict=True):
            if spread := term.spread(each.remainder):
                summands.append(Summand(comparison.names, spread))
        if not summands:
            return now.others
        return self._stages.curvature(f"{name}, directions", now.space, now.point, summands, self._remarks).rows

    def _remainder(self, term: Linearisation, steps: Array, name: str) -> Remainder:
        remainder = Remainder(**self._run.remember(self._stages.named(name), lambda: term.remainder(steps)._asdict()))
        return remainder._replace(bias=self._is_mean * remainder.bias)

    def _tilted(self, near: Approximation, name: str) -> Approximation:
        if not self._is_mean:
            return near
        stages, found = self._stages, cache(lambda: near.tilts(self._run.stream))
        tilt = stages.remembered(f"{name}, tilt", lambda: stages.free(found()[0]))
        sides = self._run.remember(
            stages.named(f"{name}, boundaries"), lambda: dict(zip(map(str, count()), found()[1], strict=False))
        )
        adjustments = [each._replace(boundary_tilt=sides[str(n)]) for n, each in enumerate(near.adjustments)]
        return replace(near, adjustments=adjustments, tilt=tilt)

    def _most_evident(self, near: Approximation, name: str) -> tuple[Average, Mapping[str, Priors]]:
        """A field that is smoother than its prior would pass for a nearly uniform one, and get error bars to match.

        So if the readings ask for less roughness than was guessed, smoother priors are tried too.
        """
        shifts, usual = near.shifts(), self._priors
        self._remarks.summary.pop("smooth_prior", None)
        average = self._averaged(near, self._names, usual, shifts, name)
        found, smoother = dict(zip(self._names, average.variables, strict=True)), dict(usual)
        for field, each in usual.items():
            if each.size and each.range and found[each.range] - found[each.size] > 1:
                smoother[field] = each.smoother()
        if smoother == usual:
            return average, usual
        other = self._averaged(near, self._names, smoother, shifts, f"{name}, if smooth")
        is_smooth = self._remarks.summary["smooth_prior"] = bool(other.log_evidence - average.log_evidence > _ODDS)
        return (other, smoother) if is_smooth else (average, usual)

    def _averaged(
        self, near: Approximation, names: Sequence[str], priors: Mapping[str, Priors], shifts: Array | float, name: str
    ) -> Average:
        def average() -> dict[str, Array]:
            self._run.progress.update(f"{self._stages.named(name)}: averaging over the statistics")
            found = Evidence(few := near.condensed(), names, priors, shifts, self._run).average()
            if few.terms != list(near.terms):
                found = replace(found, responses=near.changes(few.least_steps(found.responses)))
            return vars(found)

        for term in near.terms:  # when this stage is replayed too, since what follows needs it
            term.prepare(names)
        return Average(**self._run.remember(self._stages.named(f"{name}, average"), average))

    def _adjusted(self, near: Approximation) -> list[Comparison]:
        parts = zip(self._own, near.terms, near.adjustments, strict=True)
        adjusted = {id(own): own.adjusted(term, each._replace(tilt=near.tilt)) for own, term, each in parts}
        return [adjusted.get(id(each), each) for each in self._comparisons]

    def _deviations(self, average: Average) -> Array:
        return self._now.least_steps(average.responses) + average.root[:, : len(self._names)] @ self._stages.held

    def _posterior(self, average: Average) -> Posterior:
        now, run = self._now if self._is_mean else replace(self._now, held=self._now.gains), self._run
        rest = Laplace.of_rows(now.rows(), now.space.comm)
        self._remarks.arrays["field_curvatures"] = rest.curvatures[::-1][len(now.held) :]
        if len(self._own) == len(self._comparisons):
            self._remarks.summary["log_evidence"] = float(average.log_evidence)
        deviations = self._deviations(average)
        return Posterior(now.space, run.layout, run.stream, now.point, deviations, rest.holding(self._stages.held))
