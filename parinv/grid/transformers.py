"""Transformer records, in any of their units, as branches."""

import cmath
import math
from collections.abc import Sequence

from parinv.grid.case import ISOLATED_BUS, LOAD_BUS, Branch, Bus, RawCase
from parinv.grid.fields import Record

_WINDINGS_IN_SERVICE = {1: (0, 1, 2), 2: (0, 2), 3: (0, 1), 4: (1, 2)}
_WATTS = 1e6
"""In a megawatt."""


def add(case: RawCase, buses: Sequence[Bus], head: Record, impedances: Record, windings: Sequence[Record]) -> bool:
    """Add a transformer to the case, and say whether it is in service. Three windings meet at a new bus."""
    status = head.whole(11, "the status", 1, range(1, 5 if len(buses) == 3 else 2))
    live = [end for end in _WINDINGS_IN_SERVICE[status] if end < len(buses) and buses[end].kind != ISOLATED_BUS]
    if len(live) < 2:
        return False
    circuit = head.text(3, "1").upper()
    ratios = [_ratio(head, winding, bus) for winding, bus in zip(windings, buses, strict=True)]
    magnetising = _magnetising(case, head, impedances, windings[0], buses[0])
    if len(buses) == 2:
        ends, impedance = (buses[0].number, buses[1].number), _impedance(case, head, impedances, 0)
        case.branches.append(Branch.of(ends, circuit, impedance, (magnetising, 0), (ratios[0], ratios[1])))
        return True
    pairs = [_impedance(case, head, impedances, pair) for pair in range(3)]  # 1–2, 2–3 and 3–1
    legs = {end: sum(pairs) / 2 - pairs[(end + 1) % 3] for end in live}
    star, nearest = -len(case.buses), min(legs, key=lambda end: abs(legs[end]))
    case.buses[star] = Bus(star, 0.0, LOAD_BUS, buses[nearest].voltage / ratios[nearest])
    for end, leg in legs.items():
        shunts = (0 if end else magnetising, 0)
        case.branches.append(Branch.of((buses[end].number, star), circuit, leg, shunts, (ratios[end], 1)))
    return True


def _ratio(head: Record, winding: Record, bus: Bus) -> complex:
    """CW: WINDV is in per unit of the bus's base voltage (1), in kV (2), or in per unit of the winding's own (3)."""
    code = head.whole(4, "CW", 1, range(1, 4))
    if code == 2:
        ratio = winding.positive(0, "WINDV", _base_kv(winding, bus)) / _base_kv(winding, bus)
    else:
        ratio = winding.positive(0, "WINDV", 1.0) * (_nominal(winding, bus) if code == 3 else 1.0)
    return cmath.rect(ratio, math.radians(winding.number(2, "ANG", 0.0)))


def _impedance(case: RawCase, head: Record, record: Record, pair: int) -> complex:
    """CZ: R and X are on the system's base (1) or the winding's (2), or are the load loss in watts and |Z| (3)."""
    code = head.whole(5, "CZ", 1, range(1, 4))
    resistance, reactance = record.number(3 * pair, "R", 0.0), record.number(3 * pair + 1, "X")
    if code == 1:
        return complex(resistance, reactance)
    mva = record.positive(3 * pair + 2, "the winding's SBASE", case.mva)
    if code == 3:
        resistance /= _WATTS * mva
        reactance = _other_leg(record, reactance, resistance, "the load loss is more than the impedance allows")
    return complex(resistance, reactance) * case.mva / mva


def _magnetising(case: RawCase, head: Record, impedances: Record, winding: Record, bus: Bus) -> complex:
    """CM: an admittance on the system's base (1), or the no-load loss in watts and the exciting current (2)."""
    first, second = head.number(7, "MAG1", 0.0), head.number(8, "MAG2", 0.0)
    if head.whole(6, "CM", 1, range(1, 3)) == 1:
        return complex(first, second)
    mva = impedances.positive(2, "the winding's SBASE", case.mva)
    conductance = first / (_WATTS * mva)
    cause = "the no-load loss is more than the exciting current allows"
    susceptance = -abs(_other_leg(head, second, conductance, cause)) if second else 0.0
    return complex(conductance, susceptance) * mva / case.mva / _nominal(winding, bus) ** 2


def _other_leg(record: Record, hypotenuse: float, leg: float, cause: str) -> float:
    if abs(leg) > abs(hypotenuse) * (1 + 1e-3):
        raise record.error(cause)
    return math.copysign(math.sqrt(max(hypotenuse**2 - leg**2, 0.0)), hypotenuse)


def _nominal(winding: Record, bus: Bus) -> float:
    """The winding's nominal voltage over the bus's base."""
    kv = abs(winding.number(1, "NOMV", 0.0))
    return kv / _base_kv(winding, bus) if kv else 1.0


def _base_kv(winding: Record, bus: Bus) -> float:
    if not bus.kv:
        raise winding.error(f"this winding's voltage is in kV, but bus {bus.number} has no base voltage")
    return bus.kv
