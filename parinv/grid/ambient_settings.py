"""What a job says of an ambient fit, beyond what any fit to time series has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from parinv.base.chain import Array
from parinv.grid.meters import Meter
from parinv.grid.network import PowerSystem
from parinv.grid.parameters import Parameters
from parinv.grid.pmus import Pmus
from parinv.grid.settings import CaseSection, LoadNoiseSection, PmuFit
from parinv.inference.guesses import Guess, Guesses, stated
from parinv.inference.unknowns import Scalar
from parinv.scores.series import Features

_NOISE, _INCOHERENCE = "observations.noise.", "observations.incoherence."
_SOME_REACTIVE_NOISE = Guess(1e-3, factor=30)
_USUAL_INCOHERENCE = Guess(0.003, factor=10)
"""It stands for all that the linear model lacks: terms of second order, and local causes."""


@dataclass(frozen=True)
class Ambient:
    grid: PowerSystem
    starts: Mapping[str, float]
    """Of every device's parameters and of the load noise."""
    stated: Collection[str]
    """Those that the job gives or fits. The others are guesses."""
    tolerances: CaseSection
    forcing: LoadNoiseSection
    noisy: Sequence[int]
    """The buses whose loads fluctuate."""
    features: Features
    meters: Mapping[str, Meter]
    noise: Mapping[str, float]
    """Of the scored quantities for which the job gives it."""
    frequency_lag: float

    @classmethod
    def of(cls, fit: PmuFit, grid: PowerSystem, parameters: Parameters, pmus: Pmus, features: Features) -> Self:
        names = [name for entry in features.series.values() for name in entry.quantities if name in pmus.measurable]
        unstated, tolerances = pmus.unstated_noise(names), fit.case
        if not fit.uncertainty.guesses:
            tolerances = CaseSection(**{key: value * (key in fit.case.model_fields_set) for key, value in fit.case})
        return cls(
            grid,
            parameters.starts,
            parameters.stated,
            tolerances,
            fit.forcing,
            grid.noisy(fit, parameters),
            features,
            {name: pmus.meter(name) for name in names},
            {name: level for name, level in pmus.noise(names).items() if fit.score.noise and name not in unstated},
            fit.observations.frequency_lag,
        )

    @property
    def statistics(self) -> Array:
        return np.array([stated(self.forcing.length), stated(self.forcing.reactive)], dtype=float)

    def guesses(self, collected: Guesses) -> dict[str, Scalar]:
        """The noises of one kind keep their ratios."""
        reactive = self.forcing.reactive or (_SOME_REACTIVE_NOISE if collected.by_default else 0.0)
        collected.name_of("forcing.length", self.forcing.length)
        collected.name_of("forcing.reactive", reactive)
        for kind, level in self._levels.items():
            collected.name_of(_NOISE + kind, level)
        for kind in dict.fromkeys(meter.kind for meter in self.meters.values()) if collected.by_default else ():
            collected.name_of(_INCOHERENCE + kind, _USUAL_INCOHERENCE)
        return collected.scalars

    def placing(self, guess: str, quantities: Sequence[str], noise: Array) -> Array:
        """What a value of 1 adds to the `statistics`, and to the `noise` and the incoherence of these quantities."""
        kinds = [self.meters[name].kind for name in quantities]
        of_noise = [
            level / self._levels[kind] if self.noise.get(name) and guess.endswith(_NOISE + kind) else 0.0
            for name, kind, level in zip(quantities, kinds, noise, strict=True)
        ]
        of_incoherence = [guess.endswith(_INCOHERENCE + kind) for kind in kinds]
        return np.array([guess.endswith(".length"), guess.endswith(".reactive"), *of_noise, *of_incoherence])

    @property
    def _levels(self) -> dict[str, float]:
        return {self.meters[name].kind: level for name, level in reversed([*self.noise.items()]) if level}
