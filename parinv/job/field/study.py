"""The commands for a field problem."""

import math
import time

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError, Stopped
from parinv.base.memory import peak_bytes
from parinv.base.parallel import divisors
from parinv.inference.optimiser import Fit
from parinv.job.field.fitting import Fitting, span
from parinv.job.field.outputs import add_maps, observations_table
from parinv.job.field.plan import Size
from parinv.job.field.posterior import FieldPosterior
from parinv.job.field.predictions import add_predictions
from parinv.objective import Objective
from parinv.pde.paths import ResponsePath
from parinv.storage.results import Result
from parinv.taylor import taylor_test
from parinv.uncertainty.diagnostics import similarity
from parinv.uncertainty.forecast import NINETY_PERCENT

_TYPICAL_EVALUATIONS = 150
"""Of a fit with its uncertainty."""


class FieldStudy(Fitting):
    def invert(self) -> Result:
        if not (self.problem.wells.surveys or self.job.truth):
            raise InputError("there is nothing to fit: give readings in observations.file, or a [truth] to make them")
        self._size_of_fit()
        prior = self.prior  # a missing mean is refused before any readings are made
        self.run.progress.say(self._description())
        objective = self.objective(self.weight)
        fit = self.minimise(objective, "fit")
        result = Result.of_fit(fit)
        result.summary |= {"parameters": {}, "path": self.model.name, "solver": self.problem.method}
        result.summary |= {"weight": self.weight, "assumed_noise": self.assumed_noise}
        best = prior.parameters(fit.point)
        fields = {"estimate": best, "best_fit": best, "prior_mean": prior.mean, "truth": self.truth}
        try:
            self.run.pause()
            self._go_beyond_the_fit(result, fields, objective, fit)
        except Stopped:
            pass
        except SolveError as error:
            self.notes.append(f"The fit is saved, but what follows it ended early, with no predictions: {error}.")
        self._add_answer(result, fields)
        result.findings += self.notes
        add_maps(result, self.domain, self.wells, fields)
        return result

    def simulate(self) -> Result:
        wells = self.made_wells()
        source = "the prior mean, as the job has no [truth]" if self.truth is None else "the true field"
        finding = f"Made {len(wells.surveys)} survey(s) of {len(wells.points)} wells from {source}."
        result = Result({"status": "done"}, tables={"observations": observations_table(wells)}, findings=[finding])
        add_maps(result, self.domain, wells, {"truth": self.prior.mean if self.truth is None else self.truth})
        return result

    def check(self) -> Result:
        size, direct = self._size_of_fit(), self.problem.method == "direct"
        # A job that is only a model: any field, any wells and any noise will test its gradient.
        self.any_level_will_do = only_a_model = not (self.problem.wells.surveys or self.job.truth)
        if only_a_model and not self.job.observations.noise:
            readings = self.wells.readings  # where nothing flows, they differ by rounding alone
            self.assumed_noise = max(span(readings), 1e-4 * float(np.abs(readings).max())) or 1.0
        objective, world = self.objective(), self.layout.world
        direction = self.prior.white_noise(self.run.stream("direction"))
        point = 0.1 * self.prior.white_noise(self.run.stream("point"))
        test = taylor_test(objective.score_alone, point, direction, self.domain.comm)
        started = time.perf_counter()
        value, _ = objective(point)
        seconds = world.allreduce(time.perf_counter() - started, op=MPI.MAX)
        memory = world.allreduce(peak_bytes(), op=MPI.MAX)
        predicted = {f"{world.size // n}×{n}": size.bytes_per_rank(n, direct) for n in divisors(world.size)}
        verdict, passed = test.finding, test.passed
        if only_a_model and test.is_constant:
            verdict = "The solution does not depend on the field, as when nothing flows, so it has no gradient to test."
            passed = True
        summary = {
            "status": "done" if passed else "failed",
            "taylor_order": test.order,
            "objective": value,
            "seconds_per_evaluation": seconds,
            "bytes_per_rank": memory,
            "predicted_bytes_per_rank": predicted,
            "predicted_seconds": _TYPICAL_EVALUATIONS * seconds,
            "path": self.model.name,
            "solver": self.problem.method,
        }
        findings = [
            f"The job is valid. {self._description()}",
            verdict,
            f"On {self.layout} ranks an evaluation took {seconds:.2g} s and {memory / 2**30:.2f} GiB a rank. "
            f"A whole fit takes about {_TYPICAL_EVALUATIONS}, or {math.ceil(_TYPICAL_EVALUATIONS * seconds):,} s.",
            "Expect a whole run to need, for each rank: "
            + ", ".join(f"{count / 2**30:.1f} GiB on {layout}" for layout, count in predicted.items())
            + ".",
        ]
        return Result(summary, findings=findings + self.notes)

    def distance(self, field: Array, other: Array | float) -> float:
        """The root mean square difference over the domain."""
        return math.sqrt(self.domain.average((field - other) ** 2))

    def _size_of_fit(self) -> Size:
        return self.problem.size_of_fit(self.job.score.is_log_density and isinstance(self.model, ResponsePath))

    def _go_beyond_the_fit(
        self, result: Result, fields: dict[str, Array | None], objective: Objective, fit: Fit
    ) -> None:
        """The posterior and the predictions. What is done before a stop or a failed solve is kept."""
        settings, estimate, posterior = self.job.uncertainty, self.prior.parameters(fit.point), None
        if fit.status in ("converged", "stalled"):
            posterior = FieldPosterior(self, objective, fit)
            fields["estimate"] = estimate = posterior.mean
            result.summary["level_iterations"] = [level.iterations for level in posterior.level_fits]
        if posterior and settings.enabled:
            fields["std"] = posterior.deviation()
            fields |= {f"sample_{number + 1}": posterior.sample(number) for number in range(settings.samples)}
            curvatures = posterior.laplace.curvatures
            result.arrays["field_curvatures"] = curvatures[np.isfinite(curvatures)]
        with self.run.progress.task("predicting on fresh scenarios"):
            add_predictions(result, self, estimate, posterior if settings.enabled else None)

    def _add_answer(self, result: Result, fields: dict[str, Array | None]) -> None:
        estimate, deviation, name = fields["estimate"], fields.get("std"), "ln k" if self.problem.is_darcy else "m"
        assert estimate is not None
        low, high = self.domain.extremes(estimate)
        result.summary["field_mean"] = self.domain.average(estimate)
        answer = [
            f"The estimate of {name} runs from {low:.3g} to {high:.3g}, with mean {result.summary['field_mean']:.3g}."
        ]
        if deviation is not None:
            result.summary["field_std"] = self.distance(deviation, 0.0)
            answer[0] += f" Its standard deviation at a point is typically {result.summary['field_std']:.2g}."
        if self.truth is not None:
            rmse, before = self.distance(estimate, self.truth), self.distance(self.prior.mean, self.truth)
            likeness = similarity(
                estimate, self.truth, float(np.ptp(self.domain.extremes(self.truth))), self.domain.average
            )
            result.summary |= {"rmse": rmse, "prior_rmse": before, **likeness.summary()}
            answer.append(f"Against the true field its RMSE is {rmse:.3g}; that of the prior mean is {before:.3g}.")
            if deviation is not None:
                covered = self.domain.average(
                    (np.abs(estimate - self.truth) <= NINETY_PERCENT * deviation).astype(float)
                )
                result.summary["field_coverage_90"] = covered
                answer[1] += f" The 90% intervals hold the truth over {covered:.0%} of the domain."
        result.findings[:0] = answer

    def _description(self) -> str:
        wells, modes, scenarios = self.wells, self.model.modes, self.job.scenarios
        solves = {"modes": modes, "reciprocity": len(wells.points)}.get(self.model.name, scenarios)
        return (
            f"{self.problem.forms.space.dim():,} state unknowns, {self.domain.space.dim():,} field unknowns, "
            f"{len(wells.points):,} wells, {len(wells.surveys)} survey(s), {scenarios:,} scenarios of {modes:,} modes. "
            f"Path: {self.model.name}, with {solves:,} forward and adjoint solves ({self.problem.method})."
        )
