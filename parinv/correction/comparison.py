"""A corrected model beside its records."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.correction.augmented import Augmented
from parinv.correction.fitting import Reached, Stages, refined_fit
from parinv.correction.likelihood import (
    Likelihood,
    initial_name,
    posterior_of,
    priors_of,
    refuse_for_general_method,
    root_of,
)
from parinv.correction.misfit import Misfit
from parinv.correction.saved import add_curves, add_errors, add_model, table_of
from parinv.correction.terms import Network
from parinv.correction.truth import Twin
from parinv.correction.validation import FreeRun, Noises, Validation, sampled_rows
from parinv.correction.verdict import LEAST_NOISE
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Values
from parinv.problem.formulation import Formulation
from parinv.problem.refinement import Steps, is_one_score
from parinv.problem.roles import Against, Comparison, Solution
from parinv.series.steps import add_steps
from parinv.storage.results import Result
from parinv.uncertainty.identifiability import undetermined_directions
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import Trial


class CorrectedComparison(Comparison):
    """Alone in its problem it is fitted by its own method, which leaves what it has `reached` and on what `steps`."""

    def __init__(
        self, model: Augmented, by: str, twin: Twin, reached: Reached | None = None, steps: Steps | None = None
    ) -> None:
        self.model, self._by, self._twin, self._reached = model, by, twin, reached
        self._trials, self._setup, self._verdict = (
            model.trials,
            model.trials.setup,
            reached.verdict if reached else None,
        )
        self._steps = steps or Steps(obstacle="a correction's are tested only where it is fitted alone")
        setup, self._whole = self._setup, model.opened(model.misfit.zero)
        self.names, self.blocks = [*setup.names, by, initial_name(by)], priors_of(model, by)
        self.statistics = list(setup.sensors)
        if is_one_score(setup.problem) and not setup.sensors:
            if setup.problem.scan is not None:
                raise InputError("scan has no effect with a correction, which is fitted from one start; remove it")
            # Only `check` uses this objective, and the model as written may have no solution for long.
            self.method, self.objective = (
                self._solution,
                Likelihood(self._whole.shortened(self._whole.followed()), None),
            )
        else:
            refuse_for_general_method(model)
            self.objective = Likelihood(self._whole, setup)

    def expected(self, values: Values) -> Likelihood:
        best = self._at(values)
        return Likelihood(best.aimed_at(best.curves(best.zero)), self._setup)

    def describe(self, result: Result) -> None:
        model, trials, setup = self.model, self._trials, self._setup
        result.summary |= {"unknowns": model.count, "batches": (batches := len(trials.timelines))}
        if isinstance(network := model.term, Network):
            result.note("correction.network", units=network.units, inputs=network.inputs, equations=network.equations)
        elif self.method and not self._reached:
            near, noise = model.misfit.shortened(model.misfit.followed()), max(trials.stated_noise, LEAST_NOISE)
            count = result.summary["undetermined"] = undetermined_directions(
                near.linearised(near.zero).jacobian, noise
            ).shape[1]
            result.note("correction.directions_at_start", count=count)
        if not self._reached:
            result.note(
                "correction.sizes",
                batches=batches,
                measured=trials.measured,
                unknowns=model.count,
                hidden=trials.hidden,
            )
        setup.add_records(result, trials.records)
        held_out = setup.term.held_out
        elsewhere = held_out.columns_of(setup) if isinstance(held_out, FreeRun) else ()
        result.note("series.unused", names=[name for name in trials.records.ignored if name not in elsewhere])

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        trials, best, truth = self._trials, self._at(values), self._twin.truth
        # A fit that is stopped early may have followed only a first stretch of the records.
        curves = {"corrected": best.partial_curves(), "uncorrected": trials.misfit.partial_curves()}
        after, before = (trials.errors(each) for each in curves.values())
        result.summary |= {
            "hidden": dict.fromkeys(trials.hidden, "unjudged"),
            "fit_rmse": after,
            "uncorrected_rmse": before,
        }
        result.lead("correction.rmse", source=trials.records.source, after=after, before=before)
        result.tables["states"] = table_of(trials, curves["corrected"])
        if not posterior:
            result.note("correction.unjudged")
        else:
            curves["deviation"] = (
                self._verdict.deviations if self._verdict else best.deviations(self._root(posterior))[0]
            )
            result.tables["deviations"] = table_of(trials, curves["deviation"])
            if self._verdict:
                self._verdict.add_to(result)
            else:
                result.note("correction.general")
            if self._setup.problem.truth is not None:
                if truth.initial or not (self._setup.has_data and trials.hidden):
                    curves["true"] = self._twin.curves(trials)
                    add_errors(result, trials, curves, is_exact=bool(self._verdict and self._verdict.is_exact))
                else:
                    result.note("correction.truth_unused")
        if self._reached:
            self._reached.add_to(result)
        add_steps(result, self._setup, self._steps, trials.timelines)
        add_model(result, self._twin.equations, self.model, best)
        add_curves(result, "states", trials, curves)

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: FreeRun | None) -> None:
        if not (posterior and held_out and self._setup.has_readings(held_out.data)):
            return
        validation = Validation(held_out, self._setup, self._trials.section)
        trials, started = validation.trials, validation.started(self._at(values))
        curves = {"corrected": started.partial_curves(), "uncorrected": trials.misfit.partial_curves()}
        after, before = (trials.errors(each, validation.skipped) for each in curves.values())
        result.summary |= {"validation_rmse": after, "uncorrected_validation_rmse": before}
        result.note("correction.free_run", settle=held_out.settle, after=after, before=before)
        result.tables["validation"] = table_of(trials, curves["corrected"])
        add_curves(result, "validation", trials, curves)

    def trial(self, values: Values, posterior: Posterior | None, data: Any, against: Against) -> Trial | None:
        """Members are records that the model might have made. A twin too is judged on the fitted ones, since fresh
        noise on the same paths would tell no more."""
        if not posterior:
            return None
        trials, verdict, best, setup = self._trials, self._verdict, self._at(values), self._setup
        stated, curves = setup.noise_at(best.parameters[: len(setup.names)]), best.curves(best.zero)
        unexplained, correlation = (verdict.unexplained, verdict.correlation) if verdict else (1.0, 1.0)
        if not isinstance(data, FreeRun):
            rows, observed = sampled_rows(trials, [1] * len(curves))
            observed[:, stated == 0] = np.nan  # a noise taken from these residuals would suit them whatever they are
            noises, paths = Noises(stated * unexplained, np.ones(len(stated))), np.vstack(curves)[rows, : len(stated)]
            what = "the fitted records, with the stated noise"
        else:
            validation = Validation(data, setup, trials.section)
            rows, observed = sampled_rows(validation.trials, validation.skipped)
            levels = np.where(stated > 0, stated, np.array([*trials.errors(curves).values()]) / unexplained)
            noises, started = Noises(levels, np.where(stated > 0, 1.0, correlation)), validation.started(best)
            root, paths = self._root(posterior), np.array(np.nan)
            if stated.all() or not (verdict and verdict.is_exact):
                with suppress(SolveError):  # the run's RMSE is then infinite, which says it all
                    paths = validation.paths(started, rows, root, noises, setup.stream.child("fresh weights"))
            what = "the validation record, with " + (
                "the stated noise" if stated.all() else "noise like the fit's residuals"
            )
        if not ((present := ~np.isnan(observed)).any() and np.isfinite(paths).all()):
            return None
        members = paths + noises.draw(trials.measured, rows, setup.stream.child("fresh noise"))
        return Trial(what, members[:, present], observed[present][None])

    def forecaster(self, data: Any, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        """Every output, hidden or not. Records with no readings start as the first fitted batch did."""
        trials, validation = self._trials, None
        if isinstance(data, FreeRun):
            initial = dict(zip(trials.system.states, self._at(values).courses[0].initial.tolist(), strict=False))
            validation = Validation(
                data, self._setup, trials.section, {} if self._setup.has_readings(data.data) else initial
            )
            trials = validation.trials

        def outputs(parameters: Array, _: int) -> Array:
            misfit = validation.started(self._whole.at(parameters)) if validation else self._whole.at(parameters)
            return np.vstack(misfit.curves(misfit.zero))

        quantities = pd.DataFrame({"quantity": trials.system.outputs})
        return trials.places.merge(quantities, how="cross"), outputs

    def _solution(self, formulation: Formulation) -> Solution:
        """Gauss–Newton steps down a ladder of penalties, from one start or a network's several; or evanescence."""
        reached, steps = Stages(self.model).fitted(), Steps()
        if self._setup.has_data:  # otherwise the records were made by the same steps
            reached, steps = refined_fit(reached)
        model, verdict = reached.model, reached.verdict
        final, best = CorrectedComparison(model, self._by, self._twin, reached, steps), model.opened(reached.fit.point)
        shapes = {name: np.zeros(1) for name in self._setup.names} | {n: each.mean for n, each in final.blocks.items()}
        posterior = posterior_of(model, self._by, best, verdict.root) if verdict else None
        return Solution(reached.fit, by_name(self.names, shapes, best.values), posterior, [final])

    def _at(self, values: Values) -> Misfit:
        return self._whole.at(parameters_of(self.names, values))

    def _root(self, posterior: Posterior) -> Array:
        return self._verdict.root if self._verdict else root_of(posterior, [*self.names], self._whole.sizes)
