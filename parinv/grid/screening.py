"""Samples that are no measurement of the grid become gaps. A few of them would outweigh all the rest in a fit."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.data.records import Records
from parinv.grid.meters import ANGLES, OF_ROTORS
from parinv.storage.results import Result

_CHANCE = 0.05
"""Records whose digits repeat by chance more often than this cannot be told from held ones."""
_USUAL_SHARE, _GLITCH = 0.95, 5.0
"""A glitch is this many times the size that such a share of the second differences stay under: ten sigma."""


class Screen:
    """Holds the `records` that are left, and notes in `result` what was taken out."""

    def __init__(self, records: Records, turn: float, result: Result) -> None:
        self.records, self._turn, self._result = records, turn, result

    def drop_zeros(self) -> None:
        """A data concentrator writes zeros for a frame that it never got."""
        masks: dict[str, Mask] = {}
        for bus, columns in self._by_pmu().items():
            lost = np.all([rows == 0 for rows in columns.values()], axis=0) | (columns.get(f"vm_{bus}", 1) == 0)
            masks |= {name: lost | ((rows == 0) & (name == f"f_{bus}")) for name, rows in columns.items()}
        self._drop(masks, "zeros")

    def drop_held(self) -> None:
        """Or it repeats the last frame. Only in ambient records does nothing ever stand still."""
        masks: dict[str, Mask] = {}
        for bus, columns in self._by_pmu().items():
            steps = {name: np.diff(rows, prepend=np.nan) for name, rows in columns.items()}
            if (turned := steps.pop(f"va_{bus}", None)) is None or not steps:
                continue
            same, moved = np.all([step == 0 for step in steps.values()], axis=0), np.abs(turned) > 0
            if (same & moved).sum() <= _CHANCE * moved.sum():
                masks |= dict.fromkeys(columns, same & (turned == 0))
        self._drop(masks, "held")

    def drop_glitches(self) -> None:
        """Bad frames, a clock that locks again, tap changes and switching. No feature spans the gap that is left."""
        masks = {}
        for name, rows in self.records.columns.items():
            bends = np.diff(rows, 2)
            if name.partition("_")[0] in ANGLES:
                bends = (bends + self._turn / 2) % self._turn - self._turn / 2
            sizes = np.abs(bends)
            # Coarsely rounded records are mostly flat, and their smallest step is no glitch.
            if len(steps := sizes[sizes > 0]):
                masks[name] = np.pad(sizes > _GLITCH * np.quantile(steps, _USUAL_SHARE), ((0, 0), (1, 1)))
        self._drop(masks, "glitches")

    def _by_pmu(self) -> dict[str, dict[str, Array]]:
        pmus: defaultdict[str, dict[str, Array]] = defaultdict(dict)
        for name, rows in self.records.columns.items():
            kind, bus, *_ = name.split("_")
            if kind not in OF_ROTORS and not np.isnan(rows).all():
                pmus[bus][name] = rows
        return pmus

    def _drop(self, masks: Mapping[str, Mask], what: str) -> None:
        records, found = self.records, {name: mask for name, mask in masks.items() if mask.any()}
        if not found:
            return
        blanked = {name: np.where(mask, np.nan, records.columns[name]) for name, mask in found.items()}
        self.records = replace(records, columns={**records.columns, **blanked})
        first = min(records.times[mask.any(axis=0)][0] for mask in found.values()) - records.times[0]
        counts = {name: int(mask.sum()) for name, mask in found.items()}
        self._result.note("grid.screened", what=what, source=records.source, counts=counts, first=first)
