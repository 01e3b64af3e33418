"""A grid as a term's model: time series, read and scored as suits PMUs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from parinv.base.errors import InputError
from parinv.base.parallel import on_root
from parinv.base.randomness import Stream
from parinv.data.records import Records
from parinv.dynamics import modes, participation
from parinv.grid import outputs
from parinv.grid.ambient import AmbientSimulator
from parinv.grid.ambient_records import BLOCK
from parinv.grid.ambient_settings import Ambient
from parinv.grid.instability import devices_in
from parinv.grid.network import PowerSystem
from parinv.grid.plausibility import Plausibility
from parinv.grid.pmus import USUAL_NOISE, Pmus
from parinv.grid.screening import Screen
from parinv.inference.run import Run
from parinv.problem.definition import Problem, Term
from parinv.problem.formulation import Formulation
from parinv.scores.series import Features
from parinv.series.batches import Batches
from parinv.series.comparison import SeriesComparison, Treatment
from parinv.series.examination import add_sizes, first_ensemble
from parinv.series.method import scanned
from parinv.series.model import DynamicModel
from parinv.series.objective import ensemble_scores
from parinv.series.scoring import MEMBERS_PER_OUTPUT
from parinv.series.settings import Recording
from parinv.series.setup import Setup
from parinv.series.simulator import SeriesSimulator
from parinv.storage.results import Result

BATCH = 10.2
"""In seconds."""
_SHORTEST_WINDOW, _LONGEST_WINDOW = 3, 20
"""In blocks."""


class PmuReader:
    """It reads and screens records. The first, if there are any, settle what is measured."""

    def __init__(self, pmus: Pmus, system: PowerSystem, is_random: bool, is_ambient: bool, first: Any) -> None:
        self._pmus, self._is_random, self.system, self.remarks = pmus, is_random, system, Result()
        self.is_ambient = is_ambient
        """Whether the records are stationary, and are cut into batches."""
        records = None if first is None else pmus.read(first, is_random)
        self.quantities = pmus.quantities(records)
        self.records = records and self._screened(records)
        self.levelled: Callable[[Records], Records] = lambda records: records
        """What is done to later records, so that they start as the model does."""

    def __call__(self, data: Any) -> Records:
        if self.records and data is self.records:
            return self.records
        return self.levelled(self._screened(self._pmus.read(data, self._is_random)))

    def _screened(self, records: Records) -> Records:
        used = {name: rows for name, rows in records.columns.items() if name in self.quantities}
        screen = Screen(replace(records, columns=used), self._pmus.turn, self.remarks)
        screen.drop_zeros()
        if self.is_ambient:
            screen.drop_held()
        plausibility = Plausibility(screen.records, self._pmus, self.system)
        plausibility.check_units()
        if self.is_ambient:
            plausibility.check_reference()
            screen.drop_glitches()
            plausibility.note_offsets(self.remarks)
        return replace(records, columns={**records.columns, **screen.records.columns})


@dataclass(frozen=True, repr=False)
class GridPhysics:
    model: DynamicModel
    reader: PmuReader
    recording: Recording
    passive: Sequence[str]
    """The states that add no mode to the grid's."""
    unstated: Mapping[str, str]
    """For each quantity whose noise was not given, the usual one that stands in."""
    ambient: Ambient | None
    """If the exact covariance of small fluctuations takes the place of an ensemble."""
    may_be_fitted: bool
    """With neither records nor a stated truth, a fit would only find the DYR file's values again."""

    def __repr__(self) -> str:
        return f"Grid({self.reader.system.settings})"

    def groups(self, term: Term, world: MPI.Intracomm, memory: float | None) -> int:
        return world.size

    def simulator(self, term: Term, problem: Problem, run: Run, stream: Stream) -> SeriesSimulator:
        treatment = Treatment(
            self._features,
            ensemble_scores,
            self._examine,
            self._describe,
            scanned if self.may_be_fitted else _refuse_to_fit,
            drifts=self.reader.is_ambient,
            looks_further=False,
        )
        setup = Setup(self.model, term, problem, run, stream, self.reader, self.recording)
        return (
            AmbientSimulator(setup, treatment, ambient=self.ambient)
            if self.ambient
            else SeriesSimulator(setup, treatment)
        )

    def _features(self, setup: Setup, batches: Batches) -> Features:
        """The stated settings, and for those that are left out, as much detail as the score can afford."""
        given, duration = setup.term.features or Features(), float(np.ptp(batches.timeline.samples))
        block, pool, count = given.block or BLOCK, given.pool, len(given.series or setup.quantities)
        affordable = setup.scenarios / (MEMBERS_PER_OUTPUT * count)
        if self.reader.is_ambient and not pool:
            pool = block * int(max(min(affordable * BATCH, _LONGEST_WINDOW, duration / block / 2), _SHORTEST_WINDOW))
        elif self.model.processes and not (given.block or pool) and setup.term.score.kind == "dawid-sebastiani":
            block = max(duration / max(affordable, _SHORTEST_WINDOW), BLOCK)
        return Features(**dict(given) | {"block": block, "pool": pool})

    def _examine(self, result: Result, setup: Setup) -> None:
        outputs.add_flow(result, self.reader.system)
        add_sizes(result, setup)
        ensemble = first_ensemble(setup)
        kernels, point = ensemble.integrator.kernels, ensemble.initial(setup.box.start)[0]
        outputs.add_swings(
            result,
            on_root(setup.run.layout.world, lambda: modes(kernels, point, self.passive)),
            lambda mode: devices_in(participation(kernels, point, mode, self.passive), self.reader.system.machines),
        )

    def _describe(self, result: Result, comparison: SeriesComparison) -> None:
        setup, batches, scores = comparison.setup, comparison.batches, comparison.objective
        if self.reader.is_ambient:
            seconds = np.ptp(batches.timeline.samples) + (batches.interval or 0)
            series, source = len(comparison.scored.names), comparison.records.source
            result.note("grid.scored", series=series, source=source, batches=scores.batches, seconds=seconds)
        if setup.has_data and self.model.processes and self.unstated:
            levels = {name: USUAL_NOISE[name] for name in self.unstated.values()}
            result.note("grid.unstated_noise", levels=levels, is_fitted=False)


def _refuse_to_fit(formulation: Formulation) -> NoReturn:
    raise InputError("there are no observed values: give observations.file, or a [truth] to make them from")
