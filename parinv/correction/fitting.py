"""The stages of a correction, from the model as written to the best point."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError, SolveError, Stopped
from parinv.base.parallel import together
from parinv.correction.augmented import Augmented
from parinv.correction.evanescent import Descent, Evanescent
from parinv.correction.ladder import ROUGH, Effort, Ladder
from parinv.correction.misfit import Misfit
from parinv.correction.trials import Trials
from parinv.correction.verdict import Verdict
from parinv.inference.optimiser import Fit, joined
from parinv.inference.run import fit_of
from parinv.problem.refinement import FIT_FLOOR, Shift, Steps, refined
from parinv.series.setup import Setup
from parinv.storage.results import Result

_MARGIN, _LEAST_PENALTY = 0.02, 1e-9
"""For a network. A weaker penalty must lower the held-out error by 2%."""
_PARAMETER_PENALTY = 1e-5
_HELD_OUT_BLOCKS = 2
_GRACE = 2.0
"""Seconds for which a stage or a start goes on whatever happens. If it ends in them, a stop leaves no trace."""


@dataclass(frozen=True)
class Reached:
    model: Augmented
    fit: Fit
    penalty: float = np.nan
    """Of the default method."""
    held_out_errors: Array = field(default_factory=lambda: np.empty(0))
    """Of each start of a network, over the data's spread. Infinite where it found no solution."""
    verdict: Verdict | None = None
    """None if the fit was stopped."""
    misled: str = ""
    """An unknown whose values belie its gradient."""
    steps: Steps = field(default_factory=Steps)

    def add_to(self, result: Result) -> None:
        section, errors = self.model.trials.section, self.held_out_errors
        result.summary["penalty"] = self.penalty
        if len(errors):
            result.summary["held_out_errors"] = errors
            result.note("correction.starts", errors=errors)
        if self.verdict and section.method == "gauss-newton":
            result.note("correction.evanescence", is_unused="evanescent" in section.model_fields_set)
            result.note("correction.penalty", penalty=self.penalty, is_chosen=not section.penalty, starts=len(errors))
        result.note("series.misled", name=self.misled)

    def on(self, setup: Setup) -> Augmented:
        """Its model, on other steps."""
        trials = Trials.of(setup, self.model.trials.records, self.model.trials.section)
        series = [each.series for each in trials.misfit.courses]
        misfit = self.model.misfit.with_each(timeline=trials.timelines, series=series)
        return replace(self.model, trials=trials, misfit=misfit)


def refined_fit(first: Reached) -> Reached:
    """Carried on to steps so short that they do not bias it."""

    def shift_of(reached: Reached, setup: Setup) -> Shift | str:
        if not reached.verdict or reached.fit.status == "iteration limit":
            return "the fit has not reached a minimum"
        return reached.verdict.shift(reached.on(setup.halved()).misfit, FIT_FLOOR)

    def again(earlier: Reached, setup: Setup) -> Reached:
        return Stages(earlier.on(setup)).refitted(earlier)

    reached, _, steps = refined(first.model.trials.setup, first, shift_of, again)
    return replace(reached, steps=steps)


class _Start(NamedTuple):
    fit: Fit
    penalty: float
    error: float


class Stages:
    """Every rank makes one, and all get the same answer."""

    def __init__(self, model: Augmented) -> None:
        self._model, self._trials, self._section = model, model.trials, model.trials.section
        self._run, self._settings = model.trials.setup.run, model.trials.setup.problem.optimiser
        self._reached = Reached(model, Fit(model.misfit.zero, "running", [np.nan], [np.nan], [np.nan]))

    def fitted(self) -> Reached:
        reached, misfit = self._judged(self._from_the_start), self._trials.misfit
        if self._section.method == "gauss-newton":
            # The first stage saw only a stretch of the records; the history is to begin with the model as written.
            observed = np.vstack([each.observed for each in misfit.courses])
            misses = ((np.vstack(misfit.partial_curves()) - observed) * misfit.weights)[~np.isnan(observed)]
            with np.errstate(over="ignore"):
                reached.fit.objectives[0] = 0.5 * float(np.nan_to_num(misses @ misses, nan=np.inf, posinf=np.inf))
        return reached

    def refitted(self, earlier: Reached) -> Reached:
        """An `earlier` fit of the same model, carried on with these steps."""
        self._reached = Reached(self._model, earlier.fit, earlier.penalty, earlier.held_out_errors)

        def carry_on() -> Reached:
            if self._section.method != "gauss-newton":
                return self._by_evanescence()
            ladder = self._ladder("fit", self._model)
            ladder.fit, ladder.first = earlier.fit, round(math.log10(earlier.penalty))
            if self._section.kind == "network":
                return self._with_all_data(ladder, earlier.penalty, earlier.held_out_errors)
            return self._by_evidence(ladder)

        return self._judged(carry_on)

    def _judged(self, work: Callable[[], Reached]) -> Reached:
        """If the run is stopped, the best point so far, with that status."""
        try:
            reached = work()
        except Stopped:
            return replace(self._reached, fit=replace(self._reached.fit, status="stopped"))
        verdict = Verdict(reached.model, reached.fit.point)
        if misled := verdict.overlooked() if reached.fit.status == "converged" else "":
            reached.fit.status = "stalled"
        return replace(reached, verdict=verdict, misled=misled)

    def _from_the_start(self) -> Reached:
        section, model = self._section, self._model
        if section.method != "gauss-newton":
            return self._by_evanescence()
        if model.term.weights and len(self._trials.misfit.parameters):
            model = Augmented.of(self._trials, self._uncorrected())
        if section.kind == "network":
            return self._best_of_starts(model)
        ladder = self._ladder("fit", model)
        ladder.approach()
        return self._by_evidence(ladder)

    def _uncorrected(self) -> Misfit:
        """The free parameters go first, so that the correction is left only what they cannot explain."""
        ladder = self._ladder("parameters", Augmented.of(self._trials, self._trials.misfit, adds_term=False))
        ladder.approach()
        ladder.descend(_PARAMETER_PENALTY, ROUGH)
        moved, box = ladder.model.misfit.moved_to(ladder.fit.point), self._trials.setup.box
        return replace(self._trials.misfit, parameters=moved.parameters.clip(box.low, box.high), courses=moved.courses)

    def _by_evidence(self, ladder: Ladder) -> Reached:
        settings, count = self._settings, max(ladder.model.misfit.count, 1)
        rung = Effort(0.1 / count, 50)
        if penalty := self._section.penalty:
            ladder.descend(penalty, rung)
        else:
            penalty = ladder.choose(ladder.evidence, 0.1, 1e-30, rung)
        ladder.settle(penalty, Effort(settings.tolerance / count, settings.max_iterations), "settling at penalty")
        return Reached(ladder.model, ladder.fit, penalty)

    def _by_evanescence(self) -> Reached:
        model, run, stage = self._model, self._run, self._trials.setup.stage("fit")
        method = Evanescent(model, self._settings)
        descent = Descent(Fit(model.misfit.zero), 0, np.zeros((4, model.count)))
        if kept := run.checkpoint.get(stage):
            descent = Descent(fit_of(kept.arrays), int(kept.arrays["rounds"]), kept.arrays["memory"])
        while True:
            if descent.rounds:
                self._reached = Reached(model, replace(descent.fit, point=descent.fit.point / model.misfit.sizes))
            if descent.fit.status != "running":
                return self._reached
            self._tell(f"round {descent.rounds + 1}")
            descent = method.advanced(descent, _GRACE)
            run.keep(stage, vars(descent.fit) | {"rounds": descent.rounds, "memory": descent.memory})

    def _all_starts(self, model: Augmented) -> list[_Start]:
        """Each rank makes one of the next few. A start is a stage, so that any number of ranks can resume."""
        run, comm, count = self._run, self._run.layout.across, self._section.starts
        stages = {number: run.checkpoint.get(f"start {number}") for number in range(count)}
        made = {n: _Start(fit_of(kept.arrays), *kept.arrays["merits"].tolist()) for n, kept in stages.items() if kept}
        while missing := [number for number in range(count) if number not in made][: comm.size]:
            if made and np.isfinite(made[best := min(made, key=lambda number: made[number].error)].error):
                self._reached = Reached(model.started(best), made[best].fit, made[best].penalty)
            self._tell(f"start {missing[0] + 1} of {count}")
            with together(comm):
                own = self._one_start(model, missing[comm.rank]) if comm.rank < len(missing) else None
            for number, start in zip(missing, comm.allgather(own), strict=False):
                if start:
                    made[number] = start
                    run.keep(f"start {number}", vars(start.fit) | {"merits": start[1:]})
        return [made[number] for number in range(count)]

    def _best_of_starts(self, model: Augmented) -> Reached:
        count, starts = self._section.starts, self._all_starts(model)
        errors = np.array([each.error for each in starts])
        fit, penalty, error = starts[errors.argmin()]
        if np.isinf(error):
            raise SolveError(
                f"in each of the network's {count} start(s), the model came to have no solution before the records "
                "end; look at model.dt and model.initial, or fit a shorter observations.window"
            )
        ladder = self._ladder("fit", model.started(int(errors.argmin())))
        ladder.fit, self._reached = fit, Reached(ladder.model, fit, penalty)
        return self._with_all_data(ladder, penalty, errors)

    def _with_all_data(self, ladder: Ladder, penalty: float, errors: Array) -> Reached:
        settings = self._settings
        ladder.settle(penalty, Effort(settings.tolerance, settings.max_iterations), "all data, at penalty")
        return Reached(ladder.model, ladder.fit, penalty, errors)

    def _one_start(self, model: Augmented, number: int) -> _Start | None:
        """On this rank alone. None if it is interrupted."""
        whole = replace(model.started(number).misfit, comm=MPI.COMM_SELF)
        masks = [_held_out(len(each.observed), self._section.held_out) for each in whole.courses]
        training, held = _without(whole, masks), _without(whole, [~mask for mask in masks])
        if not (training.count and held.count):
            raise InputError(
                f"{model.trials.records.source}: the records are too short to hold out correction.held_out"
            )
        interrupted = self._after_grace()

        def stage(title: str, solve: Callable[..., Fit]) -> Fit:
            if (fit := solve(interrupted=interrupted)).status == "stopped":
                raise Stopped
            return fit

        ladder = Ladder(replace(model, misfit=training), self._settings, Fit(model.misfit.zero), stage)

        def error() -> float:
            return float(np.sqrt(np.nanmean(np.vstack(held.residuals(ladder.fit.point)) ** 2)))

        try:
            (ladder.approach_by_pieces if number % 2 else ladder.approach)()
            if penalty := self._section.penalty:
                ladder.descend(penalty, ROUGH)
            else:
                penalty = ladder.choose(lambda _: np.log(error() + 1e-300), _MARGIN, _LEAST_PENALTY, ROUGH)
            return _Start(ladder.fit, penalty, error())
        except SolveError:
            return _Start(ladder.fit, np.nan, np.inf)
        except Stopped:
            return None

    def _ladder(self, name: str, model: Augmented) -> Ladder:
        def stage(title: str, solve: Callable[..., Fit]) -> Fit:
            title = self._trials.setup.stage(f"{name}: {title}")
            fit = self._run.remember_fit(title, lambda: solve(interrupted=self._after_grace()), model.naming)
            self._reached = Reached(model, joined(ladder.fit, fit))
            self._run.progress.update(f"{title}, objective {fit.objectives[-1]:.8g}")
            return fit

        variables = model.variables(model.misfit.zero)
        start = self._run.start_of(lambda point: model.misfit.with_gradient(point)[0], variables, model.naming)
        ladder = Ladder(model, self._settings, Fit(start), stage)
        return ladder

    def _after_grace(self) -> Callable[[], bool]:
        """Whether this rank has been asked to stop."""
        deadline = time.monotonic() + _GRACE
        return lambda: time.monotonic() >= deadline and bool(self._run.stop.requested())

    def _tell(self, line: str) -> None:
        self._run.pause()
        self._run.progress.update(f"fit: {line}")


def _held_out(samples: int, share: float) -> Mask:
    """Long blocks, because neighbouring samples share their errors."""
    return (np.arange(samples) + 0.5) * _HELD_OUT_BLOCKS / samples % 1 >= 1 - share


def _without(misfit: Misfit, masks: list[Mask]) -> Misfit:
    pairs = zip(misfit.courses, masks, strict=True)
    return misfit.with_each(observed=[np.where(mask[:, None], np.nan, each.observed) for each, mask in pairs])
