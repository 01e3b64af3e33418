"""The files that hold time series: tables with a row for each time, and HDF5 with a dataset for each column."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records.clock import SECONDS, Clock
from parinv.data.records.grid import Rows, on_grid
from parinv.data.records.records import MAX_VALUES, Records
from parinv.data.records.stamps import Reading, TimeColumns, Times, stamps_of_dataset
from parinv.data.tables import NoHeader, Source, Table, name_of, read_table
from parinv.data.tables.dates import is_date, is_time_of_day

_TIME_NAMES = ("time", "timestamp", "time stamp", "datetime", "date time", "date/time", "date", "t")
_REPLICATE = re.compile(r"rep(licate|eat|etition)?\b|reading|sample", re.IGNORECASE)


def read_records(source: str | Source, names: Sequence[str] = (), **options: Any) -> Records:
    """Time series from a text table, a workbook or an HDF5 file, or from a data frame laid out like one.

    There is a column of times or dates, perhaps one called `batch`, and one for each quantity. With no `names`, every
    column of numbers is read. The `options` are the fields of `Reading`:

        read_records("well.csv", columns={"head": "Level (m)"}, time_unit="days")
    """
    source, reading = Path(source) if isinstance(source, str) else source, Reading(names, **options)
    if isinstance(reading.time_unit, str) and reading.time_unit not in SECONDS:
        raise InputError(f"time_unit is '{reading.time_unit}', but must be a number or one of {', '.join(SECONDS)}")
    if isinstance(source, Path) and source.is_file() and h5py.is_hdf5(source):
        rows = _hdf5_rows(source, reading)
    else:
        rows = _table_rows(source, reading)
    return on_grid(rows, name_of(source), reading.jitter, reading.replicates)


def _table_rows(source: Source, reading: Reading) -> Rows:
    path, names = name_of(source), reading.names or [name for name in reading.columns if name not in ("time", "batch")]
    titles = {name: reading.columns.get(name, name) for name in names}
    time_titles = [reading.columns["time"]] if "time" in reading.columns else _TIME_NAMES
    if "time" not in reading.columns and not reading.interval:
        time_titles = [*time_titles, "datum", "year"]  # beside an interval, these mean something else
    hint = "Say which column holds which quantity in observations.columns"
    try:
        table = read_table(source, [each for each in (list(titles.values()), time_titles) if each], hint)
    except NoHeader:  # the times of a data frame's index have no name, and a file may give times alone
        table = read_table(source, [[*titles.values(), time_titles[0]]] if titles else [], hint)

    # Exact names come first, so that a column T is not also taken for t.
    positions = {name: table.position(title) for name, title in reading.columns.items()}
    positions |= {name: table.position(title) for name, title in titles.items() if title in table.names}
    wanted = [*(("time", title) for title in time_titles), ("batch", "batch"), *titles.items()]
    for name, title in wanted:
        if name not in positions and (found := table.find(title)) is not None and found not in positions.values():
            positions[name] = found
    for position, title in enumerate(table.names):  # as in "Date Time, GMT-05:00"
        if re.match(r"date\W*time\b", title, re.IGNORECASE) and position not in positions.values():
            positions.setdefault("time", position)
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
    used = [batch, *positions.values()]
    if time is None:
        times = _counted(labels, reading)
    else:
        time_columns = TimeColumns(table, time, reading, used)
        times = time_columns.stamps().times(reading, path)
        used += time_columns.used
    others = [position for position in range(len(table.names)) if position not in used]
    numbered = _has_numbered_replicates(table, others, labels, times.elapsed)
    if not reading.names:
        numeric = {table.names[other]: other for other in others if _holds_readings(table, other)}
        columns |= {title: table.numbers(title, blanks=True) for title in numeric}
        positions |= numeric
    ignored = [table.names[other] for other in others if other not in positions.values()]
    units = {name: unit for name in columns if (unit := table.unit(positions[name]))}
    return Rows(times, labels, columns, table.place, ignored, units, numbered)


def _holds_readings(table: Table, column: int) -> bool:
    title, first = table.names[column], table.text(column)[0]
    return bool(title) and not (table.is_text(column) or is_date(first) or is_time_of_day(first))


def _counted(labels: Sequence[str], reading: Reading) -> Times:
    """For a table with no times."""
    unit, origin = reading.time_unit, reading.origin
    if not isinstance(origin, int | float | None):
        raise InputError(f"observations.origin is {origin}, but the observations have no dates")
    elapsed = pd.Series(labels).groupby(labels).cumcount().to_numpy() * reading.interval
    if isinstance(unit, str):
        return Times(elapsed, 0.0, Clock(SECONDS[unit]), origin=origin)
    return Times(elapsed, 0.0, Clock(), origin=origin and origin * (unit or 1.0))


def _has_numbered_replicates(table: Table, others: Sequence[int], labels: Sequence[str], times: Array) -> bool:
    """Rows at one time that some other column tells apart are of different wells or runs, not replicates."""
    keys = pd.DataFrame({"batch": labels, "time": times})
    repeated = keys.duplicated(keep=False)
    if not repeated.any():
        return False
    if any(_REPLICATE.match(table.names[other]) for other in others):
        return True
    most = keys.value_counts().max()
    for other in others:
        marked = keys.assign(mark=table.text(other))[repeated]
        if marked["mark"].nunique() == most and not marked.duplicated().any():
            raise InputError(
                f"{table.place(int(keys.duplicated().argmax()))}: this time occurs twice, and the column "
                f"'{table.names[other]}' tells the rows apart; give each of its series a column of its own, name it "
                "as observations.columns.batch, or if they are readings of one thing call it 'replicate'"
            )
    return False


def _hdf5_rows(path: Path, reading: Reading) -> Rows:
    """`time` and each quantity are (rows,), with an optional `batch`, or (batches, times), where `time` may be 1-D."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            every = (name for name in (*file, *reading.columns) if name not in reading.columns.values())
            names = [name for name in reading.names or every if name not in ("time", "batch")]
            titles = {name: reading.columns.get(name, name) for name in ("time", "batch", *names)}
            datasets = {
                name: item for name, title in titles.items() if isinstance(item := file.get(title), h5py.Dataset)
            }
            if absent := [titles[name] for name in ("time", *reading.columns) if name not in datasets]:
                raise InputError(f"{path}: there is no dataset '{absent[0]}'; the file holds {', '.join(file)}")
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
        if array.dtype.kind == "f" and (np.isinf(array) if name in names else ~np.isfinite(array)).any():
            raise InputError(f"{path}: '{titles[name]}' holds a value that is not finite")
    batches = arrays.pop("batch", np.arange(shape[0]) + 1 if len(shape) == 2 else np.ones(1, dtype=int)).astype(str)
    labels = np.broadcast_to(batches[:, None] if len(shape) == 2 else batches, shape).ravel().tolist()

    def place(row: int) -> str:
        return f"{path}, '{titles['time']}' at index {row % shape[-1]}"

    flat = {name: np.broadcast_to(array, shape).ravel() for name, array in arrays.items()}
    times = stamps_of_dataset(flat.pop("time"), place, reading).times(reading, str(path))
    return Rows(times, labels, {name: values.astype(float) for name, values in flat.items()}, place, ignored)
