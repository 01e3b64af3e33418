"""A MODFLOW 6 model's stress packages, over all its periods."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.groundwater.modflow_files import period_blocks
from parinv.groundwater.patterns import MAX_SERIES, EntryGroup, products, rises
from parinv.groundwater.periods import Periods
from parinv.pde.geometry import Indices

LEVELS = {"RIV": "stage", "DRN": "elev", "GHB": "bhead", "CHD": "head"}
_MULTIPLIED = {"CHD": "head", "WEL": "q", "RIV": "cond", "DRN": "cond", "GHB": "cond", "RCH": "recharge"}
_MOST_VALUES = 100_000_000
"""Of a table of periods and entries."""


@dataclass(frozen=True)
class Package:
    """It has the entries of all periods, with their values in the starting state. Series are those of `Periods`."""

    name: str
    kind: str
    layers: Indices
    cells: Indices
    columns: dict[str, Array]
    reaches: Array
    """The entries' BOUNDNAMES, or empty text."""
    patterns: list[EntryGroup]
    """Of its rates or conductances."""
    follows: Indices
    """For each entry, which of the `rises` its level does, or −1."""
    rises: list[Array] = field(default_factory=list)
    dwindling: float = np.nan
    """AUTO_FLOW_REDUCE: over what share of a cell's thickness a well's rate does."""

    @property
    def series_count(self) -> int:
        return len(self.rises) + sum(each.series is not None for each in self.patterns)


class Recharge(NamedTuple):
    mean: Array
    """In time, as (layers, cells)."""
    series: Array | None = None
    """What multiplies that, if all of it varies alike."""
    departures: Package | None = None
    """Or else the rates by which it differs from that."""


class _Block(NamedTuple):
    layers: Indices
    cells: Indices
    columns: dict[str, Array]
    reaches: Array


class PackageFile:
    """The blocks of one of FloPy's packages that are in force at some time. One that is None has no entries."""

    def __init__(self, folder: Path, package: Any, kind: str, shape: tuple[int, ...], periods: Periods) -> None:
        self.path, self._package, self._kind, self._shape = folder / package.filename, package, kind, shape
        stated = sorted(number for number in period_blocks(self.path) if number <= periods.numbers[-1])
        in_force = np.searchsorted(stated, periods.numbers, "right")
        if kind == "WEL" and not periods.steady:
            in_force[0] = 0
        used, self.rows = np.unique(in_force, return_inverse=True)
        blocks = [None, *(self._arrays(stated) if package.package_type == "rcha" else map(self._listed, stated))]
        self.blocks, self._firsts = [blocks[each] for each in used], periods.numbers[np.searchsorted(in_force, used)]

    def joined(self, name: str) -> Package | None:
        """An entry that a period lacks has no rate or conductance then."""
        kind, blocks, numbers = self._kind, self.blocks, dict[tuple[Any, ...], int]()
        own = {
            row: [numbers.setdefault(key, len(numbers)) for key in _keys(each)]
            for row, each in enumerate(blocks)
            if each
        }
        if not numbers:
            return None
        layers, cells, reaches, beds, _ = map(np.array, zip(*numbers, strict=True))

        def table(column: str, absent: float) -> Array:
            found = _table(self.path, len(blocks), len(numbers), absent)
            for row, block in enumerate(blocks):
                if block:
                    found[row, own[row]] = block.columns[column]
            return found

        columns, patterns, follows, series = {"rbot": beds}, list[EntryGroup](), np.full(len(cells), -1), list[Array]()
        if kind in LEVELS:
            levels = table(LEVELS[kind], np.nan)
            if kind == "CHD":
                self._require_always(np.isnan(levels), layers, cells)
            levels = pd.DataFrame(levels).ffill().bfill().to_numpy()
            columns[LEVELS[kind]], (follows, series) = levels[0].copy(), rises(levels)
        if kind != "CHD":
            sizes = table(_MULTIPLIED[kind], 0.0)
            columns[_MULTIPLIED[kind]], patterns = sizes[0].copy(), _in_periods(products(sizes), self.rows)
        share = np.nan
        if kind == "WEL" and (stated := self._package.auto_flow_reduce.get_data()) is not None:
            share = min(stated, 1.0) if stated > 0 else 0.1
        series = [each[self.rows] for each in series]
        return _few(self.path, Package(name, kind, layers, cells, columns, reaches, patterns, follows, series, share))

    def _require_always(self, is_absent: Mask, layers: Indices, cells: Indices) -> None:
        if len(changes := np.argwhere(is_absent != is_absent[0])):
            row, entry = changes[0]
            raise InputError(
                f"{self.path}: the cell {cell_name(layers[entry], cells[entry], self._shape)} "
                f"{'stops' if is_absent[row, entry] else 'starts'} being fixed in period {self._firsts[row] + 1}, "
                "which parinv cannot follow; use GHB with a large conductance"
            )

    def _arrays(self, stated: list[int]) -> list[_Block | None]:
        """An array that a period does not give stays as it was."""
        package, count = self._package, int(np.prod(self._shape[1:]))
        multiplier, found = package.auxmultname.get_data(), list[_Block | None]()
        rates, layers, factors = None, np.zeros(count, int), np.ones(count)
        for number in stated:
            if (given := package.recharge.get_data(number)) is not None:
                rates = np.ravel(given)
            if (given := package.irch.get_data(number)) is not None:
                layers = np.ravel(given)
            if multiplier and (given := package.aux.get_data(number)) is not None:
                order = [each.lower() for each in package.auxiliary.get_data()[0] if each.lower() != "auxiliary"]
                factors = np.ravel(given[order.index(multiplier.lower())])
            found.append(
                None if rates is None else _Block(layers, np.arange(count), {"recharge": rates * factors}, np.empty(0))
            )
        return found

    def _listed(self, number: int) -> _Block | None:
        rows, multiplier = self._package.stress_period_data.get_data(number), self._package.auxmultname.get_data()
        if rows is None or not len(rows):
            return None
        places, titles = np.array(rows["cellid"].tolist()), {title.lower(): title for title in rows.dtype.names[1:]}
        if ((places < 0) | (places >= self._shape)).any():
            raise InputError(f"{self.path}: an entry is outside the grid, in period {number + 1}")
        named = titles.pop("boundname", None)
        reaches = np.array([str(each or "").lower() for each in rows[named]] if named else [""] * len(rows))
        columns = {key: rows[title].astype(float) for key, title in titles.items()}
        columns[_MULTIPLIED[self._kind]] *= columns[multiplier.lower()] if multiplier else 1.0
        if not all(
            np.isfinite(columns[each[self._kind]]).all() for each in (_MULTIPLIED, LEVELS) if self._kind in each
        ):
            raise InputError(f"{self.path}: an entry of period {number + 1} lacks a number")
        return _Block(places[:, 0], np.ravel_multi_index(tuple(places[:, 1:].T), self._shape[1:]), columns, reaches)


def recharge_of(files: list[PackageFile], is_open: Mask, periods: Periods) -> Recharge:
    """Of all RCH packages together, in the cells that take any."""
    mean, is_listed = np.zeros(is_open.shape), np.zeros_like(is_open)
    for block in (block for each in files for block in each.blocks if block):
        is_listed[block.layers, block.cells] = True
    if not (is_listed := is_listed & is_open).any():
        return Recharge(mean)
    layers, cells = np.nonzero(is_listed)
    numbers = np.where(is_listed, np.cumsum(is_listed).reshape(is_listed.shape), 0)
    combinations, rows = np.unique(np.transpose([each.rows for each in files]), axis=0, return_inverse=True)
    table = _table(files[0].path, len(combinations), len(cells), 0.0)
    for row, own in zip(table, combinations, strict=True):
        for block in filter(None, (each.blocks[number] for each, number in zip(files, own, strict=True))):
            row += np.bincount(numbers[block.layers, block.cells], block.columns["recharge"], len(cells) + 1)[1:]
    if not np.isfinite(table).all():
        raise InputError(f"{files[0].path}: a recharge is no number")
    is_still = (table == table[0]).all(axis=0)
    mean[layers, cells] = means = np.where(is_still, table[0], np.bincount(rows, periods.shares) @ table)
    if is_still.all():
        return Recharge(mean)
    first, *others = (each for each in _in_periods(products(table), rows) if each.sizes.any())
    if not others and first.series is not None and abs(typical := periods.shares @ first.series) > 1e-3:
        return Recharge(mean, first.series / typical)
    patterns = [each for each in _in_periods(products(table - means), rows) if each.series is not None]
    package = Package("change of recharge", "RCH", layers, cells, {}, np.full(len(cells), ""), patterns, 0 * cells - 1)
    return Recharge(mean, departures=_few(files[0].path, package))


def cell_name(layer: Any, cell: Any, shape: tuple[int, ...]) -> str:
    """As MODFLOW counts."""
    return f"({', '.join(str(each + 1) for each in (layer, *np.unravel_index(cell, shape[1:])))})"


def _keys(block: _Block) -> list[tuple[Any, ...]]:
    """By which entries are known again in another period. A river whose bed has moved is another entry."""
    beds, seen, keys = block.columns.get("rbot", 0.0 * block.cells), Counter[tuple[Any, ...]](), []
    for key in zip(*(each.tolist() for each in (block.layers, block.cells, block.reaches, beds)), strict=True):
        seen[key] += 1
        keys.append((*key, seen[key]))
    return keys


def _table(path: Path, rows: int, entries: int, value: float) -> Array:
    if rows * entries > _MOST_VALUES:
        raise InputError(
            f"{path}: {rows:,} periods of {entries:,} entries are past the limit of {_MOST_VALUES:,} values"
        )
    return np.full((rows, entries), value)


def _in_periods(patterns: list[EntryGroup], rows: Indices) -> list[EntryGroup]:
    return [each if each.series is None else each._replace(series=each.series[rows]) for each in patterns]


def _few(path: Path, package: Package) -> Package:
    """Each series is a scalar of the equation, and exchanges keep a table of points and scalars."""
    points = sum(len(each.entries) for each in package.patterns)
    if package.series_count > (most := min(MAX_SERIES, _MOST_VALUES // (points or 1))):
        raise InputError(
            f"{path}: its entries follow more than {most} different series in time, which is parinv's limit; "
            "rates or conductances in proportion share one, and so do levels that differ by a constant"
        )
    return package
