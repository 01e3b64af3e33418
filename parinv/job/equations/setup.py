"""A problem and a job's observations, brought together: records read or made, and the ensembles that go with them."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.memory import bytes_per_rank
from parinv.base.parallel import blocks_of, on_root, summed, together
from parinv.base.randomness import Stream
from parinv.data.records import MAX_VALUES, Records
from parinv.dynamics import Draws, Ensemble, Integrator, Kernels, Start
from parinv.dynamics.timeline import MAX_STEPS
from parinv.inference.run import Run
from parinv.inference.unknowns import box_of
from parinv.job.equations.batches import Batches, batches_of
from parinv.job.equations.gaps import Bridged
from parinv.job.equations.problem import Problem
from parinv.job.equations.reading import dated_like, read_observations
from parinv.job.equations.records_schema import ObservationsSection
from parinv.job.equations.room import Extent
from parinv.job.equations.schema import SeriesJob

_MADE_BATCHES, _MADE_STEPS = 200, 1000


class Setup:
    """Every rank makes one."""

    def __init__(self, problem: Problem, job: SeriesJob, run: Run) -> None:
        self.problem, self.job, self.run = problem, job, run
        self.box = box_of(problem.parameters)
        self.bridged: set[Bridged] = set()
        """The gaps in known inputs that its batches have had, so far."""
        self._memory = bytes_per_rank(run.layout.world, job.resources.bytes_per_rank)
        self.given = on_root(run.layout.world, self._read)
        """The job's file, or without one the times at which to make records."""
        with together(run.layout.world):
            self.quantities = self._quantities()
            self.noise = self._noise()
            for name in job.truth.keys() - problem.parameters.keys() - problem.system.constants.keys():
                raise InputError(f"truth.{name}: there is no such parameter")
            if job.scan and not self.box.is_finite:
                raise InputError("scan has no effect unless every free parameter has two finite bounds; remove it")
            self.extent = self._extent()
            self._require_room(self.extent)

    @property
    def has_data(self) -> bool:
        return any(name in self.given.columns for name in self.quantities)

    @property
    def truth(self) -> Array:
        """The free parameters' true values; for those that have none, their starts."""
        return np.array([self.job.truth.get(name, entry.first) for name, entry in self.problem.parameters.items()])

    def halved(self, count: int = 1) -> "Setup":
        """The same, with every step cut in two so many more times."""
        finer = copy(self)
        finer.problem = replace(self.problem, halvings=self.problem.halvings + count)
        return finer

    def reserve(self, paths: int, is_taped: bool = False) -> None:
        """Count on memory for what a fit holds beside the records, or refuse the job."""
        self.extent = replace(self.extent, paths=paths, is_taped=is_taped)
        self._require_room(self.extent)

    def halvings_with_room(self, most: int) -> int:
        """How many more halvings, of at `most` so many, the memory and the limit on steps allow."""
        extents = (self.extent.halved(self.problem.halvings + count) for count in range(1, most + 1))
        return sum(each.steps <= MAX_STEPS and each.bytes <= self._memory for each in extents)

    def stage(self, name: str) -> str:
        """For work on these steps."""
        return f"{name}, on steps ÷ {2**self.problem.halvings}" if self.problem.halvings else name

    def findings(self) -> list[str]:
        """A twin's job may be given a file, which then overrules what it says of the records to make."""
        keys = [f"observations.{key}" for key in ("batches", "duration") if getattr(self.job.observations, key)]
        return [f"The file gives the records, so {' and '.join(keys)} had no part."] if keys and self.has_data else []

    def noise_at(self, parameters: Array) -> Array:
        """Each quantity's. `noise` is that at the start."""
        values, sensors = dict(zip(self.problem.parameters, parameters, strict=True)), self.problem.sensors
        ratios = {quantity: values[name] / self.problem.parameters[name].first for quantity, name in sensors.items()}
        return self.noise * [ratios.get(quantity, 1.0) for quantity in self.quantities]

    def batches(self, records: Records, section: ObservationsSection | None = None) -> Batches:
        with together(self.run.layout.world):
            batches = batches_of(self.problem, records, self.quantities, section or self.job.observations)
        self.bridged.update(batches.bridged)
        return batches

    def ensembles(
        self, batches: Batches, stream: Stream, near: Array, constants: Mapping[str, float] | None = None
    ) -> list[Ensemble]:
        """One for each experiment. `near` are parameters like those that will be asked for."""
        problem = self.problem
        system = replace(problem.system, outputs=self.quantities, constants=constants or problem.system.constants)
        draws = Draws(problem.processes, stream, batches.timeline.times)
        starts = [replace(problem.start, given={**problem.start.given, **e.initial}) for e in batches.experiments]
        with self.run.timings.phase("compilation"), together(self.run.layout.world):
            kernels = Kernels(system)
            series = [batches.experiments[0].known.get(name, [0.0])[0] for name in system.series]
            typical, _ = starts[0].solve(kernels, near, series)
            integrator = Integrator(kernels, problem.scheme_used, typical)
        # Later searches for the start begin from this solution, and so are short.
        guesses = dict(zip(system.unknowns, typical.tolist(), strict=False))
        return [
            Ensemble(integrator, batches.timeline, Start(start.given, guesses), draws, experiment.known)
            for start, experiment in zip(starts, batches.experiments, strict=True)
        ]

    def true_ensembles(self, batches: Batches, stream: Stream) -> list[Ensemble]:
        constants = {name: self.job.truth.get(name, value) for name, value in self.problem.system.constants.items()}
        ensembles = self.ensembles(batches, stream, self.truth, constants)
        return [replace(each, derivatives="none", noun="made batch") for each in ensembles]

    def made_records(self, purpose: str = "truth") -> Records:
        """Records from the truth, at the given times and inputs, with draws that no ensemble shares."""
        records, layout, stream = self.repeated(), self.run.layout, self.run.stream(purpose)
        batches = self.batches(records, ObservationsSection())
        ensembles = self.true_ensembles(batches, stream.child("forcing"))
        values, own = np.zeros(batches.observed.shape), layout.share(len(records.labels))
        with together(layout.world):
            for experiment, ensemble in zip(batches.experiments, ensembles, strict=True):
                simulation = ensemble.at(self.truth)
                for block in _runs([batch for batch in experiment.batches if batch in own], ensemble.block_size):
                    noise = stream.child("noise").normal(block, *values.shape[1:]) if self.noise.any() else 0.0
                    values[block] = simulation.forward(block) + self.noise * noise
        values = summed(layout.across, values)
        measured = {name: values[..., channel] for channel, name in enumerate(self.quantities)}
        return replace(records, source="the made records", columns={**records.columns, **measured})

    def _extent(self) -> Extent:
        times, section = self.given.times, self.job.observations
        begin, end = section.window or (0.0, np.inf)
        batches = len(self.given.labels) if self.has_data else self._batches_to_make()
        simulated = int(np.searchsorted(times - times[0] if section.cut else times, end, side="right"))
        if section.cut:
            batches *= math.ceil(np.ptp(times) / (end - begin))
        duration = end if section.cut else min(end, times[-1])
        return Extent.of(self.problem, duration, simulated, batches, len(self.quantities))

    def _require_room(self, extent: Extent) -> None:
        if (needed := extent.bytes) > self._memory:
            raise InputError(
                f"model.dt = {self.problem.dt:g}: {extent.steps:,} steps and {extent.batches:,} batch(es) of "
                f"{extent.samples:,} samples need about {needed / 2**30:,.2f} GiB of memory, and a rank has "
                f"{self._memory / 2**30:,.2f} GiB; take longer steps, fewer samples or a shorter observations.window"
            )

    def _read(self) -> Records:
        problem, section = self.problem, self.job.observations
        inputs = [name for name in problem.known if name not in problem.schedules]
        names = [*(section.quantities or problem.system.outputs), *inputs]
        for key, listed in (("quantities", section.quantities or ()), ("columns", section.columns)):
            for name in set(listed) - {
                *problem.system.outputs,
                *(() if key == "quantities" else (*inputs, "time", "batch")),
            }:
                raise InputError(f"observations.{key}: the model has no state, algebraic variable or output '{name}'")
        records = problem.records or read_observations(section, names, bool(problem.processes)) or self._even_times()
        for name in inputs:
            if name not in records.columns:
                cause = f"inputs.{name} has no values: give it a file, or give the observations such a column"
                raise InputError(problem.undeclared.get(name, cause))
        return records

    def _even_times(self) -> Records:
        problem, section = self.problem, self.job.observations
        interval = section.interval or problem.dt
        schedules = list(problem.schedules.values())
        ends = [problem.schedules[name].times[-1] for name in problem.schedules if name not in problem.system.held]
        duration = section.duration or (section.window[1] if section.window else min(ends, default=0))
        # A record that is to be cut stands for a system that has long been running, so it skips the warm-up.
        skipped = round(section.window[0] / interval) if section.window and section.cut and not problem.known else 0
        samples = (duration or _MADE_STEPS * problem.dt) / interval
        if not 1 <= samples * (1 + 1e-9) <= MAX_VALUES:
            raise InputError(
                f"observations.interval = {interval:g} gives {samples:g} samples; 1 to {MAX_VALUES:,} can be"
            )
        self._require_room(Extent.of(problem, samples * interval, round(samples), batches=1, quantities=1))
        times = interval * (skipped + np.arange(math.floor(samples * (1 + 1e-9)) + 1))
        labels = max((records.labels for records in schedules), key=len, default=("1",))
        return dated_like(Records("the made records", times, {}, labels, interval), schedules)

    def repeated(self, batches: int | None = None) -> Records:
        """The given records, as many times over as batches are to be made. The job's count overrules `batches`."""
        records = self.given
        count, wanted = len(records.labels), self._batches_to_make(batches)
        if count not in (1, wanted):
            raise InputError(f"observations.batches = {wanted}, but {records.source} has {count}")
        if wanted * len(records.times) * len(self.quantities) > MAX_VALUES:
            raise InputError(f"observations: the made records would pass the limit of {MAX_VALUES:,} values")
        if wanted == count:
            return records
        return replace(
            records,
            columns={name: np.repeat(rows, wanted, axis=0) for name, rows in records.columns.items()},
            labels=[str(number + 1) for number in range(wanted)],
            origins=None if records.origins is None else np.repeat(records.origins, wanted),
            rows=None if records.rows is None else np.repeat(records.rows, wanted, axis=0),
        )

    def _batches_to_make(self, batches: int | None = None) -> int:
        section, count = self.job.observations, len(self.given.labels)
        usual = _MADE_BATCHES if self.problem.processes and not (section.cut or self.has_data) and count == 1 else count
        return section.batches or batches or usual

    def _quantities(self) -> Sequence[str]:
        listed = list(dict.fromkeys(self.job.observations.quantities or ()))
        found = [name for name in self.given.columns if name not in self.problem.known]
        if not found and self.given.ignored:
            raise InputError(
                f"{self.given.source}: none of the columns {', '.join(self.given.ignored[:20])} is a quantity of the "
                "model; say which holds which in observations.columns"
            )
        for name in listed if found else ():
            if name not in found:
                raise InputError(
                    f"{self.given.source}: there is no column '{name}', which observations.quantities lists"
                )
        return listed or found or self.problem.measured

    def _noise(self) -> Array:
        noise = self.job.observations.noise
        if not isinstance(noise, dict):
            return np.full(len(self.quantities), noise)
        for name in noise.keys() - set(self.problem.system.outputs):
            raise InputError(f"observations.noise.{name}: the model has no such quantity")
        return np.array([noise.get(name, 0.0) for name in self.quantities])


def _runs(numbers: Sequence[int], size: int) -> list[range]:
    """Ascending numbers as ranges of at most `size`."""
    pieces = np.split(np.array(numbers, dtype=int), np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [block for piece in pieces if len(piece) for block in blocks_of(range(piece[0], piece[-1] + 1), size)]
