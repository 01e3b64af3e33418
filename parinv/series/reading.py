"""A user's time series, read as a model needs them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from parinv.base.errors import InputError
from parinv.data.records import Records, evened, read_records
from parinv.data.records.stamps import origin_date
from parinv.series.settings import Input, Recording

_JITTER, _ROUNDING = 0.25, 1e-3
"""Statistics of a random model need an even grid, and are not hurt by moving a sample this share of an interval."""


def records_of(data: Any, section: Recording, names: Sequence[str], is_random: bool, **overrides: Any) -> Records:
    """These quantities, from records, a file, a table or bare times. The `section` says how to read them."""
    jitter = _JITTER if is_random else _ROUNDING
    if isinstance(data, Records):
        return evened(data.named(names), jitter) if is_random else data.named(names)
    if isinstance(data, str | PathLike):
        data = Path(data)
    elif isinstance(data, np.ndarray | Sequence | pd.Index) and np.ndim(data) == 1:
        data = {"time": data}
    elif not isinstance(data, pd.DataFrame | Mapping):
        raise InputError(f"time series must be records, a file, a data frame or a dict, not a {type(data).__name__}")
    options = section.model_dump(include={"columns", "time_unit", "origin", "interval", "day_first"})
    return read_records(data, names, jitter=jitter, **options | overrides)


def read_schedules(inputs: Mapping[str, Any], section: Recording, has_records: bool) -> dict[str, Records]:
    """The known inputs that have records of their own, in one unit of time."""
    apart = {name: entry for name, entry in inputs.items() if not isinstance(entry, Input) or entry.file}
    schedules = {name: _schedule(name, entry, section) for name, entry in apart.items()}
    if timed := [each for each in schedules.values() if each.clock.seconds]:
        schedules = {name: each.like(timed[0]) for name, each in schedules.items()}
    return schedules if has_records else _from_one_date(schedules, section)


def _schedule(name: str, entry: Any, section: Recording) -> Records:
    data, entry = (entry.file, entry) if isinstance(entry, Input) else (entry, Input())
    options = {"columns": {name: entry.column or name}, "origin": None, "interval": None}
    records = records_of(data, section, [name], is_random=False, **options)
    if name not in records.columns:
        raise InputError(f"{records.source}: there is no column for the input '{name}'")
    records = records.input_for(name, records)
    if entry.hold != "before" or len(times := records.times) < 2:
        return records
    return replace(records, times=np.append(2 * times[0] - times[1], times[:-1]))


def _from_one_date(schedules: dict[str, Records], section: Recording) -> dict[str, Records]:
    """With no observations to say when time 0 is, it is the origin, or else when all dated inputs have begun."""
    dated = {name: each for name, each in schedules.items() if each.clock.start is not None and len(each.labels) == 1}
    if not dated:
        if not isinstance(section.origin, float | None):
            raise InputError(f"observations.origin is {section.origin}, but no file of the job has dates")
        return schedules
    first = next(iter(dated.values()))
    anchor = max(dated.values(), key=lambda each: each.start_among(first, 0, 0))
    if not isinstance(section.origin, float | None):
        clock = replace(anchor.clock, start=origin_date(section.origin, section.day_first))
        anchor = replace(anchor, clock=clock, origins=np.zeros(1))
    return schedules | {
        name: replace(
            each, times=each.times - anchor.start_among(each, 0, 0), clock=anchor.clock, origins=anchor.origins
        )
        for name, each in dated.items()
    }


def dated_like(made: Records, schedules: Iterable[Records]) -> Records:
    """Records that are made under dated inputs have dates too."""
    dated = [each for each in schedules if each.clock.start is not None and len(each.labels) == 1]
    return replace(made, clock=dated[0].clock_of(0), origins=np.zeros(len(made.labels))) if dated else made
