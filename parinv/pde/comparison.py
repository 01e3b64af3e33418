"""A PDE beside the readings of its wells: the noise that is assumed, the weight, the objective and what is reported."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from parinv.base.chain import Array, Function, Model, MomentModel, Moments
from parinv.base.errors import InputError
from parinv.base.notes import Note
from parinv.base.parallel import on_root, summed
from parinv.data.wells import Wells
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.optimiser import Fit
from parinv.inference.total import Summand, Total, by_name, parameters_of
from parinv.inference.unknowns import Space, Values
from parinv.inference.weight import matching_weight
from parinv.objective import Objective
from parinv.pde.outputs import add_fields, places_table
from parinv.pde.paths import FieldModel
from parinv.pde.predictions import Outlook
from parinv.pde.screening import add_set_aside, least_noise, screened, span, with_noise
from parinv.problem.roles import Against, Comparison
from parinv.scores import DawidSebastiani, Score
from parinv.scores.noise import SensorNoise, WithDrawnNoise, WithExactNoise
from parinv.scores.rule import build_score
from parinv.storage.results import Result
from parinv.uncertainty.level import LevelAverage, LevelPosterior
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.screening import Outlier
from parinv.uncertainty.verification import Trial

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

_WEIGHT_SURVEYS = 16
_JACOBIAN_BYTES, _JACOBIAN_WELLS = 2**31, 5000


class FieldComparison(Comparison):
    objective: Objective

    def __init__(self, simulator: "FieldSimulator", wells: Wells) -> None:
        self.simulator, self.wells, self._rule, self._run = simulator, wells, simulator.term.score, simulator.run
        self.blocks = {name: field.prior for name, field in simulator.fields.items()}
        self.points = dict.fromkeys(self.blocks, simulator.domain.points)
        self.names = [*simulator.parameters, *([simulator.noise] if isinstance(simulator.noise, str) else [])]
        self.statistics, self.needs_weight = simulator.statistics, not (self._rule.weight or self._rule.is_log_density)
        self._given, self._set_aside = wells, list[Outlier]()
        if simulator.term.screen and simulator.wells.surveys:
            self._screen()
        self.assumed_noise, self.weight = self._assumed_noise(), self._rule.weight or 1.0
        self.objective = self._objective(self.weight, self.wells.readings)
        self._best_fit: Values | None = None
        self._run.say("field.sizes", **self._sizes())

    def describe(self, result: Result) -> None:
        simulator = self.simulator
        result.summary |= {"path": simulator.model.name, "solver": simulator.method}
        result.summary |= {"weight": self.weight, "assumed_noise": self.assumed_noise}
        result.note("field.sizes", **self._sizes())
        add_set_aside(result, self._given, self._set_aside)
        result.notes += simulator.notes
        if self.needs_weight and self.weight != 1:
            result.note("field.weight", weight=self.weight)

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        add_fields(result, self.simulator, self.wells, values, self._best_fit or values, posterior)

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Wells | None) -> None:
        self._outlook = Outlook(self, values, posterior, held_out)
        self._outlook.add_to(result)

    def trial(self, values: Values, posterior: Posterior | None, data: Wells, against: Against) -> Trial:
        if against != "held out":
            return self._outlook.at_fitted_wells(self.wells if against == "fitted" else data, against)
        is_predicted = data is self._outlook.further
        return (self._outlook if is_predicted else Outlook(self, values, posterior, data)).at_further_wells()

    def forecaster(self, data: Wells, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        model = self.simulator.path("forecast", 1, self.simulator.sensors_at(data))
        own = len(parameters_of(self.simulator.parameters, values))
        return places_table(data), lambda parameters, n: model.at(parameters[:own]).forward(range(n, n + 1))

    def weighed(self, space: Space, point: Array, stage: str) -> Self:
        def objective_for(readings: Array) -> Function:
            return self._total(space, self._objective(1 / len(readings), readings)).score_alone

        def compute() -> dict[str, float]:
            made = self.simulator.readings(space.values(point), _WEIGHT_SURVEYS, "weighing")
            made[:, np.isnan(self.wells.readings).all(axis=0)] = np.nan
            return {"weight": self._run.layout.world.bcast(matching_weight(objective_for, made, point, space.comm))}

        if not self.needs_weight:
            return self
        weighed = copy(self)
        with self._run.progress.task("weighing the score"):
            weighed.weight = float(self._run.remember(stage, compute)["weight"])
        weighed.objective = self._objective(weighed.weight, self.wells.readings)
        return weighed

    def expected(self, values: Values) -> Objective:
        objective = self.objective
        if not isinstance(objective.score, DawidSebastiani):
            return objective
        moments = ensemble_moments(
            objective.model, parameters_of(self.names, values), objective.scenarios, objective.layout
        )
        return replace(objective, score=objective.score.expected_under(moments))

    def levels(self, space: Space, mode: Array, minimise: Callable[[Function, float], Fit]) -> LevelPosterior | None:
        score, model, domain = self.objective.score, self.simulator.model, self.simulator.domain
        if not (isinstance(score, DawidSebastiani) and model.modes):
            return None
        if not self.has_room_for(model):
            self.simulator.notes.append(Note("field.no_levels", {}))
            return None
        self._best_fit = space.values(mode)
        [axis] = space.pull_back(mode, {self.simulator.pde.unknown: domain.volumes[None]})
        axis /= math.sqrt(domain.comm.allreduce(float(axis @ axis)))
        total = self._total(space, self.objective)
        return LevelAverage(
            total, self.objective, score, lambda at: self.jacobian(model, space, at), axis, minimise
        ).around(mode)

    def jacobian(self, model: FieldModel, space: Space, point: Array) -> Array:
        """Of the model's readings under the mean forcing, in the variables."""
        simulator, values = self.simulator, space.values(point)
        parameters = parameters_of(simulator.parameters, values)
        return model.jacobian(parameters, lambda b: space.pull_back(point, by_name(simulator.forms.names, values, b)))

    def has_room_for(self, model: FieldModel) -> bool:
        """For its Jacobian."""
        domain = self.simulator.domain
        wells, vertices = len(model.sensors), domain.space.dim() / domain.comm.size
        return wells <= _JACOBIAN_WELLS and 8 * wells * vertices * len(self.blocks) <= _JACOBIAN_BYTES

    def _screen(self) -> None:
        """By what the priors and the forcing allow, linearised where the fit starts."""
        simulator, layout, model = self.simulator, self._run.layout, self.simulator.model
        if not self.has_room_for(model):
            simulator.notes.append(Note("field.not_screened", {}))
            return
        space = Space(simulator.problem.scalars, self.blocks, layout.within, True, self.statistics)
        values = space.values(space.box.start)
        with self._run.progress.task("screening the readings"):
            moments = ensemble_moments(model, parameters_of(simulator.parameters, values), simulator.scenarios, layout)
            jacobian = self.jacobian(model, space, space.box.start)
            moments = Moments(moments.mean, moments.covariance + summed(layout.within, jacobian @ jacobian.T))
            readings, self._set_aside = on_root(
                layout.world,
                lambda: screened(self.wells.readings, partial(with_noise, moments, simulator.noise_at(values))),
            )
        self.wells = replace(self.wells, readings=readings)

    def _total(self, space: Space, objective: Objective) -> Total:
        return Total(space, [Summand(self.names, objective)], self._run.layout, self._run.timings)

    def _assumed_noise(self) -> float:
        """Precise wells resolve more than a small ensemble spans, or a mesh gets right: hence a floor."""
        simulator, noise, floor = self.simulator, self.simulator.noise, self.simulator.term.noise_floor
        if isinstance(noise, str):
            return 0.0
        if simulator.is_only_checked and not noise:  # where nothing flows, the readings differ by rounding alone
            return max(span(self.wells.readings), 1e-4 * float(np.abs(self.wells.readings).max())) or 1.0
        if self._rule.kind != "dawid-sebastiani":
            return noise
        if not self._rule.noise:
            return floor or 0.0
        if floor is None:
            floor = least_noise(self.wells.readings)
            if floor > noise:
                floor = min(floor, simulator.spread(simulator.start()))
            if floor > noise:
                simulator.notes.append(Note("field.noise_floor", {"floor": floor}))
        return max(noise, floor)

    def _objective(self, weight: float, readings: Array) -> Objective:
        """With this weight on each survey."""
        simulator, rule, layout, assumed = self.simulator, self._rule, self._run.layout, self.assumed_noise
        noise, stream, is_default = simulator.noise, simulator.stream.child("noise"), rule.kind == "dawid-sebastiani"
        model: Model | MomentModel = simulator.model
        score: Score | None = None
        drawn, wells = None, readings.shape[1]
        spanned = min(simulator.model.modes, simulator.scenarios - 1) if is_default else 0
        if isinstance(noise, str):
            if rule.kind == "least-squares" or not rule.noise:
                raise InputError(f"the noise '{noise}' can be fitted only by a score that counts the ensemble's spread")
            exact = WithExactNoise(simulator.model, [np.eye(wells)], layout)
            model = exact if is_default else WithDrawnNoise(simulator.model, [SensorNoise(1.0, stream)])
        elif rule.is_log_density and not assumed and spanned < wells:
            raise InputError(
                f"the {rule.kind} score needs the sensor noise: give observations.noise, and keep score.noise"
            )
        elif is_default and rule.noise and assumed > noise:
            # Merely assuming more noise than there is would shrink the forcing's effect to make room for it.
            score = DawidSebastiani(readings, noise).blurred(math.sqrt(assumed**2 - noise**2))
        elif rule.noise and noise and not rule.is_log_density:
            drawn = SensorNoise(noise, stream)
        score = score or build_score(rule, readings, assumed, self.wells.points).smoothed()
        return Objective(
            model, score, simulator.scenarios, layout, drawn, (), weight * score.batches, self._run.timings
        )

    def _sizes(self) -> dict[str, int | str]:
        simulator = self.simulator
        return {
            "states": simulator.forms.space.dim(),
            "vertices": simulator.domain.space.dim() * len(self.blocks),
            "wells": len(self.wells.points),
            "surveys": len(self.wells.surveys),
            "scenarios": simulator.scenarios,
            "modes": simulator.model.modes,
            "path": simulator.model.name,
            "solver": simulator.method,
        }
