"""The corrected model, run freely through records that the fit never saw."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import on_root
from parinv.correction.misfit import Misfit
from parinv.correction.trials import Trials
from parinv.data.records import Records
from parinv.inference.least_squares import Residuals, gauss_newton
from parinv.inference.optimiser import Variables
from parinv.series.settings import Recording
from parinv.series.setup import Setup

PULL = 1e-7
"""Towards the guess, where the first rows say nothing of an initial value."""


@dataclass(frozen=True)
class FreeRun:
    """Records that a corrected model runs through freely, as in `Term(..., held_out=FreeRun(records, settle=0))`."""

    data: Any
    settle: float = 0.1
    """The first share of each batch, which serves to find its hidden initial values and is not scored. With 0 they are
    those of the first fitted batch."""
    stands_alone: bool = False
    """Whether all its known inputs are its own columns, and the term's window does not apply."""

    def __post_init__(self) -> None:
        if not 0 <= self.settle <= 0.5:
            raise InputError(f"FreeRun(settle={self.settle}): it must lie between 0 and 0.5")

    def read(self, setup: Setup) -> "FreeRun":
        """With its data as records, in the units of the fitted ones. Every rank calls it."""
        if not self.stands_alone:
            return replace(self, data=setup.accepted(self.data))
        source, recording = (self.data.file, self.data) if isinstance(self.data, Recording) else (self.data, None)
        names, fitted = [*setup.quantities, *setup.model.schedules], [*setup.model.schedules.values(), setup.given]
        records = on_root(setup.run.layout.world, lambda: setup.read(source, recording, names))
        records = reduce(Records.like, fitted, records)
        if missing := [name for name in (*setup.quantities, *setup.model.known) if name not in records.columns]:
            raise InputError(f"{records.source}: the validation record has no column for {', '.join(missing)}")
        return replace(self, data=records)

    def columns_of(self, setup: Setup) -> list[str]:
        """Those that it takes from the file of the fitted records."""
        is_same_file = isinstance(self.data, Recording) and self.data.file == setup.recording.file
        return [*self.data.columns.values(), *setup.quantities, *setup.model.known] if is_same_file else []


class Validation:
    """Every rank makes one."""

    def __init__(self, run: FreeRun, fitted: Trials) -> None:
        """Records with no readings start wholly as the first fitted batch did."""
        states, has_readings = fitted.system.states, fitted.setup.has_readings(run.data)
        initial = {} if has_readings else dict(zip(states, fitted.misfit.courses[0].initial.tolist(), strict=False))
        since = None if has_readings else float(fitted.timelines[0].times[0])
        self.trials = Trials.of(fitted.setup, run.data, fitted.section, initial, run.stands_alone, since)
        self.fitted = fitted
        self.settle = settle = run.settle if has_readings else 0.0
        self._carried = np.isin(fitted.system.unknowns, fitted.hidden if has_readings else states)
        self.skipped = [max(math.ceil(settle * len(rows)), 2) if settle else 0 for rows in self.trials.observed]
        """How many first rows of each batch are not scored."""

    def started(self, fitted: Misfit) -> Misfit:
        """With the free run at its point zero, as `fitted` has the fit."""
        misfit, shared = replace(fitted, courses=self.trials.misfit.courses), len(fitted.parameters)
        if not self.settle:
            first = fitted.courses[0].initial
            return misfit.with_each(initial=[np.where(self._carried, first, each.initial) for each in misfit.courses])
        point, opening = misfit.zero, misfit.shortened(self.skipped)

        def of_initial_values(values: Array) -> Residuals:
            residuals, jacobian = opening.linearised(np.append(np.zeros(shared), values))
            pull = Residuals(PULL * values, PULL * np.eye(len(values)))
            return Residuals(residuals, jacobian[:, shared:]).joined(pull)

        if len(guesses := point[shared:]):
            point[shared:] = gauss_newton(of_initial_values, Variables(guesses), gain=1e-6, peers=misfit.comm).point
        return misfit.moved_to(point)
