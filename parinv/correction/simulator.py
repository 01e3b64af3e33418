"""Equations with a correction, as a term's model."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.base.randomness import Stream
from parinv.correction.augmented import Augmented
from parinv.correction.comparison import CorrectedComparison
from parinv.correction.likelihood import initial_name
from parinv.correction.settings import Correction
from parinv.correction.trials import Trials, first_point
from parinv.correction.truth import Twin
from parinv.correction.validation import FreeRun, Validation
from parinv.correction.verdict import LEAST_NOISE
from parinv.data.records import Records
from parinv.inference.guesses import Guess, Known
from parinv.inference.run import Run
from parinv.inference.unknowns import Scalar
from parinv.problem.definition import Problem, Term
from parinv.scores.rule import Rule
from parinv.series.equations import Equations
from parinv.series.examination import add_modes
from parinv.series.made import add_made, steps_for_records
from parinv.series.setup import Setup
from parinv.storage.results import Result
from parinv.uncertainty.identifiability import undetermined_directions


@dataclass(frozen=True)
class Corrected:
    """Equations that are somewhat wrong, with the `Correction` of that name added to their rates.

        model = Corrected(Equations({"x": "v", "v": "-x"}, initial={"v": 0}), by="C")
        estimate = fit(Problem({"C": Correction(equations=["v"])}, [Term(model, records, noise=0.01)]))

    A state that the records lack is hidden, and its initial value a guess. `estimate.values["C"]` holds the weights,
    and `estimate.values["C.initial"]` the initial states, batch after batch. A twin experiment states
    `truth={"C": TrueSystem(rates=..., initial=...)}`.
    """

    equations: Equations
    by: str

    def groups(self, term: Term, world: MPI.Intracomm, memory: float | None) -> int:
        return world.size

    def simulator(self, term: Term, problem: Problem, run: Run, stream: Stream) -> "CorrectedSimulator":
        because = "with a correction, which fits the samples themselves by least squares"
        term.refuse(because, "features", "cut", *(["scenarios"] if term.scenarios != 1 else []))
        if not isinstance(problem.unknowns.get(self.by), Correction):
            raise InputError(f"Corrected(by={self.by!r}): the problem has no Correction of that name")
        if sum(isinstance(each.model, Corrected) and each.model.by == self.by for each in problem.terms) > 1:
            raise InputError(f"two terms are corrected by {self.by}; give one term all their records, as batches")
        if self.equations.forcing:
            raise InputError("a correction needs known inputs, so it cannot be combined with a random forcing")
        if term.score not in (Rule(), Rule(kind="least-squares")):
            raise InputError(f"Term(score=...) has no effect {because}")
        noises = term.noise.values() if isinstance(term.noise, Mapping) else [term.noise]
        if any(isinstance(each, Guess | Known) for each in noises):
            raise InputError(
                "observations.noise: a correction estimates the noise from its residuals; give the least that it "
                "may be as a plain number"
            )
        if guessed := [name for name, each in self.equations.constants.items() if isinstance(each, Guess)]:
            raise InputError(
                f"{guessed[0]}: beside a correction, write a guess as a fitted parameter with a std or factor"
            )
        with together(run.layout.world):
            model = self.equations.dynamic_model(problem.scalars)
        return CorrectedSimulator(self, Setup(model, term, problem, run, stream))


class CorrectedSimulator:
    def __init__(self, physics: Corrected, setup: Setup) -> None:
        self._setup, self._section = setup, setup.problem.unknowns[physics.by]
        self._twin = Twin(physics.equations, setup, physics.by)
        self.names = [*setup.names, physics.by, initial_name(physics.by)]
        if self._section.kind == "parameters" and not setup.names:
            raise InputError('correction.kind = "parameters" needs a free one, as NAME = { start = 1 } in [parameters]')

    @property
    def guesses(self) -> Mapping[str, Scalar]:
        """A correction estimates its noise from its residuals."""
        return {}

    def accepted(self, data: Any) -> Records | FreeRun:
        setup = self._setup
        if data is setup.term.data:
            return setup.given
        run = (data if isinstance(data, FreeRun) else FreeRun(data)).read(setup)
        Validation(run, self._trials)  # refuses bad ones before the fit
        return run

    def has_readings(self, data: Records | FreeRun) -> bool:
        return self._setup.has_readings(data.data if isinstance(data, FreeRun) else data)

    def made(self, fresh: bool = False) -> Records:
        purpose = "held-out truth" if fresh else "truth"
        return self._twin.records(*self._true_paths, purpose, self._section.first_row == "fitted")

    def simulate(self, result: Result) -> None:
        twin, count = self._twin, len(self._setup.quantities)

        def paths_on(setup: Setup) -> tuple[Array, Array]:
            coarse, fine = (np.vstack(twin.curves(twin.planned(each))) for each in (setup, setup.halved()))
            return coarse[:, :count], fine[:, :count]

        setup, steps = steps_for_records(self._setup, paths_on, len(twin.planned(self._setup).timelines))
        planned = twin.planned(setup)
        records = twin.records(planned, twin.curves(planned), "truth", self._section.first_row == "fitted")
        add_made(result, setup, records, steps, planned.timelines)

    def examine(self, result: Result) -> None:
        trials, misfit = self._trials, self._trials.misfit
        model = Augmented.of(trials, misfit)
        near, started = model.misfit.shortened(model.misfit.followed()), time.perf_counter()
        jacobian = near.linearised(near.zero).jacobian
        result.note("correction.cost", seconds=time.perf_counter() - started)
        sizes = {"batches": len(misfit.courses), "unknowns": model.count}
        result.note("correction.sizes", **sizes, measured=trials.measured, hidden=trials.hidden)
        if self._section.kind != "network":
            count = undetermined_directions(jacobian, max(trials.stated_noise, LEAST_NOISE)).shape[1]
            result.summary["undetermined"] = count
            result.note("correction.directions_at_start", count=count)
        add_modes(result, misfit.integrator.kernels, first_point(trials.system, misfit.courses[0], misfit.parameters))

    def compared(self, data: Records) -> CorrectedComparison:
        trials = Trials.of(self._setup, data, self._section)
        return CorrectedComparison(Augmented.of(trials, trials.misfit), self._twin)

    @cached_property
    def _trials(self) -> Trials:
        return Trials.of(self._setup, self._setup.given if self._setup.has_data else self.made(), self._section)

    @cached_property
    def _true_paths(self) -> tuple[Trials, list[Array]]:
        planned = self._twin.planned(self._setup)
        return planned, self._twin.curves(planned)
