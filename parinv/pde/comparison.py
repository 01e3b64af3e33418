"""A PDE beside the readings of its wells: the noise that is assumed, the weight, the objective and what is reported."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from parinv.base.chain import Array, Function, Moments
from parinv.base.errors import InputError
from parinv.base.notes import Note
from parinv.base.parallel import on_root
from parinv.data.wells import Wells
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.total import Differentiable, Summand, Total, parameters_of
from parinv.inference.unknowns import Space, Values
from parinv.inference.weight import matching_weight
from parinv.objective import MomentObjective, Objective
from parinv.pde.linearisation import FieldLinearisation, Readings
from parinv.pde.made import of_values
from parinv.pde.noise import robust_spread
from parinv.pde.outputs import add_fields, places_table
from parinv.pde.predictions import Outlook
from parinv.pde.screening import add_set_aside, screened
from parinv.problem.roles import Against, Linearisable
from parinv.scores import DawidSebastiani
from parinv.scores.noise import SensorNoise
from parinv.scores.of_moments import WithSharedError, unspanned_variance
from parinv.scores.rule import Rule, build_score
from parinv.storage.results import Result
from parinv.uncertainty.approximation import Approximation
from parinv.uncertainty.linearised import Adjustment, Linearisation, Remainder
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.screening import Outlier
from parinv.uncertainty.verification import Trial

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

_WEIGHT_SURVEYS = 16


class FieldComparison(Linearisable):
    objective: Objective | MomentObjective

    def __init__(self, simulator: "FieldSimulator", wells: Wells) -> None:
        self.simulator, self.wells, self._rule, self._run = simulator, wells, simulator.term.score, simulator.run
        self.priors, self.blocks = simulator.fields, {name: field.prior for name, field in simulator.fields.items()}
        self.points = dict.fromkeys(self.blocks, simulator.domain.points)
        self.names, self.statistics = simulator.parameters, simulator.statistics
        self.noise = simulator.noise.name
        self.weight, self.needs_weight = self._rule.weight or 1.0, not (self._rule.weight or self._rule.is_log_density)
        self._given, self._set_aside = wells, list[Outlier]()
        self.adjustment: Adjustment | None = None
        self.near: FieldLinearisation | None = None
        """The latest linearisation that the fit has made."""
        self.estimate: tuple[Space, Array] | None = None
        self._best_fit: Values | None = None
        self._first: tuple[FieldLinearisation, Remainder] | None = None
        self._assume(simulator.start())
        if simulator.term.screen and simulator.wells.surveys:
            self._screen()
        self._run.say("field.sizes", **self._sizes())

    def describe(self, result: Result) -> None:
        simulator = self.simulator
        result.summary |= {"path": simulator.model.name, "solver": simulator.method}
        result.summary |= {"weight": self.weight, "assumed_noise": self.assumed_noise}
        result.note("field.sizes", **self._sizes())
        add_set_aside(result, self._given, self._set_aside)
        result.notes += simulator.notes
        if self.adjustment and (noisier := np.flatnonzero(self.adjustment.remainder.excess).tolist()):
            noises = self.noises(self.adjustment.statistics, self.wells)
            result.summary["noisy_wells"] = {self.wells.names[well]: noises[well] for well in noisier}
            result.note("field.noisy_wells", wells=result.summary["noisy_wells"])
        if self.needs_weight and self.weight != 1:
            result.note("field.weight", weight=self.weight)

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        if self.simulator.site:
            self.simulator.site.report(result, values, posterior)
        add_fields(result, self.simulator, self.wells, values, self._best_fit or values, posterior)

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Wells | None) -> None:
        self._outlook = Outlook(self, posterior, held_out)
        self._outlook.add_to(result)
        if self.simulator.site:
            self.simulator.site.predict(result, values)
            self.simulator.site.forecast(result, values, posterior, self._outlook)

    def trial(self, values: Values, posterior: Posterior | None, data: Wells, against: Against) -> Trial | None:
        if against == "fitted":
            return self._outlook.cross_validated()
        if against == "truth":
            return self._outlook.at_fitted_wells(data)
        is_predicted = data is self._outlook.further
        return (self._outlook if is_predicted else Outlook(self, posterior, data)).at_further_wells()

    def forecaster(self, data: Wells, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        model = self.simulator.path("forecast", 1, self.simulator.sensors_at(data), is_whole=True)
        return places_table(data), lambda parameters, n: model.at(parameters).forward(range(n, n + 1)) / data.scales

    def weighed(self, space: Space, point: Array, stage: str) -> Self:
        def objective_for(readings: Array) -> Function:
            summand = Summand(self.names, self._objective(1 / len(readings), readings))
            return Total(space, [summand], self._run.layout, self._run.timings).score_alone

        def compute() -> dict[str, float]:
            made = of_values(self.simulator, space.values(point), _WEIGHT_SURVEYS, "weighing")
            made[:, np.isnan(self.wells.readings).all(axis=0)] = np.nan
            return {"weight": self._run.layout.world.bcast(matching_weight(objective_for, made, point, space.comm))}

        if not self.needs_weight:
            return self
        weighed = copy(self)
        with self._run.progress.task("weighing the score"):
            weighed.weight = float(self._run.remember(stage, compute)["weight"])
        weighed.objective = self._objective(weighed.weight, self.wells.readings)
        return weighed

    def expected(self, values: Values) -> Differentiable:
        objective = self.objective
        if not (isinstance(objective, Objective) and isinstance(objective.score, DawidSebastiani)):
            return objective
        return replace(objective, score=objective.score.expected_under(self._moments(values)))

    def likelihood(self) -> Self | None:
        if not self.simulator.can_linearise(self.wells):
            return None
        if self._is_default:
            return self
        if not (self.simulator.model.modes or self.simulator.noise.size(self.simulator.start())):
            return None
        other = copy(self)
        other._rule, other.weight, other.needs_weight = Rule(), 1.0, False
        return other

    def given(self, space: Space, point: Array, best_fit: Values | None = None) -> Self:
        other = copy(self)
        other.estimate, other._best_fit = (space, point), best_fit
        if not self.adjustment and self.statistics:
            other._assume(space.values(point))
        return other

    def first(self, space: Space) -> tuple[FieldLinearisation, Remainder]:
        if self._first and self._first[0].space.has_variables_of(space):
            return self._first
        near = self.linearised(space, space.box.start)
        return near, self.remainder_of(near)

    def linearised(self, space: Space, point: Array) -> FieldLinearisation:
        simulator = self.simulator
        return FieldLinearisation(simulator, simulator.model, self.readings(self.wells), space, point)

    def adjusted(self, near: Linearisation, adjustment: Adjustment) -> Self:
        assert isinstance(near, FieldLinearisation)
        simulator, other, (remainder, statistics, gains, errors, *_) = self.simulator, copy(self), adjustment
        score = self.readings(self.wells).score.with_noise(near.beside(remainder, statistics, gains))
        score = score if errors is None else score.with_uncertain_mean(errors)
        rule = WithSharedError(score, self.weight, Moments(remainder.bias, remainder.shared))
        other.objective = MomentObjective(
            simulator.model, rule, simulator.scenarios, self._run.layout, self._run.timings
        )
        other.near, other.adjustment = near, adjustment
        other.assumed_noise = math.hypot(max(self._noise(statistics), self._floor), near.unspanned**0.5)
        return other

    def remainder_of(self, near: FieldLinearisation, others: Array | None = None) -> Remainder:
        """Over the posterior that its own readings give, with any rows for `others` curvature."""
        exact = Adjustment(Remainder.none(len(near.moments.mean)), near.values)
        alone = Approximation.at(near.space, near.point, [near], [exact])
        return near.remainder((alone if others is None else replace(alone, others=others)).draws(self._run.stream))

    def noises(self, statistics: Values, wells: Wells) -> Array:
        """At the fitted wells, and any that follow them."""
        noise, excess = self.simulator.noise, np.zeros(len(wells.points))
        excess[: len(self.wells.points)] = self.adjustment.remainder.excess if self.adjustment else 0.0
        return np.sqrt(noise.at(noise.size(statistics), wells) ** 2 + excess)

    def readings(self, wells: Wells) -> Readings:
        """Those of the fitted wells, and none at any that follow them."""
        readings = np.where(np.arange(len(wells.points)) < len(self.wells.points), wells.readings, np.nan)
        counts_noise = self._rule.noise or not self._is_default
        factors = self.simulator.noise.factors(wells) * counts_noise
        weight, groups = self.weight if self._is_default else 1.0, len({each.group for each in wells.channels})
        return Readings(DawidSebastiani(readings), weight, factors, self._floor, wells.own_noises, groups)

    @property
    def _is_default(self) -> bool:
        return self._rule.kind == "dawid-sebastiani"

    def _noise(self, statistics: Values) -> float:
        return self.simulator.noise.size(statistics) if self._rule.noise or not self._is_default else 0.0

    def _moments(self, values: Values) -> Moments:
        simulator = self.simulator
        return ensemble_moments(
            simulator.model, parameters_of(self.names, values), simulator.scenarios, self._run.layout
        )

    def _assume(self, values: Values) -> None:
        """The noise at these values, and the objective that has it."""
        simulator, readings = self.simulator, self.wells.readings
        self._floor, noise, unspanned = simulator.term.noise_floor or 0.0, self._noise(values), 0.0
        if simulator.is_only_checked and not noise:  # where nothing flows, the readings differ by rounding alone
            self._floor = max(robust_spread(readings), 1e-4 * float(np.abs(readings).max())) or 1.0
        noise = max(noise, self._floor)
        if self._is_default and self._rule.noise:
            covariance = self._moments(values).covariance
            unspanned = self._run.layout.world.bcast(unspanned_variance(covariance, simulator.scenarios, noise))
        self.assumed_noise = math.hypot(noise, unspanned**0.5)
        self.objective = self._objective(self.weight, readings)

    def _screen(self) -> None:
        """By what the priors and the forcing allow, linearised where the fit starts."""
        simulator, layout = self.simulator, self._run.layout
        if not self.likelihood():
            simulator.notes.append(Note("field.not_screened", {}))
            return
        space = Space(simulator.scalars, self.blocks, layout.within, True, self.statistics)
        with self._run.progress.task("screening the readings"):
            near, remainder = self._first = self.first(space)
            covariance = near.moments.covariance + near.gram + remainder.shared + near.beside(remainder, near.values)
            moments = Moments(near.moments.mean, covariance)
            readings, self._set_aside = on_root(layout.world, lambda: screened(self.wells.readings, moments))
        if self._set_aside:
            self.wells, self._first = replace(self.wells, readings=readings), None
            self.objective = self._objective(self.weight, readings)

    def _objective(self, weight: float, readings: Array) -> Objective:
        """With this weight on each survey."""
        simulator, rule, layout = self.simulator, self._rule, self._run.layout
        noise = simulator.noise.at(self.assumed_noise, self.wells)
        spanned = min(simulator.model.modes, simulator.scenarios - 1) if self._is_default else 0
        if rule.is_log_density and not self.assumed_noise and spanned < readings.shape[1]:
            raise InputError(
                f"the {rule.kind} score needs the sensor noise: give observations.noise, and keep score.noise"
            )
        is_drawn = rule.noise and self.assumed_noise and not rule.is_log_density
        drawn = SensorNoise(noise, simulator.stream.child("noise")) if is_drawn else None
        score = build_score(rule, readings, noise, self.wells.points).smoothed()
        return Objective(
            simulator.model, score, simulator.scenarios, layout, drawn, (), weight * score.batches, self._run.timings
        )

    def _sizes(self) -> dict[str, int | str]:
        simulator = self.simulator
        return {
            "states": simulator.forms.space.dim(),
            "vertices": simulator.domain.space.dim() * len(self.blocks),
            "wells": len(self.wells.sites().points),
            "surveys": len(self.wells.surveys),
            "scenarios": simulator.scenarios,
            "modes": simulator.model.modes,
            "path": simulator.model.name,
            "solver": simulator.method,
        }
