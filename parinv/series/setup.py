"""A dynamic model and a term's data, brought together. Ensembles and corrections both begin here."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.memory import bytes_per_rank
from parinv.base.parallel import on_root, together
from parinv.base.randomness import Stream
from parinv.data.records import MAX_VALUES, Records
from parinv.data.records.grid import on_clock_of
from parinv.dynamics.integrator import ORDERS
from parinv.dynamics.timeline import MAX_STEPS
from parinv.inference.run import Run
from parinv.inference.unknowns import box_of
from parinv.problem.definition import Problem, Term
from parinv.series.batches import Batches, batches_of
from parinv.series.gaps import Bridged
from parinv.series.guesses import SeriesGuesses
from parinv.series.model import DynamicModel
from parinv.series.reading import dated_like, read_schedules, records_of
from parinv.series.room import Extent, members_with_room
from parinv.series.sensors import sensors_of
from parinv.series.settings import SCENARIOS, Recording
from parinv.storage.results import Result

_MADE_BATCHES, _MADE_STEPS = 200, 1000


class Setup:
    """Every rank makes one. A builder that reads records in its own way gives its `reader` and `recording`.

    The `guesses` hold the model's already, and take in those of the noise. Without them, no number is a guess.
    """

    def __init__(
        self,
        model: DynamicModel,
        term: Term,
        problem: Problem,
        run: Run,
        stream: Stream,
        reader: Callable[[Any], Records] | None = None,
        recording: Recording | None = None,
        guesses: SeriesGuesses | None = None,
    ) -> None:
        self.model, self.term, self.problem, self.run, self.stream = model, term, problem, run, stream
        self.recording = recording or (term.data if isinstance(term.data, Recording) else Recording())
        self.scenarios = term.scenarios or SCENARIOS
        self.bridged: set[Bridged] = set()
        """The gaps in known inputs that its batches have had, so far."""
        world, self._reader = run.layout.world, reader
        self._memory = bytes_per_rank(world, run.memory)
        self._refuse_mistakes()
        has_records = _source(term.data) is not None
        schedules = on_root(world, lambda: read_schedules(model.inputs, self.recording, has_records))
        self.model = replace(model, schedules={**model.schedules, **schedules})
        self.given = on_root(world, lambda: self._with_inputs(term.data, self.recording.quantities))
        """The term's records, or the times at which to make them."""
        self.quantities = self._quantities(self.given, self.recording.quantities or ())
        sensors = sensors_of(self.model, term, problem, self.quantities, self.given, guesses)
        self.guesses, self.kept = (guesses.scalars, guesses.kept) if guesses else ({}, {})
        """The scalars that stand for guesses; and the guesses that are taken as known, by the obstacle."""
        self.problem, self.left_out = replace(problem, unknowns={**problem.unknowns, **self.guesses}), sensors.left_out
        self._refuse_stray_truths()
        self.noise, self.sensors = sensors.noise, sensors.factors
        """Each quantity's at the start; and for each noise that is fitted, its factor in each quantity's."""
        # The ensemble takes all of the term's unknowns, though a noise does not act on it.
        scalars = {**model.parameters, **{name: self.problem.scalars[name] for name in self.sensors}}
        self.names, self.box = list(scalars), box_of(scalars)
        self.model = replace(self.model, parameters=scalars, system=replace(model.system, parameters=self.names))
        self.extent = self._extent()
        self._require_room(self.extent)

    @property
    def has_data(self) -> bool:
        return self.has_readings(self.given)

    @property
    def truth(self) -> Array:
        """The free parameters' true values; for those that have none, their starts."""
        truth = self.problem.truth or {}
        return np.array([truth.get(name, entry.first) for name, entry in self.model.parameters.items()], dtype=float)

    @property
    def true_noise(self) -> Array:
        """Each quantity's. One that is left out is 0, whatever the given records suggest."""
        return np.where(np.isin(self.quantities, self.left_out), 0.0, self.noise_at(self.truth))

    @property
    def halvings(self) -> int:
        return self.model.halvings

    @property
    def order(self) -> int:
        return ORDERS[self.model.scheme_used]

    @property
    def has_fixed_steps(self) -> bool:
        return bool(self.model.scheme)

    def has_readings(self, records: Records) -> bool:
        return any(name in records.columns for name in self.quantities)

    def accepted(self, data: Any) -> Records:
        """The term's own data, or others that are read as those were and put in their units.

        Those with no readings are the times of a forecast.
        """
        if data is self.term.data:
            return self.given
        records = on_root(self.run.layout.world, lambda: self._with_inputs(data, self.quantities).like(self.given))
        self._quantities(records, self.quantities)
        if self.has_readings(records):
            self.batches(records)  # refuses bad ones before the fit
            return records
        asked, first = on_clock_of(self.given, records), self.given.times[0]
        if self._columns_needed and asked.times[0] > first + self.model.dt / 2:
            raise InputError(
                f"{asked.source}: a forecast runs from the start of the fitted records, so give the input "
                f"'{self._columns_needed[0]}' from t = {first:g} on; it is given from {asked.times[0]:g}"
            )
        return asked

    def read(self, data: Any, recording: Recording | None = None, names: Sequence[str] | None = None) -> Records:
        """The quantities of these `names`, by default any, and the known inputs that have no records of their own."""
        if self._reader:
            return self._reader(data)
        names = [*(names or self.model.system.outputs), *self._columns_needed]
        return records_of(data, recording or self.recording, names, bool(self.model.processes))

    def halved(self, count: int = 1) -> "Setup":
        """The same, with every step cut in two so many more times."""
        finer = copy(self)
        finer.model = replace(self.model, halvings=self.model.halvings + count)
        return finer

    def reserve(self, paths: int, is_taped: bool = False) -> None:
        """Count on memory for what a fit holds beside the records, or refuse it."""
        self.extent = replace(self.extent, paths=paths, is_taped=is_taped)
        self._require_room(self.extent)

    def reserve_members(self) -> None:
        self.reserve(members_with_room(self.extent.samples * self.extent.quantities or 1))

    def halvings_with_room(self, most: int) -> int:
        """How many more halvings, of at `most` so many, the memory and the limit on steps allow."""
        extents = (self.extent.halved(self.model.halvings + count) for count in range(1, most + 1))
        return sum(each.steps <= MAX_STEPS and each.bytes <= self._memory for each in extents)

    def stage(self, name: str) -> str:
        """For work on these steps."""
        return f"{name}, on steps ÷ {2**self.model.halvings}" if self.model.halvings else name

    def noise_at(self, parameters: Array) -> Array:
        """Each quantity's."""
        changes = dict(zip(self.names, parameters - self.box.start, strict=True))
        return self.noise + sum(changes[name] * factors for name, factors in self.sensors.items())

    def batches(self, records: Records, whole: bool = False) -> Batches:
        """In the term's window and cut as it says, unless they are wanted `whole`."""
        window, cut = (None, False) if whole else (self.term.window, self.term.cut)
        with together(self.run.layout.world):
            batches = batches_of(self.model, records, self.quantities, window, cut)
        self.bridged.update(batches.bridged)
        return batches

    def repeated(self, batches: int | None = None) -> Records:
        """The given records, as many times over as batches are to be made. A stated count overrules `batches`."""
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

    def add_records(self, result: Result, records: Records) -> None:
        """What a reader of the estimates needs to know of how the records were taken."""
        section, clock = self.recording, records.clock_of(0)
        result.note("series.unit", unit=clock.unit)
        if records.origins is not None and (records.origins.any() or clock.start is not None):
            date = "" if clock.start is None else clock.dates([0.0])[0]
            result.note("series.origin", stated=section.origin is not None, date=date, batches=len(records.labels))
        result.note("series.replicates", count=int(pd.Series(records.times).duplicated().sum()))
        result.note("series.blank", names=[name for name, rows in records.columns.items() if np.isnan(rows).all()])
        if self.has_data:  # a twin's job may be given a file, which then overrules what it says of the records to make
            result.note("series.overruled", keys=[key for key in ("batches", "duration") if getattr(section, key)])
        self.add_gaps(result)

    def add_gaps(self, result: Result) -> None:
        worst = pd.DataFrame(self.bridged, columns=Bridged._fields).groupby("name").max()
        for name, share, longest in worst.itertuples():
            result.note("series.bridged", name=name, share=share, longest=longest)

    @property
    def _columns_needed(self) -> list[str]:
        return [name for name in self.model.known if name not in self.model.schedules]

    def _refuse_mistakes(self) -> None:
        term, system = self.term, self.model.system
        term.refuse("on time series", "noise_floor")
        if term.window and not 0 <= term.window[0] < term.window[1]:
            raise InputError("observations: the window must end after it begins, and not begin before 0")
        if term.cut and not term.window:
            raise InputError("observations: cut needs a window, which gives the warm-up and the length of each batch")
        measurable, section = set(system.outputs), self.recording
        known = {*self.model.known, "time", "batch"}
        for key, names in (("quantities", set(section.quantities or ())), ("columns", section.columns.keys() - known)):
            if strays := names - measurable:
                cause = f"the model has no state, algebraic variable or output '{min(strays)}'"
                raise InputError(f"observations.{key}: {cause}")

    def _refuse_stray_truths(self) -> None:
        problem = self.problem
        strays = (problem.truth or {}).keys() - problem.unknowns.keys() - self.model.system.constants.keys()
        if strays and len(problem.terms) == 1:
            raise InputError(f"truth.{min(strays)}: there is no such parameter")

    def _with_inputs(self, data: Any, names: Sequence[str] | None) -> Records:
        section, source = data if isinstance(data, Recording) else self.recording, _source(data)
        records = self._even_times(section) if source is None else self.read(source, section, names)
        for name in self._columns_needed:
            if name not in records.columns:
                if data is not self.term.data:
                    raise InputError(f"{records.source}: there is no column for the model's input '{name}'")
                cause = f"inputs.{name} has no values: give it a file, or give the observations such a column"
                raise InputError(self.model.undeclared.get(name, cause))
        return records

    def _extent(self) -> Extent:
        times, term = self.given.times, self.term
        begin, end = term.window or (0.0, np.inf)
        batches = len(self.given.labels) if self.has_data else self._batches_to_make()
        simulated = int(np.searchsorted(times - times[0] if term.cut else times, end, side="right"))
        if term.cut:
            batches *= math.ceil(np.ptp(times) / (end - begin))
        duration = end if term.cut else min(end, times[-1])
        return Extent.of(self.model, duration, simulated, batches, len(self.quantities))

    def _require_room(self, extent: Extent) -> None:
        if (needed := extent.bytes) > self._memory:
            raise InputError(
                f"model.dt = {self.model.dt:g}: {extent.steps:,} steps and {extent.batches:,} batch(es) of "
                f"{extent.samples:,} samples need about {needed / 2**30:,.2f} GiB of memory, and a rank has "
                f"{self._memory / 2**30:,.2f} GiB; take longer steps, fewer samples or a shorter observations.window"
            )

    def _even_times(self, section: Recording) -> Records:
        model, window, cut = self.model, self.term.window, self.term.cut
        interval = section.interval or model.dt
        schedules = list(model.schedules.values())
        ends = [model.schedules[name].times[-1] for name in model.schedules if name not in model.system.held]
        duration = section.duration or (window[1] if window else min(ends, default=0))
        # A record that is to be cut stands for a system that has long been running, so it skips the warm-up.
        skipped = round(window[0] / interval) if window and cut and not model.known else 0
        samples = (duration or _MADE_STEPS * model.dt) / interval
        if not 1 <= samples * (1 + 1e-9) <= MAX_VALUES:
            raise InputError(
                f"observations.interval = {interval:g} gives {samples:g} samples; 1 to {MAX_VALUES:,} can be"
            )
        self._require_room(Extent.of(model, samples * interval, round(samples), batches=1, quantities=1))
        times = interval * (skipped + np.arange(math.floor(samples * (1 + 1e-9)) + 1))
        labels = max((records.labels for records in schedules), key=len, default=("1",))
        return dated_like(Records("the made records", times, {}, labels, interval), schedules)

    def _batches_to_make(self, batches: int | None = None) -> int:
        section, count = self.recording, len(self.given.labels)
        usual = _MADE_BATCHES if self.model.processes and not (self.term.cut or self.has_data) and count == 1 else count
        return section.batches or batches or usual

    def _quantities(self, records: Records, listed: Sequence[str]) -> Sequence[str]:
        found = [name for name in records.columns if name not in self.model.known]
        if not found and records.ignored:
            raise InputError(
                f"{records.source}: none of the columns {', '.join(records.ignored[:20])} is a quantity of the "
                "model; say which holds which in observations.columns, or in Python with read_records(columns=...)"
            )
        if found and (absent := [name for name in listed if name not in found]):
            raise InputError(f"{records.source}: there is no column '{absent[0]}', which observations.quantities lists")
        return list(dict.fromkeys(listed)) or found or self.model.measured


def _source(data: Any) -> Any:
    """What there is to read, if anything."""
    return data.file if isinstance(data, Recording) else data
