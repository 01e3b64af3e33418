"""A table's times in the unit of a model that states its own, as an aquifer does."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.data.records.clock import SECONDS, Clock
from parinv.data.records.stamps import Reading, Stamps, TimeColumns
from parinv.data.tables import NoHeader, Source, Table, read_table
from parinv.data.tables.units import without_unit

Origin = float | str | None
"""Time 0, as a file would give it."""

_TITLES = ("time", "date", "timestamp", "time stamp", "datetime", "date time", "date/time", "elapsed time", "elapsed")
_RARER = ("time s", "time min", "time h", "time d", "datum", "zeit", "year", "t")
_SERIALS = range(32_874, 54_789)
"""The years 1990 to 2050, in a spreadsheet's days."""


def read_timed(source: Source, title: str | None, hint: str = "", most: int | None = None) -> tuple[Table, int]:
    """A table, and its column of times."""
    titles = [title] if title else [*_TITLES, *_RARER]
    try:
        table = read_table(source, [titles], hint, most)
    except NoHeader as error:
        if title:
            raise
        try:
            table = read_table(source, [], most=most)
        except InputError:
            raise error from None
        for position, name in enumerate(table.names):  # as in "Date Time, GMT-05:00", or a data frame's index
            if re.match(r"date\W*time\b", name, re.I) or without_unit(name).lower() in titles or not (name or position):
                return table, position
        raise
    found = [position for position in map(table.find, titles) if position is not None]
    return table, found[0]


class Timing:
    def __init__(self, table: Table, column: int, taken: Collection[int | None], day_first: bool | None) -> None:
        self._table, self._column, self._day_first = table, column, day_first
        columns = TimeColumns(table, column, Reading((), time_unit=1.0, day_first=day_first), taken)
        stamps, title = columns.stamps(), table.names[column].lower()
        self.labels: dict[int, ArrayLike] = {
            each: table.text(each) if stamps.is_text else stamps.counts for each in columns.used
        }
        """The columns that say when, as they should be written again."""
        is_plain = stamps.zero is None and not stamps.is_text
        if is_plain and title == "year" and np.isin(stamps.counts, range(1700, 2200)).all():
            stamps = Stamps.of_dates(pd.to_datetime(pd.Series(stamps.counts.astype(int)), format="%Y"))
        elif is_plain and title in ("date", "datum", "year"):
            raise InputError(
                f"{table.place(0, column)}: these are not all dates; write 2024-05-31, or call the column 'time'"
            )
        self.stamps = stamps

    @property
    def is_dated(self) -> bool:
        return self.stamps.zero is not None

    def since(
        self, origin: Origin, seconds: float | None, rows: Mask | slice = slice(None)
    ) -> tuple[Array, Clock, Origin]:
        """These rows' times in a unit of so many seconds, their clock, and the origin, if need be their first time."""
        stamps, path = replace(self.stamps, counts=self.stamps.counts[rows]), self._table.path
        if not (self.is_dated or stamps.is_text):
            return self._plain(stamps, origin, seconds), Clock(seconds), origin
        if seconds is None:
            raise InputError(
                f"{self._table.place(0, self._column)}: {'dates' if self.is_dated else 'times of day'} need the "
                'model\'s unit of time; give it in model.units, as in { length = "m", time = "d" }'
            )
        if self.is_dated and stamps.is_text and isinstance(origin, int | float):
            origin = f"{origin:.15g}"  # 20240531 is a date, and 0 is none
        times = stamps.times(Reading((), time_unit="seconds", origin=origin, day_first=self._day_first), str(path))
        zero = times.origin if times.origin is not None else times.epoch if times.from_first_row else 0.0
        digits = 3 if stamps.seconds == SECONDS["days"] else 6  # a spreadsheet's days blur the microseconds
        elapsed = np.round(times.elapsed + (times.epoch - zero), digits) / seconds
        if stamps.zero is None:
            return elapsed, Clock(seconds), zero
        start = stamps.zero + pd.Timedelta(microseconds=round(round(zero, digits) * 1e6))
        return elapsed, Clock(seconds, start), start.isoformat()

    def _plain(self, stamps: Stamps, origin: Origin, seconds: float | None) -> Array:
        if isinstance(origin, str):
            try:
                origin = float(origin)
            except ValueError:
                raise InputError(f"observations.origin is {origin}, but {self._table.path} has no dates") from None
        first = stamps.counts.min()
        if origin is None and not stamps.seconds and seconds == SECONDS["days"] and int(first) in _SERIALS:
            raise InputError(
                f"{self._table.place(0, self._column)}: {first:g} may be a spreadsheet's count of days; if so call the "
                "column 'date', and if not 'time (d)'"
            )
        times: Array = stamps.counts - float(origin or 0)
        return times * stamps.seconds / seconds if stamps.seconds and seconds else times
