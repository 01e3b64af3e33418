"""Where the wells of records in time are."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from parinv.base.errors import InputError
from parinv.data.forms import Indices
from parinv.data.tables import Table, read_table
from parinv.data.well_settings import LABELS, MAX_WELLS, WellColumns
from parinv.data.wells import coordinate_columns, layers_of

_LABELS = (*(label for label in LABELS if label not in ("id", "no")), "id", "no")
"""Among readings, the last two may well number the rows."""


class Spot(NamedTuple):
    name: str
    point: tuple[float, ...]
    layer: int
    place: str


class Siting:
    """It places wells by a table's own coordinates, or by their names in the `listing`."""

    def __init__(self, columns: WellColumns, axes: list[list[str]], layers: int, listing: Path | None) -> None:
        self._columns, self._axes, self._layers, self.listing = columns, axes, layers, listing
        self.titles: list[str] = []
        """Of the first coordinates that were read."""
        self.listed: dict[str, Spot] = {}
        if listing:
            table = read_table(listing, axes, "Other names go in observations.columns")
            if self.name_column(table) is None and len(table) > 1:
                raise InputError(f"{listing}: no column is called name, so the records cannot refer to these wells")
            sites = self.own(table)[0]
            refuse_moves(sites)
            self.listed = {_folded(each.name): each for each in sites} | {each.name: each for each in sites}

    def name_column(self, table: Table) -> int | None:
        if self._columns.name and table.path != self.listing:
            return table.position(self._columns.name)
        titles = filter(None, (self._columns.name, *_LABELS))
        return next((position for position in map(table.find, titles) if position is not None), None)

    def has_coordinates(self, table: Table) -> bool:
        return table.find(self._columns.x) is not None

    def find(self, name: str) -> Spot | None:
        return self.listed.get(name) or self.listed.get(_folded(name))

    def own(self, table: Table) -> tuple[list[Spot], Indices, dict[int, ArrayLike]]:
        """Of a table with coordinates: its sites, that of each row, and the columns that say so."""
        coordinates, label = coordinate_columns(table, self._axes), self.name_column(table)
        self.titles = self.titles or [table.names[each] for each in coordinates]
        names, layers = [""] * len(table), np.array(layers_of(table, self._columns, self._layers))
        points = np.column_stack([table.numbers(each) for each in coordinates])
        used: dict[int, ArrayLike] = dict(zip(coordinates, points.T, strict=True))
        if label is not None:
            used[label] = names = table.text(label)
        if self._layers > 1:
            used[table.position(self._columns.layer)] = layers + 1
        keys = pd.DataFrame(points).assign(name=names, layer=layers)
        site = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        firsts = np.unique(site, return_index=True)[1]
        if len(firsts) > MAX_WELLS:
            raise InputError(f"{table.path}: this is past the limit of {MAX_WELLS:,} wells")
        sites = [Spot(names[row], tuple(points[row].tolist()), int(layers[row]), table.place(row)) for row in firsts]
        return sites, site, used

    def named(self, table: Table, label: int) -> tuple[list[Spot], Indices, dict[int, ArrayLike]]:
        """The same, of a table with names alone."""
        cells, sites = table.text(label), []
        site, names = pd.factorize(pd.Series(cells))
        for number, name in enumerate(names):
            if (found := self.find(name)) is None:
                raise InputError(f"{table.place(int(np.argmax(site == number)), label)}: {self.unknown(name)}")
            sites.append(found)
        return sites, site, {label: cells}

    def unknown(self, name: str) -> str:
        if not self.listing:
            return f"the well '{name}' has no coordinates; give a table of name, x and y as observations.wells"
        names = list(dict.fromkeys(each.name for each in self.listed.values()))
        return f"there is no well '{name}' in {self.listing}, which has {', '.join(names[:12])}"


def refuse_moves(sites: Sequence[Spot]) -> None:
    seen: dict[str, Spot] = {}
    for site in (each for each in sites if each.name):
        first = seen.setdefault(site.name, site)
        if (first.point, first.layer) != (site.point, site.layer):
            here, there = (
                f"at {each.point}" if first.point != site.point else f"in layer {each.layer + 1}"
                for each in (site, first)
            )
            raise InputError(
                f"{site.place}: well {site.name} is {here}, but {there} in {first.place}; give each place its own name"
            )


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
