"""Whether the errors of a corrected model are as large as it expects: at best, on records that it never saw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import on_root
from parinv.base.randomness import Stream
from parinv.correction.misfit import Misfit
from parinv.correction.settings import Correction
from parinv.correction.trials import Trials
from parinv.data.records import Records
from parinv.dynamics import Process
from parinv.inference.least_squares import Residuals, gauss_newton
from parinv.inference.optimiser import Variables
from parinv.series.settings import Recording
from parinv.series.setup import Setup

MEMBERS, _MOST_VALUES = 200, 1500
_PULL = 1e-7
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
        records = on_root(
            setup.run.layout.world, lambda: reduce(Records.like, fitted, setup.read(source, recording, names))
        )
        if missing := [name for name in (*setup.quantities, *setup.model.known) if name not in records.columns]:
            raise InputError(f"{records.source}: the validation record has no column for {', '.join(missing)}")
        return replace(self, data=records)

    def columns_of(self, setup: Setup) -> list[str]:
        """Those that it takes from the file of the fitted records."""
        is_same_file = isinstance(self.data, Recording) and self.data.file == setup.recording.file
        return [*self.data.columns.values(), *setup.quantities, *setup.model.known] if is_same_file else []


class Validation:
    """Every rank makes one."""

    def __init__(self, run: FreeRun, setup: Setup, section: Correction, initial: Mapping[str, float] = {}) -> None:
        self.trials = Trials.of(setup, run.data, section, initial, run.stands_alone)
        self.settle = run.settle if setup.has_readings(run.data) else 0.0
        self.skipped = [
            max(math.ceil(self.settle * len(rows)), 2) if self.settle else 0 for rows in self.trials.observed
        ]
        """How many first rows of each batch are not scored."""

    def started(self, fitted: Misfit) -> Misfit:
        """With the free run at its point zero, as `fitted` has the fit."""
        misfit, shared = replace(fitted, courses=self.trials.misfit.courses), len(fitted.parameters)
        if not self.settle:
            unread = np.isnan(self.trials.observed[0]).all()
            carried = np.isin(self.trials.system.unknowns, self.trials.hidden) | unread
            return misfit.with_each(
                initial=[np.where(carried, fitted.courses[0].initial, e.initial) for e in misfit.courses]
            )
        point, first = misfit.zero, misfit.shortened(self.skipped)

        def of_initial_values(values: Array) -> Residuals:
            residuals, jacobian = first.linearised(np.append(np.zeros(shared), values))
            return Residuals(residuals, jacobian[:, shared:]).joined(
                Residuals(_PULL * values, _PULL * np.eye(len(values)))
            )

        if len(point) > shared:
            point[shared:] = gauss_newton(
                of_initial_values, Variables(point[shared:]), gain=1e-6, peers=misfit.comm
            ).point
        return misfit.moved_to(point)

    def paths(self, started: Misfit, rows: NDArray[np.intp], root: Array, noise: "Noises", stream: Stream) -> Array:
        """The free run to first order, had the fit been off as its `root` allows and the first rows had other noise.

        Member, row, measured quantity; at these `rows` of all batches end to end. It does not communicate.
        """
        trials, generator, parts, first = self.trials, stream.generator(1), [], 0
        states, quantities = trials.system.states, len(trials.measured)
        draws = stream.generator().standard_normal((MEMBERS, root.shape[1])) @ root.T
        parameters, carried, _ = np.split(draws, len(started.parameters) + np.array([0, len(states)]), axis=1)
        slips, everything = dict(zip(trials.measured, noise.levels, strict=True)), np.arange(len(states))
        for course, skipped in zip(started.courses, self.skipped, strict=True):
            alone = replace(started, courses=[replace(course, free=everything)])
            curves, tangents = (each[..., :quantities] for each in alone.tangents(0, alone.zero))
            initial = generator.standard_normal((MEMBERS, len(states))) * [slips.get(name, 0.0) for name in states]
            changes = np.hstack([initial / started.state_sizes[everything], parameters])
            if not self.settle:
                changes[:, everything] += carried * np.isin(states, trials.hidden)
            elif len(free := course.free):  # they make up for the other changes, and follow the noise
                seen, weights = ~np.isnan(course.observed[:skipped, :quantities]), started.weights[:quantities]
                slopes = (tangents[:, :skipped] * weights)[:, seen]
                gain = np.linalg.pinv(np.hstack([slopes[free], _PULL * np.eye(len(free))]))[: seen.sum()]
                levels = (noise.levels * np.sqrt(noise.correlations) * weights)[seen.nonzero()[1], None]
                spread = np.linalg.qr(levels * gain, mode="r")
                changes[:, free] += generator.standard_normal((MEMBERS, len(spread))) @ spread - changes @ (
                    slopes @ gain
                )
            own = rows[(rows >= first) & (rows < first + len(curves))] - first
            parts.append(curves[own] + np.tensordot(changes, tangents[:, own], axes=1))
            first += len(curves)
        return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class Noises:
    """For each measured quantity an AR(1) series, in which so many samples are worth one as the `correlations` say."""

    levels: Array
    correlations: Array

    def draw(self, names: Sequence[str], rows: NDArray[np.intp], stream: Stream) -> Array:
        """Member, row, quantity."""
        lengths = -1 / np.log(((self.correlations - 1) / (self.correlations + 1)).clip(1e-300))
        series = [
            Process(length, "ornstein-uhlenbeck").draw(stream.child(name), range(MEMBERS), rows.astype(float))
            for name, length in zip(names, lengths, strict=True)
        ]
        return self.levels * np.stack(series, axis=2)


def sampled_rows(trials: Trials, skipped: Sequence[int]) -> tuple[NDArray[np.intp], Array]:
    """Evenly spread rows among all batches end to end, but for the first of each, and what was measured in them."""
    observed, pairs = np.vstack(trials.observed)[:, : len(trials.measured)], zip(trials.observed, skipped, strict=True)
    scored = np.concatenate([np.arange(len(each)) >= max(count, 1) for each, count in pairs])
    rows = np.flatnonzero(scored & ~np.isnan(observed).all(axis=1))
    rows = rows[:: len(rows) * observed.shape[1] // _MOST_VALUES + 1]
    return rows, observed[rows]
