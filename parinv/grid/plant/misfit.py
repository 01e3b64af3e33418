"""A plant's powers beside the recorded ones, as a function of its unknowns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from parinv.base.chain import Array
from parinv.grid.plant.drive import VoltageDrive
from parinv.grid.plant.model import PlantModel
from parinv.grid.plant.whitening import Whitening
from parinv.inference.least_squares import Residuals
from parinv.inference.unknowns import Scalar

_CHORD = 1e-6
"""The share of an unknown's size over which its slope is taken."""


@dataclass(frozen=True)
class PowerMisfit:
    """Its parameters are the values of the `unknowns`, in order.

    Slopes are differences between paths that run side by side. With one small plant that costs what tangents would, and
    the state of rest and the times of the jumps need no derivatives of their own.
    """

    model: PlantModel
    drives: Sequence[VoltageDrive]
    unknowns: Mapping[str, Scalar]
    known: Mapping[str, float]
    whitenings: Sequence[Sequence[Whitening]] = ()
    """For each drive, that of P and that of Q."""

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        residuals = self.residuals(parameters)
        return residuals.value, residuals.gradient

    def value(self, parameters: Array) -> float:
        return 0.5 * sum(np.sum(self._white(number, parameters[None]) ** 2) for number in range(len(self.drives)))

    def residuals(self, parameters: Array) -> Residuals:
        chords = _CHORD * np.array([each.std or abs(each.first) for each in self.unknowns.values()])
        found = Residuals(np.empty(0), np.empty((0, len(parameters))))
        for number, drive in enumerate(self.drives):
            own = np.array([name in self.known or name in drive.unknowns for name in self.unknowns])
            white = self._white(number, np.vstack([parameters, (parameters + np.diag(chords))[own]]))
            jacobian = np.zeros((white.shape[1], len(parameters)))
            jacobian[:, own] = (white[1:] - white[0]).T / chords[own]
            found = found.joined(Residuals(white[0], jacobian))
        return found

    def powers(self, drive: VoltageDrive, rows: Array) -> Array:
        """As (row, sample, 2), for rows of parameters."""
        values, plants = self._named(rows)
        return self.model.powers(plants, drive.start(values), drive.timeline, drive.voltage(values), drive.steps)

    def widened(self, parameters: Array) -> list[str]:
        """What to tell of the limits that the plant rests beyond."""
        values, plants = self._named(parameters[None])
        return [text for drive in self.drives for text in self.model.at_rest(plants, drive.start(values)).widened]

    def weighed(self, parameters: Array, has_memory: bool = True) -> Self:
        """By the misfits that these parameters leave."""
        misfits = (self.powers(drive, parameters[None])[0] - drive.observed for drive in self.drives)
        return replace(self, whitenings=[[Whitening.of(series, has_memory) for series in each.T] for each in misfits])

    def _named(self, rows: Array) -> tuple[dict[str, Array], list[dict[str, float]]]:
        plants = [{**self.known, **dict(zip(self.unknowns, row, strict=True))} for row in rows.tolist()]
        return dict(zip(self.unknowns, rows.T, strict=True)), plants

    def _white(self, number: int, rows: Array) -> Array:
        misfits = self.powers(self.drives[number], rows) - self.drives[number].observed
        return np.hstack([whitening(misfits[..., k]) for k, whitening in enumerate(self.whitenings[number])])
