"""The corrected model, run freely through records that the fit never saw."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.data.records import Records
from parinv.dynamics.misfit import Misfit
from parinv.inference.least_squares import Linearisation, gauss_newton
from parinv.inference.optimiser import Variables
from parinv.job.correction.schema import CorrectionJob, ValidationSection
from parinv.job.correction.trials import Trials
from parinv.job.correction.verdict import Draws
from parinv.job.equations.setup import Setup

_PULL = 1e-7
"""Towards the guess, where the first rows say nothing of an initial value."""


class Validation:
    """Every rank makes one."""

    def __init__(self, job: CorrectionJob, fitted: Trials) -> None:
        section, observations = job.validation or ValidationSection(), job.observations
        if not (file := observations.held_out or section.file or observations.file):
            raise InputError("validation.file is missing, and there is no observations.file to take the columns from")
        changes: dict[str, Any] = {"file": file, "quantities": fitted.measured}
        problem = fitted.setup.problem
        if not observations.held_out:  # which is laid out like the fitted records, and driven like them
            columns = observations.columns if section.columns is None else section.columns
            changes |= {"columns": columns, "window": None, "origin": None}
            problem = replace(problem, schedules={})  # its known inputs are its own columns
        plain = job.plain().model_copy(update={"observations": observations.model_copy(update=changes)})
        setup = Setup(problem, plain, fitted.setup.run)
        if not setup.has_data:
            raise InputError(f"{file}: the validation record has no column for {', '.join(fitted.measured)}")
        sources = [*fitted.setup.problem.schedules.values(), fitted.setup.given]
        with together(setup.run.layout.world):
            records = reduce(Records.like, sources, setup.given)
        self.trials, self.settle = Trials.of(setup, records, job.correction), section.settle
        self.ignored = setup.given.ignored if file == observations.file else fitted.setup.given.ignored
        """Those of the observations' columns that it has no use for."""
        self.skipped = [max(math.ceil(self.settle * len(rows)), 2) * bool(self.settle) for rows in self.trials.observed]
        """How many first rows of each batch are not scored."""

    def started(self, fitted: Misfit) -> Misfit:
        """With the free run at its point zero, as `fitted` has the fit."""
        experiments = self.trials.misfit.experiments
        misfit = replace(fitted, experiments=experiments)
        point, shared = np.zeros(len(misfit.sizes)), len(misfit.parameters)
        if not self.settle:
            hidden = np.isin(self.trials.system.unknowns, self.trials.hidden)
            carried = [
                replace(e, initial=np.where(hidden, fitted.experiments[0].initial, e.initial)) for e in experiments
            ]
            return replace(misfit, experiments=carried)

        if count := len(point) - shared:
            first = replace(misfit, experiments=[e.first(n) for e, n in zip(experiments, self.skipped, strict=True)])

            def of_initial_values(values: Array) -> Linearisation:
                residuals, jacobian = first.linearised(np.append(np.zeros(shared), values))
                pull = Linearisation(_PULL * values, _PULL * np.eye(count))
                return Linearisation(residuals, jacobian[:, shared:]).joined(pull)

            fit = gauss_newton(of_initial_values, Variables(np.zeros(count)), gain=1e-6, peers=misfit.comm)
            point[shared:] = fit.point
        return misfit.moved_to(point)

    def errors(self, curves: list[Array]) -> dict[str, float]:
        return self.trials.errors(curves, self.skipped)

    def members(
        self,
        started: Misfit,
        rows: NDArray[np.intp],
        draws: Draws,
        noise: Array,
        correlations: Array,
        generator: np.random.Generator,
    ) -> Array:
        """The free run to first order, had the fit been off by the `draws` and the first rows had other `noise`.

        Member, row, measured quantity; at these `rows` of all batches end to end. It does not communicate.
        """
        trials, count, parts, first = self.trials, len(draws.parameters), [], 0
        states, quantities = trials.system.states, len(trials.measured)
        slips = dict(zip(trials.measured, noise, strict=True))
        everything = np.arange(len(states))
        for experiment, skipped in zip(started.experiments, self.skipped, strict=True):
            alone = replace(started, experiments=[replace(experiment, free=everything)])
            curves, tangents = (each[..., :quantities] for each in alone.tangents(0, np.zeros(len(alone.sizes))))
            initial = generator.standard_normal((count, len(states))) * [slips.get(name, 0.0) for name in states]
            initial /= started.state_sizes[everything]
            changes = np.hstack([initial, draws.parameters])
            if not self.settle:
                changes[:, everything] += draws.initial * np.isin(states, trials.hidden)
            elif len(free := experiment.free):  # they make up for the other changes, and follow the noise
                seen = ~np.isnan(experiment.observed[:skipped, :quantities])
                weights = started.weights[:quantities]
                slopes = (tangents[:, :skipped] * weights)[:, seen]
                gain = np.linalg.pinv(np.hstack([slopes[free], _PULL * np.eye(len(free))]))[: seen.sum()]
                levels = (noise * np.sqrt(correlations) * weights)[seen.nonzero()[1], None]
                spread = np.linalg.qr(levels * gain, mode="r")
                changes[:, free] += generator.standard_normal((count, len(spread))) @ spread - changes @ (slopes @ gain)
            own = rows[(rows >= first) & (rows < first + len(curves))] - first
            parts.append(curves[own] + np.tensordot(changes, tangents[:, own], axes=1))
            first += len(curves)
        return np.concatenate(parts, axis=1)
