"""Stresses that vary in time."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.rasters import raster_driver
from parinv.data.records.clock import Clock, seconds_in
from parinv.data.records.timing import Timing, read_timed
from parinv.data.shape_settings import GIS_SUFFIXES
from parinv.data.tables import NoHeader, Table
from parinv.data.tables.layout import HEADER_WITHIN
from parinv.data.tables.units import converted, is_unit, stated_unit, without_unit

_RATIO = re.compile(r"[_ ,]+([a-z]+[23³]?/[a-z]+)$", re.IGNORECASE)
"""A unit with no brackets, as in `rain mm/d`."""


@dataclass(frozen=True)
class Signal:
    times: Array
    """Increasing. Each value holds from its time until the next, and the last for ever."""
    values: Array
    before: float
    """The value before the first time."""

    def at(self, times: Array) -> Array:
        return np.append(self.before, self.values)[np.searchsorted(self.times, times, side="right")]

    @classmethod
    def constant(cls, value: float) -> "Signal":
        return cls(np.empty(0), np.empty(0), value)


class _Rows(NamedTuple):
    times: Array
    values: Array
    place: Callable[[int], str]
    source: str
    title: str = ""


def is_series(path: Path) -> bool:
    """Whether it is a table with times and no coordinates, rather than a map."""
    if path.suffix.lower() in GIS_SUFFIXES or raster_driver(path):
        return False
    try:
        table = read_timed(path, None, most=HEADER_WITHIN)[0]
    except NoHeader:
        return False
    return not {"x", "y"} & {without_unit(title).lower() for title in table.names}


def read_signal(
    source: Path | Sequence[Sequence[float]],
    key: str,
    clock: Clock,
    *,
    column: str | None = None,
    before: Literal["zero", "first", "mean"],
    day_first: bool | None = None,
    unit: str | None = None,
    until: float | None = None,
) -> Signal:
    """From a file, or from [[time, value], ...], for the job's `key`.

    With "mean", as for rain, each value holds for its row's interval alone, and the mean wherever none does.
    """
    rows = _from_file(source, key, clock, column, day_first) if isinstance(source, Path) else _listed(source, key)
    times, values = _in_order(rows, key)
    if np.isnan(values).all():
        raise InputError(f"{rows.source}: the column '{rows.title}' has no values for {key}")
    if before != "mean" or len(times) == 1:
        times, values = times[~np.isnan(values)], _in_unit(values[~np.isnan(values)], rows, key, unit)
        return Signal(times, values, 0.0 if before == "zero" else float(values[0]))

    ends = _ends(times, has_holes=isinstance(source, Path))
    is_known = ~np.isnan(values)
    times, ends, values = times[is_known], ends[is_known], values[is_known]
    values = _in_unit(values, rows, key, unit, ends - times, clock.seconds)
    if until is not None and (times[0] > until or ends[-1] <= 0):
        spans = [times[0], ends[-1], 0, until]
        said = [f"{each:g}" for each in spans] if clock.start is None else clock.dates(spans)
        raise InputError(
            f"{rows.source}: {key} runs from {said[0]} to {said[1]}, but the readings from {said[2]} to {said[3]}"
        )
    mean = float(np.average(values, weights=ends - times))
    silences = np.setdiff1d(ends, times)
    times, values = np.append(times, silences), np.append(values, np.full(len(silences), mean))
    return Signal(np.sort(times), values[np.argsort(times)], mean)


def _listed(pairs: Sequence[Sequence[float]], key: str) -> _Rows:
    if not len(pairs) or any(len(pair) != 2 for pair in pairs) or not np.isfinite(pairs).all():
        raise InputError(f"{key}: give pairs of numbers, as in [[0, 788], [0.5, 0]] for [time, value]")
    times, values = np.array(pairs, float).T
    if len(early := np.flatnonzero(np.diff(times) <= 0)):
        raise InputError(f"{key}: the times must increase, but {times[early[0] + 1]:g} follows {times[early[0]]:g}")
    return _Rows(times, values, lambda row: f"{key}, pair {row + 1}", key)


def _from_file(path: Path, key: str, clock: Clock, column: str | None, day_first: bool | None) -> _Rows:
    table, time = read_timed(path, None, f"{key} needs a column 'time' or 'date', and one of values")
    timing = Timing(table, time, [table.position(column)] if column else [], day_first)
    stamps, place = timing.stamps, table.place(0, time)
    if timing.is_dated and clock.start is None:
        raise InputError(f"{place}: {key} has dates, but the readings have none; give both dates, or both times")
    if stamps.from_first_row and not timing.is_dated:
        raise InputError(f"{place}: times of day do not say when {key} begins; give dates, or times since time 0")
    origin = clock.start.isoformat() if clock.start is not None and timing.is_dated else None
    times = timing.since(origin, clock.seconds)[0]
    if clock.start is not None and not (timing.is_dated or stamps.seconds) and times.min() > np.ptp(times):
        raise InputError(
            f"{place}: the readings have dates, and these times of {key} may not count from {clock.dates([0])[0]}; "
            "give dates, or if they do, begin with a row at time 0"
        )
    others = [position for position in range(len(table.names)) if position not in timing.labels]
    position = table.position(column) if column else _column_of_values(table, others, key)
    own = _rows_of(table, key)
    values = table.numbers(position, blanks=True)[own]
    return _Rows(times[own], values, lambda row: table.place(own[row]), str(path), table.names[position])


def _column_of_values(table: Table, others: Sequence[int], key: str) -> int:
    others = [each for each in others if table.names[each] and not table.is_text(each)]
    others = [each for each in others if any(table.text(each))] or others
    if len(others) == 1:
        return others[0]
    for part in key.casefold().split(".")[1:]:
        named = [each for each in others if part in _spellings(table.names[each].casefold())]
        if len(named) == 1:
            return named[0]
    titles = ", ".join(f"'{table.names[each]}'" for each in others[:12])
    cause = f"any of {titles} may hold" if others else "no column of numbers holds"
    raise InputError(f"{table.path}: {cause} {key}; call the right one '{key.rpartition('.')[2]}'")


def _spellings(title: str) -> tuple[str, ...]:
    return title, without_unit(title), _RATIO.sub("", title)


def _rows_of(table: Table, key: str) -> list[int]:
    """One table may hold the rates of several wells, by their names."""
    label = next((each for each in map(table.find, ("name", "well", "station")) if each is not None), None)
    names = [""] * len(table) if label is None else [name.casefold() for name in table.text(label)]
    if len(set(names)) == 1:
        return list(range(len(table)))
    wanted = key.partition(".")[2].rpartition(".")[0].casefold()
    if not wanted or wanted not in names:
        raise InputError(
            f"{table.place(0, label)}: this names several series, and none is that of {key}; give it alone"
        )
    return [row for row, name in enumerate(names) if name == wanted]


def _in_order(rows: _Rows, key: str) -> tuple[Array, Array]:
    """Each time once."""
    order = np.lexsort((rows.values, rows.times))  # blanks last
    times, values = rows.times[order], rows.values[order]
    repeats = np.diff(times) == 0
    if (differs := repeats & (np.diff(values) > 0)).any():
        row = int(order[differs.argmax() :][:2].max())
        raise InputError(f"{rows.place(row)}: {key} has another value at this time; each holds until the next time")
    is_first = np.append(True, ~repeats)
    return times[is_first], values[is_first]


def _ends(times: Array, has_holes: bool) -> Array:
    """Of each row's interval."""
    intervals = np.diff(times)
    usual = np.quantile(intervals, 0.5, method="lower")
    if not has_holes or np.isclose(intervals, usual, rtol=0.15, atol=0).mean() <= 0.5:  # months count as even
        return np.append(times[1:], times[-1] + intervals[-1])
    return np.where(np.append(intervals > 1.5 * usual, True), times + usual, np.roll(times, -1))


def _in_unit(
    values: Array, rows: _Rows, key: str, unit: str | None, intervals: Array | None = None, seconds: float | None = None
) -> Array:
    """With `intervals`, a length is what fell in each."""
    ratio = _RATIO.search(rows.title)
    stated = ratio[1] if ratio else stated_unit(rows.title)
    if not (stated and unit):
        return values
    if (factor := converted(1.0, stated, unit)) is not None:
        return values * float(factor)
    seconds = seconds or seconds_in(unit.partition("/")[2] or None)
    if intervals is not None and seconds and (factor := converted(1.0, f"{stated}/s", unit)) is not None:
        return values * float(factor) / seconds / intervals
    if is_unit(stated) and is_unit(unit):
        raise InputError(f"{rows.source}: '{rows.title}' is in {stated}, which cannot be put in {key}'s unit, {unit}")
    return values
