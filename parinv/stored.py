"""A stored result, opened for analysis. It needs neither MPI nor PETSc."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.base.errors import InputError

FORMAT_VERSION = 1
RESULT = "result.h5"
SUMMARY = "summary.json"
CHECKPOINT = "checkpoint.h5"
NEXT_CHECKPOINT = "checkpoint-next.h5"
ROSTER = ".roster.h5"


def open_versioned(path: Path, known: int = FORMAT_VERSION) -> h5py.File:
    """Open a result or a checkpoint whose format this release knows."""
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(
            f"{path}: {'it cannot be read as HDF5' if path.exists() else 'there is no such file'}"
        ) from error
    version = file.attrs.get("format_version")
    if version != known:
        file.close()
        cause = "parinv did not write it" if version is None else f"its format {version} needs a newer parinv"
        raise InputError(f"{path}: {cause}")
    return file


class Stored:
    """`Stored(folder)["field/estimate"]` reads an array, `.table("predictions")` a table."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.path = Path(folder) if Path(folder).is_file() else Path(folder) / RESULT
        with open_versioned(self.path) as file:
            self.command: str = file.attrs["command"]
            self.job: dict[str, Any] = json.loads(file["job"][()])
            self.summary: dict[str, Any] = json.loads(file["summary"][()])
            self.versions: dict[str, str] = json.loads(file["versions"][()])

    def __contains__(self, name: str) -> bool:
        with open_versioned(self.path) as file:
            return name in file

    def __getitem__(self, name: str) -> NDArray[Any]:
        with open_versioned(self.path) as file:
            return values_of(file[name])

    def table(self, name: str) -> pd.DataFrame:
        with open_versioned(self.path) as file:
            group = file["tables"][name]
            return pd.DataFrame({title: _column(group[str(i)]) for i, title in enumerate(values_of(group["columns"]))})


def values_of(dataset: h5py.Dataset) -> NDArray[Any]:
    """Dates that had a zone are in UTC."""
    values = np.asarray((dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset)[()])
    if "dates" not in dataset.attrs:
        return values
    dates = pd.to_datetime(values.ravel(), format="ISO8601", utc=True)
    return dates.tz_localize(None).to_numpy().reshape(values.shape)


def _column(dataset: h5py.Dataset) -> pd.Series:
    column, zone = pd.Series(values_of(dataset)), dataset.attrs.get("dates")
    return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else column
