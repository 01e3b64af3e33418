"""What a model's time means outside it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from parinv.data.tables.units import converted

SECONDS = {"seconds": 1.0, "minutes": 60.0, "hours": 3600.0, "days": 86400.0, "weeks": 604800.0, "years": 31557600.0}
"""In each unit that a job may name."""
_SYMBOLS = {"s": "seconds", "min": "minutes", "m": "minutes", "h": "hours", "d": "days"}


def seconds_in(unit: str | None) -> float | None:
    """None if it is no unit of time."""
    if unit is None:
        return None
    return SECONDS.get(_SYMBOLS.get(unit, unit.lower())) or converted(1.0, unit, "s")


@dataclass(frozen=True)
class Clock:
    seconds: float | None = None
    """In the model's unit of time, if that is known."""
    start: pd.Timestamp | None = None
    """The date at time 0, if the records are dated."""

    @property
    def unit(self) -> str:
        """Its name, or nothing if it is not known."""
        if self.seconds is None:
            return ""
        names = [name for name, seconds in SECONDS.items() if abs(self.seconds / seconds - 1) < 1e-4]
        return names[0] if names else f"units of {self.seconds:g} s"

    def later(self, time: float) -> Self:
        """The clock whose time 0 is that time."""
        return self if self.start is None else replace(self, start=self._moments([time])[0])

    def dates(self, times: ArrayLike) -> NDArray[Any]:
        """As ISO text, in the zone of the start, and no longer than need be."""
        moments = self._moments(times)
        zone = moments[0].strftime("%z")
        local = moments.tz_convert(None) + moments[0].utcoffset() if zone else moments
        digits = ("s", "ms", "us") if zone else ("D", "s", "ms", "us")
        values = local.to_numpy()
        unit: Any = next(unit for unit in digits if (values.astype(f"datetime64[{unit}]") == values).all())
        return np.char.add(np.datetime_as_string(values, unit), zone and f"{zone[:3]}:{zone[3:]}")

    def _moments(self, times: ArrayLike) -> pd.DatetimeIndex:
        microseconds = np.rint(np.multiply(times, 1e6 * (self.seconds or 1.0))).astype("timedelta64[us]")
        return pd.TimedeltaIndex(microseconds) + self.start
