"""What can be measured in a grid, where, and how it follows from a voltage and a current."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from re import sub

import numpy as np
import sympy

from parinv.base.chain import Array
from parinv.dynamics.system import Expression
from parinv.grid.case import Branch, RawCase
from parinv.grid.machines import Machine
from parinv.grid.unit import Phasor

OF_BUSES = ("vm", "va", "f")
OF_CURRENTS = ("im", "ia", "p", "q")
OF_ROTORS = ("delta", "speed")
ANGLES = ("va", "ia", "delta")


@dataclass(frozen=True)
class Meter:
    """A machine's current flows out of it into the `bus`, and a branch's from the `bus` into the branch."""

    kind: str
    bus: int
    scale: float
    """Turns per unit on the system's base, or radians, into the records' unit."""
    machine: Machine | None = None
    branch: Branch | None = None


def reading(kind: str, voltage: Phasor, current: Phasor) -> Expression:
    """Of vm, va, im, ia, p or q, in per unit or radians."""
    if kind in ("p", "q"):
        power = voltage.power(current)
        return power.real if kind == "p" else power.imag
    phasor = {"v": voltage, "i": current}[kind[0]]
    return sympy.atan2(phasor.imag, phasor.real) if kind in ANGLES else phasor.magnitude


def meters_of(case: RawCase, machines: Sequence[Machine]) -> Iterator[tuple[str, Meter]]:
    """All that there could be, by name and in per unit."""
    yield from ((f"{kind}_{bus}", Meter(kind, bus, 1.0)) for bus in case.buses if bus > 0 for kind in OF_BUSES)
    for machine in machines:
        for kind in (*OF_ROTORS, *OF_CURRENTS) if machine.has_rotor else OF_CURRENTS:
            yield f"{kind}_{machine.label}", Meter(kind, machine.generator.bus, 1.0, machine=machine)
    parallel = Counter(frozenset(branch.buses) for branch in case.branches)
    for branch in case.branches:
        circuit = "_" + sub(r"\W", "_", branch.circuit) if parallel[frozenset(branch.buses)] > 1 else ""
        for near, far in (branch.buses, branch.buses[::-1]) if min(branch.buses) > 0 else ():
            for kind in OF_CURRENTS:
                yield f"{kind}_{near}_to_{far}{circuit}", Meter(kind, near, 1.0, branch=branch)


def central_angle(angles: Array) -> float:
    """The one that is nearest to all the others, since an angle behind a winding may be off by 30°."""
    turns = np.exp(1j * angles)
    return float(np.angle(turns[np.abs(np.angle(turns[:, None] / turns)).sum(axis=1).argmin()]))


def branch_end(branch: Branch, bus: int) -> tuple[int, complex, complex]:
    """The far bus, and the admittances that turn the near and the far voltage into the current at this end."""
    if bus == branch.buses[0]:
        return branch.buses[1], branch.admittance[0], branch.admittance[1]
    return branch.buses[0], branch.admittance[3], branch.admittance[2]
