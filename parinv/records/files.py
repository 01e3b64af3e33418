"""The files that hold time series: tables with a row for each time, and HDF5 with a dataset for each column."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.chain import Array
from parinv.errors import InputError
from parinv.records.grid import MAX_VALUES, Records, Rows, on_grid
from parinv.tables import NoHeader, Table, read_table

_TIME_NAMES = ("time", "timestamp", "time stamp", "datetime", "date", "t")
_SMALL_UNIT = re.compile(r"[(\[]\s*(ms|us|µs|ns|msec|(?:milli|micro|nano)seconds?)\s*[)\]]$", re.IGNORECASE)
_DAY_AND_MONTH = r"^(\d\d?)[./](\d\d?)[./](\d{4})\b"
_SPREADSHEET_DAYS = (32_874, 54_789)
"""The years 1990 to 2050."""
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))
"""Counts since 1970 above each size are nanoseconds, microseconds and milliseconds."""


@dataclass(frozen=True)
class Reading:
    """How to read a file."""

    names: Sequence[str]
    """The quantities to look for."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The column of each quantity, or of `time` or `batch`, that goes by another name in the file. It must be there."""
    time_unit: float | None = None
    """The model's time for 1 in the file, or for a second between dates."""
    origin: float | None = None
    """The time in the file at which the simulation starts."""
    jitter: float = 1e-3
    """How far, in intervals, a time may lie from an even grid and still be moved onto it."""
    interval: float | None = None
    """The time between the rows of a table that has no times."""
    alone: bool = False
    """No other file's dates are compared with these, so only the time between the rows matters."""


def read_records(path: Path, reading: Reading) -> Records:
    rows = _hdf5_rows(path, reading) if path.is_file() and h5py.is_hdf5(path) else _table_rows(path, reading)
    origin = None if reading.origin is None else reading.origin * (reading.time_unit or 1.0)
    return on_grid(rows, str(path), origin, reading.jitter)


def _table_rows(path: Path, reading: Reading) -> Rows:
    titles = {name: reading.columns.get(name, name) for name in reading.names}
    time_titles = [reading.columns["time"]] if "time" in reading.columns else _TIME_NAMES
    hint = "Say which column holds which quantity in observations.columns"
    try:
        table = read_table(path, [list(titles.values()), time_titles], hint)
    except NoHeader:  # the times of a data frame's index have no name, and a file may give times alone
        table = read_table(path, [[*titles.values(), time_titles[0]]], hint)

    # Exact names come first, so that a column T is not also taken for t.
    positions = {name: table.position(title) for name, title in reading.columns.items()}
    positions |= {name: table.position(title) for name, title in titles.items() if title in table.names}
    wanted = [*(("time", title) for title in time_titles), ("batch", "batch"), *titles.items()]
    for name, title in wanted:
        if name not in positions and (found := table.find(title)) is not None and found not in positions.values():
            positions[name] = found
    timeless = "time" not in positions and bool(table.names[0])
    if timeless and not reading.interval:
        raise InputError(
            f"{path}: no column is called time; name it as observations.columns.time, "
            "or give the time between the rows as observations.interval"
        )
    time, batch = None if timeless else positions.pop("time", 0), positions.pop("batch", None)

    labels = ["1"] * len(table) if batch is None else table.text(batch)
    if "" in labels:
        raise InputError(f"{table.place(labels.index(''), batch)}: the batch is blank")
    columns = {name: table.numbers(positions[name], blanks=True) for name in titles if name in positions}
    used = (time, batch, *positions.values())
    ignored = [title for position, title in enumerate(table.names) if position not in used]
    if time is None:
        counts = pd.Series(labels).groupby(labels).cumcount().to_numpy()
        return Rows(counts * reading.interval, 0.0, labels, columns, table.place, ignored)
    return Rows(*_elapsed(*_stamps(table, time, reading)), labels, columns, table.place, ignored)


def _stamps(table: Table, column: int, reading: Reading) -> tuple[NDArray[Any], float | None]:
    if reading.time_unit is None and (unit := _SMALL_UNIT.search(table.names[column])):
        raise InputError(
            f"{table.path}: the times are in {unit[1]}; give observations.time_unit, "
            "the model's time for 1 in the file (0.001 for milliseconds and a model in seconds)"
        )
    cells = pd.Series(table.text(column), dtype=str)
    if re.search(r"\d[-/:]\d", cells[0]) or re.match(_DAY_AND_MONTH, cells[0]):
        dates = _dates(cells, lambda row: table.place(row, column), reading.alone and reading.origin is None)
        return dates, 1e-9 * (reading.time_unit or 1.0)
    if cells[0].isdigit() and cells.str.fullmatch(r"\d{1,18}|[1-8]\d{18}").all():
        return cells.to_numpy(dtype=object).astype(np.int64), reading.time_unit
    numbers = table.numbers(column)
    if reading.time_unit is None and _SPREADSHEET_DAYS[0] < numbers.min() < _SPREADSHEET_DAYS[1]:
        raise InputError(
            f"{table.place(0, column)}: {cells[0]} may be a spreadsheet's count of days; "
            "give observations.time_unit, 86400 to turn days into seconds or 1 to take the times as they are"
        )
    return numbers, reading.time_unit


def _dates(cells: pd.Series, place: Callable[[int], str], any_day: bool = False) -> NDArray[np.int64]:
    """Nanoseconds since 1970."""

    def parsed(order: str) -> pd.Series:
        iso = cells.str.replace(_DAY_AND_MONTH, order, regex=True) if re.match(_DAY_AND_MONTH, cells[0]) else cells
        return pd.to_datetime(iso.str.replace(",", "."), format="ISO8601", utc=True, errors="coerce")

    dates = parsed(r"\3-\2-\1")
    if "/" in cells[0]:
        month_first = parsed(r"\3-\1-\2")
        one_day = month_first.dt.normalize().nunique() == 1
        if month_first.isna().sum() < dates.isna().sum():
            dates = month_first
        elif month_first.notna().all() and not month_first.equals(dates) and not (any_day and one_day):
            raise InputError(f"{place(0)}: in {cells[0][:40]!r} the day or the month may be first; write 2024-05-31")
    for row in np.flatnonzero(dates.isna() | ~dates.dt.year.between(1678, 2261))[:1].tolist():
        raise InputError(f"{place(row)}: {cells[row][:40]!r} is no time; write seconds, or 2024-05-31 13:00:00.02")
    return dates.dt.as_unit("ns").astype("int64").to_numpy()


def _elapsed(stamps: NDArray[Any], unit: float | None) -> tuple[Array, float]:
    """The times since the earliest, and the earliest."""
    first = stamps.min()
    unit = unit or next((seconds for least, seconds in _EPOCH_UNITS if first >= least), 1.0)
    epoch = first if first > stamps.max() / 2 else 0
    return (stamps - epoch) * unit, float(epoch) * unit


def _hdf5_rows(path: Path, reading: Reading) -> Rows:
    """`time` and each quantity are (rows,), with an optional `batch`, or (batches, times), where `time` may be 1-D."""
    titles = {name: reading.columns.get(name, name) for name in ("time", "batch", *reading.names)}
    try:
        with h5py.File(path, "r", locking=False) as file:
            datasets = {
                name: item for name, title in titles.items() if isinstance(item := file.get(title), h5py.Dataset)
            }
            for name in {"time", *reading.columns} - set(datasets):
                raise InputError(f"{path}: there is no dataset '{titles[name]}'; the file holds {', '.join(file)}")
            if sum(dataset.size or 0 for dataset in datasets.values()) > MAX_VALUES:
                raise InputError(f"{path}: the datasets are past the limit of {MAX_VALUES:,} values")
            arrays = {name: np.asarray(dataset[()]) for name, dataset in datasets.items()}
            ignored = [title for title in file if title not in titles.values()]
    except OSError as error:
        raise InputError(f"{path}: it cannot be read as HDF5 ({error})") from None

    shape = max((array.shape for array in arrays.values()), key=len)
    for name, array in arrays.items():
        allowed = (shape, shape[-1:]) if name != "batch" or len(shape) == 1 else (shape[:1],)
        if array.shape not in allowed or len(shape) not in (1, 2) or not array.size:
            raise InputError(f"{path}: '{titles[name]}' has shape {array.shape}, but needs {allowed[0] or 'rows'}")
        if array.dtype.kind not in ("iufOS" if name in ("time", "batch") else "iuf"):
            raise InputError(f"{path}: '{titles[name]}' does not hold real numbers")
        if array.dtype.kind == "f" and (np.isinf(array) if name in reading.names else ~np.isfinite(array)).any():
            raise InputError(f"{path}: '{titles[name]}' holds a value that is not finite")
    batches = arrays.pop("batch", np.arange(shape[0]) + 1 if len(shape) == 2 else np.ones(1, dtype=int)).astype(str)
    labels = np.broadcast_to(batches[:, None] if len(shape) == 2 else batches, shape).ravel().tolist()

    def place(row: int) -> str:
        return f"{path}, '{titles['time']}' at index {row % shape[-1]}"

    flat = {name: np.broadcast_to(array, shape).ravel() for name, array in arrays.items()}
    stamps, unit = flat.pop("time"), reading.time_unit
    if stamps.dtype.kind in "OS":
        stamps, unit = _dates(pd.Series(stamps.astype(str)), place), 1e-9 * (unit or 1.0)
    times, epoch = _elapsed(stamps.astype(float) if stamps.dtype.kind == "f" else stamps, unit)
    return Rows(times, epoch, labels, {name: values.astype(float) for name, values in flat.items()}, place, ignored)
