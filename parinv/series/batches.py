"""From records to what is simulated and scored: a timeline, the known series, and the observed values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records import Clock, Records
from parinv.dynamics import Timeline
from parinv.dynamics.timeline import shortest_gap
from parinv.series.gaps import Bridged, Gaps
from parinv.series.model import DynamicModel

Span = tuple[float, float]


@dataclass
class Condition:
    """The batches that have the same known inputs and initial values, and so are compared with one ensemble."""

    known: dict[str, Array]
    initial: dict[str, float]
    batches: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Piece:
    """A batch of the records, from `shift` after its start, sampled at these positions of the records' times."""

    batch: int
    shift: float
    samples: NDArray[np.intp]


@dataclass(frozen=True)
class Batches:
    timeline: Timeline
    interval: float | None
    """Between the samples, if they are evenly spaced."""
    quantities: Sequence[str]
    observed: Array
    """Batch, sample, quantity."""
    experiments: Sequence[Condition]
    clocks: Sequence[Clock]
    """For each batch."""
    pieces: Sequence[Piece]
    """Likewise."""
    bridged: Sequence[Bridged] = ()
    """The gaps in the known inputs."""
    left_out: int = 0
    """How many batches that were cut from a long record had a gap in an input that could not be bridged."""


def batches_of(
    model: DynamicModel, records: Records, quantities: Sequence[str], window: Span | None, cut: bool
) -> Batches:
    """The `quantities` that the records lack are NaN."""
    times, pieces = (_cut if cut else _windowed)(model, records, window or (0.0, np.inf))
    return batches_of_pieces(model, records, quantities, times, pieces, dispensable=cut)


def batches_of_pieces(
    model: DynamicModel,
    records: Records,
    quantities: Sequence[str],
    times: Array,
    pieces: Sequence[Piece],
    dispensable: bool = False,
) -> Batches:
    """`times` are those of the pieces' samples. If they are `dispensable`, some may be left out."""
    inputs = _Inputs(model, records)
    knots = [{name: inputs.knots(name, piece, times[-1]) for name in model.known} for piece in pieces]
    complaints = [max((each.complaint for each in series.values()), default="") for series in knots]
    if all(complaints) or (any(complaints) and not dispensable):
        raise InputError(next(filter(None, complaints)))
    kept = [number for number, complaint in enumerate(complaints) if not complaint]
    pieces, knots = [pieces[number] for number in kept], [knots[number] for number in kept]

    observed = np.full((len(pieces), len(times), len(quantities)), np.nan)
    for channel, name in enumerate(quantities):
        if name in records.columns:
            observed[..., channel] = [records.columns[name][piece.batch, piece.samples] for piece in pieces]

    stops = np.concatenate([[], *(each.times for series in knots for each in series.values())])
    timeline = Timeline.through(times, model.dt, stops).halved(model.halvings)
    experiments: dict[bytes, Condition] = {}
    for number, (piece, series) in enumerate(zip(pieces, knots, strict=True)):
        known = {name: _sampled(each, timeline, name in model.system.held) for name, each in series.items()}
        initial = _first_row(model, records, piece)
        key = b"".join([repr(initial).encode(), *(values.tobytes() for values in known.values())])
        experiments.setdefault(key, Condition(known, initial)).batches.append(number)
    bridged = [each.bridged for series in knots for each in series.values() if each.bridged]
    left_out = len(complaints) - len(kept)
    clocks = [records.clock_of(piece.batch, piece.shift) for piece in pieces]
    conditions = [*experiments.values()]
    return Batches(timeline, records.interval, quantities, observed, conditions, clocks, pieces, bridged, left_out)


def _windowed(model: DynamicModel, records: Records, window: Span) -> tuple[Array, list[Piece]]:
    begin, end = window
    slack = 1e-3 * (records.interval or shortest_gap(records.times, model.dt))
    samples = np.flatnonzero((records.times >= begin - slack) & (records.times <= end + slack))
    if not len(samples):
        raise InputError(
            f"observations.window = [{begin:g}, {end:g}] holds no sample: the times in {records.source} run from "
            f"{records.times[0]:g} to {records.times[-1]:g}"
        )
    return records.times[samples], [Piece(batch, 0.0, samples) for batch in range(len(records.labels))]


def _cut(model: DynamicModel, records: Records, window: Span) -> tuple[Array, list[Piece]]:
    (begin, end), interval = window, records.interval
    if not interval:
        raise InputError(f"observations.cut needs evenly spaced times, and those of {records.source} are not")
    length, warm_up = max(round((end - begin) / interval), 1), round(begin / interval)
    # Known inputs must be known through the warm-up too, so the start of the record goes to that.
    starts = range(warm_up if model.known else 0, len(records.times) - length + 1, length)
    if not starts:
        raise InputError(
            f"observations.cut: {records.source} lasts {np.ptp(records.times):g}, too short for one batch of "
            f"{end - begin:g}" + (" after its warm-up" if model.known else "")
        )
    pieces = [
        Piece(batch, records.times[start] - warm_up * interval, start + np.arange(length))
        for batch in range(len(records.labels))
        for start in starts
    ]
    return interval * (warm_up + np.arange(length, dtype=float)), pieces


class _Knots(NamedTuple):
    """The times, in a piece's simulation, at which a known input is given, and its values there."""

    times: Array
    values: Array
    bridged: Bridged | None
    complaint: str
    """Of a gap that cannot be bridged."""


class _Inputs:
    def __init__(self, model: DynamicModel, records: Records) -> None:
        self._model, self._records = model, records
        self._sources = {name: model.schedules.get(name, records).input_for(name, records) for name in model.known}
        self._gaps: dict[tuple[str, int], Gaps] = {}

    def knots(self, name: str, piece: Piece, end: float) -> _Knots:
        model, records = self._model, self._records
        source, label = self._sources[name], records.labels[piece.batch]
        if len(source.labels) > 1 and label not in source.labels:
            raise InputError(f"{source.source}: the input '{name}' has no batch '{label}'")
        row = source.labels.index(label) if len(source.labels) > 1 else 0
        shift, values = piece.shift + records.start_among(source, piece.batch, row), source.columns[name][row]
        times, values = source.times[~np.isnan(values)] - shift, values[~np.isnan(values)]
        if not len(times):
            raise InputError(f"{source.source}: the input '{name}' is blank throughout batch '{label}'")

        held, slack = name in model.system.held, 1.001 * (source.interval or model.dt)
        measured = [rows[piece.batch] for other, rows in records.columns.items() if other not in model.known]
        if measured:  # a batch that is shorter than the others needs no input past its own end
            end = min(end, records.times[~np.isnan(measured).all(axis=0)].max(initial=0.0) - piece.shift)
        if times[0] > slack or (times[-1] < end - slack and not held):
            raise InputError(
                f"{source.source}: the input '{name}' is given from t = {times[0]:g} to {times[-1]:g}, "
                f"but batch '{label}' is simulated from 0 to {end:g}; see observations.origin"
            )
        needed = (np.diff(values, prepend=np.nan) != 0) if held else np.ones(len(times), dtype=bool)
        needed &= (np.append(times[1:], np.inf) > 0) | held
        needed &= np.insert(times[:-1], 0, -np.inf) <= max(end, times[0])

        if (name, row) not in self._gaps:
            self._gaps[name, row] = Gaps.of(source, name, row, held, model.longest_gap(name))
        gaps = self._gaps[name, row].within(shift, shift + end)
        bridged = gaps.bridged(name, shift, shift + end) if len(gaps.begins) else None
        complaint = gaps.complaint(source.source, name, label) if gaps.harmful.any() else ""
        return _Knots(times[needed], values[needed], bridged, complaint)


def _sampled(knots: _Knots, timeline: Timeline, held: bool) -> Array:
    if not held:
        return np.interp(timeline.times, knots.times, knots.values)
    just_after = timeline.times + 1e-3 * np.diff(timeline.times).min(initial=1.0)
    return knots.values[(np.searchsorted(knots.times, just_after) - 1).clip(0)]


def _first_row(model: DynamicModel, records: Records, piece: Piece) -> dict[str, float]:
    at_start = np.flatnonzero(np.abs(records.times - piece.shift) < 1e-3 * shortest_gap(records.times, model.dt))
    replicates = at_start[records.times[at_start] == records.times[at_start[:1]]]
    measured = (name for name in model.first_row if name in records.columns)
    readings = {name: records.columns[name][piece.batch, replicates] for name in measured}
    return {name: float(np.nanmean(each)) for name, each in readings.items() if not np.isnan(each).all()}
