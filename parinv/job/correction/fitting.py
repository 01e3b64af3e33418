"""The stages of a correction, from the model as written to the best point."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError, Stopped
from parinv.base.parallel import together
from parinv.dynamics.misfit import Misfit
from parinv.inference.optimiser import Fit
from parinv.inference.run import Run, fit_of
from parinv.job.correction.evanescent import Descent, Evanescent
from parinv.job.correction.ladder import Effort, Ladder, joined
from parinv.job.correction.schema import CorrectionJob, CorrectionSection
from parinv.job.correction.trials import Trials
from parinv.job.correction.unknowns import Unknowns

_ROUGH = Effort(3e-3, 30)
_NETWORK_MARGIN, _NETWORK_LEAST_PENALTY = 0.02, 1e-9
"""A weaker penalty must lower the held-out error by 2%."""
_PARAMETER_PENALTY = 1e-5
_HELD_OUT_BLOCKS = 2
_GRACE = 2.0
"""Seconds for which a stage or a start goes on whatever happens. If it ends in them, a stop leaves no trace."""


@dataclass(frozen=True)
class Fitted:
    unknowns: Unknowns
    fit: Fit
    penalty: float = np.nan
    """Of the default method."""
    held_out_errors: Array = field(default_factory=lambda: np.empty(0))
    """Of each start of a network, over the data's spread. Infinite where it found no solution."""


class _Start(NamedTuple):
    fit: Fit
    penalty: float
    error: float


class Fitting:
    """Every rank makes one, and all get the same answer."""

    def __init__(self, trials: Trials, job: CorrectionJob, run: Run) -> None:
        self._trials, self._job, self._run, self._section = trials, job, run, job.correction
        self._reached: Fitted | None = None

    def fitted(self) -> Fitted:
        """If the run is stopped, the best point so far, with that status."""
        try:
            fitted = self._to_the_end()
        except Stopped:
            fitted = self._reached or self._as_written()
            fitted.fit.status = "stopped"
        if self._section.method != "gauss-newton":
            return fitted
        # The first stage saw only a stretch of the records; the history is to begin with the model as written.
        trials, weights = self._trials, self._trials.misfit.weights
        observed = np.vstack([each.observed for each in trials.misfit.experiments])
        residuals = ((np.vstack(trials.uncorrected()) - observed) * weights)[~np.isnan(observed)]
        with np.errstate(over="ignore"):
            fitted.fit.objectives[0] = 0.5 * float(np.nan_to_num(residuals @ residuals, nan=np.inf, posinf=np.inf))
        return fitted

    def refitted(self, earlier: Fitted) -> Fitted:
        """An `earlier` fit on longer steps, carried on with those of these trials. It may be stopped too."""
        unknowns = replace(earlier.unknowns, misfit=self._trials.on_its_steps(earlier.unknowns.misfit))
        self._reached = earlier = replace(earlier, unknowns=unknowns)
        try:
            if self._section.method != "gauss-newton":
                return self._by_evanescence(unknowns)
            ladder = self._ladder("fit", unknowns)
            ladder.fit, ladder.first = earlier.fit, round(math.log10(earlier.penalty))
            if self._section.kind == "network":
                return self._with_all_data(ladder, earlier.penalty, earlier.held_out_errors)
            return self._by_evidence(ladder)
        except Stopped:
            return replace(self._reached, fit=replace(self._reached.fit, status="stopped"))

    def _to_the_end(self) -> Fitted:
        section = self._section
        unknowns = self._started(Unknowns.of(self._trials, self._uncorrected(), section), 0)
        if section.method != "gauss-newton":
            return self._by_evanescence(unknowns)
        if section.kind == "network":
            return self._best_of_starts(unknowns)
        ladder = self._ladder("fit", unknowns)
        ladder.approach()
        return self._by_evidence(ladder)

    def _as_written(self) -> Fitted:
        unknowns = Unknowns.of(self._trials, self._trials.misfit, CorrectionSection(kind="parameters"))
        return Fitted(unknowns, Fit(np.zeros(unknowns.count), "running", [np.nan], [np.nan], [np.nan]))

    def _uncorrected(self) -> Misfit:
        """The free parameters go first, so that the correction is left only what they cannot explain."""
        misfit = self._trials.misfit
        if not len(misfit.parameters) or self._section.kind == "parameters" or self._section.method != "gauss-newton":
            return misfit
        unknowns = self._as_written().unknowns
        ladder = self._ladder("parameters", unknowns)
        ladder.approach()
        ladder.descend(_PARAMETER_PENALTY, _ROUGH)
        moved = unknowns.misfit.moved_to(ladder.fit.point)
        parameters = moved.parameters.clip(unknowns.box.low, unknowns.box.high)
        return replace(misfit, parameters=parameters, experiments=moved.experiments)

    def _by_evidence(self, ladder: Ladder) -> Fitted:
        settings, count = self._job.optimiser, max(ladder.unknowns.misfit.count, 1)
        rung = Effort(0.1 / count, 50)
        if penalty := self._section.penalty:
            ladder.descend(penalty, rung)
        else:
            penalty = ladder.choose(ladder.evidence, 0.1, 1e-30, rung)
        ladder.settle(penalty, Effort(settings.tolerance / count, settings.max_iterations), "settling at penalty")
        return Fitted(ladder.unknowns, ladder.fit, penalty)

    def _by_evanescence(self, unknowns: Unknowns) -> Fitted:
        method, run = Evanescent(unknowns, self._trials.hidden, self._section), self._run
        descent, stage = method.start(), self._trials.setup.stage("fit")
        if kept := run.checkpoint.get(stage):
            descent = Descent(fit_of(kept.arrays), int(kept.arrays["rounds"]), kept.arrays["memory"])
        while descent.fit.status == "running":
            if descent.rounds:
                self._reached = Fitted(unknowns, method.scaled(descent.fit))
            self._tell(f"round {descent.rounds + 1}")
            descent = method.advanced(descent, self._job.optimiser, _GRACE)
            run.keep(stage, vars(descent.fit) | {"rounds": descent.rounds, "memory": descent.memory})
        return Fitted(unknowns, method.scaled(descent.fit))

    def _all_starts(self, unknowns: Unknowns) -> list[_Start]:
        """Each rank makes one of the next few. A start is a stage, so that any number of ranks can resume."""
        run, comm, count = self._run, self._run.layout.across, self._section.starts
        stages = {number: run.checkpoint.get(f"start {number}") for number in range(count)}
        made = {n: _Start(fit_of(kept.arrays), *kept.arrays["merits"].tolist()) for n, kept in stages.items() if kept}
        while missing := [number for number in range(count) if number not in made][: comm.size]:
            if made and np.isfinite(made[best := min(made, key=lambda number: made[number].error)].error):
                self._reached = Fitted(self._started(unknowns, best), made[best].fit, made[best].penalty)
            self._tell(f"start {missing[0] + 1} of {count}")
            with together(comm):
                own = self._one_start(unknowns, missing[comm.rank]) if comm.rank < len(missing) else None
            for number, start in zip(missing, comm.allgather(own), strict=False):
                if start:
                    made[number] = start
                    run.keep(f"start {number}", vars(start.fit) | {"merits": start[1:]})
        return [made[number] for number in range(count)]

    def _best_of_starts(self, unknowns: Unknowns) -> Fitted:
        count, starts = self._section.starts, self._all_starts(unknowns)
        errors = np.array([each.error for each in starts])
        fit, penalty, error = starts[errors.argmin()]
        if np.isinf(error):
            raise SolveError(
                f"in each of the network's {count} start(s), the model came to have no solution before the records "
                "end; look at model.dt and model.initial, or fit a shorter observations.window"
            )
        ladder = self._ladder("fit", self._started(unknowns, int(errors.argmin())))
        ladder.fit, self._reached = fit, Fitted(ladder.unknowns, fit, penalty)
        return self._with_all_data(ladder, penalty, errors)

    def _with_all_data(self, ladder: Ladder, penalty: float, errors: Array) -> Fitted:
        settings = self._job.optimiser
        ladder.settle(penalty, Effort(settings.tolerance, settings.max_iterations), "all data, at penalty")
        return Fitted(ladder.unknowns, ladder.fit, penalty, errors)

    def _one_start(self, unknowns: Unknowns, number: int) -> _Start | None:
        """On this rank alone. None if it is interrupted."""
        unknowns = self._started(unknowns, number)
        whole = replace(unknowns.misfit, comm=MPI.COMM_SELF)
        masks = [_held_out(len(each.observed), self._section.held_out) for each in whole.experiments]
        training, held = _without(whole, masks), _without(whole, [~mask for mask in masks])
        if not (training.count and held.count):
            raise InputError(f"{self._trials.source}: the records are too short to hold out correction.held_out")
        interrupted = self._after_grace()

        def stage(title: str, solve: Callable[..., Fit]) -> Fit:
            if (fit := solve(interrupted=interrupted)).status == "stopped":
                raise Stopped
            return fit

        ladder = Ladder(replace(unknowns, misfit=training), self._job.optimiser, Fit(np.zeros(unknowns.count)), stage)

        def error() -> float:
            return float(np.sqrt(np.nanmean(np.vstack(held.residuals(ladder.fit.point)) ** 2)))

        try:
            (ladder.approach_by_pieces if number % 2 else ladder.approach)()
            if penalty := self._section.penalty:
                ladder.descend(penalty, _ROUGH)
            else:
                penalty = ladder.choose(
                    lambda _: np.log(error() + 1e-300), _NETWORK_MARGIN, _NETWORK_LEAST_PENALTY, _ROUGH
                )
            return _Start(ladder.fit, penalty, error())
        except SolveError:
            return _Start(ladder.fit, np.nan, np.inf)
        except Stopped:
            return None

    def _started(self, unknowns: Unknowns, number: int) -> Unknowns:
        return unknowns.started(self._run.stream("network").generator(number))

    def _ladder(self, name: str, unknowns: Unknowns) -> Ladder:
        def stage(title: str, solve: Callable[..., Fit]) -> Fit:
            title = self._trials.setup.stage(f"{name}: {title}")
            fit = self._run.remember_fit(title, lambda: solve(interrupted=self._after_grace()), unknowns.naming)
            self._reached = Fitted(unknowns, joined(ladder.fit, fit))
            self._run.progress.update(f"{title}, objective {fit.objectives[-1]:.8g}")
            return fit

        variables = unknowns.variables(np.zeros(unknowns.count))
        start = self._run.start_of(lambda point: unknowns.misfit.with_gradient(point)[0], variables, unknowns.naming)
        ladder = Ladder(unknowns, self._job.optimiser, Fit(start), stage)
        return ladder

    def _after_grace(self) -> Callable[[], bool]:
        """Whether this rank has been asked to stop."""
        deadline = time.monotonic() + _GRACE
        return lambda: time.monotonic() >= deadline and bool(self._run.stop.requested())

    def _tell(self, line: str) -> None:
        self._run.pause()
        self._run.progress.update(f"fit: {line}")


def _held_out(samples: int, share: float) -> NDArray[np.bool_]:
    """Long blocks, because neighbouring samples share their errors."""
    return (np.arange(samples) + 0.5) * _HELD_OUT_BLOCKS / samples % 1 >= 1 - share


def _without(misfit: Misfit, masks: list[NDArray[np.bool_]]) -> Misfit:
    pairs = zip(misfit.experiments, masks, strict=True)
    blanked = [replace(each, observed=np.where(mask[:, None], np.nan, each.observed)) for each, mask in pairs]
    return replace(misfit, experiments=blanked)
