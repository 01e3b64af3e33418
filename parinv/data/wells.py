"""Tables of wells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.base.notes import Note
from parinv.data import surveys
from parinv.data.forms import Form
from parinv.data.tables import Table, read_table
from parinv.data.tables.units import converted
from parinv.data.well_settings import LABELS, MAX_SURVEYS, WellColumns


class Channel(NamedTuple):
    """What one sensor reads."""

    quantity: Literal["head", "drawdown", "flux"] = "head"
    layer: int = 0
    group: int = 0
    """Only the surveys of its group read it."""
    weights: tuple[float, ...] = (1.0,)
    """On the model's solution in each of its cases."""
    scale: float = 1.0
    """Its readings are kept multiplied by this."""
    noise: float = 0.0
    """If it has one of its own."""


@dataclass(frozen=True)
class Wells:
    names: list[str]
    places: list[str]
    """Where each was given, for messages."""
    points: Array
    surveys: list[str]
    readings: Array
    """(surveys, wells), with NaN for an absent sensor."""
    unit: str | None = None
    """Of the readings, if their columns state one."""
    axes: Sequence[str] = ()
    """The titles of the coordinates' columns."""
    source: Path = Path()
    notes: Sequence[Note] = ()
    """Of how the table was read."""
    channels: Sequence[Channel] = ()
    groups: Mapping[str, int] = field(default_factory=dict)
    """Of the surveys that are read or to be made. Any other belongs with the last."""
    long: tuple[Form, Array] | None = None
    """If its table has a row for each reading: that, and the cell in it of each (survey, well), or NaN."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", self.channels or [Channel()] * len(self.points))

    @property
    def is_flux(self) -> Mask:
        return np.array([each.quantity == "flux" for each in self.channels], bool)

    @property
    def has_layers(self) -> bool:
        return any(each.layer for each in self.channels)

    @property
    def scales(self) -> Array:
        return np.array([each.scale for each in self.channels])

    @property
    def own_noises(self) -> Array:
        return np.array([each.noise for each in self.channels])

    def read_by(self, surveys: Sequence[str]) -> Mask:
        """For each survey, the sensors of its group."""
        last = [0, *self.groups.values()][-1]
        return np.array([self.groups.get(each, last) for each in surveys])[:, None] == [e.group for e in self.channels]

    def sites(self) -> "Wells":
        """Each well once, with all its readings, and no fluxes."""
        own = np.array([each.group == 0 for each in self.channels]) & ~self.is_flux
        readings = self.readings[self.read_by(self.surveys) & ~self.is_flux].reshape(-1, own.sum())
        names, places = list(compress(self.names, own)), list(compress(self.places, own))
        channels = [Channel(layer=each.layer) for each in compress(self.channels, own)]
        return Wells(names, places, self.points[own], self.surveys, readings, channels=channels)

    def as_given(self) -> pd.DataFrame | None:
        """With a row for each reading, if that is how these surveys were asked for."""
        if self.long is None or len(self.long[1]) != len(self.surveys):
            return None
        form, cells = self.long
        is_asked = np.isfinite(cells)
        return form.filled(cells[is_asked].astype(int), self.sites().readings[is_asked])

    @classmethod
    def at(cls, points: Array) -> "Wells":
        names = [str(number) for number in range(1, len(points) + 1)]
        return cls(names, names, points, [], np.empty((0, len(points))))

    def joined(self, others: "Wells") -> "Wells":
        """These wells, followed by others with whatever readings they have of the same surveys."""
        theirs = np.full((len(self.surveys), len(others.points)), np.nan)
        for survey, readings in zip(others.surveys, others.readings, strict=True):
            if survey in self.surveys:
                theirs[self.surveys.index(survey)] = readings
        points, readings = np.vstack([self.points, others.points]), np.hstack([self.readings, theirs])
        names, places, channels = (
            self.names + others.names,
            self.places + others.places,
            [*self.channels, *others.channels],
        )
        return Wells(names, places, points, self.surveys, readings, channels=channels, groups=self.groups)


def read_wells(
    source: Path | pd.DataFrame,
    columns: WellColumns,
    dimension: int,
    like: Wells | None = None,
    *,
    is_section: bool = False,
    are_heads: bool = True,
    near: float | None = None,
    layers: int = 1,
) -> Wells:
    """From a table with a row for each well, or for each reading.

    Only the surveys of the wells that it is to be `like` are read, and in their unit. In a vertical section, z is the
    second coordinate if the table has it. `near` is a head that the job fixes, by which to choose among stated units.
    """
    table, coordinates = _with_coordinates(source, columns, dimension, is_section)
    path = table.path
    occasions = surveys.occasion_columns(table, columns)
    labels = [table.position(columns.name)] if columns.name else []
    labels += [position for position in map(table.find, LABELS) if position is not None]
    replicate = table.find("replicate")
    titles = {table.find(name): name for name in like.surveys} if like else {}
    found = [position for position in titles if position is not None]
    if not like or (occasions and not found and like.surveys):
        found = surveys.survey_columns(table, columns, coordinates, [*labels, *occasions, replicate])
    labels += [position for position in range(min(coordinates)) if position not in (*found, *occasions, replicate)]
    if labels:
        table.refuse_summaries(labels[0])
    names = table.text(labels[0]) if labels else [""] * len(table)
    points = np.column_stack([table.numbers(position) for position in coordinates])

    readings = _readings(table, found, columns)
    filled = ~np.isnan(readings).all(axis=1)
    blank = [table.names[position] for position in compress(found, ~filled)]
    planned = [] if like or filled.any() else surveys.planned_columns(table, found)
    found, readings = list(compress(found, filled)), readings[filled]
    readings, unit, converted_titles = surveys.in_one_unit(table, found, readings, like.unit if like else None, near)
    if not like and columns.head is None:
        surveys.check_alike(table, [table.names[position] for position in found], readings)
    if are_heads or columns.head is None:
        surveys.refuse_depths(table, found)

    depths = layers_of(table, columns, layers)
    wells = list(zip(names, *points.T.tolist(), depths, strict=True))
    repeats = (
        len({well[0] or well for well in wells}) < len(wells) or len({well[1:] for well in wells}) <= len(wells) / 2
    )
    is_long = occasions and (found or planned) and (repeats or columns.survey or (like and found[0] not in titles))
    has_readings = bool(found)
    if is_long and planned:
        found, blank, readings = planned, [], np.full((len(planned), len(table)), np.nan)
    dates = surveys.occasions(table, occasions, [well[1:] for well in wells]) if is_long else None
    _check_repeats(table, wells, dates, readings, [*coordinates, *labels[:1], *found, *occasions])
    own_titles = [titles.get(position, table.names[position]) for position in found]
    rows, all_surveys, readings = surveys.by_survey(path, own_titles, readings, wells, dates)

    filled = ~np.isnan(readings).all(axis=1)
    blank += compress(all_surveys, ~filled)
    kept = filled & np.isin(all_surveys, like.surveys) if like else filled
    replicates = len(rows) - len(set(wells)) if has_readings else 0
    long = None
    if dates and not like:
        texts = [each for each in (*labels[:1], *occasions, replicate) if each is not None]
        numbers = [*coordinates, *([table.position(columns.layer)] if layers > 1 else [])]
        known = {each: table.text(each) for each in texts} | {each: table.numbers(each) for each in numbers}
        form = Form.of(table, known, found, surveys.in_one_unit(table, found, np.ones((len(found), 1)), unit, None)[0])
        numbered = np.arange(form.size, dtype=float).reshape(len(found), -1)
        cells = surveys.by_survey(path, own_titles, numbered, wells, dates)[2]
        long = form, cells[kept] if has_readings else cells
    notes = [
        Note("field.converted", {"source": path.name, "titles": converted_titles, "unit": unit}),
        Note("field.blank_surveys", {"source": path.name, "surveys": [] if like else blank}),
        Note("field.replicates", {"source": path.name, "count": replicates}),
    ]
    return Wells(
        names=[names[row] or str(number + 1) for number, row in enumerate(rows)],
        places=[table.place(row) for row in rows],
        points=points[rows],
        surveys=list(compress(all_surveys, kept)),
        readings=readings[kept],
        unit=unit,
        axes=[table.names[position] for position in coordinates],
        source=path,
        notes=notes,
        groups={} if like or has_readings else dict.fromkeys(blank, 0),
        channels=[Channel(layer=depths[row]) for row in rows],
        long=long,
    )


def _with_coordinates(
    source: Path | pd.DataFrame, columns: WellColumns, dimension: int, is_section: bool
) -> tuple[Table, list[int]]:
    axes = axis_titles(columns, dimension, is_section)
    hint = (
        'Other names go in the job, as in observations.columns = { x = "easting" }. '
        "Longitudes and latitudes must first be projected to the mesh's coordinates"
    )
    table = read_table(source, axes, hint)
    if len(table.names) > MAX_SURVEYS:
        raise InputError(f"{table.path}: this is past the limit of {MAX_SURVEYS:,} surveys")
    return table, coordinate_columns(table, axes)


def axis_titles(columns: WellColumns, dimension: int, is_section: bool) -> list[list[str]]:
    """Those that each coordinate may go by."""
    return [[columns.x], [columns.z, columns.y]] if is_section else [[columns.x], [columns.y], [columns.z]][:dimension]


def coordinate_columns(table: Table, axes: Sequence[Sequence[str]]) -> list[int]:
    path = table.path
    titles = [next((name for name in names if table.find(name) is not None), names[0]) for names in axes]
    coordinates = [table.position(title) for title in titles]
    stated = list(dict.fromkeys(unit for unit in map(table.unit, coordinates) if unit))
    for unit in stated[1:]:
        if converted(1.0, unit, stated[0]) not in (None, 1):
            raise InputError(f"{path}: the coordinates are in {stated[0]} and in {unit}; give all in the mesh's unit")
    return coordinates


def layers_of(table: Table, columns: WellColumns, count: int) -> list[int]:
    """Counted from 0."""
    if count == 1:
        return [0] * len(table)
    numbers = table.numbers(columns.layer)
    if (is_wrong := ~np.isin(numbers, range(1, count + 1))).any():
        raise InputError(f"{table.place(int(is_wrong.argmax()), columns.layer)}: the model has the layers 1 to {count}")
    return (numbers.astype(int) - 1).tolist()


def _readings(table: Table, found: Sequence[int], columns: WellColumns) -> Array:
    try:
        return np.array([table.numbers(survey, blanks=True) for survey in found]).reshape(-1, len(table))
    except InputError as error:
        hint = " (if that column is no survey, name the surveys in observations.columns.head)"
        raise InputError(f"{error}{'' if columns.head else hint}") from None


def _check_repeats(
    table: Table, wells: Sequence[object], dates: Sequence[str] | None, readings: Array, understood: Sequence[int]
) -> None:
    """A well that is read twice in one survey has replicates, unless the row was pasted twice or is of another."""
    others = {} if dates else {each: table.text(each) for each in range(len(table.names)) if each not in understood}
    rows: dict[object, int] = {}
    for row, key in enumerate(zip(wells, dates or [""] * len(wells), strict=True)):
        first = rows.setdefault(key, row)
        if first == row or not np.isfinite(readings[:, first] + readings[:, row]).any():
            continue
        for column, cells in others.items():
            if cells[first] != cells[row] and not table.names[column].lower().startswith("rep"):
                raise InputError(
                    f"{table.place(row)}: this well has a reading in an earlier row too; if '{table.names[column]}' "
                    "says which survey each is of, name it as observations.columns.survey, and if they are readings "
                    "of one survey call it 'replicate'"
                )
        if not (dates or others) and np.array_equal(readings[:, first], readings[:, row], equal_nan=True):
            raise InputError(
                f"{table.place(row)}: this row repeats an earlier one; delete it, or add a column 'replicate'"
            )
