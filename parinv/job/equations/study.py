"""The commands, for any problem that fits scalar parameters to time series."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.base.memory import peak_bytes
from parinv.base.parallel import on_root, together
from parinv.dynamics import Ensemble, Kernels, Start, modes
from parinv.dynamics.halving import Shift, followed, forced_as_if_halved
from parinv.inference.optimiser import Fit
from parinv.inference.run import Run
from parinv.job.equations import pictures
from parinv.job.equations.batches import Batches
from parinv.job.equations.gaps import gap_findings
from parinv.job.equations.made import simulated
from parinv.job.equations.problem import Problem
from parinv.job.equations.reading import record_findings
from parinv.job.equations.room import members_with_room
from parinv.job.equations.schema import SeriesJob
from parinv.job.equations.scoring import Chain, Scored, Total, build_total, chosen_features
from parinv.job.equations.search import Search, misled_finding
from parinv.job.equations.setup import Setup
from parinv.job.equations.steps import FIT_FLOOR, Steps, add_steps, refined
from parinv.job.equations.uncertainty import Uncertainty, no_errors, uncertainty_of
from parinv.job.equations.verifying import Verifier
from parinv.scores.features import Composed
from parinv.scores.noise import SensorNoise
from parinv.scores.series import Features
from parinv.storage.results import Result
from parinv.taylor import taylor_test


@dataclass(frozen=True)
class Estimate:
    chain: Chain
    search: Search
    fit: Fit
    uncertainty: Uncertainty
    steps: Steps

    @classmethod
    def of(cls, setup: Setup, chain: Chain, search: Search, fit: Fit) -> "Estimate":
        if fit.status in ("converged", "stalled"):
            uncertainty = uncertainty_of(setup, chain, search, fit.point)
        else:
            uncertainty = no_errors(setup, fit.point, "the fit has not reached a minimum")
        return cls(chain, search, fit, uncertainty, Steps(setup))


class SeriesStudy:
    def __init__(self, problem: Problem, job: SeriesJob, run: Run) -> None:
        self.problem, self.job, self.run = problem, job, run
        self.setup = Setup(problem, job, run)
        self._verifier = Verifier(self.setup)

    def chain(self, setup: Setup | None = None) -> Chain:
        """On the job's observed values or, if it has none, on records made from its truth."""
        setup = setup or self.setup
        setup.reserve(members_with_room(setup.extent.samples * setup.extent.quantities or 1))
        records = setup.given if setup.has_data else setup.made_records()
        batches = setup.batches(records)
        ensembles = setup.ensembles(batches, self.run.stream("forcing"), setup.box.start)
        with together(self.run.layout.world):
            scored = Scored.of(self._features(batches), batches)
        return Chain(records, batches, ensembles, scored, self._total(batches, scored, ensembles))

    def _features(self, batches: Batches) -> Features | None:
        return chosen_features(self.problem, self.job, batches)

    def _total(self, batches: Batches, scored: Scored, ensembles: Sequence[Ensemble]) -> Total:
        with together(self.run.layout.world):
            return build_total(self.job, self.run, batches, scored, ensembles, self.setup.noise)

    def estimate(self) -> Estimate:
        names, job = list(self.problem.parameters), self.job
        if not names:
            raise InputError(
                "no parameter is free; write one as NAME = { start = 1, bounds = [0, 10] } in [parameters]"
            )
        if not self.setup.has_data and (unknown := [name for name in names if name not in job.truth]):
            raise InputError(
                f"there are no observed values: give observations.file, or truth.{unknown[0]} to make them"
            )
        chain = self.chain()
        search = Search(chain.total, self.setup.box, self.run, names)
        first = Estimate.of(self.setup, chain, search, search.fit(search.scan(job.scan), job.score.is_log_density))
        if not self.setup.has_data:  # the records were made by the same steps
            return first
        last, steps = refined(self.setup, first, self._shift, self._refit)
        return replace(last, steps=steps)

    def _refit(self, earlier: Estimate, setup: Setup) -> Estimate:
        chain, search = self.chain(setup), earlier.search
        return Estimate.of(setup, chain, search, search.refit(chain.total, earlier.fit, setup.stage))

    def _shift(self, estimate: Estimate, setup: Setup) -> Shift | str:
        """Newton's method, on the change that halved steps make to the gradient."""
        chain, point, errors, box = estimate.chain, estimate.fit.point, estimate.uncertainty.errors, setup.box
        if np.isnan(errors.covariance).all():
            return "there are no standard errors to compare it with"

        def test() -> dict[str, Any]:
            alike = [forced_as_if_halved(each, self.run.stream("forcing")) for each in chain.ensembles]
            coarse, finer = self._total(chain.batches, chain.scored, alike)(point)[1], self.chain(setup.halved()).total
            gradients = []

            def newton_step(moves: Array) -> Array:
                gradients.append(finer((point + moves).clip(box.low, box.high))[1])
                return errors.influence @ (coarse - gradients[-1])

            moves = followed(newton_step, errors.standard_errors)
            return {"moves": moves, "freed": errors.held & (gradients[-1] * box.inward(point) < 0)}

        with self.run.progress.task(stage := setup.stage("test of the steps")):
            found = self.run.remember(stage, test)
        moves, scales = np.where(found["freed"], [[np.inf], [0.0]], [found["moves"], errors.standard_errors])
        return Shift(estimate.uncertainty.names, moves, scales, FIT_FLOOR * box.sizes(point))

    def invert(self) -> Result:
        return self.result_of(self.estimate())

    def result_of(self, estimate: Estimate) -> Result:
        chain, search, fit, uncertainty = estimate.chain, estimate.search, estimate.fit, estimate.uncertainty
        names, job = uncertainty.names, self.job
        weight, rows = search.total.weight, chain.total.rows
        # The objective is the mean score of a row, whatever the search scaled it by.
        factor = (job.score.weight or 1.0) / (weight * rows)
        result = Result.of_fit(replace(fit, objectives=[factor * value for value in fit.objectives]))
        result.findings[:0] = [uncertainty.answer(job.truth), *uncertainty.findings(), *self._search_findings(search)]
        result.findings += self._data_findings(chain) + self._start_findings(chain.ensembles[0], fit.point)
        result.summary |= self._sizes(chain) | {
            "parameters": dict(zip(names, fit.point, strict=True)),
            "initial_objective": factor * weight * search.initial,
            "failed_points": len(search.failures),
        }
        result.summary |= uncertainty.summary()
        add_steps(result, estimate.steps, [chain.batches.timeline])
        result.arrays["history/parameters"] = np.reshape(search.trace, (-1, len(names)))
        if job.truth:
            result.summary["truth"] = job.truth
        if fit.status == "stopped":
            return result
        for index, (points, values) in enumerate(search.profiles(fit.point)):
            result.arrays |= {
                f"profiles/{index}/parameter": points,
                f"profiles/{index}/score": factor * weight * values,
            }
        self._add_predictions(result, chain, fit.point)
        self._verifier.add_to(result, chain, fit.point, estimate.steps.setup.problem.halvings)
        return result

    def simulate(self) -> Result:
        return simulated(self.setup)

    def check(self) -> Result:
        setup, system, world = self.setup, self.problem.system, self.run.layout.world
        result = Result({"status": "done", "states": len(system.states), "algebraic": len(system.algebraic)})
        result.findings.append(
            f"The job is valid: {len(system.states)} state(s), {len(system.algebraic)} algebraic variable(s) and "
            f"{len(system.parameters)} free parameter(s)."
        )
        start = setup.box.start
        if len(start):
            chain = self.chain()
            ensemble = chain.ensembles[0]
            result.summary |= self._sizes(chain)
            result.findings += self._data_findings(chain)
            self._check_gradient(result, chain.total)
        else:
            [ensemble, *_] = setup.ensembles(setup.batches(setup.given), self.run.stream("forcing"), start)
        result.findings += self._start_findings(ensemble, start)
        summary, finding = on_root(world, lambda: self._modes(ensemble))
        result.summary |= summary
        result.findings.append(finding)
        return result

    def _modes(self, ensemble: Ensemble) -> tuple[dict[str, Any], str]:
        return modes_at_rest(ensemble.integrator.kernels, ensemble.initial(self.setup.box.start)[0])

    def _check_gradient(self, result: Result, total: Total) -> None:
        box, world = self.setup.box, self.run.layout.world
        direction = box.inward(box.start) * self.run.stream("check").generator().uniform(0.5, 1, len(box.start))
        test = taylor_test(total, box.start, direction)
        started = time.perf_counter()
        total(box.start)
        seconds = time.perf_counter() - started
        memory = max(world.allgather(peak_bytes()))
        result.summary |= {"taylor_order": test.order, "seconds_per_evaluation": seconds, "bytes_per_rank": memory}
        if not test.passed:
            result.summary["status"] = "failed"
        result.findings += [
            test.finding,
            f"An evaluation takes {seconds:.2g} s and {memory / 2**20:,.0f} MiB a rank; a fit usually needs 30 to 150.",
        ]

    def _search_findings(self, search: Search) -> list[str]:
        findings = []
        if np.nanargmin(search.scan_values):
            findings.append(f"The fit began at the best of {len(search.scanned)} points scanned between the bounds.")
        if search.misled:
            findings.append(misled_finding(search.misled))
        if search.failures:
            findings.append(
                f"{len(search.failures)} trial point(s) were passed over. At the first, {search.failures[0]}."
            )
        return findings

    def _sizes(self, chain: Chain) -> dict[str, Any]:
        return {
            "batches": len(chain.batches.observed),
            "scored_rows": chain.total.rows,
            "scored_outputs": chain.total.objectives[0].score.outputs,
            "steps": chain.batches.timeline.steps,
            "features": chain.scored.section and chain.scored.section.model_dump(exclude_none=True),
        }

    def _data_findings(self, chain: Chain) -> list[str]:
        records, batches, section = chain.records, chain.batches, chain.scored.section
        times = batches.timeline.samples
        findings = [
            f"Scored {len(batches.observed):,} batch(es) of {', '.join(batches.quantities[:12])} from "
            f"{records.source}, for t = {times[0]:g} to {times[-1]:g}."
        ]
        findings += record_findings(records, self.job.observations)
        if batches.observed[..., 0].size < 0.25 * len(records.labels) * len(records.times):
            findings.append("The window leaves out most of the records; observations.cut = true would use them all.")
        if section and not (self.job.features or section.series):
            pooled = f", in pooled windows of {section.pool:g}" if section.pool else ""
            findings.append(
                f"The job has no [features], so means over blocks of {section.block:g} were scored{pooled}."
            )
        if batches.interval and (gaps := np.isnan(Composed(chain.scored.features)(batches.observed)[0]).mean()):
            findings.append(f"Gaps leave out {100 * gaps:.2g}% of the scored values.")
        if batches.left_out:
            findings.append(f"{batches.left_out:,} more batch(es) were left out, for a long gap in a known input.")
        return findings + self.setup.findings() + gap_findings(self.setup.bridged)

    def _start_findings(self, ensemble: Ensemble, parameters: Array) -> list[str]:
        """A state that was given no value, not even a guess, may have been forgotten."""
        states, start = self.problem.system.states, ensemble.start
        point, _ = ensemble.initial(parameters)
        resting = [
            f"{name} = {value:.4g}"
            for name, value in zip(states, point, strict=False)
            if name not in start.given and name not in self.problem.start.guesses
        ]
        return [f"With no initial value, these start at rest: {', '.join(resting[:12])}."] if resting else []

    def _add_predictions(self, result: Result, chain: Chain, parameters: Array) -> None:
        def add() -> None:
            noise = SensorNoise(self.setup.noise_at(parameters), self.run.stream("noise"))
            predicted = [pictures.members(each, parameters, self.job.scenarios, noise) for each in chain.ensembles]
            result.arrays |= pictures.comparison(chain.batches, chain.scored, predicted[0])
            result.tables["predictions"] = pictures.prediction_table(chain.batches, predicted)

        on_root(self.run.layout.world, add)


def modes_at_rest(kernels: Kernels, point: Array) -> tuple[dict[str, Any], str]:
    """For a summary and as a finding: the modes at the steady state near the initial `point`, or else at that."""
    place, unknowns = "at the steady state", kernels.system.unknowns
    parameters, series = np.split(point[len(unknowns) : -1], [len(kernels.system.parameters)])
    try:
        steady = Start(guesses=dict(zip(unknowns, point.tolist(), strict=False)))
        point, _ = steady.solve(kernels, parameters, series.tolist())
        summary: dict[str, Any] = {"steady_state": dict(zip(unknowns, point, strict=False))}
    except SolveError:
        place, summary = "at the initial values, since no steady state was found", {}
    values = modes(kernels, point)
    summary["modes"] = [[value.real, value.imag] for value in values]
    least = f"{values[0].real:.4g}" + (f" ± {abs(values[0].imag):.4g}i" if values[0].imag else "")
    return summary, f"The least damped of the {len(values)} mode(s) {place} is {least}."
