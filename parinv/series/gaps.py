"""Gaps in known inputs. A gap in what is measured only loses data, but a wrong input drives the model wrong."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.data.records import Records

_FEW, _SHARE = 2, 0.1
"""So few missing values in a row are bridged, up to this share of all. No gap lasts more than that share either."""
_OVERALL_ERROR, _ERRORS = 0.02, (0.05, 0.25)
"""Other gaps are bridged if a bridge as long misses the known values by little, as a share of their spread: by so much
as makes that error over the whole record, but within these limits."""
_INSIDE = 0.382
"""Where a bridge is put to that test: in the middle, a periodic input would pass it too easily."""
_LOGGED = 20
"""With so many even steps, the values were logged, and a longer step is a dropout. Fewer may be a plan's corners."""


class Bridged(NamedTuple):
    """The gaps of one input in one batch."""

    name: str
    share: float
    """Of the simulated time."""
    longest: float


@dataclass(frozen=True)
class Gaps:
    """Each runs from a value of the input to the next, in its records' times."""

    begins: Array
    ends: Array
    harmful: NDArray[np.bool_]
    last: float = np.inf
    """When a logged input that is held has its last value. One that is not held must last to the end anyway."""
    grace: float = 0.0
    """For how long that value may stand in for those that would follow."""

    @classmethod
    def of(cls, source: Records, name: str, batch: int, held: bool, allowed: float) -> Self:
        """Gaps of at most the `allowed` length count as harmless."""
        filled = ~np.isnan(source.columns[name][batch])
        rows = filled if source.rows is None else source.rows[batch]
        times, values = source.times[filled], source.columns[name][batch, filled]
        edges = np.append(times, source.times[rows][-1])  # blanks may follow the last value too
        steps, missing = np.diff(edges), _missing(times, filled[rows], held)

        few = missing <= _FEW
        excused = few & (missing[few].sum() <= max(_FEW, _SHARE * len(times)))
        doubtful = (missing > 0) & ~excused & (steps > allowed * (1 + 1e-6))
        harmful = doubtful & (steps > _SHARE * steps.sum())
        for count in np.unique(missing[doubtful & ~harmful]):
            alike = doubtful & (missing == count)
            limit = np.clip(_OVERALL_ERROR * np.sqrt(steps.sum() / steps[doubtful].sum()), *_ERRORS)
            harmful[alike] |= _error(times, values, steps[alike].max(), held) > limit * values.std()
        gaps = cls(edges[:-1][missing > 0], edges[1:][missing > 0], harmful[missing > 0])
        if held and source.clock.start is not None and _is_logged(np.diff(times), held):
            return replace(gaps, last=edges[-1], grace=max(allowed, (_FEW + 1) * (times[-1] - times[-2])))
        return gaps

    def within(self, begin: float, end: float) -> Self:
        """Those that reach into that time by more than rounding."""
        inside = np.minimum(self.ends, end) - np.maximum(self.begins, begin) > 1e-3 * (self.ends - self.begins)
        begins, ends, harmful = self.begins[inside], self.ends[inside], self.harmful[inside]
        if end - self.last > self.grace:
            return type(self)(np.append(begins, self.last), np.append(ends, end), np.append(harmful, True))
        return type(self)(begins, ends, harmful)

    def bridged(self, name: str, begin: float, end: float) -> Bridged:
        covered = np.sum(self.ends.clip(max=end) - self.begins.clip(min=begin))
        return Bridged(name, float(covered / (end - begin)), float(np.max(self.ends - self.begins)))

    def complaint(self, source: str, name: str, label: str) -> str:
        lengths = (self.ends - self.begins) * self.harmful
        worst = lengths.argmax()
        more = f", and {self.harmful.sum() - 1:,} more such gap(s)" if self.harmful.sum() > 1 else ""
        return (
            f"{source}: in batch '{label}', the input '{name}' has a gap from t = {self.begins[worst]:g} to "
            f"{self.ends[worst]:g}{more}; a guess at its values would bias the fit. Fill them in, split the batch "
            f"there, end observations.window before it, or accept the guess with inputs.{name}.longest_gap = "
            f"{float(f'{1.05 * lengths[worst]:.2g}'):g}"
        )


def _missing(times: Array, filled: NDArray[np.bool_], held: bool) -> Array:
    """How many values are missing after each one, as blanks among the rows or as rows that a logger dropped."""
    steps, blanks = np.diff(times), np.diff(np.flatnonzero(filled), append=len(filled)) - 1
    dropped = np.append(np.rint(steps / _usual(steps)) - 1, 0) * _is_logged(steps, held)
    return dropped if held and np.median(blanks) else np.maximum(blanks, dropped)


def _is_logged(steps: Array, held: bool) -> bool:
    """A held input may be written only where it changes, which is often at even steps too."""
    return bool(np.sum(np.abs(steps / _usual(steps) - 1) < 0.25) >= max(_LOGGED, len(steps) * (0.9 if held else 0.5)))


def _usual(steps: Array) -> Array:
    return pd.Series(steps).rolling(_LOGGED + 1, center=True, min_periods=1).median().to_numpy()


def _error(times: Array, values: Array, length: float, held: bool) -> float:
    """The root mean square by which bridges of this length miss the values that are known."""
    before, after = (np.interp(times + length * share, times, values) for share in (_INSIDE - 1, _INSIDE))
    misses = (before if held else after + _INSIDE * (before - after)) - values
    inside = (times >= times[0] + length * (1 - _INSIDE)) & (times <= times[-1] - length * _INSIDE)
    return float(np.sqrt(np.mean(misses[inside] ** 2))) if inside.any() else np.inf
