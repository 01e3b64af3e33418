"""Which columns of a table of wells hold readings, in which unit, and which survey each row belongs to."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.tables import Table
from parinv.data.tables.units import bare, converted
from parinv.data.well_settings import MAX_READINGS, MAX_SURVEYS, MAX_WELLS, WellColumns

_NO_READING = re.compile(
    r"\b(depth|ground|elev(ation)?|surface|screen|casing|top|bottom|diameter|lat(itude)?|lon(g|gitude)?|year|error|std"
    r"|sigma|noise|uncertainty|weight|k|permeability|conductivity|transmissivity|(pumping )?rate)\b"
)
_DEPTH = re.compile(r"depth|\bdtw\b|\bm?(bgl|bgs|btoc|bls)\b|below|^lev va$|tiefe|abstich|flurabstand|profondeur")
_OCCASION = re.compile(
    r"((\w+ )?(date|dt|datetime|time|timestamp|year)|datum|month|season|survey|campaign|round)"
    r"( (id|no|name|time|measured))?"
)


def survey_columns(
    table: Table, columns: WellColumns, coordinates: list[int], labels: Sequence[int | None]
) -> list[int]:
    if columns.head is not None:
        return [table.position(name) for name in ([columns.head] if isinstance(columns.head, str) else columns.head)]
    # Beside a mesh in two dimensions, z is the elevation of the screen or of the ground, or y that of a section.
    taken = [*coordinates, *labels, table.find(columns.y), table.find(columns.z), table.find(columns.layer)]
    others = [position for position in range(len(table.names)) if position not in taken and not table.is_text(position)]
    # Before the coordinates, whole numbers and codes identify the wells.
    return [
        position
        for position in others
        if position > min(coordinates) or _is_head(table.names[position]) or _has_decimals(table, position)
    ]


def occasion_columns(table: Table, columns: WellColumns) -> list[int]:
    """Those that say when a row was read."""
    if columns.survey:
        return [table.position(columns.survey)]
    named = (position for position, title in enumerate(table.names) if _OCCASION.fullmatch(_words(bare(title))))
    # A datum in words is the level that heads are measured from, and one in figures is a German date.
    named = (each for each in named if not (table.names[each].lower() == "datum" and table.is_text(each)))
    return [position for position in named if not _has_decimals(table, position)]


def occasions(table: Table, candidates: Sequence[int], wells: Sequence[object]) -> list[str]:
    """For each row, its survey: from the column that tells a well's rows apart best, and with the fewest surveys."""
    choices = []
    for column in candidates:
        cells = table.text(column)
        choices += [(column, [re.sub(r"[T ]\d\d?:\d\d.*", "", cell) for cell in cells]), (column, cells)]
    column, best = max(choices, key=lambda each: (len(set(zip(wells, each[1], strict=True))), -len(set(each[1]))))
    if "" in best:
        raise InputError(f"{table.place(best.index(''), column)}: this is blank, so the row belongs to no survey")
    return best


def refuse_depths(table: Table, surveys: Sequence[int]) -> None:
    for title in (table.names[survey] for survey in surveys):
        if _DEPTH.search(_words(title)):
            raise InputError(
                f"{table.path}: the column '{title}' holds depths, which grow downward from each well's own level; "
                "subtract them from that level, to give heads above one datum"
            )


def in_one_unit(
    table: Table, surveys: Sequence[int], readings: Array, wanted: str | None, near: float | None
) -> tuple[Array, str | None, list[str]]:
    """The readings, their unit, and the titles of those that were converted.

    Unless one is `wanted`, it is that stated unit which brings the readings closest to the head that they should be
    `near`, or else the first.
    """
    for column in (table.find(title) for title in ("unit", "units")):
        if column is not None and len(found := sorted(set(table.text(column)) - {""})) > 1:
            raise InputError(f"{table.path}: the rows are in different units, {' and '.join(found[:5])}; use one")
    stated = {row: unit for row, survey in enumerate(surveys) if (unit := table.unit(survey))}
    if len({*stated.values(), wanted} - {None}) < 2:
        return readings, wanted or next(iter(stated.values()), None), []
    # Brackets may hold anything, and "head (pm)" is not in picometres.
    lengths = {row: unit for row, unit in stated.items() if 1e-3 <= (converted(1.0, unit, "m") or 0) <= 1e3}
    pressures = {row: unit for row, unit in stated.items() if converted(1.0, unit, "Pa")}
    if lengths and pressures:
        head, pressure = (table.names[surveys[min(rows)]] for rows in (lengths, pressures))
        raise InputError(f"{table.path}: '{head}' is a length and '{pressure}' a pressure; give both as heads")
    if not (units := lengths or pressures):
        return readings, wanted, []

    def miss(unit: str) -> float:
        sizes = [converted(np.nanmedian(readings[row]), own, unit) for row, own in units.items()]
        return 0.0 if near is None else float(abs(np.log(np.median(np.abs(sizes)) / abs(near))))

    if not (wanted and converted(1.0, wanted, units[min(units)])):
        wanted = min(dict.fromkeys(units.values()), key=miss)
    changed = {row: unit for row, unit in units.items() if converted(1.0, unit, wanted) != 1}
    readings = readings.copy()
    for row, unit in changed.items():
        readings[row] = converted(readings[row], unit, wanted)
    return readings, wanted, [table.names[surveys[row]] for row in changed]


def by_survey(
    path: Path, titles: Sequence[str], readings: Array, wells: Sequence[object], dates: Sequence[str] | None
) -> tuple[list[int], list[str], Array]:
    """From a row for each reading: each sensor's first row, the surveys, and the (survey, sensor) readings.

    A well that is read twice in one survey is two sensors.
    """
    rows = pd.DataFrame({"well": pd.factorize(pd.Series(wells))[0], "date": dates or ""})
    rows["replicate"] = rows.groupby(["well", "date"]).cumcount()
    sensor = rows.groupby(["well", "replicate"], sort=False).ngroup().to_numpy()
    survey, names = pd.factorize(rows["date"])
    shape = len(titles), len(names), int(sensor.max()) + 1
    if shape[2] > MAX_WELLS or shape[0] * shape[1] > MAX_SURVEYS or np.prod(shape) > MAX_READINGS:
        raise InputError(
            f"{path}: this is past the limit of {MAX_WELLS:,} wells, {MAX_SURVEYS:,} surveys and {MAX_READINGS:,} "
            "readings, absent ones included"
        )
    wide = np.full(shape, np.nan)
    wide[:, survey, sensor] = readings
    if dates:
        is_plain = len(titles) == 1 and not is_drawdown(titles[0])
        titles = [name if is_plain else f"{title} {name}" for title in titles for name in names]
    return np.unique(sensor, return_index=True)[1].tolist(), list(titles), wide.reshape(-1, shape[2])


def _has_decimals(table: Table, column: int) -> bool:
    return any(re.fullmatch(r"[+−-]?\d*[.,]\d+", cell) for cell in table.text(column))


def _words(title: str) -> str:
    return title.lower().replace("_", " ")


def is_drawdown(title: str) -> bool:
    return "drawdown" in title.lower()


def _is_head(title: str) -> bool:
    return title.lower().startswith("head") or is_drawdown(title)


def planned_columns(table: Table, blank: Sequence[int]) -> list[int]:
    """Of the empty columns of a table with a row for each reading, those that await readings and not remarks."""
    return [position for position in blank if _is_head(table.names[position])] or list(blank[:1])


def check_alike(table: Table, titles: list[str], readings: Array) -> None:
    """Refuse to take a column of depths or ground levels for one more survey."""
    if len({re.sub(r"[\W\d_]", "", title) for title in titles}) < 2 or all(map(_is_head, titles)):
        return
    if any(map(_is_head, titles)):
        doubtful = [title for title in titles if not _is_head(title)]
    else:
        doubtful = [title for title in titles if _NO_READING.search(_words(title))]
    if not doubtful and readings.shape[1] >= 5:
        lowest, highest = np.nanmin(readings, axis=1), np.nanmax(readings, axis=1)
        apart = (lowest > np.median(highest)) | (highest < np.median(lowest))
        doubtful = [titles[survey] for survey in np.flatnonzero(apart)]
    if doubtful:
        example = ", ".join(f'"{title}"' for title in [title for title in titles if title not in doubtful][:3])
        raise InputError(
            f"{table.path}: the column '{doubtful[0]}' may or may not be a survey; name the surveys in the job, "
            f"as in observations.columns.head = [{example or '...'}]"
        )
