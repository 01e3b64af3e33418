"""A network with the equipment that is in service, in per unit on the system's base."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Phasors = NDArray[np.complex128]

LOAD_BUS, GENERATOR_BUS, SWING_BUS, ISOLATED_BUS = 1, 2, 3, 4
_JUMPER = 1e-6
"""The reactance given to a branch that has no impedance."""


@dataclass(frozen=True)
class Bus:
    number: int
    """Negative for the star point of a three-winding transformer."""
    kv: float
    kind: int
    voltage: complex
    """As the file has it."""
    area: int = 0


@dataclass(frozen=True)
class Load:
    """It draws power + current × |V| + admittance × |V|²."""

    bus: int
    power: complex
    current: complex
    admittance: complex


@dataclass(frozen=True)
class Generator:
    bus: int
    id: str
    power: complex
    reactive_limits: tuple[float, float]
    voltage: float
    """That it holds at the bus `regulated`."""
    regulated: int
    share: float
    """Of the reactive power, where several plants regulate one bus."""
    mva: float
    impedance: complex
    """On its own base."""
    line: int


@dataclass(frozen=True)
class Branch:
    """A line or a winding. The currents into it at its two `buses` are `admittance` times their voltages."""

    buses: tuple[int, int]
    circuit: str
    admittance: tuple[complex, complex, complex, complex]
    shunts: tuple[complex, complex]
    """The part of that which does not pass through it."""

    @classmethod
    def of(
        cls,
        buses: tuple[int, int],
        circuit: str,
        impedance: complex,
        shunts: tuple[complex, complex] = (0, 0),
        ratios: tuple[complex, complex] = (1, 1),
    ) -> Self:
        """An impedance between two ideal transformers, with the shunts on the buses' side of them."""
        series, (near, far) = 1 / (impedance if abs(impedance) > _JUMPER else _JUMPER * 1j), ratios
        own = [series / abs(ratio) ** 2 + shunt for ratio, shunt in zip(ratios, shunts, strict=True)]
        mutual = -series / (near.conjugate() * far), -series / (near * far.conjugate())
        return cls(buses, circuit, (own[0], *mutual, own[1]), shunts)

    @property
    def series(self) -> tuple[complex, complex, complex, complex]:
        near, across, back, far = self.admittance
        return near - self.shunts[0], across, back, far - self.shunts[1]

    def entries(self) -> Iterator[tuple[int, int, complex]]:
        i, j = self.buses
        return zip((i, i, j, j), (i, j, i, j), self.admittance, strict=True)


class Unsupported(NamedTuple):
    """A record that would change the result, and that parinv has no model for or is told to leave out."""

    model: str
    path: Path
    line: int


@dataclass
class RawCase:
    path: Path
    mva: float
    hertz: float
    buses: dict[int, Bus] = field(default_factory=dict)
    loads: list[Load] = field(default_factory=list)
    shunts: list[tuple[int, complex]] = field(default_factory=list)
    generators: list[Generator] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    idle: set[tuple[int, str]] = field(default_factory=set)
    """The bus and identifier of each generator that is out of service."""
    at_load_buses: list[tuple[int, str]] = field(default_factory=list)
    """Those of them that are switched on, but at a bus of type 1, where PSS/E leaves a generator out."""
    unsupported: list[Unsupported] = field(default_factory=list)
    hertz_is_assumed: bool = False

    @cached_property
    def position(self) -> dict[int, int]:
        """Of each bus, in arrays."""
        return {number: position for position, number in enumerate(self.buses)}

    @property
    def radians_per_second(self) -> float:
        return 2 * math.pi * self.hertz

    def by_bus(self, values: Iterable[tuple[int, complex]]) -> Phasors:
        """The sum of the values at each bus."""
        sums = np.zeros(len(self.buses), dtype=complex)
        for bus, value in values:
            sums[self.position[bus]] += value
        return sums

    def admittance(self, without: Iterable[Branch] = ()) -> sparse.csr_array:
        """The bus admittance matrix of the branches and shunts."""
        left_out = set(without)
        entries = [entry for branch in self.branches if branch not in left_out for entry in branch.entries()]
        rows, columns = ([self.position[bus] for bus, _, _ in entries], [self.position[bus] for _, bus, _ in entries])
        values = np.array([value for _, _, value in entries], dtype=complex)
        shunts = sparse.diags_array(self.by_bus(self.shunts))
        return sparse.csr_array(sparse.csr_array((values, (rows, columns)), shape=shunts.shape) + shunts)
