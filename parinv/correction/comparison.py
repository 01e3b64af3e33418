"""A corrected model beside its records."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.correction.augmented import Augmented
from parinv.correction.fitting import Reached, Stages, refined_fit
from parinv.correction.likelihood import Independent, Likelihood, likelihood_of, priors_of
from parinv.correction.misfit import Misfit
from parinv.correction.saved import add_model, add_run, table_of
from parinv.correction.terms import Network
from parinv.correction.truth import Twin
from parinv.correction.validation import FreeRun, Validation
from parinv.correction.verifying import fitted_trial, free_trial
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Space, Values
from parinv.problem.formulation import Formulation
from parinv.problem.refinement import Steps, is_one_score
from parinv.problem.roles import Against, Comparison, Solution
from parinv.series.steps import add_steps
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import Trial

_UNTESTED = Steps(obstacle="a correction's steps are tested only where it is fitted alone")


class CorrectedComparison(Comparison):
    """Alone in its problem it is fitted by its own method, and then holds what that has `reached`."""

    def __init__(self, model: Augmented, twin: Twin, reached: Reached | None = None) -> None:
        self.model, self._trials, self._twin, self._reached = model, model.trials, twin, reached
        self._verdict = reached.verdict if reached else None
        self._setup = setup = model.trials.setup
        self._whole = whole = model.opened(model.misfit.zero)
        self.blocks, self.statistics = priors_of(model, twin.name), list(setup.sensors)
        self.names = [*setup.names, *self.blocks]
        if not is_one_score(setup.problem) or setup.sensors:
            self.objective = likelihood_of(model)
        elif setup.problem.scan is not None:
            raise InputError("scan has no effect with a correction, which is fitted from one start; remove it")
        else:
            self.method = self._solution
            # Only `check` uses this objective, and the model as written may have no solution for long.
            self.objective = Likelihood(whole.shortened(whole.followed()), None)

    def expected(self, values: Values) -> Likelihood:
        best = self._at(values)
        return Likelihood(best.aimed_at(best.curves(best.zero)), self._setup)

    def describe(self, result: Result) -> None:
        trials, setup = self._trials, self._setup
        result.summary |= {"unknowns": self.model.count, "batches": len(trials.timelines)}
        if isinstance(network := self.model.term, Network):
            result.note("correction.network", units=network.units, inputs=network.inputs, equations=network.equations)
        setup.add_records(result, trials.records)
        held_out = setup.term.held_out
        elsewhere = held_out.columns_of(setup) if isinstance(held_out, FreeRun) else ()
        result.note("series.unused", names=[name for name in trials.records.ignored if name not in elsewhere])

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        trials, best, reached, verdict = self._trials, self._at(values), self._reached, self._verdict
        curves, after, before = add_run(result, "states", trials, best)
        result.summary |= {"fit_rmse": after, "uncorrected_rmse": before}
        result.summary["hidden"] = dict.fromkeys(trials.hidden, "unjudged")
        result.note("correction.rmse", source=trials.records.source, after=after, before=before)
        if verdict:
            verdict.add_to(result)
        else:
            result.note("correction.general" if posterior else "correction.unjudged")
        if posterior:
            bands = verdict.deviations if verdict else best.deviations(self._root(posterior))[0]
            result.tables["deviations"] = table_of(trials, bands)
            result.arrays["states/deviation"] = np.vstack(bands)
            self._twin.add_errors(result, trials, curves, None if verdict and verdict.is_exact else bands)
        if reached:
            reached.add_to(result)
        add_steps(result, self._setup, reached.steps if reached else _UNTESTED, trials.timelines)
        add_model(result, self._twin.equations, self.model, best)

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: FreeRun | None) -> None:
        if posterior and held_out and self._setup.has_readings(held_out.data):
            run = Validation(held_out, self._trials)
            _, after, before = add_run(result, "validation", run.trials, run.started(self._at(values)), run.skipped)
            result.summary |= {"validation_rmse": after, "uncorrected_validation_rmse": before}
            result.note("correction.free_run", settle=held_out.settle, after=after, before=before)

    def trial(self, values: Values, posterior: Posterior | None, data: Any, against: Against) -> Trial | None:
        """A twin too is judged on the fitted records, since fresh noise on the same paths would tell no more."""
        if not posterior:
            return None
        if isinstance(data, FreeRun):
            return free_trial(Validation(data, self._trials), self._at(values), self._verdict, self._root(posterior))
        return fitted_trial(self._trials, self._at(values), self._verdict)

    def forecaster(self, data: Any, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        """Of every output, hidden or not."""
        run = Validation(data, self._trials) if isinstance(data, FreeRun) else None
        trials = run.trials if run else self._trials

        def outputs(parameters: Array, _: int) -> Array:
            misfit = run.started(self._whole.at(parameters)) if run else self._whole.at(parameters)
            return np.vstack(misfit.curves(misfit.zero))

        return trials.places.merge(pd.DataFrame({"quantity": trials.system.outputs}), how="cross"), outputs

    def _solution(self, formulation: Formulation) -> Solution:
        """Gauss–Newton steps down a ladder of penalties, from one start or a network's several; or evanescence."""
        reached = Stages(self.model).fitted()
        if self._setup.has_data:  # otherwise the records were made by the same steps
            reached = refined_fit(reached)
        final = CorrectedComparison(reached.model, self._twin, reached)
        point, layout = reached.model.opened(reached.fit.point).values, self._setup.run.layout
        # The variables are the values themselves, since the prior was only chosen with the fit.
        plain = {name: Independent(0 * each.mean, np.ones(len(each.mean))) for name, each in final.blocks.items()}
        space, posterior = Space(self._setup.model.parameters, plain, layout.within), None
        if verdict := reached.verdict:
            posterior = Posterior(space, layout, self._setup.stream, point, verdict.root.T * final._whole.sizes)
        return Solution(reached.fit, space.values(point), posterior, [final])

    def _at(self, values: Values) -> Misfit:
        return self._whole.at(parameters_of(self.names, values))

    def _root(self, posterior: Posterior) -> Array:
        """F, where F Fᵀ is the covariance of a point of the opened misfit."""
        if self._verdict:
            return self._verdict.root
        rows = by_name(self.names, posterior.space.values(posterior.point), np.diag(1 / self._whole.sizes))
        variances, directions = np.linalg.eigh(posterior.covariance(posterior.space.pull_back(posterior.point, rows)))
        return directions * np.sqrt(variances.clip(0))
