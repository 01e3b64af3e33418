"""The corrected model, run freely through records that the fit never saw."""

import math
from dataclasses import replace

import numpy as np

from parinv.chain import Array
from parinv.dynamics.misfit import Misfit
from parinv.errors import InputError
from parinv.job.correction.schema import CorrectionJob
from parinv.job.correction.trials import Trials
from parinv.job.equations.setup import Setup
from parinv.least_squares import Linearisation, gauss_newton
from parinv.optimiser import Variables

_PULL = 1e-7
"""Towards the guess, where the first rows say nothing of an initial value."""


class Validation:
    """Every rank makes one."""

    def __init__(self, job: CorrectionJob, fitted: Trials) -> None:
        assert job.validation
        section, observations = job.validation, job.observations
        if not (file := section.file or observations.file):
            raise InputError("validation.file is missing, and there is no observations.file to take the columns from")
        columns = observations.columns if section.columns is None else section.columns
        changes = {"file": file, "columns": columns, "quantities": fitted.measured, "window": None, "origin": None}
        plain = job.plain().model_copy(update={"observations": observations.model_copy(update=changes)})
        # Its known inputs are its own columns, never the files that drove the fitted records.
        setup = Setup(replace(fitted.setup.problem, schedules={}), plain, fitted.setup.run)
        if not setup.has_data:
            raise InputError(f"{file}: the validation record has no column for {', '.join(fitted.measured)}")
        self.trials, self.settle = Trials.of(setup, setup.given, job.correction), section.settle
        self.ignored = setup.given.ignored if file == observations.file else fitted.setup.given.ignored
        """Those of the observations' columns that it has no use for."""
        self._skipped = [
            max(math.ceil(self.settle * len(rows)), 2) * bool(self.settle) for rows in self.trials.observed
        ]

    def curves(self, fitted: Misfit) -> list[Array]:
        """`fitted` has the fit at its point zero. Curves are NaN from where the model has no solution."""
        experiments = self.trials.misfit.experiments
        misfit = replace(fitted, experiments=experiments)
        point, shared = np.zeros(len(misfit.sizes)), len(misfit.parameters)
        if not self.settle:
            hidden = np.isin(self.trials.system.unknowns, self.trials.hidden)
            carried = [
                replace(e, initial=np.where(hidden, fitted.experiments[0].initial, e.initial)) for e in experiments
            ]
            return replace(misfit, experiments=carried).partial_curves()

        if count := len(point) - shared:
            first = replace(misfit, experiments=[e.first(n) for e, n in zip(experiments, self._skipped, strict=True)])

            def of_initial_values(values: Array) -> Linearisation:
                residuals, jacobian = first.linearised(np.append(np.zeros(shared), values))
                pull = Linearisation(_PULL * values, _PULL * np.eye(count))
                return Linearisation(residuals, jacobian[:, shared:]).joined(pull)

            point[shared:] = gauss_newton(of_initial_values, Variables(np.zeros(count)), gain=1e-6).point
        return misfit.moved_to(point).partial_curves()

    def errors(self, curves: list[Array]) -> dict[str, float]:
        return self.trials.errors(curves, self._skipped)
