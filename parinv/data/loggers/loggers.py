"""Readings of wells in time, and the tables that hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.chain import Array, Mask
from parinv.base.notes import Note
from parinv.data.forms import Form, Indices
from parinv.data.records.clock import Clock
from parinv.data.records.timing import Origin
from parinv.data.well_settings import AXES
from parinv.data.wells import Wells


@dataclass(frozen=True)
class Loggers:
    """One entry for each reading, sorted by test, well and time."""

    wells: Wells
    """Each site once, with no surveys."""
    tests: list[str]
    """One with no name is ""."""
    test: Indices
    well: Indices
    times: Array
    values: Array
    is_drawdown: bool
    clock: Clock
    """That of the first test."""
    notes: Sequence[Note] = ()
    starts: Mapping[str, tuple[Clock, Origin]] = field(default_factory=dict)
    """Of the tests that were read."""
    forms: Mapping[str, Form] = field(default_factory=dict)
    """Of the files that were read, by the stem under which each is written."""
    cells: Indices | None = None
    """Where each reading stood, counting on from one form to the next."""

    @classmethod
    def planned(cls, wells: Wells, times: Array, is_drawdown: bool, clock: Clock) -> "Loggers":
        """Every well at every time."""
        well, at = np.repeat(np.arange(len(wells.points)), len(times)), np.tile(np.sort(times), len(wells.points))
        return cls(wells, [""], np.zeros_like(well), well, at, np.full(len(at), np.nan), is_drawdown, clock)

    @property
    def has_readings(self) -> bool:
        """Otherwise these are the times at which to make some."""
        return not np.isnan(self.values).all()

    @property
    def quantity(self) -> str:
        return "drawdown" if self.is_drawdown else "head"

    def clock_of(self, test: str) -> Clock:
        """Each may start on a date of its own."""
        return self.starts[test][0] if test in self.starts else self.clock

    def where(self, kept: Mask) -> "Loggers":
        """These readings alone, of the same wells and tests."""
        cells = None if self.cells is None else self.cells[kept]
        test, well, times, values = self.test[kept], self.well[kept], self.times[kept], self.values[kept]
        return replace(self, test=test, well=well, times=times, values=values, cells=cells)

    def of_wells(self, kept: Mask) -> "Loggers":
        """These wells alone, with their readings."""
        own, wells = self.where(kept[self.well]), self.wells
        wells = replace(
            wells,
            names=[*compress(wells.names, kept)],
            places=[*compress(wells.places, kept)],
            channels=[*compress(wells.channels, kept)],
            points=wells.points[kept],
            readings=wells.readings[:, kept],
        )
        return replace(own, wells=wells, well=(np.cumsum(kept) - 1)[own.well])

    def table(self) -> pd.DataFrame:
        """A row for each reading."""
        wells = self.wells
        columns: dict[str, Any] = {} if self.tests == [""] else {"test": np.array(self.tests, object)[self.test]}
        columns["name"] = np.array(wells.names, object)[self.well]
        columns |= dict(zip(AXES, wells.points[self.well].T, strict=False))
        if wells.has_layers:
            columns["layer"] = np.array([each.layer + 1 for each in wells.channels])[self.well]
        columns["time"] = self.times
        if any(self.clock_of(test).start is not None for test in self.tests):
            columns["date"] = self._dates()
        return pd.DataFrame(columns | {self.quantity: self.values})

    def as_given(self) -> dict[str, pd.DataFrame]:
        """In the layout and units of the files that they came from, by the stem of each."""
        if self.cells is None:
            table = self.table()
            return {"observations": table.drop(columns="time") if "date" in table else table}
        tables, cells = {}, self.cells
        for stem, form in self.forms.items():
            own = (cells >= 0) & (cells < form.size)
            tables[stem], cells = form.filled(cells[own], self.values[own]), cells - form.size
        return tables

    def _dates(self) -> Any:
        dates = np.full(len(self.times), "", object)
        for number, clock in enumerate(map(self.clock_of, self.tests)):
            if clock.start is not None and (own := self.test == number).any():
                dates[own] = clock.dates(self.times[own])
        return dates
