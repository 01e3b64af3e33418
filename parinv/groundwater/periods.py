"""When a MODFLOW 6 simulation's stress periods begin, and on which clock."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records.clock import SECONDS, Clock
from parinv.data.signals import Signal
from parinv.groundwater.modflow_files import period_blocks
from parinv.pde.geometry import Indices


@dataclass(frozen=True)
class Periods:
    """A *series* has a value for the starting state, and then one for each transient period."""

    steady: int
    """How many steady periods come first. The last of them is the starting state, and time 0 is its end."""
    edges: Array
    """Of the transient ones, from time 0."""
    clock: Clock
    path: Path

    @property
    def is_transient(self) -> bool:
        return len(self.edges) > 1

    @property
    def numbers(self) -> Indices:
        """The period, from 0, whose stresses each value of a series is of."""
        return (self.steady - 1 + np.arange(len(self.edges))).clip(0)

    @property
    def shares(self) -> Array:
        """Weights that give a series' mean in time."""
        return np.append(0.0, np.diff(self.edges)) / self.edges[-1] if self.is_transient else np.ones(1)

    def signal(self, series: Array, after: float | None = None) -> Signal:
        """The last value holds for ever, unless another comes `after` the last period."""
        values = np.append(series[1:], series[-1] if after is None else after)
        return Signal(self.edges, values, float(series[0]))

    def start_on(self, clock: Clock) -> float:
        """Where time 0 lies on the clock of some records: at its date if both have one, and else at theirs."""
        own, other = self.clock.start, clock.start
        if own is None or other is None:
            return 0.0
        if (own.tz is None) != (other.tz is None):  # the one with no zone is taken to be in the other's
            own, other = own.tz_localize(None), other.tz_localize(None)
        return (own - other).total_seconds() / (clock.seconds or 1.0)


def read_periods(folder: Path, tdis: Any, storage: Any) -> Periods:
    """From FloPy's TDIS and STO, of which there may be none."""
    path, count = folder / tdis.filename, tdis.nper.get_data()
    is_steady = np.full(count, storage is None)
    for number, words in period_blocks(folder / storage.filename).items() if storage else ():
        if words:
            is_steady[number:] = words[0].upper() == "STEADY-STATE"
    if is_steady.all():
        if count != 1:
            raise InputError(
                f"{path}: its {count} stress periods are all steady; parinv needs one, or TRANSIENT ones in STO"
            )
        return Periods(1, np.zeros(1), _clock(path, tdis, 0.0, is_dated=False), path)
    steady = int(is_steady.argmin())
    if is_steady[steady:].any():
        raise InputError(
            f"{folder / storage.filename}: period {steady + is_steady[steady:].argmax() + 1} is STEADY-STATE after a "
            "transient one, which parinv cannot follow"
        )
    lengths = np.array(tdis.perioddata.get_data()["perlen"], float)[:count]
    if len(lengths) < count:
        raise InputError(f"{path}: NPER is {count}, but PERIODDATA has {len(lengths)} rows")
    if not (is_long := lengths[steady:] > 0).all():
        raise InputError(f"{path}: the transient period {steady + is_long.argmin() + 1} needs a length above 0")
    edges = np.append(0.0, np.cumsum(lengths[steady:]))
    return Periods(steady, edges, _clock(path, tdis, float(lengths[:steady].sum()), is_dated=True), path)


def _clock(path: Path, tdis: Any, lead: float, is_dated: bool) -> Clock:
    seconds, text = SECONDS.get(str(tdis.time_units.get_data()).lower()), tdis.start_date_time.get_data()
    if not (is_dated and text and seconds):
        return Clock(seconds)
    try:
        return Clock(seconds, pd.Timestamp(str(text).strip("'\"").upper())).later(lead)
    except (ValueError, OverflowError):
        raise InputError(f"{path}: START_DATE_TIME must be a date, as in 2020-01-31, and it is {text}") from None
