"""A fitted problem: its values and their uncertainty, and all that can be done with them."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.errors import InputError, SolveError, Stopped
from parinv.base.parallel import all_or_none, on_root, together
from parinv.inference.optimiser import Fit
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import box_of
from parinv.problem.formulation import Formulation
from parinv.problem.roles import Against, Solution
from parinv.storage.results import Result
from parinv.storage.saving import save_result
from parinv.uncertainty.guesses import add_guesses
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import verification


class Estimate:
    """What `fit` returns. Printing it tells what was found, in words.

    Under `mpiexec` every rank has the same one, and all must call `verify`, `forecast` and `save` together.
    """

    def __init__(self, formulation: Formulation, solution: Solution) -> None:
        self._formulation, self._solution, self._run = formulation, solution, formulation.run
        self._posterior, space = solution.posterior, formulation.space
        self.values: dict[str, Any] = {name: space.gathered(name, each) for name, each in solution.values.items()}
        """Each unknown's: a number, or an array. A field has a value at each of its `points`."""
        self.points = {
            name: space.gathered(name, points) for each in solution.comparisons for name, points in each.points.items()
        }
        """For each field, the vertices of its mesh: a row for each."""
        self._terms = [Result() for _ in solution.comparisons]
        self._verdicts = [Result() for _ in solution.comparisons]
        for comparison, result in zip(solution.comparisons, self._terms, strict=True):
            comparison.report(result, solution.values, self._posterior)
            comparison.describe(result)
        self._predict_and_verify()
        self.result = self._whole_result()

    @property
    def posterior(self) -> Posterior:
        if not self._posterior:
            raise SolveError(f"this estimate has no error bars. {self}")
        return self._posterior

    @property
    def summary(self) -> dict[str, Any]:
        """As in summary.json. Its `status` is "converged" if all went well."""
        return self.result.summary

    @property
    def tables(self) -> Mapping[str, pd.DataFrame]:
        """Those that `save` writes, such as `predictions`."""
        return self.result.tables

    def __repr__(self) -> str:
        return repr(self.result)

    def verify(self, data: Any, term: int = 0) -> dict[str, Any]:
        """Whether the fitted model predicts other data as well as it claims to. The verdict joins the report.

        It returns, among others, the `calibration` in words and `coverage_90`, the share inside the 90% intervals.
        """
        simulator = self._formulation.simulators[term]
        with all_or_none(self._run.layout.world):
            if not simulator.has_readings(data := simulator.accepted(data)):
                raise InputError("these data have no readings to verify against")
            self._verify(term, data, "held out")
            self.result = self._whole_result()
        return self._verdicts[term].summary.get("verification", {})

    def forecast(self, data: Any = None, term: int = 0, samples: int = 200) -> pd.DataFrame:
        """What the model gives at the places or times of `data`, by default the fitted ones: a row for each.

        Each sample runs the full model with other values from the posterior and another forcing, so the 5% and 95%
        columns cover both. They leave out the sensors' noise.
        """
        comparison, layout, outputs = self._solution.comparisons[term], self._run.layout, []
        with all_or_none(layout.world):
            data = self._formulation.data[term] if data is None else self._formulation.simulators[term].accepted(data)
            table, outputs_of = comparison.forecaster(data, self._solution.values)
            for number in range(samples):
                parameters = parameters_of(comparison.names, self.posterior.local_sample(number))
                with together(layout.world):
                    outputs.append(outputs_of(parameters, number).ravel())
        low, high = np.quantile(outputs, [0.05, 0.95], axis=0)
        return table.assign(
            **{"mean": np.mean(outputs, axis=0), "std": np.std(outputs, axis=0), "5%": low, "95%": high}
        )

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write what `parinv invert` writes, and return the report's page. Earlier results need `overwrite`."""
        problem = self._formulation.problem
        stated = {"unknowns": {name: repr(each) for name, each in problem.unknowns.items()}, "seed": self._run.seed}
        stated["terms"] = {number + 1: repr(term.model) for number, term in enumerate(problem.terms)}
        with all_or_none(self._run.layout.world):
            return save_result(self.result, stated, Path(folder), self._run.layout, overwrite)

    def _predict_and_verify(self) -> None:
        """On held-out data if there are any, else on fresh data of the truth, else on the fitted data."""
        formulation, solution = self._formulation, self._solution
        for term, (simulator, held_out) in enumerate(zip(formulation.simulators, formulation.held_out, strict=True)):
            try:
                self._run.pause()
                with self._run.progress.task("predicting on fresh scenarios"):
                    solution.comparisons[term].predict(self._terms[term], solution.values, self._posterior, held_out)
                    if held_out is not None and simulator.has_readings(held_out):
                        self._verify(term, held_out, "held out")
                    elif formulation.is_made[term]:
                        self._verify(term, simulator.made(fresh=True), "truth")
                    else:
                        self._verify(term, formulation.data[term], "fitted")
            except Stopped:
                return
            except SolveError as error:
                self._verdicts[term].note("fit.ended_early", cause=str(error))

    def _verify(self, term: int, data: Any, against: Against) -> None:
        trial = self._solution.comparisons[term].trial(self._solution.values, self._posterior, data, against)
        rule, stream = self._formulation.problem.terms[term].score, self._run.stream.child("ranks")
        has_guesses = bool(self._formulation.simulators[term].guesses)
        self._verdicts[term] = on_root(self._run.layout.world, lambda: verification(trial, rule, stream, has_guesses))

    def _whole_result(self) -> Result:
        solution, result = self._solution, Result()
        self._add_scalars(result)
        for number, term in enumerate(self._terms):
            result.absorb(term, number)
        add_fit(result, solution.fit)
        result.absorb(solution.remarks)
        for number, verdict in enumerate(self._verdicts):
            result.absorb(verdict, number)
        result.summary |= self._run.summary()
        for output in self._formulation.problem.outputs:
            output(result, self.values, self._posterior)
        return result

    def _add_scalars(self, result: Result) -> None:
        problem, posterior = self._formulation.problem, self._posterior
        names, errors = list(problem.scalars), dict[str, Any]()
        values = result.summary["parameters"] = {name: self.values[name] for name in names}
        for name in self.values if posterior else ():
            errors[name] = self.posterior.std(name)  # now, so that one rank alone may ask for it later
        errors = result.summary["standard_errors"] = {name: errors.get(name, np.nan) for name in names}
        if not names:
            return
        if truth := {name: value for name, value in (problem.truth or {}).items() if isinstance(value, int | float)}:
            result.summary["truth"] = truth
        guesses = self._formulation.guesses
        if asked := {name: value for name, value in values.items() if name not in guesses}:
            result.lead("fit.values", values=asked, errors=errors, truth=truth)
        add_guesses(result, guesses, values, errors)
        correlations = posterior.correlations() if posterior else np.full((len(names),) * 2, np.nan)
        undetermined = result.summary["undetermined_parameters"] = [
            name for name in (posterior.undetermined() if posterior else []) if name not in guesses
        ]
        result.summary["correlations"] = pd.DataFrame(correlations, names, names).to_dict()
        if not posterior:
            return
        at_bound = np.array(names)[box_of(problem.scalars).at_bound(np.array(list(values.values())))].tolist()
        is_asked = np.isin(names, list(asked))
        pairs = np.triu(np.nan_to_num(correlations), 1) * (is_asked[:, None] | is_asked)
        i, j = np.unravel_index(np.abs(pairs).argmax(), pairs.shape)
        result.note("fit.unseen", names=[name for name in undetermined if np.isinf(errors[name])])
        result.note("fit.undetermined", names=[name for name in undetermined if np.isfinite(errors[name])])
        result.note("fit.pressed", names=[name for name in at_bound if name in posterior.held])
        result.note("fit.at_bound", names=[name for name in at_bound if name not in posterior.held])
        result.note("fit.entangled", first=names[i], second=names[j], correlation=float(pairs[i, j]))


def add_fit(result: Result, fit: Fit) -> None:
    result.summary |= fit.summary()
    result.arrays |= {"history/objective": fit.objectives, "history/gradient_norm": fit.gradient_norms}
    first, last = fit.objectives[0], fit.objectives[-1]
    result.note("fit.outcome", status=fit.status, iterations=fit.iterations, first=first, last=last)
