"""One file of records: long, with a row for each reading, or wide, with a column for each well."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data import surveys
from parinv.data.forms import Form, Indices
from parinv.data.loggers.sites import Siting, Spot
from parinv.data.records.timing import Timing, read_timed
from parinv.data.tables import Table, check_size, name_of
from parinv.data.tables.dates import is_date
from parinv.data.tables.files import MAX_BYTES
from parinv.data.tables.layout import HEADER_WITHIN
from parinv.data.tables.units import bare, converted, without_unit
from parinv.data.well_settings import MAX_LOGGED, Surveys

_READINGS = re.compile(r"((hydraulic |piezometric )?head|drawdown|reading|value|((ground)?water ?)?level)")
_HINT = "Name the column of times as observations.columns.time"


@dataclass(frozen=True)
class Sheet:
    table: Table
    timing: Timing
    tests: int | None
    """The column that names them."""
    sites: list[Spot]
    site: Indices
    values: Array
    """With `site`, (columns, rows)."""
    quantity: str | None
    """If the titles say."""
    unit: str | None
    converted: list[str]
    """The titles that state another unit."""
    form: Form


def read_sheet(source: Path | pd.DataFrame, given: Surveys, siting: Siting, unit: str | None, room: int) -> Sheet:
    """With no more than `room` cells for readings."""
    _require_room(source, _least_cells(source, given, siting), room)
    table, time = read_timed(source, given.columns.time, _HINT)
    has_wells = any(_well_of(title, siting) for title in table.names)
    label = None if has_wells else siting.name_column(table)
    tests = table.position(given.columns.survey) if given.columns.survey else table.find("test")
    labels: dict[int, ArrayLike] = {}
    is_long = siting.has_coordinates(table) or label is not None
    if siting.has_coordinates(table):
        sites, site, labels = siting.own(table)
    elif label is not None:
        sites, site, labels = siting.named(table, label)
    if tests is not None:
        labels[tests] = table.text(tests)
    timing = Timing(table, time, list(labels), given.day_first)
    labels |= timing.labels
    others = [position for position in range(len(table.names)) if position not in labels]

    if is_long:
        columns = [_column_of_readings(table, others, given)]
    else:
        columns, sites = _columns_of_wells(table, others, given, siting)
        site = np.arange(len(columns))[:, None]
    _require_room(source, len(columns) * len(table), room)
    # A well's name is no description, though "MW 3 M" may look like one.
    described = [each for each in columns if is_long or not siting.find(table.names[each])]
    titles = [table.names[each] for each in described]
    surveys.refuse_depths(table, [each for each in described if not surveys.is_drawdown(table.names[each])])
    factors = np.ones((len(table.names), 1))
    factors[described], stated, changed = surveys.in_one_unit(table, described, factors[described], unit, None)
    if stated not in (None, unit, "m") and converted(1.0, stated, "Pa"):
        raise InputError(f"{table.path}: the readings are pressures, in {stated}; give them as heads")
    values = np.array([table.numbers(each, blanks=True) for each in columns]) * factors[columns]
    form, quantity = Form.of(table, labels, columns, factors[columns]), _quantity(table, titles, given)
    site = np.broadcast_to(site, values.shape)
    return Sheet(table, timing, tests, sites, site, values, quantity, stated, changed, form)


def _least_cells(source: Path | pd.DataFrame, given: Surveys, siting: Siting) -> int:
    """From the header and a count of lines, since to parse a file that is too large would take minutes."""
    if not isinstance(source, Path):
        return len(source)
    check_size(source, MAX_BYTES)
    if source.stat().st_size < MAX_LOGGED or source.suffix.lower().startswith(".xls"):
        return 0
    rows = source.read_bytes().count(b"\n") - HEADER_WITHIN
    if rows > MAX_LOGGED or not siting.listed or given.columns.head:
        return rows
    table = read_timed(source, given.columns.time, _HINT, HEADER_WITHIN)[0]
    return rows * max(sum(_well_of(title, siting) is not None for title in table.names), 1)


def _require_room(source: Path | pd.DataFrame, cells: int, room: int) -> None:
    if cells > room:
        raise InputError(
            f"{name_of(source)}: this is past the limit of {MAX_LOGGED:,} readings in all, blank ones included; "
            "thin the records"
        )


def _plain(title: str) -> str:
    return _words(without_unit(title))


def _words(title: str) -> str:
    return title.lower().replace("_", " ")


def _column_of_readings(table: Table, others: list[int], given: Surveys) -> int:
    if head := given.columns.head:
        if not isinstance(head, str) and len(head) > 1:
            raise InputError(
                f"{table.path}: it has a row for each reading, so observations.columns.head names one column"
            )
        return table.position(head if isinstance(head, str) else head[0])
    named = [each for each in others if _READINGS.fullmatch(_plain(table.names[each]))]
    if len(named) > 1 and given.quantity:
        named = [each for each in named if given.quantity in _plain(table.names[each])] or named
    if len(named) == 1:
        return named[0]
    if not named:
        surveys.refuse_depths(table, others)
    titles = " and ".join(f"'{table.names[each]}'" for each in named)
    cause = f"{titles} may each hold the readings" if named else "no column is called head or drawdown"
    raise InputError(f"{table.path}: {cause}; name the one to fit as observations.columns.head")


def _well_of(title: str, siting: Siting) -> Spot | None:
    return siting.find(title) or siting.find(bare(title)) or siting.find(without_unit(title)) if title else None


def _columns_of_wells(table: Table, others: list[int], given: Surveys, siting: Siting) -> tuple[list[int], list[Spot]]:
    if head := given.columns.head:
        others = [table.position(title) for title in ([head] if isinstance(head, str) else head)]
    found = {each: site for each in others if (site := _well_of(table.names[each], siting))}
    listed = set(siting.listed.values())
    if not found and len(listed) == 1:
        return [_column_of_readings(table, others, given)], list(listed)
    if not found and any(_READINGS.fullmatch(_plain(table.names[each])) for each in others):
        raise InputError(
            f"{table.path}: it does not say which well it is of; add the columns x and y, or give the one well's name, "
            "x and y in a table, as observations.wells"
        )
    is_plan = not any(any(table.text(each)) for each in found)
    for each in (each for each in others if each not in found and table.names[each]):
        cells = table.text(each)
        is_remark = table.is_text(each) or is_date(cells[0]) or not (is_plan or any(cells))
        if head or not is_remark:
            hint = ". If that column is no well, list the wells' in observations.columns.head" if found else ""
            raise InputError(f"{table.path}, column '{table.names[each]}': {siting.unknown(table.names[each])}{hint}")
    if not found:
        raise InputError(f"{table.path}: no column holds readings; the columns are {', '.join(table.names)}")
    return list(found), list(found.values())


def _quantity(table: Table, titles: list[str], given: Surveys) -> str | None:
    said = {found[0]: title for title in titles if (found := re.search(r"drawdown|\bhead\b", _words(title)))}
    for quantity, title in said.items():
        if given.quantity not in (None, quantity):
            raise InputError(
                f"{table.path}: the column is called '{title}', but observations.quantity is {given.quantity}"
            )
    if len(said) > 1:
        raise InputError(
            f"{table.path}: '{said['head']}' holds heads and '{said['drawdown']}' drawdowns; give one kind"
        )
    return next(iter(said), None)
