"""From the files of one or several tests to one list of readings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from parinv.base.chain import Mask
from parinv.base.errors import InputError
from parinv.base.notes import Note
from parinv.data.loggers.loggers import Loggers
from parinv.data.loggers.sheets import Sheet, read_sheet
from parinv.data.loggers.sites import Siting, Spot, refuse_moves
from parinv.data.records.clock import Clock, seconds_in
from parinv.data.records.timing import Origin
from parinv.data.well_settings import MAX_LOGGED, Surveys
from parinv.data.wells import Channel, Wells, axis_titles


def read_loggers(
    source: Path | pd.DataFrame | Mapping[str, Path | pd.DataFrame],
    given: Surveys,
    dimension: int,
    *,
    time_unit: str | None,
    length_unit: str | None = None,
    layers: int = 1,
    is_section: bool = False,
    like: Loggers | None = None,
) -> Loggers:
    """From one table, or from one for each test by its name.

    A test that is also among those that these are `like` starts when that one does.
    """
    by_test = isinstance(source, Mapping)
    sources = dict(source) if isinstance(source, Mapping) else {"": source}
    siting = Siting(given.columns, axis_titles(given.columns, dimension, is_section), layers, given.wells)
    sheets, unit, room = {}, length_unit or (like.wells.unit if like else None), MAX_LOGGED
    for name, each in sources.items():
        sheets[name] = sheet = read_sheet(each, given, siting, unit, room)
        unit, room = unit or sheet.unit, room - sheet.form.size
    is_plan = _is_plan(list(sheets.values()))
    usual = given.quantity or (like.quantity if like else "drawdown" if by_test else "head")
    quantity = _one_quantity(list(sheets.values()), usual, like)

    seconds = seconds_in(time_unit) or (like.clock.seconds if like else None)
    starts: dict[str, tuple[Clock, Origin]] = {}
    sites: list[Spot] = []
    parts, first_cell = [], 0
    for name, sheet in sheets.items():
        is_read = is_plan | ~np.isnan(sheet.values)
        for test, rows in _tests(sheet, name, is_read.any(axis=0)):
            times, clock, origin = sheet.timing.since(_origin(sheet, test, given, like), seconds, rows)
            columns, among = np.nonzero(is_read[:, rows])
            row = np.flatnonzero(rows)[among]
            part = {"test": len(starts), "well": len(sites) + sheet.site[columns, row], "time": times[among]}
            cells = first_cell + columns * len(rows) + row
            parts.append(pd.DataFrame(part | {"value": sheet.values[columns, row], "cell": cells}))
            starts[test] = clock, origin
        sites += sheet.sites
        first_cell += sheet.form.size

    readings = pd.concat(parts)
    refuse_moves(sites)
    distinct: dict[object, int] = {}
    firsts = np.array([distinct.setdefault(site[:3], number) for number, site in enumerate(sites)])
    read, readings["well"] = np.unique(firsts[readings["well"]], return_inverse=True)
    readings = readings.drop_duplicates(["test", "well", "time", "value"]).sort_values(["test", "well", "time", "cell"])
    changed = [
        Note("field.converted", {"source": each.table.path.name, "titles": each.converted, "unit": each.unit})
        for each in sheets.values()
        if each.converted
    ]
    return Loggers(
        wells=_wells([sites[each] for each in read], unit, siting, next(iter(sheets.values())).table.path),
        tests=list(starts),
        test=readings["test"].to_numpy(copy=True),
        well=readings["well"].to_numpy(copy=True),
        times=readings["time"].to_numpy(float, copy=True),
        values=readings["value"].to_numpy(copy=True),
        is_drawdown=quantity == "drawdown",
        clock=next(iter(starts.values()))[0],
        notes=changed,
        starts=starts,
        forms=dict(zip(_stems(list(sheets)), (each.form for each in sheets.values()), strict=True)),
        cells=readings["cell"].to_numpy(copy=True),
    )


def _is_plan(sheets: Sequence[Sheet]) -> bool:
    blank = [each for each in sheets if np.isnan(each.values).all()]
    if 0 < len(blank) < len(sheets):
        raise InputError(f"{blank[0].table.path}: it has no readings, though other tests have; leave this test out")
    return bool(blank)


def _one_quantity(sheets: Sequence[Sheet], usual: str, like: Loggers | None) -> str:
    first = like.quantity if like else sheets[0].quantity or usual
    for sheet in sheets:
        if (own := sheet.quantity or usual) != first:
            other = like.wells.source if like else sheets[0].table.path
            raise InputError(f"{sheet.table.path}: it holds {own}s, but {other} holds {first}s; give one kind")
    return first


def _tests(sheet: Sheet, name: str, is_read: Mask) -> Iterator[tuple[str, Mask]]:
    """Each with its rows that have readings."""
    if sheet.tests is None:
        yield name, is_read
        return
    test, names = pd.factorize(pd.Series(sheet.table.text(sheet.tests)).where(is_read))
    if name and len(names) > 1:
        place = sheet.table.place(int(np.argmax(test == 1)), sheet.tests)
        raise InputError(f"{place}: a second test begins in the file of {name}; give it as observations.file instead")
    for number, own in enumerate(names):
        if not own and len(names) > 1:
            place = sheet.table.place(int(np.argmax(test == number)), sheet.tests)
            raise InputError(f"{place}: this is blank, so the row belongs to no test")
        yield name or own, test == number


def _origin(sheet: Sheet, test: str, given: Surveys, like: Loggers | None) -> Origin:
    if like and not test and len(like.tests) == 1:
        test = like.tests[0]
    if not like or test not in like.tests:
        return given.origin
    start, is_dated = like.clock_of(test).start, sheet.timing.is_dated
    if start is None and is_dated:
        raise InputError(f"{sheet.table.path}: it has dates, but the fitted records have none; give times in both")
    if start is not None:
        if sheet.timing.stamps.from_first_row and not is_dated:
            raise InputError(
                f"{sheet.table.path}: it has times of day, but the fitted records have dates; add the date"
            )
        return start.isoformat() if is_dated else None
    return like.starts[test][1] if test in like.starts else given.origin


def _wells(sites: Sequence[Spot], unit: str | None, siting: Siting, source: Path) -> Wells:
    return Wells(
        names=[site.name or str(number + 1) for number, site in enumerate(sites)],
        places=[site.place for site in sites],
        points=np.array([site.point for site in sites]),
        surveys=[],
        readings=np.empty((0, len(sites))),
        unit=unit,
        axes=siting.titles,
        source=siting.listing or source,
        channels=[Channel(layer=site.layer) for site in sites],
    )


def _stems(tests: Sequence[str]) -> list[str]:
    """Unlike each other even where a disk ignores letter case."""
    stems: dict[str, str] = {}
    for test in tests:
        stem = "observations" + (test and "_" + re.sub(r"[^\w-]+", "_", test)[:100])
        while stem.casefold() in stems:
            stem += "_"
        stems[stem.casefold()] = stem
    return list(stems.values())
