"""Batches of time series on one grid of times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records.clock import Clock
from parinv.data.tables.table import matches
from parinv.data.tables.units import converted, is_unit

MAX_VALUES = 200_000_000


@dataclass(frozen=True)
class Records:
    """What `read_records` gives: `records.columns["x"][batch]` is a series at `records.times`."""

    source: str
    """Where they come from, for messages."""
    times: Array
    """Since the start of each batch's simulation, ascending. A time recurs for each replicate."""
    columns: Mapping[str, Array]
    """(batch, time) for each quantity, with NaN in the gaps."""
    labels: Sequence[str] = ("1",)
    """The batches' names."""
    interval: float | None = None
    """Between the times, if they are evenly spaced."""
    origins: Array | None = None
    """For each batch, the time on the `clock` at which its simulation starts."""
    ignored: Sequence[str] = ()
    """The file's other columns."""
    rows: NDArray[np.bool_] | None = None
    """(batch, time): where the file has a row, which tells a blank cell from a time that it leaves out."""
    clock: Clock = field(default_factory=Clock)
    units: Mapping[str, str] = field(default_factory=dict)
    """Of the quantities whose columns state one."""

    def clock_of(self, batch: int, shift: float = 0.0) -> Clock:
        """For a simulation that starts `shift` after that batch."""
        return self.clock.later(shift + (0.0 if self.origins is None else self.origins[batch]))

    def table(self) -> pd.DataFrame:
        """As a file holds them. It has a batch column only if there are several."""
        count = len(self.labels)
        batches = {"batch": np.repeat(np.arange(count) + 1, len(self.times))} if count > 1 else {}
        if self.clock.start is None or self.origins is None:
            # Fifteen digits write 3 × 0.01 as 0.03.
            times = np.tile([float(f"{time:.15g}") for time in self.times], count)
        else:
            times = self.clock.dates(np.add.outer(self.origins, self.times).ravel())
        return pd.DataFrame(batches | {"time": times} | {name: rows.ravel() for name, rows in self.columns.items()})

    def named(self, names: Sequence[str]) -> Self:
        """Only these quantities, found as a file's columns are: whatever their letter case, spacing or (unit)."""
        titles = {name: name for name in names if name in self.columns}
        others = [title for title in self.columns if title not in titles]
        for name in (name for name in names if name not in titles):
            found = [others[position] for position in matches(name, others)]
            if len(found) > 1:
                raise InputError(f"{self.source}: both '{found[0]}' and '{found[1]}' may be the column '{name}'")
            if found:
                titles[name] = others.pop(others.index(found[0]))
        return replace(
            self,
            columns={name: self.columns[titles[name]] for name in names if name in titles},
            units={name: self.units[title] for name, title in titles.items() if title in self.units},
            ignored=[*self.ignored, *others],
        )

    def in_units(self, units: Mapping[str, str], whose: str) -> Self:
        """Converted to these, where both state one. `whose` they are is for the message."""
        columns = dict(self.columns)
        for name, unit in self.units.items():
            wanted = units.get(name, unit)
            if (values := converted(columns[name], unit, wanted)) is not None:
                columns[name] = values
            elif is_unit(unit) or is_unit(wanted):
                raise InputError(f"{self.source}: '{name}' is in {unit}, which cannot be converted to {whose} {wanted}")
        return replace(self, columns=columns, units={name: units.get(name, unit) for name, unit in self.units.items()})

    def like(self, fitted: "Records") -> Self:
        """In the units of the `fitted` records, that of time too, as far as both state them."""
        records = self.in_units(fitted.units, f"{fitted.source}'s")
        if not (self.clock.seconds and fitted.clock.seconds):
            return records
        factor = self.clock.seconds / fitted.clock.seconds
        return replace(
            records,
            times=factor * self.times,
            interval=self.interval and factor * self.interval,
            origins=None if self.origins is None else factor * self.origins,
            clock=replace(self.clock, seconds=fitted.clock.seconds),
        )

    def input_for(self, name: str, measured: "Records") -> Self:
        """That quantity alone, once for each time, as a known input of the `measured` records."""
        units = {name: self.units[name]} if name in self.units else {}
        alone = replace(self, columns={name: self.columns[name]}, units=units).like(measured)
        times, firsts = np.unique(alone.times, return_index=True)
        if len(times) == len(alone.times):
            return alone
        least, most = (extreme.reduceat(alone.columns[name], firsts, axis=1) for extreme in (np.fmin, np.fmax))
        if (differing := (least < most).any(axis=0)).any():
            raise InputError(
                f"{self.source}: the input '{name}' has two values at t = {times[differing][0]:g}; "
                f"for a step, write the new value alone and set inputs.{name}.hold"
            )
        return replace(
            alone, times=times, columns={name: least}, rows=None if self.rows is None else self.rows[:, firsts]
        )

    def start_among(self, inputs: "Records", batch: int, row: int) -> float:
        """When this `batch` starts, in the times of that `row` of the `inputs`."""
        if self.origins is None or inputs.origins is None:
            return 0.0
        ours, theirs = self.clock_of(batch).start, inputs.clock_of(row).start
        if ours is None and theirs is None:
            return float(self.origins[batch] - inputs.origins[row])
        if ours is None or theirs is None:
            if theirs is None and not inputs.origins[row]:  # a plan, in the time since the start
                return 0.0
            dated, other = (self, inputs) if theirs is None else (inputs, self)
            raise InputError(f"{dated.source} has dates, so {other.source} needs them too")
        if not (ours.tz and theirs.tz):  # a file that states no zone is in the other's
            ours, theirs = ours.tz_localize(None), theirs.tz_localize(None)
        return float((ours - theirs) / pd.Timedelta(seconds=1) / self.clock.seconds)
