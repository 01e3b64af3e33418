"""What a field problem is fitted to, and how: readings, prior, assumed noise, weight and objective."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from parinv.base.chain import Array, Function
from parinv.base.errors import InputError
from parinv.data.wells import Wells
from parinv.inference.ensembles import all_members, ensemble_moments
from parinv.inference.optimiser import Fit, Variables
from parinv.inference.run import Run
from parinv.inference.weight import matching_weight
from parinv.job.field.problem import FieldProblem
from parinv.job.field.schema import FieldJob
from parinv.objective import Objective
from parinv.pde.prior import FieldPrior
from parinv.scores import DawidSebastiani, Score
from parinv.scores.noise import SensorNoise
from parinv.scores.rule import build_score

_FLOOR = 0.02
"""The least noise that the default score assumes, as a share of the readings' span."""
_WEIGHT_ROUNDS, _WEIGHT_SURVEYS = 2, 16
_ROUGHLY = 100
"""The factor on the tolerance of a fit that only leads to another."""


class Fitting:
    def __init__(self, job: FieldJob, run: Run) -> None:
        self.job, self.run, self.layout = job, run, run.layout
        self.problem = FieldProblem(job, run)
        self.domain = self.problem.domain
        run.checkpoint.divide_by(self.domain.keys)
        self.model = self.problem.model("forcing", job.scenarios)
        self.notes = [*self.problem.wells.findings]
        """Choices made for the user, in words."""
        self.any_level_will_do = False

    @property
    def prior(self) -> FieldPrior:
        return self._prior_and_truth[0]

    @property
    def truth(self) -> Array | None:
        """One that is stated needs no prior, and so no prior mean."""
        stated = self.problem.stated_truth
        return self._prior_and_truth[1] if stated is None else stated

    @cached_property
    def _prior_and_truth(self) -> tuple[FieldPrior, Array | None]:
        return self.problem.prior_and_truth(self._prior_mean())

    @cached_property
    def wells(self) -> Wells:
        """With the readings given or, failing those, made."""
        return self.problem.wells if self.problem.wells.surveys else self.made_wells()

    def made_wells(self) -> Wells:
        count, title = self.job.observations.surveys, "head" if self.problem.is_darcy else "reading"
        readings = self.made_readings(self.prior.mean if self.truth is None else self.truth, count, "true")
        surveys = [title] if count == 1 else [f"{title}_{number + 1}" for number in range(count)]
        return replace(self.problem.wells, surveys=surveys, readings=readings)

    def made_readings(self, field: Array, count: int, purpose: str) -> Array:
        heads = all_members(self.problem.model(f"{purpose} forcing", count), field, count, self.layout)
        return SensorNoise(self.job.observations.noise, self.run.stream(f"{purpose} noise"))(range(count), heads)

    @cached_property
    def assumed_noise(self) -> float:
        """Precise wells resolve more than a small ensemble spans, or a mesh gets right: hence a floor."""
        given = self.job.observations
        if self.job.score.kind != "dawid-sebastiani":
            return given.noise
        if not self.job.score.noise:
            return given.noise_floor or 0.0
        floor = given.noise_floor
        if floor is None:
            floor = _FLOOR * span(self.wells.readings)
            if floor > given.noise:
                floor = min(floor, self._spread(self.prior.mean))
            if floor > given.noise:
                self.notes.append(f"The score assumes a noise of {floor:.3g}, its floor (observations.noise_floor).")
        return max(given.noise, floor)

    def objective(self, weight: float | None = None, readings: Array | None = None) -> Objective:
        """With this weight on each survey; by default the job's, or 1."""
        section, wells, noise = self.job.score, self.wells, self.job.observations.noise
        spanned = min(self.model.modes, self.job.scenarios - 1) * (section.kind == "dawid-sebastiani")
        if section.is_log_density and not self.assumed_noise and spanned < len(wells.points):
            raise InputError(
                f"the {section.kind} score needs the sensor noise: give observations.noise, and keep score.noise"
            )
        readings = wells.readings if readings is None else readings
        if section.kind == "dawid-sebastiani" and section.noise and self.assumed_noise > noise:
            # Merely assuming more noise than there is would shrink the forcing's effect to make room for it.
            score: Score = DawidSebastiani(readings, noise).blurred(math.sqrt(self.assumed_noise**2 - noise**2))
        else:
            score = build_score(section, readings, self.assumed_noise, wells.points).smoothed()
        drawn = section.noise and noise and not section.is_log_density
        return Objective(
            self.model,
            score,
            self.job.scenarios,
            self.layout,
            SensorNoise(noise, self.run.stream("noise")) if drawn else None,
            prior=self.prior,
            weight=(weight or section.weight or 1.0) * score.batches,
            timings=self.run.timings,
        )

    @cached_property
    def weight(self) -> float:
        """The automatic weight depends on the field, so it is found at the prior mean and again at rough fits."""
        if self.job.score.weight or self.job.score.is_log_density:
            return self.job.score.weight or 1.0
        weight = self._matching_weight(0 * self.prior.mean, 0)
        for number in range(1, _WEIGHT_ROUNDS + 1):
            rough = self.minimise(self.objective(weight), f"fit for the weight {number}", _ROUGHLY)
            self.run.pause()
            weight = self._matching_weight(rough.point, number)
        self.notes.append(f"The score's weight, {weight:.3g}, matches its curvature to the variance of its gradient.")
        return weight

    def minimise(self, function: Function, stage: str, looseness: float = 1.0) -> Fit:
        """From the prior mean."""
        variables = Variables(np.zeros(len(self.prior.mean)), comm=self.domain.comm, divided=True)
        return self.run.minimise(function, variables, stage, looseness)

    def _matching_weight(self, point: Array, number: int) -> float:
        def objective_for(readings: Array) -> Objective:
            return self.objective(1 / len(readings), readings)

        def compute() -> dict[str, float]:
            made = self.made_readings(self.prior.parameters(point), _WEIGHT_SURVEYS, "weighing")
            made[:, np.isnan(self.wells.readings).all(axis=0)] = np.nan
            return {"weight": self.layout.world.bcast(matching_weight(objective_for, made, point, self.domain.comm))}

        with self.run.progress.task("weighing the score"):
            return float(self.run.remember(f"weight {number}", compute)["weight"])

    def _prior_mean(self) -> Array:
        problem, constant = self.problem, np.ones(len(self.domain.points))
        if problem.stated_mean is not None:
            return problem.stated_mean
        if problem.measured:
            return problem.measured[1].mean() * constant
        if not problem.is_darcy or self._is_dimensionless():
            return 0 * constant
        if self.any_level_will_do:
            self.notes.append("To fit or simulate, the job needs prior.mean, or readings from which to derive it.")
            return 0 * constant
        if not (problem.wells.surveys and self.model.modes and self.job.scenarios > 1 and span(problem.wells.readings)):
            raise InputError(
                "prior.mean is needed: give the typical ln k in the units of the mesh and the forcing. It can be "
                "derived only from readings under a random forcing, and 0 suits only a dimensionless problem"
            )
        level = self._level_of_readings()
        self.notes.append(f"The prior mean of ln k, {level:.4g}, is the uniform field that fits the readings best.")
        return level * constant

    def _is_dimensionless(self) -> bool:
        _, largest_head = self.domain.extremes(np.abs(self.problem.forms.boundary_values()))
        return bool(0.1 <= self.domain.size.max() <= 10 and largest_head <= 10)

    def _level_of_readings(self) -> float:
        readings, constant = self.problem.wells.readings, np.ones(len(self.domain.points))
        noise = max(self.job.observations.noise, _FLOOR * span(readings))
        objective = Objective(self.model, DawidSebastiani(readings, noise), self.job.scenarios, self.layout)
        # The forcing's effect goes as 1/k. At `lowest` it would exceed the whole span of the readings.
        lowest = math.log(self._spread(0 * constant) / span(readings))
        search = minimize_scalar(lambda rise: objective.value((lowest + rise) * constant), bounds=(0, 8))
        return lowest + round(search.x, 3)

    def _spread(self, field: Array) -> float:
        """The typical standard deviation that the forcing causes at a well."""
        moments = ensemble_moments(self.model, field, self.job.scenarios, self.layout)
        return self.layout.world.bcast(math.sqrt(np.diag(moments.covariance).mean()))


def span(readings: Array) -> float:
    return float(np.nanmax(readings) - np.nanmin(readings))
