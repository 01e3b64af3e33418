"""Tables of wells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parinv.chain import Array
from parinv.errors import InputError
from parinv.job.field.profiles import LABELS
from parinv.job.field.wells_schema import MAX_SURVEYS, MAX_WELLS, WellColumns
from parinv.tables import Table, read_table

_NO_READING = re.compile(
    r"\b(depth|ground|elev(ation)?|surface|screen|casing|top|bottom|diameter|lat(itude)?|lon(g|gitude)?|year|error|std"
    r"|sigma|noise|uncertainty|weight|k|permeability|conductivity|transmissivity|(pumping )?rate)\b"
)
_OCCASION = re.compile(r"date|datum|time|year|survey|campaign", re.IGNORECASE)


@dataclass(frozen=True)
class Wells:
    names: list[str]
    places: list[str]
    """Where each was given, for messages."""
    points: Array
    surveys: list[str]
    readings: Array
    """(surveys, wells), with NaN for an absent sensor."""

    @classmethod
    def at(cls, points: Array) -> "Wells":
        names = [str(number) for number in range(1, len(points) + 1)]
        return cls(names, names, points, [], np.empty((0, len(points))))

    def joined(self, others: "Wells") -> "Wells":
        """These wells, followed by others with whatever readings they have of the same surveys."""
        theirs = np.full((len(self.surveys), len(others.points)), np.nan)
        for survey, readings in zip(others.surveys, others.readings, strict=True):
            theirs[self.surveys.index(survey)] = readings
        points, readings = np.vstack([self.points, others.points]), np.hstack([self.readings, theirs])
        return Wells(self.names + others.names, self.places + others.places, points, self.surveys, readings)


def read_wells(path: Path, columns: WellColumns, dimension: int, only: Sequence[str] | None = None) -> Wells:
    """With `only`, the surveys read are those of these names that the table has."""
    axes = [columns.x, columns.y, columns.z][:dimension]
    table = read_table(path, axes, hint='Other names go in the job, as in observations.columns = { x = "easting" }')
    if len(table) > MAX_WELLS or len(table.names) > MAX_SURVEYS:
        raise InputError(f"{path}: this is past the limit of {MAX_WELLS:,} wells and {MAX_SURVEYS:,} surveys")
    coordinates = [table.position(axis) for axis in axes]
    labels = [table.position(columns.name)] if columns.name else []
    labels += [position for position in map(table.find, LABELS) if position is not None]
    if only is None:
        titles: dict[int | None, str] = dict(enumerate(table.names))
        surveys = _survey_columns(table, columns, coordinates, labels)
    else:
        titles = {table.find(name): name for name in only}
        surveys = [position for position in titles if position is not None]
    labels += [position for position in range(min(coordinates)) if position not in surveys]
    labels = [position for position in labels if not _OCCASION.match(table.names[position])]
    names = table.text(labels[0]) if labels else [""] * len(table)
    try:
        readings = np.array([table.numbers(survey, blanks=True) for survey in surveys]).reshape(-1, len(table))
    except InputError as error:
        hint = " (if that column is no survey, name the surveys in observations.columns.head)"
        raise InputError(f"{error}{'' if columns.head else hint}") from None
    filled = ~np.isnan(readings).all(axis=1)
    points = np.column_stack([table.numbers(position) for position in coordinates])
    if only is None and columns.head is None:
        _check_alike(table, [table.names[survey] for survey in np.array(surveys, dtype=int)[filled]], readings[filled])
    _check_distinct(table, names, points, readings)
    return Wells(
        names=[name or str(row + 1) for row, name in enumerate(names)],
        places=[table.place(row) for row in range(len(table))],
        points=points,
        surveys=[titles[survey] for survey, kept in zip(surveys, filled, strict=True) if kept],
        readings=readings[filled],
    )


def _survey_columns(table: Table, columns: WellColumns, coordinates: list[int], labels: list[int]) -> list[int]:
    if columns.head is not None:
        return [table.position(name) for name in ([columns.head] if isinstance(columns.head, str) else columns.head)]
    # Beside a mesh in two dimensions, z is the elevation of the screen or of the ground.
    taken = [*coordinates, *labels, table.find(columns.z)]
    others = [position for position in range(len(table.names)) if position not in taken and not table.is_text(position)]
    # Before the coordinates, whole numbers and codes identify the wells.
    return [
        position
        for position in others
        if position > min(coordinates)
        or _is_head(table.names[position])
        or any(re.fullmatch(r"[+−-]?\d*[.,]\d+", cell) for cell in table.text(position))
    ]


def _is_head(title: str) -> bool:
    return title.lower().startswith("head")


def _check_alike(table: Table, titles: list[str], readings: Array) -> None:
    """Refuse to take a column of depths or ground levels for one more survey."""
    if len({re.sub(r"[\W\d_]", "", title) for title in titles}) < 2 or all(map(_is_head, titles)):
        return
    if any(map(_is_head, titles)):
        doubtful = [title for title in titles if not _is_head(title)]
    else:
        doubtful = [title for title in titles if _NO_READING.search(title.lower().replace("_", " "))]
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


def _check_distinct(table: Table, names: list[str], points: Array, readings: Array) -> None:
    """A well that is read twice in one survey is a row pasted twice, or a table with a row for each date."""
    rows: dict[tuple[object, ...], int] = {}
    for row, (name, point) in enumerate(zip(names, points.tolist(), strict=True)):
        first = rows.setdefault((name, *point), row)
        if first != row and np.isfinite(readings[:, first] + readings[:, row]).any():
            raise InputError(
                f"{table.place(row)}: this well has a reading in an earlier row too; give each well one row, "
                "with a column for each survey, and wells at one point different names"
            )
