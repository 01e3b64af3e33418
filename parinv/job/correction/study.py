"""The commands, for a model that is to be corrected."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.memory import peak_bytes
from parinv.base.parallel import on_root
from parinv.dynamics.corrections import Network
from parinv.dynamics.halving import Shift
from parinv.dynamics.misfit import Misfit
from parinv.inference.box import Box
from parinv.inference.run import Run
from parinv.job.correction.fitting import Fitted, Fitting
from parinv.job.correction.saved import JOB, add_model
from parinv.job.correction.schema import CorrectionJob
from parinv.job.correction.trials import Trials
from parinv.job.correction.truth import made_records, trials_to_make, true_curves, true_paths
from parinv.job.correction.unknowns import Unknowns
from parinv.job.correction.validation import Validation
from parinv.job.correction.verdict import Verdict
from parinv.job.correction.verifying import verify_fit, verify_free_run
from parinv.job.equations.gaps import gap_findings
from parinv.job.equations.made import result_of_made, steps_for_records
from parinv.job.equations.model import read_problem
from parinv.job.equations.pictures import time_axis, time_columns
from parinv.job.equations.reading import time_findings
from parinv.job.equations.search import misled_finding
from parinv.job.equations.setup import Setup
from parinv.job.equations.steps import FIT_FLOOR, Steps, add_steps, refined
from parinv.job.equations.study import SeriesStudy, modes_at_rest
from parinv.storage.results import Result
from parinv.taylor import taylor_test
from parinv.uncertainty.identifiability import undetermined_directions


class _Outcome(NamedTuple):
    trials: Trials
    fitted: Fitted
    verdict: Verdict | None
    """None if the fit was stopped."""
    misled: str = ""
    """An unknown whose values belie its gradient."""

    @classmethod
    def of(cls, trials: Trials, fitted: Fitted) -> "_Outcome":
        if fitted.fit.status == "stopped":
            return cls(trials, fitted, None)
        verdict = Verdict(trials, fitted.unknowns, fitted.fit.point)
        if fitted.fit.status == "converged" and (name := verdict.overlooked()):
            return cls(trials, replace(fitted, fit=replace(fitted.fit, status="stalled")), verdict, name)
        return cls(trials, fitted, verdict)


class CorrectionStudy:
    def __init__(self, job: CorrectionJob, run: Run) -> None:
        self.job, self.run = job, run
        self.setup = Setup(read_problem(job.plain(), run), job.plain(), run)

    def trials(self, setup: Setup | None = None) -> Trials:
        """Of the job's observed values or, if it has none, of records made from its truth."""
        setup, job = setup or self.setup, self.job
        if not (setup.has_data or job.truth):
            raise InputError("there are no observed values: give observations.file, or a [truth] to make them")
        return Trials.of(setup, setup.given if setup.has_data else made_records(job, setup), job.correction)

    def invert(self) -> Result:
        job, trials = self.job, self.trials()
        if job.is_validated:
            Validation(job, trials)  # refuses a bad file before the fit
        with self.run.progress.task("fit", announce=False):
            outcome, steps = _Outcome.of(trials, Fitting(trials, job, self.run).fitted()), Steps(self.setup)
            if self.setup.has_data:  # otherwise the records were made by the same steps
                outcome, steps = refined(self.setup, outcome, self._shift, self._refit)
        trials, fitted, verdict, misled = outcome
        validation = Validation(job, trials) if job.is_validated else None
        best = fitted.unknowns.misfit.moved_to(fitted.fit.point)
        # A fit that is stopped early may have followed only a first stretch of the records.
        curves = {"corrected": best.partial_curves(), "uncorrected": trials.uncorrected()}
        after, before = (trials.errors(each) for each in curves.values())

        result = Result.of_fit(fitted.fit)
        [ending] = result.findings
        result.summary |= {
            "unknowns": fitted.unknowns.count,
            "hidden": dict.fromkeys(trials.hidden, "unjudged"),
            "parameters": dict(zip(trials.system.parameters, best.parameters, strict=False)),
            "fit_rmse": after,
            "uncorrected_rmse": before,
            "penalty": fitted.penalty,
            "batches": len(trials.labels),
        }
        result.findings = [f"The corrected model's RMSE on {trials.source} is {_compared(after, before)}."]
        result.tables["states"] = _table(trials, curves["corrected"])
        if not verdict:
            result.findings.append("These are the states and the model so far, with no bands and no verdict.")
        else:
            curves |= self._add_judgement(result, trials, fitted, verdict, validation, curves["corrected"])
            self._add_method(result, fitted)
        add_steps(result, steps, trials.timelines)
        add_model(result, job, trials, fitted.unknowns, best)
        _add_curves(result, "states", trials, curves)
        result.findings += gap_findings(self.setup.bridged | (validation.trials.setup.bridged if validation else set()))
        result.findings += time_findings(self.setup.given, job.observations)
        result.findings += self.setup.findings()
        result.findings += [misled_finding(misled)] if misled else []
        result.findings += [ending, f"The corrected model is saved as {JOB}, which parinv simulate runs."]
        if ignored := [name for name in self.setup.given.ignored if not validation or name in validation.ignored]:
            result.findings.append(f"These columns were not used: {', '.join(ignored[:30])}.")
        return result

    def _shift(self, outcome: _Outcome, setup: Setup) -> Shift | str:
        if not outcome.verdict or outcome.fitted.fit.status == "iteration limit":
            return "the fit has not reached a minimum"
        finer = self.trials(setup.halved()).on_its_steps(outcome.fitted.unknowns.misfit)
        return outcome.verdict.shift(finer, FIT_FLOOR)

    def _refit(self, earlier: _Outcome, setup: Setup) -> _Outcome:
        trials = self.trials(setup)
        return _Outcome.of(trials, Fitting(trials, self.job, self.run).refitted(earlier.fitted))

    def _add_judgement(
        self,
        result: Result,
        trials: Trials,
        fitted: Fitted,
        verdict: Verdict,
        validation: Validation | None,
        corrected: list[Array],
    ) -> dict[str, list[Array]]:
        """How far a finished fit can be trusted. Returns the curves that go with that."""
        job, world = self.job, self.run.layout.world
        best = fitted.unknowns.misfit.moved_to(fitted.fit.point)
        result.summary |= {"undetermined": verdict.undetermined, "hidden": verdict.hidden}
        result.tables["deviations"] = _table(trials, verdict.deviations)
        if validation:
            started = validation.started(best)
            self._add_validation(result, validation, started)
            on_root(world, lambda: verify_free_run(result, trials, verdict, validation, started))
        else:
            on_root(world, lambda: verify_fit(result, trials, verdict, corrected))
        result.findings += verdict.findings()
        curves = {"corrected": corrected, "deviation": verdict.deviations}
        if job.truth and (not self.setup.has_data or job.truth.initial or not trials.hidden):
            curves["true"] = true_curves(job, trials)
            _add_errors(result, trials, curves, verdict.is_exact)
        elif job.truth:
            result.findings.append("[truth] was not compared with the fit, since it gives no hidden initial values.")
        _add_parameters(result, best, verdict, fitted.unknowns.box)
        return curves

    def simulate(self) -> Result:
        job = self.job
        steps = steps_for_records(self.setup, partial(true_paths, job), len(trials_to_make(job, self.setup)[0].labels))
        return result_of_made(made_records(job, steps.setup), steps, trials_to_make(job, steps.setup)[1].timelines)

    def check(self) -> Result:
        job, run = self.job, self.run
        if not (self.setup.has_data or job.truth):
            return SeriesStudy(self.setup.problem, job.plain(), run).check()
        trials, generator = self.trials(), run.stream("check").generator()
        if job.is_validated:
            Validation(job, trials)
        unknowns = Unknowns.of(trials, trials.misfit, job.correction).started(generator)
        misfit = trials.while_near_data(unknowns.misfit)
        direction = generator.uniform(0.5, 1, unknowns.count) * generator.choice([-1, 1], unknowns.count)
        direction[: len(unknowns.box.start)] = np.sign(unknowns.box.inward(unknowns.box.start))
        # A network that adds nothing has no slope in its inner weights, which would leave them untested.
        point = 1e-3 * direction * unknowns.corrective
        test = taylor_test(misfit.with_gradient, point, direction, step=1e-3)
        started = time.perf_counter()
        jacobian = misfit.linearised(point).jacobian
        seconds = time.perf_counter() - started
        memory = max(run.layout.world.allgather(peak_bytes()))

        result = Result({"status": "done" if test.passed else "failed", "taylor_order": test.order})
        result.summary |= {"unknowns": unknowns.count, "seconds_per_evaluation": seconds, "bytes_per_rank": memory}
        result.findings += [
            f"The job is valid: {len(trials.labels)} batch(es) of {', '.join(trials.measured[:12])} for "
            f"{unknowns.count} unknown(s). Hidden states: {', '.join(trials.hidden[:12]) or 'none'}.",
            test.finding,
            f"An evaluation takes {seconds:.2g} s and {memory / 2**20:,.0f} MiB a rank; a fit usually needs 100 to "
            "400, and a network as many for each start.",
        ]
        result.findings += gap_findings(self.setup.bridged)
        if not isinstance(unknowns.correction, Network):
            result.summary["undetermined"] = count = undetermined_directions(jacobian).shape[1]
            result.findings.append(f"Near the model as written, the data leave {count} direction(s) undetermined.")
        summary, finding = on_root(
            run.layout.world, lambda: modes_at_rest(trials.misfit.integrator.kernels, trials.first_point)
        )
        result.summary |= summary
        result.findings.append(finding)
        return result

    def _add_validation(self, result: Result, validation: Validation, started: Misfit) -> None:
        trials = validation.trials
        curves = {"corrected": started.partial_curves(), "uncorrected": trials.uncorrected()}
        after, before = (validation.errors(each) for each in curves.values())
        result.summary |= {"validation_rmse": after, "uncorrected_validation_rmse": before}
        start = (
            f"after the first {validation.settle:.0%}, which gave the hidden initial values"
            if validation.settle
            else "with the hidden initial values of the first fitted batch"
        )
        result.findings.append(f"Run freely through the validation record, {start}, it is {_compared(after, before)}.")
        _add_curves(result, "validation", trials, curves)
        result.tables["validation"] = _table(trials, curves["corrected"])

    def _add_method(self, result: Result, fitted: Fitted) -> None:
        section, network, errors = self.job.correction, fitted.unknowns.correction, fitted.held_out_errors
        if isinstance(network, Network):
            result.findings.append(
                f"A network of {network.units} unit(s) on {', '.join(network.inputs[:12])} corrects the rate of "
                f"{', '.join(network.equations[:12])}."
            )
        if len(errors):
            result.summary["held_out_errors"] = errors
            result.findings.append(
                f"The best of {len(errors)} start(s) missed the held-out data by {100 * errors.min():.2g}% of their "
                f"spread, and the worst by {100 * errors.max():.2g}%."
            )
        if section.method == "gauss-newton" and "evanescent" in section.model_fields_set:
            result.findings.append('With method = "gauss-newton", [correction.evanescent] was not used.')
        if section.method == "gauss-newton" and not section.penalty:
            judge = "held-out data" if len(errors) else "marginal likelihood"
            result.findings.append(f"The {judge} chose a penalty of {fitted.penalty:g} on the correction.")


def _compared(after: Mapping[str, float], before: Mapping[str, float]) -> str:
    def shown(error: float) -> str:
        return f"{error:.3g}" if np.isfinite(error) else "infinite"

    return ", ".join(f"{shown(after[name])} in {name} (uncorrected {shown(before[name])})" for name in [*after][:6])


def _add_parameters(result: Result, best: Misfit, verdict: Verdict, box: Box) -> None:
    errors, values = verdict.standard_errors, best.parameters[: len(box.start)]
    result.summary["standard_errors"] = errors
    for (name, error), value, at_bound in zip(errors.items(), values, box.at_bound(values), strict=True):
        result.findings.append(f"{name} = {value:.6g} ± {error:.2g}{', which is its bound' * bool(at_bound)}.")


def _add_errors(result: Result, trials: Trials, curves: Mapping[str, Sequence[Array]], is_exact: bool) -> None:
    """Each output's mean error over its mean size, in percent, and the mean of that over each group."""

    def percent(names: Sequence[str], rows: slice) -> float:
        columns = [trials.system.outputs.index(name) for name in names]
        ours, true = (np.vstack([each[rows, columns] for each in curves[key]]) for key in ("corrected", "true"))
        with np.errstate(all="ignore"):
            return float(np.mean(100 * np.abs(ours - true).mean(axis=0) / np.abs(true).mean(axis=0)))

    errors = {"measured": percent(trials.measured, slice(None))}
    finding = f"Against the truth, the measured states are {errors['measured']:.2g}% off"
    if trials.hidden:
        errors |= {"hidden": percent(trials.hidden, slice(None)), "initial": percent(trials.hidden, slice(1))}
        finding += f", and the hidden ones {errors['hidden']:.2g}%"
    if trials.hidden and not is_exact:
        columns = [trials.system.outputs.index(name) for name in trials.hidden]
        ours, true, deviation = (np.vstack(curves[key])[:, columns] for key in ("corrected", "true", "deviation"))
        result.summary["hidden_coverage_90"] = share = float(np.mean(np.abs(ours - true) <= ndtri(0.95) * deviation))
        finding += f"; their 90% intervals hold {share:.0%} of the true values"
    result.summary["percent_errors"] = errors
    result.findings.append(finding + ".")


def _add_curves(result: Result, view: str, trials: Trials, curves: Mapping[str, Sequence[Array]]) -> None:
    """All batches end to end: row, output."""
    result.arrays |= {f"{view}/{key}": np.vstack(each) for key, each in {**curves, "observed": trials.observed}.items()}
    result.arrays |= time_axis(view, trials.clocks)
    result.arrays |= {
        f"{view}/names": trials.system.outputs,
        f"{view}/labels": trials.labels,
        f"{view}/batch": np.repeat(np.arange(len(trials.labels)), [len(rows) for rows in trials.observed]),
        f"{view}/times": np.concatenate([each.timeline.samples for each in trials.misfit.experiments]),
    }


def _table(trials: Trials, curves: Sequence[Array]) -> pd.DataFrame:
    """The states in the model's order, then what else is solved for or measured."""
    outputs, times = trials.system.outputs, [each.timeline.samples for each in trials.misfit.experiments]
    table = pd.DataFrame(np.vstack(curves), columns=outputs)[list(dict.fromkeys([*trials.system.unknowns, *outputs]))]
    batches = zip(trials.labels, trials.clocks, times, strict=True)
    places = [pd.DataFrame({"batch": label} | time_columns(clock, each)) for label, clock, each in batches]
    return pd.concat([pd.concat(places, ignore_index=True), table], axis=1)
