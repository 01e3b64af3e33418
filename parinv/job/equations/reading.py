"""A job's files of time series, read, and what to tell of them."""

from collections.abc import Sequence
from dataclasses import replace

from parinv.job.equations.records_schema import ObservationsSection
from parinv.job.equations.schema import EquationsJob
from parinv.records import Reading, Records, read_records

_JITTER = 0.25
"""Statistics of a random model need an even grid, and are not hurt by moving a sample this share of an interval."""


def read_observations(
    section: ObservationsSection, names: Sequence[str], is_random: bool, alone: bool = False
) -> Records | None:
    if not section.file:
        return None
    reading = Reading(names, section.columns, section.time_unit, section.origin, interval=section.interval, alone=alone)
    return read_records(section.file, replace(reading, jitter=_JITTER) if is_random else reading)


def read_schedules(job: EquationsJob) -> dict[str, Records]:
    return {
        name: read_records(entry.file, Reading([name], {name: entry.column or name}, job.observations.time_unit))
        for name, entry in job.inputs.items()
        if entry.file
    }


def record_findings(records: Records, section: ObservationsSection) -> list[str]:
    findings = []
    if records.origins is not None and records.origins.any():
        findings.append("Time 0 is " + ("observations.origin." if section.origin else "each record's first row."))
    if records.ignored:
        findings.append(f"These columns were not used: {', '.join(records.ignored[:30])}.")
    return findings
