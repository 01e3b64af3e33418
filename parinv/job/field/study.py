"""The commands for a field problem."""

import math
import time
from dataclasses import replace
from functools import cached_property

import numpy as np
from mpi4py import MPI
from scipy.optimize import minimize_scalar

from parinv.chain import Array
from parinv.ensembles import all_members, ensemble_moments
from parinv.errors import InputError
from parinv.job.field.outputs import add_maps, observations_table, predictions_table
from parinv.job.field.problem import FieldProblem
from parinv.job.field.schema import DarcyJob
from parinv.job.field.wells import Wells
from parinv.job.results import Result
from parinv.job.run import Run
from parinv.job.scoring import build_score
from parinv.level import LevelAverage, LevelPosterior
from parinv.memory import peak_bytes
from parinv.noise import SensorNoise
from parinv.objective import Objective
from parinv.optimiser import Fit, Function, Variables
from parinv.pde.paths import solve_counts
from parinv.pde.sensors import Sensors
from parinv.scores import DawidSebastiani
from parinv.taylor import taylor_test

_FLOOR = 0.02
"""The least noise that the default score assumes, as a share of the readings' span."""
_LEVEL_LOOSENESS = 200
_FRESH_SCENARIOS = 2000
_TYPICAL_EVALUATIONS = 50


class FieldStudy:
    def __init__(self, job: DarcyJob, run: Run) -> None:
        self.job, self.run, self.layout = job, run, run.layout
        self.problem = FieldProblem(job, run)
        self.domain = self.problem.domain
        run.checkpoint.divide_by(self.domain.keys)
        self.model = self.problem.model("forcing", job.scenarios)
        self.notes: list[str] = []
        self.prior, self.truth = self.problem.prior_and_truth(self._prior_mean())

    def invert(self) -> Result:
        if not (self.problem.wells.surveys or self.job.truth):
            raise InputError("there is nothing to fit: give readings in observations.file, or a [truth] to make them")
        objective = self.objective()
        self.run.progress.say(self._description())
        start = np.zeros(len(self.prior.mean))
        fit = self.run.minimise(objective, Variables(start, comm=self.domain.comm, divided=True))
        levels, refits = self._average_levels(objective, fit)
        estimate = self.prior.parameters(levels.mean if levels else fit.point)
        result = Result.of_fit(fit)
        result.summary["level_iterations"] = [refit.iterations for refit in refits]
        result.summary |= {"parameters": {}, "path": self.model.name, "assumed_noise": self.assumed_noise}
        if self.truth is not None:
            rmse, before = (self._distance(field, self.truth) for field in (estimate, self.prior.mean))
            result.summary |= {"rmse": rmse, "prior_rmse": before}
            result.findings.append(f"The RMSE of ln k is {rmse:.3g}; that of the prior mean is {before:.3g}.")
        result.findings += self.notes
        fields = {"estimate": estimate, "prior_mean": self.prior.mean, "truth": self.truth}
        add_maps(result, self.domain, self.wells, fields)
        if fit.status != "stopped":
            self._add_predictions(result, estimate)
        return result

    def simulate(self) -> Result:
        wells = self._made_wells()
        source = "the prior mean, as the job has no [truth]" if self.truth is None else "the true field"
        finding = f"Made {len(wells.surveys)} survey(s) of {len(wells.points)} wells from {source}."
        result = Result({"status": "done"}, tables={"observations": observations_table(wells)}, findings=[finding])
        add_maps(result, self.domain, wells, {"truth": self.prior.mean if self.truth is None else self.truth})
        return result

    def check(self) -> Result:
        if not (self.problem.wells.surveys or self.job.truth or self.job.observations.noise):
            # A job that is only a model: any wells and any noise will test its gradient.
            self.assumed_noise = _span(self.wells.readings) or 1.0
        objective, comm = self.objective(), self.domain.comm
        direction = self.prior.white_noise(self.run.stream("direction"))
        point = 0.1 * self.prior.white_noise(self.run.stream("point"))
        test = taylor_test(objective, point, direction, comm)
        started = time.perf_counter()
        value, _ = objective(point)
        seconds = self.layout.world.allreduce(time.perf_counter() - started, op=MPI.MAX)
        memory = self.layout.world.allreduce(peak_bytes(), op=MPI.MAX)
        summary = {
            "status": "done" if test.passed else "failed",
            "taylor_order": test.order,
            "objective": value,
            "seconds_per_evaluation": seconds,
            "bytes_per_rank": memory,
            "path": self.model.name,
        }
        findings = [
            f"The job is valid. {self._description()}",
            f"The gradient {'passes' if test.passed else 'FAILS'} its Taylor test, with order {test.order:.2f}.",
            f"An evaluation takes {seconds:.2g} s and {memory / 2**30:.2f} GiB a rank; "
            f"a typical fit takes {_TYPICAL_EVALUATIONS}, or {_TYPICAL_EVALUATIONS * seconds:.3g} s.",
        ]
        return Result(summary, findings=findings + self.notes)

    def objective(self) -> Objective:
        section, wells = self.job.score, self.wells
        if section.weight is None and not section.is_log_density:
            raise InputError(f"score.weight is needed: the {section.kind} score is not on the scale of the prior")
        has_own_spread = section.kind == "dawid-sebastiani" and min(self.model.modes, self.job.scenarios - 1) >= len(
            wells.points
        )
        if section.is_log_density and not self.assumed_noise and not has_own_spread:
            raise InputError(
                f"the {section.kind} score needs the sensor noise: give observations.noise, and keep score.noise"
            )
        score = build_score(section, wells.readings, self.assumed_noise, wells.points)
        noise = None
        if section.noise and self.job.observations.noise and not section.is_log_density:
            noise = SensorNoise(self.job.observations.noise, self.run.stream("noise"))
        return Objective(
            self.model,
            score,
            self.job.scenarios,
            self.layout,
            noise,
            prior=self.prior,
            weight=(section.weight or 1.0) * score.batches,
            timings=self.run.timings,
        )

    @cached_property
    def wells(self) -> Wells:
        """With the readings given or, failing those, made."""
        return self.problem.wells if self.problem.wells.surveys else self._made_wells()

    @cached_property
    def assumed_noise(self) -> float:
        """With precise wells, the field would absorb the one forcing that they saw, and end at too high a level."""
        given, kind = self.job.observations, self.job.score.kind
        if kind != "dawid-sebastiani":
            return given.noise
        if not self.job.score.noise:
            return given.noise_floor or 0.0
        floor = given.noise_floor
        if floor is None:
            floor = _FLOOR * _span(self.wells.readings)
            if floor > given.noise:
                floor = min(floor, self._spread(self.prior.mean))
            if floor > given.noise:
                self.notes.append(f"The score assumes a noise of {floor:.3g}, its floor (observations.noise_floor).")
        return max(given.noise, floor)

    def _average_levels(self, objective: Objective, mode: Fit) -> tuple[LevelPosterior | None, list[Fit]]:
        refits: list[Fit] = []
        if not (isinstance(objective.score, DawidSebastiani) and self.model.modes and mode.status == "converged"):
            return None, refits

        def minimise(function: Function, position: float) -> Fit:
            variables = Variables(0 * mode.point, comm=self.domain.comm, divided=True)
            refits.append(self.run.minimise(function, variables, f"level {position:+.3f}", looseness=_LEVEL_LOOSENESS))
            self.run.pause()
            return refits[-1]

        def jacobian(point: Array) -> Array:
            return self.model.jacobian(self.prior.parameters(point), self.prior.whiten_gradients)

        axis = self.prior.pull_back(self.domain.volumes)
        axis /= math.sqrt(self.domain.comm.allreduce(float(axis @ axis)))
        return LevelAverage(objective, objective.score, jacobian, axis, minimise).around(mode.point), refits

    def _made_wells(self) -> Wells:
        given = self.job.observations
        field = self.prior.mean if self.truth is None else self.truth
        heads = all_members(self.problem.model("true forcing", given.surveys), field, given.surveys, self.layout)
        readings = SensorNoise(given.noise, self.run.stream("true noise"))(range(given.surveys), heads)
        surveys = ["head"] if given.surveys == 1 else [f"head_{number + 1}" for number in range(given.surveys)]
        return replace(self.problem.wells, surveys=surveys, readings=readings)

    def _prior_mean(self) -> Array:
        problem, constant = self.problem, np.ones(len(self.domain.points))
        if problem.stated_mean is not None:
            return problem.stated_mean
        if problem.measured:
            return problem.measured[1].mean() * constant
        if self._is_dimensionless():
            return 0 * constant
        if not (
            problem.wells.surveys and self.model.modes and self.job.scenarios > 1 and _span(problem.wells.readings)
        ):
            raise InputError(
                "prior.mean is needed: give the typical ln k in the units of the mesh and the forcing. It can be "
                "derived only from readings under a random forcing, and 0 suits only a dimensionless problem"
            )
        level = self._level_of_readings()
        self.notes.append(f"The prior mean of ln k, {level:.4g}, is the uniform field that fits the readings best.")
        return level * constant

    def _is_dimensionless(self) -> bool:
        sizes = [self.domain.size.max(), self.problem.system.largest_boundary_value()]
        return bool(0.1 <= sizes[0] <= 10 and sizes[1] <= 10)

    def _level_of_readings(self) -> float:
        readings, constant = self.problem.wells.readings, np.ones(len(self.domain.points))
        noise = max(self.job.observations.noise, _FLOOR * _span(readings))
        objective = Objective(self.model, DawidSebastiani(readings, noise), self.job.scenarios, self.layout)
        # The forcing's effect goes as 1/k. At `lowest` it would exceed the whole span of the readings.
        lowest = math.log(self._spread(0 * constant) / _span(readings))
        search = minimize_scalar(lambda rise: objective.value((lowest + rise) * constant), bounds=(0, 8))
        return lowest + round(search.x, 3)

    def _spread(self, field: Array) -> float:
        """The typical standard deviation that the forcing causes at a well."""
        moments = ensemble_moments(self.model, field, self.job.scenarios, self.layout)
        return self.layout.world.bcast(math.sqrt(np.diag(moments.covariance).mean()))

    def _add_predictions(self, result: Result, estimate: Array) -> None:
        wells, sensors = self.wells, self.problem.sensors
        if self.problem.new_wells:
            wells = wells.joined(self.problem.new_wells)
            sensors = Sensors(self.domain, self.problem.forms.space, wells.points)
        count = self.job.predictions.scenarios or _FRESH_SCENARIOS
        with self.run.progress.task("predicting"):
            moments = ensemble_moments(
                self.problem.model("fresh forcing", count, sensors), estimate, count, self.layout
            )
        noise = max(self.assumed_noise, self.job.observations.noise)
        result.tables["predictions"] = predictions_table(wells, moments, noise)

    def _distance(self, field: Array, other: Array) -> float:
        return math.sqrt(self.domain.average((field - other) ** 2))

    def _description(self) -> str:
        wells, modes = self.wells, self.model.modes
        solves = 2 * solve_counts(self.job.scenarios, modes, len(wells.points))[self.model.name]
        return (
            f"{self.problem.forms.space.dim():,} unknown heads, {self.domain.space.dim():,} unknown values of ln k, "
            f"{len(wells.points):,} wells, {len(wells.surveys)} survey(s), {self.job.scenarios:,} scenarios of "
            f"{modes:,} modes. Path: {self.model.name}, with {solves:,} {self.problem.method} solves an evaluation."
        )


def _span(readings: Array) -> float:
    return float(np.nanmax(readings) - np.nanmin(readings))
