"""A job's files of time series, read, and what to tell of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from parinv.base.errors import InputError
from parinv.data.records import Clock, Reading, Records, read_records
from parinv.data.records.stamps import origin_date
from parinv.job.equations.records_schema import InputSection, ObservationsSection
from parinv.job.equations.schema import EquationsJob

_JITTER = 0.25
"""Statistics of a random model need an even grid, and are not hurt by moving a sample this share of an interval."""


def reading_of(section: ObservationsSection, names: Sequence[str], is_random: bool) -> Reading:
    reading = Reading(
        names,
        section.columns,
        section.time_unit,
        section.origin,
        interval=section.interval,
        day_first=section.day_first,
    )
    return replace(reading, jitter=_JITTER) if is_random else reading


def read_observations(section: ObservationsSection, names: Sequence[str], is_random: bool) -> Records | None:
    if not section.file:
        return None
    return read_records(section.file, reading_of(section, names, is_random))


def read_schedules(job: EquationsJob) -> dict[str, Records]:
    """The known inputs that have files of their own, in one unit of time."""
    section = job.observations
    schedules = {name: _schedule(name, entry, section) for name, entry in job.inputs.items() if entry.file}
    if timed := [each for each in schedules.values() if each.clock.seconds]:
        schedules = {name: each.like(timed[0]) for name, each in schedules.items()}
    return schedules if section.file else _from_one_date(schedules, section)


def _schedule(name: str, entry: InputSection, section: ObservationsSection) -> Records:
    assert entry.file
    records = read_records(
        entry.file, Reading([name], {name: entry.column or name}, section.time_unit, day_first=section.day_first)
    )
    records = records.input_for(name, records)
    if entry.hold != "before" or len(times := records.times) < 2:
        return records
    return replace(records, times=np.append(2 * times[0] - times[1], times[:-1]))


def _from_one_date(schedules: dict[str, Records], section: ObservationsSection) -> dict[str, Records]:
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


def record_findings(records: Records, section: ObservationsSection) -> list[str]:
    unused = [f"These columns were not used: {', '.join(records.ignored[:30])}."] if records.ignored else []
    return time_findings(records, section) + unused


def time_findings(records: Records, section: ObservationsSection) -> list[str]:
    """What a reader of the estimates needs to know of how the records were taken."""
    findings = []
    if unit := records.clock.unit:
        findings.append(f"The model's time is in {unit}.")
    if records.origins is not None and (records.origins.any() or records.clock.start is not None):
        start = "each record's first row" if section.origin is None else "observations.origin"
        findings.append(f"Time 0 is {start}{_date_of(records.clock_of(0), len(records.labels))}.")
    if repeats := pd.Series(records.times).duplicated().sum():
        findings.append(f"{repeats:,} row(s) repeat a time, and were used as replicates, each with noise of its own.")
    if blank := [name for name, rows in records.columns.items() if np.isnan(rows).all()]:
        findings.append(f"These columns are blank: {', '.join(blank[:30])}.")
    return findings


def _date_of(clock: Clock, batches: int) -> str:
    if clock.start is None:
        return ""
    return f", {clock.dates([0.0])[0]}" + (" for the first" if batches > 1 else "")
