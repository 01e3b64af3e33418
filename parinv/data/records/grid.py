"""Rows with time stamps, put on one grid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records.records import MAX_VALUES, Records
from parinv.data.records.stamps import Times


@dataclass(frozen=True)
class Rows:
    """What a file holds, row by row."""

    times: Times
    labels: Sequence[str]
    columns: Mapping[str, Array]
    place: Callable[[int], str]
    ignored: Sequence[str]
    units: Mapping[str, str] = field(default_factory=dict)
    has_numbered_replicates: bool = False


def on_grid(rows: Rows, source: str, jitter: float, replicates: bool) -> Records:
    """Times within `jitter` intervals of an even grid are moved onto it."""
    batch, labels = pd.factorize(np.asarray(rows.labels))
    order = np.lexsort((rows.times.elapsed, batch))
    batch, times = batch[order], rows.times.elapsed[order]
    is_new = np.append(True, (np.diff(batch) != 0) | (np.diff(times) != 0))
    if not is_new.all() and not (replicates and _are_replicates(rows, order, batch, is_new)):
        raise InputError(
            f"{rows.place(order[is_new.argmin()])}: this time occurs twice in one batch; several records in one file "
            "need a column 'batch', times need all their digits, and a clock that is put back needs a column 'zone'"
            + (". Replicates need a column 'replicate', unless they follow one another" if replicates else "")
        )
    starts = _starts(times, batch, rows.times)
    times = times - starts[batch]
    # An origin is a sum of large numbers, and may miss the row that it names by rounding.
    times[np.abs(times) <= 4 * np.spacing(abs(rows.times.origin or 0.0))] = 0.0
    if times.min() < 0:
        raise InputError(f"{rows.place(order[times.argmin()])}: this time lies before observations.origin")

    interval = _even_interval(times, np.diff(batch) == 0, jitter) if is_new.all() else None
    if interval:
        nodes = np.rint((times - times.min()) / interval).astype(np.int64)
    else:
        replicate = np.arange(len(times)) - np.flatnonzero(is_new)[np.cumsum(is_new) - 1]
        distinct, nodes = np.unique(times + 1j * replicate, return_inverse=True)  # by time, then by replicate
    shape = len(labels), int(nodes.max()) + 1
    if shape[0] * shape[1] * max(len(rows.columns), 1) > MAX_VALUES:
        raise InputError(
            f"{source}: {shape[0]:,} batch(es) of {shape[1]:,} times, gaps included, are past the limit of "
            f"{MAX_VALUES:,} values; look for a wrong time"
        )
    grid = times.min() + interval * np.arange(shape[1]) if interval else distinct.real.copy()
    columns = {name: np.full(shape, np.nan) for name in rows.columns}
    for name, values in rows.columns.items():
        columns[name][batch, nodes] = values[order]
    present = np.zeros(shape, dtype=bool)
    present[batch, nodes] = True
    origins, clock = rows.times.epoch + starts, rows.times.clock
    return Records(source, grid, columns, labels.tolist(), interval, origins, rows.ignored, present, clock, rows.units)


def evened(records: Records, jitter: float) -> Records:
    """As if they had been read with this much `jitter`."""
    if records.interval or records.rows is None or not np.diff(records.times).all():
        return records
    return replace(_moved(records, np.zeros(len(records.labels)), jitter), origins=records.origins)


def on_clock_of(fitted: Records, asked: Records) -> Records:
    """Times that are asked for count from the start of the first fitted batch, and not from their own first row."""
    if asked.origins is None or fitted.origins is None:
        return asked
    if asked.clock.start is None and fitted.clock.start is not None:
        shifts = asked.origins
    else:
        shifts = -np.array([fitted.start_among(asked, 0, batch) for batch in range(len(asked.labels))])
    if (asked.times[0] + shifts).min() < 0:
        raise InputError(f"{asked.source}: a time lies before the start of {fitted.source}, where the model starts")
    return replace(_moved(asked, shifts, 1e-9), clock=fitted.clock, origins=np.full(len(shifts), fitted.origins[0]))


def _moved(records: Records, shifts: Array, jitter: float) -> Records:
    """With each batch later by its shift."""
    assert records.rows is not None
    batch, node = np.nonzero(records.rows)
    times = Times(records.times[node] + shifts[batch], 0.0, records.clock, origin=0.0)
    columns = {name: values[batch, node] for name, values in records.columns.items()}
    rows = Rows(times, np.take(records.labels, batch).tolist(), columns, str, records.ignored, records.units)
    return on_grid(rows, records.source, jitter, replicates=True)


def _are_replicates(rows: Rows, order: NDArray[np.intp], batch: NDArray[np.intp], is_new: NDArray[np.bool_]) -> bool:
    """Rather than a record that starts again, or one whose stamps have lost their last digits."""
    if rows.has_numbered_replicates:
        return True
    if (np.diff(order)[~is_new[1:]] != 1).any():
        return False
    firsts = np.flatnonzero(is_new)
    for values in rows.columns.values():
        at_one_time = pd.Series(values[order]).groupby(np.cumsum(is_new))
        # Under stamps that were cut short, the readings at one time drift on towards those at the next.
        drift = (at_one_time.last() - at_one_time.first()).to_numpy()[:-1]
        step = np.where(np.diff(batch[firsts]) == 0, np.diff(at_one_time.mean()), np.nan)
        shared = np.nansum(drift * step)
        if shared > np.nansum(step**2) / 4 and np.nansum(np.sign(drift * step)) > 3 * np.sqrt(len(step)):
            return False
    return True


def _starts(elapsed: Array, batch: NDArray[np.intp], times: Times) -> Array:
    """Times count from 0, unless they are a clock's: dates, far from zero, or running on from batch to batch."""
    spans = pd.Series(elapsed).groupby(batch).agg(["min", "max"])
    firsts, lasts = spans["min"].to_numpy(), spans["max"].to_numpy()
    if times.origin is not None:
        return np.full(len(firsts), times.origin - times.epoch)
    length = float((lasts - firsts).max())
    near_zero = not times.from_first_row and 0 <= firsts.min() + times.epoch <= (10 * length or np.inf)
    running_on = len(firsts) > 1 and (lasts > firsts).all() and (np.sort(firsts)[1:] >= np.sort(lasts)[:-1]).all()
    return np.full(len(firsts), -times.epoch) if near_zero and not running_on else firsts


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
