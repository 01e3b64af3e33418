"""Random draws keyed by what they are for, so that they are the same on every layout."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from parinv.base.chain import Array

NINETY_PERCENT = 1.6448536269514722
"""Standard deviations on either side of a Gaussian's mean."""


@dataclass(frozen=True)
class Stream:
    """A named family of independent generators, one for each scenario."""

    seed: int
    path: tuple[int, ...] = ()

    def child(self, purpose: str) -> "Stream":
        """An independent stream, such as `Stream(seed).child("truth").child("forcing")`."""
        return Stream(self.seed, (*self.path, zlib.crc32(purpose.encode())))

    def generator(self, scenario: int = 0) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=(*self.path, scenario))))

    def normal(self, scenarios: range, *shape: int) -> Array:
        """Standard normal draws of the given shape for each scenario."""
        draws = np.empty((len(scenarios), *shape))
        for row, scenario in zip(draws, scenarios, strict=True):
            self.generator(scenario).standard_normal(out=row)
        return draws

    def normal_at(self, keys: NDArray[np.uint64], scenario: int = 0) -> Array:
        """One standard normal draw for each key, whichever rank holds it and in whatever order."""
        salt = self.generator(scenario).integers(2**64, dtype=np.uint64)
        return ndtri(((scramble(keys ^ salt) >> np.uint64(12)) + 0.5) / 2.0**52)


def scramble(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The SplitMix64 output function: a bijection under which neighbouring keys look unrelated."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    return keys ^ (keys >> np.uint64(31))
