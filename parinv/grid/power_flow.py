"""The power flow, by Newton's method in polar form. Taps and switched shunts stay as the file has them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from parinv.base.errors import InputError
from parinv.grid.case import GENERATOR_BUS, SWING_BUS, Generator, Phasors, RawCase

_MOST_ITERATIONS = 30
_NEAR = 1e-7
"""One more iteration takes a mismatch below this to rounding."""
_REACTIVE_SLACK = 1e-4

_Plants = Mapping[int, Sequence[Generator]]


@dataclass(frozen=True)
class PowerFlow:
    voltages: Phasors
    demand: Phasors
    """Of the loads at each bus."""
    generation: Mapping[Generator, complex]
    beyond_limits: Sequence[int]
    """The buses whose plants are outside their reactive limits."""
    fixed: Mapping[int, float]
    """The reactive power of each plant that does not hold a voltage."""
    overloaded: Sequence[int] = ()
    """Those that would have passed a limit by more than their rating, which is why the limits were kept."""


def solve_power_flow(case: RawCase, reactive_limits: bool | None = None) -> PowerFlow:
    """With `reactive_limits`, a plant that would pass one stays at it, and no longer holds its voltage.

    If that is not stated, they are kept only in a case where some plant would pass one by more than its rating.
    """
    plants = plants_of(case)
    _check_islands(case, plants)
    limits = {bus: np.sum([generator.reactive_limits for generator in plant], axis=0) for bus, plant in plants.items()}
    governed = [bus for bus in plants if case.buses[bus].kind == GENERATOR_BUS]
    fixed = {bus: limits[bus][0] for bus in governed if limits[bus][0] == limits[bus][1]}
    admittance, voltages = case.admittance(), np.array([bus.voltage for bus in case.buses.values()])
    overloaded: list[int] = []
    while True:
        voltages, demand, supply = _newton(case, admittance, plants, fixed, voltages)
        reactive = {bus: supply[case.position[bus]].imag for bus in governed}
        excess = {bus: abs(value - np.clip(value, *limits[bus])) for bus, value in reactive.items() if bus not in fixed}
        beyond = [bus for bus, amount in excess.items() if amount > _REACTIVE_SLACK]
        if reactive_limits is None:
            overloaded = [bus for bus in beyond if excess[bus] * case.mva > sum(each.mva for each in plants[bus])]
            reactive_limits = bool(overloaded)
        if not (beyond and reactive_limits):
            break
        worst = max(beyond, key=excess.__getitem__)
        fixed[worst] = np.clip(reactive[worst], *limits[worst])
    generation: dict[Generator, complex] = {}
    for bus, plant in plants.items():
        # The machines of a plant share, by their ratings, whatever it supplies beyond what the file says.
        surplus = (supply[case.position[bus]] - _total(plant)) / sum(generator.mva for generator in plant)
        generation |= {generator: complex(generator.power + surplus * generator.mva) for generator in plant}
    return PowerFlow(voltages, demand, generation, beyond, fixed, overloaded)


def plants_of(case: RawCase) -> _Plants:
    plants: defaultdict[int, list[Generator]] = defaultdict(list)
    for generator in case.generators:
        plants[generator.bus].append(generator)
    return plants


def _total(plant: Iterable[Generator]) -> complex:
    return sum((generator.power for generator in plant), 0j)


def _check_islands(case: RawCase, plants: _Plants) -> None:
    swing = [number for number, bus in case.buses.items() if bus.kind == SWING_BUS]
    for number in set(swing) - set(plants):
        raise InputError(f"{case.path}: the swing bus {number} has no generator in service")
    _, islands = connected_components(abs(case.admittance()), directed=False)
    fed = {islands[case.position[number]] for number in swing}
    if cut_off := [str(number) for number, island in zip(case.buses, islands, strict=True) if island not in fed]:
        raise InputError(
            f"{case.path}: no swing bus (type 3) is connected to bus {', '.join(cut_off[:12])}; "
            "a bus that is out of service has type 4"
        )


def regulated(case: RawCase, plants: _Plants, fixed: Mapping[int, float]) -> _Plants:
    """For each bus whose voltage is held, the first generator of each plant that holds it."""
    groups: defaultdict[int, list[Generator]] = defaultdict(list)
    for bus, (first, *_) in plants.items():
        remote = case.buses.get(first.regulated)
        if bus not in fixed:
            is_own = not remote or SWING_BUS in (remote.kind, case.buses[bus].kind)
            groups[bus if is_own else first.regulated].append(first)
    return groups


def regulation(case: RawCase, plants: _Plants, fixed: Mapping[int, float]) -> tuple[dict[int, float], sparse.csr_array]:
    """The voltage at each regulated bus, and a column for each with the plants' shares of the reactive power."""
    groups = regulated(case, plants, fixed)
    shares = sparse.lil_array((len(case.buses), len(groups)))
    for column, group in enumerate(groups.values()):
        for generator in group:
            shares[case.position[generator.bus], column] = generator.share / sum(each.share for each in group)
    return {case.position[bus]: group[0].voltage for bus, group in groups.items()}, shares.tocsr()


def supply_slopes(
    admittance: sparse.csr_array, voltages: Phasors, demand_slopes: Phasors
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Of the power that each bus needs, in the angles and in the magnitudes."""
    entries, buses = admittance.tocoo(), np.arange(len(voltages))
    coupling = voltages[entries.row] * np.conj(entries.data * voltages[entries.col])
    outflow, sizes = voltages * np.conj(admittance @ voltages), np.abs(voltages)
    places = np.append(entries.row, buses), np.append(entries.col, buses)
    by_angle = 1j * np.append(-coupling, outflow)
    by_magnitude = np.append(coupling / sizes[entries.col], outflow / sizes + demand_slopes)
    return sparse.csr_array((by_angle, places)), sparse.csr_array((by_magnitude, places))


def _newton(
    case: RawCase, admittance: sparse.csr_array, plants: _Plants, fixed: Mapping[int, float], start: Phasors
) -> tuple[Phasors, Phasors, Phasors]:
    """The voltages, the demand and the supply at each bus, with the reactive power of the `fixed` plants as given."""
    power, current, impedance = (
        case.by_bus((load.bus, getattr(load, part)) for load in case.loads)
        for part in ("power", "current", "admittance")
    )
    scheduled = case.by_bus((bus, complex(_total(plant).real, fixed.get(bus, 0.0))) for bus, plant in plants.items())
    held, shares = regulation(case, plants, fixed)
    magnitudes, angles, reactive = np.abs(start), np.angle(start), np.zeros(len(held))
    magnitudes[list(held)] = list(held.values())
    turning = np.flatnonzero([bus.kind != SWING_BUS for bus in case.buses.values()])
    floating = np.setdiff1d(np.arange(len(start)), list(held))
    near, least, worst = False, np.inf, 0
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ITERATIONS):
            voltages = magnitudes * np.exp(1j * angles)
            demand = power + magnitudes * (current + magnitudes * impedance)
            outflow = voltages * np.conj(admittance @ voltages)
            if near:
                return voltages, demand, outflow + demand
            mismatch = outflow + demand - scheduled - 1j * (shares @ reactive)
            sizes = np.abs(mismatch.imag)
            sizes[turning] = np.abs(mismatch[turning])
            if not np.isfinite(sizes).all():
                break
            near = sizes.max() < _NEAR and magnitudes.min() > 0
            least, worst = min((least, worst), (sizes.max(), int(sizes.argmax())))
            by_angle, by_magnitude = supply_slopes(admittance, voltages, current + 2 * magnitudes * impedance)
            slopes = sparse.hstack([by_angle[:, turning], by_magnitude[:, floating], -1j * shares], format="csr")
            try:
                lu = splu(sparse.vstack([slopes.real[turning], slopes.imag], format="csc"))
            except RuntimeError:  # singular
                break
            step = lu.solve(np.concatenate([mismatch.real[turning], mismatch.imag]))
            angles[turning] -= step[: len(turning)]
            magnitudes[floating] -= step[len(turning) : len(turning) + len(floating)]
            reactive -= step[len(turning) + len(floating) :]
    raise InputError(
        f"{case.path}: the power flow has no solution near the file's voltages; "
        f"at best {least * case.mva:.4g} MVA are unbalanced at bus {list(case.buses)[worst]}"
    )
