"""A plant and its events, as a term's model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.base.randomness import Stream
from parinv.grid.plant import outputs
from parinv.grid.plant.method import fitted
from parinv.grid.plant.misfit import PowerMisfit
from parinv.grid.plant.settings import PlantSettings
from parinv.grid.plant.unknowns import PlantUnknowns
from parinv.inference.run import Run
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Scalar, Values, box_of
from parinv.problem.definition import Problem, Term
from parinv.problem.formulation import Formulation
from parinv.problem.roles import Against, Comparison, Solution
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior


@dataclass(frozen=True, repr=False)
class PlayIn:
    """It is its own `Simulator`, since every rank runs all of one small plant."""

    settings: PlantSettings
    unknowns: PlantUnknowns
    misfit: PowerMisfit

    def __repr__(self) -> str:
        return f"Plant({self.settings})"

    def groups(self, term: Term, world: MPI.Intracomm, memory: float | None) -> int:
        return world.size

    def simulator(self, term: Term, problem: Problem, run: Run, stream: Stream) -> "PlayIn":
        if len(problem.terms) > 1:
            raise InputError("a play-in is a problem of its own; give further records as its events")
        with run.timings.phase("compilation"), together(run.layout.world):
            return replace(self, misfit=self.misfit.weighed(box_of(self.misfit.unknowns).start, has_memory=False))

    @property
    def names(self) -> Sequence[str]:
        return list(self.misfit.unknowns)

    @property
    def guesses(self) -> Mapping[str, Scalar]:
        return {name: each for name, each in self.misfit.unknowns.items() if name not in self.unknowns.asked}

    def accepted(self, data: Any) -> Any:
        if data is not None:
            raise InputError("a play-in knows only its own events; for others, state a plant with its fitted.dyr")
        return self.misfit.drives

    def has_readings(self, data: Any) -> bool:
        return True

    def made(self, fresh: bool = False) -> NoReturn:
        raise InputError("a play-in needs recorded powers")

    def simulate(self, result: Result) -> None:
        """The play-in of the stated values."""
        starts = {name: each.first for name, each in self.misfit.unknowns.items()}
        outputs.add_curves(result, self.misfit, self.settings.mva, {"before": starts})

    def examine(self, result: Result) -> None:
        self.simulate(result)

    def compared(self, data: Any) -> "PlantComparison":
        return PlantComparison(self)


class PlantComparison(Comparison):
    objective: PowerMisfit

    def __init__(self, play_in: PlayIn) -> None:
        self.play_in, self.names, self.objective, self.method = play_in, play_in.names, play_in.misfit, _solution

    def describe(self, result: Result) -> None:
        drives = self.objective.drives
        seconds, spikes = sum(np.ptp(each.stretch.times) for each in drives), sum(each.spikes for each in drives)
        sources = list(dict.fromkeys(each.stretch.source for each in drives))
        result.note("plant.scored", count=len(drives), seconds=seconds, sources=sources, spikes=spikes)
        result.note("plant.no_angle", sources=[e.stretch.source for e in drives if e.stretch.deviation is not None])
        result.note("grid.widened", limits=self.objective.widened(box_of(self.objective.unknowns).start))

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        """The estimate has only scalars, which every result shows."""

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Any) -> None:
        unknowns = self.play_in.unknowns
        after = dict(zip(self.names, parameters_of(self.names, values).tolist(), strict=True))
        before = after | {name: value for name, value in unknowns.known.items() if name in after}
        doubtful = posterior.undetermined() if posterior else []
        written = before | {name: after[name] for name in unknowns.asked if name not in doubtful}
        curves = {"before": before, "after": after, "fitted.dyr": written}
        outputs.add_curves(result, self.objective, self.play_in.settings.mva, curves)

    def trial(self, values: Values, posterior: Posterior | None, data: Any, against: Against) -> None:
        """One path has no ranks to count. `predict` judges the misfit."""

    def forecaster(self, data: Any, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        drives, mva = self.objective.drives, self.play_in.settings.mva

        def powers(parameters: Array, number: int) -> Array:
            return mva * np.vstack([self.objective.powers(drive, parameters[None])[0] for drive in drives])

        return outputs.times_of(drives).merge(pd.DataFrame({"quantity": ["p", "q"]}), how="cross"), powers


def _solution(formulation: Formulation) -> Solution:
    [comparison], space, run, remarks = formulation.comparisons, formulation.space, formulation.run, Result()
    assert isinstance(comparison, PlantComparison)
    fit, posterior = fitted(comparison.objective, space, run, formulation.problem.optimiser)
    if not posterior:
        remarks.note("fit.no_errors", cause="the fit has not reached a minimum")
    return Solution(fit, space.values(fit.point), posterior, [comparison], remarks)
