"""Rows with time stamps, put on one grid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.chain import Array
from parinv.errors import InputError

MAX_VALUES = 200_000_000


@dataclass(frozen=True)
class Records:
    source: str
    """Where they come from, for messages."""
    times: Array
    """Since the start of each batch's simulation, ascending."""
    columns: Mapping[str, Array]
    """(batch, time) for each quantity, with NaN in the gaps."""
    labels: Sequence[str] = ("1",)
    """The batches' names."""
    interval: float | None = None
    """Between the times, if they are evenly spaced."""
    origins: Array | None = None
    """For each batch, the time in the file at which its simulation starts."""
    ignored: Sequence[str] = ()
    """The file's other columns."""
    rows: NDArray[np.bool_] | None = None
    """(batch, time): where the file has a row, which tells a blank cell from a time that it leaves out."""

    def table(self) -> pd.DataFrame:
        """As a file holds them. It has a batch column only if there are several."""
        batches = {"batch": np.repeat(np.arange(len(self.labels)) + 1, len(self.times))} if self.labels[1:] else {}
        # Fifteen digits write 3 × 0.01 as 0.03.
        times = np.tile([float(f"{time:.15g}") for time in self.times], len(self.labels))
        return pd.DataFrame(batches | {"time": times} | {name: rows.ravel() for name, rows in self.columns.items()})


@dataclass(frozen=True)
class Rows:
    """What a file holds, row by row."""

    times: Array
    """Since `epoch`, so that nanoseconds keep their digits."""
    epoch: float
    labels: Sequence[str]
    columns: Mapping[str, Array]
    place: Callable[[int], str]
    ignored: Sequence[str]


def on_grid(rows: Rows, source: str, origin: float | None, jitter: float) -> Records:
    """Times within `jitter` intervals of an even grid are moved onto it."""
    batch, labels = pd.factorize(np.asarray(rows.labels))
    order = np.lexsort((rows.times, batch))
    batch, times = batch[order], rows.times[order]
    same_batch = np.diff(batch) == 0
    for position in np.flatnonzero(same_batch & (np.diff(times) == 0))[:1]:
        raise InputError(
            f"{rows.place(order[position + 1])}: this time occurs twice in one batch; "
            "several records in one file need a column 'batch', and times need all their digits"
        )
    starts = _starts(times, batch, rows.epoch, origin)
    times = times - starts[batch]
    if times.min() < 0:
        raise InputError(f"{rows.place(order[times.argmin()])}: this time lies before observations.origin")

    interval = _even_interval(times, same_batch, jitter)
    if interval:
        nodes = np.rint((times - times.min()) / interval).astype(np.int64)
    else:
        grid, nodes = np.unique(times, return_inverse=True)
    shape = len(labels), int(nodes.max()) + 1
    if shape[0] * shape[1] * max(len(rows.columns), 1) > MAX_VALUES:
        raise InputError(
            f"{source}: {shape[0]:,} batch(es) of {shape[1]:,} times, gaps included, are past the limit of "
            f"{MAX_VALUES:,} values; look for a wrong time"
        )
    if interval:
        grid = times.min() + interval * np.arange(shape[1])
    columns = {name: np.full(shape, np.nan) for name in rows.columns}
    for name, values in rows.columns.items():
        columns[name][batch, nodes] = values[order]
    present = np.zeros(shape, dtype=bool)
    present[batch, nodes] = True
    return Records(source, grid, columns, labels.tolist(), interval, rows.epoch + starts, rows.ignored, present)


def _starts(times: Array, batch: NDArray[np.intp], epoch: float, origin: float | None) -> Array:
    """Times count from 0, unless they are a clock's: dates, far from zero, or running on from batch to batch."""
    spans = pd.Series(times).groupby(batch).agg(["min", "max"])
    firsts, lasts = spans["min"].to_numpy(), spans["max"].to_numpy()
    if origin is not None:
        return np.full(len(firsts), origin - epoch)
    length = float((lasts - firsts).max())
    near_zero = 0 <= firsts.min() + epoch <= (10 * length or np.inf)
    running_on = len(firsts) > 1 and (lasts > firsts).all() and (np.sort(firsts)[1:] >= np.sort(lasts)[:-1]).all()
    return np.full(len(firsts), -epoch) if near_zero and not running_on else firsts


def _even_interval(times: Array, same_batch: NDArray[np.bool_], jitter: float) -> float | None:
    gaps = np.diff(times)[same_batch]
    if not len(gaps):
        return None
    interval = float(np.quantile(gaps, 0.25, method="lower"))
    # Rounded stamps blur single gaps, so the short ones refine the interval before the long ones are counted.
    for longest in (1, 10, np.inf):
        counts = np.rint(gaps / interval)
        if counts.min() < 1:
            return None
        interval = float(gaps[counts <= longest].sum() / counts[counts <= longest].sum())
    nodes = (times - times.min()) / interval
    return interval if np.abs(nodes - np.rint(nodes)).max() <= jitter else None
