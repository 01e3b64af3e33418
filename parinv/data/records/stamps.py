"""From a file's time stamps, in whichever columns and form, to the model's time."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records.clock import SECONDS, Clock, seconds_in
from parinv.data.tables import Table
from parinv.data.tables.dates import (
    Place,
    UnsettledDay,
    is_compact,
    is_date,
    is_time_of_day,
    read_dates,
    read_times_of_day,
)

_DAY = SECONDS["days"]
_SMALL_UNIT = re.compile(r"[(\[]\s*(ms|us|µs|ns|msec|(?:milli|micro|nano)seconds?)\s*[)\]]$", re.IGNORECASE)
_DATED = re.compile(r"date|datum|stamp|epoch|unix|posix", re.IGNORECASE)
_ZONE_TITLES = ("tz_cd", "tz", "timezone", "time zone", "zone", "utc offset")
_FINER = {"hour": (3600, 24), "minute": (60, 60), "second": (1, 60), "ms": (1e-3, 1000)}
"""Columns that may continue a stamp: the seconds in each, and how many make one of the next larger."""


class _Count(NamedTuple):
    """A way to write dates as numbers, known by their size."""

    least: float
    most: float
    seconds: float
    """In 1."""
    at_1970: int = 0


_SPREADSHEET = _Count(10_000, 73_051, _DAY, 25_569)
_UNIX = _Count(1e8, 2.6e9, 1.0)
_COUNTS = (
    _Count(5.99e17, 6.63e17, 1e-7, 621_355_968 * 10**9),  # .NET's ticks
    _Count(1.16e17, 1.6e17, 1e-7, 116_444_736 * 10**9),  # Windows's file times
    _Count(1e17, 9e18, 1e-9),
    _Count(1e14, 9e15, 1e-6),
    _Count(1e11, 9e12, 1e-3),
    _UNIX._replace(least=1e9),
)


@dataclass(frozen=True)
class Reading:
    """How to read a file."""

    names: Sequence[str]
    """The quantities to look for; with none, every column of numbers."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column of each quantity, or of `time` or `batch`, that goes by another name in the file. It must be there."""
    time_unit: float | str | None = None
    """The name of the model's unit. Or the model's time for 1 in the file, or for a second between dates."""
    origin: float | date | time | str | None = None
    """The time in the file at which the simulation starts."""
    jitter: float = 1e-3
    """How far, in intervals, a time may lie from an even grid and still be moved onto it."""
    interval: float | None = None
    """The time between the rows of a table that has no times."""
    alone: bool = False
    """No other file's dates are compared with these, so only the time between the rows matters."""
    day_first: bool | None = None
    """In dates such as 01/02/2024. By default the rows must settle it."""
    replicates: bool = True
    """Whether a time may have several readings."""


class Times(NamedTuple):
    """In the model's unit."""

    elapsed: Array
    """Since `epoch`, so that nanoseconds keep their digits."""
    epoch: float
    clock: Clock
    from_first_row: bool = False
    """They are a clock's, whose 0 is no start."""
    origin: float | None = None


@dataclass(frozen=True)
class Stamps:
    """As a file counts its times."""

    counts: NDArray[Any]
    seconds: float | None = None
    """In 1, if that is known."""
    zero: pd.Timestamp | None = None
    """For dates, 1970 in their zone."""
    at_zero: int = 0
    is_text: bool = False
    """The user sees dates or times of day, and takes them for seconds."""
    from_first_row: bool = False

    @classmethod
    def of_dates(cls, dates: pd.Series) -> Self:
        zero = pd.Timestamp(0, unit="s", tz=dates.dt.tz and "UTC")
        zero = zero.tz_convert(dates.dt.tz) if zero.tz else zero
        return cls(dates.dt.as_unit("ns").astype("int64").to_numpy(), 1e-9, zero, is_text=True, from_first_row=True)

    @classmethod
    def of_numbers(cls, numbers: NDArray[Any], seconds: float | None = None, also: Sequence[_Count] = ()) -> Self:
        """Dates, if their size and the stated `seconds` suit a usual count or one of those `also` given."""
        for count in (*_COUNTS, *also):
            if (
                count.least <= numbers.min()
                and numbers.max() < count.most
                and np.isclose(seconds or count.seconds, count.seconds, atol=0)
            ):
                return cls(numbers, count.seconds, pd.Timestamp(0, unit="s"), count.at_1970, from_first_row=True)
        return cls(numbers, seconds)

    def times(self, reading: Reading, source: str) -> Times:
        if (
            self.is_text
            and isinstance(reading.origin, int | float)
            and is_compact(pd.Series([f"{reading.origin:.15g}"]))
        ):
            reading = replace(reading, origin=f"{reading.origin:.15g}")
        factor, divisor = self._scale(reading.time_unit)
        first = self.counts.min()
        epoch = first if self.from_first_row or first > self.counts.max() / 2 else 0
        seconds = self.seconds and self.seconds * divisor / factor
        clock = Clock(SECONDS[reading.time_unit] if isinstance(reading.time_unit, str) else seconds, self.zero)
        if isinstance(reading.origin, int | float):
            origin: float | None = (reading.origin * (1e9 if self.is_text else 1) - self.at_zero) * factor / divisor
        else:
            origin = None if reading.origin is None else self._dated_origin(reading, clock, source)
        elapsed, since = (self.counts - epoch) * float(factor) / divisor, float(epoch - self.at_zero) * factor / divisor
        return Times(elapsed, since, clock, self.from_first_row, origin)

    def _scale(self, unit: float | str | None) -> tuple[float, float]:
        """The model's time for 1, as a fraction, so that whole days stay whole."""
        if not self.seconds:
            return (unit if isinstance(unit, int | float) else 1.0), 1.0
        factor, divisor = (self.seconds, 1.0) if self.seconds >= 1 else (1.0, float(f"{1 / self.seconds:.12g}"))
        if isinstance(unit, str):
            return factor, divisor * SECONDS[unit]
        if self.is_text or (unit is None and self.zero is not None):
            return factor * (unit or 1.0), divisor
        return unit or 1.0, 1.0

    def _dated_origin(self, reading: Reading, clock: Clock, source: str) -> float:
        text, second = pd.Series([str(reading.origin)]), pd.Timedelta(seconds=1)
        if self.zero is None and self.is_text and is_time_of_day(text[0]):
            return float(read_times_of_day(text, lambda _: "observations.origin")[0] / second / clock.seconds)
        if self.zero is None:
            raise InputError(f"observations.origin is {text[0]}, but {source} has no dates")
        moment = origin_date(text[0], reading.day_first)
        if not (moment.tz and self.zero.tz):
            moment = moment.tz_localize(None).tz_localize(self.zero.tz, ambiguous=True, nonexistent="shift_forward")
        return float((moment - self.zero) / second / clock.seconds)


class TimeColumns:
    """A table's column of times, with those that complete it: the date or the time of day, the zone, and so on."""

    def __init__(self, table: Table, column: int, reading: Reading, taken: Collection[int | None]) -> None:
        self._table, self._column, self._reading, self._taken = table, column, reading, taken
        self._title = table.names[column]
        self.used = [column]

    def stamps(self) -> Stamps:
        cells = self._joined(self._cells(self._column))
        if is_time_of_day(cells[0]):
            return self._times_of_day(cells)
        if not (is_date(cells[0]) or is_compact(cells)):
            return self._numbers(cells)
        try:
            return Stamps.of_dates(self._refined(read_dates(cells, self._place, self._zones(), self._day_first())))
        except UnsettledDay:
            if self._reading.alone and self._reading.origin is None:
                dates = read_dates(cells, self._place, self._zones(), day_first=True)
                if dates.dt.normalize().nunique() == 1:
                    return replace(Stamps.of_dates(self._refined(dates)), zero=None)
            raise

    def _place(self, row: int) -> str:
        return self._table.place(row, self._column)

    def _cells(self, column: int) -> pd.Series:
        return pd.Series(self._table.text(column), dtype=str)

    def _other(self, *titles: str) -> int | None:
        found = (self._table.find(title) for title in titles)
        return next((each for each in found if each not in (None, *self._taken, *self.used)), None)

    def _joined(self, cells: pd.Series) -> pd.Series:
        month, day = self._other("month"), self._other("day")
        if self._title.lower() == "year" and month is not None:
            self.used += [month] if day is None else [month, day]
            cells = cells + "-" + self._cells(month) + "-" + ("1" if day is None else self._cells(day))
        for title in ("date", "datum", "time", "zeit", "uhrzeit"):
            if (column := self._other(title)) is None:
                continue
            other = self._cells(column)
            for days, clocks, clock_column in ((cells, other, column), (other, cells, self._column)):
                days = days.str.removesuffix(" 00:00:00")  # a workbook's dates have a time
                if ":" in days[0] or not (is_date(days[0]) or is_compact(days)):
                    continue
                if re.fullmatch(r"\d{1,6}", clocks[0]) and not seconds_in(self._table.unit(clock_column)):
                    clocks = _with_colons(clocks, partial(self._table.place, column=clock_column))
                if is_time_of_day(clocks[0]):
                    self.used.append(column)
                    return days + " " + clocks.mask(clocks == "", "(no time of day)")
        return cells

    def _zones(self) -> pd.Series | None:
        if (column := self._other(*_ZONE_TITLES)) is not None:
            self.used.append(column)
            return self._cells(column)
        found = re.search(r"\b(UTC|GMT)( ?[+-][\d:]+)?", self._title)
        return pd.Series(found[0], range(len(self._table))) if found else None

    def _day_first(self) -> bool | None:
        titles = " ".join(self._table.names[column] for column in self.used)
        stated = re.search(r"\b(dd?\Wmm?|mm?\Wdd?)\Wyy", titles.lower())
        return stated[1].startswith("d") if stated else self._reading.day_first

    def _refined(self, moments: pd.Series) -> pd.Series:
        for title, (seconds, most) in _FINER.items():
            if (column := self._other(title)) is not None and not self._table.is_text(column):
                counts, larger = self._table.numbers(column, blanks=True), pd.Timedelta(seconds=seconds * most)
                if ((counts >= 0) & (counts <= most)).all() and moments.dt.floor(larger).equals(moments):
                    self.used.append(column)
                    moments = moments + pd.to_timedelta(np.rint(counts * seconds * 1e9), "ns")
        return moments

    def _times_of_day(self, cells: pd.Series) -> Stamps:
        if re.search(r"(?<![h:])\bmm?:ss", self._title.lower()):
            cells = "0:" + cells.str.zfill(5)
        times = self._refined(read_times_of_day(cells, self._place)).dt.as_unit("ns").astype("int64").to_numpy()
        return Stamps(times, 1e-9, is_text=True, from_first_row="elapsed" not in self._title.lower())

    def _numbers(self, cells: pd.Series) -> Stamps:
        table, unit, is_dated = self._table, self._reading.time_unit, bool(_DATED.search(self._title))
        if cells[0].isdigit() and cells.str.fullmatch(r"\d{1,18}|[1-8]\d{18}").all():
            numbers = cells.to_numpy(dtype=object).astype(np.int64)
        else:
            numbers = table.numbers(self._column)
        seconds = seconds_in(table.unit(self._column))
        also = [_UNIX] if is_dated else []
        if "date" in self._title.lower() or (unit == _DAY and numbers.min() > 32_874):
            also.append(_SPREADSHEET)
        stamps = Stamps.of_numbers(numbers, seconds, also)
        if stamps.zero is not None:
            return stamps
        if unit is None and (small := _SMALL_UNIT.search(self._title)):
            raise InputError(
                f"{table.path}: the times are in {small[1]}; "
                'name the model\'s unit, as in observations.time_unit = "seconds"'
            )
        if not (seconds or isinstance(unit, int | float)):
            if numbers.dtype.kind == "f" and 32_874 < numbers.min() < 54_789:  # the years 1990 to 2050
                raise InputError(
                    f"{self._place(0)}: {cells[0]} may be a spreadsheet's count of days; if so call the column "
                    "'date', and if not give observations.time_unit = 1"
                )
            if self._title.lower() == "date" and numbers.min() > _SPREADSHEET.most:
                row = int(np.argmin([is_compact(pd.Series([cell])) for cell in cells[:1000]]))
                raise InputError(f"{self._place(row)}: {cells[row]} is no date; write 2024-05-31")
        return replace(stamps, from_first_row=self._title.lower() == "year" and numbers.min() > 1000)


def _with_colons(cells: pd.Series, place: Place) -> pd.Series:
    """If they are times of day such as 0945. Where a spreadsheet has dropped the zeros, even steps give them away."""
    padded = cells.str.zfill(4 if cells.str.len().max() <= 4 else 6)
    if not padded.str.fullmatch(r"[0-2]\d(?:[0-5]\d){1,2}").all():
        return cells
    numbers = padded.astype(int).to_numpy()
    as_clock = numbers // 10_000 * 3600 + numbers // 100 % 100 * 60 + numbers % 100
    if padded.equals(cells) or len(set(np.diff(as_clock))) < len(set(np.diff(numbers))):
        return padded.str.replace(r"(?<=\d\d)(?=(?:\d\d)+$)", ":", regex=True)
    if numbers.max() >= 100 and len(set(np.diff(numbers))) > 1:
        row = int(numbers.argmax())
        raise InputError(
            f"{place(row)}: beside a date, {cells[row]} may be a time of day or a time elapsed; write times of day "
            "with a colon, or state the unit in the title, as in 'time (min)'"
        )
    return cells


def origin_date(origin: date | time | str, day_first: bool | None) -> pd.Timestamp:
    return read_dates(pd.Series([str(origin)]), lambda _: "observations.origin", day_first=day_first)[0]


def stamps_of_dataset(values: NDArray[Any], place: Place, reading: Reading) -> Stamps:
    if values.dtype.kind in "OS":
        return Stamps.of_dates(read_dates(pd.Series(values.astype(str)), place, day_first=reading.day_first))
    if values.dtype.kind != "f" and is_compact(cells := pd.Series(values.astype(str))):
        return Stamps.of_dates(read_dates(cells, place))
    return Stamps.of_numbers(values.astype(float if values.dtype.kind == "f" else np.int64))
